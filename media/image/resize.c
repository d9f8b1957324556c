#include "media/image/resize.h"

#include <math.h>

#include "base/macros.h"

/* So many rows are resized side by side, which makes the inner loop one for vectors. */
#define STRIP_ROWS 16
#define STRIP_LANES (STRIP_ROWS * IMAGE_CHANNELS)

/* Of a weight. A sum of bytes times weights then fits 32 bits. */
#define MAX_FRACTION_BITS 22

/* Filters, of a distance in pixels */

static double bilinear(double x)
{
    return x < 1 ? 1 - x : 0;
}

static double bicubic(double x)
{
    const double a = -0.5;
    if (x < 1)
        return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x)
{
    return x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct {
    double (*at)(double distance);
    double radius;
} filters[] = {
    [FILTER_BILINEAR] = {bilinear, 1},
    [FILTER_BICUBIC] = {bicubic, 2},
    [FILTER_LANCZOS] = {lanczos, 3},
};

/* Weights */

/* Some neighbouring pixels along an axis. */
struct pixel_span {
    int64_t first, count;
};

/* How one axis is resized. */
struct resize_axis {
    enum resize_filter filter;
    int64_t old_size, new_size;
    struct pixel_span wanted; /* of the new pixels */

    /* Each wanted pixel is a weighted sum of a run of old ones. */
    struct pixel_span *sources;
    int16_t *weights; /* `most_taps` for each */
    int64_t most_taps;
    int fraction_bits;
    struct pixel_span read; /* all of those runs together */
};

static double scale_of(const struct resize_axis *axis)
{
    return (double)axis->old_size / (double)axis->new_size;
}

static double reach_of(const struct resize_axis *axis)
{
    return filters[axis->filter].radius * fmax(scale_of(axis), 1);
}

/* The old pixels that make a new one, and their weights, which sum to 1. */
static struct pixel_span weigh(const struct resize_axis *axis, int64_t pixel, double *weights)
{
    double centre = scale_of(axis) * ((double)pixel + 0.5);
    double narrowing = 1 / fmax(scale_of(axis), 1);
    int64_t first = MAX((int64_t)(centre - reach_of(axis) + 0.5), 0);
    int64_t end = MIN((int64_t)(centre + reach_of(axis) + 0.5), axis->old_size);
    int64_t count = MIN(end - first, axis->most_taps);

    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        double distance = fabs((double)(first + i) - centre + 0.5);
        sum += weights[i] = filters[axis->filter].at(distance * narrowing);
    }
    for (int64_t i = 0; i < count; i++)
        weights[i] /= sum;
    return (struct pixel_span){first, count};
}

/* As many as leave the largest weight of the whole axis within 16 bits. */
static int choose_fraction_bits(const struct resize_axis *axis, double *weights)
{
    double largest = 0;
    for (int64_t pixel = 0; pixel < axis->new_size; pixel++)
        for (int64_t i = weigh(axis, pixel, weights).count; i-- > 0;)
            largest = MAX(largest, weights[i]);

    int bits = MAX_FRACTION_BITS;
    while (lround(ldexp(largest, bits)) > INT16_MAX)
        bits--;
    return bits;
}

static enum status plan_axis(struct resize_axis *axis, struct arena *arena, struct error *err)
{
    int64_t count = axis->wanted.count;
    int64_t taps = axis->most_taps = 2 * (int64_t)ceil(reach_of(axis)) + 1;
    double *exact = ARENA_NEW(arena, double, (size_t)taps);
    axis->sources = ARENA_NEW(arena, struct pixel_span, (size_t)count);
    axis->weights = ARENA_NEW(arena, int16_t, (size_t)(count * taps));
    if (!exact || !axis->sources || !axis->weights)
        return arena_fail(arena, err);

    axis->fraction_bits = choose_fraction_bits(axis, exact);
    double unit = ldexp(1, axis->fraction_bits);
    for (int64_t pixel = 0; pixel < count; pixel++) {
        axis->sources[pixel] = weigh(axis, axis->wanted.first + pixel, exact);
        for (int64_t i = 0; i < axis->sources[pixel].count; i++)
            axis->weights[pixel * taps + i] = (int16_t)lround(exact[i] * unit);
    }

