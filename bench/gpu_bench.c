/* gpu_bench.c: times kernels and checkpoints on a GPU, for scripts/gpu-check.
 *
 *     gpu-bench DEVICE best|portable|untried CACHE_FOLDER SAMPLES
 *
 * Each line of standard input is a case, and gets a line back with a name and microseconds:
 *
 *     attention B H S D IS_CAUSAL    the kernel, and the time of one launch within a graph
 *     softmax FP16|FP32 ROWS LENGTH  the same
 *     outer B M N                    the same, for tanh(a @ b) where K is 1
 *     model FOLDER LENGTH...         "batch", the time from its first copy until the stream has
 * been waited for, and the time with the host's part too
 *
 * Each is a median of so many samples, by the host's clock. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "graph/runtime/runner.h"
#include "kernels/call_draft.h"
#include "models/binding.h"
#include "models/loading/source.h"
#include "models/text/model.h"

/* A graph repeats a kernel until it takes this long, so that launching and waiting do not count. */
#define GRAPH_US 2000
#define MOST_REPEATS 200

#define MAX_SAMPLES 1000
#define MAX_TEXTS 1024

/* Between two rounds of warming up, the device is idle for this long, and the profiler works. */
#define PROFILER_PAUSE_US 1000000

/* The elements of a random tensor repeat after so many. */
#define RANDOM_ELEMENTS ((size_t)1 << 20)

struct bench {
    struct device_set devices;
    struct device *device;
    int samples;
    char *words; /* the rest of the line */
    struct error err;

    struct stream *stream;
    void *memory[4]; /* the operands of one call */
    int memory_count;
};

#define REQUIRE(bench, call)                                       \
    do {                                                           \
        if ((call) != ST_OK) {                                     \
            fprintf(stderr, "gpu-bench: %s\n", (bench)->err.text); \
            exit(EXIT_FAILURE);                                    \
        }                                                          \
    } while (0)

static void *checked(struct bench *bench, void *memory)
{
    REQUIRE(bench, memory ? ST_OK : fail_no_memory(&bench->err));
    return memory;
}

static const char *next_word(struct bench *bench)
{
    const char *word = strsep(&bench->words, " \n");
    return word ? word : "";
}

