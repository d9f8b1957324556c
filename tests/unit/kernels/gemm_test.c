/* The kernel suite checks that products are right. These check which of them reach BLAS, and how.
 */
#include "kernels/call_draft.h"
#include "kernels/gpu/gemm.h"
#include "tests/unit/harness.h"

static _Alignas(16) float a[1], b[1], c[1], bias[2];

/* [2,3,5] @ [5,7] + [7], all stored by rows. */
static struct call_draft dense_call(void)
{
    return (struct call_draft){
        .in = {tensor_dense(a, DT_F32, &(struct shape){3, {2, 3, 5}}),
               tensor_dense(b, DT_F32, &(struct shape){2, {5, 7}}),
               tensor_dense(bias, DT_F32, &(struct shape){1, {7}})},
        .out = {tensor_dense(c, DT_F32, &(struct shape){3, {2, 3, 7}})},
    };
}

static bool lay_out(struct gemm *gemm, const struct call_draft *call)
{
    struct gpu_task task;
    task_begin_matmul(&task, CALL_OF(call));
    return gemm_from_task(gemm, &task, &task.operands[SLOT_OUT]);
}

static void assert_matrix(const struct gemm_matrix *actual, struct gemm_matrix expected)
{
    ck_assert_ptr_eq(actual->data, expected.data);
    ck_assert_int_eq(actual->rows, expected.rows);
    ck_assert_int_eq(actual->columns, expected.columns);
    ck_assert_int_eq(actual->leading, expected.leading);
    ck_assert_int_eq(actual->batch_stride, expected.batch_stride);
    ck_assert_int_eq(actual->is_transposed, expected.is_transposed);
}

TEST(a_dense_linear_is_one_product_with_its_operands_swapped)
{
    struct call_draft call = dense_call();
    struct gemm gemm;
    ck_assert(lay_out(&gemm, &call));
    ck_assert_int_eq(gemm.batch, 1);
    ck_assert_ptr_eq(gemm.bias, bias);
    assert_matrix(&gemm.a, (struct gemm_matrix){b, DT_F32, 7, 5, 7, 0, false});
    assert_matrix(&gemm.b, (struct gemm_matrix){a, DT_F32, 5, 6, 5, 0, false});
    assert_matrix(&gemm.d, (struct gemm_matrix){c, DT_F32, 7, 6, 7, 0, false});
}

TEST(an_output_by_columns_keeps_the_order_and_leaves_the_bias)
{
    struct call_draft call = dense_call();
    call.out[0].strides[1] = 1;
    call.out[0].strides[2] = 3;

    struct gemm gemm;
    ck_assert(lay_out(&gemm, &call));
    ck_assert_int_eq(gemm.batch, 2);
    ck_assert_ptr_null(gemm.bias);
    assert_matrix(&gemm.a, (struct gemm_matrix){a, DT_F32, 5, 3, 5, 15, true});
    assert_matrix(&gemm.b, (struct gemm_matrix){b, DT_F32, 7, 5, 7, 0, true});
    assert_matrix(&gemm.d, (struct gemm_matrix){c, DT_F32, 3, 7, 3, 21, false});
}

TEST(a_misaligned_bias_is_left_to_the_epilogue)
{
    struct call_draft call = dense_call();
    call.in[2].data = &bias[1];

    struct gemm gemm;
    ck_assert(lay_out(&gemm, &call));
    ck_assert_ptr_null(gemm.bias);
}

static const int64_t unfit_strides[][3] = {
    {30, 10, 2}, {15, 0, 1}, {15, -5, 1}, {-15, 5, 1}, {15, 4, 1}, {0, INT64_C(1) << 31, 1},
};

TEST_EACH(strides_that_blas_cannot_state_are_refused, sizeof unfit_strides / sizeof *unfit_strides)
{
    struct call_draft call = dense_call();
    memcpy(call.in[0].strides, unfit_strides[_i], sizeof unfit_strides[_i]);

    struct gemm gemm;
    ck_assert(!lay_out(&gemm, &call));
}
