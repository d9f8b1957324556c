#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define STATUS_ROW(name, http, grpc) [ST_##name] = {http, grpc},
static const struct {
    int http, grpc;
} wire_codes[] = {STATUS_LIST(STATUS_ROW)};

int status_http(enum status status)
{
    return wire_codes[status].http;
}

int status_grpc(enum status status)
{
    return wire_codes[status].grpc;
}

void error_set(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);
}

void error_append(struct error *err, const char *format, ...)
{
    size_t used = strlen(err->text);

    va_list args;
    va_start(args, format);
    vsnprintf(err->text + used, sizeof err->text - used, format, args);
    va_end(args);
}

void error_prefix(struct error *err, const char *format, ...)
{
    struct error cause = *err;

    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);

    error_append(err, ": %s", cause.text);
}
