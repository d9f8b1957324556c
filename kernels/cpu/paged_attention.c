/* paged_attention.c: takes a block of queries through the pages of one key head.
 *
 * A row is one query head of one token. The rows that share a key head are cut into blocks, as
 * few as fit the caches, and a page is read once for a whole block.
 *
 * There may be fewer blocks than threads, so the keys are split too. Spans of a few pages are dealt
 * in turn into strands, by their position alone. Each strand has its own online softmax, and they
 * are joined in a fixed order. That happens however the work is shared, so a row's bits depend on
 * neither the other rows nor the threads. A unit is a block, or in a large call one strand of it.
 */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/memory.h"
#include "kernels/cpu/block.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/paged.h"
#include "kernels/cpu/stream.h"
#include "kernels/pages.h"
#include "kernels/reference/reference.h"

/* A strand costs about half a page to start and to join, so a short sequence should have few. */
#define SPAN_PAGES 4

/* A block's queries and the sums of all its strands stay in L2. */
#define BLOCK_ELEMENTS 6144
#define MAX_BLOCK_ROWS (BLOCK_ELEMENTS / PAGE_TOKENS)

/* A block is split if it is more than this part of a thread's work. */
#define BLOCKS_PER_THREAD 8

/* What reading a byte from memory costs, in the time of a product's multiply-adds. */
#define BYTE_COST 3.0

struct paged_scratch {
    float strands[MAX_STRANDS * (BLOCK_ELEMENTS + 2 * MAX_BLOCK_ROWS)];
    float queries[BLOCK_ELEMENTS];
    float weights[MAX_BLOCK_ROWS * PAGE_TOKENS], corrections[MAX_BLOCK_ROWS];
    float result[ATTENTION_MAX_HEAD_SIZE];
};
_Static_assert(sizeof(struct paged_scratch) <= SCRATCH_BYTES, "a block must fit");

/* Where the threads that share a block leave their strands. The last one to finish joins them. */
struct shared_block {
    atomic_int finished_strands;
    alignas(CACHE_LINE_BYTES) float strands[];
};

/* How one call is cut into units. */
struct paged_cut {
    int64_t head_size, group; /* query heads for each key head */
    int64_t rows, block_rows, blocks_per_head, blocks;
    int64_t first_position, position_step; /* which is 1, or 0 if all tokens see the same keys */
    int64_t first_page, last_page;
    double block_cost;

    int strands;  /* that have pages. They are numbered from the first page's on. */
    char *shared; /* a shared_block for each block, if they are split */
};

struct paged_launch {
    const struct call *calls;
    struct paged_cut *cuts;
};

static struct paged_cut cut_call(const struct call *call)
{
    const int64_t *dims = call->in[0].shape.dims;
    const struct tensor *cache = &call->in[1];
    if (shape_elements(&call->in[0].shape) == 0)
        return (struct paged_cut){0};

    struct paged_cut cut = {.head_size = dims[HEADS_SIZE],
                            .group = dims[HEADS_HEAD] / cache->shape.dims[CACHE_HEAD],
                            .first_position = paged_integer(&call->in[3], 0)};
    int64_t last_position = paged_integer(&call->in[3], dims[HEADS_TOKEN] - 1);
    cut.position_step = last_position > cut.first_position;
    cut.rows = dims[HEADS_TOKEN] * cut.group;
    cut.block_rows = MIN(cut.rows, BLOCK_ELEMENTS / padded_width(cut.head_size));
    cut.blocks_per_head = DIV_CEIL(cut.rows, cut.block_rows);
    cut.block_rows = DIV_CEIL(cut.rows, cut.blocks_per_head);
    cut.blocks = cut.blocks_per_head * cache->shape.dims[CACHE_HEAD];

