/* lower.c: splits a graph into the steps of one device.
 *
 * Views become strides and cost nothing. Every other node becomes a step that writes a fresh
 * buffer, so the buffer rule holds by construction until slots are shared. Copies are added only
 * where strides cannot express a reshape, where a product needs packed rows, and between memories.
 *
 * Each value's note is the operand that says where it lies. Errors are the graph's sticky ones. */
#include "base/macros.h"
#include "graph/compiler/layout.h"
#include "graph/ir/cost.h"
#include "graph/ir/op.h"
#include "graph/ir/source.h"

/* A kernel that packs a constant stores every element of its view, and does so for each step. So a
 * few bytes that are broadcast, or read often, could ask for any amount of memory. */
#define FREE_PACKED_ELEMENTS (INT64_C(1) << 25)
#define PACKINGS_PER_WEIGHT 32 /* some models use one layer's weights for all */
#define WIDEST_PANEL 64

struct lowering {
    struct plan *plan;
    struct graph *graph;
    struct dim_table *dims;
    struct device *device;      /* for the steps that it has kernels for */
    int64_t packing_left;       /* in elements */
    bool is_device_busy;        /* since the last fence */
    struct plan_buffer nowhere; /* stands in for a buffer once memory has run out */
};

static void *checked(struct lowering *lowering, void *memory)
{
    if (!memory)
        graph_fail(lowering->graph, ST_UNAVAILABLE, "out of memory");
    return memory;
}

static const char *keep_text(struct lowering *lowering, const char *text)
{
    return checked(lowering, arena_strdup(&lowering->plan->arena, text ? text : ""));
}

static struct plan_buffer *add_buffer(struct lowering *lowering, struct plan_buffer draft)
{
    struct plan *plan = lowering->plan;
    struct plan_buffer *buffer = checked(lowering, ARENA_NEW(&plan->arena, struct plan_buffer, 1));
    struct plan_buffer **buffers = checked(
        lowering, arena_grow(&plan->arena, plan->buffers, plan->buffer_count, sizeof *buffers));
    if (!buffer || !buffers)
        return &lowering->nowhere;

    *buffer = draft;
    buffer->id = plan->buffer_count++;
    buffer->twin = NULL;
    if (buffer->blob)
        blob_retain(buffer->blob);

    buffers[buffer->id] = buffer;
    plan->buffers = buffers;
    return buffer;
}

static struct operand new_operand(struct lowering *lowering, struct plan_buffer draft,
                                  const struct dims *shape)
{
    draft.elements = dims_elements(lowering->dims, shape);
    return (struct operand){.buffer = add_buffer(lowering, draft),
                            .view = view_dense(lowering->dims, shape),
                            .name = draft.name};
}

/* A step like the draft, with room for the operands that it counts. NULL if memory runs out. */
static struct step *new_step(struct lowering *lowering, struct step draft)
{
    struct arena *arena = &lowering->plan->arena;
    size_t count = (size_t)step_operand_count(&draft);
    struct step *step = checked(lowering, ARENA_NEW(arena, struct step, 1));
    draft.in = checked(lowering, ARENA_NEW(arena, struct operand, count));
    draft.signature = checked(lowering, ARENA_NEW(arena, struct tensor, count));
    if (!step || !draft.in || !draft.signature)
        return NULL;

    *step = draft;
    step->out = step->in + step->in_count;
    return step;
}

static void add_step(struct lowering *lowering, struct step *step)
{
    struct plan *plan = lowering->plan;
    struct step **steps =
        checked(lowering, arena_grow(&plan->arena, plan->steps, plan->step_count, sizeof *steps));
    if (!steps)
        return;

    step->name = keep_text(lowering, lowering->graph->scope);
    step->needs_fence = step->device->is_host && lowering->is_device_busy;
    lowering->is_device_busy = !step->device->is_host;

    bool joins_pieces = (step->kind != STEP_KERNEL && !step->late) || step->row_axes > 0;
    for (int i = 0; i < step_operand_count(step) && joins_pieces; i++)
        if (step->in[i].buffer)
            step->in[i].buffer->must_be_scratch = true;

    plan->most_operands = MAX(plan->most_operands, step_operand_count(step));
    plan->steps = steps;
    steps[plan->step_count++] = step;
}

