#include "server/catalog/served.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "graph/compiler/program.h"
#include "models/loading/source.h"
#include "server/catalog/members.h"
#include "server/catalog/policy.h"

#define UPLOAD_WORDS "the upload"

/* A cache that is left to grow takes this share of the budget, as it otherwise would of memory. */
#define BUDGET_PARTS 4

static void destroy(struct served_model *served)
{
    scheduler_remove_queue(served->queue);
    model_destroy(served->model);
    config_fini(&served->config);
    if (served->ledger)
        *served->ledger -= served->memory_bytes;
    sem_destroy(&served->is_unused);
    free(served);
}

void served_retire(struct served_model *served)
{
    for (struct served_model *at = served; at; at = at->next)
        scheduler_hurry(at->queue);

    for (struct served_model *next; served; served = next) {
        next = served->next;
        served_release(served);
        while (sem_wait(&served->is_unused) != 0)
            continue;
        destroy(served);
    }
}

/* The path of a descriptor means nothing to a client. */
static void call_it_upload(const char *path, struct error *err)
{
    for (char *found; (found = strstr(err->text, path));) {
        struct error whole = *err;
        int before = (int)(found - err->text);
        error_set(err, "%.*s" UPLOAD_WORDS "%s", before, whole.text,
                  whole.text + before + strlen(path));
    }
}

static enum status load_ensemble(const struct served_spec *spec, const struct model_config *config,
                                 struct served_model *served, struct error *err)
{
    if (spec->is_upload)
        return fail(err, ST_INVALID, "it is an ensemble, which takes no file");
    if (!(served->roster = ARENA_NEW(&served->config.arena, struct roster, 1)))
        return fail_no_memory(err);
    return ensemble_create(spec->name, &served->config, config, &served->model, err);
}

static struct model_config config_for(const struct serving *serving,
                                      const struct model_options *options)
{
    const struct model_limits *limits = &options->limits;
    struct model_config config = serving->config;
    config.precision = options->precision;
    config.limits.output_bytes = limits->output_bytes;
    config.limits.item_cost = (int64_t)limits->item_flops;
    config.limits.loop_trips = (int64_t)limits->loop_trips;
    config.max_request_texts = limits->request_texts;
    config.max_image_pixels = limits->image_pixels;
    config.max_audio_seconds = limits->audio_seconds;
    config.max_context_tokens = limits->context_tokens;
    config.max_draft_tokens = limits->draft_tokens;
    config.kv_cache_bytes =
        limits->kv_cache_bytes ? limits->kv_cache_bytes : serving->budget_bytes / BUDGET_PARTS;
    return config;
}

static enum status load_model(const struct serving *serving, const struct served_spec *spec,
                              struct load_monitor *monitor, struct served_model *served,
                              struct error *err)
{
    struct model_config config = config_for(serving, &spec->recipe->options);
    config.devices = &served->policy.devices;
    config.refuses_external_data = spec->is_upload;
    if (served->config.message.ensemble_scheduling)
        return load_ensemble(spec, &config, served, err);
    if (!spec->source)
        return model_create_builtin(spec->name, &config, &served->model, err);

    enum status status =
        model_load(spec->name, spec->source, &config, monitor, &served->model, err);
    if (status != ST_OK && spec->is_upload)
        call_it_upload(spec->source, err);
    return status;
}

static enum status prepare(const struct serving *serving, const struct served_spec *spec,
                           struct load_monitor *monitor, struct served_model *served,
                           struct error *err)
{
    TRY(config_read(&served->config, spec->name, &spec->config, false, err));
    TRY(policy_for_queue(&served->config, serving, spec, &served->policy, err));
    TRY(load_model(serving, spec, monitor, served, err));
    TRY(config_apply(&served->config, &served->model, err));

    /* Each batch of a generator reads all its weights, so one large batch beats two small ones. */
    for (size_t i = 0; i < served->policy.devices.count; i++)
        if (model_as_generator(served->model) && served->policy.streams[i] == 0)
            served->policy.streams[i] = 1;

    served->name = served->model->name;
    return scheduler_add_queue(serving->scheduler, served->name, &served->policy, &served->queue,
                               err);
}

static void log_loaded(const struct served_model *served, const struct served_spec *spec,
                       uint64_t started_ns)
{
    log_info("loaded model '%s' from %s as version %s in %.0f ms", served->name,
             spec->is_upload ? "an upload" : spec->source, served->version_text,
             (double)(clock_now_ns() - started_ns) / 1e6);

    struct program *program = model_program(served->model);
    program_log_plans(program, served->name);
    program_release(program);
}

enum status served_load(const struct serving *serving, const struct served_spec *spec,
                        struct load_monitor *monitor, struct served_model **out, struct error *err)
{
    uint64_t started_ns = clock_now_ns();
    struct served_model *served = calloc(1, sizeof *served);
    if (!served)
        return fail_no_memory(err);

    served->references = 1;
    sem_init(&served->is_unused, 0, 0);
    served->version = spec->version;
    snprintf(served->version_text, sizeof served->version_text, "%" PRId64, spec->version);

    enum status status = prepare(serving, spec, monitor, served, err);
    if (status != ST_OK) {
        destroy(served);
        return status;
    }

    if (spec->source && !served->roster)
        log_loaded(served, spec, started_ns);
    served->loaded_ns = clock_now_ns();
    *out = served;
    return ST_OK;
}
