/* bare_vocabulary.h: reads the files that came before tokenizer.json into its "model" object. */
#pragma once

#include "text/tokenizer/spec.h"

/* The folder's vocab.txt. */
MUST_CHECK enum status bare_wordpiece_read(const char *folder, json_t *model, struct error *err);

/* The folder's vocab.json and merges.txt. */
MUST_CHECK enum status bare_bpe_read(const char *folder, json_t *model, struct error *err);
