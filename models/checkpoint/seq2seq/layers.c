/* layers.c: each layer adds attention and then a feed-forward block to its input. Between them, a
 * decoder's layer adds attention to the source. */
#include "models/checkpoint/seq2seq/layers.h"

#include <math.h>

#include "graph/ops/paged.h"
#include "graph/ops/rms_norm.h"
#include "models/checkpoint/decoder/projections.h"
#include "models/generation/decoder.h"

#define CONV_TAPS 3

struct stack_builder {
    struct network *network;
    const struct seq2seq_spec *spec;
    const struct stack_spec *stack;

    /* A decoder has one of these two. */
    struct value *const *inputs;
    struct value *source;

    struct value *cache; /* as the layers so far have left it */
    struct value *bias;  /* for distances, or NULL */
    int64_t layer;
};

static void enter_own_layer(const struct stack_builder *builder)
{
    struct network *network = builder->network;
    const struct stack_names *names = &builder->stack->names;
    enter_encoder(network, graph_text(network->graph, "%s%s%d.", names->stack, names->layers,
                                      (int)builder->layer));
}

static struct value *normalize(const struct stack_builder *builder, struct value *x,
                               const char *name)
{
    struct network *network = builder->network;
    const struct seq2seq_spec *spec = builder->spec;
    if (!name)
        return x;
    if (!spec->is_t5)
        return layer_norm(network, x, name, WITH_BIAS, spec->epsilon);

    struct value *scale = load_vector(network, name, "weight", builder->stack->size.width);
    return build_rms_norm(network->graph, x, scale, spec->epsilon);
}

/* Projects x to that width by each of the names, up to a NULL. */
static void project_by(const struct stack_builder *builder, struct value *x, int64_t width,
                       const char *const *names, struct value **results)
{
    struct projection_set set = {.has_bias = !builder->spec->is_t5};
    for (; *names; names++)
        set.at[set.count++] = (struct projection){*names, width};
    project(builder->network, &set, x, results);
}

/* Blocks */

static struct value *block_input(const struct stack_builder *builder, struct value *x,
                                 const char *norm)
{
    return builder->spec->norms_first ? normalize(builder, x, norm) : x;
}

/* Adds y's last projection to x. */
static struct value *end_block(const struct stack_builder *builder, struct value *x,
                               struct value *y, const char *projection, const char *norm)
{
    project_by(builder, y, builder->stack->size.width, (const char *[]){projection, NULL}, &y);
    x = sum_of(builder->network, y, x);
    return builder->spec->norms_first ? x : normalize(builder, x, norm);
}

static struct value *feed_forward(const struct stack_builder *builder, struct value *x)
{
    struct network *network = builder->network;
    const struct seq2seq_spec *spec = builder->spec;
    const struct stack_names *names = &builder->stack->names;
    struct value *up[2];
    project_by(builder, block_input(builder, x, names->mlp_norm), builder->stack->size.inner_width,
               (const char *[]){names->up, names->gate, NULL}, up);

    struct value *y = layer_activation(network, names->gate ? up[1] : up[0], spec->activation_key,
                                       spec->usual_activation);
    if (names->gate)
        y = build_binary(network->graph, FN_MUL, y, up[0]);
    return end_block(builder, x, y, names->down, names->mlp_norm);
}

/* Attention */

/* As project_by(), to [1,rows,heads,D]. */
static void project_heads(const struct stack_builder *builder, struct value *x,
                          const char *const *names, struct value **results)
{
    struct graph *graph = builder->network->graph;
    const struct decoder_sizes *size = &builder->stack->size;
    project_by(builder, x, size->heads * size->head_size, names, results);

    struct dims shape = {4,
                         {&dim_one, dims_from_end(&x->shape, -2),
                          dim_constant(graph->dims, size->heads),
                          dim_constant(graph->dims, size->head_size)}};
    for (size_t i = 0; names[i]; i++)
        results[i] = build_reshape(graph, results[i], &shape);
}

static double score_scale(const struct stack_builder *builder)
{
    return builder->spec->is_t5 ? 1 : 1 / sqrt((double)builder->stack->size.head_size);
}

