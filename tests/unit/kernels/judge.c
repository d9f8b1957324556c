#include "tests/unit/kernels/judge.h"

#include <inttypes.h>
#include <math.h>

/* A mask's -FLT_MAX would hide every other error in a norm, so such values are judged alone. */
#define HUGE_VALUE 1e30

static const struct tolerance {
    double bound, subnormal_step;
} tolerances[DT_COUNT] = {
    [DT_F16] = {2e-3, 0x1p-24},
    [DT_BF16] = {1.5e-2, 0x1p-133},
    [DT_F32] = {1e-5, 0x1p-149},
    [DT_F64] = {1e-12, 0x1p-1074},
};

static void *address_of(const struct tensor *tensor, int64_t index)
{
    int64_t offset = tensor_offset(tensor, tensor->shape.rank, index);
    return (char *)tensor->data + offset * (int64_t)dtype_size(tensor->dtype);
}

void copy_elements(const struct tensor *to, const struct tensor *from)
{
    for (int64_t i = 0, count = shape_elements(&to->shape); i < count; i++) {
        if (to->dtype == from->dtype)
            memcpy(address_of(to, i), address_of(from, i), dtype_size(to->dtype));
        else
            value_set(to, i, value_at(from, i));
    }
}

static struct tensor widen(struct rig *rig, const struct tensor *tensor)
{
    if (!tensor_is_present(tensor))
        return *tensor;

    enum dtype dtype = dtype_is_float(tensor->dtype) ? DT_F64 : tensor->dtype;
    struct tensor wide = tensor_dense(NULL, dtype, &tensor->shape);
    wide.data = arena_alloc(&rig->arena, wide.size_bytes);
    ck_assert(wide.data);
    return wide;
}

struct call_draft judge_expect(struct rig *rig, const struct call_draft *call)
{
    struct call_draft wide = {.attrs = call->attrs,
                              .fault = ARENA_NEW(&rig->arena, struct fault, 1)};
    for (size_t i = 0; i < COUNT_OF(wide.out); i++)
        wide.out[i] = widen(rig, &call->out[i]);
    for (size_t i = 0; i < COUNT_OF(wide.in); i++) {
        wide.in[i] = widen(rig, &call->in[i]);
        if (tensor_is_present(&call->in[i]))
            copy_elements(&wide.in[i], &call->in[i]);
    }

    struct error err;
    ASSERT_OK(reference_kernel(rig->op)->run(&(struct launch){.calls = CALL_OF(&wide), .count = 1},
                                             &err));
    return wide;
}

static double round_to(enum dtype dtype, double value)
{
    double storage;
    element_store_double(&storage, dtype, 0, value);
    return element_load_double(&storage, dtype, 0);
}

/* The loops assert only on failure, since each libcheck assertion is a system call. */
static void compare_floats(const struct rig *rig, const struct tensor *got,
                           const struct tensor *expected, const char *who)
{
    struct tolerance allowed = rig->is_exact ? (struct tolerance){0} : tolerances[got->dtype];
    allowed.bound = fmax(allowed.bound, rig->bound);
    double error_squares = 0;
    double squares = 0;

    for (int64_t i = 0, count = shape_elements(&got->shape); i < count; i++) {
        double value = value_at(got, i);
        double wanted = round_to(got->dtype, ((const double *)expected->data)[i]);
        double error = fmax(fabs(value - wanted) - allowed.subnormal_step, 0);

        bool is_right = true;
        if (!isfinite(wanted) || !isfinite(value)) {
            is_right = value == wanted || (isnan(value) && isnan(wanted));
        } else if (rig->judges_each_value || fabs(wanted) > HUGE_VALUE) {
            is_right = error <= allowed.bound * fabs(wanted);
        } else {
            error_squares += error * error;
            squares += wanted * wanted;
        }
        if (!is_right)
            ck_abort_msg("%s: element %" PRId64 " is %.9g, not %.9g", who, i, value, wanted);
    }

    ck_assert_msg(sqrt(error_squares) <= allowed.bound * sqrt(squares),
                  "%s: the error is %.3g, over %.3g", who, sqrt(error_squares / squares),
                  allowed.bound);
}

static void compare_integers(const struct tensor *got, const struct tensor *expected,
                             const char *who)
{
    for (int64_t i = 0, count = shape_elements(&got->shape); i < count; i++)
        if (memcmp(address_of(got, i), address_of(expected, i), dtype_size(got->dtype)) != 0)
            ck_abort_msg("%s: element %" PRId64 " is %.17g, not %.17g", who, i, value_at(got, i),
                         value_at(expected, i));
}

void judge_compare(const struct rig *rig, const struct call_draft *got,
                   const struct call_draft *expected, const char *who)
{
    for (size_t i = 0; i < COUNT_OF(got->out); i++) {
        if (dtype_is_float(got->out[i].dtype))
            compare_floats(rig, &got->out[i], &expected->out[i], who);
        else if (tensor_is_present(&got->out[i]))
            compare_integers(&got->out[i], &expected->out[i], who);
    }

    const struct fault *fault = got->fault;
    const struct fault *wanted = expected->fault;
    ck_assert_msg(!fault->raised == !wanted->raised && fault->index == wanted->index &&
                      fault->limit == wanted->limit,
                  "%s: the fault has index %" PRId64 ", not %" PRId64, who, fault->index,
                  wanted->index);
}
