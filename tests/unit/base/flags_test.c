#include "base/flags.h"
#include "base/macros.h"
#include "tests/unit/harness.h"

static const struct flag_form forms[] = {
    {"model", "NAME", .letter = 'm'},
    {"model-store", "FOLDER", .letter = 0},
    {"quiet", .letter = 'q'},
    {"log", .may_have_value = true},
};

static struct flag_form form_of(size_t flag)
{
    return forms[flag];
}

static enum status note_flag(void *notes, size_t flag, const char *value, struct error *err)
{
    (void)err;
    error_append(notes, "%s(%s) ", forms[flag].name, value ? value : "none");
    return ST_OK;
}

static enum status note_operand(void *notes, const char *word, struct error *err)
{
    (void)err;
    error_append(notes, "'%s' ", word);
    return ST_OK;
}

static void word_unknown(const char *word, char letter, struct error *err)
{
    error_set(err, "unknown %s [%.1s]", word, &letter);
}

/* What is taken, or else the error: with the daemon's rules, and where it differs, tensorctl's. */
static const struct {
    char *words[5];
    const char *strict, *like_getopt;
} lines[] = {
    {{"a", "--model", "x", ""}, "'a' model(x) '' ", NULL},
    {{"--model=x=y", "--model="}, "model(x=y) model() ", NULL},
    {{"-qmx", "-m", "-1"}, "quiet(none) model(x) model(-1) ", NULL},
    {{"--quiet", "a"}, "quiet(none) 'a' ", NULL},
    {{"--log", "false", "--log", "-q"}, "log(false) log(none) quiet(none) ", NULL},
    {{"--quiet=1"}, "--quiet takes no value", NULL},
    {{"-m"}, "--model needs a value: NAME", NULL},
    {{"-qx"}, "unknown -qx [x]", NULL},
    {{"---quiet"}, "unknown ---quiet []", NULL},
    {{"--mod", "x"}, "unknown --mod []", NULL},
    {{"--model-s", "x"}, "unknown --model-s []", "model-store(x) "},
    {{"--model", "--quiet"}, "--model needs a value: NAME", "model(--quiet) "},
    {{"-"}, "unknown - []", "'-' "},
    {{"--", "-q", "--"}, "unknown -- []", "'-q' '--' "},
};

TEST_EACH(words_become_flags_and_operands, 2 * COUNT_OF(lines))
{
    bool is_like_getopt = _i % 2;
    const struct flag_syntax syntax = {COUNT_OF(forms), form_of,   is_like_getopt,
                                       !is_like_getopt, note_flag, note_operand,
                                       word_unknown};
    const char *expected = lines[_i / 2].like_getopt;
    if (!is_like_getopt || !expected)
        expected = lines[_i / 2].strict;

    struct error notes = {""}, err;
    enum status status = flags_parse(&syntax, lines[_i / 2].words, &notes, &err);
    ck_assert_str_eq(status == ST_OK ? notes.text : err.text, expected);
}
