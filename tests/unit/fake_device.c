#include "tests/unit/fake_device.h"

#include "base/macros.h"
#include "tests/unit/harness.h"

struct fake_stream {
    struct stream stream;
    struct {
        void *to;
        const void *from;
        size_t size_bytes;
    } copies[16];
    size_t copy_count;
};

static struct fake_device *fake_of(struct device *device)
{
    return CONTAINER_OF(device, struct fake_device, device);
}

static enum status check_call(struct device *device, struct error *err)
{
    return fake_of(device)->check_call ? fake_of(device)->check_call(err) : ST_OK;
}

static void count_allocation(struct device *device, int change)
{
    pthread_mutex_lock(&fake_of(device)->lock);
    fake_of(device)->allocations += change;
    pthread_mutex_unlock(&fake_of(device)->lock);
}

static enum status fake_memory_create(struct device *device, enum memory_kind kind,
                                      size_t size_bytes, void **out, struct error *err)
{
    (void)kind;
    TRY(check_call(device, err));
    if (fake_of(device)->is_full)
        return fail(err, ST_UNAVAILABLE, "%s: out of memory", device->name);
    if (!(*out = memory_alloc(size_bytes)))
        return fail_no_memory(err);

    memset(*out, 0xff, size_bytes);
    count_allocation(device, 1);
    return ST_OK;
}

static void fake_memory_destroy(struct device *device, enum memory_kind kind, void *memory)
{
    (void)kind;
    free(memory);
    count_allocation(device, -1);
}

static enum status fake_stream_create(struct device *device, struct stream **out, struct error *err)
{
    TRY(check_call(device, err));
    struct fake_stream *stream = calloc(1, sizeof *stream);
    if (!stream)
        return fail_no_memory(err);

    stream->stream.device = device;
    *out = &stream->stream;
    return ST_OK;
}

static void fake_stream_destroy(struct stream *stream)
{
    free(stream);
}

static enum status fake_stream_wait(struct stream *base, struct error *err)
{
    struct fake_stream *stream = (struct fake_stream *)base;
    for (size_t i = 0; i < stream->copy_count; i++)
        memcpy(stream->copies[i].to, stream->copies[i].from, stream->copies[i].size_bytes);
    stream->copy_count = 0;

    TRY(check_call(base->device, err));
    return base->device->is_lost ? fail(err, ST_UNAVAILABLE, "%s is lost", base->device->name)
                                 : ST_OK;
}

static enum status fake_copy(struct stream *base, enum copy_direction direction, void *to,
                             const void *from, size_t size_bytes, struct error *err)
{
    (void)direction;
    TRY(check_call(base->device, err));
    struct fake_stream *stream = (struct fake_stream *)base;
    if (stream->copy_count == COUNT_OF(stream->copies))
        TRY(fake_stream_wait(base, err));

    stream->copies[stream->copy_count].to = to;
    stream->copies[stream->copy_count].from = from;
    stream->copies[stream->copy_count++].size_bytes = size_bytes;
    return ST_OK;
}

static enum status run_behind_gate(const char *op, const struct launch *launch, struct error *err)
{
    struct fake_device *fake = fake_of(launch->stream->device);
    TRY(check_call(&fake->device, err));

    struct fake_launch entry = {op, launch->count, 0};
    for (size_t i = 0; i < launch->count; i++)
        entry.elements += shape_elements(&launch->calls[i].out[0].shape);

    pthread_mutex_lock(&fake->lock);
    fake->waiting++;
    pthread_cond_broadcast(&fake->changed);
    while (fake->is_gated && fake->passes == 0)
        pthread_cond_wait(&fake->changed, &fake->lock);

    fake->passes -= fake->is_gated;
    fake->waiting--;
    fake->log[fake->launch_count++ % FAKE_LOG_ENTRIES] = entry;
    pthread_cond_broadcast(&fake->changed);
    pthread_mutex_unlock(&fake->lock);

    TRY(fake_stream_wait(launch->stream, err));
    return reference_kernel(op)->run(launch, err);
}

