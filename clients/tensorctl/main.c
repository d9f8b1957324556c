/* main.c: tensorctl, the command-line client. Results go to standard output; progress and errors
 * go to standard error. */
#include "config.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "clients/tensorctl/commands.h"

#define EXIT_USAGE 2

#define OWN_FLAGS (FLAG_BIT(COMPLETION) | FLAG_BIT(VERSION) | FLAG_BIT(HELP))
#define COMMON_FLAGS (FLAG_BIT(RETRIES) | FLAG_BIT(HELP))
#define CALL_FLAGS                                                                                 \
    (COMMON_FLAGS | FLAG_BIT(URL) | FLAG_BIT(KEY_FILE) | FLAG_BIT(CA_FILE) | FLAG_BIT(CERT_FILE) | \
     FLAG_BIT(CERT_KEY_FILE))
#define SERVER_FLAGS (CALL_FLAGS | FLAG_BIT(MODEL))
#define ADMIN_FLAGS (CALL_FLAGS | FLAG_BIT(ADMIN_URL) | FLAG_BIT(JSON))
#define TEXT_FLAGS (FLAG_BIT(INPUT_FORMAT) | FLAG_BIT(FIELD))

static const struct command {
    const char *name, *operands, *summary;
    int least_operands, most_operands;
    unsigned flags;
    command_fn *run;
} commands[] = {
    {"pull", "ID[:TYPE][@REVISION]", "Downloads a model into the Hugging Face cache", 1, 1,
     COMMON_FLAGS | FLAG_BIT(QUIET) | FLAG_BIT(ERRORS_TO_STDOUT) | FLAG_BIT(PROGRESS_TO_STDOUT),
     command_pull},
    {"puller", "", "Pulls for the daemon that is connected to standard input and output", 0, 0,
     COMMON_FLAGS, command_puller},
    {"chat", "[WORD...]", "Answers a prompt, or holds a conversation; - is standard input", 0,
     INT_MAX,
     SERVER_FLAGS | FLAG_BIT(SYSTEM) | FLAG_BIT(MAX_TOKENS) | FLAG_BIT(TEMPERATURE) |
         FLAG_BIT(QUIET),
     command_chat},
    {"embed", "FILE", "Embeds each line of a text or JSON Lines file; - is standard input", 1, 1,
     SERVER_FLAGS | TEXT_FLAGS | FLAG_BIT(OUTPUT) | FLAG_BIT(RESUME) | FLAG_BIT(BLANK_LINES) |
         FLAG_BIT(DIMENSIONS) | FLAG_BIT(BATCH) | FLAG_BIT(CONCURRENCY) | FLAG_BIT(QUIET),
     command_embed},
    {"rerank", "QUERY [DOCUMENT...]", "Orders documents by their relevance to a query", 1, INT_MAX,
     SERVER_FLAGS | TEXT_FLAGS | FLAG_BIT(DOCUMENTS) | FLAG_BIT(TOP) | FLAG_BIT(JSON),
     command_rerank},
    {"infer", "[FILE]", "Sends an Open Inference request from a JSON file or standard input", 0, 1,
     SERVER_FLAGS, command_infer},
    {"status", "", "Shows the server's state", 0, 0, ADMIN_FLAGS, command_status},
    {"models", "[NAME]", "Lists the models, or shows one", 0, 1, ADMIN_FLAGS, command_models},
    {"load", "NAME [FILE]", "Loads a model anew, or uploads an ONNX file as that model", 1, 2,
     ADMIN_FLAGS, command_load},
    {"unload", "NAME", "Unloads a model, and deletes no file", 1, 1, ADMIN_FLAGS, command_unload},
    {"plan", "NAME", "Shows the steps that a model runs", 1, 1, ADMIN_FLAGS | FLAG_BIT(DOT),
     command_plan},
};

