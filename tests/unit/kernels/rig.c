#include "tests/unit/kernels/rig.h"

#include <stdlib.h>

#include "tests/unit/kernels/gpus.h"
#include "tests/unit/kernels/judge.h"
#include "tests/unit/kernels/modelled/device.h"

/* More than a small machine has cores, and no divisor of any tile count that is a power of two. */
#define CPU_THREADS 3

/* Keeps every type aligned to its size, and no vector to its own. */
#define MISALIGNMENT_BYTES ((size_t)8)

/* Every device that the suite checks. The CPU comes first, and is alone in a cross build. */
static size_t open_devices(const char *op, struct device *devices[MAX_DEVICES])
{
    struct error err;
    ASSERT_OK(cpu_open(CPU_THREADS, &devices[0], &err));
#ifdef RIG_WITHOUT_GPUS
    (void)op;
    return 1;
#else
    devices[1] = open_modelled_cpu(op, CPU_THREADS);
    size_t count = devices[1] ? 2 : 1;

    /* GPUs are slow to open, and have no kernels for block matrices. */
    if (op && strncmp(op, "block_", strlen("block_")) == 0)
        return count;
    count += open_emulated_gpus(devices + count);
    return count + open_real_gpus(devices + count, MAX_DEVICES - count);
#endif
}

static struct rig_device with_stream(struct device *device)
{
    struct error err;
    struct rig_device result = {device, .exercised = calloc(device->kernel_count, sizeof(bool))};
    ck_assert(result.exercised);
    ASSERT_OK(device->ops->stream_create(device, &result.stream, &err));
    return result;
}

static void close_device(const struct rig_device *open)
{
    open->device->ops->stream_destroy(open->stream);
    open->device->ops->close(open->device);
    free(open->exercised);
}

void rig_init(struct rig *rig, const char *op)
{
    struct device *devices[MAX_DEVICES];
    *rig = (struct rig){.op = op, .device_count = open_devices(op, devices)};
    for (size_t i = 0; i < rig->device_count; i++)
        rig->devices[i] = with_stream(devices[i]);

    struct error err;
    ASSERT_OK(cpu_open(1, &devices[0], &err));
    rig->one_thread = with_stream(devices[0]);
}

void rig_fini(struct rig *rig)
{
    for (size_t i = 0; i < rig->device_count; i++)
        close_device(&rig->devices[i]);
    close_device(&rig->one_thread);
    arena_fini(&rig->arena);
}

/* One run of one variant on a case. */
struct trial {
    const struct rig *rig;
    const struct rig_device *on;
    const struct kernel *kernel;
    const struct call_draft *calls;
    size_t count;
    bool is_solitary; /* each call is a launch of its own, and the data is misaligned */

    struct arena arena;
    char **memory, **results; /* each block: on the device, and as it came back */
    struct fault *faults;
};

static int64_t common(int64_t a, int64_t b)
{
    return a == b ? a : DYNAMIC;
}

static void generalize(struct tensor *signature, const struct tensor *view)
{
    signature->data = NULL;
    for (int i = 0; i < view->shape.rank; i++) {
        signature->shape.dims[i] = common(signature->shape.dims[i], view->shape.dims[i]);
        signature->strides[i] = common(signature->strides[i], view->strides[i]);
    }
}

/* Bit i is set if input i is a constant, as the weights of a model are. */
static unsigned constant_inputs(const char *op)
{
    if (strcmp(op, "linear") == 0 || strcmp(op, "quantized_linear") == 0 ||
        strcmp(op, "conv") == 0 || strcmp(op, "conv_transpose") == 0)
        return 1 << 1 | 1 << 2;
    if (strcmp(op, "recurrent") == 0)
        return 1 << 1 | 1 << 2 | 1 << 3;
    return strcmp(op, "integer_matmul") == 0 ? 1 << 1 | 1 << 3 : 0;
}

/* Whatever differs between the calls is dynamic. */
static struct call_draft signature_of(const struct trial *trial)
{
    struct call_draft signature = trial->calls[0];
    for (size_t c = 0; c < trial->count; c++) {
        for (size_t i = 0; i < COUNT_OF(trial->calls->in); i++)
            if (!(constant_inputs(trial->rig->op) >> i & 1))
                generalize(&signature.in[i], &trial->calls[c].in[i]);
        for (size_t i = 0; i < COUNT_OF(trial->calls->out); i++)
            generalize(&signature.out[i], &trial->calls[c].out[i]);
    }
    return signature;
}

/* The same view of a copy of the case's blocks. */
static struct tensor relocate(const struct rig *rig, struct tensor view, char *const *copies,
                              const struct device *device)
{
    for (size_t i = 0; i < rig->block_count && tensor_is_present(&view); i++) {
        uintptr_t offset = (uintptr_t)view.data - (uintptr_t)rig->blocks[i].bytes;
        if (offset <= rig->blocks[i].size_bytes) {
            view.data = copies[i] + offset;
            view.device = device_memory(device);
            break;
        }
    }
    return view;
}

