#include "server/telemetry/trace_context.h"

#include "base/text.h"
#include "formats/number.h"
#include "server/net/exchange.h"

#define BLANKS " \t"
#define LOWER_AND_DIGITS "abcdefghijklmnopqrstuvwxyz0123456789"
#define MAX_STATE_MEMBERS 32
#define MAX_STATE_PART_BYTES 256 /* of a member's key, and of its value */

/* The value of the header of that name which follows the one with `value`. */
static const char *find_next(const char *value, const char *name)
{
    return headers_find(value + strlen(value) + 1, name);
}

/* Takes so many lowercase hexadecimal digits. */
static bool take_hex(const char **at, int digits, uint64_t *out)
{
    for (*out = 0; digits > 0; digits--, ++*at) {
        int digit = number_hex_digit(**at);
        if (digit < 0 || (**at >= 'A' && **at <= 'F'))
            return false;
        *out = *out << 4 | (uint64_t)digit;
    }
    return true;
}

static bool take_field(const char **at, int digits, uint64_t *out)
{
    return *(*at)++ == '-' && take_hex(at, digits, out);
}

bool trace_context_read(const char *headers, struct trace_context *out)
{
    const char *at = headers_find(headers, "traceparent");
    if (!at || find_next(at, "traceparent"))
        return false;

    uint64_t version, high, low, parent, flags;
    at += strspn(at, BLANKS);
    if (!take_hex(&at, 2, &version) || !take_field(&at, 16, &high) || !take_hex(&at, 16, &low) ||
        !take_field(&at, 16, &parent) || !take_field(&at, 2, &flags))
        return false;

    /* A later version may have more fields. */
    bool ends_well = at[strspn(at, BLANKS)] == '\0' || (version > 0 && *at == '-');
    if (!ends_well || version == 0xff || (high | low) == 0 || parent == 0)
        return false;

    *out =
        (struct trace_context){high, low, parent, flags & (TRACE_FLAG_SAMPLED | TRACE_FLAG_RANDOM)};
    return true;
}

/* Takes what comes before the next comma, without the blanks around it. */
static struct text take_member(const char **at)
{
    *at += strspn(*at, BLANKS);
    struct text member = {*at, strcspn(*at, ",")};
    *at += member.length + (member.bytes[member.length] == ',');
    while (member.length > 0 && strchr(BLANKS, member.bytes[member.length - 1]))
        member.length--;
    return member;
}

static bool is_member(struct text member)
{
    size_t key_length = strspn(member.bytes, LOWER_AND_DIGITS "_-*/@");
    if (key_length == 0 || key_length > MAX_STATE_PART_BYTES || member.bytes[key_length] != '=' ||
        !strchr(LOWER_AND_DIGITS, member.bytes[0]))
        return false;

    for (size_t i = key_length + 1; i < member.length; i++)
        if (member.bytes[i] < ' ' || member.bytes[i] > '~' || member.bytes[i] == '=')
            return false;
    size_t value_length = member.length - key_length - 1;
    return value_length > 0 && value_length <= MAX_STATE_PART_BYTES;
}

void trace_state_read(const char *headers, char out[TRACE_STATE_BYTES + 1])
{
    size_t length = 0, count = 0;
    *out = '\0';
    for (const char *at = headers_find(headers, "tracestate"); at;
         at = find_next(at, "tracestate")) {
        while (*at) {
            struct text member = take_member(&at);
            if (member.length == 0)
                continue;
            if (!is_member(member) || ++count > MAX_STATE_MEMBERS) {
                *out = '\0';
                return;
            }
            if (length + (length > 0) + member.length > TRACE_STATE_BYTES)
                return;

            if (length > 0)
                out[length++] = ',';
            memcpy(out + length, member.bytes, member.length);
            length += member.length;
            out[length] = '\0';
        }
    }
}
