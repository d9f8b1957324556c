/* kernel_bench.c: the speed of the CPU's hot kernels on one thread, for each instruction set.
 *
 *     make kernel-bench && ./kernel-bench [TEXT]
 *
 * Prints the cases whose name holds TEXT, such as "avx2 linear". Each
 * figure is the best of many runs, in the thread's own CPU time, beside the measured FMA peak. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/macros.h"
#include "base/memory.h"
#include "bench/fma_peak.h"
#include "kernels/call_draft.h"
#include "kernels/device.h"

#define SECONDS_PER_CASE 0.3
#define MAX_STEPS 32

/* MiniLM's sizes. */
#define LAYERS 6
#define WIDTH 384
#define HEADS 12

/* The steps of one case, which are timed together. */
struct plan {
    struct device *device;
    struct step {
        const struct kernel *kernel;
        void *state;
        union op_attrs attrs;
        struct call_draft call;
    } steps[MAX_STEPS];
    int step_count;

    void *buffers[4 * MAX_STEPS];
    int buffer_count;
    double flops; /* or 0, for a case that is measured in elements */
};

static void require(enum status status, const struct error *err)
{
    if (status != ST_OK) {
        fprintf(stderr, "kernel-bench: %s\n", err->text);
        exit(EXIT_FAILURE);
    }
}

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Values spread over [-scale, scale). */
static struct tensor floats(struct plan *plan, struct shape shape, float scale)
{
    struct error err;
    struct tensor tensor = tensor_dense(NULL, DT_F32, &shape);
    float *data = memory_alloc(tensor.size_bytes);
    require(data ? ST_OK : fail_no_memory(&err), &err);

    for (size_t i = 0; i < tensor.size_bytes / sizeof *data; i++)
        data[i] = scale * ((float)(uint32_t)(i * i * 2654435761U) * 0x1p-31F - 1);
    tensor.data = plan->buffers[plan->buffer_count++] = data;
    return tensor;
}

static struct tensor matrix(struct plan *plan, int64_t rows, int64_t columns)
{
    return floats(plan, (struct shape){2, {rows, columns}}, 1);
}

static struct tensor counting(struct plan *plan, struct shape shape, int64_t first)
{
    struct tensor tensor = floats(plan, shape, 1);
    tensor.dtype = DT_I32;
    for (int64_t i = 0; i < shape_elements(&shape); i++)
        element_store_int(tensor.data, DT_I32, i, first + i);
    return tensor;
}

static void add_step(struct plan *plan, const char *op, union op_attrs attrs,
                     struct call_draft call)
{
    struct error err;
    struct step *step = &plan->steps[plan->step_count++];
    *step = (struct step){.attrs = attrs, .call = call};
    step->call.attrs = &step->attrs;
    step->kernel = kernel_find(plan->device, op, CALL_OF(&step->call));
    if (step->kernel->prepare)
        require(step->kernel->prepare(plan->device, CALL_OF(&step->call), &step->state, &err),
                &err);
}

/* All of MiniLM's products, so that the weights (42 MB) come from memory as they do in the model.
 */
static void plan_linear(struct plan *plan, int64_t rows)
{
    static const struct {
        int64_t k, n;
        enum function activation;
    } layer[] = {{WIDTH, 3 * WIDTH, FN_COPY},
                 {WIDTH, WIDTH, FN_COPY},
                 {WIDTH, 4 * WIDTH, FN_GELU},
                 {4 * WIDTH, WIDTH, FN_COPY}};

    for (size_t i = 0; i < COUNT_OF(layer); i++) {
        struct call_draft call = {
            .in = {matrix(plan, rows, layer[i].k),
                   floats(plan, (struct shape){2, {layer[i].k, layer[i].n}}, 0.1F),
                   floats(plan, (struct shape){1, {layer[i].n}}, 1)},
            .out = {matrix(plan, rows, layer[i].n)}};
        for (int copy = 0; copy < LAYERS; copy++)
            add_step(plan, "linear", (union op_attrs){.product = {layer[i].activation}}, call);
        plan->flops += 2.0 * LAYERS * (double)(rows * layer[i].k * layer[i].n);
    }
}

