/* model.h: a named source of programs, with the inputs and outputs that it shows to clients.
 *
 * Threads: a model's fields are constant, and any thread may bind requests to it. */
#pragma once

#include "base/arena.h"
#include "graph/task.h"
#include "kernels/devices.h"
#include "models/request.h"

struct plugin_set;

/* Copied into each model. The devices and the plugins outlive the model. */
struct model_config {
    const struct device_set *devices;
    const struct plugin_set *plugins; /* may be NULL */
    struct task_limits limits;
    enum precision precision;
    bool refuses_external_data; /* the ONNX file came alone, and its folder means nothing */
};

struct port {
    const char *name;
    enum dtype dtype;
    struct shape shape; /* -1 where any size will do */
    bool optional;      /* an input that may be left out, or an output made only when named */
};

struct model {
    const struct model_ops *ops;
    struct model_config config;
    const char *name;
    const char *platform;
    const struct port *inputs, *outputs;
    size_t input_count, output_count;
    const struct text_info *text; /* NULL unless it takes text */

    /* Hexadecimal, and equal for models that were loaded from the same bytes in the same precision.
     * Empty for a built-in. */
    char fingerprint[17];
};

/* A request that is ready for the scheduler. */
struct binding {
    struct task *tasks; /* one, or one for each text; all of one program */
    size_t task_count;

    /* What to answer once the tasks have run: the outputs asked for, in the order asked. */
    struct named_tensor *outputs;
    size_t *output_ports; /* the place of each among the model's */
    size_t output_count;

    /* For a text model. */
    struct text_order *unbound; /* while there are texts left for model_bind_more() */
    size_t token_count;         /* after truncation */
    size_t truncated_count;     /* of texts */
    int64_t kept_dimensions;
    int64_t normalized_dimensions; /* how many of the first are scaled to length 1; may be 0 */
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

/* Once its tasks are finished. Accepts NULL. */
void model_destroy(struct model *model);

/* Checks the request, and allocates its outputs in `arena`. The request must outlast the binding,
 * which ends with binding_fini() if this succeeds.
 *
 * Takes microseconds, unless a plan must be compiled or much text tokenized first, or the model has
 * very many ports. Without `may_block`, those cases return ST_WOULD_BLOCK. */
MUST_CHECK enum status model_bind(struct model *model, const struct request *request,
                                  bool may_block, struct arena *arena, struct binding *out,
                                  struct error *err);

/* Tokenizing stops after a slice of time, so that a long request does not hold a thread and can be
 * dropped midway. While the binding has `unbound` texts, this does the next slice. Blocks. */
MUST_CHECK enum status model_bind_more(struct binding *binding, struct error *err);

/* Completes the outputs once the tasks have run, in time proportional to their size. */
MUST_CHECK enum status model_finish(const struct model *model, struct binding *binding,
                                    struct error *err);

/* Safe on a zeroed binding, and twice. */
void binding_fini(struct binding *binding);

/* The model's program, retained. A built-in has many: this is the one used last, or NULL. */
struct program *model_program(struct model *model);
