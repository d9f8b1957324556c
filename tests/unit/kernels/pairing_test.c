/* Weights that are large enough to be paired, with the data that pairing finds hardest. The rig
 * holds every kernel of `linear` to the same bound on them. */
#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/gemm.h"
#include "tests/unit/kernels/rig.h"

#define K 384
#define N 144

static const union op_attrs plain = {.product = {FN_COPY}};

/* Any x86 processor can pair, also where that is no faster. */
static void open_rig(struct rig *rig)
{
    setenv("TENSORD_CPU_PAIRS", "1", 1);
    rig_init(rig, "linear");
}

static struct call_draft linear_call(struct rig *rig, int64_t m, int64_t k, int64_t n)
{
    return (struct call_draft){&plain,
                               .in = {rig_input(rig, DT_F32, SHAPE(m, k), DENSE, 1),
                                      rig_input(rig, DT_F32, SHAPE(k, n), DENSE, 0.1)},
                               .out = {rig_output(rig, DT_F32, SHAPE(m, n), DENSE)}};
}

static void scale_element(const struct tensor *tensor, int64_t index, double factor)
{
    value_set(tensor, index, value_at(tensor, index) * factor);
}

TEST(paired_products_are_right_at_the_edges_of_tiles_panels_and_parts)
{
    static const int64_t depths[] = {128, 160, 384, 416, 800};
    static const int64_t widths[] = {128, 129, 136, 143, 144, 161, 177, 400};
    static const union op_attrs activations[] = {
        {.product = {FN_COPY}}, {.product = {FN_GELU}}, {.product = {FN_TANH}}};
    struct rig rig;
    open_rig(&rig);

    for (int64_t m = 1; m < 200; m += m < 16 ? 1 : 121) {
        int64_t k = RIG_PICK(&rig, depths);
        int64_t n = widths[m % (int64_t)COUNT_OF(widths)];
        struct call_draft call = {
            &RIG_PICK(&rig, activations),
            .in = {rig_input(&rig, DT_F32, SHAPE(m, k), PADDED, 1),
                   rig_input(&rig, DT_F32, SHAPE(k, n), rig_spacing(&rig), 0.1),
                   rig_input(&rig, DT_F32, SHAPE(n), DENSE, 1)},
            .out = {rig_output(&rig, DT_F32, SHAPE(m, n), rig_spacing(&rig))}};
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(a_row_may_have_any_size_that_a_float_can)
{
    static const double sizes[] = {0, 1e-37, 1e-25, 1e-10, 1e10, 1e25};
    struct rig rig;
    open_rig(&rig);

    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        struct call_draft call = linear_call(&rig, 2, K, N);
        for (int64_t i = 0; i < 2 * K; i++)
            scale_element(&call.in[0], i, sizes[s]);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(features_and_outputs_may_each_have_their_own_unit)
{
    struct rig rig;
    open_rig(&rig);

    struct call_draft call = linear_call(&rig, 1, K, N);
    for (int64_t k = 0; k < K; k++) {
        double unit = pow(10, (double)rig_below(&rig, 21) - 10);
        scale_element(&call.in[0], k, unit);
        for (int64_t j = 0; j < N; j++)
            scale_element(&call.in[1], k * N + j, 1 / unit);
    }
    rig_check(&rig, &call, 1);

    /* With no sign to cancel, each output can be held to the bound by itself. */
    rig.judges_each_value = true;
    call = linear_call(&rig, 1, K, N);
    for (int64_t i = 0; i < K * N; i++) {
        value_set(&call.in[0], i / N, fabs(value_at(&call.in[0], i / N)));
        value_set(&call.in[1], i, fabs(value_at(&call.in[1], i)) * pow(10, (double)(i % N % 13)));
    }
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

TEST(a_row_may_be_constant_or_have_all_its_size_in_one_pair)
{
    struct rig rig;
    open_rig(&rig);

    for (int64_t first = -1; first < K; first += first < 4 ? 1 : 189) {
        struct call_draft call = linear_call(&rig, 1, K, N);
        for (int64_t k = 0; k < K; k++)
            value_set(&call.in[0], k, first < 0 || k == first || k == first + 1 ? 1000 : 1e-3);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(a_weight_that_keeps_features_apart_keeps_the_small_ones_exact)
{
    struct rig rig;
    open_rig(&rig);
    rig.is_exact = true;

    struct call_draft call = linear_call(&rig, 3, K, K);
    for (int64_t i = 0; i < K * K; i++)
        value_set(&call.in[1], i, i / K == i % K);
    for (int64_t i = 0; i < 3 * K; i++)
        scale_element(&call.in[0], i, pow(10, (double)(i % 9)));
    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

/* Compares one column of a paired product with float64. In a norm, the others would hide it. */
static void check_column(struct rig *rig, const struct call_draft *call, int64_t column)
{
    struct error err;
    const struct rig_device *cpu = &rig->devices[0];
    for (size_t i = 0; i < cpu->device->kernel_count; i++) {
        const struct kernel *kernel = &cpu->device->kernels[i];
        if (strncmp(kernel->name, "paired", 6) != 0 || !kernel_is_usable(cpu->device, kernel))
            continue;

        void *state;
        ASSERT_OK(kernel->prepare(cpu->device, CALL_OF(call), &state, &err));
        struct launch launch = {
            .stream = cpu->stream, .state = state, .calls = CALL_OF(call), .count = 1};
        ASSERT_OK(kernel->run(&launch, &err));
        kernel->release(cpu->device, state);

        double errors = 0, squares = 0;
        for (int64_t row = 0; row < call->in[0].shape.dims[0]; row++) {
            double sum = 0;
            for (int64_t k = 0; k < K; k++)
                sum += value_at(&call->in[0], row * K + k) * value_at(&call->in[1], k * N + column);
            errors += pow(value_at(&call->out[0], row * N + column) - sum, 2);
            squares += sum * sum;
        }
        ck_assert_msg(sqrt(errors / squares) < 1e-6, "%s errs by %.3g", kernel->name,
                      sqrt(errors / squares));
    }
}

TEST(an_output_that_is_pruned_of_a_huge_feature_does_not_feel_it)
{
    struct rig rig;
    open_rig(&rig);

    struct call_draft call = linear_call(&rig, 16, K, N);
    for (int64_t j = 0; j < N; j += 2)
        value_set(&call.in[1], 5 * N + j, 0);
    for (int64_t row = 0; row < 16; row++)
        scale_element(&call.in[0], row * K + 5, 1e6);
    check_column(&rig, &call, 0);
    rig_fini(&rig);
}

TEST(a_stray_zero_keeps_a_huge_feature_from_its_output)
{
    static const double sizes[] = {1e5, 1e12, 1e30};
    struct rig rig;
    open_rig(&rig);

    struct call_draft call = linear_call(&rig, 15, K, N);
    value_set(&call.in[1], 5 * N + 2, 0);
    for (int64_t row = 0; row < 15; row++)
        value_set(&call.in[0], row * K + 5, sizes[row % 3]);
    check_column(&rig, &call, 2);
    rig_fini(&rig);
}

TEST(rows_that_are_not_finite_give_what_plain_sums_give)
{
    static const double poisons[] = {INFINITY, -INFINITY, NAN};
    static const int64_t widths[] = {128, 139, 400};
    struct rig rig;
    open_rig(&rig);

    for (int64_t m = 1; m < 200; m += m < 9 ? 2 : 131) {
        int64_t k = m % 4 == 1 ? 800 : 128, n = RIG_PICK(&rig, widths);
        struct call_draft call = linear_call(&rig, m, k, n);
        call.in[2] = rig_input(&rig, DT_F32, SHAPE(n), DENSE, 1);
        call.out[0] = rig_output(&rig, DT_F32, SHAPE(m, n), rig_spacing(&rig));
        for (int64_t row = 0; row < m; row += rig_below(&rig, 4))
            value_set(&call.in[0], row * k + rig_below(&rig, k), RIG_PICK(&rig, poisons));
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}

TEST(one_huge_output_does_not_cost_the_others_their_accuracy)
{
    struct rig rig;
    open_rig(&rig);

    struct call_draft call = linear_call(&rig, 16, K, N);
    for (int64_t k = 0; k < K; k++)
        scale_element(&call.in[1], k * N + 3, 1e6);
    for (int64_t column = 0; column < 8; column++)
        check_column(&rig, &call, column);
    rig_fini(&rig);
}

static bool is_paired(struct rig *rig, const struct isa *isa, const struct tensor *weight)
{
    struct block rows = block_of_tensor(weight, 0), packed = rows;
    packed.data = arena_alloc(&rig->arena, gemm_packed_bytes(&rows));
    void *memory = arena_alloc(&rig->arena, pairing_bytes(isa, &rows));
    ck_assert(packed.data && memory);
    gemm_pack(isa, &packed, 0, rows);
    return pairing_init(&(struct pairing){0}, isa, &packed, memory);
}

TEST(a_dense_weight_is_paired_in_spite_of_zeros_but_not_with_equal_columns)
{
    static const double factors[] = {1, -1, 4};
    struct rig rig;
    open_rig(&rig);
    const struct isa *isa = cpu_isa(rig.devices[0].device);
    if (!isa->stage_pairs) {
        harness_skip("%s has no paired product", isa->name);
        rig_fini(&rig);
        return;
    }

    /* Dead features, two dead outputs, and a stray zero. */
    struct tensor weight = linear_call(&rig, 1, K, N).in[1];
    for (int64_t i = 0; i < K * N; i++)
        scale_element(&weight, i, i / N % 16 != 7 && i % N != 9 && i % N != 70 && i != 1000);
    ck_assert(is_paired(&rig, isa, &weight));

    for (size_t f = 0; f < COUNT_OF(factors); f++) {
        for (int64_t k = 0; k < K; k++)
            value_set(&weight, k * N + N - 1, factors[f] * value_at(&weight, k * N + 3));
        ck_assert(!is_paired(&rig, isa, &weight));
    }
    rig_fini(&rig);
}

TEST(dead_features_and_outputs_and_a_nan_spoil_nothing_else)
{
    struct rig rig;
    open_rig(&rig);

    for (int in_weight = 0; in_weight < 2; in_weight++) {
        struct call_draft call = linear_call(&rig, 4, K, N);
        for (int64_t i = 0; i < K * N; i++)
            scale_element(&call.in[1], i, i / N != 7 && i % N != 9);
        value_set(&call.in[0], 7, 1e30);
        value_set(&call.in[in_weight], K + 1, NAN);
        rig_check(&rig, &call, 1);
    }
    rig_fini(&rig);
}
