/* filters.h: a convolution's constants, packed at load.
 *
 * A group's filters are a matrix [depth, count], whose depth runs over the taps and, within a tap,
 * over the group's channels. It is stored as panels of columns, one after the other. */
#pragma once

#include "kernels/cpu/block.h"
#include "kernels/cpu/conv/conv_isa.h"

/* A conv's operands, as ops.h numbers them. */
enum conv_input {
    CONV_X,
    CONV_W,
    CONV_BIAS,
    CONV_RESIDUAL,
    CONV_GATE,
};

struct conv_filters {
    const struct conv_isa *isa;
    struct conv_finish finish;
    int64_t groups;
    int64_t depth, channels, count; /* of a group */
    int64_t padded_count, panel_columns;

    enum dtype dtype;
    char *weights;
    float *bias; /* zeros if the conv has none */
};

struct filter_packing {
    int64_t groups;
    int64_t panel_vectors; /* the most that a panel may have */
    enum dtype dtype;
};

/* Makes a kernel's state. */
MUST_CHECK enum status filters_pack(const struct conv_isa *isa, const struct call *signature,
                                    struct filter_packing packing, void **state, struct error *err);

/* The panel that starts at this filter of a group. Its rows may be read on to the end of a vector.
 */
struct block filters_panel(const struct conv_filters *filters, int64_t group, int64_t column);

static inline int64_t filters_panel_count(const struct conv_filters *filters)
{
    return DIV_CEIL(filters->count, filters->panel_columns);
}
