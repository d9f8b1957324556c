/* commands.h: the subcommands. main.c has checked the flags and the number of operands, which do
 * not include the command's own name. */
#pragma once

#include "clients/tensorctl/arguments.h"

typedef enum status command_fn(const struct arguments *arguments, struct error *err);

command_fn command_pull, command_puller, command_chat, command_embed, command_rerank, command_infer;
command_fn command_status, command_models, command_load, command_unload, command_plan;
