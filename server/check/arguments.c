#include "server/check/arguments.h"

#include <math.h>
#include <string.h>

#include "base/flags.h"
#include "base/macros.h"
#include "formats/number.h"
#include "server/check/check.h"

/* One value of a flag, and the field that it goes to. */
struct setting {
    const char *text;
    void *field;
    struct arena *arena;
};

struct flag {
    const char *name;
    const char *placeholder; /* NULL if it takes no value */
    enum status (*set)(struct setting setting, struct error *err);
    size_t offset;
    const char *help;
};

static bool read_number(const char *text, enum dtype dtype, void *out)
{
    struct number number;
    size_t length = strlen(text);
    return number_scan(text, text + length, &number) && number.length == length &&
           !number.is_negative && number_store(&number, out, dtype, 0);
}

static enum status set_switch(struct setting setting, struct error *err)
{
    (void)err;
    *(bool *)setting.field = true;
    return ST_OK;
}

static enum status set_count(struct setting setting, struct error *err)
{
    int32_t count;
    if (!read_number(setting.text, DT_I32, &count))
        return fail(err, ST_INVALID, "expected a whole number below 2^31, found '%s'",
                    setting.text);
    *(int64_t *)setting.field = count;
    return ST_OK;
}

static enum status set_fraction(struct setting setting, struct error *err)
{
    if (read_number(setting.text, DT_F64, setting.field) && isfinite(*(double *)setting.field))
        return ST_OK;
    return fail(err, ST_INVALID, "expected a number such as 1e-3, found '%s'", setting.text);
}

static enum status set_precision(struct setting setting, struct error *err)
{
    return choice_parse(PRECISION_NAMES, setting.text, setting.field, err);
}

static enum status add_word(struct setting setting, struct error *err)
{
    struct words *words = setting.field;
    if (!(words->at = arena_grow(setting.arena, words->at, words->count, sizeof *words->at)))
        return fail_no_memory(err);
    words->at[words->count++] = setting.text;
    return ST_OK;
}

static enum status add_file(struct setting setting, struct error *err)
{
    if (!strchr(setting.text, '='))
        return fail(err, ST_INVALID, "expected NAME=FILE, found '%s'", setting.text);
    return add_word(setting, err);
}

static enum status add_size(struct setting setting, struct error *err)
{
    int32_t size;
    const char *equals = strrchr(setting.text, '=');
    if (!equals || !read_number(equals + 1, DT_I32, &size))
        return fail(err, ST_INVALID, "expected NAME=N, found '%s'", setting.text);
    return add_word(setting, err);
}

#define AT(member) offsetof(struct check_arguments, member)
static const struct flag flags[] = {
    {"device", "D", add_word, AT(devices), "auto (the default), cpu, cuda:N or rocm:N; repeatable"},
    {"threads", "N", set_count, AT(threads),
     "CPU compute threads; by default, all that it may use"},
    {"precision", "P", set_precision, AT(precision), PRECISION_NAMES},
    {"op-plugin", "FILE", add_word, AT(plugins), "a library of custom ops; repeatable"},
    {"dim", "NAME=N", add_size, AT(sizes), "the size of a named dimension; repeatable"},
    {"seed", "N", set_count, AT(seed), "of the generated inputs"},
    {"input", "NAME=FILE", add_file, AT(inputs), "an input, as .npy or .pb; repeatable"},
    {"text", "TEXT", add_word, AT(texts), "an input of a text model, or a prompt; repeatable"},
    {"output", "NAME=FILE", add_file, AT(outputs), "an expected output, likewise; repeatable"},
    {"data-set", "DIR", add_word, AT(data_sets), "ONNX's input_N.pb and output_N.pb; repeatable"},
    {"tolerance", "X", set_fraction, AT(tolerance), "as a fraction of an output's largest value"},
    {"no-run", NULL, set_switch, AT(skips_run), "only load and describe the model"},
    {"help", NULL, set_switch, AT(wants_help), "print this"},
};

void check_print_help(FILE *out)
{
    fputs(
        "Usage: tensord check [FLAG]... MODEL\n\n"
        "Loads an ONNX or GGUF file, a checkpoint or a hub id, describes it, and compares its\n"
        "outputs with the expected ones, or else with the unfused graph on reference kernels.\n\n",
        out);
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        fprintf(out, "  --%s %-*s %s\n", flag->name, 18 - (int)strlen(flag->name),
                flag->placeholder ? flag->placeholder : "", flag->help);
}

const char *assigned_to(const char *word, const char *name)
{
    size_t length = strlen(name);
    return strncmp(word, name, length) == 0 && word[length] == '=' ? word + length + 1 : NULL;
}

struct check_command_line {
    struct check_arguments *arguments;
    struct arena *arena;
};

static struct flag_form form_of(size_t flag)
{
    return (struct flag_form){.name = flags[flag].name, .placeholder = flags[flag].placeholder};
}

struct command_outline check_outline(void)
{
    static struct flag_outline outlines[COUNT_OF(flags)];
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        outlines[i] = (struct flag_outline){form_of(i), flags[i].help};
    return (struct command_outline){"check", "Loads and tests one model", outlines,
                                    COUNT_OF(flags)};
}

static enum status take_flag(void *context, size_t flag, const char *value, struct error *err)
{
    const struct check_command_line *line = context;
    struct setting setting = {value, (char *)line->arguments + flags[flag].offset, line->arena};
    enum status status = flags[flag].set(setting, err);
    if (status != ST_OK)
        error_prefix(err, "--%s", flags[flag].name);
    return status;
}

static enum status take_model(void *context, const char *word, struct error *err)
{
    const struct check_command_line *line = context;
    const char **model = &line->arguments->model;
    if (*model)
        return fail(err, ST_INVALID, "expected one model, found '%s' and '%s'", *model, word);
    *model = word;
    return ST_OK;
}

static void word_unknown(const char *word, char letter, struct error *err)
{
    (void)letter;
    error_set(err, "unknown flag '%s'", word);
}

enum status check_arguments_parse(struct check_arguments *out, char *const *words,
                                  struct arena *arena, struct error *err)
{
    static const struct flag_syntax syntax = {
        .flag_count = COUNT_OF(flags),
        .form_of = form_of,
        .take_flag = take_flag,
        .take_operand = take_model,
        .word_unknown = word_unknown,
    };
    struct check_command_line line = {out, arena};
    *out = (struct check_arguments){.tolerance = -1};
    TRY(flags_parse(&syntax, words, &line, err));

    if (!out->model && !out->wants_help)
        return fail(err, ST_INVALID,
                    "name a model: an ONNX or GGUF file, a checkpoint folder or a hub id");
    if (out->data_sets.count > 0 &&
        out->inputs.count + out->outputs.count + out->sizes.count + out->texts.count > 0)
        return fail(err, ST_INVALID,
                    "--data-set gives all inputs and outputs, so --input, --output, --dim and "
                    "--text cannot go with it");
    return ST_OK;
}
