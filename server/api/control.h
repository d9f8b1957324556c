/* control.h: a request that runs no model: a function words its reply, or fails.
 *
 * That function may order a change to the catalog instead, and a second one then words the reply.
 */
#pragma once

#include "server/api/api.h"

struct control_request;

typedef enum status control_fn(struct control_request *control, struct error *err);

struct control_request {
    struct api_call call;
    struct buffer reply;    /* its arena is for anything else, too */
    const char *reply_type; /* JSON, unless the function says otherwise */

    /* With `change.run` set, the reply waits for the change, and then for this, on the loop. */
    struct change change;
    control_fn *after_change;

    /* This module's own. */
    control_fn *run;
    struct inference inference;
};

/* On the loop, and with no quota, so that it is answered however busy the server is. */
void control_run(const struct api_call *call, control_fn *run);

/* For a function that may block or take long. The body has been inflated for it. */
void control_run_off_loop(const struct api_call *call, control_fn *run);
