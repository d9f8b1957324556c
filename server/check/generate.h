/* generate.h: makes up inputs that a model accepts, and that give its plan something to do. */
#pragma once

#include "graph/compiler/program.h"
#include "server/check/arguments.h"

/* sizes.c: values for all of the contract's dims. They agree with `assignments`, each NAME=N, and
 * with those of the `inputs` that are present. The rest are small, and meet the guards. */
MUST_CHECK enum status choose_sizes(const struct contract *contract, const struct tensor *inputs,
                                    struct words assignments, struct arena *arena, int64_t **out,
                                    struct error *err);

/* generate.c: fills in the `inputs` that are absent. It finds what is an index in the program's
 * steps, and so is best given the unfused one. */
MUST_CHECK enum status generate_inputs(const struct program *program,
                                       const struct check_arguments *arguments, struct arena *arena,
                                       struct tensor *inputs, struct error *err);
