/* entry.h: one name in the catalog. Private to this folder, and for the thread that changes it. */
#pragma once

#include "server/catalog/catalog.h"

/* Why a version, or with NO_VERSION the whole model, did not load last time. */
struct setback {
    struct setback *next;
    int64_t version;
    struct error reason;
};

struct entry {
    enum origin origin;
    char *source; /* as --model gave it, or the repository's path; else NULL */

    /* Written with the catalog's lock held. */
    struct entry *next;
    struct served_model *versions; /* the latest first */
    struct setback *setbacks;
    enum model_state activity; /* loading, unloading or neither */

    uint64_t fingerprint; /* of its folder, when that was last loaded */
    bool is_held_back;    /* it was unloaded on request, so a rescan leaves it alone */
    char name[];
};

struct entry *entry_find(const struct catalog *catalog, const char *name);

/* It starts out as loading. */
MUST_CHECK enum status entry_add(struct catalog *catalog, const char *name, enum origin origin,
                                 const char *source, struct entry **out, struct error *err);

void entry_set_activity(struct catalog *catalog, struct entry *entry, enum model_state activity);

/* Blocks until the requests that use its versions have finished. */
void entry_unload(struct catalog *catalog, struct entry *entry);

/* Unloads it, and forgets it. */
void entry_remove(struct catalog *catalog, struct entry *entry);

/* Once no other thread asks. */
void entry_remove_all(struct catalog *catalog);

/* Puts the model's name before the reason, and gives the status that a client should see. */
MUST_CHECK enum status load_failure(const char *name, enum status status, struct error *err);

/* What a model's versions are to become. A zeroed one has none. */
struct lineup {
    struct served_model *fresh; /* just loaded */
    int64_t *kept;              /* loaded before, and unchanged; the caller's array */
    size_t kept_count;

    struct setback *setbacks;
    enum status status; /* of the first setback, and... */
    struct error error; /* ...its reason, with the model's name */
};

void lineup_add(struct lineup *lineup, struct served_model *served);
void lineup_fail(struct lineup *lineup, const char *name, int64_t version, enum status status,
                 const struct error *reason);

/* Makes the lineup serve, at one stroke, and then retires what it replaces. After any setback the
 * other old versions stay. */
void entry_install(struct catalog *catalog, struct entry *entry, struct lineup *lineup);
