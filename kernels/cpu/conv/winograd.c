/* winograd.c: a conv with 3 by 3 taps, in a quarter of the multiplications.
 *
 * In F(4x4, 3x3), tiles of x and the filters are each transformed to 36 points. Every point then
 * has its own product over the channels, and a tile of y is a transform of the 36 sums. See Lavin
 * and Gray, "Fast Algorithms for Convolutional Neural Networks".
 *
 * Transformed filters would take four times the memory, and as much longer to arrive from it. So
 * they are packed as the direct kernel's are, and transformed a part at a time as they are used.
 *
 * The transforms would spread an infinity or a NaN over its whole tile, and can overflow where a
 * plain sum does not. A tile whose sums are not all finite is computed again, directly.
 *
 * A unit is one panel of filters for one block of tiles. A tile's bits depend on that tile alone.
 */
#include "kernels/cpu/conv/direct.h"
#include "kernels/cpu/conv/kernels.h"

#define TILE_PIXELS (TILE_SIDE * TILE_SIDE)

/* With fewer channels or filters, or in a smaller image, the transforms cost more than they save.
 */
#define LEAST_CHANNELS 16
#define LEAST_SIDE 10

/* With more, too few tiles fit the scratch to pay for transforming the filters. */
#define MOST_CHANNELS 512

/* The points of a part of a panel share L2 with those of a block's tiles, and with their sums. */
#define PART_CHANNELS 32
#define MOST_TILES 48

/* What it costs to transform one channel of a tile, or one filter's, in multiply-adds. */
#define TRANSFORM_COST 300.0

struct tile_place {
    int64_t pixel, height, width;
    float *y[TILE_PIXELS];
    const float *residual[TILE_PIXELS];
};

#define POINT_FLOATS \
    ((int64_t)((SCRATCH_BYTES - MOST_TILES * sizeof(struct tile_place)) / sizeof(float)))

struct winograd_scratch {
    float points[POINT_FLOATS];
    struct tile_place places[MOST_TILES];
};
_Static_assert(sizeof(struct winograd_scratch) <= SCRATCH_BYTES, "a block must fit");

/* Which calls it takes */

static bool has_float_pixels(const struct tensor *view)
{
    return !tensor_is_present(view) || (view->dtype == DT_F32 && view->strides[3] == 1);
}

/* A sum of whole numbers is exact, and an integer convolution relies on that. */
static bool holds_whole_numbers(const struct tensor *w)
{
    struct walk walk;
    for (walk_elements(&walk, w, 1); walk.left > 0; walk_next(&walk))
        for (int64_t i = 0; i < walk.length; i++)
            if (row_load(&walk.row[0], i) != floor(row_load(&walk.row[0], i)))
                return false;
    return true;
}

bool winograd_accepts(const struct call *signature)
{
    const struct conv_attrs *attrs = &signature->attrs->conv;
    const struct tensor *w = &signature->in[CONV_W], *y = &signature->out[0];
    if (!direct_accepts(signature) || y->shape.rank != 4 || attrs->groups != 1 ||
        tensor_is_present(call_input(signature, CONV_GATE)))
        return false;

    for (int axis = 0; axis < 2; axis++) {
        const struct window_axis *along = &attrs->window.axes[axis];
        int64_t side = y->shape.dims[1 + axis];
        if (along->taps != WINOGRAD_TAPS || along->stride != 1 || along->dilation != 1 ||
            (side != DYNAMIC && side < LEAST_SIDE))
            return false;
    }

    return w->shape.dims[2] >= LEAST_CHANNELS && w->shape.dims[2] <= MOST_CHANNELS &&
           w->shape.dims[3] >= LEAST_CHANNELS && has_float_pixels(&signature->in[CONV_X]) &&
           has_float_pixels(y) && has_float_pixels(call_input(signature, CONV_RESIDUAL)) &&
           !holds_whole_numbers(w);
}

enum status winograd_prepare(const struct conv_isa *isa, const struct call *signature, void **state,
                             struct error *err)
{
    struct filter_packing packing = {1, WINOGRAD_VECTORS, DT_F32};
    return filters_pack(isa, signature, packing, state, err);
}

/* Cutting a call into blocks */

struct winograd_cut {
    struct conv_layer layer;
    int64_t down, across, tiles; /* in an image, and in all */
    int64_t blocks, block_tiles;
    int64_t part_channels;

    /* The scratch's points are those of a part of the filters, the sums, and then the inputs. */
    int64_t panel_floats, sums_start, inputs_start, slice_stride;
};

