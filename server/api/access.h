/* access.h: who may do what. Keys come as bearer tokens or in X-Api-Key, over HTTP and gRPC alike.
 * Where no key is needed, web pages other than the console are kept out, since any of them can
 * make a browser send a request.
 *
 * Threads: any thread may use the policy. It is constant but for its keys, which have a lock. */
#pragma once

#include "base/keys.h"
#include "base/text.h"
#include "server/net/exchange.h"

/* What a route or an RPC needs. One that says nothing is denied. */
enum access {
    ACCESS_DENIED,
    ACCESS_OPEN,    /* health, and the console's files */
    ACCESS_CLIENT,  /* either key, if there is an API key */
    ACCESS_CONTROL, /* loading and unloading what the repository holds */
    ACCESS_ADMIN,
};

/* A zeroed one has no keys, and allows no origin. */
struct access_policy {
    struct key_file api_keys, admin_keys;
    bool clients_have_control; /* Triton's explicit mode */

    /* What a client with no key may show, besides no Origin and a local Host. */
    struct string_list origins, hosts;
};

/* The key that the caller shows, right or wrong, or NULL. */
const char *access_key_of(struct caller caller);

/* Whether --allow-origin names it. */
bool access_allows_origin(const struct access_policy *policy, const char *origin);

/* ST_UNAUTHENTICATED or ST_FORBIDDEN, with what it would take. */
MUST_CHECK enum status access_check(struct access_policy *policy, enum access access,
                                    struct caller caller, struct error *err);
