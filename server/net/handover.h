/* handover.h: spreads the first net's connections over all the nets.
 *
 * A connection stays on one loop for life. Those of admin listeners, and those past the limit, stay
 * on the first. */
#pragma once

#include "server/net/net.h"

/* Takes the listener's waiting connection, for the net that has the fewest. Returns false if memory
 * is short. */
bool handover_accept(struct net *first, union socket *listener, bool is_admin);