static struct value *attend_whole(const struct stack_builder *builder, struct value *const *qkv,
                                  struct value *bias, enum causal causal)
{
    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    attrs.scale = score_scale(builder);
    attrs.causal = causal;
    return attend(builder->network, qkv, bias, attrs);
}

static struct value *attend_cached(const struct stack_builder *builder, struct value *q,
                                   enum decoder_input pages, enum decoder_input positions,
                                   struct value *bias)
{
    struct graph *graph = builder->network->graph;
    struct paged_attrs attrs = {score_scale(builder), .layer = builder->layer};
    struct value *y = build_paged_attention(graph, q, builder->cache, builder->inputs[pages],
                                            builder->inputs[positions], bias, attrs);

    const struct decoder_sizes *size = &builder->stack->size;
    const struct dim *width = dim_constant(graph->dims, size->heads * size->head_size);
    return build_reshape(graph, y, &(struct dims){3, {&dim_one, builder->network->length, width}});
}

static struct value *attend_to_self(struct stack_builder *builder, struct value *x)
{
    const struct attention_names *names = &builder->stack->names.self;
    struct value *qkv[3], *y;
    project_heads(builder, block_input(builder, x, names->norm),
                  (const char *[]){names->q, names->k, names->v, NULL}, qkv);

    if (builder->inputs) {
        builder->cache = build_cache_write(builder->network->graph, builder->cache, qkv[1], qkv[2],
                                           builder->inputs[DECODER_SLOTS], builder->layer);
        y = attend_cached(builder, qkv[0], DECODER_PAGES, DECODER_POSITIONS, builder->bias);
    } else {
        y = attend_whole(builder, qkv, builder->bias,
                         builder->source ? CAUSAL_TOP_LEFT : CAUSAL_NONE);
    }
    return end_block(builder, x, y, names->output, names->norm);
}

/* To its keys and values. */
static void project_source(const struct stack_builder *builder, struct value **results)
{
    const struct attention_names *names = &builder->stack->names.cross;
    project_heads(builder, builder->source, (const char *[]){names->k, names->v, NULL}, results);
}

static struct value *attend_to_source(const struct stack_builder *builder, struct value *x)
{
    const struct attention_names *names = &builder->stack->names.cross;
    struct value *qkv[3], *y;
    project_heads(builder, block_input(builder, x, names->norm), (const char *[]){names->q, NULL},
                  qkv);

    if (builder->inputs) {
        y = attend_cached(builder, qkv[0], DECODER_SOURCE_PAGES, DECODER_SOURCE_ENDS, NULL);
    } else {
        project_source(builder, qkv + 1);
        y = attend_whole(builder, qkv, NULL, CAUSAL_NONE);
    }
    return end_block(builder, x, y, names->output, names->norm);
}

/* Stacks */

static struct value *add_positions(const struct stack_builder *builder, struct value *x)
{
    struct network *network = builder->network;
    struct graph *graph = network->graph;
    const struct stack_spec *stack = builder->stack;
    int64_t first = builder->spec->reserved_positions;
    struct shape shape = {2, {first + stack->size.positions, stack->size.width}};
    if (!weights_take(network->weights, graph,
                      graph_text(graph, "%s%s.weight", network->prefix, stack->names.positions),
                      &shape, &(struct stored_tensor){0}))
        return x;

    const struct dim *count =
        builder->inputs ? dim_constant(graph->dims, stack->size.positions) : network->length;
    struct value *rows = build_slice(graph, load_weight(network, stack->names.positions, "weight"),
                                     0, dim_constant(graph->dims, first), count, 1);
    if (builder->inputs)
        rows = build_gather(graph, &op_gather, rows, builder->inputs[DECODER_POSITIONS], 0);
    return sum_of(network, x, rows);
}

static struct value *run_stack(struct stack_builder builder, struct value *x)
{
    struct network *network = builder.network;
    const struct stack_names *names = &builder.stack->names;
    enter_encoder(network, names->stack);
    if (names->positions)
        x = add_positions(&builder, x);
    else
        builder.bias = (builder.inputs ? past_distance_bias : distance_bias)(
            network, names->distances, builder.spec->buckets);
    x = normalize(&builder, x, names->embedding_norm);

