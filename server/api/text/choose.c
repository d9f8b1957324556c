#include "server/api/text/choose.h"

#include "models/image/model.h"
#include "models/text/model.h"

#define CAUSAL_RERANKING "only one that CrossEncoder has saved, with a LogitScore, reranks"
#define CANNOT_GENERATE "model '%s' embeds, but cannot generate: %s"

static const struct {
    const char *one, *several;
} role_names[] = {
    [ROLE_ANY] = {"an embedder, reranker or classifier", "text models"},
    [ROLE_EMBEDDER] = {"an embedder", "embedders"},
    [ROLE_SPARSE_EMBEDDER] = {"a sparse embedder", "sparse embedders"},
    [ROLE_TOKEN_EMBEDDER] = {"an embedder of tokens", "embedders of tokens"},
    [ROLE_CLASSIFIER] = {"a classifier", "classifiers"},
    [ROLE_RERANKER] = {"a reranker", "rerankers"},
    [ROLE_GENERATOR] = {"a generator", "generators"},
    [ROLE_TRANSCRIBER] = {"a transcriber", "transcribers"},
    [ROLE_IMAGE_EMBEDDER] = {"an embedder of images", "embedders of images"},
    [ROLE_DETECTOR] = {"an object detector", "object detectors"},
};

static enum text_role role_of(const struct text_info *info)
{
    if (info->kind == TEXT_EMBEDDER)
        return ROLE_EMBEDDER;
    if (info->kind == TEXT_SPARSE_EMBEDDER)
        return ROLE_SPARSE_EMBEDDER;
    if (info->kind == TEXT_MULTI_VECTOR)
        return ROLE_TOKEN_EMBEDDER;
    return info->width == 1 ? ROLE_RERANKER : ROLE_CLASSIFIER;
}

static enum text_role image_role_of(const struct image_info *info)
{
    return info->width > 0 ? ROLE_IMAGE_EMBEDDER : ROLE_DETECTOR;
}

/* NULL unless these routes can use it. */
static const struct text_info *text_info_of(const struct model *model)
{
    const struct model *text_model = model_as_text((struct model *)model);
    const struct text_info *info = text_model ? text_model->text : NULL;
    return info && !text_is_token_task(info) ? info : NULL;
}

bool text_model_has_role(const struct model *model, enum text_role role)
{
    if (model->image && role == image_role_of(model->image))
        return true;
    if (role == ROLE_GENERATOR)
        return model_as_generator((struct model *)model) != NULL;
    if (role == ROLE_TRANSCRIBER)
        return model->speech != NULL;

    const struct text_info *info = text_info_of(model);
    if (!info)
        return false;
    if (role == ROLE_CLASSIFIER)
        return info->kind == TEXT_CLASSIFIER;
    if (role == ROLE_TOKEN_EMBEDDER)
        return info->token_embedder != NULL;
    if (role == ROLE_RERANKER && info->reranker)
        return true;
    return role == ROLE_ANY || role == role_of(info);
}

bool text_model_is_listed(const struct model *model)
{
    return model->task != TASK_NONE;
}

/* ROLE_ANY for a model that has none. */
static enum text_role main_role(const struct model *model)
{
    if (text_model_has_role(model, ROLE_GENERATOR))
        return ROLE_GENERATOR;
    if (model->speech)
        return ROLE_TRANSCRIBER;
    if (model->image)
        return image_role_of(model->image);
    return text_info_of(model) ? role_of(text_info_of(model)) : ROLE_ANY;
}

/* Filters */

static bool has_role(const struct model *model, int role)
{
    return text_model_has_role(model, (enum text_role)role);
}

static bool is_specialist(const struct model *model, int argument)
{
    return has_role(model, argument - ROLE_COUNT) && !has_role(model, ROLE_GENERATOR);
}

static bool is_causal_lm(const struct model *model, int unused)
{
    (void)unused;
    return text_info_of(model) && text_info_of(model)->is_causal_lm;
}

static bool has_failed_to_generate(const struct model *model, int unused)
{
    (void)unused;
    return text_info_of(model) && *text_info_of(model)->generator_failure.text;
}

static struct model_filter all_of(enum text_role role)
{
    return (struct model_filter){has_role, (int)role};
}

/* A generator's twin can have only these three roles. The catalog keeps one result for each
 * argument, so this filter has arguments of its own. */
static struct model_filter specialists_of(enum text_role role)
{
    if (role != ROLE_ANY && role != ROLE_EMBEDDER && role != ROLE_TOKEN_EMBEDDER)
        return all_of(role);
    return (struct model_filter){is_specialist, ROLE_COUNT + (int)role};
}

static size_t count_models(struct catalog *catalog, struct model_filter filter)
{
    struct served_model *served;
    size_t count = catalog_acquire_only(catalog, filter, &served);
    served_release(served);
    return count;
}

static void decide(struct default_models *defaults, enum text_role role, enum candidates decision)
{
    enum candidates undecided = CANDIDATES_UNDECIDED;
    atomic_compare_exchange_strong(&defaults->candidates[role], &undecided, decision);
}

