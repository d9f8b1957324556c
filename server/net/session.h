/* session.h: the HTTP/2 side of a connection, private to the files that carry HTTP/2.
 *
 * nghttp2 parses and frames. Whoever gives it something to send wakes the session, and all woken
 * sessions write once before the loop next waits, so a batch of replies costs one system call. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "server/net/http2.h"

/* What a client may send on a stream before we make room. It bounds a stream's backlog, and lets
 * one upload fill a gigabit link that is 30 ms long. */
#define STREAM_WINDOW_BYTES (4 * MIB)

#define KEEPALIVE_SECONDS 60

struct session {
    struct connection *connection;
    nghttp2_session *framer;
    struct http2_stream *streams; /* the open ones, and those with a turn still at the handler */
    size_t held_bytes;            /* see session_hold() */

    struct session *next_awake;
    bool is_awake;
    bool is_leaving; /* GOAWAY has been submitted */

    size_t staged_bytes; /* in the net's write buffer, during a flush */
    char *unsent;        /* what the socket had no room for; nothing is framed until it has gone */
    uint64_t unsent_since_ms;
    uv_write_t write;
};

static inline struct net *session_net(const struct session *session)
{
    return session->connection->net;
}

static inline uint64_t session_now_ms(const struct session *session)
{
    return uv_now(session_net(session)->loop);
}

void session_wake(struct session *session);

/* Takes the result of giving nghttp2 something to send. */
void session_submitted(struct session *session, int result);

/* Accounts for the upkeep of streams and turns. The first few are free, so that health works with
 * no quota left, and the rest are charged. */
MUST_CHECK bool session_hold(struct session *session, size_t size_bytes);
void session_release(struct session *session, size_t size_bytes);
