/* multi_vector.c: models of late interaction, such as ColBERT, which keep a vector for each token.
 *
 * Such a model also reranks. It embeds the query once, then the documents, and scores each by
 * MaxSim: the sum, over the query's vectors, of the largest dot product with one of the document's.
 */
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "models/stages/parameters.h"
#include "models/stages/text.h"

/* sentence-transformers' score for a document that has no vector left. */
#define EMPTY_DOCUMENT_SCORE (-1e9)

/* Of a dot product. So many sums apart fill the processor's vectors. */
#define LANES 16

/* Vectors */

static enum status add_text(struct text_state *state, const struct encoding *tokens,
                            struct error *err)
{
    const struct query_expansion *expansion = &state->parts->multi_vector.expansion;
    if (!text_is_query(state) || tokens->count >= expansion->length)
        return text_add_rows(state, tokens, 0, err);

    struct encoding expanded = {
        .count = expansion->length,
        .ids = ARENA_NEW(&state->scratch, int32_t, expansion->length),
        .type_ids = ARENA_NEW(&state->scratch, int32_t, expansion->length),
    };
    if (!expanded.ids || !expanded.type_ids)
        return arena_fail(&state->scratch, err);

    for (size_t i = 0; i < expanded.count; i++) {
        expanded.ids[i] = i < tokens->count ? tokens->ids[i] : expansion->id;
        expanded.type_ids[i] = i < tokens->count ? tokens->type_ids[i] : 0;
    }
    return text_add_rows(state, &expanded,
                         expansion->is_attended ? 0 : expanded.count - tokens->count, err);
}

static enum status tokenize(struct binding *binding, struct error *err)
{
    static const struct token_sink sink = {text_begin_rows, add_text};
    struct text_state *state = binding->state;
    if (text_is_query(state))
        state->max_tokens = state->parts->multi_vector.query_tokens;
    return text_tokenize_into(binding, &sink, err);
}

static void drop_rows(struct tensor *vectors, const struct encoding *tokens, const bool *skips)
{
    int64_t width = vectors->shape.dims[2], kept = 0;
    float *rows = vectors->data;
    for (int64_t i = 0; i < MIN(vectors->shape.dims[1], (int64_t)tokens->count); i++)
        if (!skips[tokens->ids[i]])
            memmove(rows + kept++ * width, rows + i * width, (size_t)width * sizeof *rows);
    *vectors = tensor_dense(rows, DT_F32, &(struct shape){3, {1, kept, width}});
}

static enum status drop_skipped_tokens(struct binding *binding, struct error *err)
{
    (void)err;
    const struct text_state *state = binding->state;
    const struct multi_vector_parts *parts = &state->parts->multi_vector;
    const bool *skips = text_is_query(state) ? parts->skips_in_queries : parts->skips_in_documents;
    TRY(stage_may_spend(binding, (double)state->row_bytes * COPY_BYTE_NS));

    for (size_t i = 0; skips && i < state->count; i++)
        drop_rows(text_token_vectors(state, i), &state->rows[i].tokens, skips);
    return ST_OK;
}

/* Reranking */

/* The model has a prompt for each task. */
static enum status turn_to_query(struct binding *binding, struct error *err)
{
    struct text_state *state = binding->state;
    const char *prompt_name = state->task = "query";
    TRY(parameter_string(binding->request, "prompt_name", &prompt_name, err));

    state->prompt = text_find_prompt(state->info, prompt_name)->text;
    state->second_texts = NULL;
    state->count = 1;
    return ST_OK;
}

/* A request's own limit counts only the document's tokens, and not those that frame it. With a
 * template, text_apply_template() sees to that. */
static enum status limit_documents(struct text_state *state, struct error *err)
{
    struct encoding frame;
    struct encode_request request = {state->prompt, .add_special_tokens = true,
                                     .lowercase = state->lowercases};
    TRY(tokenizer_encode(state->tokenizer, &request, state->binding->arena, &frame, err));
    state->max_tokens = MIN(state->max_tokens, frame.count + (size_t)state->max_pair_tokens);
    return ST_OK;
}

