/* scores.h: turns a classifier's logits into ranked scores. */
#pragma once

#include "formats/json/writer.h"
#include "server/api/text/call.h"

struct ranked {
    float score;
    size_t index;
};

/* Best first, and equal logits in their own order. `out` has room for `count`. */
void rank_labels(const float *logits, size_t count, enum score_function function,
                 struct ranked *out);

/* Reranking, whichever API asks. */

json_value_fn rerank_read_query, rerank_read_wants_texts;

/* Makes each text the second of a pair, after the query. */
MUST_CHECK enum status rerank_prepare(struct text_call *call, struct error *err);

/* The keys in which the APIs differ. */
struct rerank_spelling {
    const char *results; /* of the array, or NULL if that is the whole reply */
    const char *score;
    const char *document; /* of an object around a result's "text", or NULL if there is none */
};

/* Writes the array of results, best first. */
MUST_CHECK enum status rerank_write_results(struct json_writer *json, struct text_call *call,
                                            const struct rerank_spelling *spelling,
                                            struct error *err);

/* Cohere's form, which also comes to TEI's path. */
extern const struct text_route cohere_rerank_route;
