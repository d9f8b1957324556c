/* panels.h: the driver of products whose input is converted as it is read, to bytes or to BF16.
 *
 * A block of rows is staged whole, and then meets each panel of the packed weight in turn. A unit
 * is one panel of one block. Rows are staged apart, so no result depends on how they are cut.
 *
 * A staged block holds the first span of each of its rows, then the second, and so on. A tile
 * therefore finds its rows at constant offsets, and needs no register for each. */
#pragma once

#include "kernels/cpu/block.h"
#include "kernels/cpu/stream.h"

/* Every product is in whole spans of terms. Zeros fill up the weight. */
#define SPAN_TERMS 64

/* With this many, a block stays in L1 or L2, and a panel is used by enough tiles to pay for it. */
#define MOST_STAGED_ROWS 96

/* Of a thread's scratch, for a kernel's own use. Staged rows take up to STAGED_BYTES of it. */
#define STAGING_BYTES (400 * KIB)
#define STAGED_BYTES (256 * KIB)

/* The deepest product. Several staged rows of it fit, and no sum of bytes overflows. */
#define MOST_STAGED_DEPTH 16384

/* What to fetch into the cache during one panel's product. A count may be 0. */
struct lookahead {
    const char *weights, *input; /* the next panel, and a share of the next block of x */
    int64_t weight_bytes, input_lines;
    int64_t stream_bytes; /* for lookahead.h */

    const char *c; /* where the next panel's results go */
    int64_t c_rows, c_stride_bytes;
};

/* A kernel's state starts with this. */
struct panels {
    char *data; /* one after the other, each `size_bytes` long */
    size_t size_bytes;
    int64_t width; /* in columns; the last panel is filled up with zeros */
    int64_t staged_row_bytes;
    double term_cost;    /* of a multiply-add, in those of floats */
    bool rounds_to_bf16; /* its products can, as they store c */

    /* Converts the rows into the share's scratch. */
    void (*stage)(const struct share *share, struct block x);

    /* c, with contiguous rows, becomes their product with the panel, plus the bias. */
    void (*multiply)(const struct share *share, void *panel, const struct lookahead *next,
                     struct block c);
};

/* A state of `state_bytes` that starts with a copy of the draft, and has zeroed panels for that
 * many columns. NULL if memory runs out. */
void *panels_create(const struct panels *draft, int64_t columns, size_t state_bytes);
void panels_release(struct device *device, void *state);

static inline void *panel_of_column(const struct panels *panels, int64_t column)
{
    return panels->data + (size_t)(column / panels->width) * panels->size_bytes;
}

/* For an op with x as its first input, and with product_attrs. */
enum status panels_run(const struct launch *launch, struct error *err);
