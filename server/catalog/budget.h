/* budget.h: loads a version within the memory that there is. Private to this folder.
 *
 * Two things bound it. --memory-budget is for what the models are counted as: the size of their
 * files while they load, and then what the load took, and their caches. The other bound is what the
 * machine and the cgroups have free, which is measured as the load reads and allocates.
 *
 * A load that meets either bound is given up, and begins again if evicting models makes room. So
 * nothing waits for requests from inside a loader, which may hold what those need. */
#pragma once

#include "server/catalog/entry.h"

/* Blocks. The error does not name the model. If `may_pause`, the model's own versions can be
 * evicted too, as a last resort. */
MUST_CHECK enum status budget_load(struct catalog *catalog, const struct served_spec *spec,
                                   bool may_pause, struct served_model **out, struct error *err);
