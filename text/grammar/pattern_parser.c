/* pattern_parser.c: reads a regular expression into a tree of terms. */
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "formats/number.h"
#include "text/grammar/pattern.h"

#define MAX_GROUP_DEPTH 64
#define MAX_REPEATS 1000000
#define LAST_DIGIT 0x1FFFF
#define END_OF_PATTERN (-1)
#define WHOLE_CLASS (-1)

struct pattern_parser {
    struct grammar_work *work;
    struct text text;
    size_t at;
    int depth;

    /* Under an odd number of negations. There a class holds all that any dialect has in it, and
     * elsewhere only what every dialect has. */
    bool is_negated;
};

/* `widely` adds to `always` what some dialects have. Each ends with a zeroed range. */
static const struct {
    char letter;
    struct code_range always[10], widely[4];
} classes[] = {
    {'d', {{'0', '9'}}, {{0}}},
    {'w', {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, {{0xAA, LAST_CHARACTER}}},
    {'s',
     {{'\t', '\r'},
      {' ', ' '},
      {0xA0, 0xA0},
      {0x1680, 0x1680},
      {0x2000, 0x200A},
      {0x2028, 0x2029},
      {0x202F, 0x202F},
      {0x205F, 0x205F},
      {0x3000, 0x3000}},
     {{0x1C, 0x1F}, {0x85, 0x85}, {0xFEFF, 0xFEFF}}},
    {'.', {{'\n', '\n'}}, {{'\r', '\r'}, {0x2028, 0x2029}}}, /* what a dot does not match */
};

static enum status refuse(const struct pattern_parser *parser, const char *what)
{
    return fail(parser->work->err, ST_UNSUPPORTED, "%s, at byte %zu", what, parser->at);
}

static int32_t peek(const struct pattern_parser *parser)
{
    return parser->at < parser->text.length ? utf8_at(parser->text.bytes, parser->at)
                                            : END_OF_PATTERN;
}

static int32_t take_any(struct pattern_parser *parser)
{
    return parser->at < parser->text.length ? utf8_next(parser->text.bytes, &parser->at)
                                            : END_OF_PATTERN;
}

static bool take(struct pattern_parser *parser, const char *word)
{
    size_t length = strlen(word);
    if (parser->text.length - parser->at < length ||
        memcmp(parser->text.bytes + parser->at, word, length) != 0)
        return false;
    parser->at += length;
    return true;
}

static enum status add_range(struct grammar_work *work, struct code_set *set, int32_t first,
                             int32_t last)
{
    TRY(work_spend(work, 8));
    return WORK_APPEND(work, arena, set->ranges, set->count, ((struct code_range){first, last}));
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const struct code_range *)a)->first - ((const struct code_range *)b)->first;
}

/* Adds the characters that `set` lacks to `out`. */
static enum status add_others(struct grammar_work *work, struct code_set *out, struct code_set set)
{
    TRY(add_range(work, &set, 0xD800, 0xDFFF));
    qsort(set.ranges, set.count, sizeof *set.ranges, compare_ranges);

    int32_t next = 0;
    for (size_t i = 0; i < set.count; i++) {
        if (next < set.ranges[i].first)
            TRY(add_range(work, out, next, set.ranges[i].first - 1));
        next = MAX(next, set.ranges[i].last + 1);
    }
    return next <= LAST_CHARACTER ? add_range(work, out, next, LAST_CHARACTER) : ST_OK;
}

/* Adds the characters up to `last` whose general category starts with the name. */
static enum status add_category(struct grammar_work *work, struct code_set *set, struct text name,
                                int32_t last)
{
    TRY(work_spend(work, (size_t)last));
    for (int32_t character = 0; character <= last; character++) {
        const char *category = utf8proc_category_string(character);
        if (category[0] != name.bytes[0] || (name.length == 2 && category[1] != name.bytes[1]))
            continue;
        if (set->count > 0 && set->ranges[set->count - 1].last == character - 1)
            set->ranges[set->count - 1].last++;
        else
            TRY(add_range(work, set, character, character));
    }
    return ST_OK;
}

static enum status add_class(struct grammar_work *work, struct code_set *set, char letter,
                             bool is_wide)
{
    size_t i = 0;
    while (classes[i].letter != letter)
        i++;
    for (const struct code_range *range = classes[i].always; range->last; range++)
        TRY(add_range(work, set, range->first, range->last));
    for (const struct code_range *range = classes[i].widely; is_wide && range->last; range++)
        TRY(add_range(work, set, range->first, range->last));
    return is_wide && letter == 'd' ? add_category(work, set, text_of("Nd"), LAST_DIGIT) : ST_OK;
}

static enum status add_property(struct pattern_parser *parser, struct code_set *set)
{
    size_t count = set->count;
    bool has_brace = take(parser, "{");
    struct text name = {parser->text.bytes + parser->at, 0};
    while (has_brace && name.length < 2 && peek(parser) != '}' && take_any(parser) >= 'A')
        name.length++;

