/* changes.c: the changes that concern one model. */
#include <inttypes.h>

#include "base/file.h"
#include "base/log.h"
#include "server/catalog/budget.h"
#include "server/catalog/dependents.h"

static enum status fail_unknown(const struct catalog *catalog, const char *name, struct error *err)
{
    return fail(err, ST_NOT_FOUND, "unknown model '%.200s'%s", name,
                catalog->repositories.count > 0 ? "; no repository has a folder of that name" : "");
}

enum status upload_check_name(const struct catalog *catalog, const char *name, struct error *err)
{
    if (catalog->repositories.count > 0 || path_leaves_folder(name))
        return repository_name_check(name, err);
    return model_name_check(name, err);
}

static enum status refuse_builtin(const struct entry *entry, struct error *err)
{
    if (entry && entry->origin == ORIGIN_BUILTIN)
        return fail(err, ST_INVALID,
                    "'%s' is a built-in model, which takes no configuration or file", entry->name);
    return ST_OK;
}

/* Loading and unloading */

static enum status find_loadable(struct catalog *catalog, const struct change_order *order,
                                 struct entry **entry, struct error *err)
{
    const char *name = order->name;
    bool has_files = order->file_count > 0;
    if ((*entry = entry_find(catalog, name))) {
        if (!has_files && (*entry)->origin == ORIGIN_UPLOAD)
            return fail(err, ST_INVALID,
                        "model '%s' was uploaded, and has no file to load; upload it again", name);
        return has_files || order->config.bytes ? refuse_builtin(*entry, err) : ST_OK;
    }

    const char *repository = catalog_holder(catalog, name);
    if (repository)
        return entry_add(catalog, name, ORIGIN_REPOSITORY, repository, entry, err);
    if (!has_files)
        return fail_unknown(catalog, name, err);

    TRY(upload_check_name(catalog, name, err));
    return entry_add(catalog, name, ORIGIN_UPLOAD, NULL, entry, err);
}

enum status change_load(struct catalog *catalog, struct change_order *order, struct error *err)
{
    struct entry *entry;
    TRY(find_loadable(catalog, order, &entry, err));
    entry->is_dependent = false;

    struct load_wishes wishes = {.config = order->config,
                                 .files = order->files,
                                 .file_count = order->file_count,
                                 .is_requested = true};
    enum status status = entry_load(catalog, entry, &wishes, err);
    if (status != ST_OK)
        log_error("%s", err->text);
    if (entry->origin == ORIGIN_UPLOAD && !entry->versions)
        entry_remove(catalog, entry);
    ensembles_revive(catalog);
    return status;
}

enum status change_wake(struct catalog *catalog, struct change_order *order, struct error *err)
{
    struct entry *entry = entry_find(catalog, order->name);
    if (entry && entry->loads_on_demand && !entry->versions) {
        enum status status = entry_load(catalog, entry, &(struct load_wishes){0}, err);
        if (status != ST_OK)
            log_error("%s", err->text);
        if (!entry->versions && entry->loads_on_demand)
            return status;
    } else if (entry && entry->versions && entry->versions->roster) {
        /* A member is left on standby if it did not fit when it was reloaded. */
        TRY(dependents_load(catalog, entry, entry->versions, &(struct load_wishes){0}, err));
    }
    return catalog_acquire(catalog, order->name, order->wanted_version, &order->served, err);
}

enum status change_unload(struct catalog *catalog, struct change_order *order, struct error *err)
{
    struct entry *entry = entry_find(catalog, order->name);
    if (!entry)
        return catalog_holder(catalog, order->name) ? ST_OK
                                                    : fail_unknown(catalog, order->name, err);

    entry->is_held_back = true;
    entry_set_on_demand(catalog, entry, false);
    if (order->unloads_dependents)
        dependents_unload(catalog, entry);
    if (entry->origin == ORIGIN_UPLOAD || entry->origin == ORIGIN_ADMIN)
        entry_remove(catalog, entry);
    else
        entry_unload(catalog, entry);
    log_info("unloaded model '%s'", order->name);
    return ST_OK;
}

/* Uploading. Nothing changes, on disk or in the catalog, until the file has loaded. */

