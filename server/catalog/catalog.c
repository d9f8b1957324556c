/* catalog.c: the questions that any thread may ask. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "server/catalog/entry.h"
#include "server/catalog/members.h"

const char *const origin_names[] = {"built-in", "flag", "repository", "upload", "admin"};
const char *const state_names[] = {"UNAVAILABLE", "LOADING", "READY", "UNLOADING", "STANDBY"};

void catalog_init(struct catalog *catalog)
{
    pthread_mutex_init(&catalog->lock, NULL);
    sequence_store_init(&catalog->sequences);
    catalog->generation = 1;
}

void catalog_fini(struct catalog *catalog)
{
    entry_remove_all(catalog);
    manifest_fini(&catalog->manifest);
    sequence_store_fini(&catalog->sequences);
    pthread_mutex_destroy(&catalog->lock);
}

/* Finding one */

static bool fits(const struct entry *entry, struct model_filter filter)
{
    if (!filter.fits)
        return entry->versions || entry->loads_on_demand;
    return entry->versions && filter.fits(entry->versions->model, filter.argument);
}

static void append_names(const struct catalog *catalog, struct model_filter filter,
                         struct error *err)
{
    const char *separator = "";
    for (const struct entry *entry = catalog->entries; entry; entry = entry->next) {
        if (strlen(err->text) + 1 == sizeof err->text)
            return;
        if (fits(entry, filter)) {
            error_append(err, "%s '%s'", separator, entry->name);
            separator = ",";
        }
    }
}

/* The one for that version, or with NO_VERSION any. */
static const struct setback *setback_of(const struct entry *entry, int64_t version)
{
    const struct setback *at = entry->setbacks;
    while (at && version != NO_VERSION && at->version != NO_VERSION && at->version != version)
        at = at->next;
    return at;
}

static enum status explain_absence(const struct entry *entry, int64_t version, struct error *err)
{
    const struct setback *setback = setback_of(entry, version);
    if (!entry->versions && entry->activity == STATE_LOADING)
        return fail(err, ST_UNAVAILABLE, "model '%s' is still loading", entry->name);
    if (!entry->versions && entry->loads_on_demand)
        return fail(err, ST_UNAVAILABLE, "model '%s' is on standby", entry->name);
    if (setback && (!entry->versions || setback->version == version))
        return fail(err, ST_NOT_FOUND, "model '%s' is broken: %s", entry->name,
                    setback->reason.text);
    if (!entry->versions)
        return fail(err, ST_NOT_FOUND, "model '%s' is " UNLOADED, entry->name);
    return ST_OK;
}

enum status catalog_find(const struct catalog *catalog, const char *name, const char *version,
                         struct served_model **out, struct error *err)
{
    const struct entry *entry = entry_find(catalog, name);
    if (!entry) {
        error_set(err, "unknown model '%.200s'; the models are", name);
        append_names(catalog, (struct model_filter){0}, err);
        return ST_NOT_FOUND;
    }

    for (*out = entry->versions; *out; *out = (*out)->next)
        if (!version || strcmp((*out)->version_text, version) == 0)
            return ST_OK;

    int64_t number = NO_VERSION;
    if (version)
        version_parse(version, &number);
    TRY(explain_absence(entry, number, err));

    error_set(err, "model '%s' has no version %.20s, only", name, version);
    for (const struct served_model *at = entry->versions; at; at = at->next)
        error_append(err, " %s%s", at->version_text, at->next ? "," : "");
    return ST_NOT_FOUND;
}

enum status catalog_acquire(struct catalog *catalog, const char *name, const char *version,
                            struct served_model **out, struct error *err)
{
    struct served_model *found = NULL;
    pthread_mutex_lock(&catalog->lock);
    enum status status = catalog_find(catalog, name, version, &found, err);
    if (status == ST_OK)
        status = members_check(catalog, found, err);
    *out = status == ST_OK ? served_retain(found) : NULL;
    pthread_mutex_unlock(&catalog->lock);
    return status;
}

bool catalog_knows(struct catalog *catalog, const char *name)
{
    pthread_mutex_lock(&catalog->lock);
    bool is_known = entry_find(catalog, name);
    pthread_mutex_unlock(&catalog->lock);
    return is_known;
}