static struct model_filter candidates_of(struct default_models *defaults, struct catalog *catalog,
                                         enum text_role role)
{
    if (defaults->candidates[role] == CANDIDATES_UNDECIDED) {
        if (count_models(catalog, specialists_of(role)) > 0)
            decide(defaults, role, CANDIDATES_SPECIALISTS);
        else if (count_models(catalog, all_of(role)) == 1)
            decide(defaults, role, CANDIDATES_ALL);
    }
    return defaults->candidates[role] == CANDIDATES_SPECIALISTS ? specialists_of(role)
                                                                : all_of(role);
}

/* The defaults */

enum status default_models_check(const struct default_models *defaults, struct catalog *catalog,
                                 struct error *err)
{
    for (size_t i = 0; i < defaults->names.count; i++)
        if (!catalog_knows(catalog, defaults->names.items[i]))
            return fail(err, ST_INVALID,
                        "--default-model: '%s' is not among the models that load at start",
                        defaults->names.items[i]);
    return ST_OK;
}

static enum status add_default(struct default_models *defaults, struct catalog *catalog,
                               const char *name, struct error *err)
{
    struct served_model *served;
    TRY(catalog_acquire(catalog, name, NULL, &served, err));
    enum text_role role = main_role(served->model);
    const char *task = model_task_name(served->model->task);
    served_release(served);

    if (role == ROLE_ANY && task)
        return fail(err, ST_INVALID, "model '%s' is for %s, and such requests always name theirs",
                    name, task);
    if (role == ROLE_ANY)
        return fail(err, ST_INVALID, "model '%s' is a model of tensors, not a text model", name);
    if (defaults->by_role[role])
        return fail(err, ST_INVALID, "'%s' and '%s' are both %s, and each kind has one default",
                    defaults->by_role[role], name, role_names[role].several);
    defaults->by_role[role] = name;
    return ST_OK;
}

/* The default generator's twin is a default too, where no other model has a better claim. */
static enum status settle_twin(struct default_models *defaults, struct catalog *catalog,
                               enum text_role role, struct error *err)
{
    const char *name = defaults->by_role[ROLE_GENERATOR];
    if (count_models(catalog, specialists_of(role)) > 0) {
        decide(defaults, role, CANDIDATES_SPECIALISTS);
        return ST_OK;
    }
    if (!name || defaults->by_role[role])
        return ST_OK;

    struct served_model *served;
    TRY(catalog_acquire(catalog, name, NULL, &served, err));
    if (text_model_has_role(served->model, role))
        defaults->by_role[role] = name;
    served_release(served);
    return ST_OK;
}

/* Some roles take in other kinds. */
static void lend_defaults(struct default_models *defaults)
{
    const char **by_role = defaults->by_role;
    size_t count = 0;
    for (enum text_role role = ROLE_EMBEDDER; role <= ROLE_RERANKER; role++)
        if (by_role[role])
            by_role[ROLE_ANY] = ++count == 1 ? by_role[role] : NULL;

    if (!by_role[ROLE_CLASSIFIER])
        by_role[ROLE_CLASSIFIER] = by_role[ROLE_RERANKER];
    if (!by_role[ROLE_RERANKER])
        by_role[ROLE_RERANKER] = by_role[ROLE_TOKEN_EMBEDDER];
    if (!by_role[ROLE_TOKEN_EMBEDDER])
        by_role[ROLE_TOKEN_EMBEDDER] = by_role[ROLE_EMBEDDER];
}

enum status default_models_settle(struct default_models *defaults, struct catalog *catalog,
                                  struct error *err)
{
    for (size_t i = 0; i < defaults->names.count; i++) {
        if (add_default(defaults, catalog, defaults->names.items[i], err) != ST_OK) {
            error_prefix(err, "--default-model");
            return ST_INVALID;
        }
    }

    lend_defaults(defaults);
    TRY(settle_twin(defaults, catalog, ROLE_TOKEN_EMBEDDER, err));
    TRY(settle_twin(defaults, catalog, ROLE_EMBEDDER, err));
    return settle_twin(defaults, catalog, ROLE_ANY, err);
}

/* Choosing */

/* Ends a refusal with the models that would do. */
static void append_choices(struct catalog *catalog, enum text_role role, struct error *err)
{
    struct error names = {""};
    catalog_append_names(catalog, all_of(role), &names);
    if (*names.text)
        error_append(err, "; the %s are%s", role_names[role].several, names.text);
    else
        error_append(err, "; no %s are loaded", role_names[role].several);
}

/* Ends a refusal with the models that were meant to generate. */
static void append_failed_generators(struct catalog *catalog, struct error *err)
{
    struct model_filter filter = {has_failed_to_generate, MAX_FILTER_ARGUMENTS - 1};
    struct served_model *served;
    size_t count = catalog_acquire_only(catalog, filter, &served);
    if (count == 1) {
        error_append(err, "; " CANNOT_GENERATE, served->model->name,
                     text_info_of(served->model)->generator_failure.text);
    } else if (count > 1) {
        error_append(err,
                     ". These loaded only as embedders, and a request that names one is told why:");
        catalog_append_names(catalog, filter, err);
    }
    served_release(served);
}