    int64_t layers = builder.stack->size.layers;
    for (; builder.layer < layers && graph_is_ok(network->graph); builder.layer++) {
        enter_own_layer(&builder);
        x = attend_to_self(&builder, x);
        if (builder.inputs || builder.source)
            x = attend_to_source(&builder, x);

        /* From here on no token looks at another, so only those that get logits go on. */
        if (builder.inputs && builder.layer == layers - 1)
            x = build_gather(network->graph, &op_gather, x, builder.inputs[DECODER_ROWS], 1);
        x = feed_forward(&builder, x);
    }

    enter_encoder(network, names->stack);
    return normalize(&builder, x, names->final_norm);
}

struct value *seq2seq_encode(struct network *network, const struct seq2seq_spec *spec,
                             struct value *embeddings)
{
    return run_stack((struct stack_builder){network, spec, .stack = &spec->encoder}, embeddings);
}

struct value *seq2seq_decode(struct network *network, const struct seq2seq_spec *spec,
                             struct value *embeddings, struct value *const *inputs)
{
    struct stack_builder builder = {network, spec, &spec->decoder, inputs,
                                    .cache = inputs[DECODER_CACHE]};
    return run_stack(builder, embeddings);
}

struct value *seq2seq_decode_text(struct network *network, const struct seq2seq_spec *spec,
                                  struct value *embeddings, struct value *source)
{
    return run_stack((struct stack_builder){network, spec, &spec->decoder, .source = source},
                     embeddings);
}

void seq2seq_store_source(struct network *network, const struct seq2seq_spec *spec,
                          struct value *source, struct value *const *inputs)
{
    struct graph *graph = network->graph;
    struct stack_builder builder = {network, spec, &spec->decoder, .cache = inputs[ENCODER_CACHE]};
    builder.source = build_gather(graph, &op_gather, source, inputs[ENCODER_ROWS], 1);

    for (; builder.layer < spec->decoder.size.layers && graph_is_ok(graph); builder.layer++) {
        struct value *both[2];
        enter_own_layer(&builder);
        project_source(&builder, both);
        builder.cache = build_cache_write(graph, builder.cache, both[0], both[1],
                                          inputs[ENCODER_SLOTS], builder.layer);
    }
}

/* Embeddings */

struct value *seq2seq_embed(struct network *network, const struct seq2seq_spec *spec,
                            const char *table, struct value *ids)
{
    const struct decoder_sizes *size = &spec->decoder.size;
    enter_head(network);
    struct value *x =
        look_up(network, (struct projection){table, size->vocabulary}, size->width, ids);
    return scaled_by(network->graph, x, spec->embedding_scale);
}

static struct value *convolve(struct network *network, struct value *x, const char *name,
                              int64_t width, int32_t stride)
{
    struct graph *graph = network->graph;
    struct shape shape = {3, {width, dims_from_end(&x->shape, -1)->low, CONV_TAPS}};
    if (!weights_take(network->weights, graph,
                      graph_text(graph, "%s%s.weight", network->prefix, name), &shape,
                      &(struct stored_tensor){0}))
        return x;

    struct conv_attrs attrs = {.window.axes = {{CONV_TAPS, stride, 1, 1, 1}}, .groups = 1};
    struct value *weight = build_swap_axes(graph, load_weight(network, name, "weight"), 0, 2);
    struct value *bias = load_vector(network, name, "bias", width);
    return build_unary(graph, FN_GELU, build_conv(graph, &op_conv, x, weight, bias, NULL, &attrs));
}

struct value *seq2seq_embed_features(struct network *network, const struct seq2seq_spec *spec,
                                     struct value *features)
{
    int64_t width = spec->encoder.size.width;
    enter_encoder(network, spec->encoder.names.stack);
    struct value *x = convolve(network, features, "conv1", width, 1);
    return convolve(network, x, "conv2", width, FRAMES_PER_POSITION);
}