    if (name.length > 0 && take(parser, "}"))
        TRY(add_category(parser->work, set, name, LAST_CHARACTER));
    return set->count > count ? ST_OK
                              : refuse(parser, "\\p takes only a general category, as in \\p{Lu}");
}

static enum status read_hex(struct pattern_parser *parser, int digits, int32_t *out)
{
    bool has_braces = take(parser, "{");
    int count = 0;
    for (*out = 0; count < (has_braces ? 6 : digits); count++, parser->at++) {
        int32_t character = peek(parser);
        int digit =
            character > 0 && character < ASCII_COUNT ? number_hex_digit((char)character) : -1;
        if (digit < 0)
            break;
        *out = *out * 16 + digit;
    }

    bool is_whole = has_braces ? count > 0 && take(parser, "}") : count == digits;
    return is_whole && *out <= LAST_CHARACTER ? ST_OK : refuse(parser, "an escape is malformed");
}

/* After a backslash. Gives a character, or adds a class to the set and gives WHOLE_CLASS. */
static enum status read_escape(struct pattern_parser *parser, struct code_set *set, int32_t *out)
{
    static const char letters[] = "nrtfv0", meanings[] = "\n\r\t\f\v";
    int32_t character = *out = take_any(parser);
    if (character == END_OF_PATTERN)
        return refuse(parser, "it ends with a backslash");

    bool is_upper = character >= 'A' && character <= 'Z';
    char lower = (char)(is_upper ? character - 'A' + 'a' : character < ASCII_COUNT ? character : 0);
    if (!(lower >= 'a' && lower <= 'z') && !(lower >= '0' && lower <= '9'))
        return ST_OK;
    if (character == 'x' || character == 'u')
        return read_hex(parser, character == 'x' ? 2 : 4, out);

    const char *letter = strchr(letters, character);
    if (letter && !(character == '0' && peek(parser) >= '0' && peek(parser) <= '9')) {
        *out = (uint8_t)meanings[letter - letters];
        return ST_OK;
    }
    if (!strchr("dwsp", lower))
        return fail(parser->work->err, ST_UNSUPPORTED, "\\%c is not supported", character);

    struct code_set own = {0}, *target = is_upper ? &own : set;
    *out = WHOLE_CLASS;
    TRY(lower == 'p' ? add_property(parser, target)
                     : add_class(parser->work, target, lower, parser->is_negated != is_upper));
    return is_upper ? add_others(parser->work, set, own) : ST_OK;
}

static enum status read_member(struct pattern_parser *parser, struct code_set *set, int32_t *out)
{
    *out = take_any(parser);
    if (*out == END_OF_PATTERN)
        return refuse(parser, "a '[' is not closed");
    return *out == '\\' ? read_escape(parser, set, out) : ST_OK;
}

/* After the opening bracket. */
static enum status read_members(struct pattern_parser *parser, struct code_set *set)
{
    if (peek(parser) == ']')
        return refuse(parser, "dialects disagree on a class that starts with ']'");

    while (!take(parser, "]")) {
        int32_t first, last;
        TRY(read_member(parser, set, &first));
        if (first == WHOLE_CLASS)
            continue;

        last = first;
        if (take(parser, "-]"))
            parser->at -= 2;
        else if (take(parser, "-"))
            TRY(read_member(parser, set, &last));
        if (last < first)
            return refuse(parser, "a range is malformed");
        TRY(add_range(parser->work, set, first, last));
    }
    return ST_OK;
}

static enum status read_set(struct pattern_parser *parser, struct code_set *out)
{
    struct code_set set = {0}, others = {0};
    if (take(parser, ".")) {
        TRY(add_class(parser->work, &others, '.', !parser->is_negated));
    } else if (take(parser, "[^")) {
        parser->is_negated ^= true;
        TRY(read_members(parser, &others));
        parser->is_negated ^= true;
    } else {
        int32_t character = WHOLE_CLASS;
        TRY(take(parser, "[") ? read_members(parser, &set) : read_member(parser, &set, &character));
        if (character != WHOLE_CLASS)
            TRY(add_range(parser->work, &set, character, character));
        TRY(add_others(parser->work, &others, set));
    }
    return add_others(parser->work, out, others);
}

static enum status add_term(struct pattern_parser *parser, struct pattern_term *parent,
                            enum term_kind kind)
{
    struct pattern_term *term;
    TRY(work_spend(parser->work, 4));
    TRY(WORK_NEW(parser->work, arena, term, 1));
    *term = (struct pattern_term){.kind = kind, .previous = parent->last};
    parent->last = term;
    return ST_OK;
}

static enum status read_choice(struct pattern_parser *parser, struct pattern_term *parent);

