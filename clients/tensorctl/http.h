/* http.h: one libcurl handle, used for one request after another, and the rule for retries. */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>
#include <stdint.h>

#include "clients/tensorctl/bytes.h"

/* It must not move once it is initialised. A zeroed one may be given to http_fini(). */
struct http {
    CURL *curl;
    struct curl_slist *headers;
    long retries;
    bool retries_server_errors; /* every 5xx, and not just those of a busy server */
    bool was_reached; /* some reply has come, so a server that is away now may be back soon */

    /* The last attempt. */
    CURLcode result;
    long code; /* the HTTP status, or 0 */
    struct bytes reply;
    char problem[CURL_ERROR_SIZE];
};

/* `base_url` is the server to be asked. One on this machine is never reached through a proxy. */
MUST_CHECK enum status http_init(struct http *http, const char *base_url, long retries,
                                 struct error *err);
void http_fini(struct http *http);

/* For curl_easy_setopt() with a string, which libcurl copies. */
MUST_CHECK enum status http_set_text(struct http *http, CURLoption option, const char *text,
                                     struct error *err);
MUST_CHECK enum status http_set_url(struct http *http, struct error *err, const char *format, ...)
    PRINTF_LIKE(3, 4);
MUST_CHECK enum status http_add_header(struct http *http, const char *line, struct error *err);

/* Appends the text with percent-escapes for all but the unreserved characters and `kept`. */
MUST_CHECK enum status http_escape(struct bytes *out, const char *text, const char *kept,
                                   struct error *err);

/* Around each attempt. After http_begin(), the body goes to `reply`. */
void http_begin(struct http *http);
void http_end(struct http *http, CURLcode result);

/* How long to wait after the last attempt, which `retried` retries came before, or -1 if that
 * attempt is final: it succeeded, would only fail again, or used up the retries. */
long http_retry_delay_ms(const struct http *http, long retried);

/* Sleeps for that long and returns true, unless the attempt is final. */
bool http_wait_to_retry(const struct http *http, long retried);

/* Makes attempts until one is final. */
void http_perform(struct http *http);

/* Why `result` is not CURLE_OK. */
const char *http_problem(const struct http *http);

/* A header of the last reply, or "". It lasts until the next call. */
const char *http_header(const struct http *http, const char *name);
