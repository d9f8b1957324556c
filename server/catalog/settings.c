/* settings.c: the changes that give models other settings, from a request or from the options. */
#include "server/catalog/settings.h"

#include "base/log.h"
#include "models/loading/source.h"
#include "server/catalog/dependents.h"

static const char *source_of(const struct model_settings *settings)
{
    const char *source = settings->values[MODEL_KEY_SOURCE];
    return source && *source ? source : NULL;
}

static enum status make_recipe(const struct catalog *catalog, const struct model_settings *settings,
                               struct recipe *recipe, struct error *err)
{
    return recipe_init(recipe, settings, &catalog->manifest.defaults,
                       catalog->serving.config.devices, err);
}

/* From a request */

static enum status check_origin(const struct entry *entry, const char *source, struct error *err)
{
    bool has_own_files = entry->origin == ORIGIN_BUILTIN || entry->origin == ORIGIN_REPOSITORY;
    if (has_own_files && source)
        return fail(err, ST_INVALID, "model '%s' is %s, and takes no source; choose another name",
                    entry->name, entry->origin == ORIGIN_BUILTIN ? "built in" : "a repository's");
    if (!has_own_files && !source)
        return fail(err, ST_INVALID, "model '%s' %s a source", entry->name,
                    entry->origin == ORIGIN_UPLOAD ? "was uploaded, and cannot load again without"
                                                   : "needs");
    return ST_OK;
}

static enum status configure(struct catalog *catalog, struct entry *entry,
                             const struct model_settings *given, struct recipe *recipe,
                             struct error *err)
{
    struct model_settings settings = entry->recipe.settings;
    for (size_t key = 0; key < MODEL_KEY_COUNT; key++)
        if (given->values[key])
            settings.values[key] = *given->values[key] ? given->values[key] : NULL;
    if (!entry->source && entry->origin == ORIGIN_ADMIN && !source_of(&settings))
        settings.values[MODEL_KEY_SOURCE] = entry->name;

    /* An ensemble loads anew in any case, since that brings back its members. */
    TRY(make_recipe(catalog, &settings, recipe, err));
    entry->is_dependent = false;
    if (entry->versions && !entry->versions->roster && recipes_agree(recipe, &entry->recipe)) {
        entry_swap_recipe(catalog, entry, recipe);
        return ST_OK;
    }

    TRY(check_origin(entry, recipe_source(recipe), err));
    struct load_wishes wishes = {.recipe = recipe, .is_requested = true};
    enum status status = entry_load(catalog, entry, &wishes, err);
    if (status != ST_OK)
        log_error("%s", err->text);
    return status;
}

static enum status add_entry(struct catalog *catalog, const struct change_order *order,
                             struct entry **out, struct error *err)
{
    const char *repository = catalog_holder(catalog, order->name);
    if (repository)
        return entry_add(catalog, order->name, ORIGIN_REPOSITORY, repository, out, err);

    TRY(model_name_check(order->name, err));
    if (!source_of(order->settings) && !hub_is_id(order->name))
        return fail(err, ST_NOT_FOUND, "unknown model '%s'; give its source", order->name);
    return entry_add(catalog, order->name, ORIGIN_ADMIN, NULL, out, err);
}

enum status change_configure(struct catalog *catalog, struct change_order *order, struct error *err)
{
    struct entry *entry = entry_find(catalog, order->name);
    bool is_new = !entry;
    if (is_new)
        TRY(add_entry(catalog, order, &entry, err));

    struct recipe recipe = {0};
    enum status status = configure(catalog, entry, order->settings, &recipe, err);
    recipe_fini(&recipe);
    if (status != ST_OK && is_new)
        entry_remove(catalog, entry);
    ensembles_revive(catalog);
    return status;
}

enum status change_download(struct catalog *catalog, struct change_order *order, struct error *err)
{
    const char *name = order->name, *source = source_of(order->settings);
    if (!source && !catalog_knows(catalog, name) && !catalog_holder(catalog, name))
        source = name;
    if (!source || !source_may_be_hub(source))
        return ST_OK;
    TRY(model_name_check(name, err));

    struct progress_reporter reporter;
    reporter_init(&reporter, catalog, &catalog->download, name, LOAD_DOWNLOADING);
    enum status status = source_fetch(source, &reporter.monitor.hub, err);
    reporter_fini(&reporter);
    if (status == ST_OK)
        return ST_OK;

    status = load_failure(name, status, err);
    log_error("%s", err->text);
    return status;
}

/* From the options */

