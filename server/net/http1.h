/* http1.h: HTTP/1.0 and 1.1 on a connection. These are the connection's calls into the protocol. */
#pragma once

#include "server/net/connection.h"

/* Takes input, up to the end of one request at most. Returns how much. */
size_t http1_read(struct connection *connection, const char *bytes, size_t size_bytes);

/* Refuses a request that is too slow in coming. */
void http1_time_out(struct connection *connection);

/* Refuses a new connection that is over the limit. */
void http1_turn_away(struct connection *connection);

/* Refuses a new connection that should have spoken TLS. */
void http1_demand_tls(struct connection *connection);

/* Sends the first byte of the reply early, unless that has gone. */
void http1_probe(struct connection *connection);

/* A piece of the reply has been written, or never will be. */
void http1_sent(struct connection *connection);

/* The socket has closed in the middle of an exchange. */
void http1_abandon(struct connection *connection);
