#include "config.h"

#include "graph/runner.h"

#include <inttypes.h>
#include <string.h>

#include "base/macros.h"
#include "graph/program.h"

/* One huge request should not hold its memory for good: a region larger than this is given back
 * when a batch needs only a small part of it. */
#define ALWAYS_KEPT_BYTES (256 * MIB)

struct region {
    struct device *device;
    enum memory_kind kind;
    char *data;
    size_t capacity_bytes;
};

struct runner {
    struct device *device;
    struct stream *stream, *host_stream;
    struct region tables;        /* the arrays of `struct batch` */
    struct region workspaces[2]; /* by `on_device` */
};

struct batch {
    struct runner *runner;
    const struct program *program;
    const struct plan *plan;
    struct piece *pieces;
    size_t count;

    const int64_t **values; /* [piece]: of the program's dims */
    int64_t *starts;        /* [buffer][piece + 1]: in elements, within a scratch buffer */
    size_t *slot_offsets;   /* [slot]: in bytes, within its workspace */
    struct launch launch;   /* of the step that is running */
    size_t *owners;         /* [call]: its piece, in a per-item step */
    struct call *calls;     /* [piece] */
    struct fault *faults;   /* [step that may fault][piece] */
    size_t faults_used;     /* by the steps launched so far */
    size_t steps_checked, faults_checked;
};

/* Memory */

static void region_release(struct region *region)
{
    if (region->data)
        region->device->ops->memory_destroy(region->device, region->kind, region->data);
    region->data = NULL;
    region->capacity_bytes = 0;
}

/* Does not keep the contents. */
static enum status region_reserve(struct region *region, size_t size_bytes, struct error *err)
{
    size_t capacity = region->capacity_bytes;
    bool is_wasteful = capacity > ALWAYS_KEPT_BYTES && size_bytes < capacity / 8;
    if (region->data && size_bytes <= capacity && !is_wasteful)
        return ST_OK;

    /* Headroom, so that slowly growing batches do not allocate each time. */
    capacity = size_bytes + MIN(size_bytes / 2, 16 * MIB) + CACHE_LINE_BYTES;
    void *data;
    region_release(region);
    TRY(region->device->ops->memory_create(region->device, region->kind, capacity, &data, err));

    region->data = data;
    region->capacity_bytes = capacity;
    return ST_OK;
}

/* Returns the offset of `size_bytes` more, and counts them. */
static size_t take(size_t *used_bytes, size_t size_bytes)
{
    size_t offset = *used_bytes;
    *used_bytes += ROUND_UP(size_bytes, CACHE_LINE_BYTES);
    return offset;
}

enum status runner_create(struct device *device, struct device *host, struct runner **out,
                          struct error *err)
{
    struct runner *runner = malloc(sizeof *runner);
    if (!runner)
        return fail_no_memory(err);

    *runner = (struct runner){
        .device = device,
        .tables = {.device = host, .kind = MEMORY_DEVICE},
        .workspaces = {{.device = device, .kind = MEMORY_STAGING},
                       {.device = device, .kind = MEMORY_DEVICE}},
    };

    enum status status = device->ops->stream_create(device, &runner->stream, err);
    runner->host_stream = device->is_host ? runner->stream : NULL;
    if (status == ST_OK && !device->is_host)
        status = host->ops->stream_create(host, &runner->host_stream, err);

    if (status == ST_OK)
        *out = runner;
    else
        runner_destroy(runner);
    return status;
}

void runner_destroy(struct runner *runner)
{
    if (!runner)
        return;

    if (runner->host_stream && runner->host_stream != runner->stream)
        runner->host_stream->device->ops->stream_destroy(runner->host_stream);
    if (runner->stream)
        runner->device->ops->stream_destroy(runner->stream);

    region_release(&runner->tables);
    region_release(&runner->workspaces[false]);
    region_release(&runner->workspaces[true]);
    free(runner);
}

/* Laying out a batch */

static enum status evaluate_pieces(struct batch *batch, struct error *err)
{
    const struct plan *plan = batch->plan;
    size_t count = batch->count;
    size_t dim_count = batch->program->contract->dims.count;

