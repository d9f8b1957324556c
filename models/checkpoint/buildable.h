/* buildable.h: whether a checkpoint's graph can be built from its config.json and its weights.
 *
 * It needs none of the graph's code, so `tensorctl pull` can ask before it fetches any weights. */
#pragma once

#include <jansson.h>

#include "base/status.h"

/* Each model_type that config.json may have, and the architecture that builds it. */
#define MODEL_TYPE_LIST(X)      \
    X("bert", bert)             \
    X("distilbert", distilbert) \
    X("roberta", roberta)       \
    X("xlm-roberta", roberta)   \
    X("camembert", roberta)     \
    X("mpnet", mpnet)           \
    X("modernbert", modernbert) \
    X("llama", llama)           \
    X("qwen2", qwen)            \
    X("qwen3", qwen)

/* ST_UNSUPPORTED, with the cause, if only an ONNX export of the model could be served. */
MUST_CHECK enum status checkpoint_check_buildable(const json_t *config, struct error *err);
