/* names.h: an ONNX graph's tensors by name, and an order in which its nodes can run.
 *
 * Each branch of an If, or body of a loop, has names of its own, and sees those of the graphs
 * around it. */
#pragma once

#include "base/table.h"
#include "models/onnx/weights.h"

#define NO_NODE SIZE_MAX

struct name {
    const char *text;
    const Onnx__Tensor *initializer;
    size_t producer; /* the index of a node, or NO_NODE */
    size_t uses;     /* as an output, and by the nodes that the outputs need */

    struct weight weight; /* the initializer, once it has been read */
    struct value *value;  /* in the graph that is being built */
    bool is_output;       /* likewise */
    struct name *next;
};

struct listed_node {
    const Onnx__Node *node;
    struct names *branches; /* one for each attribute that holds a graph */

    const char **reads; /* its inputs, and what its branches take from outside */
    size_t read_count;
};

struct names {
    const Onnx__Graph *graph;
    const struct names *outer;
    struct names *next; /* branch of the same node */
    struct graph *home; /* which has their values */

    struct table table;
    struct name *all;
    struct listed_node *nodes; /* in the file's order */

    /* The nodes that an output needs, each after those that it reads. */
    const struct listed_node **order;
    size_t order_count;

    const char **captures; /* what they read and the graph does not define */
    size_t capture_count;
};

/* Refuses a name that is defined twice or never, and a cycle. End with names_fini() either way,
 * before the arena is freed. */
MUST_CHECK enum status names_init(struct names *names, const Onnx__Graph *graph,
                                  struct arena *arena, struct error *err);
void names_fini(struct names *names);

/* NULL if nothing in this graph has that name. */
struct name *names_find(const struct names *names, const char *text);

/* What to call a node in messages: its name, or else that of its first output. */
const char *onnx_node_name(const Onnx__Node *node);

/* That of a tensor, or of an optional one. Else NULL. */
const Onnx__TensorType *onnx_tensor_type(const Onnx__ValueInfo *info);
