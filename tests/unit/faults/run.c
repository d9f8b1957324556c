#include "tests/unit/faults/run.h"

#include "server/api/oip/infer.h"
#include "tests/fuzz/target.h"

static void on_done(struct job *job)
{
    sem_post(&CONTAINER_OF(job, struct run, job)->ended);
}

static enum status run_job(struct run *run, struct scheduler *scheduler)
{
    struct queue *queue;
    struct queue_policy policy = {.devices = *run->devices};
    TRY(scheduler_add_queue(scheduler, "m", &policy, &queue, &run->err));
    TRY(scheduler_submit(queue, &run->job, &run->err));
    scheduler_flush(scheduler);

    sem_wait(&run->ended);
    run->err = run->job.error;
    return run->job.status;
}

static enum status compute_round(struct run *run, struct binding *binding)
{
    run->job = (struct job){binding->tasks, binding->task_count, .done = on_done};

    struct scheduler *scheduler;
    struct scheduler_config config = {run->devices, 1, .max_workspace_bytes = GIB};
    TRY(scheduler_create(&config, &scheduler, &run->err));
    enum status status = run_job(run, scheduler);
    scheduler_destroy(scheduler);

    return status == ST_OK ? binding_next_round(binding, &run->err) : status;
}

static enum status compute(struct run *run, struct binding *binding)
{
    enum stop stop;
    TRY(binding_proceed_alone(binding, &stop, &run->err));
    while (binding->task_count > 0)
        TRY(compute_round(run, binding));
    return binding_proceed_alone(binding, &stop, &run->err);
}

static enum status reply(struct run *run, const struct binding *binding,
                         const struct infer_wishes *wishes)
{
    struct buffer body = {.arena = &run->arena};
    infer_encode(&body, "m", "1", binding, wishes);
    TRY(buffer_status(&body, &run->err));
    REQUIRE(body.size_bytes < sizeof run->reply);

    char *end = run->reply;
    for (const struct buffer_piece *piece = body.first; piece; piece = piece->next)
        end = mempcpy(end, piece->bytes, piece->size_bytes);
    return ST_OK;
}

static enum status serve(struct run *run, struct model *model)
{
    size_t length = strlen(run->scenario->request);
    struct infer_body body = {arena_strdup(&run->arena, run->scenario->request), length, length,
                              false};
    if (!body.bytes)
        return arena_fail(&run->arena, &run->err);

    struct request request;
    struct infer_wishes wishes;
    struct binding binding;
    TRY(infer_decode(&body, model, 64, &run->arena, &request, &wishes, &run->err));
    binding_init(&binding, model, &request, &run->arena);

    enum status status = compute(run, &binding);
    if (status == ST_OK)
        status = reply(run, &binding, &wishes);
    binding_fini(&binding);
    return status;
}

enum status serve_once(struct run *run, struct model *model)
{
    sem_init(&run->ended, 0, 0);
    enum status status = serve(run, model);
    sem_destroy(&run->ended);
    arena_fini(&run->arena);
    return status;
}

enum status load_and_serve(struct run *run)
{
    struct model *model;
    struct path source = source_path(run->scenario->source);
    struct model_config config = {
        .devices = run->devices, .limits = {GIB, .workspace_bytes = GIB}, .kv_cache_bytes = MIB};
    TRY(run->scenario->load("m", source.text, &config, &model, &run->err));

    enum status status = serve_once(run, model);
    model_destroy(model);
    return status;
}
