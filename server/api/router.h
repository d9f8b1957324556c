/* router.h: finds a request's entry in a table of routes. */
#pragma once

#include "base/arena.h"
#include "server/api/access.h"
#include "server/api/reply.h"

struct api_call;

enum model_use {
    MODEL_NAMED,     /* if the pattern has a model at all */
    MODEL_VERSIONED, /* the path may name a version */
    MODEL_SERVED,    /* likewise, and it is refused unless that serves */
};

struct route {
    const char *method; /* GET also answers HEAD */

    /* "{model}" stands for a model's name, which may hold slashes, and for "/versions/N" if that
     * follows. Any other placeholder is matched likewise. Entries with the same pattern stand
     * together. */
    const char *pattern;

    void (*serve)(const struct api_call *call);
    enum access access;
    const char *summary;
    error_writer *write_error; /* NULL: the Open Inference Protocol's form */
    enum model_use model_use;
    bool takes_file; /* its body goes to disk */

    /* For /openapi.json. The schemas and parameters are those in server/api/openapi/. */
    const char *request, *reply; /* the schemas of its bodies */
    const char *event;           /* that of each event's data, if it can stream */
    const char *reply_type;      /* of a reply that is not JSON */
    const char *query[2];        /* the parameters that it reads */
    bool takes_form;             /* its request is multipart/form-data */
    bool is_probe;               /* it also gives its reply with a 503 */
    bool redirects;
};

/* It ends with a zeroed entry. */
extern const struct route api_routes[];

struct route_match {
    const struct route *route; /* NULL if the path takes only other methods, which are... */
    char allowed[64];          /* ...these, as the Allow header lists them */
    const char *model;         /* decoded; NULL if the pattern has none */
    const char *version;       /* NULL if the path has none */
    error_writer *write_error; /* the path's, once a pattern fits */
};

/* `routes` ends with a zeroed entry. Fails if no pattern fits, or the name cannot be decoded. */
MUST_CHECK enum status router_match(const struct route *routes, const char *method,
                                    const char *path, struct arena *arena, struct route_match *out,
                                    struct error *err);

/* The decoded value of a parameter in a query, or NULL if it is absent. */
MUST_CHECK enum status query_find(const char *query, const char *name, struct arena *arena,
                                  const char **out, struct error *err);