static void add_transfer(struct lowering *lowering, struct plan_buffer *from,
                         struct plan_buffer *to)
{
    struct step *step =
        new_step(lowering, (struct step){.kind = STEP_TRANSFER,
                                         .label = to->on_device ? "upload" : "download",
                                         .in_count = 1,
                                         .out_count = 1,
                                         .device = lowering->plan->device});
    if (!step)
        return;

    struct view whole = view_dense(lowering->dims, &(struct dims){1, {from->elements}});
    step->in[0] = (struct operand){.buffer = from, .view = whole};
    step->out[0] = (struct operand){.buffer = to, .view = whole};
    add_step(lowering, step);
}

/* Points the operand at its buffer's copy in the given memory, which is made on first need. */
static void move_operand(struct lowering *lowering, struct operand *operand, bool to_device)
{
    struct plan_buffer *from = operand->buffer;
    if (!from || from->on_device == to_device)
        return;

    if (!from->twin) {
        struct plan_buffer draft = *from;
        draft.on_device = to_device;
        from->twin = add_buffer(lowering, draft);
        from->twin->twin = from;
        if (from->kind != BUFFER_CONSTANT)
            add_transfer(lowering, from, from->twin);
    }
    operand->buffer = from->twin;
}

static const struct kernel *find_kernel(const struct device *device, const struct op *op,
                                        const struct step *step)
{
    struct call signature = step_signature(step);
    return op->find_kernel ? op->find_kernel(device, &signature)
                           : kernel_find(device, op->name, &signature);
}

/* Charges what the step's kernel packs at load, if it fits. */
static bool afford_packing(struct lowering *lowering, const struct step *step)
{
    int64_t elements = 0;
    for (int i = 0; i < step->in_count; i++) {
        const struct dims *shape = &step->in[i].view.shape;
        if (!has_operand(step->kernel->prepared_inputs, i) || shape->rank == 0)
            continue;

        int64_t rows = dims_product(lowering->dims, shape, 0, shape->rank - 1)->low;
        int64_t columns = MAX(dims_from_end(shape, -1)->low, WIDEST_PANEL);
        elements = saturating_add(elements, saturating_mul(rows, columns));
    }

    if (elements > lowering->packing_left)
        return false;
    lowering->packing_left -= elements;
    return true;
}

/* Completes a step whose outputs are fresh buffers, on `device` if that has a kernel for it. */
static void add_kernel_step(struct lowering *lowering, struct step *step, const struct op *op,
                            int row_axes, struct device *device)
{
    layout_assign(lowering->dims, step, 0);
    step->device = find_kernel(device, op, step) ? device : lowering->plan->host;

    for (int i = 0; i < step->in_count; i++)
        move_operand(lowering, &step->in[i], !step->device->is_host);
    for (int i = 0; i < step->out_count; i++)
        if (step->out[i].buffer)
            step->out[i].buffer->on_device = !step->device->is_host;

    layout_assign(lowering->dims, step, row_axes);
    step->kernel = find_kernel(step->device, op, step);
    if (!step->kernel) {
        layout_assign(lowering->dims, step, 0);
        step->kernel = find_kernel(step->device, op, step);
    }
    if (step->kernel && step->device->is_host && !afford_packing(lowering, step))
        step->kernel = reference_kernel(op->name);
    add_step(lowering, step);
}

/* A dense copy of the operand in a buffer like `draft`, made where the operand is. */
static struct operand add_copy(struct lowering *lowering, const char *label, struct operand from,
                               struct plan_buffer draft)
{
    draft.dtype = from.buffer->dtype;
    draft.name = from.name;
    draft.holds_input = from.buffer->holds_input;
    struct step *step = new_step(lowering, (struct step){.label = label,
                                                         .in_count = FUNCTION_MAX_INPUTS,
                                                         .out_count = 1,
                                                         .attrs.function = FN_COPY});
    if (!step)
        return new_operand(lowering, draft, &from.view.shape);

    struct plan *plan = lowering->plan;
    step->in[0] = from;
    step->out[0] = new_operand(lowering, draft, &from.view.shape);
    add_kernel_step(lowering, step, &op_elementwise, 0,
                    from.buffer->on_device ? plan->device : plan->host);
    return step->out[0];
}