bool catalog_will_load(struct catalog *catalog, const char *name, enum status status)
{
    if (status != ST_UNAVAILABLE)
        return false;

    pthread_mutex_lock(&catalog->lock);
    const struct entry *entry = entry_find(catalog, name);
    bool loads_on_demand = entry && entry->loads_on_demand;
    pthread_mutex_unlock(&catalog->lock);
    return loads_on_demand;
}

size_t catalog_queue_requests(struct catalog *catalog, const char *name)
{
    pthread_mutex_lock(&catalog->lock);
    const struct entry *entry = entry_find(catalog, name);
    size_t count = entry ? entry->recipe.options.limits.queue_requests : 0;
    pthread_mutex_unlock(&catalog->lock);
    return count;
}

size_t catalog_count_own(struct catalog *catalog, char name[MAX_NAME_BYTES + 1])
{
    size_t count = 0;
    pthread_mutex_lock(&catalog->lock);
    for (const struct entry *entry = catalog->entries; entry; entry = entry->next)
        if (entry->origin != ORIGIN_BUILTIN && fits(entry, (struct model_filter){0}) &&
            count++ == 0)
            snprintf(name, MAX_NAME_BYTES + 1, "%s", entry->name);
    pthread_mutex_unlock(&catalog->lock);
    return count;
}

const char *catalog_holder(const struct catalog *catalog, const char *name)
{
    for (size_t i = 0; i < catalog->repositories.count; i++)
        if (repository_holds(catalog->repositories.items[i], name))
            return catalog->repositories.items[i];
    return NULL;
}

static struct filter_result apply_filter(const struct catalog *catalog, struct model_filter filter)
{
    struct filter_result result = {.filter = filter};
    for (const struct entry *entry = catalog->entries; entry; entry = entry->next) {
        if (fits(entry, filter)) {
            result.last = entry->versions;
            result.count++;
        }
    }
    return result;
}

size_t catalog_acquire_only(struct catalog *catalog, struct model_filter filter,
                            struct served_model **out)
{
    assert(filter.fits && filter.argument >= 0 && filter.argument < MAX_FILTER_ARGUMENTS);
    struct filter_result *result = &catalog->filter_results[filter.argument];

    pthread_mutex_lock(&catalog->lock);
    if (result->filter.fits != filter.fits)
        *result = apply_filter(catalog, filter);
    size_t count = result->count;
    *out = count == 1 ? served_retain(result->last) : NULL;
    pthread_mutex_unlock(&catalog->lock);
    return count;
}

void catalog_append_names(struct catalog *catalog, struct model_filter filter, struct error *err)
{
    pthread_mutex_lock(&catalog->lock);
    append_names(catalog, filter, err);
    pthread_mutex_unlock(&catalog->lock);
}

/* Surveys */

/* Copies the row's texts, and retains its model. */
static bool add_row(struct survey *survey, struct arena *arena, struct survey_row row)
{
    struct survey_row *rows = arena_grow(arena, survey->rows, survey->count, sizeof row);
    row.name = arena_strdup(arena, row.name);
    row.reason = arena_strdup(arena, row.reason ? row.reason : "");
    row.source = arena_strdup(arena, row.source ? row.source : "");
    struct model_settings settings = row.settings;
    if (!rows || !row.name || !row.reason || !row.source ||
        !model_settings_copy(&row.settings, &settings, arena))
        return false;

    if (row.progress) {
        struct load_progress *progress = ARENA_NEW(arena, struct load_progress, 1);
        if (!progress)
            return false;
        *progress = *row.progress;
        row.progress = progress;
    }

    if (row.served)
        served_retain(row.served);
    survey->rows = rows;
    rows[survey->count++] = row;
    return true;
}

static bool is_about_a_ready_version(const struct setback *setback, const struct entry *entry)
{
    for (const struct served_model *served = entry->versions; served; served = served->next)
        if (setback->version == NO_VERSION || setback->version == served->version)
            return true;
    return false;
}