    cut.first_page = window_start(&call->attrs->paged, cut.first_position) / PAGE_TOKENS;
    cut.last_page = last_position / PAGE_TOKENS;
    int64_t spans = cut.last_page / SPAN_PAGES - cut.first_page / SPAN_PAGES + 1;
    cut.strands = (int)MIN(spans, MAX_STRANDS);

    int64_t elements = (cut.last_page + 1 - cut.first_page) * 2 * PAGE_TOKENS * cut.head_size;
    cut.block_cost =
        (double)elements * ((double)cut.block_rows + BYTE_COST * (double)dtype_size(cache->dtype));
    return cut;
}

static int64_t strand_floats(const struct paged_cut *cut)
{
    return ROUND_UP(cut->block_rows * (padded_width(cut->head_size) + 2), LINE_FLOATS);
}

static size_t shared_block_bytes(const struct paged_cut *cut)
{
    return sizeof(struct shared_block) +
           (size_t)(cut->strands * strand_floats(cut)) * sizeof(float);
}

static struct shared_block *shared_block(const struct paged_cut *cut, int64_t block)
{
    return (struct shared_block *)(cut->shared + (size_t)block * shared_block_bytes(cut));
}

static int strand_of(const struct paged_cut *cut, int64_t page)
{
    return (int)((page / SPAN_PAGES - cut->first_page / SPAN_PAGES) % MAX_STRANDS);
}

/* One thread's work on a block */

struct block_work {
    const struct isa *isa;
    const struct call *call;
    const struct paged_cut *cut;
    struct paged_scratch *scratch;

    int64_t head, first_row, rows;
    int64_t first_token, last_token; /* that it has rows of */
    int first_strand, end_strand;
    float *strands;
};

static struct page_sums sums_of(const struct block_work *work, int strand, int64_t row)
{
    const struct paged_cut *cut = work->cut;
    int64_t width = padded_width(cut->head_size);
    float *sums = work->strands + strand * strand_floats(cut);
    float *largest = sums + cut->block_rows * width;
    return (struct page_sums){largest + row, largest + cut->block_rows + row, sums + row * width};
}

/* The block's first row of a token, or its height after the last token. */
static int64_t token_row(const struct block_work *work, int64_t token)
{
    return MIN(MAX(token * work->cut->group - work->first_row, 0), work->rows);
}

/* A row of the block, in q or in the result. */
static struct block row_in(const struct block_work *work, const struct tensor *heads, int64_t row)
{
    int64_t group = work->cut->group, at = work->first_row + row;
    struct row elements =
        row_at(heads, head_offset(heads, at / group, work->head * group + at % group));
    return block_of_row(&elements, 0, work->cut->head_size);
}

static void start_block(const struct block_work *work)
{
    const struct isa *isa = work->isa;
    int64_t size = work->cut->head_size;
    struct block queries = block_of_floats(work->scratch->queries, work->rows, size, size);
    for (int64_t row = 0; row < work->rows; row++)
        block_copy(isa, block_part(queries, row, 0, 1, size),
                   row_in(work, &work->call->in[0], row));
    block_map(isa, queries, FN_COPY, NULL, (float)work->call->attrs->paged.scale);

    for (int strand = work->first_strand; strand < work->end_strand; strand++) {
        struct page_sums state = sums_of(work, strand, 0);
        memset(state.sums, 0, (size_t)strand_floats(work->cut) * sizeof(float));
        for (int64_t row = 0; row < work->rows; row++)
            state.largest[row] = -INFINITY;
    }
}

static inline int64_t position_of(const struct paged_cut *cut, int64_t token)
{
    return cut->first_position + token * cut->position_step;
}

/* The places of a page that a token sees. There are none unless begin < end. */
static inline struct key_range places_seen(const struct block_work *work, int64_t page,
                                           int64_t token)
{
    int64_t position = position_of(work->cut, token);
    int64_t begin = window_start(&work->call->attrs->paged, position) - page * PAGE_TOKENS;
    return (struct key_range){MAX(begin, 0), MIN(position + 1 - page * PAGE_TOKENS, PAGE_TOKENS)};
}

