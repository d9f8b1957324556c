/* channelwise.c: the padding is never read or stored. A run is cut into pieces whose pixels all
 * have the same taps inside x, and the micro-kernel gets the list of those. */
#include "kernels/cpu/channelwise.h"

#include "kernels/cpu/drivers.h"

/* The most of each that the micro-kernel gets at once, so that the scratch can stage any piece. */
#define PIECE_TAPS 32
#define PIECE_ELEMENTS 3072
#define PIECE_CHANNELS (PIECE_ELEMENTS / 4)

/* A tap's cost, in multiply-adds of a product: it has a load of its own. */
#define TAP_COST 2.0

struct channelwise_scratch {
    float start[PIECE_CHANNELS];
    float y[PIECE_ELEMENTS], residual[PIECE_ELEMENTS];
    float x[PIECE_TAPS][PIECE_ELEMENTS];
};
_Static_assert(sizeof(struct channelwise_scratch) <= SCRATCH_BYTES, "a piece must fit");

struct pixel_run {
    struct origin origin;                   /* of its first pixel */
    struct tap_range taps[WINDOW_MAX_AXES]; /* those inside x */
    int64_t channel;
    struct block y, residual;
};

/* Folding one piece */

static int64_t count_taps(const struct tap_range taps[WINDOW_MAX_AXES])
{
    int64_t count = 1;
    for (int axis = 0; axis < WINDOW_MAX_AXES; axis++)
        count *= taps[axis].end - taps[axis].begin;
    return count;
}

static void next_tap(int64_t tap[WINDOW_MAX_AXES], const struct tap_range taps[WINDOW_MAX_AXES])
{
    for (int axis = LINE_AXIS; axis >= 0 && ++tap[axis] == taps[axis].end; axis--)
        tap[axis] = taps[axis].begin;
}

/* `fold` comes with its sizes, start and y. */
static void fold_taps(const struct share *share, const struct channelwise *op,
                      const struct pixel_run *piece, struct window_fold fold)
{
    const struct sliding_axis *axes = op->sliding.axes;
    struct channelwise_scratch *scratch = share->scratch;
    const float *x[PIECE_TAPS];
    const float *weights[PIECE_TAPS];
    fold.x = x;
    fold.weights = weights;

    int64_t tap[] = {piece->taps[0].begin, piece->taps[1].begin, piece->taps[2].begin};
    int64_t left = count_taps(piece->taps);
    do {
        fold.taps = MIN(left, PIECE_TAPS);
        for (int64_t i = 0; i < fold.taps; i++, next_tap(tap, piece->taps)) {
            struct origin at = piece->origin;
            int64_t number = 0;
            for (int axis = 0; axis < WINDOW_MAX_AXES; axis++) {
                at.at[axis] += tap[axis] * axes[axis].dilation;
                number = number * axes[axis].taps + tap[axis];
            }

            struct block block =
                sliding_block(&op->sliding, &at, fold.pixels, piece->channel, fold.channels);
            block = block_read(share->isa, block, scratch->x[i]);
            x[i] = block.data;
            fold.x_stride = block.stride;
            if (op->weights.data)
                weights[i] = block_address(&op->weights, number, piece->channel);
        }

        left -= fold.taps;
        share->isa->slide(&fold);
        fold.start = fold.y;
        fold.start_stride = fold.y_stride;
    } while (left > 0);
}

static float average_factor(const struct channelwise *op, const struct pixel_run *piece)
{
    double count = 1;
    for (int axis = 0; axis < WINDOW_MAX_AXES; axis++) {
        const struct sliding_axis *along = &op->sliding.axes[axis];
        struct tap_range taps = piece->taps[axis];
        if (op->average->kind == POOL_AVERAGE_PADDED)
            taps = span_inside(piece->origin.at[axis] + along->padding.before, along->dilation,
                               along->taps,
                               along->padding.before + along->size + along->padding.after);
        count *= (double)(taps.end - taps.begin);
    }
    return (float)(1 / count);
}

static void compute_piece(const struct share *share, const struct channelwise *op,
                          const struct pixel_run *piece)
{
    const struct isa *isa = share->isa;
    struct channelwise_scratch *scratch = share->scratch;
    struct block y = block_stage(piece->y, scratch->y);
    struct window_fold fold = {
        .function = op->function,
        .pixels = y.rows,
        .channels = y.columns,
        .start = op->bias ? op->bias + piece->channel : scratch->start,
        .y = y.data,
        .y_stride = y.stride,
    };

    fold_taps(share, op, piece, fold);

    if (op->average)
        block_map(isa, y, FN_COPY, NULL, average_factor(op, piece));
    if (op->finish)
        op->finish(share, y,
                   piece->residual.data ? block_read(isa, piece->residual, scratch->residual)
                                        : piece->residual);
    block_copy(isa, piece->y, y);
}

