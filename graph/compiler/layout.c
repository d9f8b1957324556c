#include "graph/compiler/layout.h"

#include "graph/ir/op.h"

/* A constant can be shared by all rows if it does not vary along them. */
static bool is_shared_by_rows(struct dim_table *dims, const struct node *node, int input,
                              int row_axes)
{
    const struct dims *shape = &node->in[input]->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        int to = node->op->follow(dims, node, input, axis);
        bool runs_along_rows = to != AXIS_MIXED && to < row_axes;
        if (runs_along_rows && !(node->op->broadcasts && shape->at[axis] == &dim_one))
            return false;
    }
    return true;
}

static bool has_same_rows(struct dim_table *dims, const struct node *node, int input, int row_axes)
{
    const struct dims *shape = &node->in[input]->shape;
    if (shape->rank < row_axes)
        return false;

    for (int axis = 0; axis < row_axes; axis++)
        if (shape->at[axis] != node->out[0]->shape.at[axis] ||
            node->op->follow(dims, node, input, axis) != axis)
            return false;
    return true;
}

int layout_row_axes(struct dim_table *dims, const struct node *node)
{
    const struct dims *shape = &node->out[0]->shape;
    if (shape->rank == 0 || node->op->may_fault || node->takes_request_attrs)
        return 0;

    /* A row is what follows the last axis that varies. */
    int row_axes = shape->rank;
    while (row_axes > 1 && dim_is_constant(shape->at[row_axes - 1]))
        row_axes--;

    for (int i = 1; i < node->out_count; i++)
        for (int axis = 0; node->out[i] && axis < row_axes; axis++)
            if (axis >= node->out[i]->shape.rank || node->out[i]->shape.at[axis] != shape->at[axis])
                return 0;

    bool has_rows = false;
    for (int i = 0; i < node->in_count; i++) {
        if (!node->in[i])
            continue;

        bool is_constant = node->in[i]->kind == VALUE_CONSTANT;
        if (!(is_constant ? is_shared_by_rows : has_same_rows)(dims, node, i, row_axes))
            return 0;
        has_rows |= !is_constant;
    }
    return has_rows ? row_axes : 0;
}

bool layout_has_rows(struct dim_table *dims, const struct operand *operand, int row_axes,
                     int64_t *row_stride)
{
    const struct view *view = &operand->view;
    if (operand->buffer->kind != BUFFER_SCRATCH || !dim_is_constant(view->offset))
        return false;

    for (int i = row_axes; i < view->shape.rank; i++)
        if (!dim_is_constant(view->shape.at[i]) || !dim_is_constant(view->strides[i]))
            return false;

    /* The next piece must start where this one's next row would. */
    const struct dim *rows = dims_product(dims, &view->shape, 0, row_axes);
    const struct dim *stride = dim_div_exact(dims, operand->buffer->elements, rows);
    if (!stride || !dim_is_constant(stride))
        return false;
    *row_stride = stride->low;

    for (int i = row_axes - 1; i >= 0; i--) {
        if (view->shape.at[i] != &dim_one && view->strides[i] != stride)
            return false;
        stride = dim_mul(dims, stride, view->shape.at[i]);
    }
    return true;
}

static bool is_shared(const struct operand *operand)
{
    return operand->buffer->kind == BUFFER_CONSTANT && view_is_constant(&operand->view);
}

void layout_assign(struct dim_table *dims, struct step *step, int row_axes)
{
    for (int i = 0; i < step_operand_count(step) && row_axes > 0; i++) {
        struct operand *operand = &step->in[i];
        if (operand->buffer && !is_shared(operand) &&
            !layout_has_rows(dims, operand, row_axes, &operand->row_stride))
            row_axes = 0;
    }

    step->row_axes = row_axes;
    step->rows = dims_product(dims, &step->out[0].view.shape, 0, row_axes);
    for (int i = 0; i < step_operand_count(step); i++) {
        struct operand *operand = &step->in[i];
        if (operand->buffer)
            operand->layout = is_shared(operand) ? LAYOUT_SHARED
                              : row_axes > 0     ? LAYOUT_PACKED
                                                 : LAYOUT_PER_ITEM;
    }
}