static const void *page_address(const struct block_work *work, int64_t page, int64_t head)
{
    const struct tensor *cache = &work->call->in[1];
    int64_t offset = page_offset(cache, paged_integer(&work->call->in[2], page),
                                 work->call->attrs->paged.layer, head);
    return (const char *)cache->data + offset * (int64_t)dtype_size(cache->dtype);
}

/* Has the scores of the block's rows [row, end) start from their bias. */
static void lay_bias(const struct block_work *work, int64_t page, int64_t row, int64_t end)
{
    const struct paged_cut *cut = work->cut;
    const struct tensor *bias = &work->call->in[4];
    float *weights = work->scratch->weights, *corrections = work->scratch->corrections;
    for (int64_t at = work->first_row + row; at < work->first_row + end; at++) {
        int64_t head = work->head * cut->group + at % cut->group;
        int64_t distance = position_of(cut, at / cut->group) - page * PAGE_TOKENS;
        for (int64_t place = 0; place < PAGE_TOKENS; place++)
            *weights++ =
                ((const float *)bias->data)[bias_offset(bias, head, MAX(distance - place, 0))];
        *corrections++ = 1;
    }
}

/* Where the tokens see different parts of the page, each takes its own turn. A weight of 0 would
 * not do, since it does not hide a value that is infinite or NaN. */
static void visit_page(const struct block_work *work, int64_t page, const void *next)
{
    const struct paged_cut *cut = work->cut;
    struct key_range last = places_seen(work, page, work->last_token);
    bool is_biased = tensor_is_present(call_input(work->call, 4));

    for (int64_t token = work->first_token, end; token <= work->last_token; token = end) {
        struct key_range seen = places_seen(work, page, token);
        end = 1 + (seen.begin == last.begin && seen.end == last.end ? work->last_token : token);
        if (seen.begin >= seen.end)
            continue;

        int64_t row = token_row(work, token);
        if (is_biased)
            lay_bias(work, page, row, token_row(work, end));
        work->isa->attend_page(&(struct page_visit){
            .page = page_address(work, page, work->head),
            .next = next,
            .dtype = work->call->in[1].dtype,
            .head_size = cut->head_size,
            .begin = seen.begin,
            .end = seen.end,
            .rows = token_row(work, end) - row,
            .scaled_queries = work->scratch->queries + row * cut->head_size,
            .state = sums_of(work, strand_of(cut, page), row),
            .weights = work->scratch->weights,
            .corrections = work->scratch->corrections,
            .is_biased = is_biased,
        });
    }
}

/* The first page from this one on that is in the thread's strands. */
static int64_t own_page(const struct block_work *work, int64_t page)
{
    while (strand_of(work->cut, page) < work->first_strand ||
           strand_of(work->cut, page) >= work->end_strand)
        page = ROUND_UP(page + 1, SPAN_PAGES);
    return page;
}

static void visit_pages(const struct block_work *work)
{
    const struct paged_cut *cut = work->cut;
    int64_t heads = work->call->in[1].shape.dims[CACHE_HEAD];

    /* After the last page, the thread is most likely to start on the next head. */
    for (int64_t page = own_page(work, cut->first_page), next; page <= cut->last_page;
         page = next) {
        next = own_page(work, page + 1);
        visit_page(work, page,
                   next <= cut->last_page
                       ? page_address(work, next, work->head)
                       : page_address(work, cut->first_page, MIN(work->head + 1, heads - 1)));
    }
}

