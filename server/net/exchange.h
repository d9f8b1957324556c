/* exchange.h: one request and its reply, whichever transport carries them.
 *
 * The transport makes the exchange and gives it to the handler, which replies exactly once, at once
 * or later, even if the client has left by then. The reply ends the handler's use of the exchange.
 *
 * A reply has one piece or several. Each but the last has `has_more`, and the handler then waits
 * for `on_sent` before it gives the next. The first has the status and the headers, and if there
 * are several, none is empty.
 *
 * Each message of a gRPC call is an exchange, with the call's path and headers. Each piece of its
 * reply is a message too, or a failure that ends the call.
 *
 * Threads: an exchange belongs to its loop. While the handler has it, the transport touches neither
 * the arenas nor the body, so the handler may lend those to another thread. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

#define REPLY_MAX_HEADERS 10

/* A gRPC message of up to this size is not charged to the quota. */
#define SMALL_MESSAGE_BYTES ((size_t)1024)

/* The HTTP status codes that are used by name. Others come from status_http(). */
enum {
    CODE_OK = 200,
    CODE_REDIRECT = 308,
    CODE_BAD_REQUEST = 400,
    CODE_UNAUTHORIZED = 401,
    CODE_FORBIDDEN = 403,
    CODE_NOT_FOUND = 404,
    CODE_WRONG_METHOD = 405,
    CODE_TIMEOUT = 408,
    CODE_UNSUPPORTED_MEDIA = 415,
    CODE_EXPECTATION_FAILED = 417,
    CODE_UNPROCESSABLE = 422,
    CODE_TOO_MANY_REQUESTS = 429,
    CODE_HEADERS_TOO_LARGE = 431,
    CODE_INTERNAL = 500,
    CODE_UNAVAILABLE = 503,
};

struct header {
    const char *name, *value;
};

struct reply {
    int status;
    struct header headers[REPLY_MAX_HEADERS]; /* copied; the transport adds those for framing */
    const struct buffer *body; /* its bytes last until `on_sent`, or are in the arenas */
    bool has_more;

    /* gRPC takes only the body, or in its place these, which are copied. */
    enum status failure;
    const char *failure_text;
};

/* What says who is asking. The peer's address does not: a proxy makes every caller look local. */
struct caller {
    const char *headers; /* a name, its value, the next name..., each with a NUL; then one more */
    bool is_on_admin_listener, is_on_loopback_listener;
};

struct exchange {
    struct arena arena; /* charged to the quota that all requests share */
    struct arena
        spare; /* uncharged, so that health and refusals work with none left: take little */

    const char *method;
    const char *path;  /* still percent-encoded, without the query */
    const char *query; /* likewise, without the '?' */
    struct caller caller;
    char *body; /* with a NUL after it; its start is aligned, or a message's end */
    size_t body_bytes;
    bool is_compressed;   /* a gRPC message, by its flag */
    uint64_t deadline_ns; /* of a gRPC call; 0 if there is none */

    /* Only while it is being handed over: the message before it, if its call still has that. */
    const struct exchange *previous;
    struct stream_place *place; /* the handler's, for keeping such messages in order */

    /* The handler's, from `admit` on. With a spool, which the exchange owns, the body goes there.
     */
    void *context;
    struct spool *spool;
    bool drops_body;       /* so that it takes no memory */
    bool is_inflated;      /* whatever its Content-Encoding says */
    struct demand *demand; /* if it has asked for a model on standby */

    /* The handler's, optional. Runs at most once, if the client leaves before the last piece. */
    void (*on_cancel)(void *context);

    /* The handler's. Runs once for each piece with `has_more`, when that has gone or never will,
     * perhaps inside exchange_reply(). It must leave the next piece to a later callback. */
    void (*on_sent)(void *context);
    void *callback_context; /* of both */

    /* The handler's, optional. Sees each piece on its way out, and may add a header. */
    void (*on_reply)(struct exchange *exchange, struct reply *reply);

    /* The transport's. */
    void (*send)(struct exchange *exchange, const struct reply *reply);
};

enum call_kind {
    CALL_UNARY,
    CALL_STREAMING, /* a reply for each of many messages */
    CALL_WATCHING,  /* one message, which is served again after each net_announce() */
};

struct call_terms {
    enum call_kind kind;
    bool takes_only_small_messages; /* so that it takes nothing from the quota */
};

struct handler {
    /* The head has come. Unless this fails, the body is read. */
    enum status (*admit)(void *context, struct exchange *exchange, struct error *err);

    /* The request is complete. */
    void (*serve)(void *context, struct exchange *exchange);

    /* The transport refuses the request, and the handler words that as a reply, at once. There is
     * no body, and the method, the path and the headers are empty unless they have all come. */
    void (*refuse)(void *context, struct exchange *exchange, int status, const char *message);

    /* A gRPC call begins. Fails if there is no such RPC, or none for this caller. */
    enum status (*open_call)(void *context, const char *path, struct caller caller,
                             struct call_terms *terms, struct error *err);

    /* One message of a call that has opened is complete. */
    void (*serve_message)(void *context, struct exchange *exchange);

    void *context;
};

/* The value of the first header with this name, in any case, or NULL. */
const char *headers_find(const char *headers, const char *name);

static inline const char *exchange_header(const struct exchange *exchange, const char *name)
{
    return headers_find(exchange->caller.headers, name);
}

/* For a transport. Cuts the query off a target, and sets both. */
void exchange_set_target(struct exchange *exchange, char *target);

/* For a transport. This may free the memory that holds the exchange. */
void exchange_fini(struct exchange *exchange);

/* If the body has failed to allocate, the connection or the stream is closed instead. */
static inline void exchange_reply(struct exchange *exchange, const struct reply *reply)
{
    struct reply outgoing = *reply;
    if (exchange->on_reply)
        exchange->on_reply(exchange, &outgoing);
    exchange->send(exchange, &outgoing);
}
