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
    /* Written with the catalog's lock held. */
    enum origin origin;
    const char *source; /* its recipe's, or its repository's path; else NULL */
    struct recipe recipe;
    struct model_sketch sketch;
    bool loads_on_demand; /* so it may be evicted, and with no versions it is on standby */
    struct entry *next;
    struct served_model *versions; /* the latest first */
    struct setback *setbacks;
    enum model_state activity; /* loading, unloading or neither */

    uint64_t fingerprint; /* of its folder, when that was last loaded */
    uint64_t declaration; /* the hash of the settings that it last took from the manifest */
    bool is_held_back;    /* it was unloaded on request, so a rescan leaves it alone */
    bool is_dependent;    /* it was loaded only because an ensemble calls it */

    /* For an ensemble. */
    const struct served_model *arriving; /* the version whose members are being loaded */
    uint64_t failed_generation; /* the catalog's, when its members last kept it from loading */

    char name[];
};

struct entry *entry_find(const struct catalog *catalog, const char *name);

/* As catalog_acquire(), for whoever holds the lock. It gives no reference, and checks no member. */
MUST_CHECK enum status catalog_find(const struct catalog *catalog, const char *name,
                                    const char *version, struct served_model **out,
                                    struct error *err);

/* It starts out as loading, with the manifest's settings. `repository` is one of the catalog's, or
 * NULL. */
MUST_CHECK enum status entry_add(struct catalog *catalog, const char *name, enum origin origin,
                                 const char *repository, struct entry **out, struct error *err);

void entry_set_activity(struct catalog *catalog, struct entry *entry, enum model_state activity);

void entry_set_on_demand(struct catalog *catalog, struct entry *entry, bool loads_on_demand);

void entry_clear_setbacks(struct catalog *catalog, struct entry *entry);

/* Whether its settings ask for that, and it could be loaded again. */
bool entry_wants_demand(const struct catalog *catalog, const struct entry *entry);

/* Exchanges its recipe for this one. If that has a source, the model now comes from there. */
void entry_swap_recipe(struct catalog *catalog, struct entry *entry, struct recipe *recipe);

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