static void print_help(const struct command *command)
{
    if (command) {
        printf("Usage: tensorctl %s [OPTIONS] %s\n%s.\n\n", command->name, command->operands,
               command->summary);
        arguments_print_help(command->flags);
        return;
    }

    puts("Usage: tensorctl COMMAND [OPTIONS] ...\nThe client of tensord.\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-8s%s\n", commands[i].name, commands[i].summary);
    putchar('\n');
    arguments_print_help(OWN_FLAGS);
    puts("\n'tensorctl COMMAND --help' lists a command's options.");
}

static enum status print_completion(const char *shell_name, struct error *err)
{
    unsigned shell;
    TRY(choice_parse(SHELL_NAMES, shell_name, &shell, err));

    struct flag_outline flags[1 + COUNT_OF(commands)][FLAG_COUNT];
    struct command_outline outlines[1 + COUNT_OF(commands)] = {
        {"tensorctl", NULL, flags[0], arguments_outline(OWN_FLAGS, flags[0])},
    };
    for (size_t i = 1; i < COUNT_OF(outlines); i++) {
        const struct command *command = &commands[i - 1];
        outlines[i] = (struct command_outline){command->name, command->summary, flags[i],
                                               arguments_outline(command->flags, flags[i])};
    }
    completion_print(stdout, shell, outlines, COUNT_OF(outlines));
    return ST_OK;
}

/* Takes the command's name off the operands. */
static enum status choose(struct arguments *arguments, const struct command **chosen,
                          struct error *err)
{
    bool only_asks = arguments->given & OWN_FLAGS;
    if (arguments->operand_count <= 0)
        return only_asks ? ST_OK : fail(err, ST_INVALID, "no command was given");

    const char *name = *arguments->operands++;
    int count = --arguments->operand_count;
    const struct command *command = commands;
    while (strcmp(command->name, name) != 0)
        if (++command == commands + COUNT_OF(commands))
            return fail(err, ST_INVALID, "unknown command '%s'", name);

    *chosen = command;
    if (only_asks)
        return ST_OK;
    if (count < command->least_operands || count > command->most_operands)
        return fail(err, ST_INVALID, "%s takes %s, but has %d arguments", name,
                    *command->operands ? command->operands : "none", count);
    return arguments_allow(arguments, command->flags, name, err);
}

static enum status run(const struct command *command, const struct arguments *arguments,
                       struct error *err)
{
    if (arguments->values[FLAG_VERSION]) {
        puts("tensorctl " PACKAGE_VERSION);
        return ST_OK;
    }
    if (arguments->values[FLAG_COMPLETION])
        return print_completion(arguments->values[FLAG_COMPLETION], err);
    if (!command || arguments->values[FLAG_HELP]) {
        print_help(command);
        return ST_OK;
    }

    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return fail(err, ST_INTERNAL, "libcurl cannot start");
    enum status status = command->run(arguments, err);
    curl_global_cleanup();

    if (status == ST_OK && (fflush(stdout) != 0 || ferror(stdout)))
        return fail(err, ST_INTERNAL, "cannot write to standard output: %s", strerror(errno));
    return status;
}

/* A message can quote a server or a file, neither of which may steer the terminal. */
static const char *printable(struct error *err)
{
    for (char *next = err->text; *next; next++)
        if ((unsigned char)*next < ' ')
            *next = ' ';
    return err->text;
}

/* Or a file would get a closed stream's number, and messages would be written into it. */
static void fill_closed_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0)
            open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv)
{
    struct arguments arguments;
    const struct command *command = NULL;
    struct error err;

    fill_closed_streams();
    if (arguments_parse(&arguments, argv + (argc > 0), &err) != ST_OK ||
        choose(&arguments, &command, &err) != ST_OK) {
        fprintf(stderr, "tensorctl: %s\nTry 'tensorctl %s%s--help'.\n", printable(&err),
                command ? command->name : "", command ? " " : "");
        return EXIT_USAGE;
    }

    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file sizes is an error with a message */
    if (run(command, &arguments, &err) == ST_OK)
        return EXIT_SUCCESS;

    if (arguments.values[FLAG_ERRORS_TO_STDOUT])
        puts(printable(&err));
    else
        fprintf(stderr, "tensorctl: %s\n", printable(&err));
    return EXIT_FAILURE;
}
