/* members.h: the models that an ensemble calls.
 *
 * An ensemble holds no reference to them, and each request takes its own. So a member is reloaded
 * and unloaded like any other model, and a request runs wholly on the versions that it began with.
 * The ensemble is ready whenever all its members are, and fit it. */
#pragma once

#include "models/ensemble/ensemble.h"
#include "server/catalog/catalog.h"

/* The model of one step. If that is an ensemble, its own members follow it. */
struct member {
    struct served_model *served;
    size_t nested_count;
};

/* In the order of the steps. */
struct member_list {
    struct member *items;
    size_t count;
};

/* What an ensemble's names last stood for. The catalog's lock guards it, and it holds no reference.
 */
struct roster {
    uint64_t generation; /* the catalog's, as long as this is true */
    size_t count;
    struct member members[MAX_ENSEMBLE_STEPS];
};

/* Gives a reference to each, or fails as catalog_acquire() does. */
MUST_CHECK enum status members_acquire(struct catalog *catalog, const struct served_model *ensemble,
                                       struct arena *arena, struct member_list *out,
                                       struct error *err);
void members_release(struct member_list members);

/* The rest is private to this folder, and needs the lock. */

/* Brings the roster up to date. ST_INVALID if the members are there, but do not fit. */
MUST_CHECK enum status roster_update(const struct catalog *catalog,
                                     const struct served_model *ensemble, struct error *err);

/* The same, in words for a client. Any other model passes. */
MUST_CHECK enum status members_check(const struct catalog *catalog,
                                     const struct served_model *served, struct error *err);