static bool add_rows(struct survey *survey, struct arena *arena, const struct catalog *catalog,
                     const struct entry *entry)
{
    struct survey_row row = {
        .name = entry->name,
        .version = NO_VERSION,
        .state = entry->activity,
        .origin = entry->origin,
        .source = entry->source,
        .settings = entry->recipe.settings,
        .loads_on_demand = entry->loads_on_demand,
        .sketch = entry->sketch,
        .progress = progress_find(catalog, entry->name),
    };
    if (!entry->versions && entry->loads_on_demand && entry->activity == STATE_UNAVAILABLE) {
        row.state = STATE_STANDBY;
        row.reason = entry->setbacks ? entry->setbacks->reason.text : NULL;
        return add_row(survey, arena, row);
    }
    if (!entry->versions && (!entry->setbacks || entry->activity != STATE_UNAVAILABLE)) {
        row.reason = row.state == STATE_UNAVAILABLE ? UNLOADED : NULL;
        return add_row(survey, arena, row);
    }

    for (struct served_model *served = entry->versions; served; served = served->next) {
        const struct setback *setback = setback_of(entry, served->version);
        struct error lack;
        bool is_ready = members_check(catalog, served, &lack) == ST_OK;
        row.served = is_ready ? served : NULL;
        row.version = served->version;
        row.state = is_ready ? STATE_READY : STATE_UNAVAILABLE;
        row.reason = !is_ready ? lack.text : setback ? setback->reason.text : NULL;
        if (!add_row(survey, arena, row))
            return false;
    }

    row.served = NULL;
    for (const struct setback *setback = entry->setbacks; setback; setback = setback->next) {
        row.version = setback->version;
        row.state = STATE_UNAVAILABLE;
        row.reason = setback->reason.text;
        if (!is_about_a_ready_version(setback, entry) && !add_row(survey, arena, row))
            return false;
    }
    return true;
}

/* A new model has no entry until it has been downloaded. */
static bool add_download(struct survey *survey, struct arena *arena, const struct catalog *catalog,
                         const char *name)
{
    const struct progress_slot *slot = &catalog->download;
    if (!slot->name || entry_find(catalog, slot->name) || (name && strcmp(name, slot->name) != 0))
        return true;
    return add_row(survey, arena,
                   (struct survey_row){slot->name, NO_VERSION, STATE_LOADING,
                                       .origin = ORIGIN_ADMIN, .progress = &slot->progress});
}

enum status catalog_survey(struct catalog *catalog, const char *name, struct arena *arena,
                           struct survey *out, struct error *err)
{
    bool is_whole = true;
    *out = (struct survey){0};

    pthread_mutex_lock(&catalog->lock);
    const struct entry *entry = name ? entry_find(catalog, name) : catalog->entries;
    for (; entry && is_whole; entry = name ? NULL : entry->next)
        is_whole = add_rows(out, arena, catalog, entry);
    is_whole = is_whole && add_download(out, arena, catalog, name);
    pthread_mutex_unlock(&catalog->lock);
    return is_whole ? ST_OK : arena_fail(arena, err);
}

enum status catalog_versions(struct catalog *catalog, const struct served_model *served,
                             bool wants_all, struct arena *arena, struct string_list *out,
                             struct error *err)
{
    struct survey survey;
    enum status status = catalog_survey(catalog, served->name, arena, &survey, err);
    *out = (struct string_list){ARENA_NEW(arena, const char *, survey.count), 0};

    for (size_t i = survey.count; i-- > 0 && out->items;) {
        const struct served_model *at = survey.rows[i].served;
        const char *text =
            at && (wants_all || at == served) ? arena_strdup(arena, at->version_text) : NULL;
        if (text)
            out->items[out->count++] = text;
    }
    survey_fini(&survey);
    return out->items ? status : arena_fail(arena, err);
}

static bool has_row(const struct survey *survey, const char *name)
{
    for (size_t i = 0; i < survey->count; i++)
        if (strcmp(survey->rows[i].name, name) == 0)
            return true;
    return false;
}

/* A repository that cannot be read adds nothing: the loaded models are still worth listing. */
enum status survey_add_folders(struct survey *survey, const struct catalog *catalog,
                               struct arena *arena, struct error *err)
{
    for (size_t i = 0; i < catalog->repositories.count; i++) {
        struct survey_row row = {.version = NO_VERSION,
                                 .reason = UNLOADED,
                                 .origin = ORIGIN_REPOSITORY,
                                 .source = catalog->repositories.items[i]};
        struct string_list folders;
        if (repository_list(row.source, false, arena, &folders, err) != ST_OK)
            continue;

        for (size_t j = 0; j < folders.count; j++) {
            row.name = folders.items[j];
            if (!has_row(survey, row.name) && !add_row(survey, arena, row))
                return arena_fail(arena, err);
        }
    }
    return ST_OK;
}

void survey_fini(struct survey *survey)
{
    for (size_t i = 0; i < survey->count; i++)
        served_release(survey->rows[i].served);
    survey->count = 0;
}
