#include "server/net/exchange.h"

#include <strings.h>

#include "server/net/spool.h"

/* A request is searched a dozen times, mostly in vain, and the first letter settles most names. */
static bool is_same_name(const char *a, const char *b)
{
    return (*a | ' ') == (*b | ' ') && strcasecmp(a, b) == 0;
}

const char *headers_find(const char *headers, const char *name)
{
    for (const char *at = headers; *at;) {
        const char *value = at + strlen(at) + 1;
        if (is_same_name(at, name))
            return value;
        at = value + strlen(value) + 1;
    }
    return NULL;
}

void exchange_set_target(struct exchange *exchange, char *target)
{
    target[strcspn(target, "#")] = '\0';
    char *query = target + strcspn(target, "?");
    if (*query)
        *query++ = '\0';
    exchange->query = query;

    /* The absolute form is "http://host/path". */
    const char *scheme_end = *target == '/' ? NULL : strstr(target, "://");
    const char *path = scheme_end ? strchr(scheme_end + 3, '/') : target;
    exchange->path = path ? path : "/";
}

void exchange_fini(struct exchange *exchange)
{
    struct arena spare = exchange->spare;
    spool_destroy(exchange->spool);
    arena_fini(&exchange->arena);
    arena_fini(&spare);
}
