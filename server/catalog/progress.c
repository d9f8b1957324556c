#include "server/catalog/progress.h"

#include <stdio.h>

#include "base/macros.h"
#include "server/catalog/catalog.h"

const char *const load_phase_names[] = {"waiting", "downloading", "loading"};

const struct load_progress *progress_find(const struct catalog *catalog, const char *name)
{
    const struct progress_slot *slots[] = {&catalog->download, &catalog->load};
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        if (slots[i]->name && strcmp(slots[i]->name, name) == 0)
            return &slots[i]->progress;
    return NULL;
}

struct load_progress catalog_progress(struct catalog *catalog, const char *name)
{
    pthread_mutex_lock(&catalog->lock);
    const struct load_progress *found = progress_find(catalog, name);
    struct load_progress progress = found ? *found : (struct load_progress){.phase = LOAD_WAITING};
    pthread_mutex_unlock(&catalog->lock);
    return progress;
}

static void fill(struct progress_reporter *reporter, const char *name,
                 const struct load_progress *progress)
{
    pthread_mutex_lock(&reporter->catalog->lock);
    *reporter->slot = (struct progress_slot){name, *progress};
    pthread_mutex_unlock(&reporter->catalog->lock);
}

void reporter_update(struct progress_reporter *reporter, const struct load_progress *progress)
{
    fill(reporter, reporter->slot->name, progress);
}

static void on_download(struct hub_access *hub, const char *file, uint64_t done_bytes,
                        uint64_t total_bytes)
{
    struct load_progress progress = {LOAD_DOWNLOADING, "", done_bytes, total_bytes};
    snprintf(progress.file, sizeof progress.file, "%s", file);
    reporter_update(CONTAINER_OF(hub, struct progress_reporter, monitor.hub), &progress);
}

void reporter_init(struct progress_reporter *reporter, struct catalog *catalog,
                   struct progress_slot *slot, const char *name, enum load_phase phase)
{
    *reporter = (struct progress_reporter){
        .monitor.hub = {&catalog->serving.is_stopping, catalog->pull_socket,
                        .on_progress = on_download},
        .catalog = catalog,
        .slot = slot,
    };
    fill(reporter, name, &(struct load_progress){.phase = phase});
}

void reporter_fini(struct progress_reporter *reporter)
{
    fill(reporter, NULL, &(struct load_progress){.phase = LOAD_WAITING});
}