static struct call_draft relocate_call(const struct trial *trial, size_t index, char *const *copies)
{
    struct call_draft call = trial->calls[index];
    call.fault = &trial->faults[index];
    for (size_t i = 0; i < COUNT_OF(trial->calls->in); i++) {
        call.in[i] = relocate(trial->rig, call.in[i], copies, trial->on->device);
        if (trial->kernel->prepared_inputs >> i & 1)
            call.in[i].data = NULL;
    }
    for (size_t i = 0; i < COUNT_OF(trial->calls->out); i++)
        call.out[i] = relocate(trial->rig, call.out[i], copies, trial->on->device);
    return call;
}

static size_t shift_bytes(const struct trial *trial)
{
    return trial->is_solitary ? MISALIGNMENT_BYTES : 0;
}

static void upload(struct trial *trial)
{
    struct error err;
    struct device *device = trial->on->device;
    trial->memory = ARENA_NEW(&trial->arena, char *, trial->rig->block_count);
    ck_assert(trial->memory);

    void *memory;
    for (size_t i = 0; i < trial->rig->block_count; i++) {
        const struct rig_block *block = &trial->rig->blocks[i];
        size_t size_bytes = MAX(shift_bytes(trial) + block->size_bytes, 1);
        ASSERT_OK(device->ops->memory_create(device, MEMORY_DEVICE, size_bytes, &memory, &err));
        trial->memory[i] = (char *)memory + shift_bytes(trial);
        ASSERT_OK(device->ops->copy(trial->on->stream, COPY_TO_DEVICE, trial->memory[i],
                                    block->bytes, block->size_bytes, &err));
    }

    size_t fault_bytes = trial->count * sizeof(struct fault);
    ASSERT_OK(device->ops->memory_create(device, MEMORY_STAGING, fault_bytes, &memory, &err));
    trial->faults = memset(memory, 0, fault_bytes);
}

static void download(struct trial *trial)
{
    struct error err;
    const struct device_ops *ops = trial->on->device->ops;
    trial->results = ARENA_NEW(&trial->arena, char *, trial->rig->block_count);
    ck_assert(trial->results);

    for (size_t i = 0; i < trial->rig->block_count; i++) {
        size_t size_bytes = trial->rig->blocks[i].size_bytes;
        trial->results[i] = arena_alloc(&trial->arena, size_bytes);
        ASSERT_OK(ops->copy(trial->on->stream, COPY_TO_HOST, trial->results[i], trial->memory[i],
                            size_bytes, &err));
    }
    ASSERT_OK(ops->stream_wait(trial->on->stream, &err));
}

static void trial_run(struct trial *trial)
{
    struct error err;
    struct device *device = trial->on->device;
    const struct kernel *kernel = trial->kernel;
    upload(trial);

    void *state = NULL;
    struct call_draft signature = signature_of(trial);
    if (kernel->prepare)
        ASSERT_OK(kernel->prepare(device, CALL_OF(&signature), &state, &err));

    struct call_draft *drafts = ARENA_NEW(&trial->arena, struct call_draft, trial->count);
    struct call *calls = ARENA_NEW(&trial->arena, struct call, trial->count);
    ck_assert(drafts && calls);
    for (size_t i = 0; i < trial->count; i++) {
        drafts[i] = relocate_call(trial, i, trial->memory);
        calls[i] = call_of(&drafts[i]);
        ASSERT_OK(call_check(&calls[i], kernel, device, &err));
    }

    size_t step = trial->is_solitary ? 1 : trial->count;
    for (size_t i = 0; i < trial->count; i += step)
        ASSERT_OK(kernel->run(
            &(struct launch){
                .stream = trial->on->stream, .state = state, .calls = &calls[i], .count = step},
            &err));

    download(trial);
    if (kernel->release)
        kernel->release(device, state);
}

static void trial_fini(struct trial *trial)
{
    struct device *device = trial->on->device;
    for (size_t i = 0; i < trial->rig->block_count; i++)
        device->ops->memory_destroy(device, MEMORY_DEVICE, trial->memory[i] - shift_bytes(trial));
    device->ops->memory_destroy(device, MEMORY_STAGING, trial->faults);
    arena_fini(&trial->arena);
}

