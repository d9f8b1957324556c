/* conv.c: a conv is a product for each group, y [pixels, filters] = patches [pixels, K] @ w, where
 * K runs over the taps and, within a tap, over the group's channels.
 *
 * The patches are never stored whole. The product asks for a cache block of them at a time, which
 * is gathered from x whatever its strides are. With one tap, they are x itself. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/sliding.h"

/* One allocation: each group's packed weight, the bias, and last this. */
struct conv {
    struct block weight; /* of the first group */
    size_t group_bytes;
    int64_t channels; /* of a group */
    struct row bias;
    struct bounds bounds;
    bool is_transposed;
};

bool conv_accepts(const struct call *signature)
{
    const struct tensor *bias = &signature->in[2];
    return accepts_narrow_floats(signature) && signature->in[1].data &&
           (bias->data || !tensor_is_present(bias));
}

static struct block group_weight(const struct conv *conv, int64_t group)
{
    struct block weight = conv->weight;
    weight.data = (char *)weight.data + (size_t)group * conv->group_bytes;
    return weight;
}

static void pack_group(const struct isa *isa, const struct conv *conv, const struct tensor *w,
                       int64_t group)
{
    struct block packed = group_weight(conv, group);
    for (int64_t k = 0; k < packed.rows; k += conv->channels) {
        struct block tap = block_of_tensor(w, k / conv->channels);
        gemm_pack(isa, &packed, k,
                  block_part(tap, 0, group * packed.columns, tap.rows, packed.columns));
    }
}

enum status conv_prepare(const struct isa *isa, const struct call *signature, void **state,
                         struct error *err)
{
    const struct conv_attrs *attrs = &signature->attrs->conv;
    const struct tensor *w = &signature->in[1];
    int64_t filters = w->shape.dims[w->shape.rank - 1];
    struct block weight = {.dtype = w->dtype,
                           .rows = shape_elements(&w->shape) / MAX(filters, 1),
                           .columns = filters / attrs->groups};

    /* Without filters, nothing bounds the number of groups. */
    int64_t groups = MIN(attrs->groups, filters);
    size_t group_bytes = ROUND_UP(gemm_packed_bytes(&weight), CACHE_LINE_BYTES);
    size_t weight_bytes = (size_t)groups * group_bytes;
    size_t bias_bytes = ROUND_UP((size_t)filters * sizeof(float), CACHE_LINE_BYTES);
    char *memory = weight.data = memory_alloc(weight_bytes + bias_bytes + sizeof(struct conv));
    if (!memory)
        return fail_no_memory(err);

    struct conv *conv = (struct conv *)(memory + weight_bytes + bias_bytes);
    *conv = (struct conv){weight, group_bytes, w->shape.dims[w->shape.rank - 2],
                          row_widened(isa, &signature->in[2], (float *)(memory + weight_bytes)),
                          .bounds = activation_bounds(attrs)};
    for (int64_t group = 0; group < groups; group++)
        pack_group(isa, conv, w, group);

    *state = conv;
    return ST_OK;
}

enum status conv_transpose_prepare(const struct isa *isa, const struct call *signature,
                                   void **state, struct error *err)
{
    TRY(conv_prepare(isa, signature, state, err));
    ((struct conv *)*state)->is_transposed = true;
    return ST_OK;
}

void conv_release(struct device *device, void *state)
{
    (void)device;
    free(((struct conv *)state)->weight.data);
}

/* Gathering patches */

static void clear_rows(struct block block, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i++)
        memset((float *)block.data + i * block.stride, 0, (size_t)block.columns * sizeof(float));
}

/* One tap of some pixels of a line, from `channel` on. */
static void gather_tap(const struct isa *isa, const struct sliding *sliding, struct block to,
                       struct origin first, int64_t channel)
{
    const struct sliding_axis *line = &sliding->axes[LINE_AXIS];
    struct tap_range inside = span_inside(first.at[LINE_AXIS], line->stride, to.rows, line->size);
    for (int axis = 0; axis < LINE_AXIS; axis++)
        if (first.at[axis] < 0 || first.at[axis] >= sliding->axes[axis].size)
            inside.end = inside.begin;

    clear_rows(to, 0, inside.begin);
    clear_rows(to, inside.end, to.rows);

    int64_t pixels = inside.end - inside.begin;
    first.at[LINE_AXIS] += inside.begin * line->stride;
    if (pixels > 0)
        block_copy(isa, block_part(to, inside.begin, 0, pixels, to.columns),
                   sliding_block(sliding, &first, pixels, channel, to.columns));
}

