/* calls.c: runs the step that calls a subgraph; see graph/ir/subgraph.h.
 *
 * Each piece of the batch has a frame, with a task of the subgraph. An If is one trip through one
 * of two bodies, and a loop is trips through one body until no frame wants another. The results
 * stay in the frames until their sizes have been admitted, and are then copied to the step's
 * outputs. */
#include <inttypes.h>
#include <string.h>

#include "base/macros.h"
#include "graph/runtime/segments.h"

struct frame {
    struct piece *caller;
    const struct body *body;
    struct task task;
    int64_t trips, most_trips;

    /* A trip's outputs are the next one's inputs, so each lasts for two. */
    struct arena arenas[2];

    /* The step's outputs so far. Those that a loop joins are on the heap. */
    struct tensor *results;
    size_t *capacities_bytes;
    int64_t results_bytes;
};

struct subgraph_call {
    struct batch *batch;
    const struct step *step;
    struct arena arena;
    struct frame *frames; /* for each piece of the batch */

    /* Those that make the current trip. */
    struct piece *pieces;
    struct frame **owners;
};

static bool is_joined(const struct late *late, int output)
{
    return late->trip && output >= late->carried_count;
}

static enum status frame_init(struct subgraph_call *call, size_t at, struct error *err)
{
    const struct step *step = call->step;
    const struct late *late = step->late;
    struct frame *frame = &call->frames[at];
    size_t out_count = (size_t)step->out_count;

    struct tensor *operands = ARENA_NEW(&call->arena, struct tensor, (size_t)step->in_count);
    struct tensor *outputs = ARENA_NEW(&call->arena, struct tensor, out_count);
    frame->results = ARENA_NEW(&call->arena, struct tensor, out_count);
    frame->capacities_bytes = ARENA_NEW(&call->arena, size_t, out_count);
    if (!operands || !outputs || !frame->results || !frame->capacities_bytes)
        return fail_no_memory(err);
    for (int i = 0; i < step->in_count; i++)
        TRY(batch_bind_operand(call->batch, step, &step->in[i], at, &operands[i], err));

    int64_t first = element_load_int(operands[0].data, operands[0].dtype, 0);
    frame->most_trips = late->trip ? first : 1;
    frame->body = &late->bodies[!late->trip && first == 0];
    frame->task = (struct task){
        .program = frame->body->program,
        .inputs = operands + frame->body->first_input,
        .outputs = outputs,
        .symbols = frame->caller->task->symbols,
        .limits = frame->caller->task->limits,
        .strings = frame->caller->task->strings,
        .item_count = 1,
    };
    for (int i = 0; i < late->carried_count; i++)
        frame->results[i] = frame->task.inputs[i];
    return ST_OK;
}

static void frame_fini(struct frame *frame, const struct step *step)
{
    for (int i = 0; frame->results && i < step->out_count; i++)
        if (is_joined(step->late, i))
            free(frame->results[i].data);
    arena_fini(&frame->arenas[0]);
    arena_fini(&frame->arenas[1]);
}

/* Gives the symbols of that segment among the dims the sizes that the shape has there. */
static void bind_shape(const struct dims *dims, int segment, const struct shape *shape,
                       int64_t *symbols)
{
    for (int axis = 0; axis < dims->rank; axis++)
        if (dims->at[axis]->segment == segment)
            symbols[dims->at[axis]->index] = shape->dims[axis];
}

/* Trips */

static bool wants_trip(const struct frame *frame, const struct body *body, const struct late *late)
{
    if (frame->caller->status != ST_OK || frame->body != body || frame->trips >= frame->most_trips)
        return false;
    return !late->trip || element_load_int(frame->results[0].data, DT_BOOL, 0);
}

