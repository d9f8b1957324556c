/* sample.c: reads images between their pixels. Each result folds a few weighted pixels, its taps.
 */
#include "kernels/reference/sample.h"

#include <math.h>
#include <stdio.h>

#include "base/macros.h"
#include "kernels/reference/reference.h"

/* Their running results stay in L1. */
#define PASS_CHANNELS 256

#define CUBIC_A (-0.75)

/* Coordinates are kept within this, so that they convert to integers. */
#define FARTHEST 0x1p60

/* Some channels of one pixel of y, while taps are folded into them. */
struct folded_pixel {
    struct row x, y;
    int64_t channels;
    double results[PASS_CHANNELS];
};

/* The taps along one axis. Those that lie on zeros are left out. */
struct taps {
    int count;
    int64_t offsets[4];
    double weights[4];
};

static void pixel_start(struct folded_pixel *pixel, const struct call *call, int64_t number,
                        int64_t image, int64_t channel)
{
    const struct tensor *x = &call->in[0], *y = &call->out[0];
    pixel->x = row_at(x, image * x->strides[0]);
    pixel->y = row_at(y, tensor_offset(y, y->shape.rank - 1, number));
    pixel->x.offset += channel * pixel->x.stride;
    pixel->y.offset += channel * pixel->y.stride;
    pixel->channels = MIN(y->shape.dims[y->shape.rank - 1] - channel, PASS_CHANNELS);
}

static void pixel_fill(struct folded_pixel *pixel, double number)
{
    for (int64_t c = 0; c < pixel->channels; c++)
        pixel->results[c] = number;
}

static void pixel_add(struct folded_pixel *pixel, int64_t offset, double weight)
{
    struct row x = pixel->x;
    x.offset += offset;
    for (int64_t c = 0, channels = pixel->channels; c < channels; c++)
        pixel->results[c] += weight * row_load(&x, c);
}

static void pixel_raise(struct folded_pixel *pixel, int64_t offset, double weight)
{
    struct row x = pixel->x;
    x.offset += offset;
    for (int64_t c = 0; c < pixel->channels; c++) {
        double term = weight * row_load(&x, c);
        pixel->results[c] = term > pixel->results[c] || isnan(term) ? term : pixel->results[c];
    }
}

static void pixel_store(const struct folded_pixel *pixel)
{
    for (int64_t c = 0; c < pixel->channels; c++)
        row_store(&pixel->y, c, pixel->results[c]);
}

/* sample */

/* The pixel that stands for a position, or -1 for a zero. */
static int64_t pixel_for(enum outside outside, int64_t position, int64_t size)
{
    if (position >= 0 && position < size)
        return position;
    if (outside == OUTSIDE_ZERO)
        return -1;
    if (outside == OUTSIDE_EDGE || size == 1)
        return position < 0 ? 0 : size - 1;

    int64_t repeats_edge = outside == OUTSIDE_MIRROR_AT_BORDER;
    int64_t period = 2 * (size - 1 + repeats_edge);
    position = (position % period + period) % period;
    return MIN(position, period - repeats_edge - position);
}

static double weight_at(enum interpolation interpolation, double d)
{
    if (interpolation != INTERPOLATE_CUBIC)
        return interpolation == INTERPOLATE_LINEAR ? 1 - d : 1;
    return (d - 1) * (d < 1 ? ((CUBIC_A + 2) * d - 1) * d - 1 : CUBIC_A * (d - 2) * (d - 2));
}

static struct taps taps_around(const struct sample_attrs *attrs, double at, int64_t size,
                               int64_t stride)
{
    static const int counts[] = {
        [INTERPOLATE_NEAREST] = 1, [INTERPOLATE_LINEAR] = 2, [INTERPOLATE_CUBIC] = 4};
    int count = counts[attrs->interpolation];
    at = at < -FARTHEST ? -FARTHEST : at < FARTHEST ? at : FARTHEST;
    double whole = count == 1 ? rint(at) : floor(at);

    struct taps taps = {0};
    for (int step = -((count - 1) / 2); step <= count / 2; step++) {
        int64_t pixel = pixel_for(attrs->outside, (int64_t)whole + step, size);
        if (pixel >= 0) {
            taps.offsets[taps.count] = pixel * stride;
            taps.weights[taps.count++] = weight_at(attrs->interpolation, fabs(at - whole - step));
        }
    }
    return taps;
}

