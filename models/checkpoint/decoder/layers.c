/* layers.c: each layer adds attention and then a feed-forward block to its input, with a norm
 * before each. */
#include "models/checkpoint/decoder/layers.h"

#include "graph/ops/paged.h"
#include "graph/ops/rms_norm.h"
#include "models/generation/decoder.h"

struct layer_builder {
    struct network *network;
    struct graph *graph;
    const struct decoder_spec *spec;
    struct value *const *inputs;          /* NULL for a whole text */
    struct value *cache;                  /* as the layers so far have left it */
    struct rotation rotations[ROPE_NONE]; /* each is made when a layer first needs it */
};

static struct value *normalize(const struct layer_builder *builder, struct value *x,
                               const char *name)
{
    struct network *network = builder->network;
    struct graph *graph = builder->graph;
    const struct decoder_spec *spec = builder->spec;
    if (spec->is_gpt2)
        return layer_norm(network, x, name, WITH_BIAS, spec->epsilon);

    struct value *scale = load_vector(network, name, "weight", dims_from_end(&x->shape, -1)->low);
    if (spec->norm_offset != 0)
        scale = sum_of(network, scale, graph_scalar(graph, DT_F32, spec->norm_offset));
    return build_rms_norm(graph, x, scale, spec->epsilon);
}

/* Attention */

static struct rotation rotation_for(struct layer_builder *builder, enum rope_kind kind)
{
    const struct rope *rope = &builder->spec->ropes[kind];
    struct value *const *inputs = builder->inputs;
    struct rotation *rotation = &builder->rotations[kind];
    if (!rotation->cosines)
        *rotation = inputs ? rotation_create(builder->graph, rope, inputs[DECODER_POSITIONS],
                                             inputs[DECODER_IS_LONG])
                           : rotation_of_text(builder->network, rope);
    return *rotation;
}

/* Q, K and V as [1,S,heads,D]. */
static void project_heads(const struct layer_builder *builder, struct value *x, struct value **qkv)
{
    struct network *network = builder->network;
    const struct tensor_names *names = builder->spec->names;
    const struct decoder_sizes *size = &builder->spec->size;
    int64_t key_width = size->key_heads * size->head_size;
    bool is_fused = !names->q || (names->qkv && has_weight(network, names->qkv, "weight"));
    struct projection_set set = {
        .at = {{names->q, size->heads * size->head_size},
               {names->k, key_width},
               {names->v, key_width}},
        .count = 3,
        .fused = is_fused ? names->qkv : NULL,
        .has_bias = builder->spec->has_qkv_bias,
        .is_transposed = names->is_transposed,
    };
    project(network, &set, x, qkv);

    struct dim_table *dims = builder->graph->dims;
    for (int i = 0; i < 3; i++) {
        struct dims shape = {4,
                             {&dim_one, network->length,
                              dim_constant(dims, i == 0 ? size->heads : size->key_heads),
                              dim_constant(dims, size->head_size)}};
        qkv[i] = build_reshape(builder->graph, qkv[i], &shape);
    }
}

/* A causal window counts the token itself, and one that looks both ways does not. */
static struct attention_attrs attrs_of(const struct decoder_spec *spec,
                                       const struct decoder_layer *layer)
{
    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    int64_t window = layer->window;
    attrs.scale = layer->attention_scale;
    if (spec->is_causal) {
        attrs.causal = CAUSAL_TOP_LEFT;
        attrs.window_left = window - 1;
    } else if (window > 0) {
        attrs.window_left = attrs.window_right = window;
    }
    return attrs;
}

static struct value *attend_cached(struct layer_builder *builder, struct value *const *qkv,
                                   int64_t index)
{
    struct graph *graph = builder->graph;
    struct value *const *inputs = builder->inputs;
    const struct decoder_layer *layer = &builder->spec->layers[index];
    builder->cache =
        build_cache_write(graph, builder->cache, qkv[1], qkv[2], inputs[DECODER_SLOTS], index);

    struct paged_attrs attrs = {layer->attention_scale, layer->window, index};
    struct value *y = build_paged_attention(graph, qkv[0], builder->cache, inputs[DECODER_PAGES],
                                            inputs[DECODER_POSITIONS], NULL, attrs);

    const struct decoder_sizes *size = &builder->spec->size;
    const struct dim *width = dim_constant(graph->dims, size->heads * size->head_size);
    return build_reshape(graph, y, &(struct dims){3, {&dim_one, builder->network->length, width}});
}

/* All heads side by side, before their output projection. */
static struct value *attention(struct layer_builder *builder, struct value *x, int64_t index)
{
    struct graph *graph = builder->graph;
    const struct decoder_spec *spec = builder->spec;
    const struct decoder_layer *layer = &spec->layers[index];
    struct value *qkv[3];
    project_heads(builder, x, qkv);

    if (spec->norms_heads) {
        qkv[0] = normalize(builder, qkv[0], spec->names->q_norm);
        qkv[1] = normalize(builder, qkv[1], spec->names->k_norm);
    }

    bool turns = layer->rope != ROPE_NONE;
    struct rotation rotation = turns ? rotation_for(builder, layer->rope) : (struct rotation){0};
    graph->scope = graph_text(graph, "%sattention", builder->network->prefix);
    for (int i = 0; i < 2 && turns; i++)
        qkv[i] = rotate(graph, qkv[i], rotation);

    if (builder->inputs)
        return attend_cached(builder, qkv, index);
    return attend(builder->network, qkv, NULL, attrs_of(spec, layer));
}

/* Layers */

static struct value *add_result(const struct layer_builder *builder, struct value *x,
                                struct value *result, const char *norm)
{
    if (norm)
        result = normalize(builder, result, norm);
    return sum_of(builder->network, x,
                  scaled_by(builder->graph, result, builder->spec->residual_scale));
}

static struct value *pick_rows(const struct layer_builder *builder, struct value *x)
{
    return build_gather(builder->graph, &op_gather, x, builder->inputs[DECODER_ROWS], 1);
}

static struct value *run_layer(struct layer_builder *builder, struct value *x, int64_t index)
{
    struct network *network = builder->network;
    const struct decoder_spec *spec = builder->spec;
    const struct tensor_names *names = spec->names;
    enter_encoder(network, graph_text(builder->graph, "%s%d.", names->layers, (int)index));
    struct value *y = attention(builder, normalize(builder, x, names->attention_norm), index);

    /* From here on no token looks at another, so only those that get logits go on. */
    if (builder->inputs && index == spec->size.layers - 1) {
        x = pick_rows(builder, x);
        y = pick_rows(builder, y);
    }

    struct projection_set output = {
        .at = {{names->attention_output, spec->size.width}},
        .has_bias = spec->has_output_bias,
        .is_transposed = names->is_transposed,
    };
    x = add_result(builder, x, project_one(network, output, y), names->attention_result_norm);

    y = decoder_mlp(network, spec, &spec->layers[index], normalize(builder, x, names->mlp_norm));
    return add_result(builder, x, y, names->mlp_result_norm);
}

struct value *decoder_run(struct network *network, const struct decoder_spec *spec,
                          struct value *embeddings, struct value *const *inputs)
{
    struct layer_builder builder = {network, network->graph, spec, inputs,
                                    .cache = inputs ? inputs[DECODER_CACHE] : NULL};
    struct value *x = scaled_by(network->graph, embeddings, spec->embedding_scale);
    for (int64_t i = 0; i < spec->size.layers && graph_is_ok(network->graph); i++)
        x = run_layer(&builder, x, i);

    enter_encoder(network, "");
    return normalize(&builder, x, spec->names->final_norm);
}
