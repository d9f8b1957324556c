/* call.h: a request to the tensord at --url. */
#pragma once

#include <jansson.h>

#include "clients/tensorctl/arguments.h"
#include "clients/tensorctl/http.h"
#include "formats/json/writer.h"

/* It must not move. A zeroed one may be given to call_fini(), and so may one that failed. */
struct server_call {
    struct http http;
    const struct arguments *arguments;
    struct bytes body;

    /* The next body, while it is being written. */
    struct arena arena;
    struct buffer draft;
};

MUST_CHECK enum status call_init(struct server_call *call, const struct arguments *arguments,
                                 const char *route, struct error *err);
void call_fini(struct server_call *call);

/* Hands `body` to libcurl, once it is filled. */
void call_attach_body(struct server_call *call);

/* Begins a JSON object. Once the caller has written its members, call_end_json() adds --model if
 * that was given, and makes it the body. */
struct json_writer call_begin_json(struct server_call *call);
MUST_CHECK enum status call_end_json(struct server_call *call, struct json_writer *json,
                                     struct error *err);

/* Words the last attempt's failure, if any, with the server's own message. */
MUST_CHECK enum status call_check(const struct server_call *call, struct error *err);

/* The same, and then gives the reply, which the caller releases. */
MUST_CHECK enum status call_read_json(const struct server_call *call, json_t **reply,
                                      struct error *err);

/* How many inputs the server had to shorten. */
uint64_t call_truncated_count(const struct server_call *call);

/* Says so on standard error, unless it is 0. */
void call_warn_truncated(uint64_t truncated, uint64_t total);

/* Copies the reply to standard output. */
void call_print_reply(const struct server_call *call);
