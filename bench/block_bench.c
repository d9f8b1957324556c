/* block_bench.c: the products of a decoder's layers with block matrices, and nothing else.
 *
 *     block-bench THREADS MODEL TYPES ROWS...     such as: 2 360m Q8_0,Q4_0 1 16 512
 *
 * MODEL is 360m or 3b. It makes more layers than any cache holds, and prints the best of a few
 * passes over them: the weights' bytes a second, also as a share of a plain read of the same
 * memory, and multiply-adds a second. One thread is timed by its CPU time, which other load
 * disturbs less. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "kernels/blocks/matrix.h"
#include "kernels/call_draft.h"
#include "kernels/cpu/stream.h"

#define WEIGHT_BYTES (256 * MIB)
#define MAX_ROWS 512
#define MAX_WIDTH 16384
#define PRODUCTS_PER_LAYER 4

/* Many rows are bound by arithmetic, so a pass with them stops after so many multiply-adds. */
#define PASS_WORK 2e9
#define PASSES 5

static const struct decoder_shape {
    const char *name;
    int64_t sizes[PRODUCTS_PER_LAYER][2]; /* of QKV, the output, gate with up, and down */
} shapes[] = {
    {"360m", {{1600, 960}, {960, 960}, {5120, 960}, {960, 2560}}},
    {"3b", {{5120, 3072}, {3072, 3072}, {16384, 3072}, {3072, 8192}}},
};

struct block_bench {
    struct device *cpu;
    struct stream *stream;
    clockid_t clock;
    const struct decoder_shape *shape;
    uint8_t *weights;
    float *x, *y;
    size_t next_offset; /* a short pass goes on where the last one stopped */
};

static void require(bool is_fine, const char *complaint)
{
    if (!is_fine) {
        fprintf(stderr, "block-bench: %s\n", complaint);
        exit(EXIT_FAILURE);
    }
}