static int64_t next_number(struct bench *bench)
{
    return strtoll(next_word(bench), NULL, 10);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double median_us(uint64_t *times_ns, int count)
{
    qsort(times_ns, (size_t)count, sizeof *times_ns, compare_times);
    uint64_t middle_ns = times_ns[count / 2];
    return (double)middle_ns / NS_PER_US;
}

static uint32_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

/* Kernels */

/* On the device, spread over [-2, 2): a GPU runs faster on zeros. */
static struct tensor random_tensor(struct bench *bench, enum dtype dtype, struct shape shape)
{
    const struct device_ops *ops = bench->device->ops;
    struct tensor tensor = tensor_dense(NULL, dtype, &shape);
    tensor.device = bench->device;
    REQUIRE(bench, ops->memory_create(bench->device, MEMORY_DEVICE, tensor.size_bytes, &tensor.data,
                                      &bench->err));
    bench->memory[bench->memory_count++] = tensor.data;

    size_t part_bytes = MIN(RANDOM_ELEMENTS * dtype_size(dtype), tensor.size_bytes);
    void *part = checked(bench, malloc(part_bytes));
    uint64_t state = (uint64_t)bench->memory_count;
    for (size_t i = 0; i < part_bytes / dtype_size(dtype); i++)
        element_store_double(part, dtype, (int64_t)i, next_random(&state) * 0x1p-30 - 2);

    for (size_t at = 0; at < tensor.size_bytes; at += part_bytes)
        REQUIRE(bench, ops->copy(bench->stream, COPY_TO_DEVICE, (char *)tensor.data + at, part,
                                 MIN(part_bytes, tensor.size_bytes - at), &bench->err));
    REQUIRE(bench, ops->stream_wait(bench->stream, &bench->err));
    free(part);
    return tensor;
}

static double time_in_graph(struct bench *bench, const struct kernel *kernel,
                            const struct launch *launch, int repeats)
{
    const struct device_ops *ops = bench->device->ops;
    struct error *err = &bench->err;
    struct recording *recording;
    REQUIRE(bench, ops->replay->record_begin(bench->stream, NULL, err));
    for (int i = 0; i < repeats; i++)
        REQUIRE(bench, kernel->run(launch, err));
    REQUIRE(bench, ops->replay->record_end(bench->stream, &recording, err));

    uint64_t times_ns[MAX_SAMPLES];
    for (int i = 0; i < bench->samples; i++) {
        uint64_t start_ns = clock_now_ns();
        REQUIRE(bench, ops->replay->replay_begin(bench->stream, recording, err));
        REQUIRE(bench, ops->replay->replay_end(bench->stream, err));
        REQUIRE(bench, ops->stream_wait(bench->stream, err));
        times_ns[i] = clock_now_ns() - start_ns;
    }

    ops->replay->destroy(bench->stream, recording);
    return median_us(times_ns, bench->samples) / repeats;
}

static void report_kernel(struct bench *bench, const char *op, const struct call_draft *call)
{
    struct device *device = bench->device;
    struct error *err = &bench->err;
    const struct kernel *kernel = kernel_find(device, op, CALL_OF(call));
    REQUIRE(bench, kernel ? ST_OK : fail(err, ST_UNSUPPORTED, "no kernel takes this %s", op));

    /* Once directly, so that the stream's memory has grown. */
    struct launch launch = {.stream = bench->stream, .calls = CALL_OF(call), .count = 1};
    REQUIRE(bench, kernel->run(&launch, err));
    REQUIRE(bench, device->ops->stream_wait(bench->stream, err));

    double once_us = time_in_graph(bench, kernel, &launch, 1);
    int repeats = (int)MIN(1 + GRAPH_US / once_us, MOST_REPEATS);
    printf("%s %.3f\n", kernel->name, time_in_graph(bench, kernel, &launch, repeats));

    while (bench->memory_count > 0)
        device->ops->memory_destroy(device, MEMORY_DEVICE, bench->memory[--bench->memory_count]);
}

static void run_attention(struct bench *bench)
{
    struct shape shape = {.rank = 4};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = next_number(bench);

    union op_attrs attrs = {.attention = {.scale = 1 / sqrt((double)shape.dims[3]),
                                          .window_left = -1,
                                          .window_right = -1}};
    attrs.attention.causal = next_number(bench) ? CAUSAL_TOP_LEFT : CAUSAL_NONE;

    struct call_draft call = {.attrs = &attrs, .out = {random_tensor(bench, DT_F16, shape)}};
    for (int i = 0; i < 3; i++)
        call.in[i] = random_tensor(bench, DT_F16, shape);
    report_kernel(bench, "attention", &call);
}

static void run_softmax(struct bench *bench)
{
    enum dtype dtype = strcmp(next_word(bench), "FP32") == 0 ? DT_F32 : DT_F16;
    struct shape shape = {.rank = 2};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = next_number(bench);

    struct call_draft call = {.attrs = &(union op_attrs){.axis = 1}};
    call.in[0] = random_tensor(bench, dtype, shape);
    call.out[0] = random_tensor(bench, dtype, shape);
    report_kernel(bench, "softmax", &call);
}

static void run_outer(struct bench *bench)
{
    int64_t batch = next_number(bench);
    int64_t m = next_number(bench);
    int64_t n = next_number(bench);

    struct call_draft call = {.attrs = &(union op_attrs){.product = {.activation = FN_TANH}}};
    call.in[0] = random_tensor(bench, DT_F16, (struct shape){3, {batch, m, 1}});
    call.in[1] = random_tensor(bench, DT_F16, (struct shape){3, {batch, 1, n}});
    call.out[0] = random_tensor(bench, DT_F16, (struct shape){3, {batch, m, n}});
    report_kernel(bench, "matmul", &call);
}

/* Models */

/* Stands between the runner and the device, to see when the device's part of a batch is. */
struct spy {
    struct device_ops ops;
    struct replay_ops replay;
    const struct device_ops *real;
    uint64_t first_ns, last_ns;
};

static struct spy *spy_of(struct stream *stream)
{
    struct spy *spy = CONTAINER_OF(stream->device->ops, struct spy, ops);
    spy->first_ns = spy->first_ns ? spy->first_ns : clock_now_ns();
    return spy;
}

static enum status spy_copy(struct stream *stream, enum copy_direction direction, void *to,
                            const void *from, size_t size_bytes, struct error *err)
{
    return spy_of(stream)->real->copy(stream, direction, to, from, size_bytes, err);
}

static enum status spy_replay_end(struct stream *stream, struct error *err)
{
    return spy_of(stream)->real->replay->replay_end(stream, err);
}

/* The runner's first wait is the one that matters: after it the host unpacks the results. */
static enum status spy_wait(struct stream *stream, struct error *err)
{
    struct spy *spy = spy_of(stream);
    enum status status = spy->real->stream_wait(stream, err);
    spy->last_ns = spy->last_ns ? spy->last_ns : clock_now_ns();
    return status;
}

static void spy_on(struct spy *spy, struct device *device)
{
    *spy = (struct spy){.ops = *device->ops, .replay = *device->ops->replay, .real = device->ops};
    spy->ops.copy = spy_copy;
    spy->ops.stream_wait = spy_wait;
    spy->ops.replay = &spy->replay;
    spy->replay.replay_end = spy_replay_end;
    device->ops = &spy->ops;
}

/* A text of random tokens for each length that is left on the line. */
static void bind_texts(struct bench *bench, struct model *model, struct arena *arena,
                       struct binding *binding)
{
    struct request *request = checked(bench, ARENA_NEW(arena, struct request, 1));
    struct id_list *lists = checked(bench, ARENA_NEW(arena, struct id_list, MAX_TEXTS));
    request->id_lists = lists;

    uint64_t state = 1;
    for (size_t length;
         request->id_list_count < MAX_TEXTS && (length = (size_t)next_number(bench));) {
        int64_t *ids = checked(bench, ARENA_NEW(arena, int64_t, length));
        for (size_t i = 0; i < length; i++)
            ids[i] =
                next_random(&state) % (int64_t)tokenizer_vocabulary_size(model->text->tokenizer);
        lists[request->id_list_count++] = (struct id_list){ids, length};
    }

    enum stop stop;
    binding_init(binding, model, request, arena);
    REQUIRE(bench, binding_proceed_alone(binding, &stop, &bench->err));
}

static void run_batch(struct bench *bench, struct runner *runner, struct piece *pieces,
                      size_t count)
{
    runner_run(runner, pieces, count);
    for (size_t i = 0; i < count; i++)
        REQUIRE(bench, pieces[i].status == ST_OK
                           ? ST_OK
                           : fail(&bench->err, ST_INTERNAL, "%s", pieces[i].error.text));
}

static void report_batch(struct bench *bench, struct piece *pieces, size_t count)
{
    struct runner *runner;
    REQUIRE(bench, runner_create(bench->device, bench->devices.host, &runner, &bench->err));
    for (int i = 0; i < 4; i++) {
        run_batch(bench, runner, pieces, count);
        if (i == 1)
            usleep(PROFILER_PAUSE_US);
    }

    struct spy spy;
    uint64_t device_ns[MAX_SAMPLES];
    uint64_t whole_ns[MAX_SAMPLES];
    spy_on(&spy, bench->device);
    for (int i = 0; i < bench->samples; i++) {
        spy.first_ns = spy.last_ns = 0;
        uint64_t start_ns = clock_now_ns();
        run_batch(bench, runner, pieces, count);
        whole_ns[i] = clock_now_ns() - start_ns;
        device_ns[i] = spy.last_ns - spy.first_ns;
    }
    bench->device->ops = spy.real;

    printf("batch %.3f %.3f\n", median_us(device_ns, bench->samples),
           median_us(whole_ns, bench->samples));
    runner_destroy(runner);
}

static void run_model(struct bench *bench)
{
    const char *folder = next_word(bench);
    struct model_config config = {.devices = &bench->devices,
                                  .limits = {16 * GIB, .workspace_bytes = 16 * GIB},
                                  .precision = PRECISION_F16};
    struct model *model;
    REQUIRE(bench, model_load(folder, folder, &config, NULL, &model, &bench->err));

    struct arena arena = {0};
    struct binding binding;
    bind_texts(bench, model, &arena, &binding);
    struct piece *pieces = checked(bench, ARENA_NEW(&arena, struct piece, binding.task_count));
    for (size_t i = 0; i < binding.task_count; i++)
        pieces[i] =
            (struct piece){.task = &binding.tasks[i], .item_count = binding.tasks[i].item_count};
    report_batch(bench, pieces, binding.task_count);

    binding_fini(&binding);
    arena_fini(&arena);
    model_destroy(model);
}

static void run_case(struct bench *bench)
{
    static const struct {
        const char *name;
        void (*run)(struct bench *bench);
    } cases[] = {{"attention", run_attention},
                 {"softmax", run_softmax},
                 {"outer", run_outer},
                 {"model", run_model}};

    const char *name = next_word(bench);
    size_t i = 0;
    while (i < COUNT_OF(cases) && strcmp(cases[i].name, name) != 0)
        i++;
    REQUIRE(bench, i < COUNT_OF(cases)
                       ? ST_OK
                       : fail(&bench->err, ST_INVALID, "no case is named '%s'", name));
    cases[i].run(bench);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    struct bench bench = {.samples = argc == 5 ? (int)strtol(argv[4], NULL, 10) : 0};
    if (bench.samples < 1 || bench.samples > MAX_SAMPLES || strcmp(argv[1], "cpu") == 0) {
        fprintf(stderr, "usage: gpu-bench GPU best|portable|untried CACHE_FOLDER SAMPLES\n");
        return EXIT_FAILURE;
    }

    struct gpu_options options = {.cache_folder = argv[3]};
    if (strcmp(argv[2], "best") != 0)
        options.kernels =
            strcmp(argv[2], "portable") == 0 ? GPU_KERNELS_PORTABLE : GPU_KERNELS_UNTRIED;
    REQUIRE(&bench, device_set_open_with(&bench.devices, (const char *[]){argv[1]}, 1, 0, &options,
                                         &bench.err));
    bench.device = bench.devices.serving[0];
    REQUIRE(&bench, bench.device->ops->stream_create(bench.device, &bench.stream, &bench.err));
    printf("%s\n", bench.device->description);
    fflush(stdout);

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        bench.words = line;
        run_case(&bench);
    }

    free(line);
    bench.device->ops->stream_destroy(bench.stream);
    device_set_close(&bench.devices);
    return EXIT_SUCCESS;
}
