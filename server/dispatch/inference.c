#include "server/dispatch/inference.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/thread.h"
#include "server/catalog/policy.h"
#include "server/dispatch/classify.h"
#include "server/dispatch/ensemble.h"
#include "server/dispatch/spans.h"
#include "server/dispatch/turns.h"

static void do_nothing(uv_work_t *work)
{
    (void)work;
}

enum status dispatcher_init(struct dispatcher *dispatcher, struct error *err)
{
    TRY(mailbox_init(&dispatcher->mailbox, dispatcher->loop, err));
    uv_prepare_init(dispatcher->loop, &dispatcher->flush);
    uv_timer_init(dispatcher->loop, &dispatcher->expiry);
    uv_unref((uv_handle_t *)&dispatcher->expiry);
    dispatcher->expiry_ns = NO_DEADLINE;

    /* libuv starts its pool on first use, and aborts if it cannot: better now than under load. */
    sigset_t mask = thread_block_signals();
    (void)uv_queue_work(dispatcher->loop, &dispatcher->warm_up, do_nothing, NULL);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return ST_OK;
}

void dispatcher_fini(struct dispatcher *dispatcher)
{
    mailbox_fini(&dispatcher->mailbox);
    uv_close((uv_handle_t *)&dispatcher->flush, NULL);
    uv_close((uv_handle_t *)&dispatcher->expiry, NULL);
}

static void on_flush(uv_prepare_t *flush)
{
    scheduler_flush(CONTAINER_OF(flush, struct dispatcher, flush)->catalog->serving.scheduler);
    uv_prepare_stop(flush);
}

static void on_expiry(uv_timer_t *expiry);

static void watch_deadline(struct dispatcher *dispatcher, uint64_t deadline_ns)
{
    if (deadline_ns == 0 || deadline_ns >= dispatcher->expiry_ns)
        return;

    uint64_t now_ns = clock_now_ns();
    uint64_t wait_ms = deadline_ns > now_ns ? (deadline_ns - now_ns) / NS_PER_MS : 0;
    dispatcher->expiry_ns = deadline_ns;
    uv_timer_start(&dispatcher->expiry, on_expiry, wait_ms + 1, 0);
}

static void on_expiry(uv_timer_t *expiry)
{
    struct dispatcher *dispatcher = CONTAINER_OF(expiry, struct dispatcher, expiry);
    dispatcher->expiry_ns = NO_DEADLINE;
    watch_deadline(dispatcher, scheduler_expire(dispatcher->catalog->serving.scheduler));
    watch_deadline(dispatcher, sequences_expire(&dispatcher->catalog->sequences, clock_now_ns()));
}

static void trace_request(const struct inference *inference, uint64_t now_ns)
{
    struct dispatcher *dispatcher = inference->dispatcher;
    const struct job *job = &inference->job;
    uint32_t track = dispatcher->traced_count++;

    /* An error's text may quote the request, so it stays out. */
    const char *outcome = job->status == ST_OK      ? "succeeded"
                          : inference->is_cancelled ? "cancelled"
                                                    : "failed";
    struct span whole = {SPAN_REQUEST, track, inference->started_ns, .end_ns = now_ns};
    struct span queued = {SPAN_QUEUE, track, job->submitted_ns, .end_ns = job->started_ns};
    trace_add(dispatcher->trace, whole, inference->served->name, outcome);
    if (job->started_ns != 0)
        trace_add(dispatcher->trace, queued, "queued", "");
}

static void count_outcome(const struct inference *inference)
{
    struct served_model *served = inference->served;
    const struct job *job = &inference->job;
    uint64_t now_ns = clock_now_ns();
    served->last_request_ns = now_ns;

    if (job->status == ST_OK) {
        bool has_computed = inference->first_submitted_ns != 0;
        uint64_t decoded_ns = has_computed ? inference->first_submitted_ns : now_ns;
        if (inference->joined_ns != 0)
            decoded_ns = inference->joined_ns;
        served->success_ns += now_ns - inference->started_ns;
        served->decode_ns += decoded_ns - inference->started_ns;
        served->encode_ns += has_computed ? now_ns - inference->encoding_since_ns : 0;
        served->successes++;
    } else {
        served->failure_ns += now_ns - inference->started_ns;
        served->failures[inference->is_cancelled ? FAILURE_CANCELED : inference->reason]++;
    }

    if (trace_is_on(inference->dispatcher->trace))
        trace_request(inference, now_ns);
    if (job->status == ST_INTERNAL)
        log_error("model '%s': %s", served->name, job->error.text);
}

