#include "server/check/compare.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"

/* A few dozen layers of rounding. 16-bit types round each value by 2^-11 and 2^-8 of itself. */
static const double default_tolerances[DT_COUNT] = {
    [DT_F16] = 1e-2, [DT_BF16] = 5e-2, [DT_F32] = 1e-4, [DT_F64] = 1e-9};

struct verdict {
    double scale;                      /* the largest finite value expected */
    double worst_error;                /* infinite where only one side is finite */
    int64_t worst_at, wrong, infinite; /* an index, and counts; NaNs count as infinite */
};

static double error_at(const struct tensor *got, const struct tensor *expected, int64_t at)
{
    if (!dtype_is_float(got->dtype))
        return element_load_int(got->data, got->dtype, at) !=
               element_load_int(expected->data, got->dtype, at);

    double a = element_load_double(got->data, got->dtype, at);
    double b = element_load_double(expected->data, got->dtype, at);
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

static struct verdict judge(const struct tensor *got, const struct tensor *expected,
                            double tolerance)
{
    struct verdict verdict = {0};
    int64_t count = shape_elements(&got->shape);
    for (int64_t at = 0; at < count; at++) {
        double value = element_load_double(expected->data, got->dtype, at);
        verdict.infinite += !isfinite(value);
        verdict.scale = isfinite(value) ? fmax(verdict.scale, fabs(value)) : verdict.scale;
    }

    for (int64_t at = 0; at < count; at++) {
        double error = error_at(got, expected, at);
        verdict.wrong += isinf(error) || error > tolerance * verdict.scale;
        if (error > verdict.worst_error) {
            verdict.worst_error = error;
            verdict.worst_at = at;
        }
    }
    return verdict;
}

static void print_element(const struct tensor *tensor, int64_t at)
{
    if (dtype_is_float(tensor->dtype))
        printf("%.*g", tensor->dtype == DT_F64 ? 17 : 9,
               element_load_double(tensor->data, tensor->dtype, at));
    else if (tensor->dtype == DT_U64)
        printf("%" PRIu64, (uint64_t)element_load_int(tensor->data, tensor->dtype, at));
    else
        printf("%" PRId64, element_load_int(tensor->data, tensor->dtype, at));
}

static void print_mismatch(const struct tensor *got, const struct tensor *expected,
                           const struct verdict *verdict)
{
    struct shape place = got->shape;
    for (int axis = 0; axis < place.rank; axis++)
        place.dims[axis] = verdict->worst_at / got->strides[axis] % got->shape.dims[axis];

    printf("MISMATCH in %" PRId64 " of %" PRId64 " elements: %s is ", verdict->wrong,
           shape_elements(&got->shape), shape_text(&place).text);
    print_element(got, verdict->worst_at);
    printf(", expected ");
    print_element(expected, verdict->worst_at);
}

static bool compare_strings(const struct tensor *got, const struct tensor *expected)
{
    const struct text *ours = got->data, *theirs = expected->data;
    int64_t count = shape_elements(&got->shape), wrong = 0;
    for (int64_t at = 0; at < count; at++)
        wrong += !texts_equal(ours[at], theirs[at]);

    if (wrong > 0)
        printf("MISMATCH in %" PRId64 " of %" PRId64 " elements\n", wrong, count);
    else
        puts("ok, equal");
    return wrong == 0;
}

bool compare_output(const char *name, const struct tensor *got, const struct tensor *expected,
                    double tolerance)
{
    printf("  %s %s: ", name, shape_text(&got->shape).text);
    if (got->dtype != expected->dtype || !shape_equal(&got->shape, &expected->shape)) {
        printf("MISMATCH: it is %s %s, expected %s %s\n", dtype_name(got->dtype),
               shape_text(&got->shape).text, dtype_name(expected->dtype),
               shape_text(&expected->shape).text);
        return false;
    }

    if (got->dtype == DT_BYTES)
        return compare_strings(got, expected);
    if (tolerance < 0 || !dtype_is_float(got->dtype))
        tolerance = default_tolerances[got->dtype];
    struct verdict verdict = judge(got, expected, tolerance);

    if (verdict.wrong > 0)
        print_mismatch(got, expected, &verdict);
    else
        printf(verdict.worst_error > 0 ? "ok" : "ok, equal");
    if (dtype_is_float(got->dtype) && verdict.worst_error > 0)
        printf(", off by %.1e of the largest value (tolerance %g)",
               verdict.scale > 0 ? verdict.worst_error / verdict.scale : INFINITY, tolerance);
    if (verdict.infinite > 0)
        printf("; %" PRId64 " expected values are NaN or infinite", verdict.infinite);
    putchar('\n');
    return verdict.wrong == 0;
}
