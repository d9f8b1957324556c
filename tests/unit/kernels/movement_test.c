#include "tests/unit/kernels/rig.h"

TEST(concat_joins_any_number_of_inputs_even_empty_ones)
{
    struct rig rig;
    rig_init(&rig, "concat");
    rig.is_exact = true;

    for (enum dtype dtype = DT_NONE + 1; dtype < DT_COUNT; dtype++) {
        for (int i = 0; i < 9; i++) {
            union op_attrs attrs = {.axis = i % 3};
            struct call_draft call = {.attrs = &attrs};
            struct shape shape = SHAPE(2, 3, 17);
            int64_t total = 0;
            for (int part = 0; part < 2 + i / 3 * 3; part++) {
                shape.dims[attrs.axis] = rig_below(&rig, 4) + (part == 1);
                total += shape.dims[attrs.axis];
                call.in[part] = rig_input(&rig, dtype, shape, rig_spacing(&rig), 1);
            }

            shape.dims[attrs.axis] = total;
            call.out[0] = rig_output(&rig, dtype, shape, rig_spacing(&rig));
            rig_check(&rig, &call, 1);
        }
    }

    /* Enough tiles in each input that the threads' shares start within them. */
    struct call_draft large = {.attrs = &(union op_attrs){.axis = 1}};
    for (int part = 0; part < 3; part++)
        large.in[part] = rig_input(&rig, DT_F32, SHAPE(300, 99 + part), (enum spacing)part, 1);
    large.out[0] = rig_output(&rig, DT_F32, SHAPE(300, 300), DENSE);
    rig_check(&rig, &large, 1);

    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}

/* The data is [4,5,6] or [9,384], so every index in [-4, 4) is in range. */
static const struct gather_case {
    const char *op;
    union op_attrs attrs;
    struct shape data, indices, y;
} gather_cases[] = {
    {"gather", {.axis = 0}, {2, {9, 384}}, {2, {2, 7}}, {3, {2, 7, 384}}},
    {"gather", {.axis = 1}, {3, {4, 5, 6}}, {0}, {2, {4, 6}}},
    {"gather", {.axis = 1}, {3, {4, 5, 6}}, {2, {2, 3}}, {4, {4, 2, 3, 6}}},
    {"gather", {.axis = 2}, {3, {4, 5, 6}}, {1, {9}}, {3, {4, 5, 9}}},
    {"gather_elements", {.axis = 0}, {3, {4, 5, 6}}, {3, {7, 5, 6}}, {3, {7, 5, 6}}},
    {"gather_elements", {.axis = 2}, {3, {4, 5, 6}}, {3, {3, 2, 9}}, {3, {3, 2, 9}}},
    {"gather_nd", {.axis = 0}, {3, {4, 5, 6}}, {3, {2, 7, 3}}, {2, {2, 7}}},
    {"gather_nd", {.axis = 0}, {3, {4, 5, 6}}, {1, {1}}, {2, {5, 6}}},
    {"gather_nd", {.axis = 1}, {3, {4, 5, 6}}, {3, {4, 3, 1}}, {3, {4, 3, 6}}},
};

static struct call_draft gather_call(struct rig *rig, const struct gather_case *shapes,
                                     enum dtype dtype, enum dtype index_type, bool is_dense)
{
    struct call_draft call = {.attrs = &shapes->attrs};
    call.in[0] = rig_input(rig, dtype, shapes->data, is_dense ? DENSE : rig_spacing(rig), 1);
    call.in[1] =
        rig_input(rig, index_type, shapes->indices, is_dense ? DENSE : rig_spacing(rig), 0);
    call.out[0] = rig_output(rig, dtype, shapes->y, is_dense ? DENSE : rig_spacing(rig));
    for (int64_t i = 0; i < shape_elements(&shapes->indices); i++)
        value_set(&call.in[1], i, (double)rig_below(rig, 8) - 4);
    return call;
}

static const char *const gather_ops[] = {"gather", "gather_elements", "gather_nd"};

/* Rows and columns of a 16-bit table, as FP32. The last index is out of range. */
static void check_widening_gathers(struct rig *rig)
{
    for (int i = 0; i < 4 * SPACING_COUNT; i++) {
        union op_attrs attrs = {.axis = i % 2};
        enum spacing spacing = (enum spacing)(i / 4);
        struct call_draft call = {
            &attrs,
            .in = {rig_input(rig, i / 2 % 2 ? DT_F16 : DT_BF16, SHAPE(37, 37), spacing, 1),
                   rig_input(rig, DT_I64, SHAPE(5), DENSE, 0)},
            .out = {rig_output(rig, DT_F32, attrs.axis ? SHAPE(37, 5) : SHAPE(5, 37), spacing)}};
        for (int64_t at = 0; at < 5; at++)
            value_set(&call.in[1], at, (double)(at * 11 - 7));
        rig_check(rig, &call, 1);
    }
}

TEST_EACH(a_bad_index_faults_its_own_call_and_no_other, COUNT_OF(gather_ops))
{
    static const double bad_indices[] = {9, -10, 0x1p31 - 1, -0x1p31};
    struct rig rig;
    rig_init(&rig, gather_ops[_i]);
    rig.is_exact = true;

    for (size_t i = 0; i < COUNT_OF(gather_cases); i++) {
        if (strcmp(gather_cases[i].op, rig.op) != 0)
            continue;

        for (enum dtype dtype = DT_NONE + 1; dtype < DT_COUNT; dtype++) {
            enum dtype index_type = rig_below(&rig, 2) ? DT_I32 : DT_I64;
            struct call_draft calls[3];
            for (size_t c = 0; c < COUNT_OF(calls); c++)
                calls[c] = gather_call(&rig, &gather_cases[i], dtype, index_type, false);

            int64_t place = rig_below(&rig, shape_elements(&gather_cases[i].indices));
            double scale = index_type == DT_I64 && dtype % 2 ? 0x1p32 : 1;
            value_set(&calls[1].in[1], place, scale * RIG_PICK(&rig, bad_indices));
            rig_check(&rig, calls, COUNT_OF(calls));

            calls[0] = gather_call(&rig, &gather_cases[i], dtype, DT_I64, true);
            rig_check(&rig, calls, 1);
        }
    }

    if (strcmp(rig.op, "gather") == 0)
        check_widening_gathers(&rig);
    rig_assert_all_exercised(&rig);
    rig_fini(&rig);
}
