#include "kernels/selftest.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "kernels/call_draft.h"

/* Holds any one problem's operands. */
#define MEMORY_BYTES (256 * KIB)

struct test_operand {
    struct shape shape;
    enum dtype dtype; /* DT_NONE: each float type in turn */
    bool is_reversed; /* along its last axis, which no vendor's library can read */
    int counts_from;  /* if not 0, it holds consecutive integers from this one */
};

/* An operand of rank 0 is absent unless it has a type. The sizes are off the tile grids, and
 * some rows are whole vectors, so that each program and each way of loading has a problem. */
static const struct problem {
    const char *op;
    union op_attrs attrs;
    struct test_operand in[4], out[3];
} problems[] = {
#define FLOATS(rank, ...)                \
    {                                    \
        .shape = { rank, {__VA_ARGS__} } \
    }
#define TYPED(type, rank, ...)                          \
    {                                                   \
        .shape = {rank, {__VA_ARGS__}}, .dtype = (type) \
    }
#define REVERSED(rank, ...)                                 \
    {                                                       \
        .shape = {rank, {__VA_ARGS__}}, .is_reversed = true \
    }
#define COUNTING(first, rank, ...)                                              \
    {                                                                           \
        .shape = {rank, {__VA_ARGS__}}, .dtype = DT_I32, .counts_from = (first) \
    }
/* clang-format off */
#define CACHE(type) TYPED(type, 5, 7, 1, 1, 2, PAGE_TOKENS * 12)
#define PAGED(type)                                                                              \
    {"cache_write", {0},                                                                         \
     {CACHE(type), TYPED(DT_F32, 4, 1, 3, 1, 12), TYPED(DT_F32, 4, 1, 3, 1, 12),                 \
      COUNTING(30, 2, 1, 3)},                                                                    \
     {CACHE(type)}},                                                                             \
    {"paged_attention", {.paged = {.scale = 0.5, .window = 70}},                                 \
     {TYPED(DT_F32, 4, 1, 3, 2, 12), CACHE(type), COUNTING(1, 1, 6), COUNTING(158, 2, 1, 3)},    \
     {TYPED(DT_F32, 4, 1, 3, 2, 12)}}
#define HEADS(size, queries, keys, mask, p)                                                      \
    {"attention",                                                                                \
     {.attention = {.scale = 0.5, .dropout_p = (p), .window_left = -1, .window_right = -1,       \
                    .causal = (mask)}},                                                          \
     {FLOATS(4, 1, 1, queries, size), FLOATS(4, 1, 1, keys, size), FLOATS(4, 1, 1, keys, size)}, \
     {FLOATS(4, 1, 1, queries, size)}}
    {"matmul", {.product = {FN_TANH}},
     {FLOATS(3, 2, 19, 1), FLOATS(3, 2, 1, 40)}, {FLOATS(3, 2, 19, 40)}},
    {"matmul", {.product = {FN_TANH}},
     {FLOATS(3, 2, 19, 1), FLOATS(3, 2, 1, 35)}, {FLOATS(3, 2, 19, 35)}},
    {"matmul", {.product = {FN_GELU}},
     {FLOATS(3, 2, 9, 40), FLOATS(3, 2, 40, 72), FLOATS(1, 72)}, {FLOATS(3, 2, 9, 72)}},
    {"matmul", {.product = {FN_RELU}},
     {REVERSED(2, 67, 19), FLOATS(2, 19, 5)}, {FLOATS(2, 67, 5)}},
    {"linear", {.product = {FN_COPY}},
     {FLOATS(2, 9, 40), FLOATS(2, 40, 72), FLOATS(1, 72)}, {FLOATS(2, 9, 72)}},
    {"linear", {.product = {FN_GELU}},
     {FLOATS(2, 9, 19), FLOATS(2, 19, 5), FLOATS(1, 5)}, {FLOATS(2, 9, 5)}},
    {"linear", {.product = {FN_COPY}},
     {REVERSED(2, 9, 19), FLOATS(2, 19, 5)}, {FLOATS(2, 9, 5)}},
    {"attention",
     {.attention = {.scale = 0.5, .dropout_p = 0.25, .seed = 7, .window_left = 20,
                    .window_right = -1, .causal = CAUSAL_BOTTOM_RIGHT}},
     {FLOATS(4, 1, 2, 9, 36), FLOATS(4, 1, 1, 37, 36), FLOATS(4, 1, 1, 37, 33), FLOATS(1, 37)},
     {FLOATS(4, 1, 2, 9, 33), TYPED(DT_F32, 3, 1, 2, 9), TYPED(DT_BOOL, 4, 1, 2, 9, 37)}},
    HEADS(16, 9, 70, CAUSAL_NONE, 0),
    HEADS(32, 19, 70, CAUSAL_BOTTOM_RIGHT, 0),
    HEADS(40, 9, 9, CAUSAL_TOP_LEFT, 0),
    HEADS(40, 256, 3, CAUSAL_NONE, 0),
    HEADS(72, 3, 37, CAUSAL_NONE, 0),
    HEADS(8, 3, 9, CAUSAL_NONE, 0.25),
    HEADS(40, 3, 9, CAUSAL_NONE, 0.25),
    HEADS(72, 3, 9, CAUSAL_NONE, 0.25),
    {"conv", {.conv = {{.axes = {{3, 2, 1, 1, 1}, {2, 1, 2, 0, 1}}}, 2, ACTIVATION_RELU}},
     {FLOATS(4, 2, 9, 8, 6), FLOATS(4, 3, 2, 3, 10), FLOATS(1, 10), FLOATS(4, 2, 5, 7, 10)},
     {FLOATS(4, 2, 5, 7, 10)}},
    {"conv", {.conv = {{.axes = {{3, 1, 1, 1, 1}}}, 5, ACTIVATION_CLAMP, -0.5, 0.5}},
     {FLOATS(3, 2, 9, 5), FLOATS(3, 3, 1, 5)}, {FLOATS(3, 2, 9, 5)}},
    {"conv_transpose", {.conv = {{.axes = {{3, 2, 1, 1, 0}}}, 1}},
     {FLOATS(3, 2, 9, 6), FLOATS(3, 3, 6, 5)}, {FLOATS(3, 2, 18, 5)}},
    {"pool", {.pool = {{.axes = {{3, 2, 1, 1, 1}, {2, 2, 1, 0, 0}}}, POOL_MAX}},
     {FLOATS(4, 2, 9, 8, 6)}, {FLOATS(4, 2, 5, 4, 6)}},
    {"pool", {.pool = {{.axes = {{3, 1, 1, 1, 1}}}, POOL_AVERAGE}},
     {FLOATS(3, 2, 9, 5)}, {FLOATS(3, 2, 9, 5)}},
    {"chain",
     {.chain = {{0.5}, {{FN_MUL, 0, 1}, {FN_ADD, CHAIN_RESULT, CHAIN_NUMBER},
                        {FN_TANH, CHAIN_RESULT + 1, 0}}, 3}},
     {FLOATS(2, 3, 72), FLOATS(1, 72)}, {FLOATS(2, 3, 72)}},
    {"chain",
     {.chain = {.code = {{FN_MUL, 0, 1}, {FN_MUL, 2, 3}, {FN_ADD, CHAIN_RESULT, CHAIN_RESULT + 1}}, 3}},
     {FLOATS(2, 3, 72), FLOATS(1, 72), FLOATS(2, 3, 72), FLOATS(1, 72)}, {FLOATS(2, 3, 72)}},
    {"softmax", {.axis = 0}, {FLOATS(2, 70, 3)}, {FLOATS(2, 70, 3)}},
    {"softmax", {.axis = 1}, {FLOATS(2, 3, 131)}, {FLOATS(2, 3, 131)}},
    {"softmax", {.axis = 0}, {FLOATS(1, 8200)}, {FLOATS(1, 8200)}},
    {"log_softmax", {.axis = 0}, {FLOATS(2, 70, 3)}, {FLOATS(2, 70, 3)}},
    {"layer_norm", {.norm = {1e-5}},
     {FLOATS(2, 3, 70), FLOATS(1, 70), FLOATS(1, 70), FLOATS(2, 3, 70)}, {FLOATS(2, 3, 70)}},
    {"layer_norm", {.norm = {1e-5}},
     {FLOATS(2, 3, 72), FLOATS(1, 72), FLOATS(1, 72), FLOATS(2, 3, 72)}, {FLOATS(2, 3, 72)}},
    {"rms_norm", {.norm = {1e-5}}, {FLOATS(2, 3, 107), FLOATS(1, 107)}, {FLOATS(2, 3, 107)}},
    {"rope", {.rope = {.is_interleaved = false}},
     {FLOATS(3, 3, 2, 45), TYPED(DT_F32, 2, 3, 19), TYPED(DT_F32, 2, 3, 19)}, {FLOATS(3, 3, 2, 45)}},
    {"rope", {.rope = {.is_interleaved = true}},
     {FLOATS(3, 3, 2, 45), TYPED(DT_F32, 2, 3, 19), TYPED(DT_F32, 2, 3, 19)}, {FLOATS(3, 3, 2, 45)}},
    PAGED(DT_F32),
    PAGED(DT_F16),
    {"rms_norm", {.norm = {1e-5}}, {FLOATS(2, 3, 70), FLOATS(1, 70)}, {FLOATS(2, 3, 70)}},
    {"rms_norm", {.norm = {1e-5}}, {FLOATS(2, 3, 72), FLOATS(1, 72)}, {FLOATS(2, 3, 72)}},
    {"rope", {.rope = {false}},
     {FLOATS(3, 3, 2, 40), TYPED(DT_F32, 2, 3, 16), TYPED(DT_F32, 2, 3, 16)}, {FLOATS(3, 3, 2, 40)}},
    {"rope", {.rope = {true}},
     {FLOATS(3, 3, 2, 11), TYPED(DT_F32, 2, 3, 5), TYPED(DT_F32, 2, 3, 5)}, {FLOATS(3, 3, 2, 11)}},
    {"embedding", {.norm = {1e-5}},
     {FLOATS(2, 5, 72), TYPED(DT_I64, 1, 3), FLOATS(2, 3, 72), FLOATS(2, 2, 72)}, {FLOATS(2, 3, 72)}},
    {"embedding", {0}, {FLOATS(2, 5, 70), TYPED(DT_I32, 1, 3), FLOATS(1, 70)}, {FLOATS(2, 3, 70)}},
    {"elementwise", {.function = FN_MUL}, {FLOATS(2, 3, 72), FLOATS(2, 3, 1)}, {FLOATS(2, 3, 72)}},
    {"elementwise", {.function = FN_COPY}, {FLOATS(1, 72)}, {FLOATS(2, 3, 72)}},
    {"elementwise", {.function = FN_ADD}, {FLOATS(2, 3, 70), FLOATS(1, 70)}, {FLOATS(2, 3, 70)}},
    {"elementwise", {.function = FN_COPY}, {TYPED(DT_F16, 1, 72)}, {FLOATS(1, 72)}},
    {"elementwise", {.function = FN_COPY}, {TYPED(DT_I64, 1, 70)}, {FLOATS(1, 70)}},
    {"elementwise", {.function = FN_WHERE},
     {TYPED(DT_BOOL, 1, 70), FLOATS(1, 70), FLOATS(1, 1)}, {FLOATS(1, 70)}},
    {"gather", {.axis = 0}, {FLOATS(2, 5, 72), TYPED(DT_I64, 1, 3)}, {FLOATS(2, 3, 72)}},
    {"gather_elements", {.axis = 1}, {FLOATS(2, 3, 5), TYPED(DT_I32, 2, 3, 7)}, {FLOATS(2, 3, 7)}},
    {"gather_nd", {.axis = 0}, {FLOATS(3, 5, 6, 7), TYPED(DT_I64, 2, 3, 2)}, {FLOATS(2, 3, 7)}},
    {"concat", {.axis = 1}, {FLOATS(2, 3, 5), FLOATS(2, 3, 2)}, {FLOATS(2, 3, 7)}},
    {"reduce", {.reduce = {REDUCE_MEAN, 1}}, {FLOATS(2, 70, 3)}, {FLOATS(2, 1, 3)}},
    {"reduce", {.reduce = {REDUCE_MEAN, 1}}, {FLOATS(2, 19, 24)}, {FLOATS(2, 1, 24)}},
    {"reduce", {.reduce = {REDUCE_MAX, 2}}, {FLOATS(2, 3, 72)}, {FLOATS(2, 3, 1)}},
    {"cumsum", {.cumsum = {.axis = 1}}, {FLOATS(2, 3, 7)}, {FLOATS(2, 3, 7)}},
    {"range", {0}, {{.dtype = DT_I64}, {.dtype = DT_I64}}, {TYPED(DT_I64, 1, 70)}},
    /* clang-format on */
};

