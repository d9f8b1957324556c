#include "server/inference.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/thread.h"
#include "server/catalog/policy.h"
#include "server/classify.h"

/* Sorting or compressing this many takes about 0.1 ms, as does describing so many outputs. */
#define QUICK_REWORKED_ELEMENTS 512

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

enum status dispatcher_admit_texts(const struct dispatcher *dispatcher, size_t count,
                                   struct error *err)
{
    if (count <= dispatcher->max_request_texts)
        return ST_OK;
    return fail(err, ST_TOO_LARGE,
                "the request has more texts than the limit of %zu (--max-request-texts)",
                dispatcher->max_request_texts);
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
}

static struct inference *of_work(uv_work_t *work)
{
    return CONTAINER_OF(work, struct inference, work);
}

static void run_off_loop(struct inference *inference, uv_work_cb step, uv_after_work_cb next)
{
    /* Fails only without a step. */
    (void)uv_queue_work(inference->dispatcher->loop, &inference->work, step, next);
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
        served->success_ns += now_ns - inference->started_ns;
        served->decode_ns += job->submitted_ns - inference->started_ns;
        served->encode_ns += now_ns - inference->encoding_since_ns;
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

/* The steps come last first, since each calls the next. */

static void finish(struct inference *inference)
{
    struct job *job = &inference->job;
    struct served_model *served = inference->served;
    binding_fini(&inference->binding);

    if (inference->is_cancelled)
        job->status = fail(&job->error, ST_CANCELLED, "the request was cancelled");
    if (served)
        count_outcome(inference);
    inference->ops->finish(inference, job->status, &job->error);
    served_release(served);
}

static bool should_go_on(const struct inference *inference)
{
    return inference->job.status == ST_OK && !inference->is_cancelled;
}

static enum status word_results(struct inference *inference, struct error *err)
{
    TRY(model_finish(inference->served->model, &inference->binding, err));
    TRY(classify_outputs(inference->served, &inference->request, &inference->binding,
                         inference->arena, err));
    return inference->ops->encode(inference, err);
}

static void encode(uv_work_t *work)
{
    struct inference *inference = of_work(work);
    inference->job.status = word_results(inference, &inference->job.error);
}

static bool is_slow_to_encode(const struct inference *inference)
{
    const struct request *request = &inference->request;
    int64_t reworked = (int64_t)inference->binding.output_count;
    for (size_t i = 0; i < inference->binding.output_count; i++)
        if (inference->reply_encoding ||
            (i < request->output_count && request->outputs[i].class_count))
            reworked += shape_elements(&inference->binding.outputs[i].tensor.shape);
    return reworked > QUICK_REWORKED_ELEMENTS || inference->ops->is_slow_to_encode(inference);
}

static void after_encode(uv_work_t *work, int result)
{
    (void)result;
    finish(of_work(work));
}

static void after_run(struct letter *letter)
{
    struct inference *inference = CONTAINER_OF(letter, struct inference, letter);
    inference->is_submitted = false;
    inference->encoding_since_ns = clock_now_ns();
    if (inference->job.status != ST_OK)
        inference->reason =
            inference->job.status == ST_EXPIRED ? FAILURE_REJECTED : FAILURE_BACKEND;

    if (should_go_on(inference)) {
        if (is_slow_to_encode(inference)) {
            run_off_loop(inference, encode, after_encode);
            return;
        }
        encode(&inference->work);
    }
    finish(inference);
}

/* Any thread. */
static void on_job_done(struct job *job)
{
    struct inference *inference = CONTAINER_OF(job, struct inference, job);
    inference->letter.deliver = after_run;
    mailbox_post(&inference->dispatcher->mailbox, &inference->letter);
}

static void submit(struct inference *inference)
{
    struct job *job = &inference->job;
    if (!should_go_on(inference) || !inference->served) {
        finish(inference);
        return;
    }

    job->tasks = inference->binding.tasks;
    job->task_count = inference->binding.task_count;
    job->done = on_job_done;
    enum status status =
        policy_for_job(&inference->served->config, &inference->request, job, &job->error);
    if (status == ST_OK)
        status = scheduler_submit(inference->served->queue, job, &job->error);
    if (status != ST_OK) {
        job->status = status;
        if (status == ST_UNAVAILABLE)
            inference->reason = FAILURE_REJECTED;
        finish(inference);
        return;
    }

    inference->is_submitted = true;
    watch_deadline(inference->dispatcher, job->deadline_ns);
    uv_prepare_start(&inference->dispatcher->flush, on_flush);
}

static enum status admit_texts(const struct inference *inference, struct error *err)
{
    const struct request *request = &inference->request;
    for (size_t i = 0; i < request->input_count; i++) {
        size_t count = (size_t)shape_elements(&request->inputs[i].tensor.shape);
        TRY(dispatcher_admit_texts(inference->dispatcher, count, err));
    }
    return ST_OK;
}

static enum status prepare(struct inference *inference, bool may_block)
{
    struct error *err = &inference->job.error;
    if (inference->binding.unbound)
        return model_bind_more(&inference->binding, err);

    if (!inference->is_decoded)
        TRY(inference->ops->decode(inference, err));
    inference->is_decoded = true;
    if (!inference->served)
        return ST_OK;
    if (inference->came_while_draining)
        return fail(err, ST_UNAVAILABLE, "the server is draining, and takes no new requests");

    struct model *model = inference->served->model;
    if (model->text)
        TRY(admit_texts(inference, err));

    struct binding binding;
    TRY(model_bind(model, &inference->request, may_block, inference->arena, &binding, err));
    inference->binding = binding;
    return ST_OK;
}

static void prepare_off_loop(uv_work_t *work)
{
    struct inference *inference = of_work(work);
    inference->job.status = prepare(inference, true);
}

static void after_prepare(uv_work_t *work, int result)
{
    (void)result;
    struct inference *inference = of_work(work);

    /* To the back of the pool's queue, so that requests take turns. */
    if (should_go_on(inference) && inference->binding.unbound)
        run_off_loop(inference, prepare_off_loop, after_prepare);
    else
        submit(inference);
}

void inference_start(struct inference *inference)
{
    struct job *job = &inference->job;
    inference->started_ns = clock_now_ns();
    inference->reason = FAILURE_OTHER;
    inference->came_while_draining = inference->dispatcher->catalog->is_draining;
    job->status = inference->is_slow_to_decode ? ST_WOULD_BLOCK : prepare(inference, false);

    if (job->status == ST_WOULD_BLOCK)
        run_off_loop(inference, prepare_off_loop, after_prepare);
    else
        submit(inference);
}

void inference_cancel(struct inference *inference)
{
    inference->is_cancelled = true;
    if (inference->is_submitted)
        scheduler_cancel(&inference->job);
    else
        uv_cancel((uv_req_t *)&inference->work); /* too late, if a thread has taken it up */
}
