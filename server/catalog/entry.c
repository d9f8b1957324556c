#include "server/catalog/entry.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

static uint64_t hash_name(const char *name)
{
    return hash_bytes(0, name, strlen(name));
}

static bool has_name(const void *entry, const void *name)
{
    return strcmp(((const struct entry *)entry)->name, name) == 0;
}

struct entry *entry_find(const struct catalog *catalog, const char *name)
{
    return table_find(&catalog->by_name, hash_name(name), has_name, name);
}

static bool add_to_table(struct catalog *catalog, struct entry *entry)
{
    return table_add(&catalog->by_name, &catalog->arena, hash_name(entry->name), entry);
}

/* What points to the entry in the list. NULL is at its end. */
static struct entry **link_to(struct catalog *catalog, const struct entry *entry)
{
    struct entry **link = &catalog->entries;
    while (*link != entry)
        link = &(*link)->next;
    return link;
}

static void entry_destroy(struct entry *entry)
{
    recipe_fini(&entry->recipe);
    free(entry);
}

static void note_limits(struct catalog *catalog, const struct recipe *recipe)
{
    size_t texts = recipe->options.limits.request_texts;
    catalog->most_request_texts = texts == 0 ? SIZE_MAX : MAX(texts, catalog->most_request_texts);
}

enum status entry_add(struct catalog *catalog, const char *name, enum origin origin,
                      const char *repository, struct entry **out, struct error *err)
{
    size_t name_bytes = strlen(name) + 1;
    struct entry *entry = calloc(1, sizeof *entry + name_bytes);
    if (!entry)
        return fail_no_memory(err);

    const struct manifest *manifest = &catalog->manifest;
    const struct model_settings *settings = manifest_settings(manifest, name);
    enum status status = recipe_init(&entry->recipe, settings, &manifest->defaults,
                                     catalog->serving.config.devices, err);
    if (status != ST_OK) {
        entry_destroy(entry);
        return status;
    }
    note_limits(catalog, &entry->recipe);

    memcpy(entry->name, name, name_bytes);
    entry->origin = origin;
    entry->source = repository ? repository : recipe_source(&entry->recipe);
    entry->declaration = model_settings_hash(settings);
    entry->activity = STATE_LOADING;

    struct entry **end = link_to(catalog, NULL);
    pthread_mutex_lock(&catalog->lock);
    bool is_added = add_to_table(catalog, entry);
    if (is_added)
        *end = entry;
    pthread_mutex_unlock(&catalog->lock);

    if (!is_added) {
        entry_destroy(entry);
        return fail_no_memory(err);
    }
    *out = entry;
    return ST_OK;
}

void entry_set_activity(struct catalog *catalog, struct entry *entry, enum model_state activity)
{
    pthread_mutex_lock(&catalog->lock);
    entry->activity = activity;
    pthread_mutex_unlock(&catalog->lock);
}

void entry_set_on_demand(struct catalog *catalog, struct entry *entry, bool loads_on_demand)
{
    pthread_mutex_lock(&catalog->lock);
    if (loads_on_demand && !entry->loads_on_demand)
        catalog->on_demand_count++;
    if (!loads_on_demand && entry->loads_on_demand)
        catalog->on_demand_count--;
    entry->loads_on_demand = loads_on_demand;
    pthread_mutex_unlock(&catalog->lock);
}

static void free_setbacks(struct setback *setback)
{
    for (struct setback *next; setback; setback = next) {
        next = setback->next;
        free(setback);
    }
}

void entry_clear_setbacks(struct catalog *catalog, struct entry *entry)
{
    struct setback *setbacks = entry->setbacks;
    pthread_mutex_lock(&catalog->lock);
    entry->setbacks = NULL;
    pthread_mutex_unlock(&catalog->lock);
    free_setbacks(setbacks);
}

bool entry_wants_demand(const struct catalog *catalog, const struct entry *entry)
{
    for (size_t i = 0; i < catalog->pinned.count; i++)
        if (strcmp(catalog->pinned.items[i], entry->name) == 0)
            return false;
    return entry->source && entry->recipe.options.loads_on_demand;
}

void entry_swap_recipe(struct catalog *catalog, struct entry *entry, struct recipe *recipe)
{
    const char *source = recipe_source(recipe);
    bool is_declared = manifest_settings(&catalog->manifest, entry->name)->values[MODEL_KEY_SOURCE];
    struct recipe old = entry->recipe;
    note_limits(catalog, recipe);

    pthread_mutex_lock(&catalog->lock);
    entry->recipe = *recipe;
    if (source) {
        entry->source = source;
        entry->origin = is_declared ? ORIGIN_FLAG : ORIGIN_ADMIN;
    }
    pthread_mutex_unlock(&catalog->lock);
    *recipe = old;
}

