/* model.h: a named source of programs, with the inputs and outputs that it shows to clients.
 *
 * A request goes through the model's stages; binding.h tells how.
 *
 * Threads: a model's fields are constant, and any thread may bind requests to it. */
#pragma once

#include "base/arena.h"
#include "graph/runtime/task.h"
#include "kernels/devices.h"
#include "models/request.h"
#include "models/tasks.h"

struct plugin_set;

/* Copied into each model. The devices and the plugins outlive the model. */
struct model_config {
    const struct device_set *devices;
    const struct plugin_set *plugins; /* may be NULL */
    struct task_limits limits;
    size_t max_request_texts;  /* 0: no limit */
    size_t max_context_tokens; /* of a generator; 0: as many as it has positions */
    size_t kv_cache_bytes;     /* for each generator; 0: chosen by the machine's memory */
    size_t max_draft_tokens;
    size_t max_image_pixels;  /* of one image, as its file has it; 0: no limit */
    size_t max_audio_seconds; /* of one recording; 0: no limit */
    enum precision precision;
    bool refuses_external_data; /* the ONNX file came alone, and its folder means nothing */
    bool fixes_seeds; /* random numbers that have no seed are the same in every run and load */
};

struct port {
    const char *name;
    enum dtype dtype;
    struct shape shape; /* -1 where any size will do */
    bool optional;      /* an input that may be left out, or an output made only when named */
};

struct model {
    const struct model_ops *ops;
    const struct stage *stages;
    struct model_config config;
    const char *name;
    const char *platform;
    enum model_task task;
    const struct port *inputs, *outputs;
    size_t input_count, output_count;
    const struct text_info *text;           /* for the text APIs; NULL unless it takes text */
    const struct generator_info *generator; /* for the generation APIs; NULL unless it generates */
    const struct image_info *image;         /* NULL unless it takes images */
    const struct speech_info *speech;       /* NULL unless it takes recordings */

    const struct ensemble *ensemble; /* NULL unless its work is to call other models */
    const struct stateful *stateful; /* NULL unless its requests come in sequences */

    /* The same weights in their other role, where a causal language model both generates and
     * embeds. This model owns it, and both have one name and one queue. */
    struct model *twin;

    bool is_generic;   /* it takes other datatypes and ranks than its ports show, as built-ins do */
    bool is_decoupled; /* Triton's word: it may answer in several pieces; see stage_emit() */

    /* Hexadecimal, and equal for models that were loaded from the same bytes in the same precision.
     * Empty for a built-in. */
    char fingerprint[17];
};

/* They count from 0. NULL after the last. */
const char *builtin_name(size_t index);

/* Quick: built-in models compile on first use. */
MUST_CHECK enum status model_create_builtin(const char *name, const struct model_config *config,
                                            struct model **out, struct error *err);

/* Reads and compiles an ONNX file, and never touches it again. Blocks. */
MUST_CHECK enum status model_load_onnx(const char *name, const char *path,
                                       const struct model_config *config, struct model **out,
                                       struct error *err);

/* Likewise a GGUF file, or the first of its parts, as a model that generates text. */
MUST_CHECK enum status model_load_gguf(const char *name, const char *path,
                                       const struct model_config *config, struct model **out,
                                       struct error *err);

/* Once its tasks are finished. Accepts NULL. */
void model_destroy(struct model *model);

/* The model or its twin, whichever has `text`, or a `generator`; NULL if neither does. */
struct model *model_as_text(struct model *model);
struct model *model_as_generator(struct model *model);

/* The model or its twin, whichever does what the checkpoint was trained for. A language model
 * embeds only on the side. */
struct model *model_for_task(struct model *model);

/* The model, unless the request is meant for its twin. */
struct model *model_for_request(struct model *model, const struct request *request);

/* The model's program, retained. A built-in has many: this is the one used last, or NULL.
 * An ensemble has none. */
struct program *model_program(struct model *model);
