/* reply.h: replies in JSON, and refusals in each API's form. Each reply function ends the exchange,
 * and none draws on the quota. */
#pragma once

#include "server/net/exchange.h"

struct inference;

void reply_add_header(struct reply *reply, const char *name, const char *value);

/* A 429 or a 503 also tells the client when to retry, and a 401 how to give a key. */
struct reply reply_make_json(int status, const struct buffer *body);
void reply_json(struct exchange *exchange, int status, const struct buffer *body);

/* Sends an inference's results. Those of a text model say how many inputs were truncated. */
void reply_results(struct exchange *exchange, struct reply reply,
                   const struct inference *inference);

/* The same for results in JSON, with the fingerprint of the model if one has run. */
void reply_model_json(struct exchange *exchange, const struct buffer *body,
                      const struct inference *inference);

struct refusal {
    int status;
    const char *message;
    const char *key;      /* the request's field that is at fault, or NULL */
    bool is_empty;        /* the fault is that the request has no input */
    bool is_ambiguous;    /* the fault is that it names none of several models */
    bool exceeds_context; /* the fault is that a prompt is too long for a generator */
};

/* Words a refusal in one API's form, and returns the status that this API gives it. */
typedef int error_writer(struct buffer *body, const struct refusal *refusal);

/* The text APIs say 429 where the Open Inference Protocol says 503. */
static inline int busy_as_too_many(int status)
{
    return status == CODE_UNAVAILABLE ? CODE_TOO_MANY_REQUESTS : status;
}

/* Without a writer, it takes the Open Inference Protocol's form: {"error": message}. */
void reply_refusal(struct exchange *exchange, error_writer *write, struct refusal refusal);
void reply_error(struct exchange *exchange, int status, const char *message);

/* 405, with the Allow header. */
void reply_wrong_method(struct exchange *exchange, error_writer *write, const char *allowed);
