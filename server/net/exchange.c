#include "server/net/exchange.h"

#include <strings.h>

const char *exchange_header(const struct exchange *exchange, const char *name)
{
    for (const char *at = exchange->headers; *at;) {
        const char *value = at + strlen(at) + 1;
        if (strcasecmp(at, name) == 0)
            return value;
        at = value + strlen(value) + 1;
    }
    return NULL;
}
