/* direct.c: a conv is a product for each group, y [pixels, filters] = patches @ w.
 *
 * A unit is one panel of filters for one block of pixels. The sum for an element runs in order, in
 * parts that the filters alone fix, so its bits depend on neither the block nor the threads. */
#include "kernels/cpu/conv/direct.h"

#include "kernels/cpu/conv/kernels.h"

/* The most filters of a region whose results have to be staged. */
#define STAGED_COLUMNS (2 * MAX_CONV_PANEL_COLUMNS)

/* What it costs to list a pixel, and to gather one of its terms, in multiply-adds. */
#define LISTING_COST 100.0
#define GATHERING_COST 1.0

struct direct_scratch {
    float panel[PART_DEPTH * MAX_CONV_PANEL_COLUMNS];
    float y[BLOCK_PIXELS * STAGED_COLUMNS], residual[BLOCK_PIXELS * STAGED_COLUMNS];
    struct patches patches;
};
_Static_assert(sizeof(struct direct_scratch) <= SCRATCH_BYTES, "a region must fit");

bool direct_accepts(const struct call *signature)
{
    const struct tensor *bias = call_input(signature, CONV_BIAS);
    return is_narrow_float(signature->out[0].dtype) && signature->in[CONV_W].data &&
           (bias->data || !tensor_is_present(bias));
}

enum status direct_prepare(const struct conv_isa *isa, const struct call *signature, void **state,
                           struct error *err)
{
    struct filter_packing packing = {signature->attrs->conv.groups, isa->panel_vectors,
                                     signature->in[CONV_W].dtype};
    return filters_pack(isa, signature, packing, state, err);
}

/* One region */

/* The region's part of y or of the residual, from its pixel `at` to the end of that line. */
static struct block line_of(const struct share *share, const struct tensor *view,
                            const struct conv_region *region, int64_t at)
{
    const struct conv_filters *filters = share->state;
    int64_t length = view->shape.dims[view->shape.rank - 2];
    int64_t pixel = region->pixel + at;
    return block_part(block_of_tensor(view, pixel / length), pixel % length,
                      region->group * filters->count + region->column, region->pixels - at,
                      region->columns);
}

static void list_region(const struct share *share, const struct conv_layer *layer,
                        const struct conv_region *region)
{
    struct direct_scratch *scratch = share->scratch;
    struct block y, residual = {0};
    for (int64_t at = 0; at < region->pixels; at += y.rows) {
        y = block_stage(line_of(share, &layer->y, region, at), scratch->y + at * STAGED_COLUMNS);
        if (tensor_is_present(&layer->residual))
            residual = block_read(share->isa, line_of(share, &layer->residual, region, at),
                                  scratch->residual + at * STAGED_COLUMNS);
        patches_add(&scratch->patches, region->pixel + at, y, residual);
    }
}

static bool has_float_rows(const struct tensor *view)
{
    return !tensor_is_present(view) ||
           (view->dtype == DT_F32 && view->strides[view->shape.rank - 1] == 1);
}

static void store_staged(const struct share *share, const struct conv_layer *layer,
                         const struct conv_region *region)
{
    struct direct_scratch *scratch = share->scratch;
    struct block y;
    for (int64_t at = 0; at < region->pixels; at += y.rows) {
        y = line_of(share, &layer->y, region, at);
        block_copy(share->isa, y, block_stage(y, scratch->y + at * STAGED_COLUMNS));
    }
}

/* The terms of a sum, which are cut into spans whose weights lie together, and those into parts. */
struct conv_terms {
    int64_t count, span, part_depth;
};

static struct conv_terms terms_of(const struct conv_filters *filters,
                                  const struct conv_layer *layer)
{
    int64_t count = layer_taps(layer) * filters->channels;
    int64_t span = MAX(layer->is_phase ? filters->channels : count, 1);
    int64_t part_depth = ROUND_UP(DIV_CEIL(span, DIV_CEIL(span, PART_DEPTH)), LINE_FLOATS);
    return (struct conv_terms){count, span, part_depth};
}

/* The weights of the part that starts at term k, for the panel at that filter of the region. */
static struct block part_weights(const struct share *share, const struct conv_layer *layer,
                                 const struct conv_region *region, int64_t k, int64_t column)
{
    const struct conv_filters *filters = share->state;
    struct conv_terms terms = terms_of(filters, layer);
    struct block panel = filters_panel(filters, region->group, region->column + column);
    if (k == terms.count)
        return block_part(panel, 0, 0, 0, panel.columns);

    int64_t channels = filters->channels;
    int64_t row = layer_weight_tap(layer, k / channels) * channels + k % channels;
    return block_part(panel, row, 0, MIN(terms.part_depth, terms.span - k % terms.span),
                      panel.columns);
}

static void multiply_list(const struct conv_isa *isa, struct conv_product *product,
                          const struct pixel_list *list, bool has_residual)
{
    product->x = list->x;
    product->offsets = list->offsets;
    product->results.pixels = list->count;
    product->results.y = list->y;
    product->results.residual = has_residual ? list->residual : NULL;
    if (list->count > 0)
        isa->multiply(product);
}