static void plan_matmul(struct plan *plan, int64_t n)
{
    add_step(plan, "matmul", (union op_attrs){.product = {FN_COPY}},
             (struct call_draft){.in = {matrix(plan, n, n), matrix(plan, n, n)},
                                 .out = {matrix(plan, n, n)}});
    plan->flops = 2 * pow((double)n, 3);
}

/* WIDTH columns of a matrix, from `first` on, as [1,H,S,D]. */
static struct tensor heads_of(struct tensor rows, int64_t first)
{
    return (struct tensor){(float *)rows.data + first, rows.size_bytes, .dtype = DT_F32,
                           .shape = {4, {1, HEADS, rows.shape.dims[0], WIDTH / HEADS}},
                           .strides = {0, WIDTH / HEADS, rows.strides[0], 1}};
}

static void plan_attention(struct plan *plan, int64_t tokens)
{
    struct tensor fused = matrix(plan, tokens, 3 * WIDTH);
    add_step(plan, "attention",
             (union op_attrs){.attention = {.scale = 0.18, .window_left = -1, .window_right = -1}},
             (struct call_draft){.in = {heads_of(fused, 0), heads_of(fused, WIDTH),
                                        heads_of(fused, 2 * WIDTH), matrix(plan, 1, tokens)},
                                 .out = {heads_of(matrix(plan, tokens, WIDTH), 0)}});
    plan->flops = 4.0 * WIDTH * (double)(tokens * tokens);
}

/* SmolLM2-360M's heads, for the last `tokens` of so many positions. With all of its 32 layers, the
 * FP16 cache comes from memory as it does in the model. */
static void plan_paged(struct plan *plan, int64_t positions, int64_t tokens, int64_t layers)
{
    const int64_t heads = 15, key_heads = 5, size = 64, pages = positions / PAGE_TOKENS;
    struct shape shape = {5, {pages, layers, key_heads, 2, PAGE_TOKENS * size}};
    struct tensor cache = floats(plan, shape, 1);
    for (int64_t i = 0; i < shape_elements(&shape); i++)
        element_store_double(cache.data, DT_F16, i, element_load_double(cache.data, DT_F32, i));
    cache.dtype = DT_F16;

    struct shape queries = {4, {1, tokens, heads, size}};
    struct call_draft call = {
        .in = {floats(plan, queries, 1), cache, counting(plan, (struct shape){1, {pages}}, 0),
               counting(plan, (struct shape){2, {1, tokens}}, positions - tokens)},
        .out = {floats(plan, queries, 1)}};
    for (int64_t layer = 0; layer < layers; layer++)
        add_step(plan, "paged_attention", (union op_attrs){.paged = {0.125, .layer = layer}}, call);

    double keys = (double)positions - (double)(tokens - 1) / 2;
    plan->flops = 4 * keys * (double)(layers * shape_elements(&queries));
}

static void plan_paged_token(struct plan *plan, int64_t positions)
{
    plan_paged(plan, positions, 1, 32);
}

static void plan_paged_prompt(struct plan *plan, int64_t positions)
{
    plan_paged(plan, positions, PAGE_TOKENS, 1);
}

static void plan_softmax(struct plan *plan, int64_t length)
{
    add_step(plan, "softmax", (union op_attrs){.axis = 1},
             (struct call_draft){.in = {matrix(plan, 65536 / length, length)},
                                 .out = {matrix(plan, 65536 / length, length)}});
}

static void plan_layer_norm(struct plan *plan, int64_t rows)
{
    struct tensor scale = floats(plan, (struct shape){1, {WIDTH}}, 1);
    add_step(plan, "layer_norm", (union op_attrs){.norm = {1e-12}},
             (struct call_draft){
                 .in = {matrix(plan, rows, WIDTH), scale, scale, matrix(plan, rows, WIDTH)},
                 .out = {matrix(plan, rows, WIDTH)}});
}

static void plan_gelu(struct plan *plan, int64_t rows)
{
    add_step(
        plan, "elementwise", (union op_attrs){.function = FN_GELU},
        (struct call_draft){.in = {matrix(plan, rows, WIDTH)}, .out = {matrix(plan, rows, WIDTH)}});
}

