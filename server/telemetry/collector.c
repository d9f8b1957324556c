#include "config.h"

#include "server/telemetry/collector.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <endian.h>
#include <stdlib.h>
#include <strings.h>

#include "base/clock.h"
#include "base/macros.h"
#include "formats/deflate.h"

#define LIBCURL "libcurl.so.4"
#define GRPC_PREFIX_BYTES 5
#define NO_GRPC_STATUS (-1)

#define CURL_FUNCTIONS(X) \
    X(easy_init)          \
    X(easy_setopt)        \
    X(easy_perform)       \
    X(easy_getinfo)       \
    X(easy_strerror)      \
    X(easy_cleanup)       \
    X(slist_append)       \
    X(slist_free_all)

struct libcurl {
#define CURL_MEMBER(name) __typeof__(curl_##name) *(name);
    CURL_FUNCTIONS(CURL_MEMBER)
};

struct collector {
    const struct collector_settings *settings;
    const atomic_uint_least64_t *give_up_ns;
    struct libcurl curl;
    CURL *handle;
    struct curl_slist *headers;

    /* Of the latest attempt. A longer reply than this is a page of text, and is cut. */
    char reply[4096], failure[CURL_ERROR_SIZE];
    size_t reply_bytes;
    long grpc_status;
};

/* It stays open, since the libraries under it leave handlers for the process's exit. */
static enum status open_libcurl(struct libcurl *curl, struct error *err)
{
    void *library = dlopen(LIBCURL, RTLD_NOW);
    bool is_whole = library != NULL;
#define CURL_FIND(name) \
    is_whole = is_whole && (*(void **)&curl->name = dlsym(library, "curl_" #name));
    CURL_FUNCTIONS(CURL_FIND)
    return is_whole ? ST_OK : fail(err, ST_NOT_FOUND, "tracing needs libcurl: %s", dlerror());
}

/* libcurl's callbacks */

static size_t on_body(const char *bytes, size_t size, size_t count, void *context)
{
    struct collector *collector = context;
    size_t kept = MIN(size * count, sizeof collector->reply - collector->reply_bytes);
    memcpy(collector->reply + collector->reply_bytes, bytes, kept);
    collector->reply_bytes += kept;
    return size * count;
}

/* Trailers come here too. */
static size_t on_header(const char *line, size_t size, size_t count, void *context)
{
    static const char name[] = "grpc-status:";
    char start[32] = "";
    memcpy(start, line, MIN(size * count, sizeof start - 1));
    if (strncasecmp(start, name, sizeof name - 1) == 0)
        ((struct collector *)context)->grpc_status = strtol(start + sizeof name - 1, NULL, 10);
    return size * count;
}

static int on_progress(void *context, curl_off_t to_get, curl_off_t got, curl_off_t to_send,
                       curl_off_t sent)
{
    (void)to_get, (void)got, (void)to_send, (void)sent;
    return clock_now_ns() >= *((const struct collector *)context)->give_up_ns;
}

/* Setting up */

static enum status add_header(struct collector *collector, const char *name, const char *value,
                              struct error *err)
{
    char *line;
    if (asprintf(&line, "%s: %s", name, value) < 0)
        return fail_no_memory(err);

    struct curl_slist *longer = collector->curl.slist_append(collector->headers, line);
    free(line);
    if (!longer)
        return fail_no_memory(err);
    collector->headers = longer;
    return ST_OK;
}

static enum status add_headers(struct collector *collector, struct error *err)
{
    const struct collector_settings *settings = collector->settings;
    bool is_grpc = settings->is_grpc;
    TRY(add_header(collector, "Content-Type",
                   is_grpc ? "application/grpc" : "application/x-protobuf", err));
    TRY(add_header(collector, "Expect", "", err)); /* so that libcurl sends none */
    if (is_grpc)
        TRY(add_header(collector, "TE", "trailers", err));
    if (settings->compresses)
        TRY(add_header(collector, is_grpc ? "grpc-encoding" : "Content-Encoding", "gzip", err));

    const struct named_texts *own = &settings->headers;
    for (size_t i = 0; i < own->count; i++)
        TRY(add_header(collector, own->items[i].name, own->items[i].text, err));
    return ST_OK;
}

/* No redirect is followed, so the headers reach only the endpoint. */
static enum status set_options(struct collector *collector, struct error *err)
{
    const struct collector_settings *settings = collector->settings;
    long version = settings->is_grpc ? CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE : CURL_HTTP_VERSION_1_1;
    CURLcode code = CURLE_OK;
#define SET(option, value) \
    (code = code ? code : collector->curl.easy_setopt(collector->handle, CURLOPT_##option, value))

    SET(URL, settings->url);
    SET(HTTP_VERSION, version);
    SET(FORBID_REUSE, (long)settings->is_grpc); /* libcurl 7.88 fails the second call on one */
    SET(HTTPHEADER, collector->headers);
    SET(USERAGENT, PACKAGE_NAME "/" PACKAGE_VERSION);
    SET(TIMEOUT_MS, (long)settings->timeout_ms);
    SET(NOSIGNAL, 1L);
    SET(SSLCERT, settings->certificate_file);
    SET(SSLKEY, settings->key_file);
    if (settings->authority_file) {
        SET(CAINFO, settings->authority_file);
        SET(CAPATH, (char *)NULL);
    }

    SET(ERRORBUFFER, collector->failure);
    SET(WRITEFUNCTION, on_body);
    SET(WRITEDATA, collector);
    SET(HEADERFUNCTION, on_header);
    SET(HEADERDATA, collector);
    SET(XFERINFOFUNCTION, on_progress);
    SET(XFERINFODATA, collector);
    SET(NOPROGRESS, 0L);
    if (code != CURLE_OK)
        return fail(err, ST_INTERNAL, "cannot set up tracing: %s",
                    collector->curl.easy_strerror(code));
    return ST_OK;
}

static enum status set_up(struct collector *collector, struct error *err)
{
    TRY(open_libcurl(&collector->curl, err));
    if (!(collector->handle = collector->curl.easy_init()))
        return fail_no_memory(err);
    TRY(add_headers(collector, err));
    return set_options(collector, err);
}

enum status collector_create(const struct collector_settings *settings,
                             const atomic_uint_least64_t *give_up_ns, struct collector **out,
                             struct error *err)
{
    struct collector *collector = calloc(1, sizeof *collector);
    if (!collector)
        return fail_no_memory(err);

    collector->settings = settings;
    collector->give_up_ns = give_up_ns;
    enum status status = set_up(collector, err);
    if (status == ST_OK)
        *out = collector;
    else
        collector_destroy(collector);
    return status;
}

void collector_destroy(struct collector *collector)
{
    if (collector && collector->handle) {
        collector->curl.easy_cleanup(collector->handle);
        collector->curl.slist_free_all(collector->headers);
    }
    free(collector);
}

/* Sending */

enum status collector_make_body(const struct collector *collector, struct buffer *message,
                                struct text *out, struct error *err)
{
    if (collector->settings->compresses)
        deflate_buffer(message, "gzip");
    TRY(buffer_status(message, err));

    char *body = arena_alloc(message->arena, GRPC_PREFIX_BYTES + message->size_bytes), *end = body;
    if (!body)
        return arena_fail(message->arena, err);

    if (collector->settings->is_grpc) {
        uint32_t length = htobe32((uint32_t)message->size_bytes);
        *end++ = (char)collector->settings->compresses;
        end = mempcpy(end, &length, sizeof length);
    }
    for (const struct buffer_piece *piece = message->first; piece; piece = piece->next)
        if (piece->size_bytes > 0)
            end = mempcpy(end, piece->bytes, piece->size_bytes);
    *out = (struct text){body, (size_t)(end - body)};
    return ST_OK;
}

/* OTLP names the failures that may pass, for each transport. */
static enum status judge_http(long code, struct error *err)
{
    if (code / 100 == 2)
        return ST_OK;
    bool may_pass = code == 429 || code == 502 || code == 503 || code == 504;
    return fail(err, may_pass ? ST_UNAVAILABLE : ST_INVALID,
                "the collector answered with the HTTP status %ld", code);
}

static enum status judge_grpc(long code, struct error *err)
{
    enum {
        CANCELLED = 1,
        DEADLINE_EXCEEDED = 4,
        ABORTED = 10,
        OUT_OF_RANGE = 11,
        UNAVAILABLE = 14,
        DATA_LOSS = 15,
    };
    if (code == 0)
        return ST_OK;
    if (code == NO_GRPC_STATUS)
        return fail(err, ST_INVALID, "the collector's answer is not gRPC");

    bool may_pass = code == CANCELLED || code == DEADLINE_EXCEEDED || code == ABORTED ||
                    code == OUT_OF_RANGE || code == UNAVAILABLE || code == DATA_LOSS;
    return fail(err, may_pass ? ST_UNAVAILABLE : ST_INVALID,
                "the collector answered with the gRPC status %ld", code);
}

enum status collector_send(struct collector *collector, struct text body,
                           struct collector_reply *out, struct error *err)
{
    const struct libcurl *curl = &collector->curl;
    *out = (struct collector_reply){.message.bytes = collector->reply};
    collector->reply_bytes = 0;
    collector->grpc_status = NO_GRPC_STATUS;

    curl->easy_setopt(collector->handle, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)body.length);
    curl->easy_setopt(collector->handle, CURLOPT_POSTFIELDS, body.bytes);
    CURLcode result = curl->easy_perform(collector->handle);
    if (result != CURLE_OK)
        return fail(err, ST_UNAVAILABLE, "%s",
                    *collector->failure ? collector->failure : curl->easy_strerror(result));

    long code = 0;
    curl_off_t pause_seconds = 0;
    curl->easy_getinfo(collector->handle, CURLINFO_RESPONSE_CODE, &code);
    curl->easy_getinfo(collector->handle, CURLINFO_RETRY_AFTER, &pause_seconds);
    out->retry_after_ms = (uint64_t)MIN(MAX(pause_seconds, 0), INT32_MAX) * 1000;
    TRY(judge_http(code, err));

    bool is_grpc = collector->settings->is_grpc;
    size_t skipped = is_grpc ? MIN(GRPC_PREFIX_BYTES, collector->reply_bytes) : 0;
    out->message = (struct text){collector->reply + skipped, collector->reply_bytes - skipped};
    return is_grpc ? judge_grpc(collector->grpc_status, err) : ST_OK;
}