/* After the opening parenthesis. */
static enum status read_group(struct pattern_parser *parser, struct pattern_term *sequence)
{
    enum term_kind kind = take(parser, "?=")   ? TERM_AHEAD
                          : take(parser, "?!") ? TERM_NOT_AHEAD
                                               : TERM_SEQUENCE;
    if (take(parser, "?<=") || take(parser, "?<!"))
        return refuse(parser, "a lookbehind is not supported");
    if (take(parser, "?<") || take(parser, "?P<")) {
        while (!take(parser, ">") && take_any(parser) != END_OF_PATTERN)
            continue;
    } else if (!take(parser, "?:") && peek(parser) == '?') {
        return refuse(parser, "flags are not supported");
    }
    if (++parser->depth > MAX_GROUP_DEPTH)
        return refuse(parser, "groups nest too deeply");

    TRY(add_term(parser, sequence, kind));
    parser->is_negated ^= kind == TERM_NOT_AHEAD;
    TRY(read_choice(parser, sequence->last));
    parser->is_negated ^= kind == TERM_NOT_AHEAD;
    parser->depth--;
    return take(parser, ")") ? ST_OK : refuse(parser, "a '(' is not closed");
}

/* In Python, the end may also be before a last line break. */
static enum status add_end(struct pattern_parser *parser, struct pattern_term *sequence)
{
    if (parser->is_negated) {
        TRY(add_term(parser, sequence, TERM_REPEAT));
        sequence->last->most = 1;
        TRY(add_term(parser, sequence->last, TERM_SET));
        TRY(add_range(parser->work, &sequence->last->last->set, '\n', '\n'));
    }
    return add_term(parser, sequence, TERM_END);
}

static bool take_count(struct pattern_parser *parser, uint32_t *out)
{
    size_t begin = parser->at;
    uint32_t count = 0;
    for (; peek(parser) >= '0' && peek(parser) <= '9'; parser->at++)
        count = MIN(count * 10 + (uint32_t)(peek(parser) - '0'), MAX_REPEATS);
    if (parser->at > begin)
        *out = count;
    return parser->at > begin;
}

/* A brace that starts no quantifier is a character. */
static bool take_quantifier(struct pattern_parser *parser, uint32_t *least, uint32_t *most)
{
    size_t begin = parser->at;
    int32_t sign = take_any(parser);
    *least = sign == '+';
    *most = sign == '?' ? 1 : UNBOUNDED;
    if (sign == '*' || sign == '+' || sign == '?')
        return true;

    if (sign == '{') {
        bool has_count = take_count(parser, least);
        if (take(parser, ","))
            has_count |= take_count(parser, most);
        else
            *most = *least;
        if (has_count && take(parser, "}"))
            return true;
    }
    parser->at = begin;
    return false;
}

static enum status read_term(struct pattern_parser *parser, struct pattern_term *sequence)
{
    if (take(parser, "^") || take(parser, "\\A"))
        return add_term(parser, sequence, TERM_START);
    if (take(parser, "$") || take(parser, "\\Z") || take(parser, "\\z"))
        return add_end(parser, sequence);

    uint32_t least, most;
    if (take_quantifier(parser, &least, &most))
        return refuse(parser, "there is nothing to repeat");
    if (take(parser, "(")) {
        TRY(read_group(parser, sequence));
    } else {
        TRY(add_term(parser, sequence, TERM_SET));
        TRY(read_set(parser, &sequence->last->set));
    }

    if (!take_quantifier(parser, &least, &most))
        return ST_OK;
    if (most < least)
        return refuse(parser, "a repetition's bounds are out of order");
    take(parser, "?"); /* A lazy one matches the same texts. */

    struct pattern_term *repeated = sequence->last;
    sequence->last = repeated->previous;
    repeated->previous = NULL;
    TRY(add_term(parser, sequence, TERM_REPEAT));
    sequence->last->last = repeated;
    sequence->last->least = least;
    sequence->last->most = most;
    return ST_OK;
}

static enum status read_choice(struct pattern_parser *parser, struct pattern_term *parent)
{
    TRY(add_term(parser, parent, TERM_CHOICE));
    struct pattern_term *choice = parent->last;
    do {
        TRY(add_term(parser, choice, TERM_SEQUENCE));
        while (peek(parser) != END_OF_PATTERN && peek(parser) != '|' && peek(parser) != ')')
            TRY(read_term(parser, choice->last));
    } while (take(parser, "|"));
    return ST_OK;
}

enum status pattern_parse(struct grammar_work *work, struct text pattern, struct pattern_term **out)
{
    struct pattern_parser parser = {.work = work, .text = pattern};
    struct pattern_term root = {0};
    TRY(read_choice(&parser, &root));
    *out = root.last;
    return parser.at == pattern.length ? ST_OK : refuse(&parser, "a ')' closes nothing");
}