/* A loop that is certain to pass the limit is refused at once, and holds up no batch. */
static enum status charge_trip(const struct frame *frame, const struct late *late,
                               struct error *err)
{
    int64_t limit = frame->task.limits.loop_trips;
    int64_t certain = late->never_breaks ? frame->most_trips - frame->trips : 1;
    if (limit > 0 && certain > limit - frame->caller->used.trips)
        return fail(err, ST_TOO_LARGE,
                    "the request's loops need more than %" PRId64
                    " trips, which is the limit (--max-loop-trips)",
                    limit);

    frame->caller->used.trips++;
    return ST_OK;
}

static enum status begin_trip(const struct subgraph_call *call, struct frame *frame,
                              struct batch *inner, struct error *err)
{
    const struct late *late = call->step->late;
    const struct segment *entry = &inner->plan->segments[0];
    struct task *task = &frame->task;
    struct piece *caller = frame->caller;

    if (late->trip) {
        TRY(charge_trip(frame, late, err));
        task->symbols[late->trip->index] = frame->trips;
    }
    for (int i = 0; i < late->carried_count; i++) {
        task->inputs[i] = frame->results[i];
        bind_shape(&task->program->contract->inputs[i].shape, entry->number, &task->inputs[i].shape,
                   task->symbols);
    }
    task->arena = &frame->arenas[frame->trips % 2];
    arena_fini(task->arena);

    struct piece *piece = &inner->pieces[inner->count];
    piece->task = task;
    piece->item_count = 1;
    piece->abandoned = caller->abandoned;
    piece->status = ST_OK;
    piece->used = caller->used;
    TRY(segment_admit(inner->plan, entry, piece, &inner->held_bytes, err));

    call->owners[inner->count++] = frame;
    return ST_OK;
}

static enum status join(const struct step *step, struct frame *frame, int output, struct error *err)
{
    const struct tensor *part = &frame->task.outputs[output];
    struct tensor *whole = &frame->results[output];

    struct shape shape = part->shape;
    shape.dims[0] = whole->shape.dims[0];
    if (frame->trips > 0 && !shape_equal(&shape, &whole->shape))
        return fail(err, ST_INVALID,
                    "%s: '%s' is %s in trip %" PRId64 ", which does not fit the %s of those before",
                    step->name, frame->task.program->contract->outputs[output].name,
                    shape_text(&part->shape).text, frame->trips, shape_text(&whole->shape).text);
    shape.dims[0] += part->shape.dims[0];
    TRY(shape_check(&shape, err));

    size_t size_bytes = whole->size_bytes + part->size_bytes;
    if (size_bytes > frame->capacities_bytes[output]) {
        void *larger = realloc(whole->data, 2 * size_bytes);
        if (!larger)
            return fail_no_memory(err);
        whole->data = larger;
        frame->capacities_bytes[output] = 2 * size_bytes;
    }

    if (part->size_bytes > 0)
        memcpy((char *)whole->data + whole->size_bytes, part->data, part->size_bytes);
    *whole = tensor_dense(whole->data, part->dtype, &shape);
    return ST_OK;
}

/* What a frame holds between trips counts as workspace. */
static void charge_results(struct batch *batch, struct frame *frame, int64_t size_bytes)
{
    frame->caller->used.held_bytes += size_bytes - frame->results_bytes;
    batch->held_bytes += size_bytes - frame->results_bytes;
    frame->results_bytes = size_bytes;
}

static enum status end_trip(const struct subgraph_call *call, struct frame *frame,
                            const struct piece *piece, struct error *err)
{
    const struct step *step = call->step;
    frame->caller->used.cost = piece->used.cost;
    frame->caller->used.trips = piece->used.trips;
    if (piece->status != ST_OK) {
        *err = piece->error;
        return piece->status;
    }

    int64_t size_bytes = 0;
    for (int i = 0; i < step->out_count; i++) {
        if (is_joined(step->late, i))
            TRY(join(step, frame, i, err));
        else
            frame->results[i] = frame->task.outputs[i];
        size_bytes += (int64_t)frame->results[i].size_bytes;
    }
    charge_results(call->batch, frame, size_bytes);
    frame->trips++;
    return ST_OK;
}