/* Strands are joined in the order that they have for a sequence's first span. */
static void finish_block(const struct block_work *work)
{
    struct page_sums strands[MAX_STRANDS];
    int count = 0;
    for (int64_t i = 0; i < MAX_STRANDS; i++) {
        int64_t turns = ROUND_UP(work->cut->first_page, SPAN_PAGES * MAX_STRANDS);
        int strand = strand_of(work->cut, turns + i * SPAN_PAGES);
        if (strand < work->cut->strands)
            strands[count++] = sums_of(work, strand, 0);
    }

    for (int64_t row = 0; row < work->rows; row++) {
        struct block target = row_in(work, &work->call->out[0], row);
        struct block y = block_stage(target, work->scratch->result);
        work->isa->join_strands(y.data, y.columns, strands, count, row);
        block_copy(work->isa, target, y);
    }
}

static void attend_block(struct block_work work, int64_t block)
{
    const struct paged_cut *cut = work.cut;
    int count = work.end_strand - work.first_strand;
    struct shared_block *shared = count < cut->strands ? shared_block(cut, block) : NULL;

    work.head = block / cut->blocks_per_head;
    work.first_row = block % cut->blocks_per_head * cut->block_rows;
    work.rows = MIN(cut->block_rows, cut->rows - work.first_row);
    work.first_token = work.first_row / cut->group;
    work.last_token = (work.first_row + work.rows - 1) / cut->group;
    work.strands = shared ? shared->strands : work.scratch->strands;

    start_block(&work);
    visit_pages(&work);
    if (!shared || atomic_fetch_add(&shared->finished_strands, count) + count == cut->strands)
        finish_block(&work);
}

/* The launch */

static const struct paged_cut *cut_of(const struct share *share)
{
    const struct paged_launch *launch = share->state;
    return &launch->cuts[share->call - launch->calls];
}

static int units_per_block(const struct paged_cut *cut)
{
    return cut->shared ? cut->strands : 1;
}

static struct workload measure(const struct share *whole)
{
    const struct paged_cut *cut = cut_of(whole);
    return (struct workload){cut->blocks * units_per_block(cut),
                             .unit_cost = cut->block_cost / units_per_block(cut)};
}

static void compute(const struct share *share)
{
    const struct paged_cut *cut = cut_of(share);
    struct block_work work = {share->isa, share->call, cut, .scratch = share->scratch};
    int units = units_per_block(cut);

    for (int64_t block = share->begin / units; block * units < share->end; block++) {
        work.first_strand = (int)MAX(share->begin - block * units, 0);
        work.end_strand =
            share->end < (block + 1) * units ? (int)(share->end % units) : cut->strands;
        attend_block(work, block);
    }
}

/* Few blocks can be that large, which bounds the memory. */
static enum status split_large_blocks(struct paged_cut *cuts, size_t count, int threads,
                                      struct error *err)
{
    double cost = 0;
    for (size_t i = 0; i < count; i++)
        cost += (double)cuts[i].blocks * cuts[i].block_cost;

    for (struct paged_cut *cut = cuts; cut < cuts + count && threads > 1; cut++) {
        if (cut->strands <= 1 || cut->block_cost * BLOCKS_PER_THREAD * threads <= cost)
            continue;

        cut->shared = memory_alloc((size_t)cut->blocks * shared_block_bytes(cut));
        if (!cut->shared)
            return fail_no_memory(err);
        for (int64_t block = 0; block < cut->blocks; block++)
            atomic_init(&shared_block(cut, block)->finished_strands, 0);
    }
    return ST_OK;
}

enum status paged_attention_run(const struct isa *isa, const struct launch *launch,
                                struct error *err)
{
    struct paged_cut *cuts = malloc(launch->count * sizeof *cuts);
    if (!cuts)
        return fail_no_memory(err);
    for (size_t i = 0; i < launch->count; i++)
        cuts[i] = cut_call(&launch->calls[i]);

    enum status status =
        split_large_blocks(cuts, launch->count, stream_core_count(launch->stream), err);
    if (status == ST_OK)
        stream_run_with(&(struct driver){measure, compute}, isa, launch,
                        &(struct paged_launch){launch->calls, cuts});

    for (size_t i = 0; i < launch->count; i++)
        free(cuts[i].shared);
    free(cuts);
    return status;
}
