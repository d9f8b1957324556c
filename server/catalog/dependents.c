#include "server/catalog/dependents.h"

#include "base/log.h"
#include "server/catalog/members.h"

/* Who calls whom */

static bool has_step_for(const struct served_model *served, const char *name)
{
    const struct ensemble *ensemble = served ? served->model->ensemble : NULL;
    for (size_t i = 0; ensemble && i < ensemble->step_count; i++)
        if (strcmp(ensemble->steps[i].model_name, name) == 0)
            return true;
    return false;
}

static bool calls(const struct entry *entry, const struct entry *member)
{
    for (const struct served_model *served = entry->versions; served; served = served->next)
        if (has_step_for(served, member->name))
            return true;
    return has_step_for(entry->arriving, member->name);
}

/* One that is held back is about to be unloaded. */
bool entry_is_called(const struct catalog *catalog, const struct entry *entry)
{
    for (const struct entry *caller = catalog->entries; caller; caller = caller->next)
        if (!caller->is_held_back && calls(caller, entry))
            return true;
    return false;
}

/* Loading */

/* A rescan brings a member up to date first, since it may have changed with the ensemble. */
static bool needs_load(const struct entry *member, const struct load_wishes *wishes)
{
    if (member->is_held_back)
        return wishes->is_requested;
    if (!member->versions && (wishes->is_requested || member->loads_on_demand || !member->setbacks))
        return true;
    return wishes->keeps_unchanged && member->origin == ORIGIN_REPOSITORY &&
           entry_has_changed(member);
}

/* What it does not try to load, the roster finds missing. */
static enum status load_member(struct catalog *catalog, const struct served_model *served,
                               const struct ensemble_step *step, const struct load_wishes *wishes,
                               struct error *err)
{
    struct entry *member = entry_find(catalog, step->model_name);
    const char *repository = member ? NULL : catalog_holder(catalog, step->model_name);
    if (repository)
        TRY(entry_add(catalog, step->model_name, ORIGIN_REPOSITORY, repository, &member, err));
    if (member && member->arriving)
        return config_refuse(&served->config, step->part, err,
                             "the ensembles form a cycle: '%s' calls itself", member->name);
    if (!member || !needs_load(member, wishes) || wishes->depth == MAX_ENSEMBLE_STEPS)
        return ST_OK;

    if (repository || member->is_held_back)
        member->is_dependent = true;
    struct load_wishes its = {.keeps_unchanged = wishes->keeps_unchanged,
                              .is_requested = wishes->is_requested,
                              .depth = wishes->depth + 1};
    enum status status = entry_load(catalog, member, &its, err);
    if (status != ST_OK)
        log_error("%s", err->text);
    return member->versions ? ST_OK : status;
}

enum status dependents_load(struct catalog *catalog, struct entry *entry,
                            const struct served_model *served, const struct load_wishes *wishes,
                            struct error *err)
{
    const struct ensemble *ensemble = served->model->ensemble;
    enum status status = ST_OK;
    entry->arriving = served;
    for (size_t i = 0; i < ensemble->step_count && status == ST_OK; i++)
        status = load_member(catalog, served, &ensemble->steps[i], wishes, err);
    entry->arriving = NULL;

    pthread_mutex_lock(&catalog->lock);
    if (status == ST_OK)
        status = roster_update(catalog, served, err);
    pthread_mutex_unlock(&catalog->lock);

    entry->failed_generation = status == ST_OK ? 0 : catalog->generation;
    return status;
}

bool entry_deserves_retry(const struct catalog *catalog, const struct entry *entry)
{
    return entry->setbacks && !entry->is_held_back && entry->failed_generation != 0 &&
           entry->failed_generation != catalog->generation;
}

void ensembles_revive(struct catalog *catalog)
{
    for (struct entry *entry = catalog->entries; entry; entry = entry->next) {
        struct error err;
        if (!entry->versions && entry_deserves_retry(catalog, entry) &&
            entry_wants_demand(catalog, entry) &&
            entry_offer(catalog, entry, &(struct load_wishes){0}, &err) != ST_OK)
            log_error("%s", err.text);
    }
}

/* Unloading */

void dependents_unload(struct catalog *catalog, const struct entry *ensemble)
{
    for (struct entry *member = catalog->entries; member; member = member->next) {
        if (!member->is_dependent || member->is_held_back || !calls(ensemble, member) ||
            entry_is_called(catalog, member))
            continue;

        member->is_held_back = true;
        entry_set_on_demand(catalog, member, false);
        dependents_unload(catalog, member);
        entry_unload(catalog, member);
        log_info("unloaded model '%s' with ensemble '%s'", member->name, ensemble->name);
    }
}

/* No version calls itself, but two names can call each other through different versions. */
static bool is_evictable(const struct catalog *catalog, const struct entry *entry, size_t depth)
{
    if (!entry->versions || !entry->loads_on_demand || entry->arriving ||
        depth > MAX_ENSEMBLE_STEPS)
        return false;

    for (const struct entry *caller = catalog->entries; caller; caller = caller->next)
        if (calls(caller, entry) && !is_evictable(catalog, caller, depth + 1))
            return false;
    return true;
}

bool entry_is_evictable(const struct catalog *catalog, const struct entry *entry)
{
    return is_evictable(catalog, entry, 0);
}

/* A request that waits for an ensemble to load cannot join the sequences of any of its members,
 * even of those that stay loaded. */
static void spare_sequences(struct catalog *catalog, const struct entry *entry)
{
    uint64_t now_ns = clock_now_ns();
    sequences_note_eviction(&catalog->sequences, entry->name, now_ns);

    pthread_mutex_lock(&catalog->lock);
    for (const struct served_model *served = entry->versions; served; served = served->next) {
        const struct roster *roster = served->roster;
        struct error ignored;
        if (!roster || roster_update(catalog, served, &ignored) != ST_OK)
            continue;
        for (size_t i = 0; i < roster->count; i++)
            sequences_note_eviction(&catalog->sequences, roster->members[i].served->name, now_ns);
    }
    pthread_mutex_unlock(&catalog->lock);
}

void entry_evict(struct catalog *catalog, struct entry *entry)
{
    spare_sequences(catalog, entry);
    for (struct entry *caller = catalog->entries; caller; caller = caller->next)
        if (calls(caller, entry))
            entry_evict(catalog, caller);
    entry_unload(catalog, entry);
}