    size_t used = 0;
    size_t values_at = take(&used, count * sizeof *batch->values);
    size_t own_values_at = take(&used, count * dim_count * sizeof(int64_t));
    size_t starts_at = take(&used, plan->buffer_count * (count + 1) * sizeof *batch->starts);
    size_t slots_at = take(&used, plan->slot_count * sizeof *batch->slot_offsets);
    size_t owners_at = take(&used, count * sizeof *batch->owners);
    size_t calls_at = take(&used, count * sizeof *batch->calls);
    TRY(region_reserve(&batch->runner->tables, used, err));

    char *tables = batch->runner->tables.data;
    batch->values = (const int64_t **)(tables + values_at);
    batch->starts = (int64_t *)(tables + starts_at);
    batch->slot_offsets = (size_t *)(tables + slots_at);
    batch->owners = (size_t *)(tables + owners_at);
    batch->calls = (struct call *)(tables + calls_at);

    for (size_t i = 0; i < count; i++) {
        const struct piece *piece = &batch->pieces[i];
        batch->values[i] = piece->task->symbols;
        if (piece->item_count < piece->task->item_count) {
            int64_t *own = (int64_t *)(tables + own_values_at) + i * dim_count;
            task_evaluate_piece(piece->task, piece->item_count, own);
            batch->values[i] = own;
        }
    }
    return ST_OK;
}

static int64_t *starts_of(const struct batch *batch, const struct buffer *buffer)
{
    return &batch->starts[buffer->id * (batch->count + 1)];
}

/* Puts the pieces end to end in each of the slot's buffers, and returns the slot's size. Each
 * piece's workspace was checked against the limit when it was bound, so nothing overflows. */
static size_t lay_out_slot(struct batch *batch, const struct slot *slot)
{
    size_t largest = 0;
    for (const struct buffer *buffer = slot->buffers; buffer; buffer = buffer->next_in_slot) {
        int64_t *starts = starts_of(batch, buffer);
        starts[0] = 0;
        for (size_t i = 0; i < batch->count; i++)
            starts[i + 1] = starts[i] + dim_value(buffer->elements, batch->values[i]);
        largest = MAX(largest, (size_t)starts[batch->count] * dtype_size(buffer->dtype));
    }
    return largest;
}

static enum status lay_out_workspaces(struct batch *batch, struct error *err)
{
    const struct plan *plan = batch->plan;
    struct region *workspaces = batch->runner->workspaces;

    size_t fault_bytes = 0;
    for (size_t i = 0; i < plan->step_count; i++)
        fault_bytes += plan->steps[i]->may_fault * batch->count * sizeof *batch->faults;

    size_t used[2] = {0};
    take(&used[false], fault_bytes);
    for (size_t i = 0; i < plan->slot_count; i++)
        batch->slot_offsets[i] =
            take(&used[plan->slots[i].on_device], lay_out_slot(batch, &plan->slots[i]));

    TRY(region_reserve(&workspaces[false], used[false], err));
    if (!plan->device->is_host)
        TRY(region_reserve(&workspaces[true], used[true], err));

    batch->faults = memset(workspaces[false].data, 0, fault_bytes);
    return ST_OK;
}

/* Binding operands */

/* Where a piece's elements of a buffer start. */
static char *piece_data(const struct batch *batch, const struct buffer *buffer, size_t at)
{
    size_t size = dtype_size(buffer->dtype);
    if (buffer->kind == BUFFER_CONSTANT)
        return buffer->data;
    if (buffer->kind == BUFFER_SCRATCH)
        return batch->runner->workspaces[buffer->on_device].data +
               batch->slot_offsets[buffer->index] + (size_t)starts_of(batch, buffer)[at] * size;

    const struct piece *piece = &batch->pieces[at];
    const struct task *task = piece->task;
    const struct tensor *whole =
        &(buffer->kind == BUFFER_INPUT ? task->inputs : task->outputs)[buffer->index];

    /* An input that has no item axis is the same for all items. */
    if (piece->first_item == 0 || !buffer->elements->has_first)
        return whole->data;
    return (char *)whole->data + (size_t)(piece->first_item * whole->strides[0]) * size;
}

/* `rows` is that of the whole batch if the operand is packed, and then `at` is 0. */
static enum status bind_operand(const struct batch *batch, const struct step *step,
                                const struct operand *operand, size_t at, int64_t rows,
                                struct tensor *tensor, struct error *err)
{
    const struct buffer *buffer = operand->buffer;
    if (!buffer) {
        *tensor = (struct tensor){0};
        return ST_OK;
    }

