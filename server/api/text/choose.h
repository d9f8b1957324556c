/* choose.h: finds the model for a text request. It never guesses: vectors from the wrong model
 * would spoil the caller's index with no sign. */
#pragma once

#include "server/api/demand.h"

enum text_role {
    ROLE_ANY, /* any of the next five */
    ROLE_EMBEDDER,
    ROLE_SPARSE_EMBEDDER,
    ROLE_TOKEN_EMBEDDER, /* a multi-vector model, or an embedder before its pooling */
    ROLE_CLASSIFIER,
    ROLE_RERANKER, /* a classifier with one label, or a multi-vector model */
    ROLE_GENERATOR,
    ROLE_TRANSCRIBER,
    ROLE_IMAGE_EMBEDDER,
    ROLE_DETECTOR,
    ROLE_COUNT,
};

/* Whether it or its twin has the role; and whether they have any. */
bool text_model_has_role(const struct model *model, enum text_role role);
bool text_model_is_listed(const struct model *model);

/* Which models count for a request that names none. Those that only have its role go before those
 * that also generate. Once that has mattered it stays so, or else loading or unloading a model
 * would hand one model's requests to another. */
enum candidates {
    CANDIDATES_UNDECIDED,
    CANDIDATES_SPECIALISTS,
    CANDIDATES_ALL,
};

/* The models of --default-model. A role keeps its default even while that is unloaded, so that no
 * other model takes its requests. */
struct default_models {
    struct string_list names;
    const char *by_role[ROLE_COUNT]; /* or NULL; to be read once the catalog has started */
    _Atomic enum candidates candidates[ROLE_COUNT];
};

/* Refuses a name that the catalog has not entered, so that a slip shows before the models load. */
MUST_CHECK enum status default_models_check(const struct default_models *defaults,
                                            struct catalog *catalog, struct error *err);

/* Gives each its roles, once the models have loaded and before the catalog counts as started. */
MUST_CHECK enum status default_models_settle(struct default_models *defaults,
                                             struct catalog *catalog, struct error *err);

/* A reference to the model with this name. With no name, to the role's default, or else to the only
 * candidate that has the role. A refusal lists those that have it. Offer a failure to api_defer().
 */
MUST_CHECK enum status text_choose_model(const struct api *api, struct exchange *exchange,
                                         const char *name, enum text_role role,
                                         struct served_model **out, struct error *err);
