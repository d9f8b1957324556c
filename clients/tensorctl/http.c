#include "config.h"

#include "clients/tensorctl/http.h"

#include <ctype.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

#define CONNECT_TIMEOUT_S 30L
#define MAX_REPLY_BYTES (4 * (uint64_t)GIB)

/* Doubling from the first delay, ten retries span 43 s: enough for a server to restart. */
#define FIRST_DELAY_MS 100L
#define LONGEST_DELAY_MS 10000L
#define LONGEST_RETRY_AFTER_S 300

static bool is_local(const char *url)
{
    static const char *const hosts[] = {"localhost", "127.0.0.1", "0.0.0.0", "[::1]"};

    const char *scheme_end = strstr(url, "://"), *host = scheme_end ? scheme_end + 3 : url;
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        if (strncmp(host, hosts[i], strlen(hosts[i])) == 0 && strchr(":/", host[strlen(hosts[i])]))
            return true;
    return false;
}

/* People behind a company's proxy have set one of these for Python or curl; libcurl reads none. */
static enum status trust_named_certificates(struct http *http, struct error *err)
{
    static const char *const names[] = {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"};

    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = getenv(names[i]);
        if (path && *path)
            return http_set_text(http, CURLOPT_CAINFO, path, err);
    }
    return ST_OK;
}

enum status http_init(struct http *http, const char *base_url, long retries, struct error *err)
{
    *http = (struct http){.curl = curl_easy_init(), .retries = retries};
    if (!http->curl)
        return fail_no_memory(err);

    curl_easy_setopt(http->curl, CURLOPT_ERRORBUFFER, http->problem);
    curl_easy_setopt(http->curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(http->curl, CURLOPT_TCP_KEEPALIVE, 1L);
    TRY(http_set_text(http, CURLOPT_USERAGENT, "tensorctl/" PACKAGE_VERSION, err));
    TRY(http_set_text(http, CURLOPT_PROTOCOLS_STR, "http,https", err));
    if (is_local(base_url))
        TRY(http_set_text(http, CURLOPT_NOPROXY, "*", err));
    return trust_named_certificates(http, err);
}

void http_fini(struct http *http)
{
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->headers);
    bytes_fini(&http->reply);
}

enum status http_set_text(struct http *http, CURLoption option, const char *text, struct error *err)
{
    CURLcode result = curl_easy_setopt(http->curl, option, text);
    if (result != CURLE_OK)
        return fail(err, ST_INTERNAL, "libcurl: %s", curl_easy_strerror(result));
    return ST_OK;
}

enum status http_set_url(struct http *http, struct error *err, const char *format, ...)
{
    char *url;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&url, format, args);
    va_end(args);
    if (length < 0)
        return fail_no_memory(err);

    enum status status = http_set_text(http, CURLOPT_URL, url, err);
    free(url);
    return status;
}

enum status http_add_header(struct http *http, const char *line, struct error *err)
{
    struct curl_slist *headers = curl_slist_append(http->headers, line);
    if (!headers)
        return fail_no_memory(err);
    http->headers = headers;
    curl_easy_setopt(http->curl, CURLOPT_HTTPHEADER, headers);
    return ST_OK;
}

enum status http_escape(struct bytes *out, const char *text, const char *kept, struct error *err)
{
    TRY(bytes_append(out, "", 0, err));
    for (; *text; text++) {
        char escape[4] = {*text};
        if (!isalnum((unsigned char)*text) && !strchr("-._~", *text) && !strchr(kept, *text))
            snprintf(escape, sizeof escape, "%%%02X", (unsigned char)*text);
        TRY(bytes_append(out, escape, strlen(escape), err));
    }
    return ST_OK;
}

static size_t collect(char *data, size_t one, size_t length, void *context)
{
    (void)one;
    struct bytes *reply = context;
    struct error ignored;
    bool fits = reply->length + length <= MAX_REPLY_BYTES;
    return fits && bytes_append(reply, data, length, &ignored) == ST_OK ? length : 0;
}

void http_begin(struct http *http)
{
    http->reply.length = 0;
    http->problem[0] = '\0';
    curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, collect);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, &http->reply);
}