static struct operand operand_of(const struct value *value)
{
    return *(const struct operand *)value->note;
}

static void set_operand(struct lowering *lowering, struct value *value, struct operand operand)
{
    value->note = graph_alloc(lowering->graph, 1, sizeof operand);
    if (value->note)
        *(struct operand *)value->note = operand;
}

static struct plan_buffer buffer_for(struct lowering *lowering, const struct value *value)
{
    return (struct plan_buffer){.dtype = value->dtype,
                                .name = keep_text(lowering, value_name(value))};
}

/* Sources */

static struct operand lower_constant(struct lowering *lowering, const struct value *value)
{
    struct plan_buffer draft = buffer_for(lowering, value);
    draft.kind = BUFFER_CONSTANT;
    draft.blob = value->blob;
    draft.dtype = value->stored_dtype;
    draft.elements = dim_constant(lowering->dims, value_stored_elements(value));
    return (struct operand){
        .buffer = add_buffer(lowering, draft), .view = *value->view, .name = draft.name};
}

static struct operand lower_input(struct lowering *lowering, const struct value *value)
{
    struct plan_buffer draft = buffer_for(lowering, value);
    draft.kind = value->is_state ? BUFFER_STATE : BUFFER_INPUT;
    draft.holds_input = true;
    draft.index = value->input_index;
    struct operand operand = new_operand(lowering, draft, &value->shape);

    /* Gathered in staging memory, all requests' data goes to the device in one transfer. */
    if (lowering->device->is_host)
        return operand;
    return add_copy(lowering, "pack", operand, (struct plan_buffer){0});
}

static struct operand lower_sizes(struct lowering *lowering, const struct value *value)
{
    size_t count = (size_t)value_elements(value);
    struct operand result = new_operand(lowering, buffer_for(lowering, value), &value->shape);
    struct step *step =
        new_step(lowering, (struct step){
                               .kind = STEP_SIZES,
                               .label = "sizes",
                               .out_count = 1,
                               .device = lowering->plan->host,
                               .sizes = checked(lowering, ARENA_NEW(&lowering->plan->arena,
                                                                    const struct dim *, count)),
                           });
    if (!step)
        return result;

    for (size_t i = 0; step->sizes && i < count; i++)
        step->sizes[i] = value->contents[i];
    step->out[0] = result;
    add_step(lowering, step);
    return result;
}

/* A slice's start only shapes the view; no kernel reads it. */
static bool is_read(const struct value *value)
{
    int unread = 0;
    for (const struct use *use = value->readers; use; use = use->next)
        unread += use->node->op->view && use->node->in[0] != value;
    return value->uses > unread;
}

/* Sizes that hold late ones wait for their first reader. */
static bool is_late(const struct lowering *lowering, const struct value *value)
{
    for (int64_t i = 0; value->kind == VALUE_SIZES && i < value_elements(value); i++)
        if (value->contents[i]->segment > lowering->graph->first_segment)
            return true;
    return false;
}

static void lower_if_late(struct lowering *lowering, struct value *value)
{
    if (value && !value->note && value->kind == VALUE_SIZES)
        set_operand(lowering, value, lower_sizes(lowering, value));
}

static void lower_source(struct lowering *lowering, struct value *value)
{
    static struct operand (*const lower[])(struct lowering *, const struct value *) = {
        [VALUE_INPUT] = lower_input,
        [VALUE_CONSTANT] = lower_constant,
        [VALUE_SIZES] = lower_sizes,
    };
    lowering->graph->scope = value->name;
    if (is_read(value) && !is_late(lowering, value))
        set_operand(lowering, value, lower[value->kind](lowering, value));
}

/* Nodes */

static void lower_view(struct lowering *lowering, const struct node *node)
{
    struct operand operand = operand_of(node->in[0]);
    struct view view;
    if (!node->op->view(lowering->dims, node, &operand.view, &view)) {
        operand = add_copy(lowering, "copy", operand, (struct plan_buffer){0});
        (void)node->op->view(lowering->dims, node, &operand.view, &view); /* dense never fails */
    }

    operand.view = view;
    set_operand(lowering, node->out[0], operand);
}

