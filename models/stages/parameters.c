#include "models/stages/parameters.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

struct spelling {
    char text[80];
};

static const struct parameter *find(const struct request *request, const char *name)
{
    for (size_t i = request->parameter_count; i-- > 0;)
        if (strcmp(request->parameters[i].name, name) == 0)
            return &request->parameters[i];
    return NULL;
}

/* Every kind of parameter is read from its spelling, so that 3, 3.0 and "3" cannot differ. */
static bool spell(const struct request *request, const char *name, struct spelling *spelling)
{
    const struct parameter *parameter = find(request, name);
    if (!parameter)
        return false;

    char *text = spelling->text;
    const size_t room = sizeof spelling->text;
    switch (parameter->kind) {
    case PARAMETER_BOOL:
        snprintf(text, room, "%s", parameter->boolean ? "true" : "false");
        break;
    case PARAMETER_INT:
        snprintf(text, room, "%" PRId64, parameter->integer);
        break;
    case PARAMETER_UINT:
        snprintf(text, room, "%" PRIu64, parameter->natural);
        break;
    case PARAMETER_DOUBLE:
        snprintf(text, room, "%.17g", parameter->real);
        break;
    case PARAMETER_STRING: /* the dots keep a string that is cut short from passing as a number */
        snprintf(text, room, strlen(parameter->string) < room ? "%s" : "%.70s...",
                 parameter->string);
        break;
    }
    return true;
}

static enum status refuse(const char *name, const struct spelling *spelling, const char *expected,
                          struct error *err)
{
    return fail(err, ST_INVALID, "parameter '%s' is '%s', but must be %s", name, spelling->text,
                expected);
}

static bool was_all_read(const struct spelling *spelling, const char *end)
{
    return errno == 0 && end != spelling->text && *end == '\0';
}

enum status parameter_int(const struct request *request, const char *name, int64_t *out,
                          struct error *err)
{
    struct spelling spelling;
    if (!spell(request, name, &spelling))
        return ST_OK;

    char *end;
    errno = 0;
    *out = strtoll(spelling.text, &end, 10);
    if (!was_all_read(&spelling, end))
        return refuse(name, &spelling, "a whole number that fits in 64 bits", err);
    return ST_OK;
}

enum status parameter_uint(const struct request *request, const char *name, uint64_t *out,
                           struct error *err)
{
    struct spelling spelling;
    if (!spell(request, name, &spelling))
        return ST_OK;

    char *end;
    errno = 0;
    *out = strtoull(spelling.text, &end, 10);
    if (!was_all_read(&spelling, end) || strchr(spelling.text, '-'))
        return refuse(name, &spelling, "a whole number from 0 to 2^64 - 1", err);
    return ST_OK;
}

enum status parameter_real(const struct request *request, const char *name, double *out,
                           struct error *err)
{
    struct spelling spelling;
    if (!spell(request, name, &spelling))
        return ST_OK;

    char *end;
    *out = strtod(spelling.text, &end);
    errno = 0; /* an underflow is as good as 0, and an overflow is not finite */
    if (!was_all_read(&spelling, end) || !isfinite(*out))
        return refuse(name, &spelling, "a finite number", err);
    return ST_OK;
}

enum status parameter_choice(const struct request *request, const char *name,
                             const struct choice *choices, int *out, struct error *err)
{
    struct spelling spelling;
    if (!spell(request, name, &spelling))
        return ST_OK;

    for (const struct choice *choice = choices; choice->word; choice++) {
        if (strcasecmp(choice->word, spelling.text) == 0) {
            *out = choice->value;
            return ST_OK;
        }
    }

    enum status status = refuse(name, &spelling, "one of", err);
    for (const struct choice *choice = choices; choice->word; choice++)
        error_append(err, "%s %s", choice > choices ? "," : "", choice->word);
    return status;
}

enum status parameter_bool(const struct request *request, const char *name, bool *out,
                           struct error *err)
{
    static const struct choice truths[] = {{"true", true}, {"false", false}, {0}};
    int truth = *out;
    TRY(parameter_choice(request, name, truths, &truth, err));
    *out = truth;
    return ST_OK;
}

enum status parameter_string(const struct request *request, const char *name, const char **out,
                             struct error *err)
{
    const struct parameter *parameter = find(request, name);
    if (parameter && parameter->kind != PARAMETER_STRING)
        return fail(err, ST_INVALID, "parameter '%s' must be a string", name);
    if (parameter)
        *out = parameter->string;
    return ST_OK;
}
