/* import.h: what the importer of one ONNX op works with.
 *
 * An importer builds the op from ours. Failures go to the graph, and reading on after one is safe.
 * An attribute that it never asks for fails the load, so that none is silently ignored. */
#pragma once

#include "models/onnx/compose.h"
#include "models/onnx/reader.h"
#include "models/plugin/plugins.h"

struct import {
    struct graph *graph;
    struct dim_table *dims;
    const struct onnx_file *onnx;
    const struct plugin_set *plugins;
    const Onnx__Node *node;
    int64_t opset;
    int variant; /* from the op's table entry */

    struct value **in; /* as many as the op may have; NULL where one is left out */
    size_t in_count;
    struct value **out; /* the importer sets the first, or as many as it can give */
    uint64_t read_attributes;
};

#define ANY_NUMBER SIZE_MAX

struct onnx_op {
    const char *name; /* NULL ends a table */
    size_t least_inputs, most_inputs;
    void (*import)(struct import *import);
    int variant;
};

extern const struct onnx_op onnx_math_ops[], onnx_shape_ops[], onnx_index_ops[], onnx_layer_ops[],
    onnx_window_ops[];

bool onnx_is_standard_domain(const char *domain);

/* NULL if the op is not supported. */
const struct onnx_op *onnx_find_op(const Onnx__Node *node, const struct plugin_set *plugins);

/* Refuses a graph that has unsupported ops, and lists them all. */
MUST_CHECK enum status onnx_check_ops(const Onnx__Graph *graph, const struct plugin_set *plugins,
                                      struct error *err);

/* Attributes */

/* NULL if it is absent. */
const Onnx__Attribute *attribute_find(struct import *import, const char *name,
                                      Onnx__Attribute__Type type);
int64_t attribute_int(struct import *import, const char *name, int64_t fallback);
double attribute_float(struct import *import, const char *name, double fallback);
const char *attribute_string(struct import *import, const char *name, const char *fallback);
enum dtype attribute_dtype(struct import *import, const char *name);

/* The index of a string among `choices`, which end with NULL. The first is the default. */
int attribute_choice(struct import *import, const char *name, const char *const *choices);

/* For attributes that cannot change a result here. */
void attribute_ignore(struct import *import, const char *name);

/* Refuses any value but the default. */
void attribute_require(struct import *import, const char *name, int64_t only);

/* Fails the graph if the importer left an attribute unread. */
void attributes_check_all_read(struct import *import);

/* Operands that shape a result */

struct integers {
    bool is_given;
    int count;
    const struct dim *at[MAX_CONTENTS];
};

/* A list that old opsets give as the attribute `name` and new ones as an input. */
struct integers import_integers(struct import *import, size_t input, const char *name);

/* The same, as a shape. */
struct dims import_dims(struct import *import, size_t input, const char *name);

/* A member of such a list that must be fixed at load. */
int64_t import_fixed(struct import *import, const struct dim *dim, const char *name);

/* Counts from 0 an axis that may count from the end. 0 after a failure. */
int import_axis(struct import *import, int64_t axis, int rank);

/* A list of axes, as a bit for each. */
unsigned import_axes(struct import *import, const struct integers *axes, int rank);

struct value *import_tensor(struct import *import, const Onnx__Tensor *tensor);

/* Importers that others build on */

/* Conv of these operands, in ONNX's layout, with the node's attributes. */
struct value *import_convolution(struct import *import, struct value *x, struct value *w,
                                 struct value *bias);
