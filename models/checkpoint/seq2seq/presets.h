/* presets.h: how an encoder-decoder's files say to generate. */
#pragma once

#include "models/checkpoint/seq2seq/spec.h"
#include "models/generation/decoder.h"

/* Sets the end tokens and the sampling. For a source of text, it also sets the start token, the
 * task and the presets. Failures go to the config's graph. */
void presets_from_folder(const char *folder, const struct settings *config,
                         const struct seq2seq_spec *spec, struct decoder_parts *parts);
