/* http2.h: HTTP/2 on a connection. These are the connection's calls into the protocol. */
#pragma once

#include "server/net/connection.h"

/* The client's preface has been read. Closes the connection if memory is short. */
void http2_start(struct connection *connection);

/* Takes all of the input, and returns its size. */
size_t http2_read(struct connection *connection, const char *bytes, size_t size_bytes);

/* Enforces time-outs and deadlines, and says goodbye if the net is draining. */
void http2_check(struct connection *connection);

/* The socket has closed. */
void http2_abandon(struct connection *connection);