/* The same where x is spread out. Every so many pixels meet consecutive positions of it. */
static void gather_spread_tap(const struct isa *isa, const struct sliding *sliding, struct block to,
                              struct origin first, int64_t channel)
{
    clear_rows(to, 0, to.rows);

    int64_t spread = sliding->axes[LINE_AXIS].spread;
    int64_t skipped = (spread - first.at[LINE_AXIS] % spread) % spread;
    first.at[LINE_AXIS] += skipped;
    bool meets_x = skipped < to.rows;
    for (int axis = 0; axis < WINDOW_MAX_AXES; axis++) {
        meets_x &= first.at[axis] % sliding->axes[axis].spread == 0;
        first.at[axis] /= sliding->axes[axis].spread;
    }

    if (meets_x)
        gather_tap(isa, sliding,
                   block_of_floats(block_address(&to, skipped, 0),
                                   DIV_CEIL(to.rows - skipped, spread), to.columns,
                                   to.stride * spread),
                   first, channel);
}

static void gather_patches(const struct share *share, const struct cpu_gemm *gemm, struct block to,
                           int64_t row, int64_t column)
{
    const struct conv_attrs *attrs = &share->call->attrs->conv;
    const struct conv *conv = share->state;
    int64_t channels = conv->channels;
    int64_t group = gemm->position % attrs->groups;
    int64_t first_pixel = gemm->position / attrs->groups * gemm->a.rows + row;

    struct sliding sliding = sliding_of(share->call, &attrs->window);
    if (conv->is_transposed)
        sliding_transpose(&sliding);
    int64_t line_length = sliding.axes[LINE_AXIS].positions;

    for (int64_t i = 0, pixels; i < to.rows; i += pixels) {
        struct origin origin = sliding_origin(&sliding, first_pixel + i);
        pixels = line_length - (first_pixel + i) % line_length;

        for (int64_t j = 0, columns; j < to.columns; j += columns) {
            int64_t k = column + j;
            columns = channels - k % channels;
            (conv->is_transposed ? gather_spread_tap : gather_tap)(
                share->isa, &sliding, block_part(to, i, j, pixels, columns),
                sliding_tap(&sliding, origin, k / channels), group * channels + k % channels);
        }
    }
}

/* The products */

static bool is_pointwise(const struct call *call)
{
    bool result = true;
    for (int i = 0; i < call->in[0].shape.rank - 2; i++) {
        const struct window_axis *along = &call->attrs->conv.window.axes[i];
        result &= along->taps == 1 && along->stride == 1 &&
                  call->in[0].shape.dims[1 + i] == call->out[0].shape.dims[1 + i] &&
                  along->before == 0;
    }
    return result;
}

/* Walks y and the residual as matrices, and x too if it is the patches. */
static void walk_call(struct walk *walk, const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[3], call->in[0]};
    walk_matrices(walk, views, is_pointwise(call) ? 3 : 2);
}

static struct block group_part(struct block matrix, int64_t group, int64_t columns)
{
    return block_part(matrix, 0, group * columns, matrix.rows, columns);
}

/* A position is one group of one matrix of the walk. */
static struct cpu_gemm describe(const struct share *share, int64_t position)
{
    const struct conv *conv = share->state;
    const struct call *call = share->call;
    int64_t group = position % call->attrs->conv.groups;
    int64_t filters = conv->weight.columns;

    struct walk walk;
    walk_call(&walk, call);
    walk_seek(&walk, position / call->attrs->conv.groups);

    struct cpu_gemm gemm = {
        .a = {.rows = walk.length, .columns = conv->weight.rows},
        .b = group_weight(conv, group),
        .c = group_part(walk_matrix(&walk, 0, &call->out[0]), group, filters),
        .bias = conv->bias,
        .activation = activation_function(&call->attrs->conv),
        .is_packed = true,
        .bounds = &conv->bounds,
        .position = position,
    };
    gemm.bias.offset = group * filters;
    if (tensor_is_present(&call->in[3]))
        gemm.residual = group_part(walk_matrix(&walk, 1, &call->in[3]), group, filters);
    if (is_pointwise(call))
        gemm.a = group_part(walk_matrix(&walk, 2, &call->in[0]), group, conv->channels);
    else
        gemm.gather = gather_patches;
    return gemm;
}

static struct workload measure(const struct share *whole)
{
    const struct block *weight = &((const struct conv *)whole->state)->weight;
    struct walk walk;
    walk_call(&walk, whole->call);

    struct workload load = gemm_measure(whole, walk.length, weight, NULL);
    load.units *= walk.rows * whole->call->attrs->conv.groups;
    return load;
}

static void compute(const struct share *share)
{
    gemm_compute(share, describe);
}

enum status conv_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}