static struct winograd_cut cut_of(const struct share *share)
{
    const struct conv_filters *filters = share->state;
    const int64_t *y = share->call->out[0].shape.dims;
    int64_t slices = DIV_CEIL(filters->channels, LINE_FLOATS);
    int64_t parts = DIV_CEIL(filters->channels, PART_CHANNELS);

    struct winograd_cut cut = {
        .layer = layer_of_conv(share->call),
        .down = DIV_CEIL(y[1], TILE_SIDE),
        .across = DIV_CEIL(y[2], TILE_SIDE),
        .part_channels = DIV_CEIL(slices, parts) * LINE_FLOATS,
        .panel_floats = POINTS_FLOATS(WINOGRAD_VECTORS * share->isa->lanes),
    };
    cut.tiles = y[0] * cut.down * cut.across;
    cut.sums_start = cut.part_channels * cut.panel_floats;

    int64_t tile_floats = cut.panel_floats + slices * POINTS_FLOATS(LINE_FLOATS);
    int64_t most_tiles = (POINT_FLOATS - cut.sums_start) / tile_floats;
    cut.blocks = DIV_CEIL(cut.tiles, MIN(most_tiles, MOST_TILES));
    cut.block_tiles = DIV_CEIL(cut.tiles, cut.blocks);
    cut.inputs_start = cut.sums_start + cut.block_tiles * cut.panel_floats;
    cut.slice_stride = cut.block_tiles * POINTS_FLOATS(LINE_FLOATS);
    return cut;
}

/* One block */

static void place_tile(struct tile_place *place, const struct conv_layer *layer, int64_t image,
                       int64_t top, int64_t left)
{
    const struct tensor *y = &layer->y, *residual = &layer->residual;
    place->pixel = (image * y->shape.dims[1] + top) * y->shape.dims[2] + left;
    place->height = MIN(TILE_SIDE, y->shape.dims[1] - top);
    place->width = MIN(TILE_SIDE, y->shape.dims[2] - left);

    int64_t at = 0;
    for (int64_t i = top; i < top + place->height; i++) {
        for (int64_t j = left; j < left + place->width; j++, at++) {
            place->y[at] =
                (float *)y->data + image * y->strides[0] + i * y->strides[1] + j * y->strides[2];
            if (residual->data)
                place->residual[at] = (float *)residual->data + image * residual->strides[0] +
                                      i * residual->strides[1] + j * residual->strides[2];
        }
    }
}

static struct winograd_input input_at(const struct sliding *sliding, int64_t image, int64_t top,
                                      int64_t left)
{
    const struct sliding_axis *down = &sliding->axes[LINE_AXIS - 1];
    const struct sliding_axis *across = &sliding->axes[LINE_AXIS];
    top -= down->padding.before;
    left -= across->padding.before;
    struct winograd_input tile = {
        .x = sliding->x->data,
        .corner = image * sliding->x->strides[0] + top * down->x_stride + left * across->x_stride,
        .line_stride = down->x_stride,
        .stride = across->x_stride,
        .channels = sliding->x->shape.dims[3],
    };

    struct tap_range lines = span_inside(top, 1, POINTS_PER_SIDE, down->size);
    struct tap_range pixels = span_inside(left, 1, POINTS_PER_SIDE, across->size);
    uint64_t line = (UINT64_C(1) << pixels.end) - (UINT64_C(1) << pixels.begin);
    for (int64_t i = lines.begin; i < lines.end; i++)
        tile.inside |= line << i * POINTS_PER_SIDE;
    return tile;
}

static void load_block(const struct share *share, const struct winograd_cut *cut, int64_t first,
                       int64_t tiles)
{
    const struct conv_filters *filters = share->state;
    struct winograd_scratch *scratch = share->scratch;
    for (int64_t i = 0; i < tiles; i++) {
        int64_t line = (first + i) / cut->across;
        int64_t image = line / cut->down;
        int64_t top = line % cut->down * TILE_SIDE;
        int64_t left = (first + i) % cut->across * TILE_SIDE;
        place_tile(&scratch->places[i], &cut->layer, image, top, left);

        struct winograd_input input = input_at(&cut->layer.sliding, image, top, left);
        input.points = scratch->points + cut->inputs_start + i * POINTS_FLOATS(LINE_FLOATS);
        input.slice_stride = cut->slice_stride;
        filters->isa->transform_input(&input);
    }
}

/* The channels from k on of a panel. After the last comes the next panel, and then the first. */
static struct winograd_part part_at(const struct conv_filters *filters,
                                    const struct winograd_cut *cut, int64_t column, int64_t k)
{
    if (k >= filters->channels) {
        column =
            column + filters->panel_columns < filters->count ? column + filters->panel_columns : 0;
        k = 0;
    }
    struct block panel = filters_panel(filters, 0, column);
    return (struct winograd_part){block_address(&panel, k, 0),
                                  MIN(cut->part_channels, filters->channels - k), panel.stride,
                                  filters->channels * panel.stride};
}

