/* router.h: finds a request's entry in a table of routes. */
#pragma once

#include "base/arena.h"
#include "server/api/reply.h"

struct api_call;

struct route {
    const char *method; /* GET also answers HEAD */

    /* "{model}" stands for a model's name, which may hold slashes, and for "/versions/N" if that
     * follows. Entries with the same pattern stand together. */
    const char *pattern;

    void (*serve)(const struct api_call *call);
    error_writer *write_error; /* NULL: the Open Inference Protocol's form */
};

struct match {
    const struct route *route; /* NULL if the path takes only other methods, which are... */
    char allowed[64];          /* ...these, as the Allow header lists them */
    const char *model;         /* decoded; NULL if the pattern has none */
    const char *version;       /* NULL if the path has none */
    error_writer *write_error; /* the path's, once a pattern fits */
};

/* `routes` ends with a zeroed entry. Fails if no pattern fits, or the name cannot be decoded. */
MUST_CHECK enum status router_match(const struct route *routes, const char *method,
                                    const char *path, struct arena *arena, struct match *out,
                                    struct error *err);