static const enum dtype float_types[] = {DT_F32, DT_F16, DT_BF16};

/* The bounds on |out - reference| / |reference| that the API promises. Other types are exact. */
static const double error_bounds[DT_COUNT] = {[DT_F32] = 1e-5, [DT_F16] = 2e-3, [DT_BF16] = 1.5e-2};

/* An operand has the same offset in each of the three memories. */
struct bench {
    struct device *device;
    struct stream *stream;
    char *expected; /* the reference works here */
    char *on_device;
    char *actual; /* a copy of the device's */
    struct fault *fault;
    size_t used_bytes;
};

static struct tensor place_operand(struct bench *bench, const struct test_operand *operand,
                                   enum dtype float_type)
{
    if (operand->shape.rank == 0 && operand->dtype == DT_NONE)
        return (struct tensor){0};

    enum dtype dtype = operand->dtype == DT_NONE ? float_type : operand->dtype;
    char *data = bench->expected + bench->used_bytes;
    struct tensor tensor = tensor_dense(data, dtype, &operand->shape);
    bench->used_bytes += ROUND_UP(tensor.size_bytes, CACHE_LINE_BYTES);

    /* Floats lie in (-1, 1), and integers in [-3, 3] so that they can be indices. Outputs get
     * such values too, which shows any element that a kernel leaves out. */
    for (int64_t i = 0; i < shape_elements(&tensor.shape); i++) {
        double value = sin((double)(i * i) + (double)bench->used_bytes);
        if (!dtype_is_float(dtype))
            value = operand->counts_from ? (double)(operand->counts_from + i) : trunc(value * 3.9);
        element_store_double(data, dtype, i, value);
    }