/* Before the reply, so that the client's next request finds the new state. */
static void leave_sequences(struct inference *inference)
{
    struct sequence_store *store = &inference->dispatcher->catalog->sequences;
    struct sequence_party *party = &inference->party;
    struct job *job = &inference->job;
    uint64_t now_ns = clock_now_ns();

    job->status = sequences_leave(store, party, job->status, now_ns, &job->error);
    for (size_t i = 0; i < party->claim_count; i++)
        watch_deadline(inference->dispatcher, now_ns + party->claims[i].model->max_idle_ns);
}

static void finish(struct inference *inference)
{
    struct job *job = &inference->job;
    struct served_model *served = inference->served;
    if (inference->request_trace)
        spans_note_end(inference);
    binding_fini(&inference->binding);

    if (inference->is_cancelled)
        job->status = fail(&job->error, ST_CANCELLED, "the request was cancelled");
    if (inference->joined_ns != 0)
        leave_sequences(inference);
    steps_fini(inference->steps);
    if (!inference->root)
        members_release(inference->members);
    if (served)
        count_outcome(inference);
    inference->ops->finish(inference, job->status, &job->error);
    served_release(served);
}

/* The steps on the host. Each sets the next phase, or leaves it if it has to wait for another
 * thread or another turn. */

/* A generator can also answer in one piece. */
static enum status check_decoupled(const struct inference *inference, const struct model *model,
                                   struct error *err)
{
    const char *name = inference->served->name;
    if (!inference->ops->send_piece && !model->generator)
        return fail(err, ST_UNSUPPORTED,
                    "model '%s' is decoupled: it answers in pieces, so call it with "
                    "ModelStreamInfer or generate_stream",
                    name);

    for (size_t i = 0; i < inference->request.output_count; i++)
        if (inference->request.outputs[i].class_count > 0)
            return fail(err, ST_UNSUPPORTED, "model '%s' is decoupled, and has no classification",
                        name);
    return ST_OK;
}

/* Takes the members and the turns that the request needs. */
static enum status gather(struct inference *inference, struct error *err)
{
    if (inference->served->model->ensemble && !inference->root)
        TRY(members_acquire(inference->dispatcher->catalog, inference->served, inference->arena,
                            &inference->members, err));
    TRY(turns_claim(inference, err));
    if (inference->party.claim_count > 0)
        inference->phase = PHASE_JOIN;
    return ST_OK;
}

static enum status decode(struct inference *inference, bool may_block, struct error *err)
{
    if (!may_block && !is_quick(inference->decoding_ns))
        return ST_OK;

    TRY(inference->ops->decode(inference, err));
    inference->phase = inference->served ? PHASE_HOST_STAGES : PHASE_END;
    if (!inference->served)
        return ST_OK;
    if (inference->came_while_draining)
        return fail(err, ST_UNAVAILABLE, "the server is draining, and takes no new requests");

    struct model *model = inference->model;
    if (!model)
        model = model_for_request(inference->served->model, &inference->request);
    if (model->is_decoupled)
        TRY(check_decoupled(inference, model, err));
    binding_init(&inference->binding, model, &inference->request, inference->arena);
    inference->binding.note_stage = inference->request_trace ? spans_note_stage : NULL;
    return model->ensemble || model->stateful ? gather(inference, err) : ST_OK;
}

static enum status run_stages(struct inference *inference, bool may_block, struct error *err)
{
    static const enum phase next_phases[] = {
        [STOP_FOR_HOST] = PHASE_HOST_STAGES,
        [STOP_FOR_GRAPH] = PHASE_GRAPH,
        [STOP_FOR_MEMBERS] = PHASE_MEMBERS,
        [STOP_AT_END] = PHASE_ENCODE,
    };

    enum stop stop;
    TRY(binding_proceed(&inference->binding, may_block, &stop, err));
    inference->phase = next_phases[stop];
    return ST_OK;
}