static double seconds(const struct block_bench *bench)
{
    struct timespec now;
    clock_gettime(bench->clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* The plain read */

#define READ_UNIT_BYTES (64 * KIB)

static struct workload measure_read(const struct share *whole)
{
    (void)whole;
    return (struct workload){WEIGHT_BYTES / READ_UNIT_BYTES, .unit_cost = READ_UNIT_BYTES};
}

/* One load brings a whole cache line. */
static void compute_read(const struct share *share)
{
    const volatile uint8_t *bytes = share->state;
    size_t end = (size_t)share->end * READ_UNIT_BYTES;
    for (size_t at = (size_t)share->begin * READ_UNIT_BYTES; at < end; at += CACHE_LINE_BYTES) {
        __builtin_prefetch((const uint8_t *)share->state + at + 4 * KIB);
        (void)bytes[at];
    }
}

static double read_bytes_per_second(const struct block_bench *bench)
{
    struct launch launch = {.stream = bench->stream, .calls = &(struct call){0}, .count = 1};
    double start = seconds(bench);
    stream_run_with(&(struct driver){measure_read, compute_read}, NULL, &launch, bench->weights);
    return WEIGHT_BYTES / (seconds(bench) - start);
}

/* The products */

static void multiply(struct block_bench *bench, const union op_attrs *attrs, int64_t rows)
{
    const struct block_matrix *matrix = &attrs->blocks;
    size_t size_bytes = block_matrix_bytes(matrix);
    if (bench->next_offset + size_bytes > WEIGHT_BYTES)
        bench->next_offset = 0;

    struct call_draft draft = {
        attrs,
        .in = {tensor_dense(bench->x, DT_F32, &(struct shape){2, {rows, matrix->columns}}),
               tensor_dense(bench->weights + bench->next_offset, DT_U8,
                            &(struct shape){1, {(int64_t)size_bytes}})},
        .out = {tensor_dense(bench->y, DT_F32, &(struct shape){2, {rows, matrix->rows}})},
    };
    bench->next_offset += ROUND_UP(size_bytes, CACHE_LINE_BYTES);

    struct error err;
    struct call call = call_of(&draft);
    struct launch launch = {.stream = bench->stream, .calls = &call, .count = 1};
    require(kernel_find(bench->cpu, "block_linear", &call)->run(&launch, &err) == ST_OK, err.text);
}

static double weights_per_second(struct block_bench *bench, enum block_type type, int64_t rows)
{
    int64_t weights = 0;
    double start = seconds(bench);
    while (block_type_bytes(type, weights) < WEIGHT_BYTES && (double)(weights * rows) < PASS_WORK)
        for (int i = 0; i < PRODUCTS_PER_LAYER; i++) {
            const int64_t *size = bench->shape->sizes[i];
            multiply(bench, &(union op_attrs){.blocks = {size[0], size[1], type, 1}}, rows);
            weights += size[0] * size[1];
        }
    return (double)weights / (seconds(bench) - start);
}

static void report(struct block_bench *bench, enum block_type type, int64_t rows)
{
    const struct block_type_info *info = &block_type_table[type];
    require(rows >= 1 && rows <= MAX_ROWS, "a batch has 1 to 512 rows");
    require(bench->shape->sizes[0][1] % info->weights == 0, "the model's rows are no whole blocks");

    double weights = 0, read_bytes = 0;
    for (int pass = 0; pass < PASSES; pass++) {
        read_bytes = fmax(read_bytes, read_bytes_per_second(bench));
        weights = fmax(weights, weights_per_second(bench, type, rows));
    }

    double bytes = weights * (double)info->size_bytes / (double)info->weights;
    printf("%-6s %3" PRId64 " rows: %5.1f GB/s, %3.0f%% of %4.1f, %5.1f G multiply-adds/s\n",
           info->name, rows, bytes / 1e9, 100 * bytes / read_bytes, read_bytes / 1e9,
           weights * (double)rows / 1e9);
}

/* Any float that these bytes make is moderate. Subnormal ones would be slow. */
static void fill_operands(struct block_bench *bench)
{
    bench->weights = memory_alloc(WEIGHT_BYTES);
    bench->x = memory_alloc(sizeof(float) * MAX_ROWS * MAX_WIDTH);
    bench->y = memory_alloc(sizeof(float) * MAX_ROWS * MAX_WIDTH);
    require(bench->weights && bench->x && bench->y, "out of memory");

    for (uint32_t i = 0; i < WEIGHT_BYTES; i++)
        bench->weights[i] = (uint8_t)(0x30 | ((i * 2654435761U) >> 24 & 0x8f));
    for (uint32_t i = 0; i < MAX_ROWS * MAX_WIDTH; i++)
        bench->x[i] = (float)((i * 2654435761U) >> 16) / 32768 - 1;
}

static enum block_type find_type(const char *name)
{
    enum block_type type = 0;
    while (type < BLOCK_TYPE_COUNT && strcmp(name, block_type_table[type].name) != 0)
        type++;
    require(type < BLOCK_TYPE_COUNT, "a type is named as in GGUF, such as Q4_K");
    return type;
}

int main(int argc, char **argv)
{
    require(argc >= 5, "usage: block-bench THREADS MODEL TYPES ROWS...");
    int threads = (int)strtol(argv[1], NULL, 10);
    struct block_bench bench = {.clock = threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (strcmp(argv[2], shapes[i].name) == 0)
            bench.shape = &shapes[i];
    require(bench.shape, "the model is 360m or 3b");

    struct error err;
    require(cpu_open(threads, &bench.cpu, &err) == ST_OK, err.text);
    require(bench.cpu->ops->stream_create(bench.cpu, &bench.stream, &err) == ST_OK, err.text);
    fill_operands(&bench);

    puts(bench.cpu->description);
    cpu_stream_hold(bench.stream);
    for (const char *name; (name = strsep(&argv[3], ","));)
        for (int i = 4; i < argc; i++)
            report(&bench, find_type(name), strtol(argv[i], NULL, 10));
    cpu_stream_release(bench.stream);

    free(bench.weights);
    free(bench.x);
    free(bench.y);
    bench.cpu->ops->stream_destroy(bench.stream);
    bench.cpu->ops->close(bench.cpu);
    return 0;
}
