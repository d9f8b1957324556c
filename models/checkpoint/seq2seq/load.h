/* load.h: turns the checkpoint of an encoder-decoder into a generator. Private to models/. */
#pragma once

#include "models/checkpoint/checkpoint.h"

/* Whether it is a T5 or a BART that writes text. */
bool checkpoint_is_seq2seq(const struct checkpoint *checkpoint);

/* Loads such a checkpoint, or Whisper's.
 *
 * Whisper's generator takes no requests of its own. Another model runs it through
 * models/generation/passes.h, gives its model_program() as its own, and ends it with
 * model_destroy(). Of generation_config.json it reads only eos_token_id. */
MUST_CHECK enum status checkpoint_load_seq2seq(struct checkpoint *checkpoint, const char *name,
                                               struct model **out, struct error *err);