enum status manifest_check_sections(const struct manifest *manifest, const struct catalog *catalog,
                                    struct error *err)
{
    for (size_t i = 0; i < manifest->count; i++) {
        const char *name = manifest->models[i].name;
        const struct entry *entry = entry_find(catalog, name);
        if (source_of(&manifest->models[i].settings) || is_builtin_name(name) ||
            (entry && entry->origin != ORIGIN_FLAG) || catalog_holder(catalog, name))
            continue;

        error_set(err, "[model %s] has no source, and no other model has that name", name);
        if (catalog->repositories.count == 0)
            return ST_INVALID;
        log_warning("%s", err->text);
    }
    return ST_OK;
}

/* Settings from a request stay until the model's own part of the manifest changes. */
static struct model_settings settings_due(const struct catalog *catalog, const struct entry *entry)
{
    struct model_settings declared = *manifest_settings(&catalog->manifest, entry->name);
    if (model_settings_hash(&declared) == entry->declaration)
        return entry->recipe.settings;

    if (!source_of(&declared))
        declared.values[MODEL_KEY_SOURCE] = recipe_source(&entry->recipe);
    return declared;
}

/* To clients a model on standby is ready, so its settings too give way only to others that work.
 * One that was never loaded inherits an option unseen, or a change at the top would load them all.
 */
static bool needs_trial(const struct entry *entry, const struct recipe *recipe)
{
    if (entry->versions || !entry->loads_on_demand)
        return entry->versions;
    return entry->sketch.is_known || !recipe->options.loads_on_demand ||
           model_settings_hash(&recipe->settings) != model_settings_hash(&entry->recipe.settings);
}

static enum status follow_recipe(struct catalog *catalog, struct entry *entry,
                                 struct recipe *recipe, struct error *err)
{
    bool agrees = recipes_agree(recipe, &entry->recipe);
    if (!agrees && needs_trial(entry, recipe)) {
        if (entry->origin == ORIGIN_UPLOAD)
            TRY(check_origin(entry, recipe_source(recipe), err));
        return entry_load(catalog, entry, &(struct load_wishes){.recipe = recipe}, err);
    }

    /* A repository's model has had its second try in the rescan. */
    entry_swap_recipe(catalog, entry, recipe);
    if (entry->is_held_back || (agrees && entry->origin == ORIGIN_REPOSITORY))
        return ST_OK;
    if (!entry->versions && !entry->loads_on_demand)
        return entry_offer(catalog, entry, &(struct load_wishes){0}, err);

    entry_clear_setbacks(catalog, entry); /* of settings that have been taken back */
    return ST_OK;
}

static void follow_manifest(struct catalog *catalog, struct entry *entry)
{
    struct error err;
    struct model_settings settings = settings_due(catalog, entry);
    struct recipe recipe;
    enum status status = make_recipe(catalog, &settings, &recipe, &err);
    if (status == ST_OK)
        status = follow_recipe(catalog, entry, &recipe, &err);
    recipe_fini(&recipe);

    if (status == ST_OK)
        entry->declaration =
            model_settings_hash(manifest_settings(&catalog->manifest, entry->name));
    else
        log_error("%s%s", err.text,
                  entry->versions || entry->loads_on_demand ? "; it keeps its old settings" : "");
}

static void remove_undeclared(struct catalog *catalog)
{
    for (struct entry *entry = catalog->entries, *next; entry; entry = next) {
        next = entry->next;
        if (entry->origin == ORIGIN_FLAG &&
            !source_of(manifest_settings(&catalog->manifest, entry->name))) {
            log_info("unloading model '%s', which the config file no longer has", entry->name);
            entry_remove(catalog, entry);
        }
    }
}

static void add_declared(struct catalog *catalog)
{
    for (size_t i = 0; i < catalog->manifest.count; i++) {
        const struct model_section *model = &catalog->manifest.models[i];
        struct entry *entry;
        struct error err;
        if (source_of(&model->settings) && !entry_find(catalog, model->name) &&
            entry_add(catalog, model->name, ORIGIN_FLAG, NULL, &entry, &err) != ST_OK)
            log_error("cannot add model '%s': %s", model->name, err.text);
    }
}

/* The rescan comes early, or its second try of a model would wipe out why that refused a change. */
enum status catalog_reconfigure(struct catalog *catalog, const struct model_list *models,
                                struct error *err)
{
    struct manifest manifest;
    enum status status =
        manifest_init(&manifest, models, &catalog->manifest, catalog->serving.config.devices, err);
    if (status == ST_OK)
        status = manifest_check_sections(&manifest, catalog, err);
    manifest_fini(status == ST_OK ? &catalog->manifest : &manifest);
    TRY(status);

    catalog->manifest = manifest;
    remove_undeclared(catalog);
    add_declared(catalog);
    TRY(change_rescan(catalog, NULL, err));

    for (struct entry *entry = catalog->entries; entry && !catalog->serving.is_stopping;
         entry = entry->next)
        follow_manifest(catalog, entry);
    return ST_OK;
}
