/* order.h: keeps the messages of a stream in order until each has its place in its sequence.
 *
 * A large message is decoded on another thread, and one for a model on standby waits for a load, so
 * a later message could get before it. Where that may matter, a message is therefore not begun
 * until the one before it has its place. It holds no model meanwhile.
 *
 * Threads: all of this runs on the loop. */
#pragma once

#include "server/api/api.h"

/* Whether the message has to wait. If so, it is served anew later, or answered as cancelled. */
bool order_holds_back(struct api *api, struct exchange *exchange);

/* The message has its place, or is about to be answered. Harmless for any exchange, and twice. */
void order_let_next_go(struct exchange *exchange);
