/* config.h: Triton's model configuration: what config.pbtxt says, and what follows from the model.
 *
 * It is read before the model loads, and applied to it afterwards. From then on it is constant. */
#pragma once

#include "formats/pbtxt.h"
#include "models/model.h"
#include "proto/inference.pb-c.h"

#define CONFIG_FILE "config.pbtxt"
#define USUAL_MODEL_FILE "model.onnx"
#define ENSEMBLE_PLATFORM "ensemble"

/* A zeroed one is the absence of a configuration. */
struct config_text {
    const char *origin; /* for messages */
    struct text text;   /* protobuf text or JSON, with a NUL after it */
    const char *folder; /* where its label files are; NULL if it has no folder */
};

struct labels {
    const char *const *names;
    size_t count;
};

/* It must not move once it has been read. */
struct config {
    Inference__ModelConfig message;
    struct labels *labels; /* once it is applied: for each of the message's outputs */
    bool has_no_batch;     /* likewise: it lists outputs, and their dims leave out no batch axis */

    int32_t max_batch_size; /* as it was given; 0 also if the message shows one that is no limit */

    struct arena arena;
    struct pbtxt document;
    const char *folder;
};

/* Copies and reads the text, and checks all that needs no model. `warns` logs the fields that it
 * skips. Call config_fini() even if this fails. */
MUST_CHECK enum status config_read(struct config *config, const char *model_name,
                                   const struct config_text *source, bool warns, struct error *err);
void config_fini(struct config *config);

/* Refuses a part of the message, or a member of one, with its line and column. */
#define config_refuse(config, part, err, ...) \
    (error_set(err, __VA_ARGS__), pbtxt_blame(&(config)->document, part, err), ST_INVALID)

/* Whether the policy serves this version, given how many later ones there are. */
bool config_wants_version(const struct config *config, int64_t version, size_t later_count);

/* The name of the ONNX file in a version's folder. */
const char *config_model_file(const struct config *config);

/* DT_NONE if the type is left out. */
enum dtype config_dtype(Inference__DataType type);
const char *config_type_name(enum dtype dtype);

/* From `dims` as a configuration has them, with -1 where any size will do. */
MUST_CHECK enum status config_shape(const int64_t *dims, size_t count, bool adds_batch_axis,
                                    struct shape *out, struct error *err);

/* Whether some tensor fits both of two such shapes. */
bool shapes_can_agree(const struct shape *a, const struct shape *b);

/* Checks the configuration against the model, and completes it. If it narrows or reshapes what the
 * model takes, or gives it state, `*model` becomes a wrapper, which owns the original and needs the
 * configuration. */
MUST_CHECK enum status config_apply(struct config *config, struct model **model, struct error *err);