/* Adds each combination of a tap from every axis. */
static void add_taps(struct folded_pixel *pixel, const struct taps *taps, int axes, int64_t offset,
                     double weight)
{
    if (axes == 0) {
        pixel_add(pixel, offset, weight);
        return;
    }
    for (int i = 0; i < taps->count; i++)
        add_taps(pixel, taps + 1, axes - 1, offset + taps->offsets[i], weight * taps->weights[i]);
}

void sample_pixels(const struct call *call, int64_t begin, int64_t end)
{
    const struct tensor *x = &call->in[0], *points = &call->in[1];
    int axes = x->shape.rank - 2;
    struct folded_pixel pixel;

    for (int64_t number = begin; number < end; number++) {
        struct row point = row_at(points, tensor_offset(points, 2, number));
        struct taps taps[WINDOW_MAX_AXES] = {0};
        bool is_nan = false;
        for (int i = 0; i < axes; i++) {
            double at = row_load(&point, i);
            is_nan |= isnan(at);
            taps[i] =
                taps_around(&call->attrs->sample, at, x->shape.dims[1 + i], x->strides[1 + i]);
        }

        for (int64_t c = 0; c < x->shape.dims[axes + 1]; c += PASS_CHANNELS) {
            pixel_start(&pixel, call, number, number / points->shape.dims[1], c);
            pixel_fill(&pixel, is_nan ? NAN : 0);
            add_taps(&pixel, taps, axes, 0, 1);
            pixel_store(&pixel);
        }
    }
}

void reference_sample(const struct call *call)
{
    sample_pixels(call, 0, count_pixels(&call->out[0]));
}

/* roi_pool */

/* A box along one of the two axes. */
struct side {
    double start, bin;
    int64_t samples; /* in each bin */
    int64_t size, stride;
};

/* Gives the vertical side and then the horizontal one, or false if the box is bad. */
static bool read_box(const struct call *call, int64_t box, struct side *sides)
{
    const struct roi_attrs *attrs = &call->attrs->roi;
    struct row ends = row_at(&call->in[1], box * call->in[1].strides[0]);
    for (int i = 0; i < 2; i++) {
        double start = row_load(&ends, 1 - i);
        double length = row_load(&ends, 3 - i) - start;
        length = attrs->kind == ROI_MAX && length < 0 ? 1 : length + (attrs->kind == ROI_MAX);

        double bin = length / (double)call->out[0].shape.dims[1 + i];
        if (!isfinite(bin))
            return false;
        double samples = attrs->kind == ROI_MAX ? 0 : attrs->samples ? attrs->samples : ceil(bin);
        if (samples > ROI_MAX_SAMPLES)
            return false;
        sides[i] = (struct side){start, bin, (int64_t)fmax(samples, 0),
                                 call->in[0].shape.dims[1 + i], call->in[0].strides[1 + i]};
    }
    return true;
}

/* A sample has none if it is over a pixel away from the image, and is otherwise moved into it. */
static struct taps taps_of_sample(const struct side *side, int64_t bin, int64_t sample)
{
    static const struct sample_attrs attrs = {INTERPOLATE_LINEAR, OUTSIDE_EDGE};
    double within = ((double)sample + 0.5) / (double)side->samples;
    double at = side->start + ((double)bin + within) * side->bin;
    if (at < -1 || at > (double)side->size || side->size == 0)
        return (struct taps){0};
    return taps_around(&attrs, fmin(fmax(at, 0), (double)side->size - 1), side->size, side->stride);
}

static void fold_samples(struct folded_pixel *pixel, const struct side *sides, const int64_t *bins,
                         enum roi_kind kind)
{
    int64_t count = sides[0].samples * sides[1].samples, inside = 0;
    pixel_fill(pixel, kind == ROI_AVERAGE || count == 0 ? 0 : -INFINITY);