/* Adds the part of the sums that starts at term k, and returns its depth. */
static int64_t multiply_part(const struct share *share, const struct conv_layer *layer,
                             const struct conv_region *region, int64_t k)
{
    const struct conv_filters *filters = share->state;
    struct direct_scratch *scratch = share->scratch;
    struct patches *patches = &scratch->patches;

    struct block next = part_weights(share, layer, region, k, 0);
    int64_t depth = next.rows;
    bool is_last = k + depth == terms_of(filters, layer).count;
    bool has_residual = is_last && tensor_is_present(&layer->residual);
    bool is_mostly_gathered = patches->gathered.count > patches->in_place.count;
    const float *bias = filters->bias + region->group * filters->count + region->column;
    patches_load_part(patches, k, depth);

    for (int64_t column = 0; column < region->columns; column += filters->panel_columns) {
        struct block w = block_read(share->isa, next, scratch->panel);
        next = column + w.columns < region->columns
                   ? part_weights(share, layer, region, k, column + w.columns)
                   : part_weights(share, layer, region, k + depth, 0);

        struct conv_product product = {
            .results = {.column = column, w.columns, .finish = is_last ? &filters->finish : NULL},
            .depth = depth,
            .fetches_x = column == 0,
            .w = w.data,
            .w_stride = w.stride,
            .bias = k == 0 ? bias + column : NULL,
            .adds_to_y = k > 0,
            .next = next.data,
            .next_bytes = next.rows * next.stride * (int64_t)dtype_size(next.dtype),
        };
        multiply_list(filters->isa, &product,
                      is_mostly_gathered ? &patches->gathered : &patches->in_place, has_residual);
        product.next_bytes = 0;
        multiply_list(filters->isa, &product,
                      is_mostly_gathered ? &patches->in_place : &patches->gathered, has_residual);
    }
    return depth;
}

void direct_compute_region(const struct share *share, const struct conv_layer *layer,
                           const struct conv_region *region)
{
    struct direct_scratch *scratch = share->scratch;
    struct conv_terms terms = terms_of(share->state, layer);
    patches_begin(&scratch->patches, layer, share->state, region->group, terms.part_depth);
    list_region(share, layer, region);

    int64_t k = 0;
    do
        k += multiply_part(share, layer, region, k);
    while (k < terms.count);

    if (!has_float_rows(&layer->y))
        store_staged(share, layer, region);
}

/* Units. They run over the blocks, a block's phases, their groups, and last the panels. */

struct conv_cut {
    int64_t phases, blocks, block_pixels;
};

/* Blocks are equally large, so that the last is no sliver. `layer` is the first phase. */
static struct conv_cut cut_of(const struct call *call, const struct conv_layer *layer)
{
    int64_t pixels = layer_pixels(layer);
    int64_t blocks = DIV_CEIL(pixels, BLOCK_PIXELS);
    return (struct conv_cut){layer->is_phase ? layer_phase_count(call) : 1, blocks,
                             DIV_CEIL(pixels, blocks)};
}

static struct workload measure(const struct share *whole, struct conv_layer layer)
{
    const struct conv_filters *filters = whole->state;
    struct conv_cut cut = cut_of(whole->call, &layer);
    double depth = (double)filters->depth / (double)cut.phases;

    /* A few pixels take as long as their weights do to arrive. */
    double pixels = (double)cut.block_pixels;
    double columns = (double)MIN(filters->panel_columns, filters->count);
    return (struct workload){cut.blocks * cut.phases * filters->groups *
                                 filters_panel_count(filters),
                             columns * (pixels * (depth + ELEMENT_COST) + depth * ELEMENT_COST),
                             pixels * (LISTING_COST + depth * GATHERING_COST)};
}

static void compute(const struct share *share, struct conv_layer layer)
{
    const struct conv_filters *filters = share->state;
    struct conv_cut cut = cut_of(share->call, &layer);
    int64_t panels = filters_panel_count(filters);
    int64_t most_panels = has_float_rows(&layer.y) && has_float_rows(&layer.residual)
                              ? panels
                              : STAGED_COLUMNS / filters->panel_columns;

    for (int64_t unit = share->begin, count; unit < share->end; unit += count) {
        count = MIN(MIN(panels - unit % panels, share->end - unit), most_panels);
        int64_t phase_of_block = unit / panels / filters->groups;
        if (layer.is_phase)
            layer = layer_of_phase(share->call, phase_of_block % cut.phases);

        struct conv_region region = {.pixel = phase_of_block / cut.phases * cut.block_pixels,
                                     .group = unit / panels % filters->groups,
                                     .column = unit % panels * filters->panel_columns};
        region.pixels = MIN(cut.block_pixels, layer_pixels(&layer) - region.pixel);
        region.columns = MIN(count * filters->panel_columns, filters->count - region.column);
        if (region.pixels > 0)
            direct_compute_region(share, &layer, &region);
    }
}

static struct workload measure_conv(const struct share *whole)
{
    return measure(whole, layer_of_conv(whole->call));
}

static void compute_conv(const struct share *share)
{
    compute(share, layer_of_conv(share->call));
}

enum status direct_run(const struct launch *launch, struct error *err)
{
    const struct conv_filters *filters = launch->state;
    return stream_run(&(struct driver){measure_conv, compute_conv}, filters->isa->floats, launch,
                      err);
}

static struct workload measure_transposed(const struct share *whole)
{
    return measure(whole, layer_of_phase(whole->call, 0));
}

static void compute_transposed(const struct share *share)
{
    compute(share, layer_of_phase(share->call, 0));
}

enum status transposed_run(const struct launch *launch, struct error *err)
{
    const struct conv_filters *filters = launch->state;
    return stream_run(&(struct driver){measure_transposed, compute_transposed},
                      filters->isa->floats, launch, err);
}
