#include "server/console/console.h"

#include "server/api/embedded.h"

/* The page runs only its own scripts, and talks only to this server. Trusted Types make the browser
 * refuse any string as markup, so that a model's output or name can only ever be text. blob: is for
 * showing the image or the recording that the user has picked. */
#define CONTENT_SECURITY_POLICY                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; " \
    "img-src 'self' blob:; media-src blob:; base-uri 'none'; form-action 'none'; "  \
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

static const struct embedded_file files[] = {
#include "server/console/files.inc"
};

static enum status read_file(const char *name, struct arena *arena, struct text *out,
                             struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (strcmp(files[i].name, name) == 0)
            return embedded_read(&files[i], arena, out, err);
    return fail(err, ST_NOT_FOUND, "the console has no file '%.200s'", name);
}

static const char *type_of(const char *name)
{
    const char *extension = strrchr(name, '.');
    if (strcmp(extension, ".html") == 0)
        return "text/html; charset=utf-8";
    if (strcmp(extension, ".css") == 0)
        return "text/css; charset=utf-8";
    return strcmp(extension, ".svg") == 0 ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

void serve_console(const struct api_call *call)
{
    struct exchange *exchange = call->exchange;
    const char *name = exchange->path + strlen(CONSOLE_PATH);
    if (!*name)
        name = "index.html";

    struct text text = {0};
    struct error err;
    enum status status = read_file(name, &exchange->arena, &text, &err);
    if (status != ST_OK) {
        reply_error(exchange, status_http(status), err.text);
        return;
    }

    struct buffer body = {.arena = &exchange->spare};
    buffer_attach(&body, text.bytes, text.length);
    struct reply reply = {CODE_OK, {{"Content-Type", type_of(name)}}, .body = &body};
    reply_add_header(&reply, "Content-Security-Policy", CONTENT_SECURITY_POLICY);
    reply_add_header(&reply, "X-Content-Type-Options", "nosniff");
    reply_add_header(&reply, "Cache-Control", "no-cache"); /* so that an upgrade shows at once */
    exchange_reply(exchange, &reply);
}

/* The page's links are relative, which needs the slash. So is this one, for the sake of a proxy
 * that adds a prefix. */
void serve_console_redirect(const struct api_call *call)
{
    struct buffer body = {.arena = &call->exchange->spare};
    exchange_reply(call->exchange,
                   &(struct reply){CODE_REDIRECT, {{"Location", "." CONSOLE_PATH}}, .body = &body});
}
