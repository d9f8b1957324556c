/* modules.h: what sentence-transformers' files add to a checkpoint: pooling, Dense layers,
 * normalising and prompts. Failures go to the graph. */
#pragma once

#include "models/checkpoint/settings.h"
#include "models/text_draft.h"

/* The folder that holds the transformer's own files: usually `folder` itself. */
const char *modules_transformer_folder(const struct settings *modules, const char *folder);

bool modules_have_pooling(const struct settings *modules);

/* Turns hidden states [B,S,width] into embeddings. With no modules.json it pools as
 * sentence-transformers does then: by the last token for a language model, else by the mean. */
struct value *modules_apply(const struct settings *modules, const char *folder,
                            bool is_language_model, struct value *hidden, struct text_draft *draft);

/* Reads the prompts, and how many dimensions to keep. */
void modules_read_options(struct graph *graph, const char *folder, struct text_draft *draft);
