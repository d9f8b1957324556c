/* catalog.h: the models that the daemon serves, by name.
 *
 * Threads: entries are added before any loop runs. After that any thread may look them up and
 * count, while one thread loads them. */
#pragma once

#include "models/model.h"
#include "scheduler/scheduler.h"

/* Every model has this one version. */
#define MODEL_VERSION "1"

struct served_model {
    struct served_model *next;
    const char *name;
    const char *path; /* NULL for a built-in */
    struct queue *queue;
    _Atomic(struct model *) model; /* NULL while it loads */

    /* Requests by outcome, whether or not they reached the queue. */
    _Atomic uint64_t successes, failures, cancellations;
    _Atomic uint64_t request_ns; /* from decoding to encoding, summed over the successes */
};

/* Zeroed but for its first two fields, it is empty. */
struct catalog {
    struct model_config config;
    struct scheduler *scheduler;

    struct served_model *models; /* in the order added */
    struct arena arena;
};

/* Once the scheduler has ended. */
void catalog_fini(struct catalog *catalog);

MUST_CHECK enum status catalog_add_builtins(struct catalog *catalog, struct error *err);

/* Adds a model that is yet to load, from "[NAME=]SOURCE". */
MUST_CHECK enum status catalog_add_source(struct catalog *catalog, const char *source,
                                          struct error *err);

/* Blocks. Does nothing if the model is loaded, and gives up a download once `stop` is set. */
MUST_CHECK enum status catalog_load(const struct catalog *catalog, struct served_model *served,
                                    const atomic_bool *stop, struct error *err);

/* Whether every model is loaded. */
bool catalog_is_ready(const struct catalog *catalog);

/* `version` may be NULL. The model may still be loading. */
MUST_CHECK enum status catalog_find(const struct catalog *catalog, const char *name,
                                    const char *version, struct served_model **out,
                                    struct error *err);

/* ST_UNAVAILABLE while it loads. */
MUST_CHECK enum status served_model_get(const struct served_model *served, struct model **out,
                                        struct error *err);
