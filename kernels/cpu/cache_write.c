/* cache_write.c: stores keys and values in their pages. A unit is a head, with all of the call's
 * tokens, since those share its lines of keys. */
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"
#include "kernels/pages.h"

/* Each element of a key lies in another line, which has to come from memory. */
#define LINE_COST 400.0

static struct workload measure(const struct share *whole)
{
    const int64_t *dims = whole->call->in[1].shape.dims;
    double element_cost = LINE_COST + 2 * ELEMENT_COST * (double)dims[HEADS_TOKEN];
    return (struct workload){dims[HEADS_TOKEN] > 0 ? dims[HEADS_HEAD] : 0,
                             .unit_cost = element_cost * (double)dims[HEADS_SIZE]};
}

static void store(const struct share *share, struct row to, const struct tensor *heads,
                  int64_t token, int64_t head)
{
    int64_t size = heads->shape.dims[HEADS_SIZE];
    struct row from = row_at(heads, head_offset(heads, token, head));
    block_copy(share->isa, block_of_row(&to, 0, size),
               block_read(share->isa, block_of_row(&from, 0, size), share->scratch));
}

static void compute(const struct share *share)
{
    const struct call *call = share->call;
    for (int64_t head = share->begin; head < share->end; head++) {
        for (int64_t token = 0; token < call->in[1].shape.dims[HEADS_TOKEN]; token++) {
            struct cache_entry entry = cache_entry_at(
                &call->out[0], paged_integer(&call->in[3], token), call->attrs->paged.layer, head);

            /* Stores wait for their lines a few at a time, and prefetches for many at once. */
            for (int64_t d = 0; token == 0 && d < call->in[1].shape.dims[HEADS_SIZE]; d++)
                __builtin_prefetch(row_address(&entry.key, d), 1);
            store(share, entry.key, &call->in[1], token, head);
            store(share, entry.value, &call->in[2], token, head);
        }
    }
}

enum status cache_write_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}
