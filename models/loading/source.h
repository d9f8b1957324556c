/* source.h: where a model comes from: an ONNX or GGUF file, a checkpoint's folder or a hub id. */
#pragma once

#include <stdatomic.h>

#include "models/model.h"

/* A file's stem, a folder's name, or an id without its revision. NULL if memory is short. */
char *source_default_name(struct arena *arena, const char *source);

/* Blocks. A download ends with ST_CANCELLED soon after `*stop` is set; `stop` may be NULL.
 * Fails if one of the model's files changes meanwhile. */
MUST_CHECK enum status model_load(const char *name, const char *source,
                                  const struct model_config *config, const atomic_bool *stop,
                                  struct model **out, struct error *err);
