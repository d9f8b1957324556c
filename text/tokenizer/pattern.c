#include "text/tokenizer/pattern.h"

#include "base/macros.h"
#include "text/tokenizer/regex.h"
#include "text/tokenizer/unicode.h"

/* The expressions below know four kinds of character: these three, and the rest. */
#define KINDS (IS_LETTER | IS_NUMBER | IS_WHITESPACE)

static struct match no_match(struct text text)
{
    return (struct match){text.length, text.length};
}

static struct match find_bytes(struct text text, size_t position, struct text bytes)
{
    for (; text.length - position >= bytes.length; position++)
        if (text.bytes[position] == bytes.bytes[0] &&
            memcmp(text.bytes + position, bytes.bytes, bytes.length) == 0)
            return (struct match){position, position + bytes.length};
    return no_match(text);
}

static struct match scan_literal(const struct pattern *pattern, struct text text, size_t position)
{
    return find_bytes(text, position, pattern->literal);
}

struct pattern pattern_of_literal(struct text literal)
{
    return (struct pattern){.scan = scan_literal, .literal = literal};
}

static struct match scan_classes(const struct pattern *pattern, struct text text, size_t position)
{
    size_t begin = unicode_skip(text, position, pattern->classes, 0);
    return (struct match){begin, text_advance(text, begin, 1)};
}

struct pattern pattern_of_classes(unsigned classes)
{
    return (struct pattern){.scan = scan_classes, .classes = classes};
}

static struct match scan_repeated_space(const struct pattern *pattern, struct text text,
                                        size_t position)
{
    (void)pattern;
    struct match match = find_bytes(text, position, TEXT("  "));
    while (match.end < text.length && text.bytes[match.end] == ' ')
        match.end++;
    return match;
}

/* After any whitespace, a run of characters that agree in the classes of `mask`. */
static inline struct match scan_run(struct text text, size_t position, unsigned mask)
{
    /* Mostly there is one space or none, and this takes no branch to tell which. */
    size_t begin = unicode_skip_whitespace(text, position + (text.bytes[position] == ' '));
    if (begin == text.length)
        return no_match(text);

    unsigned classes = unicode_classes(utf8_at(text.bytes, begin)) & mask;
    if (classes & IS_PUNCTUATION)
        return (struct match){begin, text_advance(text, begin, 1)};
    return (struct match){begin, unicode_skip(text, begin, mask | IS_WHITESPACE, classes)};
}

static struct match scan_bert_word(const struct pattern *pattern, struct text text, size_t position)
{
    (void)pattern;
    return scan_run(text, position, IS_PUNCTUATION);
}

static struct match scan_word(const struct pattern *pattern, struct text text, size_t position)
{
    (void)pattern;
    return scan_run(text, position, IS_WORD);
}

static struct match scan_nonwhitespace(const struct pattern *pattern, struct text text,
                                       size_t position)
{
    (void)pattern;
    return scan_run(text, position, 0);
}

static bool whitespace_separates(int32_t left, int32_t right)
{
    return unicode_is(left, IS_WHITESPACE) || unicode_is(right, IS_WHITESPACE);
}

static bool punctuation_separates(int32_t left, int32_t right)
{
    return whitespace_separates(left, right) || unicode_is(right, IS_PUNCTUATION);
}

const struct pattern pattern_bert_words = {.scan = scan_bert_word,
                                           .separates = punctuation_separates};
const struct pattern pattern_words = {.scan = scan_word, .separates = whitespace_separates};
const struct pattern pattern_nonwhitespace = {.scan = scan_nonwhitespace,
                                              .separates = whitespace_separates};

static inline unsigned kind_at(struct text text, size_t position)
{
    return unicode_classes(utf8_at(text.bytes, position)) & KINDS;
}

static int32_t fold_case(int32_t character)
{
    const int32_t long_s = 0x017F;
    if (character >= 'A' && character <= 'Z')
        return character - 'A' + 'a';
    return character == long_s ? 's' : character;
}

/* The end of 's|'t|'re|'ve|'m|'ll|'d at an apostrophe, or 0. */
static size_t contraction_end(struct text text, size_t position, bool ignore_case)
{
    static const char *const endings[] = {"s", "t", "re", "ve", "m", "ll", "d"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        const char *wanted = endings[i];
        size_t end = position + 1;
        for (; *wanted && end < text.length; wanted++) {
            int32_t character = utf8_next(text.bytes, &end);
            if ((ignore_case ? fold_case(character) : character) != *wanted)
                break;
        }
        if (!*wanted)
            return end;
    }
    return 0;
}

/* \s+(?!\S)|\s+ on the whitespace [begin, end): its last character is left to the next word. */
static struct match match_whitespace(struct text text, size_t begin, size_t end)
{
    size_t last = end;
    utf8_previous(text.bytes, &last);
    return (struct match){begin, end < text.length && last > begin ? last : end};
}

static size_t skip_optional_space(struct text text, size_t position)
{
    return position + (text.bytes[position] == ' ' && position + 1 < text.length);
}

