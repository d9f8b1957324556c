/* outer_product.c: matmul where K is 1, in one pass over c. A unit is a row of c. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"
#include "kernels/reference/reference.h"

/* Runs of b, the bias and c stay in L1 together. */
#define RUN_LENGTH 2048

/* How many of a's elements are converted at once. */
#define RUN_ROWS 256

struct outer_scratch {
    float a[RUN_ROWS], b[RUN_LENGTH], bias[RUN_LENGTH], c[RUN_LENGTH];
};

bool outer_product_accepts(const struct call *signature)
{
    const struct shape *a = &signature->in[0].shape;
    return accepts_narrow_floats(signature) && a->dims[a->rank - 1] == 1;
}

static struct workload measure(const struct share *whole)
{
    const struct shape *c = &whole->call->out[0].shape;
    int64_t n = c->dims[c->rank - 1];
    return (struct workload){shape_elements(c) / n, .unit_cost = (double)n * ELEMENT_COST};
}

/* For a [m,1] with m up to RUN_ROWS. */
static void multiply(const struct share *share, struct block a, struct block b, struct block c)
{
    const struct isa *isa = share->isa;
    struct outer_scratch *scratch = share->scratch;
    struct row bias = row_at(&share->call->in[2], 0);
    const float *factors = block_read(isa, block_transposed(a), scratch->a).data;

    for (int64_t j = 0; j < c.columns; j += RUN_LENGTH) {
        struct block run = block_read(isa, block_part(b, 0, j, 1, RUN_LENGTH), scratch->b);
        struct row_map map = {share->call->attrs->product.activation, .a = run.data,
                              .b = row_read(isa, &bias, j, run.columns, scratch->bias)};

        for (int64_t i = 0; i < c.rows; i++) {
            struct block target = block_part(c, i, j, 1, RUN_LENGTH);
            struct block y = block_stage(target, scratch->c);
            map.y = y.data;
            map.factor = factors[i];
            isa->map(&map, y.columns);
            block_copy(isa, target, y);
        }
    }
}

static void compute(const struct share *share)
{
    const struct tensor *c = &share->call->out[0];
    struct tensor a = broadcast_batches(&share->call->in[0], c);
    struct tensor b = broadcast_batches(&share->call->in[1], c);
    int64_t m = c->shape.dims[c->shape.rank - 2];

    for (int64_t unit = share->begin, rows; unit < share->end; unit += rows) {
        int64_t position = unit / m;
        int64_t row = unit % m;
        rows = MIN(MIN(m - row, share->end - unit), RUN_ROWS);
        multiply(share, block_part(block_of_tensor(&a, position), row, 0, rows, 1),
                 block_of_tensor(&b, position),
                 block_part(block_of_tensor(c, position), row, 0, rows, INT64_MAX));
    }
}

enum status outer_product_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}
