#include "server/net/grpc_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

bool grpc_parse_timeout(const char *text, int64_t *out_ns)
{
    static const char units[] = "numSMH";
    static const int64_t unit_ns[] = {1, 1000, 1000000, 1000000000, 60000000000, 3600000000000};

    size_t digits = strspn(text, "0123456789");
    const char *unit = text[digits] ? strchr(units, text[digits]) : NULL;
    if (digits == 0 || digits > 8 || !unit || text[digits + 1])
        return false;

    *out_ns = saturating_mul(strtol(text, NULL, 10), unit_ns[unit - units]);
    return true;
}

void grpc_encode_message(char *out, size_t capacity, const char *text)
{
    const size_t escape_bytes = sizeof "%00";
    size_t used = 0;
    for (const char *at = text; *at && used + escape_bytes <= capacity; at++) {
        /* A header's value may neither start nor end with a space. */
        bool is_inner_space = *at == ' ' && at > text && at[1] && used + escape_bytes < capacity;
        if (is_inner_space || (*at > ' ' && *at <= '~' && *at != '%'))
            out[used++] = *at;
        else
            used += (size_t)snprintf(out + used, escape_bytes, "%%%02X", (unsigned char)*at);
    }
    out[used] = '\0';
}
