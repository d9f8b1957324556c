/* dependents.h: what an ensemble means for the loading of its members. Private to this folder.
 *
 * They load with it. None is evicted while it serves: the ensemble goes on standby first, and its
 * requests finish. So a request that has the ensemble never has to wait for a member to load. */
#pragma once

#include "server/catalog/loading.h"

/* Loads what this version of the entry calls, and checks that it all fits. */
MUST_CHECK enum status dependents_load(struct catalog *catalog, struct entry *entry,
                                       const struct served_model *served,
                                       const struct load_wishes *wishes, struct error *err);

/* For an ensemble that is held back: unloads what was loaded for it, and no other one calls. */
void dependents_unload(struct catalog *catalog, const struct entry *ensemble);

/* Whether an ensemble that serves or is loading calls it. */
bool entry_is_called(const struct catalog *catalog, const struct entry *entry);

/* Whether it is loaded on demand, as is every ensemble that calls it, and none of those is loading.
 */
bool entry_is_evictable(const struct catalog *catalog, const struct entry *entry);

/* Puts those ensembles on standby, and then the entry. */
void entry_evict(struct catalog *catalog, struct entry *entry);

/* Whether its members have kept it from loading, and some model has changed since. */
bool entry_deserves_retry(const struct catalog *catalog, const struct entry *entry);

/* Puts each such ensemble back on standby, if it loads on demand. */
void ensembles_revive(struct catalog *catalog);