static struct error describe(const struct trial *trial, size_t index)
{
    const struct call_draft *call = &trial->calls[index];
    struct error who;
    error_set(&who, "%s %s on %s, call %zu of %zu:", trial->rig->op, trial->kernel->name,
              trial->on->device->name, index, trial->count);
    for (size_t i = 0; i < COUNT_OF(trial->calls->in); i++)
        if (tensor_is_present(&call->in[i]))
            error_append(&who, " %s%s", dtype_name(call->in[i].dtype),
                         shape_text(&call->in[i].shape).text);
    if (strcmp(trial->rig->op, "elementwise") == 0)
        error_append(&who, " %s", function_table[call->attrs->function].name);
    return who;
}

static void assert_same_bits_alone(const struct trial *trial)
{
    const struct rig *rig = trial->rig;
    struct trial alone = {rig,          &rig->one_thread, trial->kernel,
                          trial->calls, trial->count,     .is_solitary = true};
    trial_run(&alone);

    for (size_t i = 0; i < rig->block_count; i++)
        if (memcmp(alone.results[i], trial->results[i], rig->blocks[i].size_bytes) != 0)
            ck_abort_msg("%s: other bits when alone on one thread", describe(trial, 0).text);
    trial_fini(&alone);
}

/* Puts the outputs' elements back as they were. Whatever still differs was a stray write. */
static void assert_nothing_else_changed(const struct trial *trial)
{
    for (size_t c = 0; c < trial->count; c++) {
        struct call_draft got = relocate_call(trial, c, trial->results);
        for (size_t i = 0; i < COUNT_OF(trial->calls->out); i++)
            if (tensor_is_present(&got.out[i]))
                copy_elements(&got.out[i], &trial->calls[c].out[i]);
    }

    for (size_t i = 0; i < trial->rig->block_count; i++) {
        const struct rig_block *block = &trial->rig->blocks[i];
        if (memcmp(trial->results[i], block->bytes, block->size_bytes) != 0)
            ck_abort_msg("%s: a write outside the outputs", describe(trial, 0).text);
    }
}

/* Whether the variant accepts the case. */
static bool check_variant(struct trial trial, const struct call_draft *expected)
{
    struct call_draft signature = signature_of(&trial);
    if (trial.kernel->accepts && !trial.kernel->accepts(CALL_OF(&signature)))
        return false;

    trial_run(&trial);
    for (size_t i = 0; i < trial.count; i++) {
        struct call_draft got = relocate_call(&trial, i, trial.results);
        judge_compare(trial.rig, &got, &expected[i], describe(&trial, i).text);
    }

    if (trial.on->device->is_host && trial.kernel != reference_kernel(trial.rig->op))
        assert_same_bits_alone(&trial);
    assert_nothing_else_changed(&trial);
    trial_fini(&trial);
    return true;
}

static bool is_variant(const struct rig *rig, const struct device *device, size_t index)
{
    const struct kernel *kernel = &device->kernels[index];
    const char *prefix = rig->kernel_prefix ? rig->kernel_prefix : "";
    return strcmp(kernel->op, rig->op) == 0 && kernel_is_usable(device, kernel) &&
           strncmp(kernel->name, prefix, strlen(prefix)) == 0;
}

/* Only the host is given such a call. */
static bool widens_a_weight(const struct rig *rig, const struct call_draft *call)
{
    if (strcmp(rig->op, "linear") == 0)
        return call->in[1].dtype != call->in[0].dtype;
    return strcmp(rig->op, "gather") == 0 && call->in[0].dtype != call->out[0].dtype;
}

void rig_check(struct rig *rig, const struct call_draft *calls, size_t count)
{
    struct call_draft *expected = ARENA_NEW(&rig->arena, struct call_draft, count);
    ck_assert(expected);
    for (size_t i = 0; i < count; i++)
        expected[i] = judge_expect(rig, &calls[i]);

    struct trial trial = {rig, &rig->devices[0], reference_kernel(rig->op), calls, .count = count};
    ck_assert(check_variant(trial, expected));

    size_t device_count = widens_a_weight(rig, calls) ? 1 : rig->device_count;
    for (size_t d = 0; d < device_count; d++) {
        const struct device *device = rig->devices[d].device;
        trial.on = &rig->devices[d];
        for (size_t i = 0; i < device->kernel_count; i++) {
            trial.kernel = &device->kernels[i];
            if (is_variant(rig, device, i) && check_variant(trial, expected))
                rig->devices[d].exercised[i] = true;
        }
    }

    arena_fini(&rig->arena);
    rig->blocks = NULL;
    rig->block_count = 0;
}

void rig_assert_all_exercised(const struct rig *rig)
{
    for (size_t d = 0; d < rig->device_count; d++) {
        const struct device *device = rig->devices[d].device;
        for (size_t i = 0; i < device->kernel_count; i++)
            ck_assert_msg(!is_variant(rig, device, i) || rig->devices[d].exercised[i],
                          "no case exercises %s %s on %s", rig->op, device->kernels[i].name,
                          device->name);
    }
}
