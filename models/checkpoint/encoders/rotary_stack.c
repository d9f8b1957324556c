#include "models/checkpoint/encoders/rotary_stack.h"

#define CURRENT_LAYERS "layers."

static const struct rotary_names current_names = {
    .embedding_norm = "embeddings.LayerNorm",
    .attention_output = "self_attn.o_proj",
    .attention_norm = "post_attention_layernorm",
    .up = "mlp.up_proj",
    .gate = "mlp.gate_proj",
    .down = "mlp.down_proj",
    .output_norm = "post_mlp_layernorm",
};

struct rope read_config_rope(const struct settings *config, double theta, double positions,
                             int64_t head_size)
{
    bool is_older = setting_has_content(config, "rope_scaling");
    struct settings parameters =
        settings_child(config, is_older ? "rope_scaling" : "rope_parameters");
    setting_require_real(&parameters, "partial_rotary_factor", 1);
    setting_require_real(config, "partial_rotary_factor", 1);

    struct rope rope =
        rope_read(parameters, setting_real(config, "rope_theta", theta), positions, head_size);
    rope.trained_positions =
        setting_real(config, "original_max_position_embeddings", rope.trained_positions);
    return rope;
}

static struct value *attention_block(struct network *network, const struct rotary_stack *stack,
                                     const struct rotary_names *names, struct value *x,
                                     struct rotation rotation)
{
    static const char *const projections[] = {"self_attn.q_proj", "self_attn.k_proj",
                                              "self_attn.v_proj"};
    struct graph *graph = network->graph;
    struct value *all = names->qkv ? layer_dense(network, x, names->qkv, stack->has_biases) : NULL;
    struct value *qkv[3];
    for (int i = 0; i < 3; i++) {
        qkv[i] = all ? part_of(graph, all, i, 3)
                     : layer_dense(network, x, projections[i], stack->has_biases);
        qkv[i] = as_heads(network, qkv[i], stack->heads);
    }

    const struct dim *size = dims_from_end(&qkv[0]->shape, -1);
    graph_require(graph, dim_constant(graph->dims, size->low == stack->rope.size), qkv[0], NULL,
                  "its heads must have the size that config.json gives them");
    for (int i = 0; i < 2; i++)
        qkv[i] = rotate(graph, qkv[i], rotation);

    struct value *y = attend(network, qkv, NULL, ATTENTION_OVER_ALL);
    return layer_dense(network, y, names->attention_output, stack->has_biases);
}

static struct value *gated_block(struct network *network, const struct rotary_stack *stack,
                                 const struct rotary_names *names, struct value *x)
{
    struct graph *graph = network->graph;
    struct value *up = layer_dense(network, x, names->up, NO_BIAS);
    struct value *gate =
        names->gate ? layer_dense(network, x, names->gate, NO_BIAS) : part_of(graph, up, 1, 2);
    if (!names->gate)
        up = part_of(graph, up, 0, 2);

    gate = layer_activation(network, gate, "hidden_act", stack->usual_activation);
    return layer_dense(network, build_binary(graph, FN_MUL, gate, up), names->down,
                       stack->has_biases);
}

struct value *run_rotary_stack(struct network *network, const struct rotary_stack *stack)
{
    setting_forbid(network->config, "is_causal");
    struct rotation rotation = rotation_of_text(network, &stack->rope);

    enter_encoder(network, CURRENT_LAYERS "0.");
    bool is_current = has_weight(network, current_names.down, "weight");
    const struct rotary_names *names = is_current ? &current_names : stack->first_names;
    const char *layers = is_current ? CURRENT_LAYERS : network->architecture->layers;

    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    x = add_token_types(network, x, stack->token_types);
    enter_encoder(network, "");
    x = layer_norm(network, x, names->embedding_norm, WITH_BIAS, stack->epsilon);

    for (int i = 0; i < stack->layers && graph_is_ok(network->graph); i++) {
        enter_encoder(network, graph_text(network->graph, "%s%d.", layers, i));
        x = sum_of(network, attention_block(network, stack, names, x, rotation), x);
        x = layer_norm(network, x, names->attention_norm, WITH_BIAS, stack->epsilon);
        x = sum_of(network, gated_block(network, stack, names, x), x);
        x = layer_norm(network, x, names->output_norm, WITH_BIAS, stack->epsilon);
    }
    return x;
}
