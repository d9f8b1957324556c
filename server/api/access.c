#include "server/api/access.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/macros.h"

static const char *token_of(struct caller caller)
{
    static const char scheme[] = "Bearer ";
    const char *value = headers_find(caller.headers, "Authorization");
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return NULL;

    value += strlen(scheme);
    return value + strspn(value, " ");
}

static enum status fail_key(const char *token, const char *which, struct error *err)
{
    if (token)
        return fail(err, ST_UNAUTHENTICATED, "the key is wrong; this needs %s", which);
    return fail(err, ST_UNAUTHENTICATED, "this needs %s, as 'Authorization: Bearer KEY'", which);
}

/* A page that a browser shows can reach loopback under a name of its own, but not under these. */
static bool is_local_host(const char *authority)
{
    char host[INET6_ADDRSTRLEN + 2] = "";
    size_t length = *authority == '[' ? strcspn(authority, "]") + 1 : strcspn(authority, ":");
    if (length >= sizeof host || length > strlen(authority))
        return false;
    memcpy(host, authority, length);

    const char *port = authority + length;
    if (*port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")]))
        return false;

    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
    return strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0;
}

static enum status refuse_browsers(struct caller caller, struct error *err)
{
    if (headers_find(caller.headers, "Origin"))
        return fail(err, ST_FORBIDDEN,
                    "a request with an Origin needs a key for this (--admin-key-file)");
    return ST_OK;
}

static enum status check_keyless_admin(struct caller caller, struct error *err)
{
    if (!caller.is_on_admin_listener)
        return fail(err, ST_FORBIDDEN,
                    "this is served only on --admin-listen, or with the key of --admin-key-file");
    TRY(refuse_browsers(caller, err));

    static const char *const names[] = {"Host", ":authority"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *host = headers_find(caller.headers, names[i]);
        if (host && !is_local_host(host))
            return fail(err, ST_FORBIDDEN,
                        "without --admin-key-file the Host must be localhost, not '%.100s'", host);
    }
    return ST_OK;
}

static enum status check_admin(const struct guard *guard, struct caller caller, struct error *err)
{
    if (guard->admin_keys.count == 0)
        return check_keyless_admin(caller, err);

    const char *token = token_of(caller);
    if (key_ring_holds(&guard->admin_keys, token))
        return ST_OK;
    if (key_ring_holds(&guard->api_keys, token))
        return fail(err, ST_FORBIDDEN, "this needs the admin key, not the API key");
    return fail_key(token, "the admin key", err);
}

static enum status check_client(const struct guard *guard, struct caller caller, struct error *err)
{
    if (guard->api_keys.count == 0)
        return ST_OK;

    const char *token = token_of(caller);
    if (key_ring_holds(&guard->api_keys, token) || key_ring_holds(&guard->admin_keys, token))
        return ST_OK;
    return fail_key(token, "the API key", err);
}

static enum status check_control(const struct guard *guard, struct caller caller, struct error *err)
{
    enum status status = check_admin(guard, caller, err);
    if (status == ST_OK || !guard->clients_have_control)
        return status;
    return guard->api_keys.count > 0 ? check_client(guard, caller, err)
                                     : refuse_browsers(caller, err);
}

enum status guard_check(const struct guard *guard, enum access access, struct caller caller,
                        struct error *err)
{
    switch (access) {
    case ACCESS_OPEN:
        return ST_OK;
    case ACCESS_CLIENT:
        return check_client(guard, caller, err);
    case ACCESS_CONTROL:
        return check_control(guard, caller, err);
    case ACCESS_ADMIN:
        return check_admin(guard, caller, err);
    default:
        return fail(err, ST_FORBIDDEN, "this is served to nobody");
    }
}