/* It stops counting once that is too slow for a loop. */
static double strings_ns(const struct tensor *tensor)
{
    int64_t count = tensor->dtype == DT_BYTES ? shape_elements(&tensor->shape) : 0;
    double cost_ns = 0;
    for (int64_t i = 0; i < count && is_quick(cost_ns); i++)
        cost_ns +=
            PRINT_ELEMENT_NS + (double)((const struct text *)tensor->data)[i].length * JSON_BYTE_NS;
    return cost_ns;
}

static double encoding_ns(const struct inference *inference)
{
    const struct request *request = &inference->request;
    const struct binding *binding = &inference->binding;
    double cost_ns =
        (double)binding->output_count * PORT_NS + inference->ops->encoding_ns(inference);
    for (size_t i = 0; i < binding->output_count; i++) {
        cost_ns += strings_ns(&binding->outputs[i].tensor);
        if (inference->reply_encoding ||
            (i < request->output_count && request->outputs[i].class_count))
            cost_ns +=
                (double)shape_elements(&binding->outputs[i].tensor.shape) * REWORK_ELEMENT_NS;
    }
    return cost_ns;
}

static enum status encode(struct inference *inference, bool may_block, struct error *err)
{
    if (!may_block && !is_quick(encoding_ns(inference)))
        return ST_OK;

    inference->phase = PHASE_END;
    TRY(classify_outputs(inference->served, &inference->request, &inference->binding,
                         inference->arena, err));
    return inference->ops->encode(inference, err);
}

typedef enum status step_fn(struct inference *inference, bool may_block, struct error *err);

static enum status take_step(struct inference *inference, const char *name, step_fn *step,
                             bool may_block)
{
    struct request_trace *trace = inference->request_trace;
    struct traced_span *span =
        trace ? request_trace_open(trace, name, false, clock_now_ns()) : NULL;
    enum status status = step(inference, may_block, &inference->job.error);
    traced_span_close(span);
    return status;
}

/* Does all that this thread can. */
static enum status work(struct inference *inference, bool may_block)
{
    if (inference->phase == PHASE_DECODE)
        TRY(take_step(inference, "decode", decode, may_block));
    if (inference->phase == PHASE_HOST_STAGES)
        TRY(take_step(inference, "stages", run_stages, may_block));
    if (inference->phase == PHASE_ENCODE)
        TRY(take_step(inference, "encode", encode, may_block));
    return ST_OK;
}

/* Where it goes next */

static void go_on(struct inference *inference);

static void work_off_loop(uv_work_t *request)
{
    struct inference *inference = CONTAINER_OF(request, struct inference, work);
    inference->job.status = work(inference, true);
}

static void after_work(uv_work_t *request, int result)
{
    (void)result;
    go_on(CONTAINER_OF(request, struct inference, work));
}

static void after_graph(struct inference *inference)
{
    struct job *job = &inference->job;
    inference->is_submitted = inference->has_job_ended = false;
    inference->phase = PHASE_HOST_STAGES;
    inference->encoding_since_ns = clock_now_ns();
    if (job->batch_log)
        spans_note_job(inference);

    if (job->status != ST_OK)
        inference->reason = job->status == ST_EXPIRED ? FAILURE_REJECTED : FAILURE_BACKEND;
    else if (!inference->is_cancelled)
        job->status = work(inference, false);
    go_on(inference);
}

/* To its statistics, an ensemble computes one batch for as long as its steps run. */
static void after_steps(struct inference *inference)
{
    const struct request *request = &inference->request;
    const struct served_model *served = inference->served;
    inference->is_running_steps = false;
    inference->phase = PHASE_HOST_STAGES;
    inference->encoding_since_ns = clock_now_ns();

    if (inference->job.status == ST_OK && !inference->is_cancelled) {
        bool is_batch = served->config.max_batch_size > 0 && request->input_count > 0;
        scheduler_count_job(served->queue, is_batch ? request->inputs->tensor.shape.dims[0] : 1,
                            inference->encoding_since_ns - inference->first_submitted_ns);
        inference->job.status = work(inference, false);
    }
    go_on(inference);
}

static void after_waiting_for_turn(struct loop_message *message)
{
    struct inference *inference = CONTAINER_OF(message, struct inference, message);
    struct job *job = &inference->job;
    inference->phase = PHASE_HOST_STAGES;

    if (job->deadline_ns != 0 && job->deadline_ns <= clock_now_ns()) {
        inference->reason = FAILURE_REJECTED;
        job->status = fail(&job->error, ST_EXPIRED,
                           "the request's timeout expired before its turn in the sequence");
    } else {
        job->status = sequences_begin(&inference->party, &job->error);
    }
    if (job->status == ST_OK && !inference->is_cancelled)
        job->status = work(inference, false);
    go_on(inference);
}

