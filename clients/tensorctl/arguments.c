#include "clients/tensorctl/arguments.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/flags.h"

static const struct flag_info {
    const char *name;
    const char *value; /* what --help calls it; "a|b" lists all that it may be; NULL for a switch */
    const char *help;
    const char *variable, *fallback;
    long least, most; /* of a number; `most` is 0 for anything else */
    char letter;
} flags[FLAG_COUNT] = {
    [FLAG_URL] = {"url", "URL", "the server, or unix:PATH", .variable = "TENSORD_URL",
                  .fallback = "http://127.0.0.1:8000"},
    [FLAG_ADMIN_URL] = {"admin-url", "URL", "its admin listener; --url overrides it",
                        .variable = "TENSORD_ADMIN_URL", .fallback = "http://127.0.0.1:8002"},
    [FLAG_KEY_FILE] = {"key-file", "FILE", "holds the key to send", .variable = "TENSORD_KEY_FILE"},
    [FLAG_CA_FILE] = {"ca-file", "FILE", "the authorities to trust", .variable = "TENSORD_CA_FILE"},
    [FLAG_CERT_FILE] = {"cert-file", "FILE", "a client certificate",
                        .variable = "TENSORD_CERT_FILE"},
    [FLAG_CERT_KEY_FILE] = {"cert-key-file", "FILE", "its key, if that is apart",
                            .variable = "TENSORD_CERT_KEY_FILE"},
    [FLAG_MODEL] = {"model", "NAME", "the model; for text, the server can choose", .letter = 'm'},
    [FLAG_SYSTEM] = {"system", "TEXT", "the system message", .letter = 's'},
    [FLAG_MAX_TOKENS] = {"max-tokens", "N", "the most in a reply", .least = 1, .most = INT_MAX},
    [FLAG_TEMPERATURE] = {"temperature", "T", .help = "0 always takes the likeliest token"},
    [FLAG_OUTPUT] = {"output", "FILE", "a .npy or .jsonl file; - is standard output",
                     .fallback = "-", .letter = 'o'},
    [FLAG_RESUME] = {"resume", .help = "goes on from what an interrupted run wrote"},
    [FLAG_INPUT_FORMAT] = {"input-format", "text|jsonl",
                           .help = "overrides what the file's name says"},
    [FLAG_FIELD] = {"field", "KEY", "where JSON objects hold their text", .fallback = "text"},
    [FLAG_BLANK_LINES] = {"blank-lines", "skip|keep",
                          .help = "whether a text file's blank lines get rows"},
    [FLAG_DIMENSIONS] = {"dimensions", "N", "shortens the vectors", .least = 1, .most = INT_MAX},
    [FLAG_BATCH] = {"batch", "N", "texts in a request", .fallback = "64", .least = 1, .most = 2048},
    [FLAG_CONCURRENCY] = {"concurrency", "N", "requests in flight", .fallback = "4", .least = 1,
                          .most = 256},
    [FLAG_DOCUMENTS] = {"documents", "FILE", .help = "documents, one a line; - is standard input"},
    [FLAG_TOP] = {"top", "N", "shows only the best N", .least = 1, .most = INT_MAX},
    [FLAG_JSON] = {"json", .help = "prints the server's reply as it is"},
    [FLAG_DOT] = {"dot", .help = "prints a graph for Graphviz"},
    [FLAG_RETRIES] = {"retries", "N", "after a busy reply or a lost connection", .fallback = "10",
                      .most = INT_MAX},
    [FLAG_QUIET] = {"quiet", .help = "shows no progress, and no reasoning", .letter = 'q'},
    [FLAG_ERRORS_TO_STDOUT] = {"errors-to-stdout",
                               .help = "for a parent process that reports them"},
    [FLAG_PROGRESS_TO_STDOUT] = {"progress-to-stdout", .help = "likewise, as lines of numbers"},
    [FLAG_COMPLETION] = {"completion", SHELL_NAMES,
                         .help = "prints that shell's completion script"},
    [FLAG_VERSION] = {"version", .help = "prints the version"},
    [FLAG_HELP] = {"help", .help = "prints this", .letter = 'h'},
};

