/* names.h: an ONNX graph's tensors by name, and an order in which its nodes can run. */
#pragma once

#include "base/table.h"
#include "models/onnx/weights.h"

#define NO_NODE SIZE_MAX

struct name {
    const char *text;
    const Onnx__Tensor *initializer;
    size_t producer; /* the index of a node, or NO_NODE */

    struct weight weight; /* the initializer, once it has been read */
    struct value *value;  /* in the graph that is being built */
    struct name *next;
};

struct names {
    struct arena arena;
    struct table table;
    struct name *all;

    /* The nodes that an output needs, each after those that it reads. */
    const Onnx__Node **order;
    size_t order_count;
};

/* Refuses a name that is defined twice or never, and a cycle. End with names_fini() either way. */
MUST_CHECK enum status names_init(struct names *names, const Onnx__Graph *graph, struct error *err);
void names_fini(struct names *names);

/* NULL if nothing has that name. */
struct name *names_find(const struct names *names, const char *text);

/* What to call a node in messages: its name, or else that of its first output. */
const char *onnx_node_name(const Onnx__Node *node);
