/* loader.h: the state of one file's import, which may build its graph more than once. */
#pragma once

#include "models/model.h"
#include "models/onnx/free_axes.h"
#include "models/onnx/import.h"
#include "models/onnx/names.h"

/* One of the file's own functions. */
struct local_function {
    const Onnx__Function *proto;
    Onnx__Graph body;
    struct names names;
    bool is_checked; /* for ops that we lack */
    bool is_running;
};

/* A node that calls one, while the function's nodes are imported. */
struct function_call {
    const Onnx__Node *node;
    const struct local_function *function;
    const struct function_call *caller;
    int depth;
};

struct read_tensor {
    const Onnx__Tensor *tensor;
    struct weight weight;
    struct read_tensor *earlier;
};

struct onnx_loader {
    struct onnx_file onnx;
    const struct model_config *config;
    int64_t opset;
    struct arena arena; /* holds the names, the axes and the functions */
    struct names names;
    struct free_axes axes;
    struct local_function *functions; /* as many as the model has */
    struct table function_table;

    struct table constants; /* the attributes' tensors that have been read, for later builds */
    struct read_tensor *last_constant;

    struct graph *graph;              /* the model's, or the subgraph that is being built */
    const struct function_call *call; /* the innermost, or NULL */
    uint64_t imported_nodes;

    /* Where the sizes of a request would decide a rank, only one branch of an If can be served. */
    bool has_chosen, prefers_else;
};

/* Starts a build of these names' graph, in `home`. */
void forget_values(struct names *names, struct graph *home);

/* The value of a name that is defined here or further out, and has been imported by now, in the
 * loader's graph. NULL for a function's input that its caller left out. */
struct value *find_value(struct onnx_loader *loader, const struct names *names, const char *text);

/* The same for one of the graph's outputs. Never NULL. */
struct value *find_output(struct onnx_loader *loader, const struct names *names, size_t output);

void name_value(struct graph *graph, struct name *name, struct value *value);

/* Imports the nodes that the outputs need. */
void add_nodes(struct onnx_loader *loader, const struct names *names);

/* families.c */

/* NULL if the op is not supported. */
const struct onnx_op *onnx_find_op(const struct onnx_loader *loader, const Onnx__Node *node);

/* Refuses a model that has unsupported ops, and lists them all. */
MUST_CHECK enum status onnx_check_ops(const struct onnx_loader *loader, struct error *err);

/* functions.c */

/* Calls do not nest deeper than this. */
#define MAX_CALL_DEPTH 32

/* The importer of a node that calls a local function. */
extern const struct onnx_op onnx_call_op;

/* End with functions_fini() either way. */
MUST_CHECK enum status functions_init(struct onnx_loader *loader, struct error *err);
void functions_fini(struct onnx_loader *loader);

/* NULL if the node calls none. */
struct local_function *function_find(const struct onnx_loader *loader, const Onnx__Node *node);

/* The attribute, or the caller's that it refers to. NULL if that one is absent. */
const Onnx__Attribute *resolve_attribute(const struct function_call *call,
                                         const Onnx__Attribute *attribute);