static enum status set(struct arguments *arguments, int flag, const char *value, struct error *err)
{
    const struct flag_info *info = &flags[flag];
    arguments->values[flag] = value;

    unsigned choice;
    bool has_choices = info->value && strchr(info->value, '|');
    if ((info->value && !*value) ||
        (has_choices && choice_parse(info->value, value, &choice, err) != ST_OK))
        return fail(err, ST_INVALID, "--%s takes %s, not '%s'", info->name, info->value, value);
    if (info->most == 0)
        return ST_OK;

    char *end;
    long number = strtol(value, &end, 10);
    if (*end != '\0' || number < info->least || number > info->most)
        return fail(err, ST_INVALID, "--%s takes a number from %ld to %ld, not '%s'", info->name,
                    info->least, info->most, value);
    arguments->numbers[flag] = number;
    return ST_OK;
}

static enum status set_defaults(struct arguments *arguments, struct error *err)
{
    for (int flag = 0; flag < FLAG_COUNT; flag++) {
        const char *value = flags[flag].variable ? getenv(flags[flag].variable) : NULL;
        if (!value || !*value)
            value = flags[flag].fallback;
        if (value)
            TRY(set(arguments, flag, value, err));
    }
    return ST_OK;
}

static struct flag_form form_of(size_t flag)
{
    return (struct flag_form){flags[flag].name, flags[flag].value, .letter = flags[flag].letter};
}

static enum status take_flag(void *context, size_t flag, const char *value, struct error *err)
{
    struct arguments *arguments = context;
    arguments->given |= 1U << flag;
    return set(arguments, (int)flag, value ? value : "", err);
}

static enum status take_operand(void *context, const char *word, struct error *err)
{
    (void)err;
    struct arguments *arguments = context;
    arguments->operands[arguments->operand_count++] = word;
    return ST_OK;
}

static void word_unknown(const char *word, char letter, struct error *err)
{
    if (letter)
        error_set(err, "unknown option -%c; put -- before text that starts with -", letter);
    else
        error_set(err, "unknown option %s", word);
}

enum status arguments_parse(struct arguments *arguments, char **words, struct error *err)
{
    static const struct flag_syntax syntax = {
        .flag_count = FLAG_COUNT,
        .form_of = form_of,
        .is_like_getopt = true,
        .take_flag = take_flag,
        .take_operand = take_operand,
        .word_unknown = word_unknown,
    };
    *arguments = (struct arguments){.operands = (const char **)words};
    TRY(set_defaults(arguments, err));
    return flags_parse(&syntax, words, arguments, err);
}

enum status arguments_allow(const struct arguments *arguments, unsigned allowed,
                            const char *command, struct error *err)
{
    unsigned others = arguments->given & ~allowed;
    if (others)
        return fail(err, ST_INVALID, "%s takes no --%s", command,
                    flags[__builtin_ctz(others)].name);
    return ST_OK;
}

bool arguments_equal(const struct arguments *arguments, enum flag flag, const char *value)
{
    return arguments->values[flag] && strcasecmp(arguments->values[flag], value) == 0;
}

void arguments_print_help(unsigned set)
{
    for (int flag = 0; flag < FLAG_COUNT; flag++) {
        const struct flag_info *info = &flags[flag];
        if (!(set & 1U << flag))
            continue;

        int width = info->letter ? printf("  -%c, ", info->letter) : printf("      ");
        width += printf("--%s %s", info->name, info->value ? info->value : "");
        printf("%*s%s", 33 - width, "", info->help);
        if (info->variable && !info->fallback)
            printf(" (default: $%s)", info->variable);
        else if (info->variable)
            printf(" (default: $%s, else %s)", info->variable, info->fallback);
        else if (info->fallback)
            printf(" (default: %s)", info->fallback);
        putchar('\n');
    }
}

size_t arguments_outline(unsigned set, struct flag_outline outlines[FLAG_COUNT])
{
    size_t count = 0;
    for (size_t flag = 0; flag < FLAG_COUNT; flag++)
        if (set & 1U << flag)
            outlines[count++] = (struct flag_outline){form_of(flag), flags[flag].help};
    return count;
}
