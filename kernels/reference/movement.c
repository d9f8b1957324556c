/* movement.c: concat, the gathers and the scatters, which move elements bit for bit.
 *
 * The three gathers are one operation. The leading axes of y count positions. Each position has a
 * tuple of indices into consecutive axes of data, and receives the slice that the tuple picks. A
 * scatter is the same the other way, from its updates into y. */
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
        if (to.dtype == from.dtype)
            row_move(&to, &from, slice->length);
        else
            for (int64_t i = 0; i < slice->length; i++)
                row_store(&to, i, row_load(&from, i));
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

/* The walk's first view is the updates, and its second what they change. */
static void update_slice(struct walk *slice, enum function function, int64_t from_offset,
                         int64_t to_offset)
{
    for (walk_seek(slice, 0); slice->left > 0; walk_next(slice)) {
        struct row from = slice->row[0];
        struct row to = slice->row[1];
        from.offset += from_offset;
        to.offset += to_offset;

        if (function == FN_COPY)
            row_move(&to, &from, slice->length);
        else
            row_apply(function, &to, &to, &from, slice->length);
    }
}

void reference_concat(const struct call *call)
{
    int axis = call->attrs->axis;
    int64_t filled = 0;

    for (int i = 0; i < call->in_count; i++) {
        struct tensor views[] = {call->out[0], call->in[i]};
        views[0].shape = views[1].shape;

        struct walk part;
        walk_elements(&part, views, 2);
        move_slice(&part, filled * views[0].strides[axis], 0);
        filled += views[1].shape.dims[axis];
    }
}

struct indexing {
    const struct tensor *table;          /* what the indices point into */
    const struct tensor *slices;         /* one for each position */
    int axis;                            /* the first that a tuple indexes */
    const struct scatter_attrs *scatter; /* NULL for a gather */

    int position_rank;
    int64_t table_strides[MAX_RANK], index_strides[MAX_RANK]; /* along the positions' axes */
    int64_t tuple_length, tuple_stride;
};

bool resolve_index(const struct call *call, int64_t *index, int64_t limit)
{
    if (*index >= -limit && *index < limit) {
        *index += *index < 0 ? limit : 0;
        return true;
    }

    if (call->fault && !call->fault->raised)
        *call->fault = (struct fault){.index = *index, .limit = limit, .raised = true};
    return false;
}

/* Adds to `offset` what the tuple picks, or raises the call's fault and returns false. */
static bool locate(const struct call *call, const struct indexing *indexing,
                   const struct row *tuple, int64_t *offset)
{
    for (int64_t i = 0; i < indexing->tuple_length; i++) {
        int64_t index = row_load_int(tuple, i);
        if (!resolve_index(call, &index, indexing->table->shape.dims[indexing->axis + i]))
            return false;
        *offset += index * indexing->table->strides[indexing->axis + i];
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

static void move_indexed(const struct call *call, const struct indexing *indexing)
{
    int slice_rank = indexing->slices->shape.rank - indexing->position_rank;
    struct tensor slices[] = {last_axes(indexing->slices, slice_rank),
                              last_axes(indexing->table, slice_rank)};
    struct walk slice;
    walk_elements(&slice, slices, 2);

    struct tensor views[] = {*indexing->slices, *indexing->table, call->in[1]};
    views[0].shape.rank = indexing->position_rank;
    memcpy(views[1].strides, indexing->table_strides, sizeof indexing->table_strides);
    memcpy(views[2].strides, indexing->index_strides, sizeof indexing->index_strides);

    struct walk walk;
    for (walk_elements(&walk, views, 3); walk.left > 0; walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            int64_t own = walk.row[0].offset + i * walk.row[0].stride;
            int64_t picked = walk.row[1].offset + i * walk.row[1].stride;
            struct row tuple = walk.row[2];
            tuple.offset += i * tuple.stride;
            tuple.stride = indexing->tuple_stride;

            bool is_found = locate(call, indexing, &tuple, &picked);
            if (is_found && indexing->scatter)
                update_slice(&slice, indexing->scatter->function, own, picked);
            else if (is_found)
                move_slice(&slice, own, picked);
            else if (!indexing->scatter)
                zero_slice(&slice, own);
        }
    }
}

/* Each index picks one element, along the axis. */
static void move_by_elements(const struct call *call, struct indexing indexing)
{
    indexing.position_rank = call->in[1].shape.rank;
    indexing.tuple_length = 1;
    for (int i = 0; i < indexing.position_rank; i++) {
        indexing.table_strides[i] = i == indexing.axis ? 0 : indexing.table->strides[i];
        indexing.index_strides[i] = call->in[1].strides[i];
    }
    move_indexed(call, &indexing);
}

/* The last axis of the indices holds the tuples. */
static void move_by_tuples(const struct call *call, struct indexing indexing)
{
    const struct tensor *indices = &call->in[1];
    indexing.position_rank = indices->shape.rank - 1;
    indexing.tuple_length = indices->shape.dims[indexing.position_rank];
    indexing.tuple_stride = indices->strides[indexing.position_rank];
    for (int i = 0; i < indexing.position_rank; i++) {
        indexing.table_strides[i] = i < indexing.axis ? indexing.table->strides[i] : 0;
        indexing.index_strides[i] = indices->strides[i];
    }
    move_indexed(call, &indexing);
}

static struct indexing start_gather(const struct call *call)
{
    return (struct indexing){
        .table = &call->in[0], .slices = &call->out[0], .axis = call->attrs->axis};
}

void reference_gather(const struct call *call)
{
    const struct tensor *indices = &call->in[1];
    struct indexing indexing = start_gather(call);
    indexing.position_rank = indexing.axis + indices->shape.rank;
    indexing.tuple_length = 1;
    for (int i = 0; i < indexing.axis; i++)
        indexing.table_strides[i] = call->in[0].strides[i];
    for (int i = 0; i < indices->shape.rank; i++)
        indexing.index_strides[indexing.axis + i] = indices->strides[i];
    move_indexed(call, &indexing);
}

void reference_gather_elements(const struct call *call)
{
    move_by_elements(call, start_gather(call));
}

void reference_gather_nd(const struct call *call)
{
    move_by_tuples(call, start_gather(call));
}

/* Copies the data to y. */
static struct indexing start_scatter(const struct call *call)
{
    struct tensor views[] = {call->out[0], call->in[0]};
    struct walk all;
    walk_elements(&all, views, 2);
    move_slice(&all, 0, 0);

    const struct scatter_attrs *attrs = &call->attrs->scatter;
    return (struct indexing){
        .table = &call->out[0], .slices = &call->in[2], .axis = attrs->axis, .scatter = attrs};
}

void reference_scatter_elements(const struct call *call)
{
    move_by_elements(call, start_scatter(call));
}

void reference_scatter_nd(const struct call *call)
{
    move_by_tuples(call, start_scatter(call));
}
