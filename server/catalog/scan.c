/* scan.c: the changes that concern all models: the start, and following the repositories. */
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "server/catalog/dependents.h"
#include "server/catalog/settings.h"

/* Entering */

static bool is_chosen(const struct catalog *catalog, const char *name)
{
    const struct string_list *chosen = catalog->chosen;
    for (size_t i = 0; chosen && i < chosen->count; i++)
        if (strcmp(chosen->items[i], name) == 0 || strcmp(chosen->items[i], "*") == 0)
            return true;
    return !chosen;
}

/* A repository that works elsewhere must work here, so its models outrank the built-in ones. */
static enum status enter_folder(struct catalog *catalog, const char *repository, const char *name,
                                bool warns, struct error *err)
{
    struct entry *entry = entry_find(catalog, name);
    if (entry && entry->origin == ORIGIN_BUILTIN) {
        log_info("the model '%s' of %s takes the place of the built-in one", name, repository);
        entry_remove(catalog, entry);
        entry = NULL;
    }

    if (!entry)
        return is_chosen(catalog, name)
                   ? entry_add(catalog, name, ORIGIN_REPOSITORY, repository, &entry, err)
                   : ST_OK;
    if (warns && (entry->origin != ORIGIN_REPOSITORY || strcmp(entry->source, repository) != 0))
        log_warning("skipping the model '%s' of %s: another has that name", name, repository);
    return ST_OK;
}

static enum status enter_repository(struct catalog *catalog, const char *repository, bool warns,
                                    struct error *err)
{
    struct arena arena = {0};
    struct string_list folders;
    enum status status = repository_list(repository, warns, &arena, &folders, err);
    for (size_t i = 0; status == ST_OK && i < folders.count; i++)
        status = enter_folder(catalog, repository, folders.items[i], warns, err);
    arena_fini(&arena);
    return status;
}

enum status catalog_enter(struct catalog *catalog, const struct model_list *models,
                          struct error *err)
{
    const struct manifest *manifest = &catalog->manifest;
    TRY(manifest_init(&catalog->manifest, models, NULL, catalog->serving.config.devices, err));
    TRY(manifest_check_sections(manifest, catalog, err));

    struct entry *entry;
    for (size_t i = 0; builtin_name(i); i++) {
        TRY(entry_add(catalog, builtin_name(i), ORIGIN_BUILTIN, NULL, &entry, err));
        TRY(entry_load(catalog, entry, &(struct load_wishes){0}, err));
    }
    for (size_t i = 0; i < manifest->count; i++)
        if (manifest->models[i].settings.values[MODEL_KEY_SOURCE])
            TRY(entry_add(catalog, manifest->models[i].name, ORIGIN_FLAG, NULL, &entry, err));
    for (size_t i = 0; i < catalog->repositories.count; i++)
        TRY(enter_repository(catalog, catalog->repositories.items[i], true, err));

    for (size_t i = 0; catalog->chosen && i < catalog->chosen->count; i++) {
        const char *name = catalog->chosen->items[i];
        if (strcmp(name, "*") != 0 && !entry_find(catalog, name))
            return fail(err, ST_INVALID, "--load-model: no repository has a model '%s'", name);
    }
    return ST_OK;
}

/* Loading. A stop takes effect between two models. */

static void load_or_log(struct catalog *catalog, struct entry *entry)
{
    struct error err;
    if (entry_offer(catalog, entry, &(struct load_wishes){.keeps_unchanged = true}, &err) != ST_OK)
        log_error("%s", err.text);
}

enum status change_start(struct catalog *catalog, struct change_order *order, struct error *err)
{
    (void)order;
    for (size_t i = 0; i < catalog->repositories.count; i++)
        repository_sweep(catalog->repositories.items[i]);

    const atomic_bool *is_stopping = &catalog->serving.is_stopping;
    for (struct entry *entry = catalog->entries; entry && !*is_stopping; entry = entry->next) {
        enum status status = ST_OK;
        if (entry->activity != STATE_LOADING)
            continue; /* it has come with an ensemble */
        if (entry->origin == ORIGIN_REPOSITORY)
            load_or_log(catalog, entry);
        else if (entry->origin == ORIGIN_FLAG)
            status = entry_offer(catalog, entry, &(struct load_wishes){0}, err);
        if (status != ST_OK && status != ST_CANCELLED)
            return status;
    }
    return ST_OK;
}

bool entry_has_changed(const struct entry *entry)
{
    struct arena arena = {0};
    struct model_folder folder = {.path = path_join(&arena, entry->source, entry->name)};
    bool differs = folder.path && folder_fingerprint(&folder, NULL) != entry->fingerprint;
    arena_fini(&arena);
    return differs;
}

static bool is_worth_loading(const struct catalog *catalog, const struct entry *entry, bool retries)
{
    return (retries && entry->setbacks) || entry_deserves_retry(catalog, entry) ||
           entry_has_changed(entry);
}

static void follow_repository(struct catalog *catalog, const char *repository, bool retries)
{
    /* A folder that cannot be read may be a mount that is away, so its models stay. */
    struct error err;
    if (enter_repository(catalog, repository, retries, &err) != ST_OK) {
        log_error("%s", err.text);
        return;
    }

    for (struct entry *entry = catalog->entries, *next; entry && !catalog->serving.is_stopping;
         entry = next) {
        next = entry->next;
        if (entry->origin != ORIGIN_REPOSITORY || strcmp(entry->source, repository) != 0)
            continue;

        if (!repository_holds(repository, entry->name)) {
            log_info("unloading model '%s', whose folder is gone", entry->name);
            entry_remove(catalog, entry);
        } else if (!entry->is_held_back && is_worth_loading(catalog, entry, retries)) {
            load_or_log(catalog, entry);
        }
    }
}

enum status change_rescan(struct catalog *catalog, struct change_order *order, struct error *err)
{
    (void)order, (void)err;
    for (size_t i = 0; i < catalog->repositories.count; i++)
        follow_repository(catalog, catalog->repositories.items[i], true);
    log_info("rescanned");
    return ST_OK;
}

enum status change_poll(struct catalog *catalog, struct change_order *order, struct error *err)
{
    (void)order, (void)err;
    for (size_t i = 0; i < catalog->repositories.count; i++)
        follow_repository(catalog, catalog->repositories.items[i], false);
    return ST_OK;
}