static enum status choose_named(const struct api *api, struct exchange *exchange, const char *name,
                                enum text_role role, struct served_model **out, struct error *err)
{
    struct catalog *catalog = api->catalog;
    enum status status = api_acquire(api, exchange, name, NULL, out, err);
    if (status != ST_OK && !catalog_knows(catalog, name)) {
        error_set(err, "unknown model '%.200s'", name);
        append_choices(catalog, role, err);
    }
    if (status != ST_OK || text_model_has_role((*out)->model, role))
        return status;

    enum text_role own_role = main_role((*out)->model);
    if (role == ROLE_RERANKER && is_causal_lm((*out)->model, 0))
        error_set(err, "model '%s' is a causal language model, and " CAUSAL_RERANKING, name);
    else if (role == ROLE_GENERATOR && has_failed_to_generate((*out)->model, 0))
        error_set(err, CANNOT_GENERATE, name, text_info_of((*out)->model)->generator_failure.text);
    else if (own_role == ROLE_ANY && (*out)->model->task != TASK_NONE)
        error_set(err, "model '%s' is for %s, at POST /models/%s, and this route needs %s", name,
                  model_task_name((*out)->model->task), name, role_names[role].one);
    else
        error_set(err, "model '%s' is %s, and this route needs %s", name,
                  own_role != ROLE_ANY ? role_names[own_role].one : "a model of tensors",
                  role_names[role].one);
    append_choices(catalog, role, err);
    served_release(*out);
    return ST_INVALID;
}

static enum status fail_none(struct catalog *catalog, enum text_role role, struct error *err)
{
    if (count_models(catalog, all_of(role)) > 0) {
        error_set(err, "the request names no model, and the one that answered such requests is "
                       "not loaded. Give \"model\"");
        append_choices(catalog, role, err);
        return ST_NOT_FOUND;
    }

    struct error names = {""};
    if (role == ROLE_RERANKER)
        catalog_append_names(catalog, (struct model_filter){is_causal_lm, 0}, &names);

    error_set(err, "this route needs %s, and none is loaded; name one with --model",
              role_names[role].one);
    if (*names.text)
        error_append(err, ". Causal language models are loaded, but " CAUSAL_RERANKING ":%s",
                     names.text);
    if (role == ROLE_GENERATOR)
        append_failed_generators(catalog, err);
    return ST_NOT_FOUND;
}

static enum status fail_several(struct catalog *catalog, enum text_role role, struct error *err)
{
    error_set(err,
              "the request names no model, and several could answer. Give \"model\", %s"
              "or start the server with %s--default-model",
              role == ROLE_GENERATOR ? "" : "put /models/NAME before a route of TEI's, ",
              role == ROLE_ANY ? "a single " : "");
    append_choices(catalog, role, err);
    return ST_INVALID;
}

/* The kind of a model on standby may be unknown, and which are loaded is a matter of chance. */
static enum status choose_among_standbys(const struct api *api, struct exchange *exchange,
                                         enum text_role role, struct served_model **out,
                                         struct error *err)
{
    char name[MAX_NAME_BYTES + 1];
    if (catalog_count_own(api->catalog, name) == 1)
        return choose_named(api, exchange, name, role, out, err);
    return fail(err, ST_INVALID,
                "the request names no model, and several load on demand. Give \"model\", or start "
                "the server with --default-model");
}

static enum status choose_unnamed(const struct api *api, struct exchange *exchange,
                                  enum text_role role, struct served_model **out, struct error *err)
{
    /* Asked first, so that a model which loads during the search is not missed. */
    struct catalog *catalog = api->catalog;
    bool has_started = catalog->has_started;
    if (has_started && api->default_models->by_role[role])
        return choose_named(api, exchange, api->default_models->by_role[role], role, out, err);
    if (has_started && catalog->on_demand_count > 0)
        return choose_among_standbys(api, exchange, role, out, err);

    struct model_filter filter =
        has_started ? candidates_of(api->default_models, catalog, role) : specialists_of(role);
    size_t count = catalog_acquire_only(catalog, filter, out);
    if (count > 1 && (has_started || api->default_models->names.count == 0))
        return fail_several(catalog, role, err);
    if (has_started)
        return count == 1 ? ST_OK : fail_none(catalog, role, err);

    /* A model's kind is not known until it has loaded. */
    served_release(*out);
    return fail(err, ST_UNAVAILABLE,
                "the request names no model, and the models are still loading");
}

enum status text_choose_model(const struct api *api, struct exchange *exchange, const char *name,
                              enum text_role role, struct served_model **out, struct error *err)
{
    return name ? choose_named(api, exchange, name, role, out, err)
                : choose_unnamed(api, exchange, role, out, err);
}
