/* connection.h: one client's socket: reading, writing, back-pressure, time-outs and closing.
 *
 * Over HTTP/1 a connection carries one exchange at a time. Requests that a client sends ahead wait
 * unparsed in a bounded backlog, so replies are in order, and a client that does not read is not
 * served. HTTP/2's preface gives the connection to a session, which takes all input at once.
 *
 * Invariants:
 *   - The backlog is empty while the phase is one that takes input.
 *   - A connection is freed by the loop's own callbacks, once its socket has closed and its
 *     exchange has ended; never by a call that is still using it.
 *
 * Not here: what the bytes mean (http1.h, http2.h), and how they are encrypted (transport.h). */
#pragma once

#include "server/net/net.h"

enum phase {
    PHASE_HANDSHAKE,    /* TLS's */
    PHASE_IDLE,         /* between requests */
    PHASE_HEAD,         /* reading a request line and headers */
    PHASE_BODY,         /* reading a body */
    PHASE_MULTIPLEXING, /* HTTP/2, whose streams have phases of their own */
    PHASE_HANDLING,     /* the handler has the exchange */
    PHASE_SENDING,      /* the client has yet to make room for the rest of a piece */
    PHASE_LINGERING,    /* dropping input, since closing with some unread would destroy the reply */
    PHASE_CLOSING,
    PHASE_CLOSED, /* but the handler still has the exchange */
};

struct connection {
    union socket socket;
    struct tls *tls; /* or NULL; gone once the socket has closed */
    struct net *net;
    struct connection *next, *previous;
    struct message *message; /* the exchange under way, if any */
    struct session *session; /* once it speaks HTTP/2 */

    enum phase phase;
    uint64_t since_ms;   /* when the phase began, or last made progress */
    uint64_t heard_ms;   /* when input last came */
    size_t unsent_bytes; /* as of `since_ms`, while sending */

    char *backlog; /* charged to the quota */
    size_t backlog_bytes, backlog_offset;

    bool is_on_admin_listener, is_on_loopback_listener;
    bool is_excess;      /* over --max-connections */
    bool is_feeding;     /* the protocol's read is on the stack */
    bool is_throttled;   /* not reading, because the backlog is full or the disk is slow */
    bool has_lost_input; /* the backlog could not grow, so this exchange is the last */
    bool has_ended;      /* the client will send no more, though it may still read */
};

/* For the net. */

/* Takes the listener's waiting connection. Returns false if memory is short. */
bool connection_accept(struct net *net, union socket *listener, bool is_admin);

/* Takes a socket that the first net has accepted and counted, unless it returns false. With a
 * context, it speaks TLS. */
bool connection_adopt(struct net *net, uv_handle_type type, int fd, SSL_CTX *context,
                      bool is_on_loopback_listener);

/* Enforces the phase's time-out. */
void connection_check(struct connection *connection);

/* Closes it if it has been idle for a moment, and over HTTP/2 tells the client to begin no more. */
void connection_drain(struct connection *connection);

/* Closes at once, and cancels the exchange. Harmless if it is closed. */
void connection_close(struct connection *connection);

/* For the protocol. */

/* Also restarts the phase's time-out. */
void connection_enter(struct connection *connection, enum phase phase);

static inline bool connection_is_open(const struct connection *connection)
{
    return connection->phase < PHASE_CLOSING;
}

/* Stops reading a body, and goes on with it. */
void connection_pause(struct connection *connection);
void connection_resume(struct connection *connection);

/* Sends a few bytes ahead of the reply, if there is room for them. */
bool connection_send_ahead(struct connection *connection, const char *bytes, size_t size_bytes);

/* Sends a piece of the reply, and calls http1_sent(), perhaps before it returns. `write` and the
 * bytes must last until then. */
void connection_send(struct connection *connection, uv_write_t *write, uv_buf_t *parts,
                     size_t part_count);

enum sequel {
    SEQUEL_NEXT_REQUEST,
    SEQUEL_CLOSE,  /* the client has said that it sends no more */
    SEQUEL_LINGER, /* it may still be sending */
};

/* The exchange has ended, and `message` is NULL; or the session has. */
void connection_continue(struct connection *connection, enum sequel sequel);
