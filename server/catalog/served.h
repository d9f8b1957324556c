/* served.h: one loaded version of a model, with its configuration and its queue.
 *
 * Threads: it is constant but for its counters, and whoever holds a reference may use it. The
 * catalog holds the first one, so no request ever frees a model. */
#pragma once

#include <semaphore.h>

#include "models/loading/monitor.h"
#include "models/repository/config.h"
#include "scheduler/scheduler.h"
#include "server/catalog/recipe.h"

/* Why a request did not succeed, as Triton's metrics tell the reasons apart. */
enum failure_reason {
    FAILURE_REJECTED, /* it timed out in the queue, or found that full */
    FAILURE_CANCELED,
    FAILURE_BACKEND, /* while it was computed */
    FAILURE_OTHER,
    FAILURE_REASON_COUNT,
};

struct served_model {
    const char *name;
    int64_t version;
    char version_text[24];
    struct model *model;
    struct config config;
    struct queue_policy policy;
    struct queue *queue;

    /* Requests by outcome, whether or not they reached the queue. */
    _Atomic uint64_t successes, failures[FAILURE_REASON_COUNT];
    _Atomic uint64_t success_ns, failure_ns; /* from decoding to encoding, summed */
    _Atomic uint64_t decode_ns, encode_ns;   /* summed over the successes */
    _Atomic uint64_t last_request_ns;

    atomic_size_t references;
    sem_t is_unused;

    /* The catalog's. */
    struct served_model *next; /* an earlier version */
    struct roster *roster;     /* NULL unless it is an ensemble */
    uint64_t fingerprint;      /* of its files; 0 if it did not come from a repository */
    uint64_t loaded_ns;
    size_t memory_bytes; /* its share of `ledger` */
    atomic_size_t *ledger;
};

/* What all models are loaded with. */
struct serving {
    struct model_config config; /* but for what a recipe gives */
    struct scheduler *scheduler;
    int cpu_threads;
    size_t budget_bytes;       /* for all models; 0: none */
    atomic_size_t model_bytes; /* what the loaded ones count against it */
    atomic_bool is_stopping;   /* gives up a download, and the models that have yet to load */
};

struct served_spec {
    const char *name;
    int64_t version;
    const char *source; /* as model_load() takes it; NULL for a built-in */
    bool is_upload;     /* the source is a descriptor's path */
    struct config_text config;
    const struct recipe *recipe;
};

/* Blocks. The error does not name the model. budget.h is the way in. */
MUST_CHECK enum status served_load(const struct serving *serving, const struct served_spec *spec,
                                   struct load_monitor *monitor, struct served_model **out,
                                   struct error *err);

/* For it and each `next`: drops the first reference, blocks until the others are gone, and frees
 * it. Accepts NULL. */
void served_retire(struct served_model *served);

/* All but the cancelled ones. */
static inline uint64_t served_failures(const struct served_model *served)
{
    return served->failures[FAILURE_REJECTED] + served->failures[FAILURE_BACKEND] +
           served->failures[FAILURE_OTHER];
}

static inline struct served_model *served_retain(struct served_model *served)
{
    atomic_fetch_add(&served->references, 1);
    return served;
}

/* Accepts NULL. */
static inline void served_release(struct served_model *served)
{
    if (served && atomic_fetch_sub(&served->references, 1) == 1)
        sem_post(&served->is_unused);
}
