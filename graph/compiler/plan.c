#include "graph/compiler/plan.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"

void operand_pack_rows(const struct operand *operand, int row_axes, int64_t rows,
                       struct tensor *tensor)
{
    for (int i = 0; i < row_axes - 1; i++) {
        tensor->shape.dims[i] = 1;
        tensor->strides[i] = rows == DYNAMIC ? DYNAMIC : rows * operand->row_stride;
    }
    tensor->shape.dims[row_axes - 1] = rows;
    tensor->strides[row_axes - 1] = operand->row_stride;
}

static struct tensor operand_signature(const struct step *step, const struct operand *operand)
{
    const struct plan_buffer *buffer = operand->buffer;
    if (!buffer)
        return (struct tensor){0};

    struct tensor tensor = {.dtype = buffer->dtype};
    view_evaluate(&operand->view, NULL, &tensor);
    if (operand->layout == LAYOUT_PACKED)
        operand_pack_rows(operand, step->row_axes, DYNAMIC, &tensor);

    if (buffer->blob && view_is_constant(&operand->view)) {
        size_t offset = shape_elements(&tensor.shape) > 0 ? (size_t)operand->view.offset->low : 0;
        tensor.data = (char *)buffer->blob->data + offset * dtype_size(buffer->dtype);
        tensor.size_bytes = buffer->blob->size_bytes - offset * dtype_size(buffer->dtype);
    }
    return tensor;
}

struct call step_signature(const struct step *step)
{
    for (int i = 0; i < step_operand_count(step); i++)
        step->signature[i] = operand_signature(step, &step->in[i]);
    return (struct call){
        .attrs = &step->attrs,
        .in = step->signature,
        .out = step->signature + step->in_count,
        .in_count = step->in_count,
        .out_count = step->out_count,
    };
}

/* Loading */

static bool is_same_tensor(const struct tensor *a, const struct tensor *b)
{
    return a->data == b->data && a->dtype == b->dtype && shape_equal(&a->shape, &b->shape) &&
           memcmp(a->strides, b->strides, (size_t)a->shape.rank * sizeof *a->strides) == 0;
}

/* A kernel makes its state from the signature alone. */
static bool has_same_state(const void *entry, const void *key)
{
    const struct step *a = entry, *b = key;
    struct call first = step_signature(a), second = step_signature(b);

    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): other padding only costs a copy. */
    bool is_same = a->kernel == b->kernel && memcmp(&a->attrs, &b->attrs, sizeof a->attrs) == 0;
    is_same &= a->in_count == b->in_count && a->out_count == b->out_count;
    for (int i = 0; is_same && i < step_operand_count(a); i++)
        is_same = is_same_tensor(&first.in[i], &second.in[i]);
    return is_same;
}

static uint64_t hash_state(const struct step *step)
{
    struct call signature = step_signature(step);
    uint64_t hash = hash_bytes(0, &step->attrs, sizeof step->attrs);
    for (const struct tensor *in = signature.in; in < signature.in + signature.in_count; in++) {
        size_t axes_bytes = (size_t)in->shape.rank * sizeof *in->strides;
        hash = hash_bytes(hash, &in->data, sizeof in->data);
        hash = hash_bytes(hash_bytes(hash, in->shape.dims, axes_bytes), in->strides, axes_bytes);
    }
    return hash;
}

/* Some models use one layer's weights for all their layers. */
static enum status find_lenders(struct plan *plan, struct error *err)
{
    struct table owners = {0};
    for (size_t i = 0; i < plan->step_count; i++) {
        struct step *step = plan->steps[i];
        if (step->kind != STEP_KERNEL || !step->kernel->prepared_inputs)
            continue;

        uint64_t hash = hash_state(step);
        step->lender = table_find(&owners, hash, has_same_state, step);
        if (!step->lender && !table_add(&owners, &plan->arena, hash, step))
            return fail_no_memory(err);
    }
    return ST_OK;
}

/* The constant that the step reads as that input, at load or later; else NULL. */
static struct plan_buffer *constant_read(const struct step *step, int input)
{
    struct plan_buffer *buffer = step->in[input].buffer;
    bool is_borrowed = step->lender && has_operand(step->kernel->prepared_inputs, input);
    return buffer && buffer->kind == BUFFER_CONSTANT && !is_borrowed ? buffer : NULL;
}

struct constant_use {
    size_t readers_left;
    bool is_read_when_running;
};

static enum status upload(struct plan *plan, struct plan_buffer *buffer, struct stream *stream,
                          struct error *err)
{
    const struct device_ops *ops = plan->device->ops;
    const struct blob *blob = buffer->blob;
    TRY(ops->memory_create(plan->device, MEMORY_DEVICE, blob->size_bytes, &buffer->data, err));
    TRY(ops->copy(stream, COPY_TO_DEVICE, buffer->data, blob->data, blob->size_bytes, err));
    return ops->stream_wait(stream, err);
}

/* Once every step that reads the constant has been prepared. */
static enum status settle_constant(struct plan *plan, struct plan_buffer *buffer, bool is_read,
                                   struct stream *stream, struct error *err)
{
    if (is_read && !buffer->on_device) {
        buffer->data = buffer->blob->data;
        return ST_OK;
    }