static enum status turn_to_documents(struct binding *binding, struct error *err)
{
    struct text_state *state = binding->state;
    const struct tensor *documents = &binding->inputs[INPUT_PAIR];
    state->query_vectors = text_token_vectors(state, 0);
    state->task = "document";
    state->prompt = text_find_prompt(state->info, state->task)->text;
    state->texts = documents->data;
    state->count = (size_t)documents->shape.dims[0];
    state->max_tokens = state->info->max_tokens;
    state->suffix = NULL;
    return state->max_pair_tokens > 0 && !state->uses_template ? limit_documents(state, err)
                                                               : ST_OK;
}

static float dot(const float *a, const float *b, int64_t count)
{
    float sums[LANES] = {0};
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += a[at + lane] * b[at + lane];

    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    for (; at < count; at++)
        sum += a[at] * b[at];
    return sum;
}

static double max_sim(const struct tensor *query, const struct tensor *document)
{
    const float *queries = query->data, *documents = document->data;
    int64_t width = query->shape.dims[2];
    if (document->shape.dims[1] == 0)
        return EMPTY_DOCUMENT_SCORE;

    double sum = 0;
    for (int64_t q = 0; q < query->shape.dims[1]; q++) {
        float best = -INFINITY;
        for (int64_t d = 0; d < document->shape.dims[1]; d++) {
            float similarity = dot(queries + q * width, documents + d * width, width);
            best = MAX(best, similarity);
        }
        sum += best;
    }
    return sum;
}

static enum status score_documents(struct binding *binding, struct error *err)
{
    struct text_state *state = binding->state;
    struct tensor *output = &binding->outputs[0].tensor;
    TRY(stage_may_spend(binding, UNBOUNDED_NS));
    if (state->next == 0) {
        *output = tensor_dense(NULL, DT_F32, &(struct shape){2, {(int64_t)state->count, 1}});
        if (!(output->data = arena_alloc(binding->arena, output->size_bytes)))
            return arena_fail(binding->arena, err);
    }

    const struct tensor *query = state->query_vectors;
    double divisor = state->parts->multi_vector.averages ? (double)MAX(query->shape.dims[1], 1) : 1;
    float *scores = output->data;
    uint64_t end_ns = clock_now_ns() + STAGE_SLICE_NS;
    do
        scores[state->next] =
            (float)(max_sim(query, text_token_vectors(state, state->next)) / divisor);
    while (++state->next < state->count && clock_now_ns() < end_ns);

    binding->repeats = state->next < state->count;
    return ST_OK;
}

/* The forms */

/* clang-format off */
#define EMBEDDING_STAGES \
    {tokenize, .name = "tokenize"}, {.is_graph = true}, {.run = text_check_token_vectors}, {.run = drop_skipped_tokens}

static const struct stage embedding_stages[] = {
    {.run = text_read_request},
    EMBEDDING_STAGES,
    {.run = text_join_token_vectors},
    {0},
};

static const struct stage reranking_stages[] = {
    {.run = text_read_request},
    {.run = turn_to_query},
    EMBEDDING_STAGES,
    {.run = turn_to_documents},
    EMBEDDING_STAGES,
    {score_documents, .name = "score"},
    {0},
};
/* clang-format on */

static const struct port pairs[TEXT_INPUT_COUNT] = {
    [INPUT_TEXT] = {"text", DT_BYTES, {1, {-1}}, false},
    [INPUT_PAIR] = {"text_pair", DT_BYTES, {1, {-1}}, false},
};
static const struct port scores[] = {{"scores", DT_F32, {2, {-1, 1}}, false}};

static const struct text_form reranker_form = {
    TASK_TEXT_RANKING,    reranking_stages, .inputs = pairs, .input_count = COUNT_OF(pairs),
    FORM_OUTPUTS(scores),
};

const struct text_form multi_vector_form = {
    TASK_FEATURE_EXTRACTION,
    embedding_stages,
    FORM_TAKES_TEXTS,
    FORM_OUTPUTS(token_ports),
    .token_embedder = &multi_vector_form,
    .reranker = &reranker_form,
};
