#include "clients/tensorctl/call.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/keys.h"
#include "base/macros.h"
#include "base/utf8.h"

#define UNIX_PREFIX "unix:"
#define QUOTED_BYTES 200 /* of a refusal that is not ours, such as a proxy's page */

/* People paste the base URL that they give to OpenAI's client, which ends in /v1. */
static int base_length(const char *url)
{
    size_t length = strlen(url);
    while (length > 0 && url[length - 1] == '/')
        length--;
    if (length > 3 && memcmp(url + length - 3, "/v1", 3) == 0 && url[length - 4] != '/')
        length -= 3;
    return (int)length;
}

static enum status add_key(struct http *http, const char *path, struct error *err)
{
    struct key_ring ring = {0};
    enum status status = key_ring_read(&ring, path, err);
    if (status == ST_OK && ring.count > 0) {
        char line[MAX_KEY_BYTES + 32];
        snprintf(line, sizeof line, "Authorization: Bearer %s", ring.keys->bytes);
        status = http_add_header(http, line, err);
    }
    key_ring_fini(&ring);
    return status;
}

static enum status add_certificates(struct http *http, const struct arguments *arguments,
                                    struct error *err)
{
    const char *const *values = arguments->values;
    if (values[FLAG_CERT_KEY_FILE] && !values[FLAG_CERT_FILE])
        return fail(err, ST_INVALID, "--cert-key-file needs --cert-file");

    if (values[FLAG_CA_FILE]) {
        TRY(http_set_text(http, CURLOPT_CAINFO, values[FLAG_CA_FILE], err));
        TRY(http_set_text(http, CURLOPT_CAPATH, NULL, err)); /* or the system's count too */
    }
    TRY(http_set_text(http, CURLOPT_SSLCERT, values[FLAG_CERT_FILE], err));
    return http_set_text(http, CURLOPT_SSLKEY, values[FLAG_CERT_KEY_FILE], err);
}

enum status call_init(struct server_call *call, const struct arguments *arguments,
                      const char *route, struct error *err)
{
    const char *url = arguments->values[FLAG_URL], *socket = NULL;
    if (strncmp(url, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0) {
        socket = url + strlen(UNIX_PREFIX);
        url = "http://localhost";
    }

    *call = (struct server_call){.arguments = arguments};
    TRY(http_init(&call->http, url, arguments->numbers[FLAG_RETRIES], err));
    TRY(http_set_text(&call->http, CURLOPT_UNIX_SOCKET_PATH, socket, err));
    TRY(http_add_header(&call->http, "Content-Type: application/json", err));
    TRY(http_add_header(&call->http, "Expect:", err)); /* saves a round trip on a large body */
    TRY(add_key(&call->http, arguments->values[FLAG_KEY_FILE], err));
    TRY(add_certificates(&call->http, arguments, err));
    return http_set_url(&call->http, err, "%.*s%s", base_length(url), url, route);
}

void call_fini(struct server_call *call)
{
    http_fini(&call->http);
    bytes_fini(&call->body);
    arena_fini(&call->arena);
}

void call_attach_body(struct server_call *call)
{
    curl_easy_setopt(call->http.curl, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)call->body.length);
    curl_easy_setopt(call->http.curl, CURLOPT_POSTFIELDS, call->body.data);
}

struct json_writer call_begin_json(struct server_call *call)
{
    call->draft = (struct buffer){.arena = &call->arena};
    struct json_writer json = {.buffer = &call->draft};
    json_begin_object(&json, NULL);
    return json;
}

enum status call_end_json(struct server_call *call, struct json_writer *json, struct error *err)
{
    const char *model = call->arguments->values[FLAG_MODEL];
    if (model && utf8_valid_length(model, strlen(model)) < strlen(model))
        return fail(err, ST_INVALID, "--model is not UTF-8");
    if (model)
        json_write_string(json, "model", model);
    json_end_object(json);

    call->body.length = 0;
    TRY(bytes_append_buffer(&call->body, &call->draft, err));
    arena_fini(&call->arena);
    call_attach_body(call);
    return ST_OK;
}

/* The routes have {"error":TEXT}, {"error":{"message":TEXT}} or {"message":TEXT}. */
static void append_refusal(const struct bytes *reply, struct error *err)
{
    json_t *root = json_loadb(reply->data, reply->length, 0, NULL);
    const json_t *message = json_object_get(root, "error");
    if (!json_is_string(message))
        message = json_object_get(message ? message : root, "message");

    if (json_is_string(message))
        error_append(err, ": %s", json_string_value(message));
    else if (reply->length > 0)
        error_append(err, ": %.*s", (int)MIN(reply->length, QUOTED_BYTES), reply->data);
    json_decref(root);
}

enum status call_check(const struct server_call *call, struct error *err)
{
    const struct http *http = &call->http;
    const char *url = call->arguments->values[FLAG_URL];

    if (http->result == CURLE_COULDNT_CONNECT)
        return fail(err, ST_UNAVAILABLE,
                    "cannot connect to %s; start tensord, or give its address with --url", url);
    if (http->result == CURLE_PEER_FAILED_VERIFICATION && !call->arguments->values[FLAG_CA_FILE])
        return fail(err, ST_UNAVAILABLE, "%s: %s; --ca-file names an authority to trust", url,
                    http_problem(http));
    if (http->result != CURLE_OK)
        return fail(err, ST_UNAVAILABLE, "%s: %s", url, http_problem(http));
    if (http->code == 200)
        return ST_OK;

    error_set(err, "the server answered %ld", http->code);
    append_refusal(&http->reply, err);
    if (http->code == 401 && !call->arguments->values[FLAG_KEY_FILE])
        error_append(err, "; give it with --key-file");
    return ST_INVALID;
}

enum status call_read_json(const struct server_call *call, json_t **reply, struct error *err)
{
    TRY(call_check(call, err));

    json_error_t problem;
    *reply = json_loadb(call->http.reply.data, call->http.reply.length, JSON_ALLOW_NUL, &problem);
    if (!*reply)
        return fail(err, ST_INVALID, "the reply is not JSON: %s", problem.text);
    return ST_OK;
}

uint64_t call_truncated_count(const struct server_call *call)
{
    return strtoull(http_header(&call->http, "Tensord-Truncated-Inputs"), NULL, 10);
}

void call_warn_truncated(uint64_t truncated, uint64_t total)
{
    if (truncated > 0)
        fprintf(stderr,
                "tensorctl: truncated %" PRIu64 " of %" PRIu64 " texts to the model's limit\n",
                truncated, total);
}

void call_print_reply(const struct server_call *call)
{
    const struct bytes *reply = &call->http.reply;
    if (reply->length == 0)
        return;

    fwrite(reply->data, 1, reply->length, stdout);
    bool has_binary_tensors = *http_header(&call->http, "Inference-Header-Content-Length");
    if (!has_binary_tensors && reply->data[reply->length - 1] != '\n')
        putchar('\n');
}