/* Cutting lines into pieces */

/* Sets the piece's taps, and returns how many of the next `most` pixels have the same. */
static int64_t find_taps(const struct sliding *sliding, struct pixel_run *piece, int64_t most)
{
    for (int axis = 0; axis < WINDOW_MAX_AXES; axis++) {
        const struct sliding_axis *along = &sliding->axes[axis];
        piece->taps[axis] =
            span_inside(piece->origin.at[axis], along->dilation, along->taps, along->size);
    }

    const struct sliding_axis *line = &sliding->axes[LINE_AXIS];
    if (piece->taps[LINE_AXIS].begin > 0 || piece->taps[LINE_AXIS].end < line->taps)
        return 1;
    int64_t last_tap = piece->origin.at[LINE_AXIS] + (line->taps - 1) * line->dilation;
    return span_inside(last_tap, line->stride, most, line->size).end;
}

static void compute_run(const struct share *share, const struct channelwise *op, int64_t line,
                        struct tap_range pixels)
{
    const struct sliding_axis *along = &op->sliding.axes[LINE_AXIS];
    const struct tensor *residual = call_input(share->call, 3);
    struct block y = block_of_tensor(&share->call->out[0], line);
    int64_t most_pixels = PIECE_ELEMENTS / MIN(y.columns, PIECE_CHANNELS) / 4 * 4;

    struct pixel_run piece = {
        .origin = sliding_origin(&op->sliding, line * along->positions + pixels.begin)};
    for (int64_t pixel = pixels.begin, count; pixel < pixels.end; pixel += count) {
        count = find_taps(&op->sliding, &piece, MIN(pixels.end - pixel, most_pixels));

        for (piece.channel = 0; piece.channel < y.columns; piece.channel += PIECE_CHANNELS) {
            piece.y = block_part(y, pixel, piece.channel, count, PIECE_CHANNELS);
            if (tensor_is_present(residual))
                piece.residual = block_part(block_of_tensor(residual, line), pixel, piece.channel,
                                            count, PIECE_CHANNELS);
            compute_piece(share, op, &piece);
        }
        piece.origin.at[LINE_AXIS] += count * along->stride;
    }
}

void channelwise_compute(const struct share *share, const struct channelwise *op)
{
    float start = op->function == FN_MAX ? -INFINITY : 0;
    share->isa->fill(((struct channelwise_scratch *)share->scratch)->start, &start, PIECE_CHANNELS);

    int64_t length = op->sliding.axes[LINE_AXIS].positions;
    int64_t runs = DIV_CEIL(length, CHANNELWISE_PIXELS);
    for (int64_t unit = share->begin; unit < share->end; unit++) {
        int64_t first = unit % runs * CHANNELWISE_PIXELS;
        compute_run(share, op, unit / runs,
                    (struct tap_range){first, MIN(first + CHANNELWISE_PIXELS, length)});
    }
}

struct workload channelwise_measure(const struct call *call, const struct window *window)
{
    const struct shape *y = &call->out[0].shape;
    int64_t length = y->dims[y->rank - 2];
    int64_t channels = y->dims[y->rank - 1];

    double taps = 1;
    for (int i = 0; i < y->rank - 2; i++)
        taps *= window->axes[i].taps;
    return (struct workload){shape_elements(y) / channels / length *
                                 DIV_CEIL(length, CHANNELWISE_PIXELS),
                             .unit_cost = (double)(MIN(length, CHANNELWISE_PIXELS) * channels) *
                                          (taps * TAP_COST + ELEMENT_COST)};
}

/* pool */

bool pooling_accepts(const struct call *signature)
{
    return accepts_narrow_floats(signature) && signature->attrs->pool.kind != POOL_LP;
}

static struct workload measure_pooling(const struct share *whole)
{
    return channelwise_measure(whole->call, &whole->call->attrs->pool.window);
}

static void compute_pooling(const struct share *share)
{
    const struct pool_attrs *attrs = &share->call->attrs->pool;
    bool is_max = attrs->kind == POOL_MAX;
    channelwise_compute(share, &(struct channelwise){sliding_of(share->call, &attrs->window),
                                                     is_max ? FN_MAX : FN_ADD,
                                                     .average = is_max ? NULL : attrs});
}

enum status pooling_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure_pooling, compute_pooling}, isa, launch, err);
}
