/* buildable.h: whether a checkpoint's graph can be built from its config.json and its weights.
 *
 * It needs none of the graph's code, so `tensorctl pull` can ask before it fetches any weights. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/status.h"

/* Files that only some checkpoints have. */
#define ROUTER_CONFIG "router_config.json"
#define STANFORD_METADATA "artifact.metadata"

/* Each model_type of an embedder or a classifier, and the architecture that builds it. */
#define MODEL_TYPE_LIST(X)      \
    X("bert", bert)             \
    X("distilbert", distilbert) \
    X("roberta", roberta)       \
    X("xlm-roberta", roberta)   \
    X("camembert", roberta)     \
    X("mpnet", mpnet)           \
    X("modernbert", modernbert) \
    X("albert", albert)         \
    X("deberta-v2", deberta)    \
    X("electra", electra)       \
    X("gte", gte)               \
    X("new", gte)               \
    X("nomic_bert", nomic)      \
    X("gemma3_text", gemma3)    \
    X("bart", bart)             \
    X("llama", llama)           \
    X("qwen2", qwen)            \
    X("qwen3", qwen)

/* Each model_type that generates text. decoder/families.c reads its config. */
#define DECODER_TYPE_LIST(X) \
    X(llama)                 \
    X(mistral)               \
    X(mixtral)               \
    X(qwen2)                 \
    X(qwen3)                 \
    X(qwen3_moe)             \
    X(gemma3)                \
    X(gemma3_text)           \
    X(phi3)                  \
    X(smollm3)               \
    X(granite)               \
    X(gpt2)

/* Each model_type that takes images. The last two take texts too. */
#define IMAGE_TYPE_LIST(X) X(vit) X(dinov2) X(resnet) X(detr) X(clip) X(siglip)

/* The module in which sentence-transformers keeps a whole CLIP. */
#define CLIP_MODULE "CLIPModel"

bool checkpoint_takes_images(const json_t *config);
bool checkpoint_is_dual_encoder(const json_t *config);

/* ST_UNSUPPORTED, with the cause, if such a model cannot be built. */
MUST_CHECK enum status checkpoint_check_images(const json_t *config, struct error *err);

/* Each model_type of an encoder-decoder. seq2seq/families.c reads its config. */
#define SEQ2SEQ_TYPE_LIST(X) \
    X(t5)                    \
    X(mt5)                   \
    X(bart)                  \
    X(whisper)

/* ST_UNSUPPORTED, with the cause, if only an ONNX export of the model could embed or classify. */
MUST_CHECK enum status checkpoint_check_buildable(const json_t *config, struct error *err);

/* Whether the class that saved it has the head of a causal language model. */
bool checkpoint_is_language_model(const json_t *config);

/* ST_UNSUPPORTED, with the cause, if such a model cannot generate. */
MUST_CHECK enum status checkpoint_check_decoder(const json_t *config, struct error *err);

/* The same two, for the head of an encoder-decoder that generates. */
bool checkpoint_is_encoder_decoder(const json_t *config);
MUST_CHECK enum status checkpoint_check_encoder_decoder(const json_t *config, struct error *err);
