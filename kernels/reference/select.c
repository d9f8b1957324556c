#include "kernels/select.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/text.h"
#include "kernels/reference/reference.h"

void reference_count_true(const struct call *call)
{
    const uint8_t *x = call->in[0].data;
    int64_t size = shape_elements(&call->in[0].shape), count = 0;
    for (int64_t i = 0; i < size; i++)
        count += x[i] != 0;
    *(int64_t *)call->out[0].data = count;
}

void reference_find_true(const struct call *call)
{
    const struct shape *shape = &call->in[0].shape;
    const uint8_t *x = call->in[0].data;
    int64_t *y = call->out[0].data;
    int64_t count = call->out[0].shape.dims[1], size = shape_elements(shape);

    for (int64_t i = 0, found = 0; i < size && found < count; i++) {
        if (!x[i])
            continue;

        int64_t rest = i;
        for (int axis = shape->rank - 1; axis > 0; axis--) {
            y[axis * count + found] = rest % shape->dims[axis];
            rest /= shape->dims[axis];
        }
        y[found++] = rest;
    }
}

/* Sorting */

static struct text text_at(const struct row *row, int64_t i)
{
    return ((const struct text *)row->array)[row->offset + i * row->stride];
}

static bool is_text_below(struct text a, struct text b)
{
    size_t shared = MIN(a.length, b.length);
    int order = shared > 0 ? memcmp(a.bytes, b.bytes, shared) : 0;
    return order != 0 ? order < 0 : a.length < b.length;
}

static bool is_below(const struct row *a, const struct row *b, int64_t i)
{
    if (a->dtype == DT_BYTES)
        return is_text_below(text_at(a, i), text_at(b, i));
    if (!dtype_is_float(a->dtype))
        return apply_integer(FN_LESS, a->dtype, row_load_int(a, i), row_load_int(b, i));
    return isnan(row_load(b, i)) ? !isnan(row_load(a, i)) : row_load(a, i) < row_load(b, i);
}

static int compare_rows(const void *first, const void *second, void *matrix)
{
    const struct tensor *x = matrix;
    int64_t i = *(const int64_t *)first, j = *(const int64_t *)second;
    struct row a = row_at(x, i * x->strides[0]), b = row_at(x, j * x->strides[0]);

    for (int64_t at = 0; at < x->shape.dims[1]; at++) {
        int order = is_below(&b, &a, at) - is_below(&a, &b, at);
        if (order != 0)
            return order;
    }
    return (i > j) - (i < j);
}

void reference_sort_rows(const struct call *call)
{
    struct tensor x = call->in[0];
    int64_t *y = call->out[0].data;
    for (int64_t i = 0; i < x.shape.dims[0]; i++)
        y[i] = i;
    qsort_r(y, (size_t)x.shape.dims[0], sizeof *y, compare_rows, &x);
}

/* Suppression. A row of the output starts as a heap of the candidates, with the best at its root.
 * The boxes that are kept go to its end, where the heap has made room. */

struct candidates {
    const float *scores;
    int32_t *heap;
    int64_t count;
};

static bool comes_first(const struct candidates *candidates, int32_t a, int32_t b)
{
    const float *scores = candidates->scores;
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
}

static void sink(const struct candidates *candidates, int64_t slot, int32_t box)
{
    int32_t *heap = candidates->heap;
    for (int64_t child; (child = 2 * slot + 1) < candidates->count; slot = child) {
        if (child + 1 < candidates->count && comes_first(candidates, heap[child + 1], heap[child]))
            child++;
        if (!comes_first(candidates, heap[child], box))
            break;
        heap[slot] = heap[child];
    }
    heap[slot] = box;
}

static int32_t take_best(struct candidates *candidates)
{
    int32_t best = candidates->heap[0];
    if (--candidates->count > 0)
        sink(candidates, 0, candidates->heap[candidates->count]);
    return best;
}

static float shared_length(const float *a, const float *b)
{
    return MIN(MAX(a[0], a[2]), MAX(b[0], b[2])) - MAX(MIN(a[0], a[2]), MIN(b[0], b[2]));
}

static float area(const float *box)
{
    return fabsf(box[2] - box[0]) * fabsf(box[3] - box[1]);
}

/* In FP32 and in ONNX Runtime's order, since rounding decides a box that lies on the limit. */
static bool overlaps(const float *a, const float *b, float limit)
{
    float height = shared_length(a, b);
    if (!(height > 0))
        return false;

    float shared = height * shared_length(a + 1, b + 1);
    return shared > 0 && shared / (area(a) + area(b) - shared) > limit;
}

static void suppress_in_row(const struct call *call, int64_t row)
{
    const struct tensor *in = call->in;
    int64_t size = in[1].shape.dims[2], most = *(const int64_t *)in[2].data;
    const float *boxes = (const float *)in[0].data + row / in[1].shape.dims[1] * size * 4;
    float limit = *(const float *)in[3].data;
    const float *least = tensor_is_present(&in[4]) ? in[4].data : NULL;
    int32_t *y = (int32_t *)call->out[0].data + row * size;

    struct candidates candidates = {(const float *)in[1].data + row * size, y, 0};
    for (int32_t i = 0; i < size; i++)
        if (!least || candidates.scores[i] > *least)
            y[candidates.count++] = i;
    for (int64_t slot = candidates.count / 2; slot-- > 0;)
        sink(&candidates, slot, y[slot]);

    int64_t kept = 0;
    while (candidates.count > 0 && kept < most) {
        int64_t box = take_best(&candidates), other = 0;
        while (other < kept &&
               !overlaps(boxes + 4 * box, boxes + 4 * (int64_t)y[size - 1 - other], limit))
            other++;
        if (other == kept)
            y[size - 1 - kept++] = (int32_t)box;
    }

    for (int64_t i = 0; i < MIN(kept, size / 2); i++) {
        int32_t last = y[size - 1 - i];
        y[size - 1 - i] = y[i];
        y[i] = last;
    }
    memset(y + kept, 0xff, (size_t)(size - kept) * sizeof *y);
}

void suppress_boxes_in_rows(const struct call *call, int64_t begin, int64_t end)
{
    float limit = *(const float *)call->in[3].data;
    if (begin == 0 && !(limit >= 0 && limit <= 1)) {
        snprintf(call->fault->reason, sizeof call->fault->reason,
                 "the threshold of overlap is %g, but must be from 0 to 1", (double)limit);
        call->fault->raised = 1;
    }

    for (int64_t row = begin; row < end; row++)
        suppress_in_row(call, row);
}

void reference_suppress_boxes(const struct call *call)
{
    const int64_t *size = call->in[1].shape.dims;
    suppress_boxes_in_rows(call, 0, size[0] * size[1]);
}