static enum status run_linear(const struct launch *launch, struct error *err)
{
    return run_behind_gate("linear", launch, err);
}

static enum status run_softmax(const struct launch *launch, struct error *err)
{
    return run_behind_gate("softmax", launch, err);
}

static enum status run_elementwise(const struct launch *launch, struct error *err)
{
    return run_behind_gate("elementwise", launch, err);
}

void fake_device_init(struct fake_device *fake, int stream_count)
{
    static const struct device_ops ops = {
        .memory_create = fake_memory_create,
        .memory_destroy = fake_memory_destroy,
        .stream_create = fake_stream_create,
        .stream_destroy = fake_stream_destroy,
        .copy = fake_copy,
        .stream_wait = fake_stream_wait,
    };
    static const struct kernel kernels[] = {
        {.op = "linear", .name = "fake", .run = run_linear},
        {.op = "softmax", .name = "fake", .run = run_softmax},
        {.op = "elementwise", .name = "fake", .run = run_elementwise},
    };

    *fake = (struct fake_device){
        .device = {.ops = &ops,
                   .name = "fake",
                   .stream_count = stream_count,
                   .batch_tokens = 1000,
                   .kernels = kernels,
                   .kernel_count = COUNT_OF(kernels)},
        .devices = {.serving = {&fake->device}, .count = 1},
    };
    pthread_mutex_init(&fake->lock, NULL);
    pthread_cond_init(&fake->changed, NULL);

    struct error err;
    ASSERT_OK(cpu_open(1, &fake->devices.host, &err));
}

void fake_device_fini(struct fake_device *fake)
{
    ck_assert_int_eq(fake->allocations, 0);
    fake->devices.host->ops->close(fake->devices.host);
}

static void set_gate(struct fake_device *fake, bool is_gated)
{
    pthread_mutex_lock(&fake->lock);
    fake->is_gated = is_gated;
    pthread_cond_broadcast(&fake->changed);
    pthread_mutex_unlock(&fake->lock);
}

void fake_close_gate(struct fake_device *fake)
{
    set_gate(fake, true);
}

void fake_open_gate(struct fake_device *fake)
{
    set_gate(fake, false);
}

void fake_await(struct fake_device *fake, int launches)
{
    pthread_mutex_lock(&fake->lock);
    while (fake->waiting < launches)
        pthread_cond_wait(&fake->changed, &fake->lock);
    pthread_mutex_unlock(&fake->lock);
}

void fake_pass(struct fake_device *fake)
{
    pthread_mutex_lock(&fake->lock);
    fake->passes++;
    pthread_cond_broadcast(&fake->changed);
    while (fake->passes > 0)
        pthread_cond_wait(&fake->changed, &fake->lock);
    pthread_mutex_unlock(&fake->lock);
}

static void fill_randomly(float *numbers, int64_t count, uint64_t seed)
{
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (float)random_signed(&seed);
}

struct value *random_constant(struct graph *graph, struct shape shape, uint64_t seed)
{
    struct blob *blob = blob_create((size_t)shape_elements(&shape) * sizeof(float));
    fill_randomly(blob->data, shape_elements(&shape), seed);

    struct value *value = graph_constant(graph, DT_F32, &shape, blob);
    blob_release(&blob);
    return value;
}

struct program *compile_graph(struct graph *graph, struct value *y,
                              const struct device_set *devices)
{
    struct error err;
    struct program *program;
    graph_output(graph, "y", y);
    ASSERT_OK(program_compile(graph, devices, &program, &err));
    return program;
}

struct task random_task(struct program *program, struct arena *arena, struct shape shape,
                        uint64_t seed)
{
    struct tensor *x = ARENA_NEW(arena, struct tensor, 1);
    *x = tensor_dense(ARENA_NEW(arena, float, (size_t)shape_elements(&shape)), DT_F32, &shape);
    fill_randomly(x->data, shape_elements(&shape), seed);

    struct error err;
    struct task task = {.inputs = x};
    ASSERT_OK(program_bind(program, (struct task_limits){GIB, .workspace_bytes = GIB}, arena, &task,
                           &err));
    return task;
}
