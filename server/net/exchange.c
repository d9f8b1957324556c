#include "server/net/exchange.h"

#include <strings.h>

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
