#include "server/catalog.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "graph/program.h"
#include "models/source.h"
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

enum status catalog_add_source(struct catalog *catalog, const char *source, struct error *err)
{
    /* What starts like a path is all path, so that a folder's name may hold '='. */
    const char *equals = *source == '/' || *source == '.' ? NULL : strchr(source, '=');
    const char *path = arena_strdup(&catalog->arena, equals ? equals + 1 : source);
    const char *name = equals ? arena_strndup(&catalog->arena, source, (size_t)(equals - source))
                              : source_default_name(&catalog->arena, source);
    if (!name || !path)
        return fail_no_memory(err);

    if (!*name || !*path)
        return fail(err, ST_INVALID, "--model: expected [NAME=]SOURCE, found '%s'", source);
    if (!is_printable(name))
        return fail(err, ST_INVALID, "--model: the name '%s' is not printable UTF-8", name);
    return add(catalog, name, path, NULL, err);
}

enum status catalog_load(const struct catalog *catalog, struct served_model *served,
                         const atomic_bool *stop, struct error *err)
{
    if (served->model)
        return ST_OK;

    uint64_t started_ns = clock_now_ns();
    struct model *model;
    enum status status =
        model_load(served->name, served->path, &catalog->config, stop, &model, err);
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
    struct program *program = model_program(model);
    program_log_plans(program, served->name);
    program_release(program);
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
