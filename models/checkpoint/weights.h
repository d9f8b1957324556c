/* weights.h: a model's tensors by name, whether they are in safetensors or in a GGUF file.
 *
 * Taking a tensor marks it, so that in the end a loader can refuse what nothing has used. It may be
 * taken again. */
#pragma once

#include "formats/gguf.h"
#include "formats/safetensors.h"
#include "graph/ir/graph.h"

/* The caller opens one of the two. A zeroed struct has no tensors. */
struct weights {
    struct safetensors safetensors;
    struct gguf *gguf;
};

/* A tensor that has not been read. It lasts as long as the weights are open. */
struct stored_tensor {
    const char *name;
    enum block_type type; /* FP64 is read as FP32 */
    struct shape shape;   /* outermost first */
    int64_t row_count, columns;

    const struct safetensors_tensor *in_safetensors; /* one of these */
    const struct gguf_tensor *in_gguf;
};

void weights_close(struct weights *weights);

bool weights_has(const struct weights *weights, const char *name);

/* False, and the graph has failed, unless there is such a tensor and it has the `expected` shape.
 * That may be NULL. */
bool weights_take(struct weights *weights, struct graph *graph, const char *name,
                  const struct shape *expected, struct stored_tensor *out);

/* Takes a tensor of floats, and reads it into a constant of its own type. */
struct value *weights_load(struct weights *weights, struct graph *graph, const char *name);

/* Likewise one row of a matrix, as [1,columns]. */
struct value *weights_load_row(struct weights *weights, struct graph *graph, const char *name,
                               int64_t row);

/* Takes two tensors, and tells whether they have one type, one shape and the same bytes. */
bool weights_are_equal(struct weights *weights, struct graph *graph, const char *first,
                       const char *second);

/* The name of a tensor that has not been taken, and that `is_excused` does not pass; else NULL.
 * That function may be NULL. */
const char *weights_find_unused(const struct weights *weights,
                                bool (*is_excused)(const void *context, const char *name),
                                const void *context);

/* Copies rows that the tensor has, as blocks of its type. */
MUST_CHECK enum status stored_tensor_read(const struct stored_tensor *tensor, int64_t first_row,
                                          int64_t row_count, void *rows, struct error *err);

/* How many rows of that many weights to read at a time. */
int64_t rows_in_slice(int64_t columns);

/* What follows the prefix, or NULL if the name does not start so. */
const char *tensor_name_after(const char *name, const char *prefix);

/* The list ends with NULL. */
bool tensor_name_starts_with_any(const char *name, const char *const *prefixes);
