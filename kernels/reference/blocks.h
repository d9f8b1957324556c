/* blocks.h: how the kernels of the block ops find their rows. */
#pragma once

#include "kernels/reference/reference.h"

/* The views of a walk over the rows of y. */
enum block_view {
    BLOCK_VIEW_Y,
    BLOCK_VIEW_X,     /* absent for block_gather */
    BLOCK_VIEW_INDEX, /* the row's choice or index; absent for block_linear */
};

/* For block_linear and block_experts. */
void block_product_walk(struct walk *walk, const struct call *call, bool has_choices);

/* The matrix for the walk's row, or `count` if its choice names none. */
static inline int32_t block_chosen_matrix(const struct walk *walk, int32_t count)
{
    const struct row *index = &walk->row[BLOCK_VIEW_INDEX];
    int64_t choice = index->dtype == DT_NONE ? 0 : ((const int64_t *)index->array)[index->offset];
    return choice >= 0 && choice < count ? (int32_t)choice : count;
}

void block_gather_walk(struct walk *walk, const struct call *call);
