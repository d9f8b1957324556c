/* rights.c: POST /access, which tells a caller what it may do, so that it need not try and fail.
 *
 * It is a POST because a browser sends its Origin only with those. It tells nothing that a refusal
 * would not. */
#include "formats/json/writer.h"
#include "server/api/control.h"

static void write_right(struct json_writer *json, const char *key, const struct api_call *call,
                        enum access access)
{
    struct error err;
    enum status status = access_check(call->api->access, access, call->exchange->caller, &err);
    json_begin_row(json, key);
    json_write_bool(json, "allowed", status == ST_OK);
    if (status != ST_OK) {
        json_write_bool(json, "needs_key", status == ST_UNAUTHENTICATED);
        json_write_string(json, "reason", err.text);
    }
    json_end_object(json);
}

static enum status write_rights(struct control_request *control, struct error *err)
{
    (void)err;
    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    write_right(&json, "client", &control->call, ACCESS_CLIENT);
    write_right(&json, "control", &control->call, ACCESS_CONTROL);
    write_right(&json, "admin", &control->call, ACCESS_ADMIN);
    json_end_object(&json);
    return ST_OK;
}

void serve_access(const struct api_call *call)
{
    control_run(call, write_rights);
}
