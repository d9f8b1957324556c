/* flags.h: splits a command line into flags and operands, for all of our programs.
 *
 * A flag is --name, --name VALUE or --name=VALUE, and one that has a letter also -n, -n VALUE or
 * -nVALUE. Letters may share a dash. Flags and operands come in any order.
 *
 * Not here: what a value means, and --help. Each program has a table for those. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

struct flag_form {
    const char *name;        /* without its dashes */
    const char *placeholder; /* what --help calls its value; NULL for a switch */
    char letter;             /* or 0 */
    bool may_have_value;     /* a switch that takes one, as in --allow-grpc false */
};

struct flag_syntax {
    /* Flags are known by their place in the program's table. */
    size_t flag_count;
    struct flag_form (*form_of)(size_t flag);

    /* As with getopt_long(): a name may be cut short while only one flag starts so, "-" is an
     * operand, and so is every word after "--". */
    bool is_like_getopt;

    /* The next word is never a flag's value if it starts with "--". */
    bool refuses_flag_as_value;

    /* `value` is NULL for a switch that has none. Both point into the words. */
    enum status (*take_flag)(void *context, size_t flag, const char *value, struct error *err);
    enum status (*take_operand)(void *context, const char *word, struct error *err);

    /* Words the error for an unknown flag. `letter` is the unknown one in `word`, or 0. */
    void (*word_unknown)(const char *word, char letter, struct error *err);
};

/* `words` ends with NULL, and leaves out the program's name. No word is read twice. */
MUST_CHECK enum status flags_parse(const struct flag_syntax *syntax, char *const *words,
                                   void *context, struct error *err);

/* The place of `text` among the words of "a|b|c", in any case. */
MUST_CHECK enum status choice_parse(const char *words, const char *text, unsigned *choice,
                                    struct error *err);
