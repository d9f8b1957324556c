/* reduce.c: reduce and cumsum, which both fold a function over elements. */
#include <math.h>

#include "kernels/reference/reference.h"

/* A running result, held in the field that suits its type. */
struct fold {
    enum function function;
    double real;
    int64_t integer;
};

static struct fold fold_start(enum reduction kind, enum dtype dtype)
{
    bool is_signed = dtype_table[dtype].kind == CLASS_SIGNED;
    int64_t largest = (int64_t)(UINT64_MAX >> (64 - 8 * dtype_size(dtype) + is_signed));

    if (kind == REDUCE_MIN)
        return (struct fold){FN_MIN, INFINITY, largest};
    if (kind == REDUCE_MAX)
        return (struct fold){FN_MAX, -INFINITY, is_signed ? -largest - 1 : 0};
    if (kind == REDUCE_PRODUCT)
        return (struct fold){FN_MUL, 1, 1};
    return (struct fold){FN_ADD, 0, 0};
}

static void fold_in(struct fold *fold, const struct row *x, int64_t i)
{
    if (dtype_is_float(x->dtype))
        fold->real = apply_real(fold->function, fold->real, row_load(x, i));
    else
        fold->integer = apply_integer(fold->function, x->dtype, fold->integer, row_load_int(x, i));
}

/* Stores the result divided by `count`. */
static void fold_store(const struct fold *fold, int64_t count, const struct row *y, int64_t i)
{
    if (dtype_is_float(y->dtype))
        row_store(y, i, fold->real / (double)count);
    else
        row_store_int(y, i, apply_integer(FN_DIV, y->dtype, fold->integer, count));
}

static void fold_in_group(struct fold *fold, struct walk *group, int64_t offset)
{
    for (walk_seek(group, 0); group->left > 0; walk_next(group)) {
        struct row x = group->row[0];
        x.offset += offset;
        for (int64_t i = 0; i < group->length; i++)
            fold_in(fold, &x, i);
    }
}

void reference_reduce(const struct call *call)
{
    const struct reduce_attrs *attrs = &call->attrs->reduce;

    /* The elements of x that make up the first of y. */
    struct tensor first = call->in[0];
    for (int i = 0; i < first.shape.rank; i++)
        if (!(attrs->axes >> i & 1))
            first.shape.dims[i] = 1;
    int64_t count = attrs->kind == REDUCE_MEAN ? shape_elements(&first.shape) : 1;

    struct walk group;
    walk_elements(&group, &first, 1);

    struct tensor views[] = {call->out[0], call->in[0]};
    struct walk walk;
    for (walk_elements(&walk, views, 2); walk.left > 0; walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            struct fold fold = fold_start(attrs->kind, first.dtype);
            fold_in_group(&fold, &group, walk.row[1].offset + i * walk.row[1].stride);
            fold_store(&fold, count, &walk.row[0], i);
        }
    }
}

void reference_cumsum(const struct call *call)
{
    const struct cumsum_attrs *attrs = &call->attrs->cumsum;
    struct tensor views[] = {call->out[0], call->in[0]};

    struct walk walk;
    for (walk_along(&walk, views, 2, attrs->axis); walk.left > 0; walk_next(&walk)) {
        struct fold sum =
            fold_start(attrs->multiplies ? REDUCE_PRODUCT : REDUCE_SUM, views[0].dtype);
        for (int64_t step = 0; step < walk.length; step++) {
            int64_t i = attrs->reverse ? walk.length - 1 - step : step;
            struct fold before = sum;
            fold_in(&sum, &walk.row[1], i);
            fold_store(attrs->exclusive ? &before : &sum, 1, &walk.row[0], i);
        }
    }
}