static void multiply_panel(const struct share *share, const struct winograd_cut *cut, int64_t tiles,
                           int64_t column)
{
    const struct conv_filters *filters = share->state;
    float *points = ((struct winograd_scratch *)share->scratch)->points;

    for (int64_t k = 0; k < filters->channels; k += cut->part_channels) {
        struct winograd_part part = part_at(filters, cut, column, k);
        filters->isa->transform_filters(points, &part);
        filters->isa->multiply_points(&(struct winograd_product){
            .tiles = tiles,
            .channels = part.channels,
            .columns = part.columns,
            .inputs = points + cut->inputs_start + k / LINE_FLOATS * cut->slice_stride,
            .filters = points,
            .slice_stride = cut->slice_stride,
            .sums = points + cut->sums_start,
            .adds_to_sums = k > 0,
            .next = part_at(filters, cut, column, k + part.channels),
        });
    }
}

/* Returns a bit for each tile whose sums are not all finite. */
static uint64_t store_tiles(const struct share *share, const struct winograd_cut *cut,
                            int64_t tiles, int64_t column)
{
    const struct conv_filters *filters = share->state;
    const struct winograd_scratch *scratch = share->scratch;
    int64_t columns = MIN(filters->panel_columns, filters->count - column);

    uint64_t spoiled = 0;
    for (int64_t i = 0; i < tiles; i++) {
        const struct tile_place *place = &scratch->places[i];
        struct winograd_output output = {
            .results = {place->height * place->width, column, columns, place->y,
                        cut->layer.residual.data ? place->residual : NULL, &filters->finish},
            .height = place->height,
            .width = place->width,
            .sums = scratch->points + cut->sums_start + i * cut->panel_floats,
            .bias = filters->bias + column,
        };
        spoiled |= (uint64_t)!filters->isa->transform_output(&output) << i;
    }
    return spoiled;
}

static void compute_directly(const struct share *share, const struct winograd_cut *cut,
                             uint64_t spoiled, int64_t column)
{
    const struct conv_filters *filters = share->state;
    const struct winograd_scratch *scratch = share->scratch;
    int64_t columns = MIN(filters->panel_columns, filters->count - column);

    /* The list is copied out of the scratch first, since the direct kernel takes that over. */
    struct conv_region lines[MOST_TILES * TILE_SIDE];
    int64_t count = 0;
    for (; spoiled; spoiled &= spoiled - 1) {
        const struct tile_place *place = &scratch->places[__builtin_ctzll(spoiled)];
        for (int64_t i = 0; i < place->height; i++)
            lines[count++] = (struct conv_region){place->pixel + i * cut->layer.y.shape.dims[2],
                                                  place->width, 0, column, columns};
    }
    for (int64_t i = 0; i < count; i++)
        direct_compute_region(share, &cut->layer, &lines[i]);
}

static void compute(const struct share *share)
{
    const struct conv_filters *filters = share->state;
    struct winograd_cut cut = cut_of(share);
    int64_t panels = filters_panel_count(filters);

    bool is_loaded = false;
    for (int64_t unit = share->begin; unit < share->end; unit++) {
        int64_t first = unit / panels * cut.block_tiles;
        int64_t tiles = MIN(cut.block_tiles, cut.tiles - first);
        int64_t column = unit % panels * filters->panel_columns;
        if (!is_loaded || column == 0)
            load_block(share, &cut, first, tiles);

        multiply_panel(share, &cut, tiles, column);
        uint64_t spoiled = store_tiles(share, &cut, tiles, column);
        if (spoiled)
            compute_directly(share, &cut, spoiled, column);
        is_loaded = !spoiled;
    }
}

static struct workload measure(const struct share *whole)
{
    const struct conv_filters *filters = whole->state;
    struct winograd_cut cut = cut_of(whole);
    double tiles = (double)cut.block_tiles, channels = (double)filters->channels;
    double filter_cost = tiles * channels * TILE_POINTS + (tiles + channels) * TRANSFORM_COST;
    return (struct workload){cut.blocks * filters_panel_count(filters),
                             filter_cost * (double)filters->panel_columns,
                             tiles * channels * TRANSFORM_COST};
}

enum status winograd_run(const struct launch *launch, struct error *err)
{
    const struct conv_filters *filters = launch->state;
    return stream_run(&(struct driver){measure, compute}, filters->isa->floats, launch, err);
}
