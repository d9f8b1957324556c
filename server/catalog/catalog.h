/* catalog.h: the models that the daemon knows, by name, and their loaded versions.
 *
 * Threads: any thread may ask. Only one at a time changes it (changes.h), so that one reads without
 * the lock. The lock is never held while a model loads or is freed. */
#pragma once

#include "base/table.h"
#include "models/repository/folder.h"
#include "scheduler/sequences.h"
#include "server/catalog/manifest.h"
#include "server/catalog/progress.h"
#include "server/catalog/served.h"

#define NO_VERSION (-1)

/* The reason why a model is unavailable, if it is not broken. */
#define UNLOADED "unloaded"

enum origin {
    ORIGIN_BUILTIN,
    ORIGIN_FLAG, /* the manifest gives its source */
    ORIGIN_REPOSITORY,
    ORIGIN_UPLOAD,
    ORIGIN_ADMIN, /* a request gave its source */
};

enum model_state {
    STATE_UNAVAILABLE,
    STATE_LOADING,
    STATE_READY,
    STATE_UNLOADING,
    STATE_STANDBY, /* its next request loads it */
    STATE_COUNT,
};

extern const char *const origin_names[], *const state_names[];

#define MAX_FILTER_ARGUMENTS 32

/* `fits` runs with the lock held, on each model's latest version, and depends on nothing else. */
struct model_filter {
    bool (*fits)(const struct model *model, int argument);
    int argument; /* from 0, below MAX_FILTER_ARGUMENTS */
};

/* What a filter found. It is kept until any model's versions change. */
struct filter_result {
    struct model_filter filter;
    size_t count;
    struct served_model *last;
};

struct catalog {
    /* Set before catalog_init(), in an otherwise zeroed struct. */
    struct serving serving;
    struct string_list repositories;
    const struct string_list *chosen; /* the repository's models to load, or NULL for all */
    struct string_list pinned;        /* the models that never load on demand */
    bool allows_pull;                 /* of a source that the manifest does not have */
    const char *pull_socket;          /* or NULL */

    struct manifest manifest; /* for the thread that changes the catalog */
    atomic_size_t on_demand_count, eviction_count;
    atomic_size_t most_request_texts; /* the highest limit that any model has had */

    atomic_bool has_started; /* the models that were named at start have loaded */
    atomic_bool is_draining; /* it takes no new inference */
    atomic_bool has_had_stateful_model;

    struct sequence_store sequences; /* with a lock of its own, and its limits set like the above */

    pthread_mutex_t lock;
    struct entry *entries;                                     /* in the order added */
    struct table by_name;                                      /* the same entries */
    struct arena arena;                                        /* for that table */
    struct filter_result filter_results[MAX_FILTER_ARGUMENTS]; /* by the filter's argument */
    struct progress_slot download, load;                       /* each of one thread */
    uint64_t generation; /* grows whenever any model's versions change */
};

void catalog_init(struct catalog *catalog);

/* Once no request is left, and before the scheduler ends. */
void catalog_fini(struct catalog *catalog);

static inline bool catalog_is_ready(const struct catalog *catalog)
{
    return catalog->has_started && !catalog->is_draining && !catalog->serving.is_stopping &&
           scheduler_has_device(catalog->serving.scheduler);
}

/* Gives a reference to that version, or with NULL to the latest. ST_UNAVAILABLE while the model
 * loads or is on standby, and otherwise ST_NOT_FOUND with the reason. An ensemble is as ready
 * as its members. */
MUST_CHECK enum status catalog_acquire(struct catalog *catalog, const char *name,
                                       const char *version, struct served_model **out,
                                       struct error *err);

/* For the status that this gave: whether the model is absent only until change_wake() loads it. */
bool catalog_will_load(struct catalog *catalog, const char *name, enum status status);

/* How many requests may wait for the model; 0 for an unknown one. */
size_t catalog_queue_requests(struct catalog *catalog, const char *name);

bool catalog_knows(struct catalog *catalog, const char *name);

/* Counts the models that serve or would, but for the built-in ones, and gives one's name. */
size_t catalog_count_own(struct catalog *catalog, char name[MAX_NAME_BYTES + 1]);

/* The first repository that has a folder of this name, or NULL. Blocks. */
const char *catalog_holder(const struct catalog *catalog, const char *name);

/* The version of `served`, or all that serve under its name, from the earliest on. */
MUST_CHECK enum status catalog_versions(struct catalog *catalog, const struct served_model *served,
                                        bool wants_all, struct arena *arena,
                                        struct string_list *out, struct error *err);

/* Counts the models that fit. If that is one, it gives a reference to it, and otherwise NULL. */
size_t catalog_acquire_only(struct catalog *catalog, struct model_filter filter,
                            struct served_model **out);

/* Appends " 'NAME', 'NAME'" for the models that fit. */
void catalog_append_names(struct catalog *catalog, struct model_filter filter, struct error *err);

/* What stays known of a model once it is unloaded. */
struct model_sketch {
    bool is_known;
    enum model_task task;
    size_t memory_bytes; /* of all its versions */
};

/* A version that serves or has failed, or a model that has neither. */
struct survey_row {
    const char *name;
    int64_t version;
    enum model_state state;
    const char *reason; /* why it is unavailable, or why a reload has failed; else "" */
    enum origin origin;
    const char *source;
    struct served_model *served; /* a reference, if it is ready */

    struct model_settings settings;
    bool loads_on_demand;
    struct model_sketch sketch;
    const struct load_progress *progress; /* or NULL */
};

/* To a client, a model that its request would load is ready. */
static inline enum model_state state_for_clients(const struct survey_row *row)
{
    return row->loads_on_demand && row->version == NO_VERSION ? STATE_READY : row->state;
}

/* A model's rows stand together, with the latest of its ready versions first. */
struct survey {
    struct survey_row *rows;
    size_t count;
};

/* Describes the model with that name, or with NULL all. Call survey_fini() even if this fails. */
MUST_CHECK enum status catalog_survey(struct catalog *catalog, const char *name,
                                      struct arena *arena, struct survey *out, struct error *err);

/* Adds the repositories' folders that the catalog has not taken up. Blocks. */
MUST_CHECK enum status survey_add_folders(struct survey *survey, const struct catalog *catalog,
                                          struct arena *arena, struct error *err);

void survey_fini(struct survey *survey);
