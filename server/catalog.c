#include "server/catalog.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "models/hub.h"
#include "models/text_model.h"
#include "server/json/utf8.h"

void catalog_fini(struct catalog *catalog)
{
    for (struct served_model *served = catalog->models; served; served = served->next)
        model_destroy(served->model);
    catalog->models = NULL;
    arena_fini(&catalog->arena);
}

static enum status add(struct catalog *catalog, const char *name, const char *path,
                       struct model *model, struct error *err)
{
    struct served_model **link = &catalog->models;
    for (; *link; link = &(*link)->next)
        if (strcmp((*link)->name, name) == 0)
            return fail(err, ST_INVALID,
                        "two models are named '%s': %s and %s; rename one with --model NAME=SOURCE",
                        name, (*link)->path ? (*link)->path : "a built-in", path);

    struct served_model *served = ARENA_NEW(&catalog->arena, struct served_model, 1);
    if (!served)
        return fail_no_memory(err);
    TRY(scheduler_add_queue(catalog->scheduler, &served->queue, err));

    served->name = name;
    served->path = path;
    served->model = model;
    *link = served;
    return ST_OK;
}

enum status catalog_add_builtins(struct catalog *catalog, struct error *err)
{
    for (size_t i = 0; i < BUILTIN_MODEL_COUNT; i++) {
        struct model *model;
        TRY(model_create_builtin(i, &catalog->config, &model, err));

        enum status status = add(catalog, model->name, NULL, model, err);
        if (status != ST_OK) {
            model_destroy(model);
            return status;
        }
    }
    return ST_OK;
}

static bool is_printable(const char *text)
{
    for (const char *end = text + strlen(text); text < end; text += utf8_length(text, end))
        if ((unsigned char)*text < ' ' || utf8_length(text, end) == 0)
            return false;
    return true;
}

enum source_kind {
    SOURCE_FILE,
    SOURCE_FOLDER,
    SOURCE_HUB,
};

/* What exists here wins over the hub, and a mistyped file is not looked for there. */
static enum source_kind kind_of(const char *source)
{
    struct stat facts;
    if (stat(source, &facts) == 0)
        return S_ISDIR(facts.st_mode) ? SOURCE_FOLDER : SOURCE_FILE;

    const char *dot = strrchr(source, '.');
    return hub_is_id(source) && !(dot && strcmp(dot, ".onnx") == 0) ? SOURCE_HUB : SOURCE_FILE;
}

/* A file's stem, a folder's name, or an id without its revision. */
static char *default_name(struct arena *arena, const char *source)
{
    enum source_kind kind = kind_of(source);
    if (kind == SOURCE_HUB)
        return arena_strndup(arena, source, strcspn(source, "@"));

    /* "." and a slash at the end do not name a folder. A link keeps its own name. */
    char resolved[PATH_MAX];
    size_t length = strlen(source);
    if (kind == SOURCE_FOLDER && source[length - 1] == '.' && realpath(source, resolved))
        length = strlen(source = resolved);
    while (length > 1 && source[length - 1] == '/')
        length--;

    const char *slash = memrchr(source, '/', length);
    const char *name = slash ? slash + 1 : source;
    const char *dot = kind == SOURCE_FILE ? strrchr(name, '.') : NULL;
    return arena_strndup(arena, name, (size_t)((dot && dot > name ? dot : source + length) - name));
}

enum status catalog_add_source(struct catalog *catalog, const char *source, struct error *err)
{
    /* What starts like a path is all path, so that a folder's name may hold '='. */
    const char *equals = *source == '/' || *source == '.' ? NULL : strchr(source, '=');
    const char *path = arena_strdup(&catalog->arena, equals ? equals + 1 : source);
    const char *name = equals ? arena_strndup(&catalog->arena, source, (size_t)(equals - source))
                              : default_name(&catalog->arena, source);
    if (!name || !path)
        return fail_no_memory(err);

    if (!*name || !*path)
        return fail(err, ST_INVALID, "--model: expected [NAME=]SOURCE, found '%s'", source);
    if (!is_printable(name))
        return fail(err, ST_INVALID, "--model: the name '%s' is not printable UTF-8", name);
    return add(catalog, name, path, NULL, err);
}

static enum status load_source(const struct catalog *catalog, const struct served_model *served,
                               const atomic_bool *stop, struct model **out, struct error *err)
{
    enum source_kind kind = kind_of(served->path);
    if (kind == SOURCE_FILE)
        return model_load_onnx(served->name, served->path, &catalog->config, out, err);

    char snapshot[PATH_MAX];
    if (kind == SOURCE_HUB)
        TRY(hub_resolve(served->path, stop, snapshot, sizeof snapshot, err));
    return model_load_checkpoint(served->name, kind == SOURCE_HUB ? snapshot : served->path,
                                 &catalog->config, out, err);
}

enum status catalog_load(const struct catalog *catalog, struct served_model *served,
                         const atomic_bool *stop, struct error *err)
{
    if (served->model)
        return ST_OK;

    uint64_t started_ns = clock_now_ns();
    struct model *model;
    enum status status = load_source(catalog, served, stop, &model, err);
    if (status == ST_CANCELLED)
        return ST_OK;
    if (status != ST_OK) {
        error_prefix(err,
                     status == ST_UNSUPPORTED ? "model '%s' is not supported"
                                              : "cannot load model '%s'",
                     served->name);
        return status;
    }

    log_info("loaded model '%s' from %s in %.0f ms", served->name, served->path,
             (double)(clock_now_ns() - started_ns) / 1e6);
    model_log_plans(model);
    served->model = model;
    return ST_OK;
}

bool catalog_is_ready(const struct catalog *catalog)
{
    for (const struct served_model *served = catalog->models; served; served = served->next)
        if (!served->model)
            return false;
    return true;
}

enum status catalog_find(const struct catalog *catalog, const char *name, const char *version,
                         struct served_model **out, struct error *err)
{
    struct served_model *served = catalog->models;
    while (served && strcmp(served->name, name) != 0)
        served = served->next;

    if (!served) {
        error_set(err, "unknown model '%.200s'; the models are", name);
        for (served = catalog->models; served; served = served->next)
            error_append(err, " '%s'%s", served->name, served->next ? "," : "");
        return ST_NOT_FOUND;
    }
    if (version && strcmp(version, MODEL_VERSION) != 0)
        return fail(err, ST_NOT_FOUND, "model '%s' has no version %.20s, only " MODEL_VERSION, name,
                    version);

    *out = served;
    return ST_OK;
}

enum status served_model_get(const struct served_model *served, struct model **out,
                             struct error *err)
{
    *out = served->model;
    return *out ? ST_OK : fail(err, ST_UNAVAILABLE, "model '%s' is still loading", served->name);
}
