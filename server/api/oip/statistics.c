#include "server/api/oip/statistics.h"

#include "base/clock.h"
#include "formats/json/message.h"
#include "server/api/control.h"

/* One allocation for each model, and one for each size of batch. */

struct model_report {
    Inference__ModelStatistics model;
    Inference__InferStatistics requests;
    Inference__StatisticDuration durations[7];
    char version[sizeof((struct served_model *)NULL)->version_text];
};

struct batch_report {
    Inference__InferBatchStatistics batch;
    Inference__StatisticDuration copying, computing;
};

static Inference__StatisticDuration *set(Inference__StatisticDuration *duration, uint64_t count,
                                         uint64_t ns)
{
    inference__statistic_duration__init(duration);
    duration->count = count;
    duration->ns = ns;
    return duration;
}

/* Since the epoch, or 0 for never. */
static uint64_t wall_ms_of(uint64_t monotonic_ns)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t now_ns = (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
    return monotonic_ns ? (now_ns - (clock_now_ns() - monotonic_ns)) / NS_PER_MS : 0;
}

static void report_requests(struct served_model *served, struct model_report *report)
{
    struct queue_stats queue = scheduler_stats(served->queue);
    report->model.last_inference = wall_ms_of(served->last_request_ns);
    report->model.inference_count = queue.items;
    report->model.execution_count = queue.batch_items.count;

    Inference__InferStatistics *requests = report->model.inference_stats = &report->requests;
    Inference__StatisticDuration *next = report->durations;
    inference__infer_statistics__init(requests);
    requests->success = set(next++, served->successes, served->success_ns);
    requests->fail = set(next++, served_failures(served) + served->failures[FAILURE_CANCELED],
                         served->failure_ns);
    requests->queue = set(next++, queue.queue_ns.count, queue.queue_ns.sum);

    /* perf_analyzer insists that these three counts are equal. */
    requests->compute_input = set(next++, queue.compute_ns.count, served->decode_ns);
    requests->compute_infer = set(next++, queue.compute_ns.count, queue.compute_ns.sum);
    requests->compute_output = set(next++, queue.compute_ns.count, served->encode_ns);
    requests->cache_hit = requests->cache_miss = set(next, 0, 0);
}

/* A batch reads and writes its requests' own memory, so it spends no time on copying. */
static bool report_batches(struct served_model *served, struct arena *arena,
                           Inference__ModelStatistics *model)
{
    struct batch_tally tally;
    scheduler_tally(served->queue, &tally);

    for (size_t i = 0; i < TALLIED_BATCH_SIZES; i++) {
        uint64_t count = tally.sizes[i].count;
        if (count == 0)
            continue;

        struct batch_report *report = ARENA_NEW(arena, struct batch_report, 1);
        model->batch_stats =
            arena_grow(arena, model->batch_stats, model->n_batch_stats, sizeof(void *));
        if (!report || !model->batch_stats)
            return false;

        Inference__InferBatchStatistics *batch = &report->batch;
        inference__infer_batch_statistics__init(batch);
        batch->batch_size = i + 1;
        batch->compute_input = batch->compute_output = set(&report->copying, count, 0);
        batch->compute_infer = set(&report->computing, count, tally.sizes[i].compute_ns);
        model->batch_stats[model->n_batch_stats++] = batch;
    }
    return true;
}

static enum status add_model(const struct survey_row *row, struct arena *arena,
                             Inference__ModelStatisticsResponse *out, struct error *err)
{
    struct model_report *report = ARENA_NEW(arena, struct model_report, 1);
    out->model_stats = arena_grow(arena, out->model_stats, out->n_model_stats, sizeof(void *));
    if (!report || !out->model_stats)
        return arena_fail(arena, err);

    inference__model_statistics__init(&report->model);
    report->model.name = (char *)row->name;
    report->model.version =
        memcpy(report->version, row->served->version_text, sizeof report->version);
    report_requests(row->served, report);
    out->model_stats[out->n_model_stats++] = &report->model;
    return report_batches(row->served, arena, &report->model) ? ST_OK : arena_fail(arena, err);
}

enum status statistics_gather(struct catalog *catalog, const char *name, const char *version,
                              struct arena *arena, Inference__ModelStatisticsResponse *out,
                              struct error *err)
{
    /* This words the refusal of a model that does not serve. */
    struct served_model *named = NULL;
    enum status status = name ? catalog_acquire(catalog, name, version, &named, err) : ST_OK;
    served_release(named);
    if (status != ST_OK && !catalog_will_load(catalog, name, status))
        return status;

    struct survey survey;
    inference__model_statistics_response__init(out);
    status = catalog_survey(catalog, name, arena, &survey, err);
    for (size_t i = 0; i < survey.count && status == ST_OK; i++) {
        const struct survey_row *row = &survey.rows[i];
        if (row->served && (!name || !version || strcmp(row->served->version_text, version) == 0))
            status = add_model(row, arena, out, err);
    }
    survey_fini(&survey);
    return status;
}

static enum status write_statistics(struct control_request *control, struct error *err)
{
    const struct api_call *call = &control->call;
    Inference__ModelStatisticsResponse response;
    TRY(statistics_gather(call->api->catalog, call->model, call->version, control->reply.arena,
                          &response, err));
    json_write_message(&(struct json_writer){.buffer = &control->reply}, NULL, &response.base);
    return ST_OK;
}

void serve_statistics(const struct api_call *call)
{
    control_run(call, write_statistics);
}
