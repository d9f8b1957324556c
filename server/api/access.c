#include "server/api/access.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/macros.h"

const char *access_key_of(struct caller caller)
{
    static const char scheme[] = "Bearer ";
    const char *value = headers_find(caller.headers, "Authorization");
    if (!value || strncasecmp(value, scheme, strlen(scheme)) != 0)
        return headers_find(caller.headers, "X-Api-Key");

    value += strlen(scheme);
    return value + strspn(value, " ");
}

static enum status fail_key(const char *token, const char *which, struct error *err)
{
    if (token)
        return fail(err, ST_UNAUTHENTICATED, "the key is wrong; this needs %s", which);
    return fail(err, ST_UNAUTHENTICATED, "this needs %s, as 'Authorization: Bearer KEY'", which);
}

/* Web pages. A browser sends an Origin with each request of a page but a plain GET. The page can
 * read the reply only if its own name resolves to this server, and then that name is the Host. */

/* The origin of the page that has made the request, or NULL. A plain GET for an image or a frame
 * does not name it, but can still load a model on standby. So if the browser says that it is
 * another site's, and no link that has been followed, it counts as a page that hides its origin. */
static const char *origin_of(struct caller caller)
{
    const char *origin = headers_find(caller.headers, "Origin");
    const char *site = origin ? NULL : headers_find(caller.headers, "Sec-Fetch-Site");
    if (!site || strcmp(site, "same-origin") == 0 || strcmp(site, "none") == 0)
        return origin;

    const char *destination = headers_find(caller.headers, "Sec-Fetch-Dest");
    return destination && strcmp(destination, "document") == 0 ? NULL : "null";
}

/* The length of HOST in "HOST" or "HOST:PORT", or 0 if the text is neither. */
static size_t host_length(const char *authority)
{
    size_t length = *authority == '[' ? strcspn(authority, "]") + 1 : strcspn(authority, ":");
    if (length > strlen(authority))
        return 0;

    const char *port = authority + length;
    return *port && (*port != ':' || port[1 + strspn(port + 1, "0123456789")]) ? 0 : length;
}

enum host_kind {
    HOST_NAME,    /* which whoever owns it can point at this server */
    HOST_ADDRESS, /* in numbers, so that it leads nowhere else */
    HOST_LOCAL,   /* no stranger's page can have one of these */
};

static enum host_kind kind_of_host(const char *authority)
{
    char host[INET6_ADDRSTRLEN + 2] = "";
    size_t length = host_length(authority);
    if (length >= sizeof host)
        return HOST_NAME;
    memcpy(host, authority, length);

    struct in_addr address;
    if (inet_pton(AF_INET, host, &address) == 1)
        return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET ? HOST_LOCAL : HOST_ADDRESS;
    if (strcasecmp(host, "localhost") == 0 || strcmp(host, "[::1]") == 0)
        return HOST_LOCAL;
    return *host == '[' ? HOST_ADDRESS : HOST_NAME;
}

/* Whether the list has the first `length` bytes of the text, in any case. */
static bool lists(struct string_list list, const char *text, size_t length)
{
    for (size_t i = 0; i < list.count; i++)
        if (strlen(list.items[i]) == length && strncasecmp(list.items[i], text, length) == 0)
            return true;
    return false;
}

static bool lists_all(struct string_list list)
{
    return lists(list, "*", 1);
}

static bool lists_host(struct string_list list, const char *authority)
{
    return lists(list, authority, host_length(authority)) ||
           lists(list, authority, strlen(authority));
}

bool access_allows_origin(const struct access_policy *policy, const char *origin)
{
    return lists_all(policy->origins) || lists(policy->origins, origin, strlen(origin));
}

/* The caller's Host or :authority, if it is neither local nor allowed. Else NULL. */
static const char *find_foreign_host(struct caller caller, struct string_list allowed)
{
    static const char *const names[] = {"Host", ":authority"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *host = headers_find(caller.headers, names[i]);
        if (host && kind_of_host(host) != HOST_LOCAL && !lists_all(allowed) &&
            !lists_host(allowed, host))
            return host;
    }
    return NULL;
}

/* Whether the request comes from a page that this server has served, which is the console. Its
 * Origin is then the Host, and that is one which no stranger can have pointed here. A browser also
 * says so itself, in Sec-Fetch-Site, though only to localhost and over TLS. */
