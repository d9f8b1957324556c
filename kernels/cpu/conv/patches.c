#include "kernels/cpu/conv/patches.h"

void patches_begin(struct patches *patches, const struct conv_layer *layer,
                   const struct conv_filters *filters, int64_t group, int64_t part_depth)
{
    patches->layer = layer;
    patches->filters = filters;
    patches->first_channel = group * filters->channels;
    patches->gathered_stride = ROUND_UP(part_depth, LINE_FLOATS);
    patches->in_place.count = patches->gathered.count = patches->run_count = 0;
}

/* Listing pixels */

/* Of `count` pixels along an axis, those whose first and last taps lie inside x. */
static struct tap_range span_unpadded(const struct sliding_axis *along, int64_t at, int64_t count)
{
    int64_t last_at = at + (along->taps - 1) * along->dilation;
    struct tap_range first = span_inside(at, along->stride, count, along->size);
    struct tap_range last = span_inside(last_at, along->stride, count, along->size);

    int64_t begin = MAX(first.begin, last.begin);
    return (struct tap_range){begin, MAX(begin, MIN(first.end, last.end))};
}

static struct tap_range span_in_place(const struct patches *patches, const struct origin *origin,
                                      int64_t pixels)
{
    const struct conv_layer *layer = patches->layer;
    const struct sliding_axis *axes = layer->sliding.axes;
    bool may_stay = layer->sliding.x->dtype == DT_F32 && !tensor_is_present(layer->gate) &&
                    patches->filters->channels > 0 && layer_taps(layer) > 0;
    for (int axis = 0; axis < LINE_AXIS && may_stay; axis++) {
        struct tap_range span = span_unpadded(&axes[axis], origin->at[axis], 1);
        may_stay = span.begin < span.end;
    }
    return span_unpadded(&axes[LINE_AXIS], origin->at[LINE_AXIS], may_stay ? pixels : 0);
}

/* x has a row for each pixel of the span. */
static void list_pixels(struct pixel_list *list, struct tap_range span, struct block x,
                        const struct block *y, const struct block *residual)
{
    int64_t at = list->count - span.begin;
    for (int64_t i = span.begin; i < span.end; i++) {
        list->x[at + i] = (float *)x.data + (i - span.begin) * x.stride;
        list->y[at + i] = (float *)y->data + i * y->stride;
    }
    for (int64_t i = span.begin; i < span.end && residual->data; i++)
        list->residual[at + i] = (float *)residual->data + i * residual->stride;
    list->count = at + span.end;
}

static struct origin moved_along(const struct sliding *sliding, struct origin origin,
                                 int64_t pixels)
{
    origin.at[LINE_AXIS] += pixels * sliding->axes[LINE_AXIS].stride;
    return origin;
}

static void list_gathered(struct patches *patches, struct origin origin, struct tap_range span,
                          const struct block *y, const struct block *residual)
{
    if (span.begin == span.end)
        return;

    patches->runs[patches->run_count++] = (struct patch_run){
        moved_along(&patches->layer->sliding, origin, span.begin), span.end - span.begin};
    float *terms = patches->gathered_terms + patches->gathered.count * patches->gathered_stride;
    list_pixels(&patches->gathered, span, block_of_floats(terms, 0, 0, patches->gathered_stride), y,
                residual);
}

void patches_add(struct patches *patches, int64_t pixel, struct block y, struct block residual)
{
    const struct sliding *sliding = &patches->layer->sliding;
    struct origin origin = sliding_origin(sliding, pixel);
    struct tap_range span = span_in_place(patches, &origin, y.rows);

    list_gathered(patches, origin, (struct tap_range){0, span.begin}, &y, &residual);
    list_gathered(patches, origin, (struct tap_range){span.end, y.rows}, &y, &residual);
    if (span.begin < span.end) {
        struct origin first = moved_along(sliding, origin, span.begin);
        struct block x =
            sliding_block(sliding, &first, span.end - span.begin, patches->first_channel, 1);
        list_pixels(&patches->in_place, span, x, &y, &residual);
    }
}

/* Loading a part */

static const float *read_gate(struct patches *patches, int64_t image, int64_t channel,
                              int64_t channels)
{
    const struct tensor *gate = patches->layer->gate;
    if (!tensor_is_present(gate))
        return NULL;

    struct row row = row_at(gate, image * gate->strides[0]);
    return row_read(patches->filters->isa->floats, &row, channel, channels, patches->gate);
}

static void clear_rows(struct block block, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i++)
        memset((float *)block.data + i * block.stride, 0, (size_t)block.columns * sizeof(float));
}

/* One tap of some pixels of a line, from `channel` on. */
static void gather_tap(struct patches *patches, struct block to, struct origin first,
                       int64_t channel)
{
    const struct conv_isa *isa = patches->filters->isa;
    const struct sliding *sliding = &patches->layer->sliding;
    const struct sliding_axis *line = &sliding->axes[LINE_AXIS];
    struct tap_range inside = span_inside(first.at[LINE_AXIS], line->stride, to.rows, line->size);
    for (int axis = 0; axis < LINE_AXIS; axis++)
        if (first.at[axis] < 0 || first.at[axis] >= sliding->axes[axis].size)
            inside.end = inside.begin;

    clear_rows(to, 0, inside.begin);
    clear_rows(to, inside.end, to.rows);
    if (inside.begin == inside.end)
        return;

    first = moved_along(sliding, first, inside.begin);
    to = block_part(to, inside.begin, 0, inside.end - inside.begin, to.columns);
    struct block from = sliding_block(sliding, &first, to.rows, channel, to.columns);
    const float *gate = read_gate(patches, first.image, channel, to.columns);

    if (from.dtype != DT_F32) {
        block_copy(isa->floats, to, from);
        from = to;
    }
    if (gate || from.data != to.data)
        isa->copy(&(struct gated_copy){to.rows, to.columns, to.data, from.data, gate, to.stride,
                                       from.stride, from.step});
}

/* `tap` is how far it lies from a pixel's origin. Its channels become the terms from `term` on. */
static void load_tap(struct patches *patches, const struct origin *tap, int64_t channel,
                     int64_t channels, int64_t term)
{
    const struct sliding *sliding = &patches->layer->sliding;
    int64_t step = sliding->x->strides[sliding->x->shape.rank - 1];
    int64_t offset = channel * step;
    for (int axis = 0; axis < WINDOW_MAX_AXES; axis++)
        offset += tap->at[axis] * sliding->axes[axis].x_stride;

    for (int64_t i = 0; i < channels; i++) {
        patches->in_place.offsets[term + i] = offset + i * step;
        patches->gathered.offsets[term + i] = term + i;
    }

    int64_t stride = patches->gathered_stride;
    for (int64_t i = 0, row = 0; i < patches->run_count; row += patches->runs[i++].pixels) {
        struct patch_run run = patches->runs[i];
        for (int axis = 0; axis < WINDOW_MAX_AXES; axis++)
            run.origin.at[axis] += tap->at[axis];

        float *to = patches->gathered_terms + row * stride + term;
        gather_tap(patches, block_of_floats(to, run.pixels, channels, stride), run.origin,
                   patches->first_channel + channel);
    }
}

void patches_load_part(struct patches *patches, int64_t k, int64_t depth)
{
    int64_t channels = patches->filters->channels;
    for (int64_t term = 0, count; term < depth; term += count) {
        int64_t channel = (k + term) % channels;
        struct origin tap =
            sliding_tap(&patches->layer->sliding, (struct origin){0}, (k + term) / channels);
        count = MIN(channels - channel, depth - term);
        load_tap(patches, &tap, channel, count, term);
    }
}
