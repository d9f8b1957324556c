/* route_rig.h: a server with no transport, for the targets that go from the router to the reply. */
#pragma once

#include "base/quota.h"
#include "server/api/text/choose.h"
#include "tests/fuzz/target.h"

/* It lasts as long as the process. */
struct route_rig {
    /* Set by the target, in an otherwise zeroed rig. */
    struct string_list paths; /* the routes that it may call */
    struct default_models default_models;

    uv_loop_t loop;
    struct arena arena;
    struct catalog catalog;
    struct dispatcher dispatcher;
    struct trace trace;
    struct access_policy access;
    struct api api;
};

/* `sources` are as for --model. */
void route_rig_start(struct route_rig *rig, struct string_list sources);

/* Posts an input, which is a path, a NUL, and the body. Returns whether the reply is a 200. A
 * client's mistake is never a 5xx, and even a refusal that quotes it must be JSON. */
bool route_rig_post(struct route_rig *rig, struct text input);
