/* top_k.c: a heap of the best positions so far, worst at the root, which lives in the output. */
#include <math.h>

#include "kernels/reference/reference.h"

struct heap {
    const struct top_k_attrs *attrs;
    const struct row *x, *y;
    int64_t count;
};

static bool is_smaller(const struct row *x, int64_t i, int64_t j)
{
    if (!dtype_is_float(x->dtype))
        return apply_integer(FN_LESS, x->dtype, row_load_int(x, i), row_load_int(x, j));
    return isnan(row_load(x, j)) ? !isnan(row_load(x, i)) : row_load(x, i) < row_load(x, j);
}

static bool is_better(const struct heap *heap, int64_t i, int64_t j)
{
    if (is_smaller(heap->x, i, j))
        return !heap->attrs->picks_largest;
    if (is_smaller(heap->x, j, i))
        return heap->attrs->picks_largest;
    return heap->attrs->prefers_last ? i > j : i < j;
}

/* Puts a position into the empty slot, or as far below it as it belongs. */
static void sift_down(const struct heap *heap, int64_t slot, int64_t position)
{
    for (int64_t child; (child = 2 * slot + 1) < heap->count; slot = child) {
        if (child + 1 < heap->count &&
            is_better(heap, row_load_int(heap->y, child), row_load_int(heap->y, child + 1)))
            child++;
        if (!is_better(heap, position, row_load_int(heap->y, child)))
            break;
        row_store_int(heap->y, slot, row_load_int(heap->y, child));
    }
    row_store_int(heap->y, slot, position);
}

static void pick_row(struct heap heap, int64_t size)
{
    for (int64_t i = heap.count - 1; i >= 0; i--)
        sift_down(&heap, i, i);
    for (int64_t i = heap.count; i < size; i++)
        if (is_better(&heap, i, row_load_int(heap.y, 0)))
            sift_down(&heap, 0, i);

    while (--heap.count > 0) {
        int64_t worst = row_load_int(heap.y, 0);
        sift_down(&heap, 0, row_load_int(heap.y, heap.count));
        row_store_int(heap.y, heap.count, worst);
    }
}

void reference_top_k(const struct call *call)
{
    const struct top_k_attrs *attrs = &call->attrs->top_k;
    struct tensor views[] = {call->out[0], call->in[0]};

    struct walk walk;
    for (walk_along(&walk, views, 2, attrs->axis); walk.left > 0; walk_next(&walk))
        pick_row((struct heap){attrs, &walk.row[1], &walk.row[0], walk.length},
                 call->in[0].shape.dims[attrs->axis]);
}
