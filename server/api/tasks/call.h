/* call.h: what the routes behind POST /models/NAME share. That is the one URL to which Hugging
 * Face's InferenceClient sends every task, so the model's own task picks the route: see table.c.
 *
 * The body is {"inputs": ..., "parameters": {...}}, or a file as it is. A route says how both are
 * read, the call runs the model as an inference, and the route words the results:
 *
 *     void serve_object_detection(const struct api_call *call)
 *     {
 *         static const struct task_route route = {
 *             "image", task_read_file, .fields = fields, TASK_OPTIONS(defaults), .encode = encode};
 *         task_serve(call, &route);
 *     }
 *
 * A parameter that the route does not list is refused by name, and one that is null is absent.
 *
 * Threads: a route's functions run off the loop unless they are quick, and use only the call. */
#pragma once

#include "formats/json/writer.h"
#include "models/generation/fields.h"
#include "server/api/api.h"
#include "server/api/reply.h"

struct task_call;

struct task_route {
    /* The place of `read_inputs` is the call. With task_read_file(), the body may be the file. */
    const char *port; /* the model's input that the readers below fill */
    field_fn *read_inputs;

    /* The keys of "parameters". Both lists are optional. */
    const char *const *passed;          /* plain values, for the model to check; NULL ends them */
    const struct request_field *fields; /* their target is the call's `options` */
    const void *defaults;               /* which begin as a copy of these */
    size_t options_bytes;

    /* Optional: the route that this `body` is meant for, where a model has several. */
    const struct task_route *(*identify)(const struct task_call *call);

    /* Optional: checks or completes the request, once the body has been read. */
    enum status (*prepare)(struct task_call *call, struct error *err);

    /* Writes the reply, from the model's outputs. */
    enum status (*encode)(struct task_call *call, struct json_writer *json, struct error *err);
};

#define TASK_OPTIONS(values) .defaults = &(values), .options_bytes = sizeof(values)

#define MAX_TASK_PORTS 6 /* of a request's inputs, and of the outputs that it names */
#define MAX_TASK_PARAMETERS 16

struct task_call {
    struct inference inference; /* a route takes memory from its `arena` */
    const struct task_route *route;
    const struct api *api;
    struct exchange *exchange;
    const struct model *model;

    struct json_tree body; /* JSON_KIND_NULL if the body is a file */
    void *options;

    /* What the readers below found in "inputs". */
    struct text *texts; /* or files */
    size_t count;
    bool is_one_input; /* and not a list of one */

    /* For the inference's `request`, which a route may also fill in by itself. */
    struct named_tensor inputs[MAX_TASK_PORTS];
    struct wanted_output outputs[MAX_TASK_PORTS];
    struct parameter parameters[MAX_TASK_PARAMETERS];

    struct buffer reply;
};

/* Sees to it that the exchange gets its reply. The call must have its `served`. */
void task_serve(const struct api_call *routed, const struct task_route *route);

/* Readers of "inputs". Each sets `texts`, and gives them to the route's port, if it names one, as
 * BYTES [count]. */
field_fn task_read_text;  /* a string */
field_fn task_read_texts; /* a string, or a list of at least one */
field_fn task_read_file;  /* one file, in base64 or as a data URL */

/* What task_read_file() does with the file's bytes. */
MUST_CHECK enum status task_take_file(struct task_call *call, struct text file, struct error *err);

/* For a row of `fields`: a list of at least one string, into a `struct text_list`. */
struct text_list {
    struct text *items;
    size_t count;
};
field_fn field_read_text_list;
field_fn field_read_any_text_list; /* which may be empty */

/* For "inputs" that are an object with two strings, or a list of such objects. The strings go to
 * the ports that are named as their keys. */
MUST_CHECK enum status task_read_pairs(struct field_reader *reader, const struct json_tree *value,
                                       struct task_call *call, const char *const keys[2]);

/* Refuses a member that neither list has, and names those that they do. Both may be NULL. */
MUST_CHECK enum status task_refuse_unlisted(struct field_reader *reader,
                                            const struct json_tree *object,
                                            const struct request_field *fields,
                                            const char *const *names);

/* The request. What these are given must last as long as the call. */
void task_add_input(struct task_call *call, const char *port, struct text *texts, size_t count);
void task_add_parameter(struct task_call *call, struct parameter parameter);
void task_want_output(struct task_call *call, const char *port); /* else it gets the usual ones */

/* NULL if the request has none of that name. */
const struct parameter *task_find_parameter(const struct task_call *call, const char *name);

/* One of the model's outputs, which it must have made. */
const struct tensor *task_output(const struct task_call *call, const char *port);
