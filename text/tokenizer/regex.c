#include "text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdlib.h>

#include "base/macros.h"
#include "text/tokenizer/spec.h"

struct regex {
    pcre2_code *code;
};

/* PCRE2's \s takes in U+180E, and its \w leaves out marks. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"
#define WORD                                                                                   \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}\\x{24B6}-\\x{24E9}\\x{1F130}-\\x{1F149}\\x{1F150}-\\x{" \
    "1F169}\\x{1F170}-\\x{1F189}"
#define LATIN_NUMBERS "\\x{B2}\\x{B3}\\x{B9}\\x{BC}-\\x{BE}"
#define LONGEST_TRANSLATION sizeof("[^" WORD LATIN_NUMBERS "]")

/* What the two engines read differently, and how PCRE2 spells it outside and inside brackets.
 * NULL means that it cannot. */
static const struct dialect_difference {
    const char *source, *outside, *inside;
} differences[] = {
    {"\\s", "[" SPACES "]", SPACES},
    {"\\S", "[^" SPACES "]", "\\S"},
    {"\\w", "[" WORD LATIN_NUMBERS "]", WORD},
    {"\\W", "[^" WORD LATIN_NUMBERS "]", NULL},
    {"\\v", "\\x0B", "\\x0B"},
    {"\\b", NULL, "\\b"},
    {"\\B", NULL, NULL},
    {"\\h", NULL, NULL},
    {"\\H", NULL, NULL},
    {"\\C", NULL, NULL},
    {"\\K", NULL, NULL},
    {"\\Q", NULL, NULL},
    {"[", "[", NULL},
    {"&&", "&&", NULL},
    {"(?m", NULL, "(?m"},
    {"{,", NULL, "{,"},
    {"}+", NULL, "}+"},
};

static const struct dialect_difference *find_difference(struct text rest)
{
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (text_starts_with(rest,
                             (struct text){differences[i].source, strlen(differences[i].source)}))
            return &differences[i];
    return NULL;
}

/* The length of the byte or the escape at the start, such as \p{L}. */
static size_t element_length(struct text rest)
{
    if (rest.bytes[0] != '\\' || rest.length < 2)
        return 1;

    bool has_braces = rest.length > 2 && rest.bytes[2] == '{' && strchr("pPx", rest.bytes[1]);
    const char *close = has_braces ? memchr(rest.bytes, '}', rest.length) : NULL;
    return close ? (size_t)(close + 1 - rest.bytes) : 2;
}

static enum status translate(struct text rest, char *out, size_t *length, struct error *err)
{
    bool in_brackets = false;
    while (rest.length > 0) {
        size_t taken = element_length(rest);
        struct text spelling = {rest.bytes, taken};

        const struct dialect_difference *difference = find_difference(rest);
        if (difference) {
            const char *translation = in_brackets ? difference->inside : difference->outside;
            if (!translation)
                return fail(err, ST_UNSUPPORTED, "\"%s\" is not supported here",
                            difference->source);
            taken = strlen(difference->source);
            spelling = (struct text){translation, strlen(translation)};
        }

        in_brackets = rest.bytes[0] == '[' || (in_brackets && rest.bytes[0] != ']');
        memcpy(out + *length, spelling.bytes, spelling.length);
        *length += spelling.length;
        rest = (struct text){rest.bytes + taken, rest.length - taken};
    }
    return ST_OK;
}

static enum status compile(struct text source, char *buffer, struct regex *regex, struct error *err)
{
    size_t length = 0;
    TRY(translate(source, buffer, &length, err));

    int code;
    PCRE2_SIZE offset;
    regex->code = pcre2_compile((PCRE2_SPTR)buffer, length, PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                                &code, &offset, NULL);
    if (!regex->code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(code, message, sizeof message);
        return fail(err, ST_INVALID, "%s", (const char *)message);
    }

    uint32_t matches_nothing = 0;
    pcre2_pattern_info(regex->code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
    if (matches_nothing)
        return fail(err, ST_UNSUPPORTED, "an empty match is not supported");

    /* If this fails, the interpreter runs it. */
    pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE);
    return ST_OK;
}

enum status regex_create(struct text source, struct regex **regex, struct error *err)
{
    struct regex *created = calloc(1, sizeof *created);
    char *buffer = calloc(source.length, LONGEST_TRANSLATION);
    enum status status;
    if (created && buffer)
        status = compile(source, buffer, created, err);
    else
        status = fail_no_memory(err);
    free(buffer);

    if (status == ST_OK) {
        *regex = created;
    } else {
        error_prefix(err, "the expression \"%.*s\"", TEXT_ARGUMENTS(source));
        regex_destroy(created);
    }
    return status;
}

void regex_destroy(struct regex *regex)
{
    if (regex)
        pcre2_code_free(regex->code);
    free(regex);
}

static void *allocate(PCRE2_SIZE size_bytes, void *arena)
{
    return arena_alloc(arena, size_bytes);
}

static void leave_to_arena(void *bytes, void *arena)
{
    (void)bytes;
    (void)arena;
}

static pcre2_match_data *match_create(struct arena *arena)
{
    pcre2_general_context *context = pcre2_general_context_create(allocate, leave_to_arena, arena);
    return context ? pcre2_match_data_create(1, context) : NULL;
}

enum status regex_find(const struct regex *regex, struct scratch *scratch, struct text text,
                       size_t position, size_t *begin, size_t *end)
{
    if (!scratch->regex_match)
        scratch->regex_match = match_create(&scratch->arena);
    pcre2_match_data *match = scratch->regex_match;
    if (!match)
        return arena_fail(&scratch->arena, scratch->err);

    /* Compiled code has a small stack. The interpreter keeps its own in the arena. */
    int result = pcre2_match(regex->code, (PCRE2_SPTR)text.bytes, text.length, position,
                             PCRE2_NO_UTF_CHECK, match, NULL);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(regex->code, (PCRE2_SPTR)text.bytes, text.length, position,
                             PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, match, NULL);

    if (result == PCRE2_ERROR_NOMEMORY)
        return arena_fail(&scratch->arena, scratch->err);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return fail(scratch->err, ST_INVALID,
                    "the tokenizer's regular expression backtracks too much on this text");

    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(match);
    *begin = result < 0 ? text.length : ends[0];
    *end = result < 0 ? text.length : ends[1];
    return ST_OK;
}
