/* token_vectors.c: a vector for each token. Those of an embedder are the hidden states that it
 * pools, which its one program gives only for a text that asks. */
#include <string.h>

#include "models/stages/text.h"

const struct port token_ports[TOKEN_PORT_COUNT] = {
    [PORT_TOKEN_EMBEDDINGS] = {"token_embeddings", DT_F32, {2, {-1, TOKEN_WIDTH}}, false},
    [PORT_TOKEN_COUNTS] = {"token_counts", DT_I64, {1, {-1}}, false},
};

struct tensor *text_token_vectors(const struct text_state *state, size_t index)
{
    return &state->rows[index].outputs[state->parts->token_output];
}

enum status text_check_token_vectors(struct binding *binding, struct error *err)
{
    const struct text_state *state = binding->state;
    TRY(stage_may_spend(binding, (double)state->row_bytes / sizeof(float) * SCAN_ELEMENT_NS));

    for (size_t i = 0; i < state->count; i++) {
        const struct tensor *vectors = text_token_vectors(state, i);
        TRY(text_require_finite(binding, i, vectors->data, shape_elements(&vectors->shape), err));
    }
    return ST_OK;
}

static enum status join(const struct text_state *state, int64_t row_count, struct tensor *out,
                        struct error *err)
{
    struct arena *arena = state->binding->arena;
    *out = tensor_dense(NULL, DT_F32, &(struct shape){2, {row_count, state->info->token_width}});
    char *end = out->data = arena_alloc(arena, out->size_bytes);
    if (!end)
        return arena_fail(arena, err);

    for (size_t i = 0; i < state->count; i++) {
        const struct tensor *vectors = text_token_vectors(state, i);
        end = mempcpy(end, vectors->data, vectors->size_bytes);
    }
    return ST_OK;
}

enum status text_join_token_vectors(struct binding *binding, struct error *err)
{
    const struct text_state *state = binding->state;
    TRY(stage_may_spend(binding, (double)state->row_bytes * COPY_BYTE_NS));

    int64_t *counts = ARENA_NEW(binding->arena, int64_t, state->count);
    if (!counts)
        return arena_fail(binding->arena, err);

    int64_t row_count = 0;
    for (size_t i = 0; i < state->count; i++) {
        counts[i] = text_token_vectors(state, i)->shape.dims[1];
        row_count += counts[i];
    }

    struct tensor *const *results = binding->results;
    if (results[PORT_TOKEN_COUNTS])
        *results[PORT_TOKEN_COUNTS] =
            tensor_dense(counts, DT_I64, &(struct shape){1, {(int64_t)state->count}});
    if (results[PORT_TOKEN_EMBEDDINGS])
        TRY(join(state, row_count, results[PORT_TOKEN_EMBEDDINGS], err));
    return ST_OK;
}

static const struct stage stages[] = {
    {.run = text_read_request},
    {text_tokenize_for_rows, .name = "tokenize"},
    {.is_graph = true},
    {.run = text_check_token_vectors},
    {.run = text_join_token_vectors},
    {0},
};

const struct text_form token_embedder_form = {
    TASK_FEATURE_EXTRACTION,
    stages,
    FORM_TAKES_PAIRS,
    FORM_OUTPUTS(token_ports),
};
