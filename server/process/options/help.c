/* help.c: --help, the man page and the shells' completion. */
#include "config.h"

#include "server/process/options/table.h"

#define SUMMARY "Serves checkpoints, ONNX models and tensor kernels over HTTP and gRPC."

static const char notes[] =
    "A SIZE is in bytes, or in KiB, MiB, GiB, kB, MB or GB. A TIME is in seconds, or in ms,\n"
    "s, m or h. Each setting has a variable, which its flag overrides:\n"
    "--max-body-bytes is " VARIABLE_PREFIX "MAX_BODY_BYTES. In a variable, commas separate\n"
    "the values of a repeatable option.\n";

#define SECTIONS \
    "In the config file, the lines after [model NAME] are for that model alone. Its keys:"
#define KEYS_PER_LINE 5

static void print_model_keys(FILE *out, void (*print)(FILE *out, const char *text))
{
    for (size_t key = 0; key < MODEL_KEY_COUNT; key++) {
        bool is_last = key + 1 == MODEL_KEY_COUNT;
        print(out, model_keys[key]);
        fputs(is_last ? ".\n" : (key + 1) % KEYS_PER_LINE ? ", " : ",\n", out);
    }
}

static void print_plain(FILE *out, const char *text)
{
    fputs(text, out);
}

/* What follows an option's name. */
static void print_details(FILE *out, const struct option *option)
{
    if (option->placeholder)
        fprintf(out, " %s%s", option->placeholder, option->type->repeats ? ", repeatable" : "");
    if (option->default_text)
        fprintf(out, " (default: %s)", option->default_text);
    fputc('\n', out);
}

void options_print_help(FILE *out)
{
    fputs("Usage: tensord [OPTION]...\n"
          "       tensord check MODEL [OPTION]...   (see tensord check --help)\n" SUMMARY "\n",
          out);

    for (const struct option *option = option_table; option->name; option++) {
        if (option->heading)
            fprintf(out, "\n%s:\n", option->heading);
        fprintf(out, "  --%s", option->name);
        print_details(out, option);
        fprintf(out, "        %s\n", option->help);
    }
    fprintf(out, "\n%s\n" SECTIONS "\n", notes);
    print_model_keys(out, print_plain);
}

/* A plain hyphen would be typeset as one that cannot be pasted into a shell. */
static void print_roff(FILE *out, const char *text)
{
    for (; *text; text++)
        fprintf(out, "%s%c", *text == '-' ? "\\" : "", *text);
}

void options_print_manual(FILE *out)
{
    fputs(".TH TENSORD 8 \"\" \"" PACKAGE_STRING "\"\n"
          ".SH NAME\ntensord \\- an inference server\n"
          ".SH SYNOPSIS\n.B tensord\n[OPTION]...\n.br\n.B tensord check\nMODEL [OPTION]...\n"
          ".SH DESCRIPTION\n" SUMMARY
          "\nThe second form loads and tests one model, with no server.\n"
          ".SH OPTIONS\n",
          out);

    for (const struct option *option = option_table; option->name; option++) {
        if (option->heading)
            fprintf(out, ".SS %s\n", option->heading);
        fputs(".TP\n\\fB\\-\\-", out);
        print_roff(out, option->name);
        fputs("\\fR", out);
        print_details(out, option);
        print_roff(out, option->help);
        fputc('\n', out);
    }

    fputs(".SH MODEL SETTINGS\n" SECTIONS "\n", out);
    print_model_keys(out, print_roff);
    fputs(".SH ENVIRONMENT\n", out);
    print_roff(out, notes);
    print_roff(
        out,
        ".SH SIGNALS\n"
        ".TP\n.B SIGHUP\nReads the key files and the TLS files again, rescans the "
        "repositories, and applies what the config file says about models and the log's level.\n"
        ".TP\n.B SIGTERM\nTurns unready, serves for --shutdown-grace, finishes the accepted "
        "requests, and exits. A second one drops them.\n"
        ".TP\n.B SIGINT\nThe same, with no grace.\n"
        ".SH EXIT STATUS\n0 after a signal, 1 if the start fails, and 2 for a wrong option.\n"
        ".SH SEE ALSO\n.BR tensorctl (1),\nand the manual, which starts at README.md.\n");
}

void options_print_completion(FILE *out, enum shell shell, struct command_outline check)
{
    struct flag_outline flags[MAX_OPTIONS];
    for (size_t i = 0; i < option_count; i++)
        flags[i] = (struct flag_outline){option_form(i), option_table[i].help};

    struct command_outline commands[] = {{"tensord", SUMMARY, flags, option_count}, check};
    completion_print(out, shell, commands, COUNT_OF(commands));
}
