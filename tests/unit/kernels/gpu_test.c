/* What the kernel suite does not ask of a GPU: opening, the self-test and the ring. */
#include <stdlib.h>

#include "base/macros.h"
#include "kernels/call_draft.h"
#include "kernels/selftest.h"
#include "tests/unit/harness.h"
#include "tests/unit/kernels/gpus.h"

TEST(a_real_gpu_passes_its_self_test)
{
    struct device *gpu;
    if (open_real_gpus(&gpu, 1) == 0) {
        harness_skip("the kernel suite on a real GPU: no NVIDIA GPU opens here");
        return;
    }
    ck_assert_ptr_null(gpu->disabled_kernels);
    gpu->ops->close(gpu);
}

TEST(auto_takes_every_gpu_and_a_missing_one_is_an_error)
{
    if (!select_emulator())
        return;

    struct error err;
    struct device_set set;
    ASSERT_FAILS(device_set_open(&set, (const char *[]){"cuda:0", "cuda:2"}, 2, 1, &err),
                 ST_NOT_FOUND, "cannot open cuda:2: the number of visible NVIDIA GPUs is 2");

    ASSERT_OK(device_set_open(&set, (const char *[]){"auto"}, 1, 1, &err));
    ck_assert_uint_eq(set.count, 2);
    ck_assert_str_eq(set.serving[1]->name, "cuda:1");
    device_set_close(&set);

    setenv("CUDA_VISIBLE_DEVICES", "", true);
    ASSERT_OK(device_set_open(&set, NULL, 0, 1, &err));
    ck_assert_ptr_eq(set.serving[0], set.host);
    device_set_close(&set);
}

static const struct kernel *right_softmax;

static enum status run_without_last_element(const struct launch *launch, struct error *err)
{
    struct call_draft call = {launch->calls->attrs, .in = {launch->calls->in[0]},
                              .out = {launch->calls->out[0]}};
    call.in[0].shape.dims[0]--;
    call.out[0].shape.dims[0]--;
    return right_softmax->run(
        &(struct launch){
            .stream = launch->stream, .state = NULL, .calls = CALL_OF(&call), .count = 1},
        err);
}

static enum status run_and_fail(const struct launch *launch, struct error *err)
{
    return fail(err, ST_INTERNAL, "%s cannot launch", launch->stream->device->name);
}

TEST(a_wrong_kernel_is_switched_off_in_favour_of_the_next)
{
    struct device *gpus[2];
    if (open_emulated_gpus(gpus) == 0)
        return;

    struct call_draft signature = {.in = {{.dtype = DT_F32}}};
    right_softmax = kernel_find(gpus[0], "softmax", CALL_OF(&signature));

    /* More rows than a word has bits. */
    struct kernel kernels[70] = {
        {"softmax", "wrong", .run = run_without_last_element}, [69] = *right_softmax};
    for (int i = 1; i < 69; i++)
        kernels[i] = (struct kernel){"softmax", "failing", .run = run_and_fail};
    gpus[0]->kernels = kernels;
    gpus[0]->kernel_count = COUNT_OF(kernels);

    struct error err;
    ASSERT_OK(device_self_test(gpus[0], &err));
    ck_assert_ptr_eq(kernel_find(gpus[0], "softmax", CALL_OF(&signature)), &kernels[69]);

    gpus[0]->ops->close(gpus[0]);
    gpus[1]->ops->close(gpus[1]);
}

/* Launch after launch with no wait between them, so that the ring fills while lists are pending. */
TEST(lists_of_calls_outlive_their_launch_and_the_growth_of_the_ring)
{
    enum {
        LAUNCHES = 40,
        CALLS = 7
    };
    struct device *gpus[2];
    if (open_emulated_gpus(gpus) == 0)
        return;

    struct error err;
    struct device *gpu = gpus[0];
    struct stream *stream;
    void *memory;
    ASSERT_FAILS(gpu->ops->memory_create(gpu, MEMORY_DEVICE, SIZE_MAX / 2, &memory, &err),
                 ST_UNAVAILABLE, "cuda:0: allocating memory: out of memory");
    ASSERT_OK(gpu->ops->stream_create(gpu, &stream, &err));
    ASSERT_OK(gpu->ops->memory_create(gpu, MEMORY_STAGING, LAUNCHES * CALLS * 4, &memory, &err));

    int32_t *values = memory;
    union op_attrs negate = {.function = FN_NEG};
    for (int first = 0; first < LAUNCHES * CALLS; first += CALLS) {
        struct call_draft drafts[CALLS];
        struct call calls[CALLS];
        for (int i = 0; i < CALLS; i++) {
            values[first + i] = first + i;
            struct tensor value = tensor_dense(&values[first + i], DT_I32, &(struct shape){0});
            drafts[i] = (struct call_draft){&negate, .in = {value}, .out = {value}};
            calls[i] = call_of(&drafts[i]);
        }
        const struct kernel *kernel = kernel_find(gpu, "elementwise", calls);
        ASSERT_OK(kernel->run(
            &(struct launch){.stream = stream, .state = NULL, .calls = calls, .count = CALLS},
            &err));
    }

    ASSERT_OK(gpu->ops->stream_wait(stream, &err));
    for (int i = 0; i < LAUNCHES * CALLS; i++)
        ck_assert_int_eq(values[i], -i);

    gpu->ops->memory_destroy(gpu, MEMORY_STAGING, memory);
    gpu->ops->stream_destroy(stream);
    gpus[0]->ops->close(gpus[0]);
    gpus[1]->ops->close(gpus[1]);
}