/* Lineups */

enum status load_failure(const char *name, enum status status, struct error *err)
{
    error_prefix(
        err, status == ST_UNSUPPORTED ? "model '%s' is not supported" : "cannot load model '%s'",
        name);

    /* To a client, "not found" would be about the name, and "unsupported" about the call. */
    return status == ST_NOT_FOUND || status == ST_UNSUPPORTED ? ST_INVALID : status;
}

static void insert(struct served_model **link, struct served_model *served)
{
    while (*link && (*link)->version > served->version)
        link = &(*link)->next;
    served->next = *link;
    *link = served;
}

void lineup_add(struct lineup *lineup, struct served_model *served)
{
    insert(&lineup->fresh, served);
}

void lineup_fail(struct lineup *lineup, const char *name, int64_t version, enum status status,
                 const struct error *reason)
{
    struct setback *setback = malloc(sizeof *setback);
    if (setback) {
        *setback = (struct setback){lineup->setbacks, version, *reason};
        lineup->setbacks = setback;
    }
    if (lineup->status == ST_OK) {
        lineup->error = *reason;
        lineup->status = load_failure(name, status, &lineup->error);
    }
}

static bool stays(const struct lineup *lineup, const struct served_model *old)
{
    for (const struct served_model *fresh = lineup->fresh; fresh; fresh = fresh->next)
        if (fresh->version == old->version)
            return false;

    for (size_t i = 0; i < lineup->kept_count; i++)
        if (lineup->kept[i] == old->version)
            return true;
    return lineup->status != ST_OK;
}

/* Returns the versions that leave, and puts the old setbacks in the lineup. */
static struct served_model *swap(struct entry *entry, struct lineup *lineup)
{
    struct served_model *leaving = NULL;
    for (struct served_model *old = entry->versions, *next; old; old = next) {
        next = old->next;
        insert(stays(lineup, old) ? &lineup->fresh : &leaving, old);
    }
    entry->versions = lineup->fresh;

    struct setback *setbacks = entry->setbacks;
    entry->setbacks = lineup->setbacks;
    lineup->setbacks = setbacks;
    return leaving;
}

static struct model_sketch sketch_of(const struct served_model *versions)
{
    struct model_sketch sketch = {true, .task = model_for_task(versions->model)->task};
    for (; versions; versions = versions->next)
        sketch.memory_bytes += versions->memory_bytes;
    return sketch;
}

void entry_install(struct catalog *catalog, struct entry *entry, struct lineup *lineup)
{
    pthread_mutex_lock(&catalog->lock);
    bool has_fresh = lineup->fresh != NULL;
    struct served_model *leaving = swap(entry, lineup);
    catalog->generation += has_fresh || leaving;
    if (entry->versions)
        entry->sketch = sketch_of(entry->versions);
    memset(catalog->filter_results, 0, sizeof catalog->filter_results);
    entry->activity = leaving && !entry->versions ? STATE_UNLOADING : STATE_UNAVAILABLE;
    pthread_mutex_unlock(&catalog->lock);

    served_retire(leaving);
    free_setbacks(lineup->setbacks);
    entry_set_activity(catalog, entry, STATE_UNAVAILABLE);
}

void entry_unload(struct catalog *catalog, struct entry *entry)
{
    entry_install(catalog, entry, &(struct lineup){0});
}

void entry_remove(struct catalog *catalog, struct entry *entry)
{
    entry_set_on_demand(catalog, entry, false);
    entry_unload(catalog, entry);

    /* A table cannot forget one entry, so it is filled anew, in the room that it has. */
    pthread_mutex_lock(&catalog->lock);
    *link_to(catalog, entry) = entry->next;
    table_clear(&catalog->by_name);
    for (struct entry *at = catalog->entries; at; at = at->next) {
        bool is_added = add_to_table(catalog, at);
        assert(is_added);
        (void)is_added;
    }
    pthread_mutex_unlock(&catalog->lock);
    entry_destroy(entry);
}

void entry_remove_all(struct catalog *catalog)
{
    for (struct entry *entry; (entry = catalog->entries);) {
        entry_unload(catalog, entry);
        catalog->entries = entry->next;
        entry_destroy(entry);
    }
    catalog->by_name = (struct table){0};
    arena_fini(&catalog->arena);
}
