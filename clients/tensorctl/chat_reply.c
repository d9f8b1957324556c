#include "clients/tensorctl/chat_reply.h"

#include <errno.h>
#include <signal.h>

#include "base/macros.h"
#include "base/utf8.h"

#define MAX_EVENT_BYTES (64 * MIB)
#define DATA_PREFIX "data:"

struct chat_reply {
    struct http *http;
    bool shows_reasoning;
    struct bytes line; /* as much of it as has come */
    struct bytes *content;

    FILE *open_line; /* the stream on which a line has been begun, or NULL */
    bool has_begun, is_cut, is_done;
    enum status status;
    struct error *err;
};

static volatile sig_atomic_t is_stopped;

void chat_print(FILE *stream, struct text text)
{
    const char *end = text.bytes + text.length;
    for (const char *at = text.bytes; at < end;) {
        size_t width = MAX(utf8_valid_width(at, end), 1);
        if (*at == '\n' || *at == '\t' || utf8_printable_width(at, end) > 0)
            fwrite(at, 1, width, stream);
        else if (*at != '\r')
            fputs("\xEF\xBF\xBD", stream);
        at += width;
    }
}

static void end_line(struct chat_reply *reply)
{
    if (reply->open_line) {
        fputc('\n', reply->open_line);
        fflush(reply->open_line);
    }
    reply->open_line = NULL;
}

static struct text string_of(const json_t *object, const char *key)
{
    const json_t *string = json_object_get(object, key);
    return (struct text){json_string_value(string), json_string_length(string)};
}

static void show(struct chat_reply *reply, FILE *stream, struct text text)
{
    if (text.length == 0)
        return;
    if (reply->open_line != stream)
        end_line(reply);

    chat_print(stream, text);
    fflush(stream);
    reply->open_line = text.bytes[text.length - 1] == '\n' ? NULL : stream;
}

static enum status take_chunk(struct chat_reply *reply, const json_t *chunk, struct error *err)
{
    const json_t *error = json_object_get(chunk, "error");
    const char *message = string_of(error, "message").bytes;
    if (error)
        return fail(err, ST_UNAVAILABLE, "the reply broke off: %s", message ? message : "an error");

    const json_t *choice = json_array_get(json_object_get(chunk, "choices"), 0);
    const json_t *delta = json_object_get(choice, "delta");
    struct text content = string_of(delta, "content");
    reply->is_cut |= text_equals(string_of(choice, "finish_reason"), "length");
    if (reply->shows_reasoning)
        show(reply, stderr, string_of(delta, "reasoning_content"));
    show(reply, stdout, content);

    if (ferror(stdout))
        return fail(err, ST_INTERNAL, "cannot write to standard output: %s", strerror(errno));
    return content.length > 0 ? bytes_append(reply->content, content.bytes, content.length, err)
                              : ST_OK;
}

/* An event of this API is one line of data. The other lines are blank, or keep the stream alive. */
static enum status take_line(struct chat_reply *reply, const char *line, struct error *err)
{
    if (strncmp(line, DATA_PREFIX, strlen(DATA_PREFIX)) != 0)
        return ST_OK;

    const char *data = line + strlen(DATA_PREFIX);
    reply->has_begun = true;
    reply->is_done |= strncmp(data + strspn(data, " "), "[DONE]", strlen("[DONE]")) == 0;
    if (reply->is_done)
        return ST_OK;

    json_error_t problem;
    json_t *chunk = json_loads(data, JSON_ALLOW_NUL, &problem);
    if (!chunk)
        return fail(err, ST_INVALID, "an event of the reply is not JSON: %s", problem.text);
    enum status status = take_chunk(reply, chunk, err);
    json_decref(chunk);
    return status;
}

/* The body of a refusal is only kept. */
static enum status take_bytes(struct chat_reply *reply, const char *at, const char *end,
                              struct error *err)
{
    long code = 0;
    curl_easy_getinfo(reply->http->curl, CURLINFO_RESPONSE_CODE, &code);
    if (reply->line.length + reply->http->reply.length > MAX_EVENT_BYTES)
        return fail(err, ST_INVALID, "a line of the reply is over %zu bytes", MAX_EVENT_BYTES);
    if (code != 200)
        return bytes_append(&reply->http->reply, at, (size_t)(end - at), err);

    for (const char *line_end; (line_end = memchr(at, '\n', (size_t)(end - at)));
         at = line_end + 1) {
        TRY(bytes_append(&reply->line, at, (size_t)(line_end - at), err));
        TRY(take_line(reply, reply->line.data, err));
        reply->line.length = 0;
    }
    return bytes_append(&reply->line, at, (size_t)(end - at), err);
}

static size_t on_data(char *data, size_t one, size_t length, void *context)
{
    (void)one;
    struct chat_reply *reply = context;
    reply->status = take_bytes(reply, data, data + length, reply->err);
    return reply->status == ST_OK ? length : 0;
}

static int on_progress(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t d)
{
    (void)context, (void)a, (void)b, (void)c, (void)d;
    return is_stopped;
}

static void on_interrupt(int number)
{
    (void)number;
    is_stopped = 1;
}

/* A reply that has begun is never retried, since a second one would differ. */
static void perform(struct chat_reply *reply)
{
    struct http *http = reply->http;
    curl_easy_setopt(http->curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(http->curl, CURLOPT_NOPROGRESS, 0L);

    long retried = 0;
    do {
        http_begin(http);
        reply->line.length = 0;
        curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, on_data);
        curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, reply);
        http_end(http, curl_easy_perform(http->curl));
    } while (!reply->has_begun && !is_stopped && http_wait_to_retry(http, retried++));
}

enum status chat_reply_show(struct server_call *call, bool may_be_stopped, struct bytes *content,
                            struct error *err)
{
    struct chat_reply reply = {&call->http, !call->arguments->values[FLAG_QUIET],
                               .content = content, .err = err};
    struct sigaction stopping = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART}, earlier;
    is_stopped = 0;
    sigaction(SIGINT, may_be_stopped ? &stopping : NULL, &earlier);
    perform(&reply);
    sigaction(SIGINT, &earlier, NULL);

    end_line(&reply);
    bytes_fini(&reply.line);
    if (reply.status != ST_OK || is_stopped)
        return reply.status;

    TRY(call_check(call, err));
    if (!reply.is_done)
        return fail(err, ST_UNAVAILABLE, "the reply broke off before its end");
    if (reply.is_cut)
        fputs("tensorctl: the reply has reached --max-tokens, or the end of the context\n", stderr);
    return ST_OK;
}
