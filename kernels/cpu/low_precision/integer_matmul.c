/* integer_matmul.c: products of bytes with a constant, which is packed once, at load. A unit is one
 * panel of one block of rows.
 *
 * The processor multiplies unsigned bytes with signed ones. So an INT8 a gains 128 and a UINT8 b
 * loses it, as do their zero points. Those are then taken off the sums, not the terms:
 *
 *     c[i,j] = sum_k a[i,k] b[k,j] - b_zero[j] sum_k a[i,k] - a_zero[i] sum_k (b[k,j] - b_zero[j])
 */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "kernels/cpu/gemm.h"
#include "kernels/cpu/low_precision/int8_isa.h"

/* Staged, a block of a takes up to 180 KiB of L2, and a panel's part up to 36 KiB. */
#define BLOCK_ROWS 120
#define BLOCK_DEPTH 768

/* A multiply-add of bytes, in those of floats. */
#define TERM_COST 0.5

struct integer_scratch {
    uint32_t a[BLOCK_ROWS * BLOCK_DEPTH / 2];
    uint32_t c[BLOCK_ROWS * MAX_PANEL_COLUMNS];
    uint32_t row_sums[BLOCK_ROWS], a_zeros[BLOCK_ROWS];
    uint8_t row[BLOCK_DEPTH];
};
_Static_assert(sizeof(struct integer_scratch) <= SCRATCH_BYTES, "the blocks must fit");

/* One allocation, which starts with the panels and ends with this. Each panel is whole, and is
 * [k / terms, columns, terms] with zeros past b's edges. */
struct integer_weight {
    const struct int8_isa *int8;
    int8_t *panels;
    int64_t padded_depth;
    uint32_t *zeros, *sums; /* for each column of the panels */
};

bool integer_matmul_accepts(const struct call *signature)
{
    const struct tensor *b_zero = &signature->in[3];
    return signature->in[1].data && signature->in[1].shape.rank == 2 &&
           (b_zero->data || !tensor_is_present(b_zero));
}

static int64_t zero_at(const struct row *zeros, int64_t i)
{
    return zeros->dtype == DT_NONE ? 0 : row_load_int(zeros, i);
}

struct packed_column pack_byte_column(const struct int8_isa *int8, int8_t *to, struct block column,
                                      int64_t zero)
{
    int shift = column.dtype == DT_U8 ? 128 : 0;
    const uint8_t *from = column.data;
    int64_t sum = 0;
    for (int64_t k = 0; k < column.rows; to += int8->panel_columns * int8->terms) {
        for (int64_t term = 0; term < int8->terms && k < column.rows; term++, k++) {
            to[term] = (int8_t)(from[k * column.stride] ^ shift);
            sum += to[term];
        }
    }
    return (struct packed_column){(uint32_t)(zero - shift),
                                  (uint32_t)(sum - column.rows * (zero - shift))};
}

static void pack_column(struct integer_weight *weight, const struct call *signature, int64_t j)
{
    const struct int8_isa *int8 = weight->int8;
    struct block b = block_of_tensor(&signature->in[1], 0);
    struct row zeros = row_at(&signature->in[3], 0);

    int64_t within = j % int8->panel_columns;
    int8_t *to = weight->panels + (j - within) * weight->padded_depth + within * int8->terms;
    struct packed_column packed =
        pack_byte_column(int8, to, block_part(b, 0, j, b.rows, 1), zero_at(&zeros, j));
    weight->zeros[j] = packed.zero;
    weight->sums[j] = packed.sum;
}

enum status integer_matmul_prepare(const struct int8_isa *int8, struct device *device,
                                   const struct call *signature, void **state, struct error *err)
{
    (void)device;
    const int64_t *dims = signature->in[1].shape.dims;
    int64_t depth = ROUND_UP(dims[0], SPAN_TERMS);
    size_t columns = (size_t)ROUND_UP(dims[1], int8->panel_columns);
    size_t panel_bytes = ROUND_UP((size_t)depth * columns, CACHE_LINE_BYTES);
    size_t size_bytes = panel_bytes + 2 * columns * sizeof(uint32_t);

    int8_t *memory = memory_alloc(size_bytes + sizeof(struct integer_weight));
    if (!memory)
        return fail_no_memory(err);
    memset(memory, 0, size_bytes);

    struct integer_weight *weight = (struct integer_weight *)(memory + size_bytes);
    uint32_t *zeros = (uint32_t *)(memory + panel_bytes);
    *weight = (struct integer_weight){int8, memory, depth, zeros, zeros + columns};
    for (int64_t j = 0; j < dims[1]; j++)
        pack_column(weight, signature, j);

    *state = weight;
    return ST_OK;
}

void integer_matmul_release(struct device *device, void *state)
{
    (void)device;
    free(((struct integer_weight *)state)->panels);
}

static const struct int8_isa *int8_isa_of(const struct share *share)
{
    return ((const struct integer_weight *)share->state)->int8;
}