struct upload {
    struct catalog *catalog;
    struct change_order *order;
    const char *repository; /* or NULL */
    struct arena arena;
    struct model_folder folder;
    struct config config;
    struct recipe recipe; /* if the name is new */
};

static enum status choose_stored_version(struct upload *upload, struct error *err)
{
    struct change_order *order = upload->order;
    struct model_folder *folder = &upload->folder;
    TRY(folder_read(upload->repository, order->name, &upload->arena, folder, err));
    if (folder->version_count > 0 && folder->versions->is_checkpoint)
        return fail(err, ST_INVALID, "%s is a checkpoint, which has no versions", folder->path);

    order->version = folder->version_count > 0 ? folder->versions->number + 1 : 1;
    TRY(config_read(&upload->config, order->name, &folder->config, false, err));
    if (!config_wants_version(&upload->config, order->version, 0))
        return config_refuse(&upload->config, upload->config.message.version_policy, err,
                             "the upload would be version %" PRId64
                             ", which the version policy does not serve",
                             order->version);
    return ST_OK;
}

static enum status choose_version(struct upload *upload, const struct entry *entry,
                                  struct error *err)
{
    const struct catalog *catalog = upload->catalog;
    struct change_order *order = upload->order;
    TRY(upload_check_name(catalog, order->name, err));
    TRY(refuse_builtin(entry, err));

    if (catalog->repositories.count == 0) {
        order->version = entry && entry->versions ? entry->versions->version + 1 : 1;
        return ST_OK;
    }
    if (entry && entry->origin != ORIGIN_REPOSITORY)
        return fail(err, ST_INVALID, "the name '%s' belongs to a model outside the repository",
                    order->name);

    upload->repository = entry ? entry->source : catalog_holder(catalog, order->name);
    if (!upload->repository)
        upload->repository = catalog->repositories.items[0];
    return choose_stored_version(upload, err);
}

static enum status load_upload(struct upload *upload, const struct entry *entry,
                               struct served_model **out, struct error *err)
{
    struct catalog *catalog = upload->catalog;
    const struct change_order *order = upload->order;
    struct descriptor_path path = descriptor_path(order->descriptor);
    struct served_spec spec = {
        order->name, order->version,        path.text,
        true,        upload->folder.config, entry ? &entry->recipe : &upload->recipe};
    if (!entry)
        TRY(recipe_init(&upload->recipe, manifest_settings(&catalog->manifest, order->name),
                        &catalog->manifest.defaults, catalog->serving.config.devices, err));

    enum status status = budget_load(catalog, &spec, false, out, err);
    return status == ST_OK ? ST_OK : load_failure(order->name, status, err);
}

static enum status take_upload(struct upload *upload, struct error *err)
{
    struct catalog *catalog = upload->catalog;
    const struct change_order *order = upload->order;
    struct entry *entry = entry_find(catalog, order->name);
    struct load_wishes wishes = {.keeps_unchanged = true};
    TRY(choose_version(upload, entry, err));
    TRY(load_upload(upload, entry, &wishes.loaded, err));

    enum status status = ST_OK;
    if (upload->repository)
        status = repository_store(upload->repository, order->name, order->version,
                                  config_model_file(&upload->config), order->descriptor, err);
    if (status == ST_OK && !entry)
        status =
            entry_add(catalog, order->name, upload->repository ? ORIGIN_REPOSITORY : ORIGIN_UPLOAD,
                      upload->repository, &entry, err);
    if (status != ST_OK) {
        served_retire(wishes.loaded);
        return status;
    }

    /* The upload serves even if another version that the policy wants is broken. */
    if (entry_load(catalog, entry, &wishes, err) == ST_OK)
        return ST_OK;
    log_error("%s", err->text);
    return entry->versions && entry->versions->version == order->version ? ST_OK : ST_INVALID;
}

enum status change_upload(struct catalog *catalog, struct change_order *order, struct error *err)
{
    struct upload upload = {.catalog = catalog, .order = order};
    enum status status = take_upload(&upload, err);
    recipe_fini(&upload.recipe);
    config_fini(&upload.config);
    arena_fini(&upload.arena);
    return status;
}
