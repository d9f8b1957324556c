#include "base/tensor.h"
#include "tests/unit/harness.h"

TEST(a_zero_dimension_does_not_hide_an_overflow)
{
    struct error err;
    struct shape huge = {3, {0, INT64_C(1) << 40, INT64_C(1) << 40}};
    struct shape negative = {2, {2, -1}};
    ASSERT_FAILS(shape_check(&huge, &err), ST_INVALID, "overflows");
    ASSERT_FAILS(shape_check(&negative, &err), ST_INVALID, "[2,-1] has a negative dimension");
}

TEST(a_broadcast_view_repeats_elements)
{
    struct tensor column = tensor_dense(NULL, DT_F32, &(struct shape){2, {3, 1}});
    struct tensor view = tensor_broadcast(&column, &(struct shape){3, {2, 3, 4}});

    ck_assert(tensor_is_dense(&column));
    ck_assert(!tensor_is_dense(&view));
    ck_assert_int_eq(tensor_offset(&view, 3, 23), 2);
    ck_assert_int_eq(tensor_extent(&view).end, 12);
}

TEST(a_reversed_view_reaches_backwards)
{
    struct tensor view = {.dtype = DT_F16, .shape = {2, {3, 4}}, .strides = {-4, 1}};
    ck_assert_int_eq(tensor_extent(&view).begin, -16);
    ck_assert_int_eq(tensor_extent(&view).end, 8);
}
