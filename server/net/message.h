/* message.h: an exchange over HTTP/1, private to http1_request.c and http1_reply.c.
 *
 * It has its own parser and lives in its own spare arena, so an idle connection holds neither. */
#pragma once

#include <llhttp.h>

#include "server/net/byte_buffer.h"
#include "server/net/http1.h"

struct message {
    struct exchange exchange;
    struct connection *connection;
    llhttp_t parser;

    struct byte_buffer head; /* the target, then each name and value, all with a NUL */
    struct byte_buffer body;
    size_t head_wire_bytes;
    char last_head_byte;

    /* A parser callback's refusal. */
    enum status status;
    struct error *err;

    bool is_with_handler;
    bool is_probed;
    bool has_sent_head, is_chunked;
    struct arena framing; /* of a piece that is not the last, while it is being sent */
    enum sequel sequel;
    uv_write_t write;
};

/* The exchange's `send`. */
void message_send(struct exchange *exchange, const struct reply *reply);