/* Walks c and a as matrices, and a's zero points beside their rows. */
static void walk_call(struct walk *walk, const struct call *call)
{
    struct tensor zeros = {call->in[2].data, .dtype = call->in[2].dtype};
    zeros.strides[call->out[0].shape.rank - 2] = row_at(&call->in[2], 0).stride;
    walk_matrices(walk, (struct tensor[]){call->out[0], call->in[0], zeros}, 3);
}

static struct workload measure(const struct share *whole)
{
    const int64_t *b = whole->call->in[1].shape.dims;
    int64_t width = int8_isa_of(whole)->panel_columns;
    struct walk walk;
    walk_call(&walk, whole->call);
    return (struct workload){walk.rows * DIV_CEIL(walk.length, BLOCK_ROWS) * DIV_CEIL(b[1], width),
                             .unit_cost = (double)(MIN(walk.length, BLOCK_ROWS) * width) *
                                          ((double)b[0] * TERM_COST + ELEMENT_COST)};
}

/* Stages a block of a, and describes its product as far as all panels share that. */
static struct byte_product stage_rows(const struct share *share, struct block a)
{
    const struct int8_isa *int8 = int8_isa_of(share);
    struct integer_scratch *scratch = share->scratch;

    for (int64_t i = 0; i < a.rows; i++) {
        struct block row = block_part(a, i, 0, 1, a.columns);
        struct block dense = {a.step == 1 ? row.data : scratch->row, a.dtype, 1, a.columns, 0, 1};
        block_copy(share->isa, dense, row);
        scratch->row_sums[i] = int8->stage_terms((struct staged_row){scratch->a, i, a.rows},
                                                 dense.data, a.dtype == DT_I8 ? 128 : 0, a.columns);
    }
    return (struct byte_product){.m = a.rows,
                                 .depth = ROUND_UP(a.columns, SPAN_TERMS),
                                 .a = scratch->a,
                                 .row_sums = scratch->row_sums};
}

/* `target` is the panel's part of c, and `product` holds the part of a from depth k on. */
static void multiply_panel(const struct share *share, struct byte_product product, int64_t k,
                           int64_t column, struct block target)
{
    const struct integer_weight *weight = share->state;
    struct integer_scratch *scratch = share->scratch;
    struct block c = target;
    if (target.step != 1)
        c = (struct block){scratch->c, DT_I32, target.rows, target.columns, target.columns, 1};
    if (k > 0)
        block_copy(share->isa, c, target);

    product.n = c.columns;
    product.b =
        weight->panels + column * weight->padded_depth + k * int8_isa_of(share)->panel_columns;
    product.b_zeros = weight->zeros + column;
    product.a_zeros = k == 0 ? scratch->a_zeros : NULL;
    product.column_sums = weight->sums + column;
    product.c = c.data;
    product.c_stride = c.stride;
    int8_isa_of(share)->multiply_bytes(&product);
    block_copy(share->isa, target, c);
}

/* Some panels of the block that starts at `row` of the walk's matrices. */
static void compute_block(const struct share *share, const struct walk *walk, int64_t row,
                          int64_t first_panel, int64_t panels)
{
    struct integer_scratch *scratch = share->scratch;
    struct block c = walk_matrix(walk, 0, &share->call->out[0]);
    struct block a = walk_matrix(walk, 1, &share->call->in[0]);
    for (int64_t i = row; i < MIN(row + BLOCK_ROWS, a.rows); i++)
        scratch->a_zeros[i - row] =
            (uint32_t)(zero_at(&walk->row[2], i) + (a.dtype == DT_I8 ? 128 : 0));

    int64_t width = int8_isa_of(share)->panel_columns;
    for (int64_t k = 0; k == 0 || k < a.columns; k += BLOCK_DEPTH) {
        struct byte_product product =
            stage_rows(share, block_part(a, row, k, BLOCK_ROWS, BLOCK_DEPTH));
        for (int64_t j = first_panel * width; j < (first_panel + panels) * width; j += width)
            multiply_panel(share, product, k, j, block_part(c, row, j, BLOCK_ROWS, width));
    }
}

static void compute(const struct share *share)
{
    struct walk walk;
    walk_call(&walk, share->call);
    int64_t blocks = DIV_CEIL(walk.length, BLOCK_ROWS);
    int64_t panels = DIV_CEIL(share->call->in[1].shape.dims[1], int8_isa_of(share)->panel_columns);

    for (int64_t unit = share->begin, count; unit < share->end; unit += count) {
        count = MIN(panels - unit % panels, share->end - unit);
        walk_seek(&walk, unit / panels / blocks);
        compute_block(share, &walk, unit / panels % blocks * BLOCK_ROWS, unit % panels, count);
    }
}

enum status integer_matmul_run(const struct launch *launch, struct error *err)
{
    return stream_run(&(struct driver){measure, compute}, cpu_isa(launch->stream->device), launch,
                      err);
}
