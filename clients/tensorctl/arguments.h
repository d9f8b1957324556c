/* arguments.h: the command line. One table of options drives parsing, --help and completion. */
#pragma once

#include <stdbool.h>

#include "base/completion.h"

enum flag {
    FLAG_URL,
    FLAG_ADMIN_URL,
    FLAG_KEY_FILE,
    FLAG_CA_FILE,
    FLAG_CERT_FILE,
    FLAG_CERT_KEY_FILE,
    FLAG_MODEL,
    FLAG_SYSTEM,
    FLAG_MAX_TOKENS,
    FLAG_TEMPERATURE,
    FLAG_OUTPUT,
    FLAG_RESUME,
    FLAG_INPUT_FORMAT,
    FLAG_FIELD,
    FLAG_BLANK_LINES,
    FLAG_DIMENSIONS,
    FLAG_BATCH,
    FLAG_CONCURRENCY,
    FLAG_DOCUMENTS,
    FLAG_TOP,
    FLAG_JSON,
    FLAG_DOT,
    FLAG_RETRIES,
    FLAG_QUIET,
    FLAG_ERRORS_TO_STDOUT,
    FLAG_PROGRESS_TO_STDOUT,
    FLAG_COMPLETION,
    FLAG_VERSION,
    FLAG_HELP,
    FLAG_COUNT,
};

/* A set of flags is a mask of these. */
#define FLAG_BIT(name) (1U << FLAG_##name)

struct arguments {
    unsigned given;                 /* the flags on the command line */
    const char *values[FLAG_COUNT]; /* else the default, else NULL; "" for a switch that is on */
    long numbers[FLAG_COUNT];       /* the value of a flag that takes a number, else 0 */
    const char **operands;
    int operand_count;
};

/* `words` ends with NULL, and leaves out the program's name. The operands move to its start. */
MUST_CHECK enum status arguments_parse(struct arguments *arguments, char **words,
                                       struct error *err);

/* Refuses a flag that was given and is not in the set. */
MUST_CHECK enum status arguments_allow(const struct arguments *arguments, unsigned allowed,
                                       const char *command, struct error *err);

bool arguments_equal(const struct arguments *arguments, enum flag flag, const char *value);

void arguments_print_help(unsigned set);

/* Returns how many flags the set has. */
size_t arguments_outline(unsigned set, struct flag_outline outlines[FLAG_COUNT]);