    if (operand->is_reversed) {
        int last = tensor.shape.rank - 1;
        size_t skipped_bytes = (size_t)(tensor.shape.dims[last] - 1) * dtype_size(dtype);
        tensor.data = data + skipped_bytes;
        tensor.size_bytes -= skipped_bytes;
        tensor.strides[last] = -1;
    }
    return tensor;
}

static struct call_draft place_problem(struct bench *bench, const struct problem *problem,
                                       enum dtype float_type)
{
    bench->used_bytes = 0;
    *bench->fault = (struct fault){0};

    struct call_draft call = {.attrs = &problem->attrs, .fault = bench->fault};
    for (size_t i = 0; i < COUNT_OF(problem->in); i++)
        call.in[i] = place_operand(bench, &problem->in[i], float_type);
    for (size_t i = 0; i < COUNT_OF(problem->out); i++)
        call.out[i] = place_operand(bench, &problem->out[i], float_type);
    return call;
}

static void move_to_device(const struct bench *bench, struct tensor *tensors, int count)
{
    for (int i = 0; i < count; i++)
        if (tensor_is_present(&tensors[i])) {
            tensors[i].data = bench->on_device + ((char *)tensors[i].data - bench->expected);
            tensors[i].device = device_memory(bench->device);
        }
}

static enum status enqueue(struct bench *bench, const struct kernel *kernel, const void *state,
                           struct call_draft call, struct error *err)
{
    move_to_device(bench, call.in, COUNT_OF(call.in));
    move_to_device(bench, call.out, COUNT_OF(call.out));