    const int64_t *values = batch->values[at];
    int64_t elements = dim_value(buffer->elements, values);
    view_evaluate(&operand->view, values, tensor);
    if (operand->layout == LAYOUT_PACKED) {
        operand_pack_rows(operand, step->row_axes, rows, tensor);
        elements = starts_of(batch, buffer)[batch->count];
    }

    /* Repeated and empty views take no memory, so no limit has bounded their shapes yet. */
    if (shape_check(&tensor->shape, err) != ST_OK) {
        error_prefix(err, "%s", step->name);
        return ST_INVALID;
    }

    int64_t offset =
        shape_elements(&tensor->shape) > 0 ? dim_value(operand->view.offset, values) : 0;
    size_t size = dtype_size(buffer->dtype);
    char *data = piece_data(batch, buffer, at);

    tensor->dtype = buffer->dtype;
    tensor->device = buffer->on_device ? batch->plan->device : NULL;
    tensor->data = data ? data + (size_t)offset * size : NULL;
    tensor->size_bytes = (size_t)MAX(elements - offset, 0) * size;
    return ST_OK;
}

/* Adds the call for piece `at`, or for all pieces if the step is packed, unless it is empty. */
static enum status bind_call(struct batch *batch, const struct step *step, size_t at, int64_t rows,
                             struct error *err)
{
    struct call *call = &batch->calls[batch->launch.count];
    call->attrs = step->takes_request_attrs ? &batch->pieces[at].task->attrs : &step->attrs;
    call->fault = step->may_fault ? &batch->faults[batch->faults_used + at] : NULL;

    bool has_results = false;
    for (int i = 0; i < MAX_OUTPUTS; i++) {
        TRY(bind_operand(batch, step, &step->out[i], at, rows, &call->out[i], err));
        has_results |= tensor_is_present(&call->out[i]) && shape_elements(&call->out[i].shape) > 0;
    }
    if (!has_results)
        return ST_OK;

    for (int i = 0; i < MAX_INPUTS; i++)
        TRY(bind_operand(batch, step, &step->in[i], at, rows, &call->in[i], err));
    TRY(call_check(call, step->kernel, step->device, err));

    batch->owners[batch->launch.count++] = at;
    return ST_OK;
}

/* Running steps */

static bool is_abandoned(const struct piece *piece)
{
    return piece->abandoned && atomic_load(piece->abandoned);
}

static bool is_owner_abandoned(const struct launch *launch, size_t call)
{
    const struct batch *batch = CONTAINER_OF(launch, struct batch, launch);
    return is_abandoned(&batch->pieces[batch->owners[call]]);
}

static bool are_all_abandoned(const struct launch *launch, size_t call)
{
    (void)call;
    const struct batch *batch = CONTAINER_OF(launch, struct batch, launch);
    for (size_t i = 0; i < batch->count; i++)
        if (!is_abandoned(&batch->pieces[i]))
            return false;
    return true;
}

static enum status run_kernel(struct batch *batch, const struct step *step, struct error *err)
{
    struct launch *launch = &batch->launch;
    *launch = (struct launch){
        .stream = step->device->is_host ? batch->runner->host_stream : batch->runner->stream,
        .state = step->state,
        .calls = batch->calls,
        .is_abandoned = step->row_axes > 0 ? are_all_abandoned : is_owner_abandoned,
    };

    if (step->row_axes > 0) {
        int64_t rows = 0;
        for (size_t i = 0; i < batch->count; i++)
            rows = saturating_add(rows, dim_value(step->rows, batch->values[i]));
        TRY(bind_call(batch, step, 0, rows, err));
    } else {
        for (size_t i = 0; i < batch->count; i++) {
            struct piece *piece = &batch->pieces[i];
            if (piece->status == ST_OK)
                piece->status = bind_call(batch, step, i, 0, &piece->error);
        }
    }
    batch->faults_used += step->may_fault ? batch->count : 0;

#ifdef TENSORD_DEBUG
    TRY(step_verify_calls(step, launch->calls, launch->count, err));
#endif
    return launch->count > 0 ? step->kernel->run(launch, err) : ST_OK;
}

static enum status run_sizes(struct batch *batch, const struct step *step, struct error *err)
{
    (void)err;
    const struct buffer *buffer = step->out[0].buffer;
    for (size_t at = 0; at < batch->count; at++)
        for (int64_t i = 0; i < buffer->elements->low; i++)
            element_store_int(piece_data(batch, buffer, at), buffer->dtype, i,
                              dim_value(step->sizes[i], batch->values[at]));
    return ST_OK;
}

