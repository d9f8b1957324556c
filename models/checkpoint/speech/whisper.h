/* whisper.h: the loader of Whisper's checkpoints. Private to models/checkpoint/. */
#pragma once

#include "models/checkpoint/checkpoint.h"

bool checkpoint_is_whisper(const struct checkpoint *checkpoint);

MUST_CHECK enum status checkpoint_load_whisper(struct checkpoint *checkpoint, const char *name,
                                               struct model **out, struct error *err);
