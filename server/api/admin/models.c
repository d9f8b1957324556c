/* models.c: the admin routes that list, upload, reload and unload models. */
#include "server/api/admin/describe.h"
#include "server/api/admin/routes.h"
#include "server/api/control.h"
#include "server/api/reply.h"
#include "server/net/spool.h"

/* Describing */

static enum status write_models(struct control_request *control, struct error *err)
{
    struct catalog *catalog = control->call.api->catalog;
    struct survey survey;
    enum status status = catalog_survey(catalog, NULL, control->reply.arena, &survey, err);
    if (status == ST_OK)
        status = survey_add_folders(&survey, catalog, control->reply.arena, err);

    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "models");
    for (size_t i = 0; i < survey.count; i++) {
        json_begin_row(&json, NULL);
        admin_write_summary(&json, &survey.rows[i]);
        json_end_object(&json);
    }
    json_end_array(&json);
    json_end_object(&json);

    survey_fini(&survey);
    return status;
}

void serve_admin_models(const struct api_call *call)
{
    control_run_off_loop(call, write_models);
}

static enum status write_model(struct control_request *control, struct error *err)
{
    struct json_writer json = {&control->reply, .is_indented = true};
    return admin_write_model(&json, NULL, control->call.api->catalog, control->call.model, err);
}

static enum status write_known_model(struct control_request *control, struct error *err)
{
    struct catalog *catalog = control->call.api->catalog;
    const char *name = control->call.model;
    if (!catalog_knows(catalog, name) && !catalog_holder(catalog, name) &&
        catalog_progress(catalog, name).phase == LOAD_WAITING)
        return fail(err, ST_NOT_FOUND, "unknown model '%.200s'", name);
    return write_model(control, err);
}

void serve_admin_model(const struct api_call *call)
{
    control_run_off_loop(call, write_known_model);
}

/* Changing */

static enum status order(struct control_request *control, change_fn *run)
{
    control->change.run = run;
    control->change.order.name = control->call.model;
    control->after_change = write_model;
    return ST_OK;
}

static enum status order_reload(struct control_request *control, struct error *err)
{
    (void)err;
    return order(control, change_load);
}

void serve_admin_reload(const struct api_call *call)
{
    control_run(call, order_reload);
}

static enum status order_unload(struct control_request *control, struct error *err)
{
    (void)err;
    return order(control, change_unload);
}

void serve_admin_unload(const struct api_call *call)
{
    control_run(call, order_unload);
}

static enum status order_upload(struct control_request *control, struct error *err)
{
    TRY(spool_file(control->call.exchange->spool, &control->change.order.descriptor, err));
    return order(control, change_upload);
}

static void upload_once_written(void *context)
{
    const struct api_call *call = context;
    if (spool_is_idle(call->exchange->spool))
        control_run(call, order_upload);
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