static bool is_own_page(struct caller caller, const char *origin, struct string_list own_hosts)
{
    const char *host = headers_find(caller.headers, ":authority");
    if (!host)
        host = headers_find(caller.headers, "Host");
    const char *scheme_end = strstr(origin, "://");
    if (!host || !scheme_end || strcasecmp(scheme_end + strlen("://"), host) != 0)
        return false;

    enum host_kind kind = kind_of_host(host);
    const char *site = headers_find(caller.headers, "Sec-Fetch-Site");
    if (site ? strcmp(site, "same-origin") != 0 : kind == HOST_LOCAL)
        return false;
    return kind != HOST_NAME || lists_host(own_hosts, host);
}

/* A listener that other machines can reach goes by names that we cannot know, even over loopback,
 * where a sidecar passes them on. No browser reaches a Unix socket. */
static enum status check_keyless_client(const struct access_policy *policy, struct caller caller,
                                        struct error *err)
{
    const char *origin = origin_of(caller);
    if (origin && !access_allows_origin(policy, origin) &&
        !is_own_page(caller, origin, policy->hosts))
        return fail(err, ST_FORBIDDEN,
                    "the Origin '%.100s' may not call a server that has no API key; name it with "
                    "--allow-origin, or set --api-key-file",
                    origin);

    const char *host =
        caller.is_on_loopback_listener ? find_foreign_host(caller, policy->hosts) : NULL;
    if (host)
        return fail(err, ST_FORBIDDEN,
                    "on loopback and with no API key, the Host must be localhost, not '%.100s'; "
                    "name it with --allow-host, or set --api-key-file",
                    host);
    return ST_OK;
}

/* An origin or a host that may run inference is not thereby an admin. */
static enum status check_keyless_admin(struct caller caller, struct error *err)
{
    if (!caller.is_on_admin_listener)
        return fail(err, ST_FORBIDDEN,
                    "this is served only on --admin-listen, or with the key of --admin-key-file");

    const struct string_list no_hosts = {0};
    const char *origin = origin_of(caller);
    if (origin && !is_own_page(caller, origin, no_hosts))
        return fail(err, ST_FORBIDDEN,
                    "a request with a foreign Origin needs a key for this (--admin-key-file)");

    const char *host = find_foreign_host(caller, no_hosts);
    if (host)
        return fail(err, ST_FORBIDDEN,
                    "without --admin-key-file the Host must be localhost, not '%.100s'", host);
    return ST_OK;
}

/* Each kind of access. Whether it needs a key follows from the options alone, so that nothing which
 * happens to a file can open the server. */

static enum status check_admin(struct access_policy *policy, struct caller caller,
                               struct error *err)
{
    if (!policy->admin_keys.path)
        return check_keyless_admin(caller, err);

    const char *token = access_key_of(caller);
    if (key_file_holds(&policy->admin_keys, token))
        return ST_OK;
    if (key_file_holds(&policy->api_keys, token))
        return fail(err, ST_FORBIDDEN, "this needs the admin key, not the API key");
    return fail_key(token, "the admin key", err);
}

static enum status check_client(struct access_policy *policy, struct caller caller,
                                struct error *err)
{
    const char *token = access_key_of(caller);
    if (key_file_holds(&policy->api_keys, token) || key_file_holds(&policy->admin_keys, token))
        return ST_OK;
    return policy->api_keys.path ? fail_key(token, "the API key", err)
                                 : check_keyless_client(policy, caller, err);
}

static enum status check_control(struct access_policy *policy, struct caller caller,
                                 struct error *err)
{
    enum status status = check_admin(policy, caller, err);
    if (status == ST_OK || !policy->clients_have_control)
        return status;
    return check_client(policy, caller, err);
}

enum status access_check(struct access_policy *policy, enum access access, struct caller caller,
                         struct error *err)
{
    switch (access) {
    case ACCESS_OPEN:
        return ST_OK;
    case ACCESS_CLIENT:
        return check_client(policy, caller, err);
    case ACCESS_CONTROL:
        return check_control(policy, caller, err);
    case ACCESS_ADMIN:
        return check_admin(policy, caller, err);
    default:
        return fail(err, ST_FORBIDDEN, "this is served to nobody");
    }
}
