/* completion.h: writes a shell's completion script from a program's table of flags.
 *
 * A flag's placeholder says what its value may be: "a|b" lists the words, one that ends with FILE
 * or SOURCE is a file, and FOLDER or DIR a folder. */
#pragma once

#include <stdio.h>

#include "base/flags.h"

#define SHELL_NAMES "bash|zsh|fish"

enum shell {
    SHELL_BASH,
    SHELL_ZSH,
    SHELL_FISH,
};

struct flag_outline {
    struct flag_form form;
    const char *help;
};

struct command_outline {
    const char *name, *summary;
    const struct flag_outline *flags;
    size_t flag_count;
};

/* The first of the commands is the program itself, and the others may be its first word. */
void completion_print(FILE *out, enum shell shell, const struct command_outline *commands,
                      size_t count);
