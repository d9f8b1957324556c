/* choose.c: finds the model for a text request. */
#include "server/api/text/call.h"

static const struct {
    const char *one, *several;
} role_names[] = {
    [ROLE_ANY] = {"a text model", "text models"},
    [ROLE_EMBEDDER] = {"an embedder", "embedders"},
    [ROLE_CLASSIFIER] = {"a classifier", "classifiers"},
    [ROLE_RERANKER] = {"a reranker", "rerankers"},
};

static enum text_role role_of(const struct text_info *info)
{
    if (info->kind == TEXT_EMBEDDER)
        return ROLE_EMBEDDER;
    return info->width == 1 ? ROLE_RERANKER : ROLE_CLASSIFIER;
}

bool text_model_has_role(const struct model *model, enum text_role role)
{
    if (!model->text)
        return false;
    if (role == ROLE_CLASSIFIER)
        return model->text->kind == TEXT_CLASSIFIER;
    return role == ROLE_ANY || role == role_of(model->text);
}

static bool has_role(const struct model *model, int role)
{
    return text_model_has_role(model, (enum text_role)role);
}

/* Ends a refusal with the models that would do. */
static void append_choices(struct catalog *catalog, enum text_role role, struct error *err)
{
    struct error names = {""};
    catalog_append_names(catalog, (struct model_filter){has_role, (int)role}, &names);
    if (*names.text)
        error_append(err, "; the %s are%s", role_names[role].several, names.text);
    else
        error_append(err, "; no %s are loaded", role_names[role].several);
}

static enum status choose_first(struct catalog *catalog, enum text_role role,
                                struct served_model **out, struct error *err)
{
    /* Asked first, so that a model which loads during the search is not taken for absent. */
    bool has_started = catalog->has_started;
    *out = catalog_acquire_first(catalog, (struct model_filter){has_role, (int)role});
    if (*out)
        return ST_OK;

    if (!has_started)
        return fail(err, ST_UNAVAILABLE, "the models are still loading");
    return fail(err, ST_NOT_FOUND, "this route needs %s, and none is loaded; name one with --model",
                role_names[role].one);
}

enum status text_choose_model(struct catalog *catalog, const char *name, enum text_role role,
                              struct served_model **out, struct error *err)
{
    if (!name || !*name)
        return choose_first(catalog, role, out, err);

    enum status status = catalog_acquire(catalog, name, NULL, out, err);
    if (status != ST_OK && !catalog_knows(catalog, name)) {
        error_set(err, "unknown model '%.200s'", name);
        append_choices(catalog, role, err);
    }
    if (status != ST_OK || text_model_has_role((*out)->model, role))
        return status;

    const struct text_info *info = (*out)->model->text;
    error_set(err, "model '%s' is %s, and this route needs %s", name,
              info ? role_names[role_of(info)].one : "a model of tensors", role_names[role].one);
    append_choices(catalog, role, err);
    served_release(*out);
    return ST_INVALID;
}