    const struct device_ops *ops = bench->device->ops;
    struct stream *stream = bench->stream;
    TRY(ops->copy(stream, COPY_TO_DEVICE, bench->on_device, bench->expected, bench->used_bytes,
                  err));
    TRY(kernel->run(
        &(struct launch){.stream = stream, .state = state, .calls = CALL_OF(&call), .count = 1},
        err));
    return ops->copy(stream, COPY_TO_HOST, bench->actual, bench->on_device, bench->used_bytes, err);
}

static enum status run_on_device(struct bench *bench, const struct kernel *kernel,
                                 const struct call_draft *call, struct error *err)
{
    struct device *device = bench->device;
    void *state = NULL;
    if (kernel->prepare)
        TRY(kernel->prepare(device, CALL_OF(call), &state, err));

    enum status status = enqueue(bench, kernel, state, *call, err);
    enum status waited = device->ops->stream_wait(bench->stream, err);
    if (kernel->release)
        kernel->release(device, state);
    return waited == ST_OK ? status : waited;
}

static enum status compare(const struct bench *bench, const struct tensor *output,
                           struct error *err)
{
    const char *actual = bench->actual + ((char *)output->data - bench->expected);
    double error = 0;
    double norm = 0;
    for (int64_t i = 0; i < shape_elements(&output->shape); i++) {
        double wanted = element_load_double(output->data, output->dtype, i);
        error = hypot(error, element_load_double(actual, output->dtype, i) - wanted);
        norm = hypot(norm, wanted);
    }

