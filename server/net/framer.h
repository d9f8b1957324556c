/* framer.h: an nghttp2 session that takes little memory while it rests.
 *
 * What nghttp2 allocates for a new session, 25 KiB of tables and a frame buffer, comes from one
 * block, which can be stowed. Later allocations are ordinary ones. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

#include "server/stowage.h"

/* It must stay where it is. */
struct framer {
    nghttp2_session *session; /* only for framer_use() */
    char *block;
    size_t free_bytes; /* at the block's end; 0 once the session is made */
    struct stowage *stowage;
};

/* Returns false if memory is short. */
bool framer_init(struct framer *framer, const nghttp2_session_callbacks *callbacks,
                 const nghttp2_option *options, void *context);
void framer_fini(struct framer *framer);

/* Not from one of nghttp2's callbacks. */
void framer_rest(struct framer *framer);

/* The result is good until the next rest. */
static inline nghttp2_session *framer_use(struct framer *framer)
{
    if (framer->stowage)
        unstow(&framer->stowage);
    return framer->session;
}
