#include "kernels/cpu/gemm.h"

/* A block of a and one of c take 198 KiB each, and stay in L2 while the panels of b stream by. */
#define BLOCK_ROWS 132
#define BLOCK_DEPTH 384
#define BLOCK_COLUMNS (8 * MAX_PANEL_COLUMNS)

/* Where the sums come in parts anyway, these are faster: a panel's part then stays in L1. */
#define PART_DEPTH 256

/* With more rows than this, a copy of a strided panel is cheaper than the cache misses in it. */
#define MOST_ROWS_WITHOUT_COPY 16

/* Fewer rows would use a weight faster than memory brings it. */
#define LEAST_ROWS_FOR_A_THREAD 32

/* For each element of a that is staged, in multiply-adds. */
#define STAGING_COST 12.0

struct gemm_scratch {
    float b[BLOCK_DEPTH * MAX_PANEL_COLUMNS];
    float bias[BLOCK_COLUMNS];
    float a[BLOCK_ROWS * BLOCK_DEPTH];
    float c[BLOCK_ROWS * BLOCK_COLUMNS];
    struct paired_row paired_rows[BLOCK_ROWS];
};
_Static_assert(sizeof(struct gemm_scratch) <= SCRATCH_BYTES, "the blocks must fit");
_Static_assert(MAX_PAIRED_DEPTH <= BLOCK_DEPTH, "so must the staged rows");

/* A block of c, by its place in the whole, and how many terms of its sums are added at a time. */
struct gemm_region {
    int64_t row, rows;
    int64_t column, columns;
    int64_t depth;
    bool is_paired;
};

struct block gemm_packed_panel(const struct isa *isa, const struct block *b, int64_t column)
{
    int64_t columns = MIN(isa->panel_columns, b->columns - column);
    char *data = (char *)b->data + (size_t)(column * b->rows) * dtype_size(b->dtype);
    return (struct block){data, b->dtype, b->rows, columns, columns, 1};
}

void walk_matrices(struct walk *walk, struct tensor *views, int count)
{
    views[0].shape.rank--;
    walk_elements(walk, views, count);
}

struct block walk_matrix(const struct walk *walk, int view, const struct tensor *tensor)
{
    int last = tensor->shape.rank - 1;
    return (struct block){
        row_address(&walk->row[view], 0), tensor->dtype,          walk->length,
        tensor->shape.dims[last],         walk->row[view].stride, tensor->strides[last]};
}

static struct block panel_at(const struct isa *isa, const struct cpu_gemm *gemm, int64_t k,
                             int64_t depth, int64_t column)
{
    if (!gemm->is_packed)
        return block_part(gemm->b, k, column, depth, isa->panel_columns);
    return block_part(gemm_packed_panel(isa, &gemm->b, column), k, 0, depth, isa->panel_columns);
}

static struct block read_panel(const struct isa *isa, const struct cpu_gemm *gemm,
                               struct block panel, float *scratch)
{
    bool may_stay = gemm->is_packed ||
                    (gemm->a.rows <= MOST_ROWS_WITHOUT_COPY && panel.columns % isa->lanes == 0);
    if (may_stay && block_has_float_rows(&panel))
        return panel;

    struct block copy = block_of_floats(scratch, panel.rows, panel.columns, panel.columns);
    block_copy(isa, copy, panel);
    return copy;
}

/* An FP32 weight is stored for paired sums, and scaled back for plain ones. A 16-bit weight is
 * stored as it came, since FP16 lacks the range, and is scaled as it is widened. */
static struct block panel_for_sums(const struct share *share, const struct cpu_gemm *gemm,
                                   bool is_paired, struct block panel, int64_t k, int64_t column)
{
    const struct isa *isa = share->isa;
    const struct pairing *pairing = gemm->pairing;
    struct gemm_scratch *scratch = share->scratch;
    bool is_stored_scaled = panel.dtype == DT_F32;
    if (!pairing || is_stored_scaled == is_paired)
        return read_panel(isa, gemm, panel, scratch->b);

    const struct paired_panel *scales = pairing_panel(pairing, isa, &gemm->b, k, column);
    if (is_paired)
        isa->scale_panel(scratch->b, panel.data, panel.dtype, panel.rows, panel.columns,
                         pairing->inverses + k, scales);
    else
        isa->unscale_panel(scratch->b, panel.data, panel.rows, panel.columns, pairing->factors + k,
                           scales);
    return block_of_floats(scratch->b, panel.rows, panel.columns, panel.columns);
}

