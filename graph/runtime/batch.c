#include "graph/runtime/batch.h"

#include <string.h>

#include "base/macros.h"

/* One huge request should not hold its memory for good: a region larger than this is given back
 * when a batch needs only a small part of it. */
#define ALWAYS_KEPT_BYTES (256 * MIB)

/* On a GPU, only after so many such batches in a row. Freeing waits for all of its streams, and
 * ends this one's recordings, which long and short batches in turn would pay for each time. */
#define DEVICE_PATIENCE_BATCHES 4096

/* That of a GPU's own allocations, which its libraries' fastest kernels ask for. */
#define DEVICE_SLOT_ALIGNMENT_BYTES ((size_t)256)

/* Memory */

static void region_release(struct region *region)
{
    if (region->data)
        region->device->ops->memory_destroy(region->device, region->kind, region->data);
    region->data = NULL;
    region->capacity_bytes = 0;
    region->wasteful_batches = 0;
}

/* Asked once for each batch. */
static bool region_serves(struct region *region, size_t size_bytes)
{
    size_t capacity = region->capacity_bytes;
    bool is_wasteful = capacity > ALWAYS_KEPT_BYTES && size_bytes < capacity / 8;
    region->wasteful_batches = is_wasteful ? region->wasteful_batches + 1 : 0;

    int patience = region->device->is_host ? 0 : DEVICE_PATIENCE_BATCHES;
    return region->data && size_bytes <= capacity && region->wasteful_batches <= patience;
}

/* Does not keep the contents. */
static enum status region_replace(struct region *region, size_t size_bytes, struct error *err)
{
    /* Headroom, so that slowly growing batches do not allocate each time. */
    size_t capacity = size_bytes + MIN(size_bytes / 2, 16 * MIB) + CACHE_LINE_BYTES;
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

struct batch_memory batch_memory_for(struct device *device, struct device *host)
{
    return (struct batch_memory){
        .tables = {.device = host, .kind = MEMORY_DEVICE},
        .workspaces = {{.device = device, .kind = MEMORY_STAGING},
                       {.device = device, .kind = MEMORY_DEVICE}},
    };
}

static void release_regions(struct batch_memory *memory)
{
    region_release(&memory->tables);
    region_release(&memory->workspaces[false]);
    region_release(&memory->workspaces[true]);
}

static void release_stack(struct batch_memory *memory)
{
    for (struct batch_memory *next; (next = memory->next); free(next)) {
        release_regions(next);
        memory->next = next->next;
    }
}

void batch_memory_fini(struct batch_memory *memory)
{
    release_regions(memory);
    release_stack(memory);
}

void batch_memory_trim(struct batch_memory *memory)
{
    size_t total_bytes = 0;
    for (const struct batch_memory *at = memory->next; at; at = at->next)
        total_bytes += at->tables.capacity_bytes + at->workspaces[false].capacity_bytes +
                       at->workspaces[true].capacity_bytes;
    if (total_bytes > ALWAYS_KEPT_BYTES)
        release_stack(memory);
}

static enum status provide_next(struct batch_memory *memory, struct error *err)
{
    if (memory->next)
        return ST_OK;
    if (!(memory->next = malloc(sizeof *memory->next)))
        return fail_no_memory(err);

    *memory->next = batch_memory_for(memory->workspaces[true].device, memory->tables.device);
    return ST_OK;
}

/* Beginning a batch */

enum status batch_find_plan(struct batch *batch, struct error *err)
{
    const struct device *device = batch->memory->workspaces[true].device;
    batch->plan = program_plan(batch->program, device);
    return batch->plan ? ST_OK : fail(err, ST_UNAVAILABLE, "%s is lost", device->name);
}

enum status batch_init_inner(struct batch *batch, struct batch *caller,
                             const struct program *program, struct piece *pieces, struct error *err)
{
    TRY(provide_next(caller->last_memory, err));
    *batch = (struct batch){
        .runner = caller->runner,
        .memory = caller->last_memory->next,
        .program = program,
        .pieces = pieces,
        .held_bytes = caller->held_bytes,
    };
    return batch_find_plan(batch, err);
}

/* Laying out a batch */

enum status batch_evaluate(struct batch *batch, struct error *err)
{
    const struct plan *plan = batch->plan;
    size_t count = batch->count;
    size_t dim_count = batch->program->contract->dims.count;

