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
    if (!model || !model->text)
        return false;
    if (role == ROLE_CLASSIFIER)
        return model->text->kind == TEXT_CLASSIFIER;
    return role == ROLE_ANY || role == role_of(model->text);
}

static struct served_model *next_with_role(struct served_model *served, enum text_role role)
{
    while (served && !text_model_has_role(served->model, role))
        served = served->next;
    return served;
}

/* Ends a refusal with the models that would do. */
static void append_choices(const struct catalog *catalog, enum text_role role, struct error *err)
{
    const struct served_model *first = next_with_role(catalog->models, role);
    error_append(err, first ? "; the %s are" : "; no %s are loaded", role_names[role].several);
    for (const struct served_model *at = first; at; at = next_with_role(at->next, role))
        error_append(err, "%s '%s'", at == first ? "" : ",", at->name);
}

static enum status choose_first(const struct catalog *catalog, enum text_role role,
                                struct served_model **out, struct error *err)
{
    /* Asked first, so that a model which loads during the search is not taken for absent. */
    bool is_ready = catalog_is_ready(catalog);
    *out = next_with_role(catalog->models, role);
    if (*out)
        return ST_OK;

    if (!is_ready)
        return fail(err, ST_UNAVAILABLE, "the models are still loading");
    return fail(err, ST_NOT_FOUND, "this route needs %s, and none is loaded; name one with --model",
                role_names[role].one);
}

enum status text_choose_model(const struct catalog *catalog, const char *name, enum text_role role,
                              struct served_model **out, struct error *err)
{
    if (!name || !*name)
        return choose_first(catalog, role, out, err);

    if (catalog_find(catalog, name, NULL, out, err) != ST_OK) {
        error_set(err, "unknown model '%.200s'", name);
        append_choices(catalog, role, err);
        return ST_NOT_FOUND;
    }

    struct model *model;
    TRY(served_model_get(*out, &model, err));
    if (text_model_has_role(model, role))
        return ST_OK;

    error_set(err, "model '%s' is %s, and this route needs %s", name,
              model->text ? role_names[role_of(model->text)].one : "a model of tensors",
              role_names[role].one);
    append_choices(catalog, role, err);
    return ST_INVALID;
}
