/* listener.h: sockets that accept connections, over TCP or in the file system. */
#pragma once

#include "server/net/net.h"

/* Adds a listener to the net's. Even one that fails to open stays there until they are closed. */
MUST_CHECK enum status listener_open(struct net *net, const char *address, enum listener_kind kind,
                                     struct error *err);

/* The same for a socket that listens already, and that outlasts this process. */
MUST_CHECK enum status listener_adopt(struct net *net, int descriptor, enum listener_kind kind,
                                      struct error *err);

/* Also removes the files of the Unix sockets that it has made. */
void listener_close_all(struct net *net);
