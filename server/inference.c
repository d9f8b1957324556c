#include "server/inference.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/macros.h"

enum status dispatcher_init(struct dispatcher *dispatcher, uv_loop_t *loop,
                            struct scheduler *scheduler, size_t max_request_texts,
                            struct error *err)
{
    *dispatcher = (struct dispatcher){
        .loop = loop, .scheduler = scheduler, .max_request_texts = max_request_texts};
    TRY(mailbox_init(&dispatcher->mailbox, loop, err));
    uv_prepare_init(loop, &dispatcher->flush);
    return ST_OK;
}

void dispatcher_fini(struct dispatcher *dispatcher)
{
    mailbox_fini(&dispatcher->mailbox);
    uv_close((uv_handle_t *)&dispatcher->flush, NULL);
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
    scheduler_flush(CONTAINER_OF(flush, struct dispatcher, flush)->scheduler);
    uv_prepare_stop(flush);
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

static void count_outcome(const struct inference *inference)
{
    struct served_model *served = inference->served;
    const struct job *job = &inference->job;
    if (inference->is_cancelled) {
        served->cancellations++;
    } else if (job->status == ST_OK) {
        served->request_ns += clock_now_ns() - inference->started_ns;
        served->successes++;
    } else {
        served->failures++;
    }

    if (job->status == ST_INTERNAL)
        log_error("model '%s': %s", served->name, job->error.text);
}

/* The steps come last first, since each calls the next. */

static void finish(struct inference *inference)
{
    struct job *job = &inference->job;
    binding_fini(&inference->binding);

    if (inference->is_cancelled)
        job->status = fail(&job->error, ST_CANCELLED, "the request was cancelled");
    if (inference->served)
        count_outcome(inference);
    inference->ops->finish(inference, job->status, &job->error);
}

static bool should_go_on(const struct inference *inference)
{
    return inference->job.status == ST_OK && !inference->is_cancelled;
}

static void encode(uv_work_t *work)
{
    struct inference *inference = of_work(work);
    struct job *job = &inference->job;
    job->status = model_finish(inference->model, &inference->binding, &job->error);
    if (job->status == ST_OK)
        job->status = inference->ops->encode(inference, &job->error);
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

    if (should_go_on(inference)) {
        if (inference->ops->is_slow_to_encode(inference)) {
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
    enum status status = scheduler_submit(inference->served->queue, job, &job->error);
    if (status != ST_OK) {
        job->status = status;
        finish(inference);
        return;
    }

    inference->is_submitted = true;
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
    if (inference->model->text)
        TRY(admit_texts(inference, err));

    struct binding binding;
    TRY(model_bind(inference->model, &inference->request, may_block, inference->arena, &binding,
                   err));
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

    if (inference->served)
        job->status = served_model_get(inference->served, &inference->model, &job->error);
    if (job->status == ST_OK)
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
