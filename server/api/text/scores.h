/* scores.h: turns a classifier's logits into ranked scores. */
#pragma once

#include "server/api/text/call.h"

struct ranked {
    float score;
    size_t index;
};

/* Best first, and equal logits in their own order. `out` has room for `count`. */
void rank_labels(const float *logits, size_t count, enum score_function function,
                 struct ranked *out);

void write_score(struct buffer *body, float score);

/* Reranking, whichever API asks. */

json_value_fn rerank_read_query, rerank_read_wants_texts;

/* Makes each text the second of a pair, after the query. */
MUST_CHECK enum status rerank_prepare(struct text_call *call, struct error *err);

/* How an API spells a result: {"index":N, SCORE_KEY 0.5, TEXT_START "..." TEXT_END}. */
struct rerank_spelling {
    const char *score_key, *text_start, *text_end;
};

/* Appends the array of results to the reply, best first. */
MUST_CHECK enum status rerank_write_results(struct text_call *call,
                                            const struct rerank_spelling *spelling,
                                            struct error *err);

/* Cohere's form, which also comes to TEI's path. */
extern const struct text_route cohere_rerank_route;