void http_end(struct http *http, CURLcode result)
{
    http->result = result;
    http->code = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RESPONSE_CODE, &http->code);
    http->was_reached |= http->code != 0;
}

static bool may_pass(const struct http *http)
{
    static const long busy[] = {408, 429, 502, 503, 504};
    static const CURLcode broken[] = {CURLE_PARTIAL_FILE, CURLE_GOT_NOTHING, CURLE_SEND_ERROR,
                                      CURLE_RECV_ERROR,   CURLE_HTTP2,       CURLE_HTTP2_STREAM};
    static const CURLcode away[] = {CURLE_COULDNT_RESOLVE_HOST, CURLE_COULDNT_CONNECT,
                                    CURLE_SSL_CONNECT_ERROR, CURLE_OPERATION_TIMEDOUT};

    /* In TLS 1.3, a refusal of our certificate comes as an error in receiving. */
    if (http->result == CURLE_RECV_ERROR && strstr(http->problem, " alert "))
        return false;

    bool found = http->retries_server_errors && http->code / 100 == 5;
    for (size_t i = 0; i < COUNT_OF(busy); i++)
        found |= http->code == busy[i];
    for (size_t i = 0; i < COUNT_OF(broken); i++)
        found |= http->result == broken[i];
    for (size_t i = 0; i < COUNT_OF(away); i++)
        found |= http->result == away[i] && http->was_reached;
    return found;
}

/* The number in a one-letter parameter of a list's item, such as `"api";r=0;t=55`, or -1. */
static long item_parameter(const char *item, char letter)
{
    for (const char *at = item; *(at += strcspn(at, ";,")) == ';';) {
        at += 1 + strspn(at + 1, " ");
        const char *sign = *at == letter ? at + 1 + strspn(at + 1, " ") : "";
        if (*sign == '=')
            return strtol(sign + 1, NULL, 10);
    }
    return -1;
}

/* A RateLimit header lists quotas, each with the requests that remain (r) and the seconds until it
 * is renewed (t). Those are rounded down, hence one more. */
static long rate_limit_wait_s(const struct http *http)
{
    long wait_s = 0;
    for (const char *item = http_header(http, "RateLimit"); *item; item += *item == ',') {
        long renewal_s = item_parameter(item, 't');
        if (item_parameter(item, 'r') == 0)
            wait_s = MAX(wait_s, MIN(renewal_s, LONGEST_RETRY_AFTER_S) + 1);
        item += strcspn(item, ",");
    }
    return wait_s;
}

long http_retry_delay_ms(const struct http *http, long retried)
{
    if (retried >= http->retries || !may_pass(http))
        return -1;

    curl_off_t asked_s = 0;
    curl_easy_getinfo(http->curl, CURLINFO_RETRY_AFTER, &asked_s);
    long asked_ms = (long)MIN(MAX(asked_s, 0), LONGEST_RETRY_AFTER_S) * 1000;
    if (http->code == 429) {
        long renewal_ms = rate_limit_wait_s(http) * 1000;
        asked_ms = MAX(asked_ms, renewal_ms);
    }

    long doubled_ms = FIRST_DELAY_MS << MIN(retried, 16);
    return MAX(asked_ms, MIN(doubled_ms, LONGEST_DELAY_MS));
}

bool http_wait_to_retry(const struct http *http, long retried)
{
    long delay_ms = http_retry_delay_ms(http, retried);
    if (delay_ms > LONGEST_DELAY_MS)
        fprintf(stderr, "tensorctl: the server asks for a wait of %ld s\n", delay_ms / 1000);
    if (delay_ms >= 0)
        poll(NULL, 0, (int)delay_ms);
    return delay_ms >= 0;
}

void http_perform(struct http *http)
{
    long retried = 0;
    do {
        http_begin(http);
        http_end(http, curl_easy_perform(http->curl));
    } while (http_wait_to_retry(http, retried++));
}

const char *http_problem(const struct http *http)
{
    if (http->result == CURLE_WRITE_ERROR)
        return "the reply is too large to hold in memory";
    return http->problem[0] ? http->problem : curl_easy_strerror(http->result);
}

const char *http_header(const struct http *http, const char *name)
{
    struct curl_header *header;
    if (curl_easy_header(http->curl, name, 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
        return "";
    return header->value;
}
