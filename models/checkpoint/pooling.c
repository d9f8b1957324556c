#include "models/checkpoint/pooling.h"

#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/architecture.h"

/* Each mode takes the tokens from `first` on. */

static const struct dim *length_of(const struct value *tokens)
{
    return dims_from_end(&tokens->shape, -2);
}

static struct value *as_float(struct graph *graph, const struct dim *size)
{
    return build_cast(graph, graph_size(graph, size), DT_F32);
}

static struct value *pool_first(struct graph *graph, struct value *tokens, const struct dim *first)
{
    (void)first;
    return token_at(graph, tokens, &dim_zero);
}

static struct value *pool_last(struct graph *graph, struct value *tokens, const struct dim *first)
{
    (void)first;
    return token_at(graph, tokens, dim_sub(graph->dims, length_of(tokens), &dim_one));
}

static struct value *pool_max(struct graph *graph, struct value *tokens, const struct dim *first)
{
    (void)first;
    return pool_tokens(graph, tokens, REDUCE_MAX);
}

static struct value *pool_mean(struct graph *graph, struct value *tokens, const struct dim *first)
{
    (void)first;
    return pool_tokens(graph, tokens, REDUCE_MEAN);
}

static struct value *pool_by_root(struct graph *graph, struct value *tokens,
                                  const struct dim *first)
{
    (void)first;
    struct value *root = build_unary(graph, FN_SQRT, as_float(graph, length_of(tokens)));
    return build_binary(graph, FN_DIV, pool_tokens(graph, tokens, REDUCE_SUM), root);
}

/* A token weighs as much as its position, counted from 1. */
static struct value *pool_weighted(struct graph *graph, struct value *tokens,
                                   const struct dim *first)
{
    struct value *start = as_float(graph, dim_add(graph->dims, first, &dim_one));
    struct value *weights =
        build_range(graph, start, graph_scalar(graph, DT_F32, 1), length_of(tokens));
    weights =
        build_reshape(graph, weights, &(struct dims){3, {&dim_one, length_of(tokens), &dim_one}});

    struct value *sum =
        pool_tokens(graph, build_binary(graph, FN_MUL, tokens, weights), REDUCE_SUM);
    return build_binary(graph, FN_DIV, sum, pool_tokens(graph, weights, REDUCE_SUM));
}

/* In the order in which the old flags join their results. */
static const struct pooling {
    const char *mode, *old_flag;
    const char *shown; /* by TEI */
    struct value *(*pool)(struct graph *graph, struct value *tokens, const struct dim *first);
} poolings[] = {
    {"cls", "pooling_mode_cls_token", "cls", pool_first},
    {"max", "pooling_mode_max_tokens", "max", pool_max},
    {"mean", "pooling_mode_mean_tokens", "mean", pool_mean},
    {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len", pool_by_root},
    {"weightedmean", "pooling_mode_weightedmean_tokens", "weighted_mean", pool_weighted},
    {"lasttoken", "pooling_mode_lasttoken", "last_token", pool_last},
};

static const struct pooling *find_pooling(const char *mode)
{
    for (size_t i = 0; mode && i < COUNT_OF(poolings); i++)
        if (strcmp(poolings[i].mode, mode) == 0)
            return &poolings[i];
    return NULL;
}

static void refuse_unknown_keys(const struct settings *config)
{
    const char *known[COUNT_OF(poolings) + 5] = {"pooling_mode", "include_prompt",
                                                 "embedding_dimension", "word_embedding_dimension"};
    for (size_t i = 0; i < COUNT_OF(poolings); i++)
        known[4 + i] = poolings[i].old_flag;
    settings_refuse_others(config, known);
}

/* Returns how many there are; 0 only after a failure. */
static size_t read_poolings(const struct settings *config, const struct pooling **chosen)
{
    refuse_unknown_keys(config);
    const json_t *modes = setting_json(config, "pooling_mode");
    size_t count = 0;
    if (!modes) {
        for (size_t i = 0; i < COUNT_OF(poolings); i++)
            if (setting_bool(config, poolings[i].old_flag, false))
                chosen[count++] = &poolings[i];
        if (count == 0)
            chosen[count++] = find_pooling("mean");
        return count;
    }

    size_t listed = json_is_array(modes) ? json_array_size(modes) : 1;
    for (; count < MIN(listed, COUNT_OF(poolings)); count++) {
        const json_t *mode = json_is_array(modes) ? json_array_get(modes, count) : modes;
        if (!(chosen[count] = find_pooling(json_string_value(mode))))
            break;
    }

    if (count > 0 && count == listed)
        return count;
    setting_refuse(config, "pooling_mode");
    return 0;
}

/* The first token after the prompt, which each request tells. One token always stays. */
static const struct dim *end_of_prompt(struct graph *graph, const struct dim *length)
{
    return token_count_input(graph, "prompt_tokens", dim_sub(graph->dims, length, &dim_one));
}

struct value *pooling_apply(const struct settings *config, struct value *hidden)
{
    struct graph *graph = config->graph;
    const struct pooling *chosen[COUNT_OF(poolings)];
    size_t count = read_poolings(config, chosen);
    if (count == 0)
        return &graph->dummy;

    const struct dim *length = length_of(hidden);
    const struct dim *first =
        setting_bool(config, "include_prompt", true) ? &dim_zero : end_of_prompt(graph, length);
    struct value *tokens =
        build_slice(graph, hidden, 1, first, dim_sub(graph->dims, length, first), 1);

    struct value *parts[COUNT_OF(poolings)];
    for (size_t i = 0; i < count; i++)
        parts[i] = chosen[i]->pool(graph, tokens, first);
    return build_concat(graph, parts, count, 1);
}

struct value *pooling_apply_mode(struct graph *graph, const char *mode, struct value *hidden)
{
    return find_pooling(mode)->pool(graph, hidden, &dim_zero);
}

bool pooling_is_only(const struct settings *config, const char *mode)
{
    const struct pooling *chosen[COUNT_OF(poolings)];
    return read_poolings(config, chosen) == 1 && chosen[0] == find_pooling(mode) &&
           setting_bool(config, "include_prompt", true);
}

const char *pooling_name(const struct settings *config)
{
    const struct pooling *chosen[COUNT_OF(poolings)];
    return read_poolings(config, chosen) > 0 ? chosen[0]->shown : "";
}

const char *pooling_mode_name(const char *mode)
{
    return find_pooling(mode)->shown;
}
