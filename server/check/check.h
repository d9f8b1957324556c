/* check.h: `tensord check MODEL`, which loads, describes and runs a model with no server. */
#pragma once

#include "base/completion.h"

struct command_outline check_outline(void);

/* argv[0] is "check". Returns the exit status: 0, 1 if the model fails, or 2 for wrong usage. */
int check_main(int argc, char **argv);