static void join_sequences(struct inference *inference)
{
    struct job *job = &inference->job;
    bool must_wait = false;
    job->status = turns_join(inference, after_waiting_for_turn, &must_wait, &job->error);
    inference->joined_ns = job->status == ST_OK ? clock_now_ns() : 0;
    if (inference->ops->note_placed)
        inference->ops->note_placed(inference);

    if (job->status == ST_UNAVAILABLE)
        inference->reason = FAILURE_REJECTED;
    if (job->status != ST_OK)
        finish(inference);
    else if (!must_wait)
        after_waiting_for_turn(&inference->message);
}

/* The pieces of a reply */

/* Lives in its own arena. */
struct reply_piece {
    struct arena arena;
    struct inference *inference;
    struct reply_piece *next;
    struct loop_message message; /* posted when it has been made, and again when it has been sent */
    struct buffer bytes;
};

/* Sends the first piece. With none left, goes on if the job has ended. */
static void send_next(struct inference *inference)
{
    if (inference->first_piece && inference->is_cancelled)
        inference_piece_sent(inference);
    else if (inference->first_piece)
        inference->ops->send_piece(inference, &inference->first_piece->bytes);
    else if (inference->has_job_ended)
        after_graph(inference);
}

static void after_piece_made(struct loop_message *message)
{
    struct reply_piece *piece = CONTAINER_OF(message, struct reply_piece, message);
    struct inference *inference = piece->inference;
    *(inference->first_piece ? &inference->last_piece->next : &inference->first_piece) = piece;
    inference->last_piece = piece;
    if (inference->request_trace)
        spans_note_piece(inference);
    if (inference->first_piece == piece)
        send_next(inference);
}

static void after_piece_sent(struct loop_message *message)
{
    const struct reply_piece *piece = CONTAINER_OF(message, struct reply_piece, message);
    struct inference *inference = piece->inference;
    struct arena arena = piece->arena;
    inference->first_piece = piece->next;

    scheduler_note_read(&inference->job, arena.held_bytes);
    arena_fini(&arena);
    send_next(inference);
}

/* By way of the mailbox, so that the transport is off the stack, and other requests get a turn. */
void inference_piece_sent(struct inference *inference)
{
    struct loop_message *message = &inference->first_piece->message;
    message->deliver = after_piece_sent;
    mailbox_post(&inference->dispatcher->mailbox, message);
}

/* The mailbox keeps order, so all of the job's pieces have come before this. */
static void after_job(struct loop_message *message)
{
    struct inference *inference = CONTAINER_OF(message, struct inference, message);
    inference->has_job_ended = true;
    if (!inference->first_piece)
        after_graph(inference);
}

/* These run on any thread, up to submit(). */

/* It takes a copy, since an encoder may attach tensors that the next round overwrites. */
static enum status post_piece(struct inference *inference, const struct buffer *encoded,
                              struct error *err)
{
    struct arena arena = {.quota = inference->arena->quota};
    struct reply_piece *piece = ARENA_NEW(&arena, struct reply_piece, 1);
    if (!piece)
        return arena_fail(&arena, err);

    piece->bytes.arena = &arena;
    buffer_reserve(&piece->bytes, encoded->size_bytes);
    for (const struct buffer_piece *part = encoded->first; part; part = part->next)
        if (part->size_bytes > 0)
            buffer_append(&piece->bytes, part->bytes, part->size_bytes);
    enum status status = buffer_status(&piece->bytes, err);
    if (status != ST_OK) {
        arena_fini(&arena);
        return status;
    }

    piece->arena = arena;
    piece->bytes.arena = &piece->arena;
    piece->inference = inference;
    piece->message.deliver = after_piece_made;
    inference->job.unread_bytes += arena.held_bytes;
    inference->binding.is_reader_behind = inference->job.unread_bytes >= MAX_UNREAD_BYTES;
    mailbox_post(&inference->dispatcher->mailbox, &piece->message);
    return ST_OK;
}

