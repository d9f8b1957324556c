#include "server/catalog/manifest.h"

#include "models/loading/source.h"
#include "models/repository/folder.h"

struct default_name {
    struct default_name *next;
    const char *source, *name;
};

static struct model_section *find(const struct manifest *manifest, const char *name)
{
    for (size_t i = 0; i < manifest->count; i++)
        if (strcmp(manifest->models[i].name, name) == 0)
            return &manifest->models[i];
    return NULL;
}

const struct model_settings *manifest_settings(const struct manifest *manifest, const char *name)
{
    static const struct model_settings none;
    const struct model_section *model = find(manifest, name);
    return model ? &model->settings : &none;
}

bool is_builtin_name(const char *name)
{
    for (size_t i = 0; builtin_name(i); i++)
        if (strcmp(builtin_name(i), name) == 0)
            return true;
    return false;
}

static enum status check_source(const char *name, const char *source, const char *other,
                                struct error *err)
{
    if (!other && !is_builtin_name(name))
        return ST_OK;
    return fail(err, ST_INVALID,
                "two models are named '%s': %s and %s; rename one with --model NAME=SOURCE", name,
                other ? other : "a built-in", source);
}

static enum status add_model(struct manifest *manifest, const struct model_section *given,
                             struct error *err)
{
    struct arena *arena = &manifest->arena;
    struct model_section *model = find(manifest, given->name);
    const char *earlier = model ? model->settings.values[MODEL_KEY_SOURCE] : NULL;
    const char *source = given->settings.values[MODEL_KEY_SOURCE];
    if (source)
        TRY(check_source(given->name, source, earlier, err));

    if (!model) {
        struct model_section *models =
            arena_grow(arena, manifest->models, manifest->count, sizeof *models);
        const char *name = arena_strdup(arena, given->name);
        if (!models || !name)
            return fail_no_memory(err);
        manifest->models = models;
        model = &models[manifest->count++];
        model->name = name;
    }

    if (!model_settings_copy(&model->settings, &given->settings, arena))
        return fail_no_memory(err);
    if (earlier)
        model->settings.values[MODEL_KEY_SOURCE] = earlier;
    return ST_OK;
}

/* The name depends on what is at the path. A folder that is away just now must not get another, or
 * its model would be unloaded. NULL if memory is short. */
static const char *name_source(struct manifest *manifest, const char *source,
                               const struct manifest *earlier)
{
    const struct default_name *known = earlier ? earlier->default_names : NULL;
    while (known && strcmp(known->source, source) != 0)
        known = known->next;

    struct arena *arena = &manifest->arena;
    struct default_name *named = ARENA_NEW(arena, struct default_name, 1);
    if (!named || !(named->source = arena_strdup(arena, source)))
        return NULL;
    named->name = known ? arena_strdup(arena, known->name) : source_default_name(arena, source);
    named->next = manifest->default_names;
    manifest->default_names = named;
    return named->name;
}

static enum status add_source(struct manifest *manifest, const char *source,
                              const struct manifest *earlier, struct error *err)
{
    /* What starts like a path is all path, so that a folder's name may hold '='. */
    const char *equals = *source == '/' || *source == '.' ? NULL : strchr(source, '=');
    const char *path = equals ? equals + 1 : source;
    const char *name = equals ? arena_strndup(&manifest->arena, source, (size_t)(equals - source))
                              : name_source(manifest, source, earlier);
    if (!name)
        return fail_no_memory(err);

    if (!*name || !*path)
        return fail(err, ST_INVALID, "--model: expected [NAME=]SOURCE, found '%s'", source);
    if (model_name_check(name, err) != ST_OK) {
        error_prefix(err, "--model");
        return ST_INVALID;
    }
    return add_model(manifest, &(struct model_section){name, {{[MODEL_KEY_SOURCE] = path}}}, err);
}

static enum status add_section(struct manifest *manifest, const struct model_section *section,
                               const struct device_set *devices, struct error *err)
{
    TRY(model_name_check(section->name, err));
    if (devices)
        TRY(settings_choose_devices(&section->settings, devices, &(struct device_set){0}, err));
    return add_model(manifest, section, err);
}

enum status manifest_init(struct manifest *manifest, const struct model_list *list,
                          const struct manifest *earlier, const struct device_set *devices,
                          struct error *err)
{
    *manifest = (struct manifest){.defaults = list->defaults};
    for (size_t i = 0; i < list->sources.count; i++)
        TRY(add_source(manifest, list->sources.items[i], earlier, err));

    for (size_t i = 0; i < list->section_count; i++) {
        enum status status = add_section(manifest, &list->sections[i], devices, err);
        if (status != ST_OK) {
            error_prefix(err, "[model %.200s]", list->sections[i].name);
            return status;
        }
    }
    return ST_OK;
}

void manifest_fini(struct manifest *manifest)
{
    arena_fini(&manifest->arena);
    *manifest = (struct manifest){0};
}
