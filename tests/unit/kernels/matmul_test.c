#include <math.h>

#include "tests/unit/kernels/rig.h"

static const union op_attrs activations[] = {
    {.product = {FN_COPY}},      {.product = {FN_RELU}}, {.product = {FN_GELU}},
    {.product = {FN_GELU_TANH}}, {.product = {FN_TANH}},
};

/* On and beside the edges of vectors, tiles and cache blocks. */
static const int64_t widths[] = {1,  3,  7,  8,  9,  15, 16, 17, 31,
                                 32, 33, 47, 48, 49, 63, 64, 65, 130};
static const int64_t depths[] = {0, 1, 2, 3, 5, 8, 16, 17, 33, 64};

/* What a product's operands share. */
struct product {
    enum dtype dtype;
    const union op_attrs *attrs;
    bool has_bias;
    enum spacing a, b, c;
};

static struct product random_product(struct rig *rig, enum dtype dtype)
{
    struct product product = {dtype, &RIG_PICK(rig, activations), .has_bias = rig_below(rig, 2)};
    if (rig_below(rig, 3) > 0) {
        product.a = rig_spacing(rig);
        product.b = rig_spacing(rig);
        product.c = rig_spacing(rig);
    }
    return product;
}

/* Scales b so that the sums land where the activations bend. */
static struct call_draft product_call(struct rig *rig, const struct product *product,
                                      struct shape a, struct shape b, struct shape c)
{
    struct call_draft call = {.attrs = product->attrs};
    double scale = 3 / sqrt((double)a.dims[a.rank - 1] + 1);
    call.in[0] = rig_input(rig, product->dtype, a, product->a, 1);
    call.in[1] = rig_input(rig, product->dtype, b, product->b, scale);
    if (product->has_bias)
        call.in[2] = rig_input(rig, product->dtype, SHAPE(c.dims[c.rank - 1]), product->b, 1);
    call.out[0] = rig_output(rig, product->dtype, c, product->c);
    return call;
}

static void check_product(struct rig *rig, const struct product *product, int64_t m, int64_t k,
                          int64_t n)
{
    struct call_draft call = product_call(rig, product, SHAPE(m, k), SHAPE(k, n), SHAPE(m, n));
    rig_check(rig, &call, 1);
}

static const char *const product_ops[] = {"matmul", "linear"};

TEST_EACH(products_are_right_at_every_tile_edge, COUNT_OF(product_ops))
{
    struct rig rig;
    rig_init(&rig, product_ops[_i]);

    for (int t = 0; t < FLOAT_TYPE_COUNT; t++) {
        for (int64_t m = 1; m <= 34; m++) {
            for (int repeat = 0; repeat < (t == 0 ? 5 : 1); repeat++) {
                struct product product = random_product(&rig, float_types[t]);
                int64_t k = RIG_PICK(&rig, depths);
                check_product(&rig, &product, m, k, RIG_PICK(&rig, widths));
            }
        }
        check_product(&rig, &(struct product){float_types[t], .attrs = activations}, 9, 1, 40);
        check_product(&rig, &(struct product){float_types[t], .attrs = activations}, 128, 256, 136);
    }

    /* The variants in bytes have a file of their own. */
    rig.bound = 0.025;
    check_product(
        &rig,
        &(struct product){DT_F32, .attrs = &(union op_attrs){.product.precision = PRECISION_INT8}},
        5, 64, 20);

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

TEST_EACH(products_are_right_across_cache_blocks, COUNT_OF(product_ops))
{
    static const int64_t sizes[][3] = {{5, 2100, 70}, {530, 20, 50},   {3, 40, 1100},
                                       {70, 515, 67}, {140, 130, 530}, {300, 770, 20},
                                       {600, 1, 300}};
    struct rig rig;
    rig_init(&rig, product_ops[_i]);

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        for (int t = 0; t < 2; t++) {
            enum dtype dtype = t == 0 ? DT_F32 : float_types[1 + i % 3];
            struct product product = random_product(&rig, dtype);
            check_product(&rig, &product, sizes[i][0], sizes[i][1], sizes[i][2]);
        }
    }
    rig_fini(&rig);
}

TEST(large_matmuls_are_right_in_every_layout)
{
    struct rig rig;
    rig_init(&rig, "matmul");

    for (int i = 0; i < 16; i++) {
        struct product product = {i < 8 ? DT_F32 : DT_F64,    &activations[i % 5],
                                  .has_bias = i % 3 == 0,     i & 1 ? TRANSPOSED : PADDED,
                                  i & 2 ? TRANSPOSED : DENSE, i & 4 ? TRANSPOSED : DENSE};
        check_product(&rig, &product, 131, i < 8 ? 129 : 20, 140);
    }
    rig_fini(&rig);
}

/* Past the size from which the CPU hands FP32 to OpenBLAS, and one of its tiles. */
TEST(the_largest_matmuls_are_right_across_tiles)
{
    struct rig rig;
    rig_init(&rig, "matmul");

    struct product product = {DT_F32, &activations[2], true, PADDED, TRANSPOSED, TRANSPOSED};
    check_product(&rig, &product, 515, 512, 517);
    rig_fini(&rig);
}