/* The panel that the loops below come to after the one at (k, column). */
static struct block next_panel(const struct isa *isa, const struct cpu_gemm *gemm,
                               const struct gemm_region *region, int64_t k, int64_t column)
{
    column += isa->panel_columns;
    if (column >= region->column + region->columns) {
        k = k + region->depth < gemm->b.rows ? k + region->depth : 0;
        column = k > 0 ? region->column : column < gemm->b.columns ? column : 0;
    }
    return panel_at(isa, gemm, k, region->depth, column);
}

static struct block stage_a(const struct share *share, const struct pairing *pairing,
                            struct block a, int64_t k)
{
    struct gemm_scratch *scratch = share->scratch;
    share->isa->stage_pairs(&(struct pair_staging){a.rows, a.columns, a.data, pairing->factors + k,
                                                   a.stride, scratch->a, scratch->paired_rows});
    return block_of_floats(scratch->a, a.rows, a.columns, a.columns);
}

static struct block read_a(const struct share *share, const struct cpu_gemm *gemm,
                           const struct gemm_region *region, int64_t k)
{
    struct gemm_scratch *scratch = share->scratch;
    struct block a = block_part(gemm->a, region->row, k, region->rows, region->depth);
    return region->is_paired ? stage_a(share, gemm->pairing, a, k)
                             : block_read(share->isa, a, scratch->a);
}

static struct block region_of(struct block whole, const struct gemm_region *region)
{
    return block_part(whole, region->row, region->column, region->rows, region->columns);
}

/* The first part of the sums starts from the bias, and the last is activated. */
static struct panel_product plan_part(const struct share *share, const struct cpu_gemm *gemm,
                                      const struct gemm_region *region, int64_t k, struct block a,
                                      const struct block *c)
{
    struct gemm_scratch *scratch = share->scratch;
    bool is_last = k + a.columns == gemm->a.columns;
    struct panel_product product = {
        .m = a.rows,
        .k = a.columns,
        .a = a.data,
        .a_stride = a.stride,
        .c = c->data,
        .c_stride = c->stride,
        .activation = is_last ? gemm->activation : FN_COPY,
        .is_next_16_bit = dtype_size(gemm->b.dtype) == sizeof(uint16_t),
        .paired_rows = scratch->paired_rows,
    };
    if (region->is_paired)
        product.paired_panel =
            pairing_panel(gemm->pairing, share->isa, &gemm->b, k, region->column);

    struct block residual = k > 0 ? *c : (struct block){0};
    product.residual = residual.data;
    product.residual_stride = residual.stride;

    if (k == 0)
        product.bias =
            row_read(share->isa, &gemm->bias, region->column, region->columns, scratch->bias);
    return product;
}

/* Adds the part of the sums from depth k on to `c`. `a` is from read_a(). */
static void multiply_blocks(const struct share *share, const struct cpu_gemm *gemm,
                            const struct gemm_region *region, int64_t k, struct block a,
                            const struct block *c)
{
    const struct isa *isa = share->isa;
    struct panel_product product = plan_part(share, gemm, region, k, a, c);
    struct block panel = panel_at(isa, gemm, k, region->depth, region->column);

    for (int64_t j = 0; j < region->columns; j += isa->panel_columns) {
        struct block b =
            panel_for_sums(share, gemm, region->is_paired, panel, k, region->column + j);
        panel = next_panel(isa, gemm, region, k, region->column + j);
        product.n = b.columns;
        product.b = b.data;
        product.b_stride = b.stride;
        product.next = gemm->is_packed ? panel.data : NULL;
        (region->is_paired ? isa->multiply_paired : isa->multiply)(&product);

        product.c += b.columns;
        product.bias = product.bias ? product.bias + b.columns : NULL;
        product.residual = product.residual ? product.residual + b.columns : NULL;
        product.paired_panel = region->is_paired ? product.paired_panel + 1 : NULL;
    }
}

static bool has_plain_rows(const struct gemm_scratch *scratch, const struct gemm_region *region)
{
    for (int64_t i = 0; region->is_paired && i < region->rows; i++)
        if (scratch->paired_rows[i].needs_plain_sums)
            return true;
    return false;
}