    size_t used = 0;
    size_t values_at = take(&used, count * sizeof *batch->values);
    size_t own_values_at = take(&used, count * dim_count * sizeof(int64_t));
    size_t starts_at = take(&used, plan->buffer_count * (count + 1) * sizeof *batch->starts);
    size_t slots_at = take(&used, plan->slot_count * sizeof *batch->slots);
    size_t owners_at = take(&used, count * sizeof *batch->owners);
    size_t calls_at = take(&used, count * sizeof *batch->calls);
    size_t operands_at = take(&used, count * (size_t)plan->most_operands * sizeof *batch->operands);
    if (!region_serves(&batch->memory->tables, used))
        TRY(region_replace(&batch->memory->tables, used, err));

    char *tables = batch->memory->tables.data;
    batch->values = (const int64_t **)(tables + values_at);
    batch->starts = (int64_t *)(tables + starts_at);
    batch->slots = (struct slot_place *)(tables + slots_at);
    batch->owners = (size_t *)(tables + owners_at);
    batch->calls = (struct call *)(tables + calls_at);
    batch->operands = (struct tensor *)(tables + operands_at);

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

/* A size can be negative where its guard has to wait for a late one. The piece will fail then. */
static int64_t piece_size(const struct batch *batch, const struct dim *dim, size_t at)
{
    return MAX(dim_value(dim, batch->values[at]), 0);
}

int64_t batch_total(const struct batch *batch, const struct dim *dim)
{
    int64_t total = 0;
    for (size_t i = 0; i < batch->count; i++)
        total = saturating_add(total, piece_size(batch, dim, i));
    return total;
}

static int64_t capacity_for(const struct batch *batch, struct multiple size)
{
    return saturating_mul(size.factor, batch->capacities[size.bucket_dim]);
}

int64_t batch_rows(const struct batch *batch, const struct step *step)
{
    return batch->capacities && !step->device->is_host ? capacity_for(batch, step->bucketed_rows)
                                                       : batch_total(batch, step->rows);
}

static int64_t *starts_of(const struct batch *batch, const struct plan_buffer *buffer)
{
    return &batch->starts[buffer->id * (batch->count + 1)];
}

/* Puts the pieces end to end in each of the slot's buffers, and returns the slot's size. Each
 * piece's workspace was checked against the limit by now, so nothing overflows. */
static size_t lay_out_slot(struct batch *batch, const struct slot *slot)
{
    size_t largest = 0;
    for (const struct plan_buffer *buffer = slot->buffers; buffer; buffer = buffer->next_in_slot) {
        int64_t *starts = starts_of(batch, buffer);
        starts[0] = 0;
        for (size_t i = 0; i < batch->count; i++)
            starts[i + 1] = starts[i] + piece_size(batch, buffer->elements, i);
        largest = MAX(largest, (size_t)batch_elements(batch, buffer) * dtype_size(buffer->dtype));
    }
    return largest;
}

/* Gives the segment's slots their places in the memory, and counts its bytes by `on_device`. */
static void place_slots(struct batch *batch, const struct segment *segment,
                        struct batch_memory *memory, size_t *used)
{
    for (size_t i = 0; i < segment->slots.count; i++) {
        size_t index = segment->slots.at[i];
        bool on_device = batch->plan->slots[index].on_device;
        size_t size_bytes = lay_out_slot(batch, &batch->plan->slots[index]);
        batch->slots[index] = (struct slot_place){
            &memory->workspaces[on_device],
            take(&used[on_device],
                 on_device ? ROUND_UP(size_bytes, DEVICE_SLOT_ALIGNMENT_BYTES) : size_bytes)};
    }
    batch->last_memory = memory;
}

static enum status fit_workspaces(struct batch *batch, const size_t *used, struct error *err)
{
    struct batch_memory *memory = batch->last_memory;
    for (int i = 0; i < (batch->plan->device->is_host ? 1 : 2); i++) {
        if (region_serves(&memory->workspaces[i], used[i]))
            continue;
        memory->moves++;
        TRY(region_replace(&memory->workspaces[i], used[i], err));
    }
    return ST_OK;
}

enum status batch_lay_out(struct batch *batch, struct error *err)
{
    const struct plan *plan = batch->plan;
    size_t fault_bytes = 0;
    for (size_t i = 0; i < plan->step_count; i++)
        fault_bytes += plan->steps[i]->may_fault * batch->count * sizeof *batch->faults;

