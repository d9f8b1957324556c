/* source.h: where a model comes from: an ONNX or GGUF file, a checkpoint's folder or a hub id. */
#pragma once

#include "models/loading/monitor.h"
#include "models/model.h"

/* Quick. Whether it is a hub's model, unless there is a file of that name. */
bool source_may_be_hub(const char *source);

/* A file's stem, a folder's name, or an id without its revision. NULL if memory is short. */
char *source_default_name(struct arena *arena, const char *source);

/* Blocks. Brings a hub's model into the cache, and of a path only checks that it is there. */
MUST_CHECK enum status source_fetch(const char *source, struct hub_access *hub, struct error *err);

/* Blocks. Fails if one of the model's files changes meanwhile. `monitor` may be NULL. */
MUST_CHECK enum status model_load(const char *name, const char *source,
                                  const struct model_config *config, struct load_monitor *monitor,
                                  struct model **out, struct error *err);
