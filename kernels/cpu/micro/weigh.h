/* weigh.h: attention's online softmax. A query has a lane, so no step reduces across lanes. */
#pragma once

#include <float.h>

#include "kernels/cpu/isa.h"
#include "kernels/cpu/micro/functions.h"

VECTOR_FUNCTION void scale_queries(float *matrix, int64_t rows, const float *factors,
                                   int64_t queries)
{
    for (int64_t q = 0; q < queries; q += LANES) {
        vec factor = vec_load(factors + q, LANES);
        for (float *at = matrix + q; at < matrix + rows * PANEL_COLUMNS; at += PANEL_COLUMNS)
            vec_store(at, vec_load(at, LANES) * factor, LANES);
    }
}

VECTOR_INLINE vec highest_score(const float *scores, int64_t keys, vec so_far)
{
    vec tops[GROUP];
    EACH(GROUP, tops[j] = so_far);
    for (; keys >= GROUP; keys -= GROUP, scores += GROUP * PANEL_COLUMNS)
        EACH(GROUP, tops[j] = vec_max(vec_load(scores + j * PANEL_COLUMNS, LANES), tops[j]));
    for (; keys > 0; keys--, scores += PANEL_COLUMNS)
        so_far = vec_max(vec_load(scores, LANES), so_far);

    EACH(GROUP, so_far = vec_max(tops[j], so_far));
    return so_far;
}

/* Returns the sum of the weights. */
VECTOR_INLINE vec weigh_keys(float *scores, int keys, vec top)
{
    vec weights[GROUP];
    EACH(keys, weights[j] = vec_load(scores + j * PANEL_COLUMNS, LANES) - top);
    group_exp_weight(weights, keys);
    EACH(keys, vec_store(scores + j * PANEL_COLUMNS, weights[j], LANES));
    return group_sum(weights, keys);
}

VECTOR_FUNCTION void weigh_scores(struct online_softmax *state, int64_t keys)
{
    for (int64_t q = 0; q < state->queries; q += LANES) {
        float *scores = state->scores + q;
        vec before = vec_load(state->largest + q, LANES);
        vec top = highest_score(scores, keys, before);
        vec_store(state->largest + q, top, LANES);

        /* A query that has seen only -inf must get weights of 0, and not exp(-inf + inf). */
        top = vec_max(vec_all(-FLT_MAX), top);
        vec total = vec_all(0);
        int64_t key = 0;
        for (; key + GROUP <= keys; key += GROUP)
            total += weigh_keys(scores + key * PANEL_COLUMNS, GROUP, top);
        for (; key < keys; key++)
            total += weigh_keys(scores + key * PANEL_COLUMNS, 1, top);

        vec correction = before - top;
        group_exp_weight(&correction, 1);
        vec_store(state->correction + q, correction, LANES);
        for (int i = 0; i < LANES; i++)
            state->total[q + i] = state->total[q + i] * correction[i] + total[i];
    }
}