/* If the result is only going to be transposed, it is stored so that the transpose is dense. */
static struct operand new_result(struct lowering *lowering, const struct node *node,
                                 const struct value *value)
{
    struct plan_buffer draft = buffer_for(lowering, value);
    if (node->op->updates_state) {
        draft.kind = BUFFER_STATE;
        draft.index = operand_of(node->in[0]).buffer->index;
    }
    struct operand result = new_operand(lowering, draft, &value->shape);

    const struct node *reader = value->uses == 1 && value->readers ? value->readers->node : NULL;
    if (node->op->writes_in_any_order && reader && reader->op == &op_transpose) {
        struct view transposed = view_dense(lowering->dims, &reader->out[0]->shape);
        for (int i = 0; i < value->shape.rank; i++)
            result.view.strides[reader->attrs.permutation[i]] = transposed.strides[i];
    }
    return result;
}

static void take_inputs(struct lowering *lowering, const struct node *node, struct step *step,
                        bool needs_dense)
{
    for (int i = 0; i < step->in_count; i++)
        if (node->in[i])
            step->in[i] = operand_of(node->in[i]);
    for (int i = 0; i < step->in_count && needs_dense; i++)
        if (node->in[i] && !view_is_dense(lowering->dims, &step->in[i].view))
            step->in[i] = add_copy(lowering, "copy", step->in[i], (struct plan_buffer){0});
}

static void add_cost(struct lowering *lowering, const struct dim *cost)
{
    struct plan *plan = lowering->plan;
    struct segment *segment = plan_segment(plan, cost->segment);
    segment->cost = dim_add(lowering->dims, segment->cost, cost);
}

static void lower_kernel(struct lowering *lowering, const struct node *node)
{
    const struct op *op = node->op;
    struct step *step = new_step(lowering, (struct step){
                                               .label = op->label ? op->label(node) : op->name,
                                               .in_count = node->in_count,
                                               .out_count = node->out_count,
                                               .attrs = node->attrs.kernel,
                                               .takes_request_attrs = node->takes_request_attrs,
                                               .in_place = op->in_place,
                                               .updates_state = op->updates_state,
                                               .may_fault = op->may_fault,
                                           });
    if (!step)
        return;

    take_inputs(lowering, node, step, op->needs_dense_inputs);

    int64_t row_stride;
    int row_axes = layout_row_axes(lowering->dims, node);
    if (op->needs_packing && row_axes > 0 &&
        !layout_has_rows(lowering->dims, &step->in[0], row_axes, &row_stride))
        step->in[0] = add_copy(lowering, "pack", step->in[0], (struct plan_buffer){0});

    for (int i = 0; i < step->out_count; i++)
        if (node->out[i])
            step->out[i] = new_result(lowering, node, node->out[i]);

    add_kernel_step(lowering, step, op, row_axes, lowering->device);
    add_cost(lowering, node_cost(lowering->dims, node, step->kernel));
    for (int i = 0; i < step->out_count; i++)
        if (node->out[i])
            set_operand(lowering, node->out[i], step->out[i]);
}

static void add_segment(struct lowering *lowering, int number)
{
    struct plan *plan = lowering->plan;
    struct segment *segments = checked(
        lowering, arena_grow(&plan->arena, plan->segments, plan->segment_count, sizeof *segments));
    if (!segments)
        return;

    segments[plan->segment_count++] = (struct segment){.number = number, .cost = &dim_zero};
    plan->segments = segments;
}

/* The runner reads and writes its operands itself, so they are dense, and on the host. */
static void lower_late(struct lowering *lowering, const struct node *node)
{
    const struct op *op = node->op;
    const struct late *late = node->attrs.late;
    struct step *step = new_step(lowering, (struct step){
                                               .kind = late->body_count ? STEP_CALL : STEP_RESOLVE,
                                               .label = op->label ? op->label(node) : op->name,
                                               .in_count = node->in_count,
                                               .out_count = node->out_count,
                                               .device = lowering->plan->host,
                                               .late = late,
                                           });
    if (!step)
        return;

    take_inputs(lowering, node, step, true);
    for (int i = 0; i < step->in_count; i++)
        move_operand(lowering, &step->in[i], false);
    for (int i = 0; i < step->out_count; i++) {
        step->out[i] = new_result(lowering, node, node->out[i]);
        set_operand(lowering, node->out[i], step->out[i]);
    }
    layout_assign(lowering->dims, step, 0);
    add_step(lowering, step);
    add_segment(lowering, late->segment);
}

