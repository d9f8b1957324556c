#include "config.h"

#include "graph/runtime/runner.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/macros.h"
#include "graph/runtime/buckets.h"
#include "graph/runtime/segments.h"

struct runner {
    struct device *device;
    struct stream *stream, *host_stream;
    struct batch_memory memories[2]; /* the second is for a batch within another */
    int running;                     /* batches */
    struct yield *yield;             /* may be NULL */
    struct buckets buckets;
    struct trace *trace; /* may be NULL */
    uint32_t track;
};

enum status runner_create(struct device *device, struct device *host, struct runner **out,
                          struct error *err)
{
    struct runner *runner = malloc(sizeof *runner);
    if (!runner)
        return fail_no_memory(err);

    *runner = (struct runner){.device = device};
    for (size_t i = 0; i < COUNT_OF(runner->memories); i++)
        runner->memories[i] = batch_memory_for(device, host);

    enum status status = device->ops->stream_create(device, &runner->stream, err);
    runner->buckets.stream = runner->stream;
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

    buckets_fini(&runner->buckets);
    if (runner->host_stream && runner->host_stream != runner->stream)
        runner->host_stream->device->ops->stream_destroy(runner->host_stream);
    if (runner->stream)
        runner->device->ops->stream_destroy(runner->stream);

    for (size_t i = 0; i < COUNT_OF(runner->memories); i++)
        batch_memory_fini(&runner->memories[i]);
    free(runner);
}

void runner_trace(struct runner *runner, struct trace *trace, uint32_t track)
{
    runner->trace = trace;
    runner->track = track;
}

