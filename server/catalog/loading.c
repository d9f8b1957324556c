#include "server/catalog/loading.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "models/loading/source.h"
#include "server/catalog/budget.h"
#include "server/catalog/dependents.h"

struct entry_load {
    struct catalog *catalog;
    struct entry *entry;
    struct load_wishes wishes;
    const struct recipe *recipe;
    struct arena arena;

    struct config_text config_text;
    struct config config;
    struct lineup lineup;
};

/* One version */

static enum status load_version(struct entry_load *loader, int64_t version, const char *source,
                                bool is_upload, struct served_model **out, struct error *err)
{
    struct served_spec spec = {loader->entry->name, version,       source, is_upload,
                               loader->config_text, loader->recipe};
    TRY(budget_load(loader->catalog, &spec, loader->lineup.kept_count == 0, out, err));
    if (!(*out)->model->ensemble)
        return ST_OK;

    enum status status =
        dependents_load(loader->catalog, loader->entry, *out, &loader->wishes, err);
    if (status == ST_OK)
        log_info("loaded ensemble '%s' as version %" PRId64, spec.name, version);
    else
        served_retire(*out);
    return status;
}

static enum status load_given(struct entry_load *loader, const struct given_file *file,
                              struct served_model **out, struct error *err)
{
    const char *wanted = config_model_file(&loader->config);
    if (strcmp(file->name, wanted) != 0)
        return fail(err, ST_INVALID,
                    "the file '%.200s' is not %s; put a model of several files in the repository",
                    file->name, wanted);

    int descriptor;
    TRY(file_create_unnamed(NULL, &descriptor, err));
    int cause = file_write(descriptor, file->bytes.bytes, file->bytes.length);
    enum status status = cause ? file_fail_writing("a temporary file", cause, err)
                               : load_version(loader, file->version,
                                              descriptor_path(descriptor).text, true, out, err);
    close(descriptor);
    return status;
}

static enum status load_stored(struct entry_load *loader, const struct folder_version *version,
                               struct served_model **out, struct error *err)
{
    struct served_model **loaded = &loader->wishes.loaded;
    if (*loaded && (*loaded)->version == version->number) {
        *out = *loaded;
        *loaded = NULL;
        return ST_OK;
    }

    if (loader->config.message.ensemble_scheduling)
        return load_version(loader, version->number, version->path, false, out, err);

    char source[PATH_MAX];
    TRY(folder_source(version, &loader->config, source, err));
    return load_version(loader, version->number, source, false, out, err);
}

static bool is_unchanged(const struct entry *entry, int64_t version, uint64_t fingerprint)
{
    for (const struct served_model *served = entry->versions; served; served = served->next)
        if (served->version == version && served->fingerprint == fingerprint)
            return true;
    return false;
}

/* All versions. A failure that is about one goes to the lineup, and any other is returned. */

static enum status read_config(struct entry_load *loader, struct error *err)
{
    if (loader->wishes.config.bytes) {
        loader->config_text.origin = "the parameter 'config'";
        loader->config_text.text = loader->wishes.config;
    }
    return config_read(&loader->config, loader->entry->name, &loader->config_text, true, err);
}

static enum status check_listed_versions(const struct config *config,
                                         const struct model_folder *folder, struct error *err)
{
    if (folder->version_count == 0)
        return fail(err, ST_INVALID,
                    "%s has no version; put the file at 1/%s in it, or a checkpoint's files in it",
                    folder->path, config_model_file(config));

    const Inference__ModelVersionPolicy *policy = config->message.version_policy;
    if (!policy ||
        policy->policy_choice_case != INFERENCE__MODEL_VERSION_POLICY__POLICY_CHOICE_SPECIFIC)
        return ST_OK;

    for (size_t i = 0; i < policy->specific->n_versions; i++) {
        size_t at = 0;
        while (at < folder->version_count &&
               folder->versions[at].number != policy->specific->versions[i])
            at++;
        if (at == folder->version_count)
            return config_refuse(config, policy, err, "version %" PRId64 " has no folder",
                                 policy->specific->versions[i]);
    }
    return ST_OK;
}

static enum status line_up_folder(struct entry_load *loader, struct error *err)
{
    struct entry *entry = loader->entry;
    struct lineup *lineup = &loader->lineup;
    struct model_folder folder;
    if (!repository_holds(entry->source, entry->name))
        return fail(err, ST_INVALID, "its folder is gone from %s", entry->source);
    TRY(folder_read(entry->source, entry->name, &loader->arena, &folder, err));
    entry->fingerprint = folder_fingerprint(&folder, NULL);

    loader->config_text = folder.config;
    TRY(read_config(loader, err));

    /* An ensemble's version is an empty folder, which git and many archives drop. */
    struct folder_version implied = {.number = 1, .path = folder.path};
    if (folder.version_count == 0 && loader->config.message.ensemble_scheduling) {
        folder.versions = &implied;
        folder.version_count = 1;
    }
    TRY(check_listed_versions(&loader->config, &folder, err));
    if (!(lineup->kept = ARENA_NEW(&loader->arena, int64_t, folder.version_count)))
        return fail_no_memory(err);

