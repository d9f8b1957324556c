/* matrices.h: a decoder's block matrices while it loads.
 *
 * A matrix is first only planned, and all are read once the whole graph stands. So a file whose
 * last tensor is wrong fails as soon as one whose first is. Asking for a matrix again gives the
 * same bytes, which is how a tied head and an embedder share them. */
#pragma once

#include "graph/ops/blocks.h"
#include "models/checkpoint/weights.h"

/* A zeroed struct is empty. */
struct matrix_store {
    enum precision precision; /* which matrices of floats are rounded to */

    /* An FP32 matrix whose values all fit FP16 is kept so, which changes no result and halves what
     * each token has to read. Finding that out reads it once more, while it is planned. */
    bool undoes_widening;

    struct arena arena;
    struct table by_name;
    struct planned_matrix *first, *last;
    bool keeps_quantized; /* some matrix came quantized, and so stays as it is */
};

/* Some rows of a matrix: rows of a tensor, or all of its columns. */
struct matrix_piece {
    struct stored_tensor tensor;
    int64_t first_row, row_count;
};

/* The pieces have one type, and lie end to end. They must last until the store is filled. */
struct matrix_recipe {
    const struct matrix_piece *pieces;
    size_t piece_count;
    int64_t columns;
    int64_t matrix_count; /* 1 but for experts */
    bool is_transposed;
    bool keeps_type; /* under any precision */
};

/* A matrix is known by the name of its first tensor. Failures go to the graph. */
struct block_weight matrix_store_plan(struct matrix_store *store, struct graph *graph,
                                      const struct matrix_recipe *recipe);

/* Reads and packs all that were planned, a slice at a time. */
MUST_CHECK enum status matrix_store_fill(struct matrix_store *store, struct error *err);

/* Leaves it empty. The graphs and programs keep the bytes that they use. */
void matrix_store_fini(struct matrix_store *store);
