/* commands.h: the subcommands. main.c has checked the flags and the number of operands, which do
 * not include the command's own name. */
#pragma once

#include "clients/tensorctl/arguments.h"

MUST_CHECK enum status command_pull(const struct arguments *arguments, struct error *err);
MUST_CHECK enum status command_embed(const struct arguments *arguments, struct error *err);
MUST_CHECK enum status command_rerank(const struct arguments *arguments, struct error *err);
MUST_CHECK enum status command_infer(const struct arguments *arguments, struct error *err);
