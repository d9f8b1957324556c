#include "server/net/exchange.h"

#include <strings.h>

#include "server/net/spool.h"

const char *headers_find(const char *headers, const char *name)
{
    for (const char *at = headers; *at;) {
        const char *value = at + strlen(at) + 1;
        if (strcasecmp(at, name) == 0)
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