    struct pixel_span first = axis->sources[0], last = axis->sources[count - 1];
    axis->read = (struct pixel_span){first.first, last.first + last.count - first.first};
    return ST_OK;
}

/* Passes */

/* One pixel of each of a strip's rows. */
struct strip_column {
    uint8_t lanes[STRIP_LANES];
};

static struct strip_column blend(const struct strip_column *columns, const int16_t *weights,
                                 int64_t count, int fraction_bits)
{
    int32_t sums[STRIP_LANES];
    for (int lane = 0; lane < STRIP_LANES; lane++)
        sums[lane] = 1 << (fraction_bits - 1);
    for (int64_t i = 0; i < count; i++)
        for (int lane = 0; lane < STRIP_LANES; lane++)
            sums[lane] += columns[i].lanes[lane] * weights[i];

    struct strip_column blended;
    for (int lane = 0; lane < STRIP_LANES; lane++) {
        int32_t level = MAX(sums[lane], 0) >> fraction_bits;
        blended.lanes[lane] = (uint8_t)MIN(level, UINT8_MAX);
    }
    return blended;
}

static void copy_pixels(uint8_t *to, ptrdiff_t to_stride, const uint8_t *from,
                        ptrdiff_t from_stride, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, IMAGE_CHANNELS);
}

/* The rows of `from` hold the pixels that the axis reads, and those of `to` the wanted ones. */
static void resize_rows(const struct resize_axis *axis, struct image from, struct image to,
                        struct strip_column *strip)
{
    for (int64_t top = 0; top < to.size.height; top += STRIP_ROWS) {
        int64_t rows = MIN(STRIP_ROWS, to.size.height - top);
        for (int64_t x = 0; x < from.size.width; x++)
            copy_pixels(strip[x].lanes, IMAGE_CHANNELS, image_pixel(&from, x, top), from.row_stride,
                        rows);

        for (int64_t x = 0; x < to.size.width; x++) {
            struct pixel_span source = axis->sources[x];
            struct strip_column column =
                blend(strip + (source.first - axis->read.first),
                      axis->weights + x * axis->most_taps, source.count, axis->fraction_bits);
            copy_pixels(image_pixel(&to, x, top), to.row_stride, column.lanes, IMAGE_CHANNELS,
                        rows);
        }
    }
}

static struct image part_of(struct image image, struct pixel_span columns, struct pixel_span rows)
{
    image.corner = image_pixel(&image, columns.first, rows.first);
    image.size = (struct image_size){columns.count, rows.count};
    return image;
}

static struct resize_axis make_axis(enum resize_filter filter, int64_t old_size, int64_t new_size,
                                    struct pixel_span window)
{
    int64_t first = MAX(window.first, 0), end = MIN(window.first + window.count, new_size);
    return (struct resize_axis){filter, old_size, new_size, .wanted = {first, end - first}};
}

enum status image_resize(const struct image *image, struct image_size size,
                         enum resize_filter filter, struct image_window window, struct arena *arena,
                         struct image *out, struct error *err)
{
    struct resize_axis across = make_axis(filter, image->size.width, size.width,
                                          (struct pixel_span){window.left, window.size.width});
    struct resize_axis down = make_axis(filter, image->size.height, size.height,
                                        (struct pixel_span){window.top, window.size.height});
    TRY(plan_axis(&across, arena, err));
    TRY(plan_axis(&down, arena, err));

    struct image halfway;
    TRY(image_allocate((struct image_size){across.wanted.count, down.read.count}, arena, &halfway,
                       err));
    TRY(image_allocate(window.size, arena, out, err));
    struct strip_column *strip =
        ARENA_NEW(arena, struct strip_column, (size_t)MAX(across.read.count, down.read.count));
    if (!strip)
        return arena_fail(arena, err);

    memset(out->corner, 0, (size_t)(out->row_stride * out->size.height));
    struct image covered =
        part_of(*out, (struct pixel_span){across.wanted.first - window.left, across.wanted.count},
                (struct pixel_span){down.wanted.first - window.top, down.wanted.count});
    resize_rows(&across, part_of(*image, across.read, down.read), halfway, strip);
    resize_rows(&down, image_transposed(halfway), image_transposed(covered), strip);
    return ST_OK;
}