/* Runs one batch of the body, and tells whether any frame wanted that. */
static enum status run_trip(struct subgraph_call *call, const struct body *body, bool *has_run,
                            struct error *err)
{
    struct batch inner;
    TRY(batch_init_inner(&inner, call->batch, body->program, call->pieces, err));

    for (struct frame *frame = call->frames; frame < call->frames + call->batch->count; frame++) {
        struct piece *caller = frame->caller;
        if (!wants_trip(frame, body, call->step->late))
            continue;
        caller->status = begin_trip(call, frame, &inner, &caller->error);
        if (caller->status == ST_TOO_LARGE)
            error_prefix(&caller->error, "%s", call->step->name);
    }

    *has_run = inner.count > 0;
    if (*has_run)
        TRY(run_planned_batch(&inner, err));

    for (size_t i = 0; i < inner.count; i++) {
        struct piece *caller = call->owners[i]->caller;
        caller->status = end_trip(call, call->owners[i], &inner.pieces[i], &caller->error);
    }
    return ST_OK;
}

/* Results */

static enum status store_results(const struct subgraph_call *call, size_t at, struct error *err)
{
    const struct step *step = call->step;
    for (int i = 0; i < step->out_count; i++) {
        const struct tensor *result = &call->frames[at].results[i];
        struct tensor place;
        TRY(batch_bind_operand(call->batch, step, &step->out[i], at, &place, err));

        size_t size_bytes = (size_t)shape_elements(&place.shape) * dtype_size(place.dtype);
        if (size_bytes == 0)
            continue;
        if (!shape_equal(&place.shape, &result->shape))
            return fail(err, ST_INTERNAL, "%s: it gives %s where the plan has %s", step->name,
                        shape_text(&result->shape).text, shape_text(&place.shape).text);
        memcpy(place.data, result->data, size_bytes);
    }
    return ST_OK;
}

static enum status return_results(struct subgraph_call *call, struct error *err)
{
    struct batch *batch = call->batch;
    const struct late *late = call->step->late;
    for (size_t at = 0; at < batch->count; at++)
        for (int i = 0; i < call->step->out_count && batch->pieces[at].status == ST_OK; i++)
            bind_shape(&late->results[i].shape, late->segment, &call->frames[at].results[i].shape,
                       batch->pieces[at].task->symbols);
    TRY(segment_enter(batch, call->step, err));

    for (size_t at = 0; at < batch->count; at++) {
        struct piece *piece = &batch->pieces[at];
        if (piece->status == ST_OK)
            piece->status = store_results(call, at, &piece->error);
        charge_results(batch, &call->frames[at], 0);
    }
    return ST_OK;
}

static enum status run_frames(struct subgraph_call *call, struct error *err)
{
    const struct late *late = call->step->late;
    for (size_t at = 0; at < call->batch->count; at++) {
        struct piece *piece = call->frames[at].caller = &call->batch->pieces[at];
        if (piece->status == ST_OK)
            piece->status = frame_init(call, at, &piece->error);
    }

    for (const struct body *body = late->bodies; body < late->bodies + late->body_count; body++)
        for (bool has_run = true; has_run;)
            TRY(run_trip(call, body, &has_run, err));
    return return_results(call, err);
}

enum status run_call(struct batch *batch, const struct step *step, struct error *err)
{
    struct subgraph_call call = {.batch = batch, .step = step};
    call.frames = ARENA_NEW(&call.arena, struct frame, batch->count);
    call.pieces = ARENA_NEW(&call.arena, struct piece, batch->count);
    call.owners = ARENA_NEW(&call.arena, struct frame *, batch->count);
    if (!call.frames || !call.pieces || !call.owners) {
        arena_fini(&call.arena);
        return fail_no_memory(err);
    }

    enum status status = run_frames(&call, err);
    for (size_t at = 0; at < batch->count; at++)
        frame_fini(&call.frames[at], step);
    arena_fini(&call.arena);
    return status;
}