    if (error <= error_bounds[output->dtype] * norm)
        return ST_OK;
    return fail(err, ST_INTERNAL, "its %s %s output has a relative error of %g, over the bound %g",
                dtype_name(output->dtype), shape_text(&output->shape).text, error / norm,
                error_bounds[output->dtype]);
}

static enum status check_call(struct bench *bench, const struct kernel *kernel,
                              const struct call_draft *call, struct error *err)
{
    TRY(run_on_device(bench, kernel, call, err));
    TRY(reference_kernel(kernel->op)
            ->run(&(struct launch){.calls = CALL_OF(call), .count = 1}, err));

    for (size_t i = 0; i < COUNT_OF(call->out); i++)
        if (tensor_is_present(&call->out[i]))
            TRY(compare(bench, &call->out[i], err));
    return ST_OK;
}

static enum status check_kernel(struct bench *bench, const struct kernel *kernel, struct error *err)
{
    bool has_run = false;
    for (size_t i = 0; i < COUNT_OF(problems); i++) {
        if (strcmp(problems[i].op, kernel->op) != 0)
            continue;

        for (size_t j = 0; j < COUNT_OF(float_types); j++) {
            struct call_draft call = place_problem(bench, &problems[i], float_types[j]);
            if (kernel->accepts && !kernel->accepts(CALL_OF(&call)))
                continue;
            TRY(check_call(bench, kernel, &call, err));
            has_run = true;
        }
    }
    return has_run ? ST_OK : fail(err, ST_INTERNAL, "the self-test has no problem that it accepts");
}

static enum status check_kernels(struct bench *bench, struct error *err)
{
    struct device *device = bench->device;
    for (size_t i = 0; i < device->kernel_count; i++) {
        const struct kernel *kernel = &device->kernels[i];
        if (!kernel_is_usable(device, kernel) || check_kernel(bench, kernel, err) == ST_OK)
            continue;

        log_warning("%s: switching off the %s kernel \"%s\": %s", device->name, kernel->op,
                    kernel->name, err->text);
        if (!device->disabled_kernels &&
            !(device->disabled_kernels = calloc(device->kernel_count, sizeof(bool))))
            return fail_no_memory(err);
        device->disabled_kernels[i] = true;

        /* Some faults, such as a wild address, take the whole device with them. */
        TRY(device->ops->stream_wait(bench->stream, err));
    }
    return ST_OK;
}

static enum status bench_init(struct bench *bench, struct error *err)
{
    struct device *device = bench->device;
    TRY(device->ops->stream_create(device, &bench->stream, err));

    void *memory;
    TRY(device->ops->memory_create(device, MEMORY_DEVICE, MEMORY_BYTES, &memory, err));
    bench->on_device = memory;

    size_t staging_bytes = 2 * MEMORY_BYTES + sizeof *bench->fault;
    TRY(device->ops->memory_create(device, MEMORY_STAGING, staging_bytes, &memory, err));
    bench->expected = memory;
    bench->actual = bench->expected + MEMORY_BYTES;
    bench->fault = (struct fault *)(bench->actual + MEMORY_BYTES);
    return ST_OK;
}

static void bench_fini(struct bench *bench)
{
    struct device *device = bench->device;
    if (bench->expected)
        device->ops->memory_destroy(device, MEMORY_STAGING, bench->expected);
    if (bench->on_device)
        device->ops->memory_destroy(device, MEMORY_DEVICE, bench->on_device);
    if (bench->stream)
        device->ops->stream_destroy(bench->stream);
}

enum status device_self_test(struct device *device, struct error *err)
{
    struct bench bench = {.device = device};
    enum status status = bench_init(&bench, err);
    if (status == ST_OK)
        status = check_kernels(&bench, err);
    bench_fini(&bench);
    return status;
}