/* 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+ */
static struct match scan_gpt2(const struct pattern *pattern, struct text text, size_t position)
{
    (void)pattern;
    size_t end = text.bytes[position] == '\'' ? contraction_end(text, position, false) : 0;
    if (end > 0)
        return (struct match){position, end};

    size_t start = skip_optional_space(text, position);
    unsigned kind = kind_at(text, start);
    end = unicode_skip(text, start, KINDS, kind);
    return kind == IS_WHITESPACE ? match_whitespace(text, position, end)
                                 : (struct match){position, end};
}

static bool is_line_break(char byte)
{
    return byte == '\r' || byte == '\n';
}

/* The alternatives of GPT4_EXPRESSION, in their order. */
static struct match scan_gpt4(const struct pattern *pattern, struct text text, size_t position)
{
    size_t end = text.bytes[position] == '\'' ? contraction_end(text, position, true) : 0;
    if (end > 0)
        return (struct match){position, end};

    unsigned kind = kind_at(text, position);
    size_t second = text_advance(text, position, 1);
    if (kind != IS_NUMBER && !is_line_break(text.bytes[position])) {
        end = unicode_skip(text, second, KINDS, IS_LETTER);
        if (kind == IS_LETTER || end > second)
            return (struct match){position, end};
    }

    if (kind == IS_NUMBER) {
        text.length = text_advance(text, position, pattern->max_digits);
        return (struct match){position, unicode_skip(text, position, KINDS, IS_NUMBER)};
    }

    size_t start = skip_optional_space(text, position);
    end = unicode_skip(text, start, KINDS, 0);
    if (end > start) {
        while (end < text.length && is_line_break(text.bytes[end]))
            end++;
        return (struct match){position, end};
    }

    end = unicode_skip_whitespace(text, position);
    for (size_t last = end; last > position; last--)
        if (is_line_break(text.bytes[last - 1]))
            return (struct match){position, last};
    return match_whitespace(text, position, end);
}

static bool gpt_separates(int32_t left, int32_t right)
{
    unsigned kind = unicode_classes(left) & KINDS;
    if (kind == IS_WHITESPACE)
        return false;
    return right == ' ' || (kind != 0 && !unicode_is(right, kind));
}

static bool space_separates(int32_t left, int32_t right)
{
    return right == ' ' && !unicode_is(left, IS_WHITESPACE);
}

const struct pattern pattern_gpt2 = {
    .scan = scan_gpt2, .separates = gpt_separates, .leaves_no_gaps = true};

static const struct {
    const char *expression;
    struct pattern pattern;
} known_expressions[] = {
    /* Qwen */
    {GPT4_EXPRESSION("\\p{N}"),
     {.scan = scan_gpt4, .separates = gpt_separates, .leaves_no_gaps = true, .max_digits = 1}},
    /* Llama 3 */
    {GPT4_EXPRESSION("\\p{N}{1,3}"),
     {.scan = scan_gpt4, .separates = gpt_separates, .leaves_no_gaps = true, .max_digits = 3}},
    /* These have no scanner, but a text can be cut for them. */
    {TEKKEN_EXPRESSION, {.separates = space_separates}},
    {GPT4O_EXPRESSION, {.separates = space_separates}},
    /* conversions from SentencePiece */
    {" {2,}", {.scan = scan_repeated_space}},
};

enum status pattern_load(struct tokenizer_loader *loader, const json_t *spec,
                         struct pattern *pattern)
{
    TRY(spec_require(loader, spec, "pattern", JSON_OBJECT, &spec));
    TRY(spec_check_options(loader, spec, "String Regex"));

    bool is_literal = spec_get(spec, "String") != NULL;
    struct text source = {0};
    TRY(spec_text(loader, spec, is_literal ? "String" : "Regex", &source));
    if (source.length == 0)
        return fail(loader->err, ST_UNSUPPORTED, "the pattern is empty");

    if (is_literal) {
        *pattern = pattern_of_literal(source);
        return ST_OK;
    }

    for (size_t i = 0; i < COUNT_OF(known_expressions); i++)
        if (text_equals(source, known_expressions[i].expression))
            *pattern = known_expressions[i].pattern;
    return pattern->scan ? ST_OK : regex_create(source, &pattern->regex, loader->err);
}

void pattern_fini(struct pattern *pattern)
{
    regex_destroy(pattern->regex);
}

enum status pattern_find(const struct pattern *pattern, struct scratch *scratch, struct text text,
                         size_t position, struct match *match)
{
    if (pattern->regex)
        return regex_find(pattern->regex, scratch, text, position, &match->begin, &match->end);

    *match = pattern->scan(pattern, text, position);
    return ST_OK;
}

bool pattern_is_one_character(const struct pattern *pattern)
{
    return pattern->classes != 0 ||
           utf8_count(pattern->literal.bytes, pattern->literal.length) == 1;
}

bool pattern_matches_character(const struct pattern *pattern, int32_t character)
{
    return pattern->classes != 0 ? unicode_is(character, pattern->classes)
                                 : character == utf8_at(pattern->literal.bytes, 0);
}

bool pattern_is_repeated_space(const struct pattern *pattern)
{
    return pattern->scan == scan_repeated_space;
}