/* For a staged block with rows that cannot be paired: takes each run of rows of one kind apart. */
static void multiply_in_runs(const struct share *share, const struct cpu_gemm *gemm,
                             const struct gemm_region *region, int64_t k, const struct block *c)
{
    const struct gemm_scratch *scratch = share->scratch;
    bool is_paired[BLOCK_ROWS];
    for (int64_t i = 0; i < region->rows; i++)
        is_paired[i] = !scratch->paired_rows[i].needs_plain_sums;

    for (int64_t first = 0, end = 0; first < region->rows; first = end) {
        while (end < region->rows && is_paired[end] == is_paired[first])
            end++;

        struct gemm_region run = *region;
        run.row += first;
        run.rows = end - first;
        run.is_paired = is_paired[first];
        struct block part = block_part(*c, first, 0, run.rows, c->columns);
        multiply_blocks(share, gemm, &run, k, read_a(share, gemm, &run, k), &part);
    }
}

static void compute_region(const struct share *share, const struct cpu_gemm *gemm,
                           const struct gemm_region *region)
{
    struct gemm_scratch *scratch = share->scratch;
    struct block target = region_of(gemm->c, region);
    struct block c = block_stage(target, scratch->c);

    for (int64_t k = 0; k == 0 || k < gemm->a.columns; k += region->depth) {
        struct block a = read_a(share, gemm, region, k);
        if (has_plain_rows(scratch, region))
            multiply_in_runs(share, gemm, region, k, &c);
        else
            multiply_blocks(share, gemm, region, k, a, &c);
    }
    block_copy(share->isa, target, c);
}

/* Blocks are equally high, so that the last is no sliver, and hold whole tiles if they can. Threads
 * that share a block each stage all of it, so a paired product gives them blocks of their own. */
static int64_t block_height(const struct share *share, int64_t m, const struct pairing *pairing)
{
    int64_t blocks = DIV_CEIL(m, BLOCK_ROWS);
    if (pairing)
        return DIV_CEIL(m, MAX(blocks, MIN(share->threads, m / LEAST_ROWS_FOR_A_THREAD)));
    return MIN(ROUND_UP(DIV_CEIL(m, blocks), share->isa->tile_rows), BLOCK_ROWS);
}

static int64_t part_depth(const struct cpu_gemm *gemm)
{
    if (gemm->pairing)
        return gemm->pairing->depth;
    int64_t k = gemm->a.columns;
    return k <= BLOCK_DEPTH ? BLOCK_DEPTH : gemm_part_depth(k, PART_DEPTH, LINE_FLOATS);
}

/* A block of a that has to be staged serves all the columns, unless c has to be staged too. */
static int64_t block_width(const struct cpu_gemm *gemm)
{
    return gemm->pairing && block_has_float_rows(&gemm->c) ? gemm->c.columns : BLOCK_COLUMNS;
}

/* A unit is one panel of one block of rows. */
struct workload gemm_measure(const struct share *share, int64_t m, const struct block *b,
                             const struct pairing *pairing)
{
    int64_t rows = block_height(share, m, pairing);
    int64_t columns = MIN(b->columns, share->isa->panel_columns);
    return (struct workload){DIV_CEIL(m, rows) * DIV_CEIL(b->columns, columns),
                             (double)(rows * columns) * ((double)b->rows + ELEMENT_COST),
                             pairing ? (double)(rows * b->rows) * STAGING_COST : 0};
}

/* Computes the share's units from `unit` on that lie in one product, and returns the next. */
static int64_t compute_units(const struct share *share, const struct cpu_gemm *gemm, int64_t unit,
                             int64_t units)
{
    int64_t width = share->isa->panel_columns;
    int64_t panels = DIV_CEIL(gemm->c.columns, width);
    int64_t rows = block_height(share, gemm->c.rows, gemm->pairing);

    do {
        struct gemm_region region = {.row = unit % units / panels * rows,
                                     .column = unit % panels * width,
                                     .depth = part_depth(gemm),
                                     .is_paired = gemm->pairing != NULL};
        region.rows = MIN(gemm->c.rows - region.row, rows);
        region.columns = MIN(gemm->c.columns - region.column, block_width(gemm));
        region.columns = MIN(region.columns, (share->end - unit) * width);

        compute_region(share, gemm, &region);
        unit += DIV_CEIL(region.columns, width);
    } while (unit < share->end && unit % units != 0);
    return unit;
}

void gemm_compute(const struct share *share,
                  struct cpu_gemm (*describe)(const struct share *share, int64_t position))
{
    struct cpu_gemm gemm = describe(share, 0);
    int64_t units = gemm_measure(share, gemm.c.rows, &gemm.b, gemm.pairing).units;

    for (int64_t unit = share->begin; unit < share->end;) {
        if (unit >= units)
            gemm = describe(share, unit / units);
        unit = compute_units(share, &gemm, unit, units);
    }
}
