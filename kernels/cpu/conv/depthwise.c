/* depthwise.c: a conv in which each channel of y comes from the same channel of x.
 *
 * The usual windows over FP32 images have a micro-kernel for whole lines, which loads each pixel of
 * x once for all the taps that meet it. All others go through channelwise.h. Both add the taps to
 * the bias in row-major order, and skip those in the padding. */
#include "kernels/cpu/channelwise.h"
#include "kernels/cpu/conv/filters.h"
#include "kernels/cpu/conv/kernels.h"

/* A longer line is too much for one unit. */
#define MOST_LINE_PIXELS 4096

bool depthwise_accepts(const struct call *signature)
{
    const struct shape *w = &signature->in[CONV_W].shape;
    return direct_accepts(signature) && !tensor_is_present(call_input(signature, CONV_GATE)) &&
           w->dims[w->rank - 2] == 1 && w->dims[w->rank - 1] == signature->attrs->conv.groups;
}

/* As one group with one panel, which has a row of channels for each tap. */
enum status depthwise_prepare(const struct conv_isa *isa, const struct call *signature,
                              void **state, struct error *err)
{
    struct filter_packing packing = {1, signature->attrs->conv.groups, DT_F32};
    return filters_pack(isa, signature, packing, state, err);
}

/* By lines, each of which is a unit */

static bool goes_by_lines(const struct share *share, const struct sliding *sliding)
{
    const struct conv_filters *filters = share->state;
    const struct tensor *x = sliding->x, *y = &share->call->out[0];
    const struct sliding_axis *line = &sliding->axes[LINE_AXIS];
    int last = x->shape.rank - 1;

    bool has_code = false;
    for (size_t i = 0; i < COUNT_OF(line_windows); i++)
        has_code |= line->taps == line_windows[i].taps && line->stride == line_windows[i].stride;
    return has_code && line->dilation == 1 && line->positions <= MOST_LINE_PIXELS &&
           x->shape.rank <= 4 && x->dtype == DT_F32 && shape_elements(&x->shape) > 0 &&
           x->strides[last] == 1 && y->strides[last] == 1 && filters->count >= share->isa->lanes &&
           !tensor_is_present(call_input(share->call, CONV_RESIDUAL));
}

static void compute_line(const struct share *share, const struct sliding *sliding, int64_t number)
{
    const struct conv_filters *filters = share->state;
    const struct sliding_axis *down = &sliding->axes[LINE_AXIS - 1];
    const struct sliding_axis *across = &sliding->axes[LINE_AXIS];
    struct block w = filters_panel(filters, 0, 0);
    struct block y = block_of_tensor(&share->call->out[0], number);

    int64_t top = number % down->positions * down->stride - down->padding.before;
    struct tap_range taps = span_inside(top, down->dilation, down->taps, down->size);
    int64_t first_line = taps.begin < taps.end ? top + taps.begin * down->dilation : 0;
    int64_t x_offset =
        number / down->positions * sliding->x->strides[0] + first_line * down->x_stride;

    filters->isa->convolve_line(&(struct depthwise_line){
        .window = {(int)across->taps, (int)across->stride},
        .pixels = y.rows,
        .channels = y.columns,
        .width = across->size,
        .padding = across->padding.before,
        .x_lines = taps.end - taps.begin,
        .x = (float *)sliding->x->data + x_offset,
        .w = block_address(&w, taps.begin * across->taps, 0),
        .bias = filters->bias,
        .y = y.data,
        .x_line_stride = down->dilation * down->x_stride,
        .x_stride = across->x_stride,
        .w_stride = w.stride,
        .y_stride = y.stride,
        .finish = &filters->finish,
    });
}

/* By any other window */

static void finish_piece(const struct share *share, struct block y, struct block residual)
{
    const struct conv_filters *filters = share->state;
    float *y_rows[CHANNELWISE_PIXELS];
    const float *residual_rows[CHANNELWISE_PIXELS];
    for (int64_t i = 0; i < y.rows; i++) {
        y_rows[i] = block_address(&y, i, 0);
        residual_rows[i] = residual.data ? block_address(&residual, i, 0) : NULL;
    }
    filters->isa->finish(&(struct conv_results){
        y.rows, 0, y.columns, y_rows, residual.data ? residual_rows : NULL, &filters->finish});
}

static void compute(const struct share *share)
{
    const struct conv_filters *filters = share->state;
    struct sliding sliding = sliding_of(share->call, &share->call->attrs->conv.window);
    if (goes_by_lines(share, &sliding))
        for (int64_t line = share->begin; line < share->end; line++)
            compute_line(share, &sliding, line);
    else
        channelwise_compute(share, &(struct channelwise){sliding, FN_MUL, filters->bias,
                                                         filters_panel(filters, 0, 0),
                                                         .finish = finish_piece});
}

static struct workload measure(const struct share *whole)
{
    const struct window *window = &whole->call->attrs->conv.window;
    struct sliding sliding = sliding_of(whole->call, window);
    struct workload load = channelwise_measure(whole->call, window);
    if (!goes_by_lines(whole, &sliding))
        return load;

    int64_t runs = DIV_CEIL(sliding.axes[LINE_AXIS].positions, CHANNELWISE_PIXELS);
    return (struct workload){load.units / runs, .unit_cost = load.unit_cost * (double)runs};
}

enum status depthwise_run(const struct launch *launch, struct error *err)
{
    const struct conv_filters *filters = launch->state;
    return stream_run(&(struct driver){measure, compute}, filters->isa->floats, launch, err);
}
