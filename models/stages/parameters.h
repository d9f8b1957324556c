/* parameters.h: reads a request's parameters. A number may also come as a string.
 *
 * Each function leaves `*out` alone if the parameter is absent, and refuses one that is wrong. */
#pragma once

#include "models/request.h"

MUST_CHECK enum status parameter_int(const struct request *request, const char *name, int64_t *out,
                                     struct error *err);
MUST_CHECK enum status parameter_uint(const struct request *request, const char *name,
                                      uint64_t *out, struct error *err);

/* Only finite numbers. */
MUST_CHECK enum status parameter_real(const struct request *request, const char *name, double *out,
                                      struct error *err);

MUST_CHECK enum status parameter_bool(const struct request *request, const char *name, bool *out,
                                      struct error *err);

/* The string lasts as long as the request. */
MUST_CHECK enum status parameter_string(const struct request *request, const char *name,
                                        const char **out, struct error *err);

struct choice {
    const char *word; /* in any case; NULL ends a list; "true" and "false" match booleans too */
    int value;
};

MUST_CHECK enum status parameter_choice(const struct request *request, const char *name,
                                        const struct choice *choices, int *out, struct error *err);
