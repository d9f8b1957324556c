/* buildable.h: whether a checkpoint's graph can be built from its config.json and its weights.
 *
 * It needs none of the graph's code, so `tensorctl pull` can ask before it fetches any weights. */
#pragma once

#include <jansson.h>

#include "base/status.h"

/* ST_UNSUPPORTED, with the cause, if only an ONNX export of the model could be served. */
MUST_CHECK enum status checkpoint_check_buildable(const json_t *config, struct error *err);
