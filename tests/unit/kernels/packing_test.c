/* However a weight is stored and packed, an FP32 product has the bits that it has with an FP32
 * copy. */
#include <stdlib.h>

#include "tests/unit/kernels/rig.h"

#define ROWS 7

static const union op_attrs plain = {.product = {FN_COPY}};

/* Runs the kernel on a weight of its own, which has the values of the call's, in `dtype`. */
static const float *multiply(struct rig *rig, const struct kernel *kernel, struct call_draft call,
                             enum dtype dtype, bool is_in_place)
{
    struct error err;
    struct tensor given = call.in[1];
    int64_t count = shape_elements(&given.shape);
    call.in[1].dtype = dtype;
    call.in[1].data = malloc((size_t)count * dtype_size(dtype) + PACKING_SLACK_BYTES);
    ck_assert(call.in[1].data);
    for (int64_t i = 0; i < count; i++)
        value_set(&call.in[1], i, value_at(&given, i));
    call.out[0] = rig_output(rig, DT_F32, call.out[0].shape, DENSE);

    void *state;
    const struct rig_device *cpu = &rig->devices[0];
    ASSERT_OK((is_in_place ? kernel->prepare_in_place
                           : kernel->prepare)(cpu->device, CALL_OF(&call), &state, &err));
    struct launch launch = {
        .stream = cpu->stream, .state = state, .calls = CALL_OF(&call), .count = 1};
    ASSERT_OK(kernel->run(&launch, &err));
    kernel->release(cpu->device, state);
    free(call.in[1].data);
    return call.out[0].data;
}

static void check_packings(struct rig *rig, const struct call_draft *call)
{
    const struct device *cpu = rig->devices[0].device;
    size_t size_bytes = (size_t)shape_elements(&call->out[0].shape) * sizeof(float);
    int checked = 0;

    for (const struct kernel *kernel = cpu->kernels; kernel < cpu->kernels + cpu->kernel_count;
         kernel++) {
        if (!kernel->prepare_in_place || !kernel_is_usable(cpu, kernel) ||
            !kernel->accepts(CALL_OF(call)))
            continue;

        const float *expected = multiply(rig, kernel, *call, DT_F32, false);
        const float *results[] = {multiply(rig, kernel, *call, DT_F32, true),
                                  multiply(rig, kernel, *call, call->in[1].dtype, false),
                                  multiply(rig, kernel, *call, call->in[1].dtype, true)};
        for (size_t i = 0; i < COUNT_OF(results); i++, checked++)
            ck_assert_msg(memcmp(results[i], expected, size_bytes) == 0, "%s, %s, packing %zu",
                          kernel->name, shape_text(&call->in[1].shape).text, i);
    }
    ck_assert_int_gt(checked, 0);
}

TEST_EACH(a_weight_gives_the_same_bits_in_16_bits_and_packed_in_place, 4)
{
    static const int64_t sizes[][2] = {{2, 1},     {1, 50},    {3, 48},   {33, 100},
                                       {128, 144}, {416, 131}, {160, 177}};
    enum dtype dtype = _i % 2 ? DT_F16 : DT_BF16;
    struct rig rig;
    setenv("TENSORD_CPU_PAIRS", "1", 1);
    rig_init(&rig, "linear");

    for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
        int64_t k = sizes[i / 2][0], n = sizes[i / 2][1];
        struct call_draft call = {
            &plain,
            .in = {rig_input(&rig, DT_F32, SHAPE(ROWS, k), DENSE, 1),
                   rig_input(&rig, dtype, SHAPE(k, n), _i / 2 ? TRANSPOSED : DENSE, 0.1),
                   rig_input(&rig, DT_F32, SHAPE(n), DENSE, 1)},
            .out = {rig_output(&rig, DT_F32, SHAPE(ROWS, n), DENSE)}};

        /* One row cannot be paired, and in every other case nor can the weight's last column. */
        value_set(&call.in[0], 3 * k, 1e6);
        for (int64_t row = 0; i % 2 && row < k; row += 2)
            value_set(&call.in[1], row * n + n - 1, 0);

        check_packings(&rig, &call);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}