    for (int64_t i = 0; i < sides[0].samples; i++) {
        struct taps taps[2] = {taps_of_sample(&sides[0], bins[0], i)};
        for (int64_t j = 0; j < sides[1].samples && taps[0].count > 0; j++) {
            taps[1] = taps_of_sample(&sides[1], bins[1], j);
            inside += taps[1].count > 0;
            if (kind == ROI_AVERAGE)
                add_taps(pixel, taps, 2, 0, 1 / (double)count);
            for (int k = 0; kind != ROI_AVERAGE && k < 2 * taps[1].count; k++)
                pixel_raise(pixel, taps[0].offsets[k % 2] + taps[1].offsets[k / 2],
                            taps[0].weights[k % 2] * taps[1].weights[k / 2]);
        }
    }

    for (int64_t c = 0; kind != ROI_AVERAGE && inside < count && c < pixel->channels; c++)
        pixel->results[c] = apply_real(FN_MAX, pixel->results[c], 0);
}

static void fold_whole_pixels(struct folded_pixel *pixel, const struct side *sides,
                              const int64_t *bins)
{
    /* In FP32, as ONNX Runtime finds them: where an edge falls on a pixel's, rounding decides. */
    int64_t begin[2], end[2];
    for (int i = 0; i < 2; i++) {
        double low = sides[i].start + floorf((float)bins[i] * (float)sides[i].bin);
        double high = sides[i].start + ceilf((float)(bins[i] + 1) * (float)sides[i].bin);
        begin[i] = (int64_t)fmin(fmax(low, 0), (double)sides[i].size);
        end[i] = (int64_t)fmin(fmax(high, 0), (double)sides[i].size);
    }

    pixel_fill(pixel, begin[0] < end[0] && begin[1] < end[1] ? -INFINITY : 0);
    for (int64_t i = begin[0]; i < end[0]; i++)
        for (int64_t j = begin[1]; j < end[1]; j++)
            pixel_raise(pixel, i * sides[0].stride + j * sides[1].stride, 1);
}

void roi_pool_pixels(const struct call *call, int64_t begin, int64_t end)
{
    const int64_t *dims = call->out[0].shape.dims;
    struct row images = row_at(&call->in[2], 0);
    struct folded_pixel pixel;

    for (int64_t number = begin; number < end; number++) {
        int64_t box = number / (dims[1] * dims[2]);
        int64_t bins[] = {number / dims[2] % dims[1], number % dims[2]};
        int64_t image = row_load_int(&images, box);
        struct side sides[2];
        bool is_good = resolve_index(&(struct call){0}, &image, call->in[0].shape.dims[0]) &&
                       read_box(call, box, sides);

        for (int64_t c = 0; c < dims[3]; c += PASS_CHANNELS) {
            pixel_start(&pixel, call, number, is_good ? image : 0, c);
            if (!is_good)
                pixel_fill(&pixel, 0);
            else if (call->attrs->roi.kind == ROI_MAX)
                fold_whole_pixels(&pixel, sides, bins);
            else
                fold_samples(&pixel, sides, bins, call->attrs->roi.kind);
            pixel_store(&pixel);
        }
    }
}

static double taps_along(const struct side *side, enum roi_kind kind)
{
    return kind == ROI_MAX ? fmin(side->bin, (double)side->size) : 2 * (double)side->samples;
}

double roi_pool_most_taps(const struct call *call)
{
    enum roi_kind kind = call->attrs->roi.kind;
    double most = 1;
    for (int64_t box = 0; box < call->out[0].shape.dims[0]; box++) {
        struct side sides[2];
        if (read_box(call, box, sides))
            most =
                fmax(most, (taps_along(&sides[0], kind) + 1) * (taps_along(&sides[1], kind) + 1));
    }
    return most;
}

void roi_pool_check(const struct call *call)
{
    struct row images = row_at(&call->in[2], 0);
    struct fault *fault = call->fault;
    for (int64_t box = 0; fault && !fault->raised && box < call->out[0].shape.dims[0]; box++) {
        int64_t image = row_load_int(&images, box);
        struct side sides[2];
        if (resolve_index(call, &image, call->in[0].shape.dims[0]) && !read_box(call, box, sides)) {
            snprintf(fault->reason, sizeof fault->reason,
                     "box %lld is not finite, or its bins are over %d pixels long", (long long)box,
                     ROI_MAX_SAMPLES);
            fault->raised = true;
        }
    }
}

void reference_roi_pool(const struct call *call)
{
    roi_pool_check(call);
    roi_pool_pixels(call, 0, count_pixels(&call->out[0]));
}
