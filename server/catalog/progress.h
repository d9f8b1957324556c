/* progress.h: how far the download and the load that are under way have come. */
#pragma once

#include "models/loading/monitor.h"

struct catalog;

enum load_phase {
    LOAD_WAITING,
    LOAD_DOWNLOADING,
    LOAD_READING,
};

extern const char *const load_phase_names[];

struct load_progress {
    enum load_phase phase;
    char file[256]; /* of a download */
    uint64_t done_bytes, total_bytes;
};

/* Guarded by the catalog's lock. */
struct progress_slot {
    const char *name; /* of the model, or NULL */
    struct load_progress progress;
};

/* Any thread. A model that is in neither slot is waiting. */
struct load_progress catalog_progress(struct catalog *catalog, const char *name);

/* The rest is private to this folder. */

/* With the lock held. NULL for a model that is in neither slot. */
const struct load_progress *progress_find(const struct catalog *catalog, const char *name);

/* Fills a slot, from its init to its fini. Its monitor has all but `on_read`. */
struct progress_reporter {
    struct load_monitor monitor;
    struct catalog *catalog;
    struct progress_slot *slot;
};

void reporter_init(struct progress_reporter *reporter, struct catalog *catalog,
                   struct progress_slot *slot, const char *name, enum load_phase phase);
void reporter_fini(struct progress_reporter *reporter);
void reporter_update(struct progress_reporter *reporter, const struct load_progress *progress);
