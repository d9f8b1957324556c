/* mlp.c: a decoder's feed-forward block: plain, gated, or a mixture of gated experts. */
#include "base/macros.h"
#include "models/checkpoint/decoder/layers.h"

/* The ways in which files name a layer's experts. */
static const struct expert_names {
    const char *probe; /* a tensor that only this way has */
    const char *router;
    const char *prefix; /* before each expert's number; NULL if they are stacked */
    const char *gate, *up, *gate_up, *down;
} expert_namings[] = {
    {"mlp.experts.0.down_proj.weight", "mlp.gate", "mlp.experts.", "gate_proj", "up_proj", NULL,
     "down_proj"},
    {"block_sparse_moe.gate.weight", "block_sparse_moe.gate", "block_sparse_moe.experts.", "w1",
     "w3", NULL, "w2"},
    {"mlp.experts.down_proj", "mlp.gate", NULL, NULL, NULL, "mlp.experts.gate_up_proj",
     "mlp.experts.down_proj"},
    {NULL, "ffn_gate_inp", NULL, "ffn_gate_exps", "ffn_up_exps", NULL, "ffn_down_exps"},
};

/* The last is GGUF's. With no match, the first will name what is missing. */
static const struct expert_names *find_naming(const struct network *network)
{
    if (network->weights->gguf)
        return &expert_namings[COUNT_OF(expert_namings) - 1];

    for (const struct expert_names *names = expert_namings; names->probe; names++)
        if (weights_has(network->weights,
                        graph_text(network->graph, "%s%s", network->prefix, names->probe)))
            return names;
    return expert_namings;
}

static struct value *activate(struct network *network, const struct decoder_spec *spec,
                              struct value *x)
{
    return layer_activation(network, x, spec->activation_key, spec->usual_activation);
}

/* The set has the gate and the up projection. */
static struct value *gated(struct network *network, const struct decoder_spec *spec,
                           const struct projection_set *set, struct value *x)
{
    struct value *both[2];
    project(network, set, x, both);
    return build_binary(network->graph, FN_MUL, activate(network, spec, both[0]), both[1]);
}

static struct value *dense_mlp(struct network *network, const struct decoder_spec *spec,
                               struct value *x)
{
    const struct tensor_names *names = spec->names;
    int64_t inner_width = spec->size.inner_width;
    struct projection_set set = {
        .at = {{spec->is_gpt2 ? names->up : names->gate, inner_width}, {names->up, inner_width}},
        .count = 2,
        .fused = names->gate_up,
        .has_bias = spec->has_mlp_bias,
        .is_transposed = names->is_transposed,
    };
    struct value *y = spec->is_gpt2 ? activate(network, spec, project_one(network, set, x))
                                    : gated(network, spec, &set, x);

    set.at[0] = (struct projection){names->down, spec->size.width};
    return project_one(network, set, y);
}

/* Experts */

/* Each token's choices [1,S,T], and the share that each has in its result. */
struct expert_routing {
    struct value *choices, *shares;
};

/* Rounding the router could change a choice, and would save next to nothing. */
static struct expert_routing route_tokens(struct network *network,
                                          const struct decoder_experts *experts, const char *name,
                                          struct value *x)
{
    struct graph *graph = network->graph;
    struct projection_set router = {.at = {{name, experts->count}}, .keeps_type = true};
    struct value *all = build_softmax(graph, project_one(network, router, x), 2);
    struct value *choices = build_top_k(graph, all, dim_constant(graph->dims, experts->used),
                                        (struct top_k_attrs){.axis = 2, .picks_largest = true});

    struct value *shares = build_gather(graph, &op_gather_elements, all, choices, 2);
    if (experts->renormalizes)
        shares =
            build_binary(graph, FN_DIV, shares,
                         build_reduce(graph, shares, (struct reduce_attrs){REDUCE_SUM, 1U << 2}));
    return (struct expert_routing){choices, shares};
}

static struct value *mixture(struct network *network, const struct decoder_spec *spec,
                             struct value *x)
{
    struct graph *graph = network->graph;
    const struct decoder_experts *experts = &spec->experts;
    const struct expert_names *names = find_naming(network);
    struct expert_routing routing = route_tokens(network, experts, names->router, x);

    const struct dim *rows = dims_from_end(&x->shape, -2);
    struct dims for_all = {4, {&dim_one, rows, &dim_one, dims_from_end(&x->shape, -1)}};
    struct dims for_each = {4,
                            {&dim_one, rows, dim_constant(graph->dims, experts->used), &dim_one}};
    struct projection_set set = {
        .at = {{names->gate, experts->inner_width}, {names->up, experts->inner_width}},
        .count = 2,
        .fused = names->gate_up,
        .choices = routing.choices,
        .expert_count = experts->count,
        .expert_prefix = names->prefix,
    };
    struct value *y = gated(network, spec, &set, build_reshape(graph, x, &for_all));

    set.at[0] = (struct projection){names->down, spec->size.width};
    y = build_binary(graph, FN_MUL, project_one(network, set, y),
                     build_reshape(graph, routing.shares, &for_each));
    y = build_reduce(graph, y, (struct reduce_attrs){REDUCE_SUM, 1U << 2});
    return build_reshape(graph, y, &x->shape);
}

struct value *decoder_mlp(struct network *network, const struct decoder_spec *spec,
                          const struct decoder_layer *layer, struct value *x)
{
    return layer->has_experts ? mixture(network, spec, x) : dense_mlp(network, spec, x);
}
