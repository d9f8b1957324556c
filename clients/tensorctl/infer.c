/* infer.c: `tensorctl infer` sends one Open Inference request, and prints the reply.
 *
 * The JSON is not parsed here, so large integers and bare NaN arrive as they were written, and the
 * server words any mistake. */
#include <string.h>

#include "clients/tensorctl/call.h"
#include "clients/tensorctl/commands.h"
#include "clients/tensorctl/lines.h"

static enum status join_lines(struct lines *lines, struct bytes *body, struct error *err)
{
    for (;;) {
        bool found;
        TRY(lines_next(lines, &found, err));
        if (!found)
            return body->length > 0 ? ST_OK : fail(err, ST_INVALID, "%s is empty", lines->name);
        TRY(bytes_append(body, lines->line.data, lines->line.length, err));
        TRY(bytes_append(body, "\n", 1, err));
    }
}

static enum status read_request(const char *path, struct bytes *body, struct error *err)
{
    struct lines lines;
    enum status status = lines_open(&lines, path, err);
    if (status == ST_OK)
        status = join_lines(&lines, body, err);
    lines_close(&lines);
    return status;
}

static enum status infer(struct server_call *call, struct bytes *route,
                         const struct arguments *arguments, struct error *err)
{
    TRY(bytes_append(route, "/v2/models/", strlen("/v2/models/"), err));
    TRY(http_escape(route, arguments->values[FLAG_MODEL], "/", err));
    TRY(bytes_append(route, "/infer", strlen("/infer"), err));
    TRY(call_init(call, arguments, route->data, err));
    TRY(read_request(arguments->operand_count > 0 ? arguments->operands[0] : "-", &call->body,
                     err));

    call_attach_body(call);
    http_perform(&call->http);
    TRY(call_check(call, err));
    call_print_reply(call);
    return ST_OK;
}

enum status command_infer(const struct arguments *arguments, struct error *err)
{
    if (!arguments->values[FLAG_MODEL])
        return fail(err, ST_INVALID, "infer needs --model NAME");

    struct server_call call = {0};
    struct bytes route = {0};
    enum status status = infer(&call, &route, arguments, err);
    bytes_fini(&route);
    call_fini(&call);
    return status;
}
