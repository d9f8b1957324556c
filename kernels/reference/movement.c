/* movement.c: concat and the gathers, which move elements bit for bit.
 *
 * The three gathers are one operation. The leading axes of y count positions. Each position has a
 * tuple of indices into consecutive axes of data, and receives the slice that the tuple picks. */
#include <string.h>

#include "kernels/reference/reference.h"

/* Moves the walk's second view to its first, with both shifted by some elements. */
static void move_slice(struct walk *slice, int64_t to_offset, int64_t from_offset)
{
    for (walk_seek(slice, 0); slice->left > 0; walk_next(slice)) {
        struct row to = slice->row[0];
        struct row from = slice->row[1];
        to.offset += to_offset;
        from.offset += from_offset;
        row_move(&to, &from, slice->length);
    }
}

static void zero_slice(struct walk *slice, int64_t offset)
{
    for (walk_seek(slice, 0); slice->left > 0; walk_next(slice)) {
        struct row to = slice->row[0];
        to.offset += offset;
        for (int64_t i = 0; i < slice->length; i++)
            row_store_int(&to, i, 0);
    }
}

void reference_concat(const struct call *call)
{
    int axis = call->attrs->axis;
    int64_t filled = 0;

    for (int i = 0; i < MAX_INPUTS && tensor_is_present(&call->in[i]); i++) {
        struct tensor views[] = {call->out[0], call->in[i]};
        views[0].shape = views[1].shape;

        struct walk part;
        walk_elements(&part, views, 2);
        move_slice(&part, filled * views[0].strides[axis], 0);
        filled += views[1].shape.dims[axis];
    }
}

struct gather {
    int position_rank;
    int64_t data_strides[MAX_RANK], index_strides[MAX_RANK]; /* along the positions' axes */
    int64_t tuple_length, tuple_stride;
};

/* Adds to `offset` what the tuple picks in data, or raises the call's fault and returns false. */
static bool locate(const struct call *call, const struct row *tuple, int64_t length,
                   int64_t *offset)
{
    const struct tensor *data = &call->in[0];
    for (int64_t i = 0; i < length; i++) {
        int64_t index = row_load_int(tuple, i);
        int64_t limit = data->shape.dims[call->attrs->axis + i];
        if (index < -limit || index >= limit) {
            if (call->fault && !call->fault->raised)
                *call->fault = (struct fault){.index = index, .limit = limit, .raised = true};
            return false;
        }
        *offset += (index < 0 ? index + limit : index) * data->strides[call->attrs->axis + i];
    }
    return true;
}

static struct tensor last_axes(const struct tensor *view, int count)
{
    struct tensor result = *view;
    result.shape.rank = count;
    for (int i = 0; i < count; i++) {
        result.shape.dims[i] = view->shape.dims[view->shape.rank - count + i];
        result.strides[i] = view->strides[view->shape.rank - count + i];
    }
    return result;
}

static void gather_slices(const struct call *call, const struct gather *gather)
{
    int slice_rank = call->out[0].shape.rank - gather->position_rank;
    struct tensor slices[] = {last_axes(&call->out[0], slice_rank),
                              last_axes(&call->in[0], slice_rank)};
    struct walk slice;
    walk_elements(&slice, slices, 2);

    struct tensor views[] = {call->out[0], call->in[0], call->in[1]};
    views[0].shape.rank = gather->position_rank;
    memcpy(views[1].strides, gather->data_strides, sizeof gather->data_strides);
    memcpy(views[2].strides, gather->index_strides, sizeof gather->index_strides);

    struct walk walk;
    for (walk_elements(&walk, views, 3); walk.left > 0; walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t to = walk.row[0].offset + i * walk.row[0].stride;
            int64_t from = walk.row[1].offset + i * walk.row[1].stride;
            struct row tuple = walk.row[2];
            tuple.offset += i * tuple.stride;
            tuple.stride = gather->tuple_stride;

            if (locate(call, &tuple, gather->tuple_length, &from))
                move_slice(&slice, to, from);
            else
                zero_slice(&slice, to);
        }
    }
}

void reference_gather(const struct call *call)
{
    const struct tensor *indices = &call->in[1];
    int axis = call->attrs->axis;

    struct gather gather = {.position_rank = axis + indices->shape.rank, .tuple_length = 1};
    for (int i = 0; i < axis; i++)
        gather.data_strides[i] = call->in[0].strides[i];
    for (int i = 0; i < indices->shape.rank; i++)
        gather.index_strides[axis + i] = indices->strides[i];
    gather_slices(call, &gather);
}

void reference_gather_elements(const struct call *call)
{
    struct gather gather = {.position_rank = call->in[1].shape.rank, .tuple_length = 1};
    for (int i = 0; i < gather.position_rank; i++) {
        gather.data_strides[i] = i == call->attrs->axis ? 0 : call->in[0].strides[i];
        gather.index_strides[i] = call->in[1].strides[i];
    }
    gather_slices(call, &gather);
}

void reference_gather_nd(const struct call *call)
{
    const struct tensor *indices = &call->in[1];
    int last = indices->shape.rank - 1;

    struct gather gather = {.position_rank = last,
                            .tuple_length = indices->shape.dims[last],
                            .tuple_stride = indices->strides[last]};
    for (int i = 0; i < last; i++) {
        gather.data_strides[i] = i < call->attrs->axis ? call->in[0].strides[i] : 0;
        gather.index_strides[i] = indices->strides[i];
    }
    gather_slices(call, &gather);
}
