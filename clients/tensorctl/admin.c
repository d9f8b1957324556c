/* admin.c: the commands that steer a server through its admin routes. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/macros.h"
#include "clients/tensorctl/call.h"
#include "clients/tensorctl/commands.h"

#define MAX_COLUMNS 6

struct order {
    const char *method, *route;
    const char *model;                  /* optional: goes after the route... */
    const char *suffix;                 /* ...and this after it */
    const char *file;                   /* optional: the body */
    void (*print)(const json_t *reply); /* NULL prints the reply as it is */
};

/* Printing. A name comes from a model's file, and may not steer the terminal. */

static int print_text(const char *text)
{
    int width = 0;
    for (; text && *text; text++) {
        putchar((unsigned char)*text < ' ' || *text == 0x7F ? '?' : *text);
        width += (*text & 0xC0) != 0x80;
    }
    return width;
}

/* A list shows as its first element. */
static const char *cell_of(const json_t *row, const char *key)
{
    const json_t *value = json_object_get(row, key);
    const char *text = json_string_value(json_is_array(value) ? json_array_get(value, 0) : value);
    return text ? text : "";
}

static void print_row(const json_t *row, const char *const *keys, const int *widths)
{
    int owed = 0;
    for (size_t i = 0; keys[i]; i++) {
        const char *text = row ? cell_of(row, keys[i]) : keys[i];
        if (*text) {
            printf("%*s", owed, "");
            owed = 0;
        }
        owed += widths[i] + 2 - print_text(text);
    }
    putchar('\n');
}

/* The keys end with NULL. */
static void print_table(const json_t *rows, const char *const *keys)
{
    int widths[MAX_COLUMNS];
    for (size_t i = 0; keys[i]; i++) {
        widths[i] = (int)strlen(keys[i]);
        for (size_t row = 0; row < json_array_size(rows); row++)
            widths[i] = MAX(widths[i], (int)strlen(cell_of(json_array_get(rows, row), keys[i])));
    }

    print_row(NULL, keys, widths);
    for (size_t row = 0; row < json_array_size(rows); row++)
        print_row(json_array_get(rows, row), keys, widths);
}

static void print_models(const json_t *reply)
{
    print_table(json_object_get(reply, "models"),
                (const char *[]){"name", "version", "state", "origin", "reason", NULL});
}

static void print_plan(const json_t *reply)
{
    print_table(json_object_get(reply, "steps"),
                (const char *[]){"op", "kernel", "device", "layout", "outputs", "node", NULL});
}

static void print_outcome(const json_t *reply)
{
    print_text(cell_of(reply, "name"));
    if (strcmp(cell_of(reply, "state"), "READY") == 0)
        printf(": version %s is ready\n", cell_of(reply, "version"));
    else
        puts(": unloaded");
}

/* Asking */

static enum status send_file(struct http *http, FILE *file, const char *path, struct error *err)
{
    struct stat facts;
    if (fstat(fileno(file), &facts) != 0 || S_ISDIR(facts.st_mode))
        return fail(err, ST_INVALID, "%s is not a file; put a checkpoint in the repository", path);

    curl_easy_setopt(http->curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(http->curl, CURLOPT_READDATA, file);
    if (S_ISREG(facts.st_mode))
        curl_easy_setopt(http->curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)facts.st_size);

    /* A second attempt could store a second version. */
    http->retries = 0;
    http_perform(http);
    return ST_OK;
}

static enum status perform(struct http *http, const struct order *order, struct error *err)
{
    TRY(http_set_text(http, CURLOPT_CUSTOMREQUEST, order->method, err));
    if (!order->file) {
        http_perform(http);
        return ST_OK;
    }

    FILE *file = fopen(order->file, "rbe");
    if (!file)
        return fail(err, ST_INVALID, "cannot open %s: %s", order->file, strerror(errno));
    enum status status = send_file(http, file, order->file, err);
    fclose(file);
    return status;
}

static enum status ask(struct server_call *call, struct bytes *route,
                       const struct arguments *arguments, const struct order *order,
                       struct error *err)
{
    TRY(bytes_append(route, order->route, strlen(order->route), err));
    if (order->model)
        TRY(http_escape(route, order->model, "", err));
    if (order->suffix)
        TRY(bytes_append(route, order->suffix, strlen(order->suffix), err));

    TRY(call_init(call, arguments, route->data, err));
    curl_easy_setopt(call->http.curl, CURLOPT_PATH_AS_IS, 1L);
    TRY(perform(&call->http, order, err));
    TRY(call_check(call, err));
    if (!order->print || arguments->values[FLAG_JSON]) {
        call_print_reply(call);
        return ST_OK;
    }

    json_t *reply;
    TRY(call_read_json(call, &reply, err));
    order->print(reply);
    json_decref(reply);
    return ST_OK;
}

static enum status run(const struct arguments *given, struct order order, struct error *err)
{
    struct arguments arguments = *given;
    if (!(given->given & FLAG_BIT(URL)))
        arguments.values[FLAG_URL] = given->values[FLAG_ADMIN_URL];

    struct server_call call = {0};
    struct bytes route = {0};
    enum status status = ask(&call, &route, &arguments, &order, err);
    bytes_fini(&route);
    call_fini(&call);
    return status;
}

/* The commands */

#define MODEL "/admin/models/"

enum status command_status(const struct arguments *arguments, struct error *err)
{
    return run(arguments, (struct order){"GET", .route = "/admin/status"}, err);
}

enum status command_models(const struct arguments *arguments, struct error *err)
{
    if (arguments->operand_count > 0)
        return run(arguments, (struct order){"GET", MODEL, .model = arguments->operands[0]}, err);
    return run(arguments, (struct order){"GET", "/admin/models", .print = print_models}, err);
}

enum status command_load(const struct arguments *arguments, struct error *err)
{
    struct order order = {"POST", MODEL, arguments->operands[0], "/reload", .print = print_outcome};
    if (arguments->operand_count > 1)
        order =
            (struct order){"PUT", MODEL, order.model, NULL, arguments->operands[1], print_outcome};
    return run(arguments, order, err);
}

enum status command_unload(const struct arguments *arguments, struct error *err)
{
    return run(arguments,
               (struct order){"DELETE", MODEL, arguments->operands[0], .print = print_outcome},
               err);
}

enum status command_plan(const struct arguments *arguments, struct error *err)
{
    bool is_dot = arguments->values[FLAG_DOT];
    return run(arguments,
               (struct order){"GET", MODEL, arguments->operands[0],
                              is_dot ? "/plan?format=dot" : "/plan",
                              .print = is_dot ? NULL : print_plan},
               err);
}
