/* call.h: what the text APIs share. A route reads texts and options from JSON into a `text_call`,
 * which picks the model and runs it as an inference, and then the route words the results.
 *
 * Threads: a route's functions run off the loop unless they are quick, and use only the call. */
#pragma once

#include "formats/json/reader.h"
#include "models/text/model.h"
#include "server/api/api.h"
#include "server/api/reply.h"
#include "server/api/text/choose.h"

struct text_call;

struct text_route {
    enum text_role role;
    error_writer *write_error;

    const struct json_field *fields; /* their target is the call */
    const char *inputs_key;          /* the field that holds the texts */

    /* Optional: the route that this body is meant for, where two share a path. */
    const struct text_route *(*identify)(struct json_reader body);

    /* Optional: checks or completes the call, once it has its fields and its model. */
    enum status (*prepare)(struct text_call *call, struct error *err);

    /* Writes `reply`, from the model's output unless the route skips the model. */
    enum status (*encode)(struct text_call *call, struct error *err);
    bool skips_model;

    /* A route that skips the model may work in slices: its `encode` returns ST_WOULD_BLOCK to be
     * called again, once other requests have had a turn. This frees its `state`, however it ends.
     */
    void (*release_state)(struct text_call *call);
};

/* The options that go to the model as parameters. Each comes at most once. */
#define MAX_TEXT_PARAMETERS 6

struct text_call {
    struct inference inference;
    const struct text_route *route;
    const struct api *api;
    struct exchange *exchange;

    /* The inputs: `count` texts, with or without second texts, or else as many lists of ids. */
    struct text *texts, *second_texts;
    struct id_list *id_lists;
    size_t count;
    struct text query;    /* the first text of every pair, when reranking */
    size_t *image_places; /* those of the texts that are an image's file, in order */
    size_t image_count;

    const char *model_name;                  /* by the path or the body; else NULL */
    const char *prompt_name;                 /* or NULL */
    const char *input_type, *input_type_key; /* or NULL; and the field that gave it */
    const struct model *model;
    struct parameter parameters[MAX_TEXT_PARAMETERS];
    size_t parameter_count;
    struct named_tensor tensors[2];

    /* Options that only some routes have. */
    bool refuses_ids, wants_base64, wants_raw_scores, wants_texts, omits_special_tokens;
    bool keeps_special_tokens;
    bool is_one_input;   /* and not a list of one */
    uint64_t top_count;  /* 0: no limit */
    uint64_t max_chunks; /* for each document; 0 if it is not given */

    struct buffer reply;

    /* For a route that skips the model. */
    struct served_model *skipped; /* a reference */
    void *state;

    /* For a refusal. */
    const char *faulty_key;
    bool has_faulty_input; /* the one after the `count` good ones */
    bool is_empty, is_ambiguous;
};

/* Sees to it that the exchange gets its reply. */
void text_serve(const struct api_call *routed, const struct text_route *route);

/* NULL if the call has none of that name. */
const struct parameter *text_find_parameter(const struct text_call *call, const char *name);

/* Adds a parameter for the model, unless the client has given one of that name. */
void text_add_parameter(struct text_call *call, struct parameter parameter);

/* Row `index` of the model's first output, of text_result_width() elements. */
const float *text_result(const struct text_call *call, size_t index);
size_t text_result_width(const struct text_call *call);

/* tei_vectors.c: it also comes to the path of a model's own route. */
extern const struct text_route tei_similarity_route;

/* images.c: for a call that has images. Its `model` is NULL unless that embeds texts too. */

MUST_CHECK enum status text_request_images(struct text_call *call, struct error *err);

/* Makes the first output one with a row for each input. A call with no images has that already. */
MUST_CHECK enum status text_merge_results(struct text_call *call, struct error *err);

/* prompts.c */

/* Picks the model's prompt for the call's `input_type`, unless the call names a prompt itself. */
MUST_CHECK enum status text_choose_prompt(struct text_call *call, struct error *err);
