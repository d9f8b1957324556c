/* loops.h: the one loop of which ONNX's Loop, Scan and SequenceMap are forms. */
#pragma once

#include "models/onnx/bodies.h"

/* A further input of the body, which each trip takes from `source`. */
struct walked {
    struct value *source;
    int axis; /* of a tensor to take a slice of, or WHOLE. A sequence gives an item */
    bool is_reversed;
};
#define WHOLE (-1)

/* The body's inputs are: the trip's number and the condition if `is_onnx_loop`, the carried values,
 * and the walked ones. Its outputs are: the condition likewise, the carried values, and the rest.
 */
struct loop {
    struct names *body;
    bool is_onnx_loop;
    struct value *limit;     /* INT64 [] */
    struct value *condition; /* BOOL [], or NULL for true */

    struct value *const *carried;
    size_t carried_count;
    const struct walked *walked;
    size_t walked_count;

    bool gives_sequences; /* of the rest, and not tensors with the trips along a new first axis */
};

/* Adds the loop to the loader's graph. Unless that fails, `results` gets the carried values as they
 * are in the end, and then the rest. */
void add_loop(struct onnx_loader *loader, const struct loop *loop, struct value **results);
