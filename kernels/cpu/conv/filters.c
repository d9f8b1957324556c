#include "kernels/cpu/conv/filters.h"

#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cpu/conv/kernels.h"

static struct conv_finish finish_of(const struct conv_attrs *attrs)
{
    struct conv_finish finish = {attrs->activation, UNBOUNDED, attrs->slope,
                                 attrs->residual_place == RESIDUAL_OUTSIDE};
    if (attrs->activation == ACTIVATION_RELU)
        finish.bounds.low = 0;
    if (attrs->activation == ACTIVATION_CLAMP)
        finish.bounds = (struct bounds){(float)attrs->low, (float)attrs->high};
    return finish;
}

struct block filters_panel(const struct conv_filters *filters, int64_t group, int64_t column)
{
    int64_t first = (group * filters->padded_count + column) * filters->depth;
    return (struct block){filters->weights + (size_t)first * dtype_size(filters->dtype),
                          filters->dtype,
                          filters->depth,
                          MIN(filters->panel_columns, filters->count - column),
                          MIN(filters->panel_columns, filters->padded_count - column),
                          1};
}

static void pack_panel(const struct conv_filters *filters, const struct tensor *w, int64_t group,
                       int64_t column)
{
    struct block panel = filters_panel(filters, group, column);
    if (panel.stride > panel.columns)
        memset(panel.data, 0, (size_t)(panel.rows * panel.stride) * dtype_size(panel.dtype));

    for (int64_t k = 0; k < panel.rows; k += filters->channels) {
        struct block tap = block_of_tensor(w, k / filters->channels);
        block_copy(filters->isa->floats, block_part(panel, k, 0, tap.rows, panel.columns),
                   block_part(tap, 0, group * filters->count + column, tap.rows, panel.columns));
    }
}

static struct conv_filters lay_out(const struct conv_isa *isa, const struct call *signature,
                                   struct filter_packing packing)
{
    const struct shape *w = &signature->in[CONV_W].shape;
    int64_t all = w->dims[w->rank - 1];
    int64_t count = all / packing.groups;

    /* Panels are equally wide, so that the last is no sliver. */
    int64_t lanes = isa->floats->lanes;
    int64_t vectors = MAX(DIV_CEIL(count, lanes), 1);
    int64_t panels = DIV_CEIL(vectors, packing.panel_vectors);

    return (struct conv_filters){
        .isa = isa,
        .finish = finish_of(&signature->attrs->conv),
        .groups = MIN(packing.groups, all), /* without filters, nothing else bounds it */
        .depth = shape_elements(w) / MAX(all, 1),
        .channels = w->dims[w->rank - 2],
        .count = count,
        .padded_count = count < lanes ? count : vectors * lanes,
        .panel_columns = DIV_CEIL(vectors, panels) * lanes,
        .dtype = packing.dtype,
    };
}

/* One allocation holds the weights, the bias, and last the struct. */
enum status filters_pack(const struct conv_isa *isa, const struct call *signature,
                         struct filter_packing packing, void **state, struct error *err)
{
    struct conv_filters filters = lay_out(isa, signature, packing);
    size_t packed_bytes =
        (size_t)(filters.groups * filters.padded_count * filters.depth) * dtype_size(filters.dtype);
    size_t bias_start = ROUND_UP(packed_bytes + PACKING_SLACK_BYTES, CACHE_LINE_BYTES);
    size_t bias_bytes = (size_t)(filters.groups * filters.count) * sizeof(float);
    size_t struct_start = ROUND_UP(bias_start + bias_bytes, CACHE_LINE_BYTES);

    char *memory = memory_alloc(struct_start + sizeof filters);
    if (!memory)
        return fail_no_memory(err);
    memset(memory + packed_bytes, 0, struct_start - packed_bytes);
    filters.weights = memory;
    filters.bias = (float *)(memory + bias_start);

    row_widened(isa->floats, call_input(signature, CONV_BIAS), filters.bias);
    for (int64_t group = 0; group < filters.groups; group++)
        for (int64_t column = 0; column < filters.count; column += filters.panel_columns)
            pack_panel(&filters, &signature->in[CONV_W], group, column);

    *state = memcpy(memory + struct_start, &filters, sizeof filters);
    return ST_OK;
}

void filters_release(struct device *device, void *state)
{
    (void)device;
    free(((struct conv_filters *)state)->weights);
}
