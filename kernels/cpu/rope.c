/* rope.c: turns the heads of a token, which share its angles. A unit is a token. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"

/* Far more than any model's head has. */
#define MAX_ROPE_WIDTH 4096

/* For the operands that do not lie as rows of floats already. */
struct rope_scratch {
    float head[MAX_ROPE_WIDTH], cosines[MAX_ROPE_WIDTH / 2], sines[MAX_ROPE_WIDTH / 2];
};
_Static_assert(sizeof(struct rope_scratch) <= SCRATCH_BYTES, "the rows must fit");

bool rope_accepts(const struct call *signature)
{
    const struct shape *shape = &signature->in[0].shape;
    int64_t width = shape->dims[shape->rank - 1];
    return accepts_narrow_floats(signature) && width != DYNAMIC && width <= MAX_ROPE_WIDTH;
}

static struct workload measure(const struct share *whole)
{
    const struct shape *shape = &whole->call->out[0].shape;
    int64_t token_elements = shape->dims[shape->rank - 2] * shape->dims[shape->rank - 1];
    return (struct workload){shape_elements(shape) / token_elements,
                             .unit_cost = ELEMENT_COST * (double)token_elements};
}

static const float *read_angles(const struct isa *isa, const struct tensor *angles, int64_t token,
                                float *scratch)
{
    int last = angles->shape.rank - 1;
    struct row row = row_at(angles, tensor_offset(angles, last, token));
    return row_read(isa, &row, 0, angles->shape.dims[last], scratch);
}

static void turn_token(const struct share *share, int64_t token)
{
    const struct isa *isa = share->isa;
    const struct call *call = share->call;
    struct rope_scratch *scratch = share->scratch;

    struct block from = block_of_tensor(&call->in[0], token);
    struct block to = block_of_tensor(&call->out[0], token);
    struct head_rotation rotation = {
        .cosines = read_angles(isa, &call->in[1], token, scratch->cosines),
        .sines = read_angles(isa, &call->in[2], token, scratch->sines),
        .pairs = call->in[1].shape.dims[call->in[1].shape.rank - 1],
        .is_interleaved = call->attrs->rope.is_interleaved,
    };

    for (int64_t head = 0; head < to.rows; head++) {
        struct block target = block_part(to, head, 0, 1, to.columns);
        struct block y = block_stage(target, scratch->head);
        rotation.y = y.data;
        rotation.x = block_read(isa, block_part(from, head, 0, 1, to.columns), scratch->head).data;
        isa->rotate(&rotation, to.columns);
        block_copy(isa, target, y);
    }
}

static void compute(const struct share *share)
{
    for (int64_t token = share->begin; token < share->end; token++)
        turn_token(share, token);
}

enum status rope_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}