void runner_set_yield(struct runner *runner, struct yield *yield)
{
    runner->yield = runner->device->is_host ? yield : NULL;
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
        .yield = batch->runner->yield,
    };

    if (step->row_axes > 0) {
        TRY(batch_add_call(batch, step, 0, batch_rows(batch, step), err));
    } else {
        for (size_t i = 0; i < batch->count; i++) {
            struct piece *piece = &batch->pieces[i];
            if (piece->status == ST_OK)
                piece->status = batch_add_call(batch, step, i, 0, &piece->error);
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
    const struct plan_buffer *buffer = step->out[0].buffer;
    for (size_t at = 0; at < batch->count; at++)
        for (int64_t i = 0; i < buffer->elements->low; i++)
            element_store_int(batch_piece_data(batch, buffer, at), buffer->dtype, i,
                              dim_value(step->sizes[i], batch->values[at]));
    return ST_OK;
}

static enum status run_transfer(struct batch *batch, const struct step *step, struct error *err)
{
    const struct plan_buffer *from = step->in[0].buffer;
    const struct plan_buffer *to = step->out[0].buffer;
    size_t size_bytes = (size_t)batch_elements(batch, from) * dtype_size(from->dtype);
    if (size_bytes == 0)
        return ST_OK;

    return step->device->ops->copy(
        batch->runner->stream, to->on_device ? COPY_TO_DEVICE : COPY_TO_HOST,
        batch_piece_data(batch, to, 0), batch_piece_data(batch, from, 0), size_bytes, err);
}

static void report_fault(const struct step *step, const struct fault *fault, struct piece *piece)
{
    if (*fault->reason) {
        enum status status = fault->status ? (enum status)fault->status : ST_INVALID;
        piece->status = fail(&piece->error, status, "%s: %.*s", step->name,
                             (int)sizeof fault->reason, fault->reason);
        return;
    }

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

static enum status run_step(struct batch *batch, const struct step *step, struct error *err)
{
    static enum status (*const run[])(struct batch *, const struct step *, struct error *) = {
        [STEP_KERNEL] = run_kernel,   [STEP_SIZES] = run_sizes, [STEP_TRANSFER] = run_transfer,
        [STEP_RESOLVE] = run_resolve, [STEP_CALL] = run_call,
    };

    const struct runner *runner = batch->runner;
    if (!trace_is_on(runner->trace))
        return run[step->kind](batch, step, err);

    struct span span = {.kind = SPAN_STEP, .track = runner->track, .start_ns = clock_now_ns()};
    enum status status = run[step->kind](batch, step, err);
    span.end_ns = clock_now_ns();
    trace_add(runner->trace, span, step->label, step->name);
    return status;
}

/* A step with a call for each piece is live: its calls are never the same twice. */
static enum status run_for_recording(struct batch *batch, bool is_recording, struct error *err)
{
    const struct plan *plan = batch->plan;
    size_t faults_used = batch->faults_used;
    enum status status = ST_OK;
    for (size_t i = plan->first_device_step; i < plan->end_device_step && status == ST_OK; i++) {
        const struct step *step = plan->steps[i];
        bool is_live = step->kind == STEP_KERNEL && step->row_axes == 0;
        if (is_recording || is_live) {
            plan->device->ops->replay->mark_step(batch->runner->stream, is_live);
            status = run_step(batch, step, err);
        }
    }

    /* The same steps may yet be run again. */
    batch->faults_used = faults_used;
    return status;
}

/* Enqueues all of the device's steps at once, or none. */
static bool replay_device_steps(struct batch *batch, struct bucket *bucket)
{
    const struct plan *plan = batch->plan;
    if (!buckets_replay(&batch->runner->buckets, bucket, batch, run_for_recording))
        return false;

    for (size_t i = plan->first_device_step; i < plan->end_device_step; i++)
        batch->faults_used += plan->steps[i]->may_fault ? batch->count : 0;
    return true;
}

/* GCC drops the calls of a function that does nothing but prefetch. */
#define PREFETCHER static inline __attribute__((always_inline)) void

PREFETCHER prefetch(const void *memory, size_t size_bytes)
{
    for (size_t at = 0; at < size_bytes; at += CACHE_LINE_BYTES)
        __builtin_prefetch((const char *)memory + at);
    __builtin_prefetch((const char *)memory + size_bytes - 1);
}

/* A large model's weights push the plan out of every cache, and a step is a chain of pointers.
 * So each link is asked for a step before the one that it leads to. */
PREFETCHER prefetch_steps_after(const struct plan *plan, size_t at)
{
    if (at + 3 >= plan->step_count)
        return;

    const struct step *next = plan->steps[at + 1], *second = plan->steps[at + 2];
    prefetch(plan->steps[at + 3], sizeof(struct step));
    prefetch(second->in, (size_t)step_operand_count(second) * sizeof(struct operand));
    for (int i = 0; i < step_operand_count(next); i++)
        if (next->in[i].buffer)
            prefetch(next->in[i].buffer, sizeof(struct plan_buffer));
}

static enum status run_steps(struct batch *batch, struct bucket *bucket, size_t *done,
                             struct error *err)
{
    const struct plan *plan = batch->plan;
    struct yield *yield = batch->runner->yield;

    /* Asked after the last step too, which may have been left unfinished. */
    while (is_still_wanted(batch) && *done < plan->step_count) {
        if (bucket && *done == plan->first_device_step && replay_device_steps(batch, bucket)) {
            *done = plan->end_device_step;
            continue;
        }

        if (yield && yield->is_due(yield))
            yield->give_way(yield);

        const struct step *step = plan->steps[*done];
        prefetch_steps_after(plan, *done);
        if (step->needs_fence)
            TRY(batch->runner->device->ops->stream_wait(batch->runner->stream, err));

        /* The step before may have been left unfinished, or have found bad data on the device. */
        if (step->late) {
            collect_faults(batch, *done);
            is_still_wanted(batch);
        }

        TRY(run_step(batch, step, err));
        ++*done;
        if (step->device->is_host)
            collect_faults(batch, *done);
    }
    return ST_OK;
}

/* Sets `bucket` if the batch is laid out for a recording. A trace wants a span for each step. */
static enum status lay_out(struct batch *batch, struct bucket **bucket, struct error *err)
{
    struct runner *runner = batch->runner;
    TRY(batch_evaluate(batch, err));

    *bucket = trace_is_on(runner->trace) ? NULL : buckets_choose(&runner->buckets, batch);
    batch->capacities = *bucket ? (*bucket)->capacities : NULL;
    if (*bucket && batch_lay_out(batch, err) == ST_OK)
        return ST_OK;

    /* With no filler, it may still fit. */
    *bucket = NULL;
    batch->capacities = NULL;
    return batch_lay_out(batch, err);
}

enum status run_planned_batch(struct batch *batch, struct error *err)
{
    struct bucket *bucket;
    size_t done = 0;
    enum status status = lay_out(batch, &bucket, err);
    if (status == ST_OK)
        status = run_steps(batch, bucket, &done, err);

    /* Whatever happens, the stream must be idle before its memory is used again. */
    struct error later;
    enum status waited = batch->runner->device->ops->stream_wait(batch->runner->stream,
                                                                 status == ST_OK ? err : &later);

    /* Another call may have met the loss first, and only a wait can always tell it. */
    if (status == ST_INTERNAL && waited != ST_OK && atomic_load(&batch->runner->device->is_lost)) {
        *err = later;
        return waited;
    }
    TRY(status);
    TRY(waited);

    collect_faults(batch, done);
    return ST_OK;
}

static enum status run_batch(struct batch *batch, struct error *err)
{
    TRY(batch_find_plan(batch, err));
    if (batch->plan->segment_count > 1)
        segments_begin(batch);

    enum status status = run_planned_batch(batch, err);
    batch_memory_trim(batch->memory);
    return status;
}

/* Memory that runs out is worth a retry, unless one item needs more than there is. */
static void blame_size(struct device *device, struct piece *piece)
{
    uint64_t used_bytes, total_bytes;
    int64_t size_bytes = piece->task->item_workspace_bytes;
    if (device->ops->memory_usage && device->ops->memory_usage(device, &used_bytes, &total_bytes) &&
        (uint64_t)size_bytes > total_bytes)
        piece->status =
            fail(&piece->error, ST_TOO_LARGE,
                 "computing this needs %" PRId64 " bytes of workspace, and %s has %" PRIu64,
                 size_bytes, device->name, total_bytes);
}

void runner_run(struct runner *runner, struct piece *pieces, size_t count)
{
    struct batch batch = {
        .runner = runner,
        .memory = &runner->memories[runner->running],
        .program = pieces[0].task->program,
        .pieces = pieces,
        .count = count,
    };
    for (size_t i = 0; i < count; i++)
        pieces[i].status = ST_OK;

    struct error err;
    const struct device_ops *ops = runner->device->ops;
    bool is_outermost = runner->running++ == 0;
    if (is_outermost && ops->stream_hold)
        ops->stream_hold(runner->stream);
    enum status status = run_batch(&batch, &err);
    if (is_outermost && ops->stream_release)
        ops->stream_release(runner->stream);
    runner->running--;

    for (size_t i = 0; i < count && status != ST_OK; i++) {
        if (pieces[i].status == ST_OK) {
            pieces[i].status = status;
            pieces[i].error = err;
            if (status == ST_UNAVAILABLE)
                blame_size(runner->device, &pieces[i]);
        }
    }

    for (size_t i = 0; i < count && count > 1; i++)
        if (pieces[i].status == ST_WOULD_BLOCK)
            runner_run(runner, &pieces[i], 1);
}