static void plan_outer_tanh(struct plan *plan, int64_t n)
{
    add_step(plan, "matmul", (union op_attrs){.product = {FN_TANH}},
             (struct call_draft){.in = {matrix(plan, n, 1), matrix(plan, 1, n)},
                                 .out = {matrix(plan, n, n)}});
}

static const struct bench_case {
    const char *name;
    void (*fill)(struct plan *plan, int64_t size);
    int64_t sizes[6]; /* ends at a 0 */
} cases[] = {
    {"linear, MiniLM, rows", plan_linear, {1, 16, 37, 128, 1024}},
    {"matmul, square", plan_matmul, {16, 128, 500, 512, 1024}},
    {"attention, MiniLM, tokens", plan_attention, {16, 40, 128, 512}},
    {"paged, a token, positions", plan_paged_token, {256, 2048}},
    {"paged, a prompt, positions", plan_paged_prompt, {256, 2048}},
    {"softmax, row length", plan_softmax, {128, 8192}},
    {"layer_norm, rows", plan_layer_norm, {128}},
    {"gelu, rows", plan_gelu, {128}},
    {"K=1 tanh, square", plan_outer_tanh, {256}},
};

static double best_seconds(const struct plan *plan)
{
    struct error err;
    struct stream *stream;
    require(plan->device->ops->stream_create(plan->device, &stream, &err), &err);

    /* Short cases repeat between two readings of the clock, which is a system call. */
    double best = INFINITY;
    for (double end = thread_seconds() + SECONDS_PER_CASE; thread_seconds() < end;) {
        int repeats = (int)(1e-4 / best) + 1;
        double start = thread_seconds();
        for (int i = 0; i < repeats * plan->step_count; i++) {
            const struct step *step = &plan->steps[i % plan->step_count];
            require(step->kernel->run(&(struct launch){.stream = stream,
                                                       .state = step->state,
                                                       .calls = CALL_OF(&step->call),
                                                       .count = 1},
                                      &err),
                    &err);
        }
        best = fmin(best, (thread_seconds() - start) / repeats);
    }

    plan->device->ops->stream_destroy(stream);
    return best;
}

static void report(struct device *device, const char *label, const struct bench_case *bench,
                   int64_t size, double peak_flops)
{
    struct plan plan = {.device = device};
    bench->fill(&plan, size);
    double seconds = best_seconds(&plan);

    printf("%-42s %11.1f us", label, seconds * 1e6);
    if (plan.flops > 0)
        printf(" %7.1f GFLOP/s", plan.flops / seconds / 1e9);
    else
        printf(" %7.2f elements/ns",
               (double)shape_elements(&plan.steps[0].call.out[0].shape) / seconds / 1e9);
    if (plan.flops > 0 && peak_flops > 0)
        printf(" %4.0f%% of peak", 100 * plan.flops / seconds / peak_flops);
    printf("\n");

    for (int i = 0; i < plan.step_count; i++)
        if (plan.steps[i].kernel->release)
            plan.steps[i].kernel->release(device, plan.steps[i].state);
    for (int i = 0; i < plan.buffer_count; i++)
        free(plan.buffers[i]);
}

static void report_isa(const char *isa, int fma_lanes, const char *filter)
{
    struct error err;
    struct device *device;
    setenv("TENSORD_CPU_ISA", isa, 1);
    if (cpu_open(1, &device, &err) != ST_OK) {
        printf("%s: skipped: %s\n", isa, err.text);
        return;
    }

    double peak_flops = fma_peak_flops(fma_lanes);
    if (peak_flops > 0)
        printf("%s FMA peak: %.1f GFLOP/s\n", isa, peak_flops / 1e9);

    for (const struct bench_case *bench = cases; bench < cases + COUNT_OF(cases); bench++) {
        for (const int64_t *size = bench->sizes; *size > 0; size++) {
            char label[64];
            snprintf(label, sizeof label, "%s %s %d", isa, bench->name, (int)*size);
            if (strstr(label, filter))
                report(device, label, bench, *size, peak_flops);
        }
    }
    device->ops->close(device);
}

int main(int argc, char **argv)
{
    const char *filter = argc > 1 ? argv[1] : "";
    report_isa("avx512", 16, filter);
    report_isa("avx2", 8, filter);
    report_isa("neon", 4, filter);
    report_isa("portable", 0, filter);
    return EXIT_SUCCESS;
}
