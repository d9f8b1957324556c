/* arguments.h: the command line of `tensord check`. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/arena.h"
#include "kernels/ops.h"

/* The values of a repeatable flag. */
struct words {
    const char **at;
    size_t count;
};

struct check_arguments {
    const char *model;
    struct words devices, plugins;
    struct words sizes;           /* each NAME=N */
    struct words inputs, outputs; /* each NAME=FILE */
    struct words data_sets, texts;
    int64_t threads, seed;
    enum precision precision;
    double tolerance; /* below 0: that of each output's type */
    bool skips_run, wants_help;
};

/* `words` ends with NULL. The result points into them, and into the arena. */
MUST_CHECK enum status check_arguments_parse(struct check_arguments *out, char *const *words,
                                             struct arena *arena, struct error *err);

void check_print_help(FILE *out);

/* What follows "NAME=" in `word`, or NULL if it assigns to another name. */
const char *assigned_to(const char *word, const char *name);
