/* models.c: the admin routes that list, upload, reload and unload models. */
#include "formats/json/pretty.h"
#include "models/outline.h"
#include "server/api/admin/routes.h"
#include "server/api/errand.h"
#include "server/api/reply.h"
#include "server/net/spool.h"

/* Describing */

/* A version is a string, as in the Open Inference Protocol. */
static json_t *describe_row(const struct survey_row *row)
{
    json_t *out = json_pack("{ss}", "name", row->name);
    if (row->version != NO_VERSION)
        json_put(&out, "version", json_sprintf("%lld", (long long)row->version));
    json_put(&out, "state", json_string(state_names[row->state]));
    json_put(&out, "origin", json_string(origin_names[row->origin]));
    if (*row->source)
        json_put(&out, "source", json_any_string(row->source));
    if (*row->reason)
        json_put(&out, "reason", json_any_string(row->reason));
    return out;
}

static json_t *describe_ports(const struct port *ports, size_t count)
{
    json_t *list = json_array();
    for (const struct port *port = ports; port < ports + count; port++) {
        json_t *shape = json_array();
        for (int axis = 0; axis < port->shape.rank; axis++)
            json_push(&shape, json_integer(port->shape.dims[axis]));
        json_push(&list, json_pack("{so ss so}", "name", json_any_string(port->name), "datatype",
                                   dtype_name(port->dtype), "shape", shape));
    }
    return list;
}

static json_t *describe_requests(struct served_model *served)
{
    struct queue_stats queue = scheduler_stats(served->queue);
    json_t *out = json_object();
    json_put(&out, "succeeded", json_count(served->successes));
    json_put(&out, "failed", json_count(served_failures(served)));
    json_put(&out, "cancelled", json_count(served->failures[FAILURE_CANCELED]));
    json_put(&out, "waiting", json_count(queue.pending));
    json_put(&out, "batches", json_count(queue.batch_items.count));
    return out;
}

static void add_details(json_t **out, struct served_model *served)
{
    const struct model *model = served->model;
    json_t *devices = json_array();
    for (size_t i = 0; i < served->policy.devices.count; i++)
        json_push(&devices, json_string(served->policy.devices.serving[i]->name));

    json_put(out, "platform", json_string(served->config.message.platform));
    json_put(out, "devices", devices);
    json_put(out, "weight_bytes", json_integer(model_weight_bytes(served->model, NULL)));
    json_put(out, "inputs", describe_ports(model->inputs, model->input_count));
    json_put(out, "outputs", describe_ports(model->outputs, model->output_count));
    json_put(out, "requests", describe_requests(served));
}

/* The latest version in detail, and a line for each. */
static json_t *describe_model(const struct survey *survey)
{
    json_t *out = describe_row(survey->rows), *versions = json_array();
    if (survey->rows->served)
        add_details(&out, survey->rows->served);

    for (const struct survey_row *row = survey->rows; row < survey->rows + survey->count; row++) {
        if (row->version == NO_VERSION)
            continue;

        json_t *line = describe_row(row);
        json_object_del(line, "name");
        json_object_del(line, "origin");
        json_object_del(line, "source");
        json_push(&versions, line);
    }
    json_put(&out, "versions", versions);
    return out;
}

static enum status write_models(struct errand *errand, struct error *err)
{
    struct catalog *catalog = errand->call.api->catalog;
    struct survey survey;
    enum status status = catalog_survey(catalog, NULL, errand->reply.arena, &survey, err);
    if (status == ST_OK)
        status = survey_add_folders(&survey, catalog, errand->reply.arena, err);

    json_t *models = json_array();
    for (size_t i = 0; i < survey.count; i++)
        json_push(&models, describe_row(&survey.rows[i]));
    survey_fini(&survey);

    json_write_pretty(&errand->reply, json_pack("{so}", "models", models));
    return status;
}

void serve_admin_models(const struct api_call *call)
{
    errand_run_off_loop(call, write_models);
}

/* After a change, a model that the catalog lacks is one that has just left it. */
static enum status write_model(struct errand *errand, struct error *err)
{
    const char *name = errand->call.model;
    struct survey survey;
    enum status status =
        catalog_survey(errand->call.api->catalog, name, errand->reply.arena, &survey, err);
    if (survey.count > 0)
        json_write_pretty(&errand->reply, describe_model(&survey));
    else
        json_write_pretty(&errand->reply,
                          json_pack("{so ss ss}", "name", json_any_string(name), "state",
                                    state_names[STATE_UNAVAILABLE], "reason", UNLOADED));
    survey_fini(&survey);
    return status;
}

static enum status write_known_model(struct errand *errand, struct error *err)
{
    struct catalog *catalog = errand->call.api->catalog;
    const char *name = errand->call.model;
    if (!catalog_knows(catalog, name) && !catalog_holder(catalog, name))
        return fail(err, ST_NOT_FOUND, "unknown model '%.200s'", name);
    return write_model(errand, err);
}

void serve_admin_model(const struct api_call *call)
{
    errand_run_off_loop(call, write_known_model);
}

/* Changing */

static enum status order(struct errand *errand, change_fn *run)
{
    errand->change.run = run;
    errand->change.order.name = errand->call.model;
    errand->after_change = write_model;
    return ST_OK;
}

static enum status order_reload(struct errand *errand, struct error *err)
{
    (void)err;
    return order(errand, change_load);
}

void serve_admin_reload(const struct api_call *call)
{
    errand_run(call, order_reload);
}

static enum status order_unload(struct errand *errand, struct error *err)
{
    (void)err;
    return order(errand, change_unload);
}

void serve_admin_unload(const struct api_call *call)
{
    errand_run(call, order_unload);
}

static enum status order_upload(struct errand *errand, struct error *err)
{
    TRY(spool_file(errand->call.exchange->spool, &errand->change.order.descriptor, err));
    return order(errand, change_upload);
}

static void upload_once_written(void *context)
{
    const struct api_call *call = context;
    if (spool_is_idle(call->exchange->spool))
        errand_run(call, order_upload);
}

void serve_admin_upload(const struct api_call *call)
{
    struct api_call *kept = ARENA_NEW(&call->exchange->spare, struct api_call, 1);
    if (!kept) {
        reply_error(call->exchange, CODE_UNAVAILABLE, "out of memory");
        return;
    }

    *kept = *call;
    spool_watch(call->exchange->spool, upload_once_written, kept);
    upload_once_written(kept);
}
