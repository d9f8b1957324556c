/* plan.c: GET /admin/models/NAME/plan. */
#include <stdlib.h>

#include "formats/json/writer.h"
#include "models/outline.h"
#include "server/api/admin/routes.h"
#include "server/api/control.h"
#include "server/api/router.h"

static enum status choose_device(const struct served_model *served, const char *name,
                                 const struct device **out, struct error *err)
{
    const struct device_set *set = &served->policy.devices;
    for (size_t i = 0; i < set->count; i++) {
        *out = set->serving[i];
        if (!name || strcmp((*out)->name, name) == 0)
            return ST_OK;
    }
    return fail(err, ST_NOT_FOUND, "model '%s' is not placed on '%.40s'", served->name, name);
}

static enum status write_drawing(struct control_request *control, const struct device *device,
                                 struct error *err)
{
    char *drawing = model_drawing(control->call.served->model, device);
    if (!drawing)
        return fail_no_memory(err);

    control->reply_type = "text/vnd.graphviz; charset=utf-8";
    buffer_append_text(&control->reply, drawing);
    free(drawing);
    return ST_OK;
}

static enum status write_plan(struct control_request *control, struct error *err)
{
    const struct served_model *served = control->call.served;
    const char *query = control->call.exchange->query, *format, *device_name;
    const struct device *device = NULL;
    TRY(query_find(query, "format", control->reply.arena, &format, err));
    TRY(query_find(query, "device", control->reply.arena, &device_name, err));
    TRY(choose_device(served, device_name, &device, err));

    if (format && strcmp(format, "dot") == 0)
        return write_drawing(control, device, err);
    if (format && strcmp(format, "json") != 0)
        return fail(err, ST_INVALID, "the format is json or dot, not '%.40s'", format);

    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    json_write_string(&json, "name", served->name);
    json_write_string(&json, "version", served->version_text);
    model_write_outline(&json, served->model, device);
    json_end_object(&json);
    return ST_OK;
}

void serve_admin_plan(const struct api_call *call)
{
    control_run_off_loop(call, write_plan);
}