    if (is_read)
        TRY(upload(plan, buffer, stream, err));
    blob_release(&buffer->blob);
    return ST_OK;
}

/* Whether the step's weight is all of a blob that nothing else reads. */
static bool may_pack_in_place(const struct step *step, const struct tensor *weight,
                              const struct constant_use *uses)
{
    const struct plan_buffer *buffer = step->in[1].buffer;
    if (!buffer->blob)
        return false;

    const struct blob *blob = buffer->blob;
    const struct constant_use *use = &uses[buffer->id];
    return blob->references == 1 && use->readers_left == 1 && !use->is_read_when_running &&
           weight->data == blob->data &&
           (size_t)shape_elements(&weight->shape) * dtype_size(weight->dtype) == blob->size_bytes;
}

static enum status prepare_kernel(struct step *step, struct constant_use *uses, struct error *err)
{
    struct call signature = step_signature(step);
    if (step->lender) {
        step->state = step->lender->state;
    } else if (step->kernel->prepare_in_place && may_pack_in_place(step, &signature.in[1], uses)) {
        uses[step->in[1].buffer->id].is_read_when_running = true;
        TRY(step->kernel->prepare_in_place(step->device, &signature, &step->state, err));
    } else if (step->kernel->prepare) {
        TRY(step->kernel->prepare(step->device, &signature, &step->state, err));
    }
    return ST_OK;
}

static enum status load_step(struct plan *plan, struct step *step, struct constant_use *uses,
                             struct stream *stream, struct error *err)
{
    if (step->kernel)
        TRY(prepare_kernel(step, uses, err));

    for (int i = 0; i < step->in_count; i++) {
        struct plan_buffer *buffer = constant_read(step, i);
        if (!buffer)
            continue;

        struct constant_use *use = &uses[buffer->id];
        use->is_read_when_running |=
            !step->kernel || !has_operand(step->kernel->prepared_inputs, i);
        if (--use->readers_left == 0)
            TRY(settle_constant(plan, buffer, use->is_read_when_running, stream, err));
    }
    return ST_OK;
}

enum status plan_load(struct plan *plan, struct error *err)
{
    struct constant_use *uses = ARENA_NEW(&plan->arena, struct constant_use, plan->buffer_count);
    if (!uses)
        return fail_no_memory(err);
    TRY(find_lenders(plan, err));

    for (size_t i = 0; i < plan->step_count; i++)
        for (int j = 0; j < plan->steps[i]->in_count; j++)
            if (constant_read(plan->steps[i], j))
                uses[plan->steps[i]->in[j].buffer->id].readers_left++;
    for (size_t i = 0; i < plan->buffer_count; i++)
        if (uses[i].readers_left == 0)
            blob_release(&plan->buffers[i]->blob);

    plan->loaded_ns = clock_now_ns();
    struct stream *stream = NULL;
    if (!plan->device->is_host)
        TRY(plan->device->ops->stream_create(plan->device, &stream, err));

    enum status status = ST_OK;
    for (size_t i = 0; i < plan->step_count && status == ST_OK; i++)
        status = load_step(plan, plan->steps[i], uses, stream, err);

    if (stream)
        plan->device->ops->stream_destroy(stream);
    return status;
}

void plan_destroy(struct plan *plan)
{
    for (size_t i = 0; i < plan->step_count; i++) {
        struct step *step = plan->steps[i];
        if (step->state && !step->lender && step->kernel->release)
            step->kernel->release(step->device, step->state);
    }

    for (size_t i = 0; i < plan->buffer_count; i++) {
        struct plan_buffer *buffer = plan->buffers[i];
        if (buffer->on_device && buffer->data)
            plan->device->ops->memory_destroy(plan->device, MEMORY_DEVICE, buffer->data);
        blob_release(&buffer->blob);
    }
    arena_fini(&plan->arena);
}

/* Questions */

int64_t segment_workspace_bytes(const struct plan *plan, const struct segment *segment,
                                const int64_t *values)
{
    int64_t total = 0;
    for (size_t i = 0; i < segment->slots.count; i++) {
        int64_t largest = 0;
        for (const struct plan_buffer *buffer = plan->slots[segment->slots.at[i]].buffers; buffer;
             buffer = buffer->next_in_slot) {
            int64_t size_bytes = saturating_mul(dim_value(buffer->elements, values),
                                                (int64_t)dtype_size(buffer->dtype));
            largest = MAX(largest, size_bytes);
        }
        total = saturating_add(total, largest);
    }
    return total;
}

const char *step_kernel_name(const struct step *step)
{
    return step->kernel ? step->kernel->name : "none";
}

const char *step_layout_name(const struct step *step)
{
    return step->kind == STEP_TRANSFER || step->row_axes > 0 ? "packed" : "per_item";
}

void plan_log(const struct plan *plan, const char *model)
{
    for (size_t i = 0; i < plan->step_count; i++) {
        const struct step *step = plan->steps[i];
        log_debug("plan of %s: step %zu op=%s kernel=%s device=%s layout=%s shape=%s node=%s",
                  model, i, step->label, step_kernel_name(step), step->device->name,
                  step_layout_name(step), dims_text(&step->out[0].view.shape).text, step->name);
    }
}