    /* The faults come last, since their number must not move a slot that a recording knows. */
    size_t used[2] = {0};
    place_slots(batch, &plan->segments[0], batch->memory, used);
    size_t faults_at = take(&used[false], fault_bytes);
    TRY(fit_workspaces(batch, used, err));

    batch->faults = memset(batch->memory->workspaces[false].data + faults_at, 0, fault_bytes);
    return ST_OK;
}

enum status batch_lay_out_segment(struct batch *batch, const struct segment *segment,
                                  struct error *err)
{
    if (segment->slots.count == 0)
        return ST_OK;

    size_t used[2] = {0};
    TRY(provide_next(batch->last_memory, err));
    place_slots(batch, segment, batch->last_memory->next, used);
    return fit_workspaces(batch, used, err);
}

/* Binding operands */

int64_t batch_elements(const struct batch *batch, const struct plan_buffer *buffer)
{
    return batch->capacities ? capacity_for(batch, buffer->bucketed)
                             : starts_of(batch, buffer)[batch->count];
}

char *batch_piece_data(const struct batch *batch, const struct plan_buffer *buffer, size_t at)
{
    size_t size = dtype_size(buffer->dtype);
    if (buffer->kind == BUFFER_CONSTANT)
        return buffer->data;
    if (buffer->kind == BUFFER_SCRATCH) {
        const struct slot_place *slot = &batch->slots[buffer->index];
        return slot->workspace->data + slot->offset_bytes +
               (size_t)starts_of(batch, buffer)[at] * size;
    }

    const struct piece *piece = &batch->pieces[at];
    const struct task *task = piece->task;
    const struct tensor *whole =
        &(buffer->kind == BUFFER_OUTPUT ? task->outputs : task->inputs)[buffer->index];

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
    const struct plan_buffer *buffer = operand->buffer;
    if (!buffer) {
        *tensor = (struct tensor){0};
        return ST_OK;
    }

    const int64_t *values = batch->values[at];
    int64_t elements = dim_value(buffer->elements, values);
    view_evaluate(&operand->view, values, tensor);
    if (operand->layout == LAYOUT_PACKED) {
        operand_pack_rows(operand, step->row_axes, rows, tensor);
        elements = batch_elements(batch, buffer);
    }

    /* Repeated and empty views take no memory, so no limit has bounded their shapes yet. */
    if (shape_check(&tensor->shape, err) != ST_OK) {
        error_prefix(err, "%s", step->name);
        return ST_INVALID;
    }

    int64_t offset =
        shape_elements(&tensor->shape) > 0 ? dim_value(operand->view.offset, values) : 0;
    size_t size = dtype_size(buffer->dtype);
    char *data = batch_piece_data(batch, buffer, at);

    tensor->dtype = buffer->dtype;
    tensor->device = buffer->on_device ? batch->plan->device : NULL;
    tensor->data = data ? data + (size_t)offset * size : NULL;
    tensor->size_bytes = (size_t)MAX(elements - offset, 0) * size;
    return ST_OK;
}

enum status batch_bind_operand(const struct batch *batch, const struct step *step,
                               const struct operand *operand, size_t at, struct tensor *tensor,
                               struct error *err)
{
    return bind_operand(batch, step, operand, at, 0, tensor, err);
}

enum status batch_add_call(struct batch *batch, const struct step *step, size_t at, int64_t rows,
                           struct error *err)
{
    struct call *call = &batch->calls[batch->launch.count];
    struct tensor *in = &batch->operands[batch->launch.count * (size_t)step_operand_count(step)];
    struct tensor *out = in + step->in_count;
    *call = (struct call){
        .attrs = step->takes_request_attrs ? &batch->pieces[at].task->attrs : &step->attrs,
        .in = in,
        .out = out,
        .in_count = step->in_count,
        .out_count = step->out_count,
        .fault = step->may_fault ? &batch->faults[batch->faults_used + at] : NULL,
        .strings = batch->pieces[at].task->strings,
    };

    bool has_results = false;
    for (int i = 0; i < step->out_count; i++) {
        TRY(bind_operand(batch, step, &step->out[i], at, rows, &out[i], err));
        has_results |= tensor_is_present(&out[i]) && shape_elements(&out[i].shape) > 0;
    }
    if (!has_results)
        return ST_OK;

    for (int i = 0; i < step->in_count; i++)
        TRY(bind_operand(batch, step, &step->in[i], at, rows, &in[i], err));
    TRY(call_check(call, step->kernel, step->device, err));

    batch->owners[batch->launch.count++] = at;
    return ST_OK;
}
