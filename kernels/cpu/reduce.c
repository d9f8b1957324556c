/* reduce.c: each lane of a vector folds one element of y. A unit is a run of y.
 *
 * No step reduces across lanes: where the reduced axis is the contiguous one, x is transposed on
 * the way. So the terms come in row-major order whatever the strides are. Sums are doubles.
 *
 * Only where one result has a long contiguous row of terms do the lanes share that row. */
#include <math.h>

#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/stream.h"
#include "kernels/reference/reference.h"

/* A block of terms takes 16 KiB, and stays in L1. */
#define RUN_LENGTH 128
#define BLOCK_TERMS 32

#define LEAST_SHARED_LENGTH (8 * RUN_LENGTH)

struct reduce_scratch {
    double sums[RUN_LENGTH];
    float extremes[RUN_LENGTH];
    float terms[BLOCK_TERMS * RUN_LENGTH];
};

static bool is_sum(enum reduction kind)
{
    return kind == REDUCE_SUM || kind == REDUCE_MEAN;
}

static enum function function_of(enum reduction kind)
{
    return is_sum(kind) ? FN_ADD : kind == REDUCE_MIN ? FN_MIN : FN_MAX;
}

bool reduce_accepts(const struct call *signature)
{
    enum reduction kind = signature->attrs->reduce.kind;
    return accepts_narrow_floats(signature) &&
           (is_sum(kind) || kind == REDUCE_MIN || kind == REDUCE_MAX);
}

static void walk_results(struct walk *walk, const struct call *call)
{
    walk_elements(walk, (struct tensor[]){call->out[0], call->in[0]}, 2);
}

/* Walks the elements of x that make up the first of y. */
static void walk_terms(struct walk *walk, const struct call *call)
{
    struct tensor first = call->in[0];
    for (int i = 0; i < first.shape.rank; i++)
        if (!(call->attrs->reduce.axes >> i & 1))
            first.shape.dims[i] = 1;
    walk_elements(walk, &first, 1);
}

static struct workload measure(const struct share *whole)
{
    struct walk results;
    walk_results(&results, whole->call);
    return workload_of_elements(results.rows * DIV_CEIL(results.length, RUN_LENGTH),
                                shape_elements(&whole->call->in[0].shape) +
                                    shape_elements(&whole->call->out[0].shape));
}

static void fold_block(const struct share *share, struct block terms)
{
    struct reduce_scratch *scratch = share->scratch;
    enum reduction kind = share->call->attrs->reduce.kind;
    terms = block_read(share->isa, terms, scratch->terms);
    if (is_sum(kind)) {
        share->isa->accumulate(scratch->sums, terms.data, terms.stride, terms.rows, terms.columns);
        return;
    }

    struct row_map map = {function_of(kind), scratch->extremes, scratch->extremes, .factor = 1};
    for (int64_t i = 0; i < terms.rows; i++) {
        map.b = (float *)terms.data + i * terms.stride;
        share->isa->map(&map, terms.columns);
    }
}

static void fold_matrix(const struct share *share, struct block terms)
{
    for (int64_t i = 0; i < terms.rows; i += BLOCK_TERMS)
        fold_block(share, block_part(terms, i, 0, BLOCK_TERMS, terms.columns));
}

static void start_lanes(const struct share *share, int64_t count)
{
    struct reduce_scratch *scratch = share->scratch;
    for (int64_t i = 0; i < ROUND_UP(count, share->isa->lanes); i++) {
        scratch->sums[i] = 0;
        scratch->extremes[i] = share->call->attrs->reduce.kind == REDUCE_MIN ? INFINITY : -INFINITY;
    }
}

/* The fold of some lanes, as a result over all the `terms`. */
static double join_lanes(const struct share *share, const struct walk *terms, int64_t first,
                         int64_t count)
{
    const struct reduce_scratch *scratch = share->scratch;
    enum reduction kind = share->call->attrs->reduce.kind;
    double result = is_sum(kind) ? scratch->sums[first] : scratch->extremes[first];
    for (int64_t i = first + 1; i < first + count; i++)
        result = apply_real(function_of(kind), result,
                            is_sum(kind) ? scratch->sums[i] : scratch->extremes[i]);
    return kind == REDUCE_MEAN ? result / (double)(terms->rows * terms->length) : result;
}

/* `x` is at the first term of each of the `length` results. */
static void fold_side_by_side(const struct share *share, struct walk *terms, const struct row *y,
                              const struct row *x, int64_t length)
{
    start_lanes(share, length);
    for (walk_seek(terms, 0); terms->left > 0; walk_next(terms)) {
        struct row along = terms->row[0];
        along.offset += x->offset;
        fold_matrix(share, (struct block){row_address(&along, 0), x->dtype, terms->length, length,
                                          along.stride, x->stride});
    }

    for (int64_t i = 0; i < length; i++)
        row_store(y, i, join_lanes(share, terms, i, 1));
}

static void fold_one_by_one(const struct share *share, struct walk *terms, const struct row *y,
                            const struct row *x, int64_t length)
{
    int64_t rows = terms->length / RUN_LENGTH;
    for (int64_t i = 0; i < length; i++) {
        start_lanes(share, RUN_LENGTH);
        for (walk_seek(terms, 0); terms->left > 0; walk_next(terms)) {
            struct row along = terms->row[0];
            along.offset += x->offset + i * x->stride;
            fold_matrix(share, (struct block){row_address(&along, 0), x->dtype, rows, RUN_LENGTH,
                                              RUN_LENGTH, 1});
            fold_matrix(share, block_of_row(&along, rows * RUN_LENGTH, terms->length % RUN_LENGTH));
        }
        row_store(y, i, join_lanes(share, terms, 0, RUN_LENGTH));
    }
}

static void compute(const struct share *share)
{
    struct walk results;
    struct walk terms;
    walk_results(&results, share->call);
    walk_terms(&terms, share->call);
    bool is_shared = terms.row[0].stride == 1 && terms.length >= LEAST_SHARED_LENGTH;

    int64_t runs = DIV_CEIL(results.length, RUN_LENGTH);
    for (int64_t unit = share->begin; unit < share->end; unit++) {
        walk_seek(&results, unit / runs);
        int64_t first = unit % runs * RUN_LENGTH;
        struct row y = results.row[0];
        struct row x = results.row[1];
        y.offset += first * y.stride;
        x.offset += first * x.stride;
        (is_shared ? fold_one_by_one : fold_side_by_side)(share, &terms, &y, &x,
                                                          MIN(results.length - first, RUN_LENGTH));
    }
}

enum status reduce_run(const struct isa *isa, const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, isa, launch, err);
}