    for (size_t i = 0; i < folder.version_count; i++) {
        const struct folder_version *version = &folder.versions[i];
        if (!config_wants_version(&loader->config, version->number, i))
            continue;

        /* Taken first, so that a file which changes during the load is loaded again later. */
        uint64_t fingerprint = folder_fingerprint(&folder, version);
        if (loader->wishes.keeps_unchanged && is_unchanged(entry, version->number, fingerprint)) {
            lineup->kept[lineup->kept_count++] = version->number;
            continue;
        }

        struct served_model *served;
        enum status status = load_stored(loader, version, &served, err);
        if (status == ST_OK) {
            served->fingerprint = loader->wishes.config.bytes ? 0 : fingerprint;
            lineup_add(lineup, served);
        } else {
            lineup_fail(lineup, entry->name, version->number, status, err);
        }
    }
    return ST_OK;
}

static enum status line_up_given(struct entry_load *loader, struct error *err)
{
    const struct given_file *files = loader->wishes.files;
    TRY(read_config(loader, err));

    for (size_t i = 0; i < loader->wishes.file_count; i++) {
        size_t later_count = 0;
        for (size_t j = 0; j < loader->wishes.file_count; j++) {
            later_count += files[j].version > files[i].version;
            if (j < i && files[j].version == files[i].version)
                return fail(err, ST_INVALID,
                            "version %" PRId64 " has several files; put it in the repository",
                            files[i].version);
        }

        struct served_model *served = NULL;
        if (config_wants_version(&loader->config, files[i].version, later_count)) {
            TRY(load_given(loader, &files[i], &served, err));
            lineup_add(&loader->lineup, served);
        }
    }
    return loader->lineup.fresh
               ? ST_OK
               : fail(err, ST_INVALID, "the version policy serves none of the files");
}

static enum status line_up(struct entry_load *loader, struct error *err)
{
    const struct entry *entry = loader->entry;
    if (loader->wishes.file_count > 0)
        return line_up_given(loader, err);
    const char *source = recipe_source(loader->recipe);
    if (entry->origin == ORIGIN_REPOSITORY && !source)
        return line_up_folder(loader, err);

    struct served_model *served = loader->wishes.loaded;
    loader->wishes.loaded = NULL;
    if (!served) {
        TRY(read_config(loader, err));
        TRY(load_version(loader, 1, source, false, &served, err));
    }
    lineup_add(&loader->lineup, served);
    return ST_OK;
}

/* A model whose own files fail to load is broken, and its requests no longer try. One that did not
 * fit just now stays on standby. */
static void settle_demand(const struct entry_load *loader, bool is_upload)
{
    struct entry *entry = loader->entry;
    const struct load_wishes *wishes = &loader->wishes;
    enum status status = loader->lineup.status;
    bool is_from_request = wishes->config.bytes || wishes->file_count > 0 || is_upload;
    if (status == ST_OK)
        entry_set_on_demand(loader->catalog, entry,
                            !is_from_request && entry_wants_demand(loader->catalog, entry));
    else if (!entry->versions && !is_from_request && !wishes->recipe && status != ST_UNAVAILABLE)
        entry_set_on_demand(loader->catalog, entry, false);
}

enum status entry_load(struct catalog *catalog, struct entry *entry,
                       const struct load_wishes *wishes, struct error *err)
{
    struct entry_load loader = {.catalog = catalog, .entry = entry, .wishes = *wishes};
    loader.recipe = wishes->recipe ? wishes->recipe : &entry->recipe;
    entry->is_held_back = false;
    entry->failed_generation = 0;
    entry_set_activity(catalog, entry, STATE_LOADING);

    enum status status = line_up(&loader, err);
    if (status != ST_OK)
        lineup_fail(&loader.lineup, entry->name, NO_VERSION, status, err);
    if (status != ST_OK || (wishes->recipe && loader.lineup.status != ST_OK)) {
        served_retire(loader.lineup.fresh);
        loader.lineup.fresh = NULL;
    } else if (wishes->recipe) {
        entry_swap_recipe(catalog, entry, wishes->recipe);
    }
    if (loader.config.message.sequence_batching)
        catalog->has_had_stateful_model = true;
    entry_install(catalog, entry, &loader.lineup);
    settle_demand(&loader, wishes->loaded && entry->origin != ORIGIN_REPOSITORY);

    served_retire(loader.wishes.loaded);
    config_fini(&loader.config);
    arena_fini(&loader.arena);
    *err = loader.lineup.error;
    return loader.lineup.status;
}

static enum status fetch(struct catalog *catalog, const struct entry *entry, struct error *err)
{
    struct progress_reporter reporter;
    reporter_init(&reporter, catalog, &catalog->load, entry->name, LOAD_DOWNLOADING);
    enum status status = source_fetch(entry->source, &reporter.monitor.hub, err);
    reporter_fini(&reporter);
    return status;
}

enum status entry_offer(struct catalog *catalog, struct entry *entry,
                        const struct load_wishes *wishes, struct error *err)
{
    if (entry->versions || !entry_wants_demand(catalog, entry) || entry_is_called(catalog, entry))
        return entry_load(catalog, entry, wishes, err);

    struct lineup lineup = {0};
    enum status status = entry->origin == ORIGIN_FLAG ? fetch(catalog, entry, err) : ST_OK;
    if (status != ST_OK)
        lineup_fail(&lineup, entry->name, NO_VERSION, status, err);

    entry_set_on_demand(catalog, entry, status == ST_OK);
    entry_install(catalog, entry, &lineup);
    *err = lineup.error;
    return lineup.status;
}