static enum status run_transfer(struct batch *batch, const struct step *step, struct error *err)
{
    const struct buffer *from = step->in[0].buffer;
    const struct buffer *to = step->out[0].buffer;
    size_t size_bytes = (size_t)starts_of(batch, from)[batch->count] * dtype_size(from->dtype);
    if (size_bytes == 0)
        return ST_OK;

    return step->device->ops->copy(
        batch->runner->stream, to->on_device ? COPY_TO_DEVICE : COPY_TO_HOST,
        piece_data(batch, to, 0), piece_data(batch, from, 0), size_bytes, err);
}

static void report_fault(const struct step *step, const struct fault *fault, struct piece *piece)
{
    const struct operand *indices = &step->in[1];
    piece->status =
        fail(&piece->error, ST_INVALID,
             "%s: index %" PRId64 " in '%s' is out of range: '%s' has %" PRId64 " entries",
             step->name, fault->index, indices->name, step->in[0].name, fault->limit);

    /* The usual index that a client did not send is a position. */
    if (!indices->buffer->holds_input && step->in[0].buffer->kind == BUFFER_CONSTANT)
        error_append(&piece->error,
                     "; the model computed that index, so the input may be too long");
}

/* Reads the faults of the first `step_count` steps, which have finished. */
static void collect_faults(struct batch *batch, size_t step_count)
{
    for (; batch->steps_checked < step_count; batch->steps_checked++) {
        const struct step *step = batch->plan->steps[batch->steps_checked];
        for (size_t i = 0; i < batch->count && step->may_fault; i++) {
            const struct fault *fault = &batch->faults[batch->faults_checked++];
            if (fault->raised && batch->pieces[i].status == ST_OK)
                report_fault(step, fault, &batch->pieces[i]);
        }
    }
}

/* A piece that is no longer wanted gets no more calls. Packed steps still compute its rows, from
 * whatever they hold, which no other row sees. */
static bool is_still_wanted(struct batch *batch)
{
    bool is_wanted = false;
    for (struct piece *piece = batch->pieces; piece < batch->pieces + batch->count; piece++) {
        if (piece->status == ST_OK && is_abandoned(piece))
            piece->status = fail(&piece->error, ST_CANCELLED, "the request was cancelled");
        is_wanted |= piece->status == ST_OK;
    }
    return is_wanted;
}

static enum status run_steps(struct batch *batch, size_t *done, struct error *err)
{
    static enum status (*const run[])(struct batch *, const struct step *, struct error *) = {
        [STEP_KERNEL] = run_kernel,
        [STEP_SIZES] = run_sizes,
        [STEP_TRANSFER] = run_transfer,
    };

    /* Asked after the last step too, which may have been left unfinished. */
    for (; is_still_wanted(batch) && *done < batch->plan->step_count; ++*done) {
        const struct step *step = batch->plan->steps[*done];
        if (step->needs_fence)
            TRY(batch->runner->device->ops->stream_wait(batch->runner->stream, err));

        TRY(run[step->kind](batch, step, err));
        if (step->device->is_host)
            collect_faults(batch, *done + 1);
    }
    return ST_OK;
}

static enum status run_batch(struct batch *batch, struct error *err)
{
    TRY(evaluate_pieces(batch, err));
    TRY(lay_out_workspaces(batch, err));

    /* Whatever happens, the stream must be idle before its memory is used again. */
    struct error ignored;
    size_t done = 0;
    enum status status = run_steps(batch, &done, err);
    enum status waited = batch->runner->device->ops->stream_wait(batch->runner->stream,
                                                                 status == ST_OK ? err : &ignored);
    TRY(status);
    TRY(waited);

    collect_faults(batch, done);
    return ST_OK;
}

void runner_run(struct runner *runner, struct piece *pieces, size_t count)
{
    struct batch batch = {
        .runner = runner,
        .program = pieces[0].task->program,
        .plan = pieces[0].task->program->plans,
        .pieces = pieces,
        .count = count,
    };
    while (batch.plan->device != runner->device)
        batch.plan++;
    for (size_t i = 0; i < count; i++)
        pieces[i].status = ST_OK;

    struct error err;
    enum status status = run_batch(&batch, &err);
    for (size_t i = 0; i < count && status != ST_OK; i++) {
        if (pieces[i].status == ST_OK) {
            pieces[i].status = status;
            pieces[i].error = err;
        }
    }
}