TEST_EACH(a_long_sum_of_positive_terms_stays_within_the_bound, COUNT_OF(product_ops))
{
    struct rig rig;
    rig_init(&rig, product_ops[_i]);

    const int64_t k = 100000;
    struct product product = {DT_F32, .attrs = activations};
    struct call_draft call = product_call(&rig, &product, SHAPE(2, k), SHAPE(k, 2), SHAPE(2, 2));
    for (int64_t i = 0; i < 2 * k; i++) {
        value_set(&call.in[0], i, 0.1);
        value_set(&call.in[1], i, 1);
    }

    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

TEST_EACH(matmul_broadcasts_and_mixes_shapes_in_one_launch, FLOAT_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "matmul");

    for (int repeat = 0; repeat < 8; repeat++) {
        struct product product = random_product(&rig, float_types[_i]);
        struct call_draft calls[4];
        for (int64_t i = 0; i < 4; i++) {
            int64_t m = 1 + rig_below(&rig, 20);
            int64_t k = repeat % 2 ? 1 : RIG_PICK(&rig, depths);
            int64_t n = RIG_PICK(&rig, widths);
            struct shape b = repeat < 6 ? SHAPE(i & 1 ? 3 : 1, k, n) : SHAPE(k, n);
            calls[i] = product_call(&rig, &product, SHAPE(2, i == 1 && repeat < 6 ? 1 : 3, m, k), b,
                                    SHAPE(2, 3, m, n));
        }
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_fini(&rig);
}

TEST(an_outer_product_keeps_its_precision_on_tiny_values)
{
    struct rig rig;
    rig_init(&rig, "matmul");
    rig.judges_each_value = true;

    struct call_draft call = {.attrs = &(union op_attrs){.product = {FN_TANH}}};
    call.in[0] = rig_input(&rig, DT_F32, SHAPE(2, 20, 1), DENSE, 1);
    call.in[1] = rig_input(&rig, DT_F32, SHAPE(2, 1, 1030), DENSE, 1);
    call.out[0] = rig_output(&rig, DT_F32, SHAPE(2, 20, 1030), DENSE);
    for (int i = 0; i < 40; i++)
        value_set(&call.in[0], i, ldexp(1, 8 - i));

    rig_check(&rig, &call, 1);
    rig_fini(&rig);
}

TEST_EACH(linear_takes_any_rank_and_several_calls, FLOAT_TYPE_COUNT)
{
    struct rig rig;
    rig_init(&rig, "linear");

    for (int repeat = 0; repeat < 6; repeat++) {
        struct product product = random_product(&rig, float_types[_i]);
        struct call_draft calls[3];
        calls[0] = product_call(&rig, &product, SHAPE(24), SHAPE(24, 70), SHAPE(70));
        rig_check(&rig, calls, 1);

        for (int64_t i = 0; i < 3; i++) {
            int64_t rows = 1 + rig_below(&rig, 40);
            calls[i] = product_call(&rig, &product, SHAPE(i + 1, rows, 24), SHAPE(24, 70),
                                    SHAPE(i + 1, rows, 70));
            calls[i].in[1] = calls[0].in[1];
            calls[i].in[2] = calls[0].in[2];
        }
        rig_check(&rig, calls, COUNT_OF(calls));
    }
    rig_fini(&rig);
}

static void run_rows(const struct rig_device *cpu, const struct kernel *kernel, const void *state,
                     struct call_draft call, int64_t first, int64_t rows)
{
    struct error err;
    call.in[0].data = (float *)call.in[0].data + first * call.in[0].strides[0];
    call.in[0].shape.dims[0] = rows;
    call.out[0].shape.dims[0] = rows;
    ASSERT_OK(kernel->run(
        &(struct launch){
            .stream = cpu->stream, .state = state, .calls = CALL_OF(&call), .count = 1},
        &err));
}

TEST(a_row_of_linear_has_the_same_bits_among_any_other_rows)
{
    const int64_t m = 300, k = 800, n = 100;
    struct error err;
    struct rig rig;
    rig_init(&rig, "linear");

    struct product product = {DT_F32, &activations[2], .has_bias = true};
    struct call_draft all = product_call(&rig, &product, SHAPE(m, k), SHAPE(k, n), SHAPE(m, n));
    struct call_draft some = all;
    some.out[0] = rig_output(&rig, DT_F32, SHAPE(m, n), DENSE);
    struct call_draft signature = all;
    signature.in[0].shape.dims[0] = signature.out[0].shape.dims[0] = DYNAMIC;

    struct device *cpu = rig.devices[0].device;
    for (const struct kernel *kernel = cpu->kernels; kernel < cpu->kernels + cpu->kernel_count;
         kernel++) {
        if (strcmp(kernel->op, "linear") != 0 || !kernel_is_usable(cpu, kernel))
            continue;

        void *state;
        ASSERT_OK(kernel->prepare(cpu, CALL_OF(&signature), &state, &err));
        run_rows(&rig.devices[0], kernel, state, all, 0, m);
        for (int64_t rows = 1; rows < m; rows += rows < 20 ? 1 : 67) {
            int64_t first = rig_below(&rig, m - rows);
            run_rows(&rig.devices[0], kernel, state, some, first, rows);
            ck_assert_msg(memcmp(some.out[0].data, (char *)all.out[0].data + first * n * 4,
                                 (size_t)(rows * n * 4)) == 0,
                          "%s differs on %d rows", kernel->name, (int)rows);
        }
        kernel->release(cpu, state);
    }
    rig_fini(&rig);
}
