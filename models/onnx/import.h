/* import.h: what the importer of one ONNX op works with.
 *
 * An importer builds the op from ours. Failures go to the graph, and reading on after one is safe.
 * An attribute that it never asks for fails the load, so that none is silently ignored. */
#pragma once

#include "models/onnx/compose.h"
#include "models/onnx/reader.h"
#include "models/plugin/plugins.h"

/* So many outputs may be set without asking whether the node has them. */
#define ALWAYS_OUTPUTS 4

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
    struct value **out; /* at least ALWAYS_OUTPUTS; the importer sets those that it can give */
    uint64_t read_attributes;

    /* For ops with graphs of their own. */
    struct onnx_loader *loader;
    const struct listed_node *listed;
};

/* As `most_inputs`: none may be left out, unless `least_inputs` is 0. */
#define ANY_NUMBER SIZE_MAX

struct onnx_op {
    const char *name; /* NULL ends a table */
    size_t least_inputs, most_inputs;
    void (*import)(struct import *import);
    int variant;
};

struct onnx_family {
    const char *title; /* NULL ends the list */
    const char *domain;
    const struct onnx_op *ops;
};

extern const struct onnx_family onnx_families[];
extern const struct onnx_op onnx_activation_ops[], onnx_arrange_ops[], onnx_attention_ops[],
    onnx_branch_ops[], onnx_index_ops[], onnx_math_ops[], onnx_microsoft_ops[], onnx_norm_ops[],
    onnx_product_ops[], onnx_quantize_ops[], onnx_random_ops[], onnx_signal_ops[],
    onnx_sample_ops[], onnx_microsoft_decoder_ops[], onnx_microsoft_fused_ops[],
    onnx_microsoft_quantized_ops[], onnx_retired_ops[], onnx_stateful_ops[], onnx_loss_ops[],
    onnx_reduce_ops[], onnx_resize_ops[], onnx_shape_ops[], onnx_window_ops[];
extern const struct onnx_op onnx_select_ops[], onnx_sequence_ops[];
extern const struct onnx_op onnx_recurrent_ops[], onnx_quantized_recurrent_ops[];

extern const struct onnx_op onnx_feature_ops[], onnx_linear_model_ops[], onnx_string_ops[],
    onnx_tokenizer_ops[], onnx_tree_ops[];

#define ONNX_ML_DOMAIN "ai.onnx.ml"

bool onnx_is_standard_domain(const char *domain);

/* Attributes */

/* NULL if it is absent. */
const Onnx__Attribute *attribute_find(struct import *import, const char *name,
                                      Onnx__Attribute__Type type);
int64_t attribute_int(struct import *import, const char *name, int64_t fallback);
double attribute_float(struct import *import, const char *name, double fallback);
const char *attribute_string(struct import *import, const char *name, const char *fallback);

/* An axis of the first input, counted from 0. */
int attribute_axis(struct import *import, const char *name, int64_t fallback);

/* With a fallback of DT_NONE, the attribute is required. */
enum dtype attribute_dtype(struct import *import, const char *name, enum dtype fallback);

/* Likewise, where the type may be that of strings. */
enum dtype attribute_any_dtype(struct import *import, const char *name, enum dtype fallback);

/* The index of a string among `choices`, which end with NULL. The first is the default. */
int attribute_choice(struct import *import, const char *name, const char *const *choices);

/* For attributes that cannot change a result here. */
void attribute_ignore(struct import *import, const char *name);

/* Refuses any value but the default. */
void attribute_require(struct import *import, const char *name, int64_t only);

/* Fails the graph if the importer left an attribute unread. */
void attributes_check_all_read(struct import *import);

/* Operands that shape a result. What the graph computes becomes a late size; see graph/ir/late.h.
 */

struct integers {
    bool is_given;
    int count;
    const struct dim *at[MAX_CONTENTS];
};

/* A list that old opsets give as the attribute `name` and new ones as an input. */
struct integers import_integers(struct import *import, size_t input, const char *name);

/* The same, as a shape. */
struct dims import_dims(struct import *import, size_t input, const char *name);

/* An input that is one such integer. */
const struct dim *import_integer(struct import *import, size_t input, const char *name);

/* A member of such a list that must be fixed at load. */
int64_t import_fixed(struct import *import, const struct dim *dim, const char *name);

/* Counts from 0 an axis that may count from the end. 0 after a failure. */
int import_axis(struct import *import, int64_t axis, int rank);

/* A list of axes, as a bit for each. */
unsigned import_axes(struct import *import, const struct integers *axes, int rank);

/* The list `axes` in its order, as constants counted from 0. If it is not given, all axes. */
struct integers import_axis_list(struct import *import, size_t input, int rank);

/* Fails the graph if the node has any input from that one on. */
void refuse_inputs_from(struct import *import, size_t first);

struct value *import_tensor(struct import *import, const Onnx__Tensor *tensor);

/* Importers that others build on */

/* The first output of the standard op of that name, on these inputs and the node's attributes. */
struct value *import_as(struct import *import, const char *name, struct value *const *inputs,
                        size_t count);

/* For another domain's op that is the standard one of its name. */
void import_standard(struct import *import);

/* Conv of these operands, in ONNX's layout, with the node's attributes. */
struct value *import_convolution(struct import *import, struct value *x, struct value *w,
                                 struct value *bias);

/* alpha times the product of the first two inputs, each transposed if the node asks for that. */
struct value *import_scaled_product(struct import *import);

/* Divides x by its root mean square over the axes from `axis` on, and scales it. */
struct value *rms_norm(struct graph *graph, struct value *x, struct value *scale, int axis,
                       double epsilon);

void import_einsum(struct import *import);
void import_loop(struct import *import);
void import_scan(struct import *import);
void import_tf_idf(struct import *import);

/* Fails the graph if an input holds strings, unless the op of that name takes them there. */
void refuse_strings(struct import *import, const char *op);

/* Applies the function that is the op's variant. */
void import_unary(struct import *import);