static enum status on_emit(struct binding *binding, struct error *err)
{
    struct inference *inference = CONTAINER_OF(binding, struct inference, binding);
    struct arena scratch = {.quota = inference->arena->quota};
    struct buffer encoded = {.arena = &scratch};

    enum status status = inference->ops->encode_piece(inference, &encoded, err);
    if (status == ST_OK)
        status = post_piece(inference, &encoded, err);
    arena_fini(&scratch);
    return status;
}

static enum status on_round(struct job *job, struct error *err)
{
    struct binding *binding = &CONTAINER_OF(job, struct inference, job)->binding;
    binding->is_reader_behind = false;
    TRY(binding_next_round(binding, err));
    job->tasks = binding->tasks;
    job->task_count = binding->task_count;
    job->round = binding->round;
    return ST_OK;
}

static void on_gate_open(struct gate *gate)
{
    scheduler_reconsider(&CONTAINER_OF(gate, struct inference, binding.gate)->job);
}

static void on_job_done(struct job *job)
{
    struct inference *inference = CONTAINER_OF(job, struct inference, job);
    inference->message.deliver = after_job;
    mailbox_post(&inference->dispatcher->mailbox, &inference->message);
}

static enum status submit(struct inference *inference)
{
    struct binding *binding = &inference->binding;
    binding->emit = inference->ops->send_piece ? on_emit : NULL;
    binding->gate.on_open = on_gate_open;

    struct job *job = &inference->job;
    *job = (struct job){
        .tasks = binding->tasks,
        .task_count = binding->task_count,
        .deadline_ns = job->deadline_ns,
        .is_continuation = inference->first_submitted_ns != 0,
        .round = binding->round,
        .batch_log = spans_trace_of(inference) ? spans_empty_log(inference) : NULL,
        .gate = &binding->gate,
        .advance = binding->advance ? on_round : NULL,
        .done = on_job_done,
    };
    TRY(policy_for_job(&inference->served->config, &inference->request, job, &job->error));

    /* A deadline is for the start of the first job. */
    if (job->is_continuation)
        job->deadline_ns = 0;
    else
        inference->first_submitted_ns = clock_now_ns();

    uint64_t deadline_ns = job->deadline_ns;
    enum status status = scheduler_submit(inference->served->queue, job, &job->error);
    if (status == ST_UNAVAILABLE || status == ST_EXPIRED)
        inference->reason = FAILURE_REJECTED;
    TRY(status);

    inference->is_submitted = true;
    if (inference->ops->note_admitted)
        inference->ops->note_admitted(inference);
    watch_deadline(inference->dispatcher, deadline_ns);
    uv_prepare_start(&inference->dispatcher->flush, on_flush);
    return ST_OK;
}

static void go_on(struct inference *inference)
{
    if (inference->job.status != ST_OK || inference->is_cancelled ||
        inference->phase == PHASE_END) {
        finish(inference);
        return;
    }

    if (inference->phase == PHASE_JOIN) {
        join_sequences(inference);
        return;
    }
    if (inference->phase != PHASE_DECODE && inference->ops->note_placed)
        inference->ops->note_placed(inference);

    if (inference->phase == PHASE_MEMBERS) {
        inference->first_submitted_ns = clock_now_ns();
        inference->is_running_steps = true;
        steps_start(inference, after_steps);
        return;
    }

    /* To the back of the pool's queue, so that requests take turns. It fails only with no function.
     */
    if (inference->phase != PHASE_GRAPH) {
        (void)uv_queue_work(inference->dispatcher->loop, &inference->work, work_off_loop,
                            after_work);
        return;
    }

    enum status status = submit(inference);
    if (status != ST_OK) {
        inference->job.status = status;
        finish(inference);
    }
}

void inference_start(struct inference *inference)
{
    struct job *job = &inference->job;
    inference->started_ns = clock_now_ns();
    inference->reason = FAILURE_OTHER;
    inference->came_while_draining =
        inference->dispatcher->catalog->is_draining && !inference->has_waited;
    job->status = work(inference, false);
    go_on(inference);
}

void inference_cancel(struct inference *inference)
{
    inference->is_cancelled = true;
    if (inference->is_submitted)
        scheduler_cancel(&inference->job);
    else if (inference->is_running_steps)
        steps_cancel(inference->steps);
    else
        uv_cancel((uv_req_t *)&inference->work); /* too late, if a thread has taken it up */
}