static void lower_node(struct lowering *lowering, const struct node *node)
{
    const struct op *op = node->op;
    lowering->graph->scope = node->name;
    for (int i = 0; i < (op->view ? 1 : node->in_count); i++)
        lower_if_late(lowering, node->in[i]);

    if (graph_is_ok(lowering->graph))
        (op->view ? lower_view : op->starts_segment ? lower_late : lower_kernel)(lowering, node);
}

/* Outputs */

/* A buffer can be the reply itself if it holds just the output, and only per-item kernels use it.
 */
static bool can_be_reply(struct lowering *lowering, const struct operand *operand)
{
    const struct plan_buffer *buffer = operand->buffer;
    return buffer->kind == BUFFER_SCRATCH && !buffer->must_be_scratch &&
           operand->view.offset == &dim_zero &&
           buffer->elements == dims_elements(lowering->dims, &operand->view.shape) &&
           view_is_dense(lowering->dims, &operand->view);
}

/* A transfer takes a whole buffer, so an output that is a part of one is copied out first. */
static void download_output(struct lowering *lowering, size_t index)
{
    struct graph *graph = lowering->graph;
    struct operand operand = operand_of(graph->outputs[index]);
    graph->scope = graph->contract->outputs[index].name;

    const struct dim *elements = dims_elements(lowering->dims, &operand.view.shape);
    if (operand.buffer->on_device && !operand.buffer->twin &&
        dim_less_equal(lowering->dims, operand.buffer->elements, elements) != &dim_one) {
        operand = add_copy(lowering, "pack", operand, (struct plan_buffer){0});
        set_operand(lowering, graph->outputs[index], operand);
    }
    move_operand(lowering, &operand, false);
}

static void lower_output(struct lowering *lowering, size_t index)
{
    struct graph *graph = lowering->graph;
    struct operand operand = operand_of(graph->outputs[index]);

    graph->scope = graph->contract->outputs[index].name;
    move_operand(lowering, &operand, false);
    if (can_be_reply(lowering, &operand)) {
        operand.buffer->kind = BUFFER_OUTPUT;
        operand.buffer->index = index;
    } else {
        add_copy(lowering, "unpack", operand,
                 (struct plan_buffer){.kind = BUFFER_OUTPUT, .index = index});
    }
}

enum status plan_lower(struct plan *plan, struct graph *graph, struct error *err)
{
    struct graph *outermost = graph_outermost(graph);
    int64_t packing = FREE_PACKED_ELEMENTS + PACKINGS_PER_WEIGHT * outermost->weight_elements -
                      outermost->packed_elements;
    struct lowering lowering = {
        .plan = plan,
        .graph = graph,
        .dims = graph->dims,
        .device = graph->has_state ? plan->host : plan->device,
        .packing_left = packing,
        .nowhere = {.dtype = DT_F32, .elements = &dim_zero},
    };
    plan->input_count = graph->contract->input_count;
    plan->output_count = graph->contract->output_count;
    plan->dims = graph->dims;
    add_segment(&lowering, graph->first_segment);
    graph_sweep(graph);

    for (size_t i = 0; i < graph->source_count && graph_is_ok(graph); i++)
        lower_source(&lowering, graph->sources[i]);

    for (size_t i = 0; i < graph->node_count && graph_is_ok(graph); i++)
        lower_node(&lowering, graph->nodes[i]);
    for (size_t i = 0; i < plan->output_count && graph_is_ok(graph); i++)
        lower_if_late(&lowering, graph->outputs[i]);

    /* All downloads first, so that one fence serves every output. */
    for (size_t i = 0; i < plan->output_count && graph_is_ok(graph); i++)
        download_output(&lowering, i);
    for (size_t i = 0; i < plan->output_count && graph_is_ok(graph); i++)
        lower_output(&lowering, i);

    if (graph->outer)
        outermost->packed_elements += packing - lowering.packing_left;
    graph->scope = NULL;
    return graph_status(graph, err);
}
