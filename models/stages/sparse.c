/* sparse.c: sparse embedders, such as SPLADE. A vector has an element for each token of the
 * vocabulary, and the model's output holds all of them. An API may leave out the zeros. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "models/stages/text.h"

static float *vector_of(const struct text_state *state, size_t index)
{
    return (float *)state->binding->outputs[0].tensor.data + index * (size_t)state->info->width;
}

/* The limit on a vector's elements */

struct element {
    float magnitude;
    int64_t index;
};

static int compare_largest_first(const void *first, const void *second)
{
    const struct element *a = first, *b = second;
    if (a->magnitude != b->magnitude)
        return a->magnitude > b->magnitude ? -1 : 1;
    return a->index < b->index ? -1 : 1;
}

static enum status keep_largest(const struct text_state *state, float *vector,
                                struct arena *scratch, struct error *err)
{
    int64_t width = state->info->width;
    struct element *active = arena_alloc(scratch, (size_t)width * sizeof *active);
    if (!active)
        return arena_fail(scratch, err);

    int64_t count = 0;
    for (int64_t i = 0; i < width; i++)
        if (vector[i] != 0)
            active[count++] = (struct element){fabsf(vector[i]), i};

    qsort(active, (size_t)count, sizeof *active, compare_largest_first);
    for (int64_t i = state->parts->sparse.max_active_dimensions; i < count; i++)
        vector[active[i].index] = 0;
    return ST_OK;
}

static enum status finish_vector(const struct text_state *state, size_t index, struct error *err)
{
    float *vector = vector_of(state, index);
    TRY(text_require_finite(state->binding, index, vector, state->info->width, err));
    if (state->parts->sparse.max_active_dimensions == 0)
        return ST_OK;

    struct arena scratch = arena_child(state->binding->arena);
    enum status status = keep_largest(state, vector, &scratch, err);
    arena_fini(&scratch);
    return status;
}

static enum status finish_vectors(struct binding *binding, struct error *err)
{
    struct text_state *state = binding->state;
    bool sorts = state->parts->sparse.max_active_dimensions > 0;
    double element_count = (double)shape_elements(&binding->outputs[0].tensor.shape);
    TRY(stage_may_spend(binding, element_count * (sorts ? REWORK_ELEMENT_NS : SCAN_ELEMENT_NS)));

    uint64_t end_ns = clock_now_ns() + STAGE_SLICE_NS;
    do
        TRY(finish_vector(state, state->next++, err));
    while (state->next < state->count && clock_now_ns() < end_ns);

    binding->repeats = state->next < state->count;
    return ST_OK;
}

/* Queries that skip the network */

static enum status weigh_tokens(struct text_state *state, const struct encoding *tokens,
                                struct error *err)
{
    (void)err;
    float *vector = vector_of(state, state->next);
    memset(vector, 0, (size_t)state->info->width * sizeof *vector);
    for (size_t i = 0; i < tokens->count; i++)
        vector[tokens->ids[i]] = state->parts->sparse.query_weights[tokens->ids[i]];

    state->binding->usage.input_tokens += tokens->count;
    return ST_OK;
}

static enum status weigh_queries(struct binding *binding, struct error *err)
{
    static const struct token_sink sink = {text_make_output, weigh_tokens};
    return text_tokenize_into(binding, &sink, err);
}

static enum status route_queries(struct binding *binding, struct error *err)
{
    static const struct stage query_stages[] = {
        {.run = weigh_queries}, {.run = finish_vectors}, {0}};

    (void)err;
    struct text_state *state = binding->state;
    const struct tokenizer *tokenizer = state->parts->sparse.query_tokenizer;
    if (!tokenizer || !text_is_query(state))
        return ST_OK;

    state->tokenizer = tokenizer;
    state->max_tokens = MIN(MAX(tokenizer_traits(tokenizer)->max_tokens, 1), INT32_MAX);
    state->adds_special_tokens = state->lowercases = state->uses_template = false;
    stage_go_to(binding, query_stages);
    return ST_OK;
}

static const struct stage stages[] = {
    {.run = text_read_request}, {.run = route_queries},  {text_tokenize, .name = "tokenize"},
    {.is_graph = true},         {.run = finish_vectors}, {0},
};

static const struct port embedding[] = {{"embedding", DT_F32, {2, {-1, MODEL_WIDTH}}, false}};

const struct text_form sparse_form = {
    TASK_FEATURE_EXTRACTION,
    stages,
    FORM_TAKES_TEXTS,
    FORM_OUTPUTS(embedding),
};
