/* access.h: who may do what. Keys come as bearer tokens, over HTTP and gRPC alike.
 *
 * Threads: the guard is constant once it is open. */
#pragma once

#include "base/keys.h"
#include "server/net/exchange.h"

/* What a route or an RPC needs. One that says nothing is denied. */
enum access {
    ACCESS_DENIED,
    ACCESS_OPEN,    /* health */
    ACCESS_CLIENT,  /* either key, if there is an API key */
    ACCESS_CONTROL, /* loading and unloading what the repository holds */
    ACCESS_ADMIN,
};

struct guard {
    struct key_ring api_keys, admin_keys;
    bool clients_have_control; /* Triton's explicit mode */
};

/* ST_UNAUTHENTICATED or ST_FORBIDDEN, with what it would take. */
MUST_CHECK enum status guard_check(const struct guard *guard, enum access access,
                                   struct caller caller, struct error *err);
