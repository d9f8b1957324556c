/* mpnet.c: MPNet, which is RoBERTa with a bias for the distance between query and key. */
#include <math.h>

#include "base/macros.h"
#include "models/checkpoint/architecture.h"

/* transformers fixes all of these, whatever the config says. */
#define PADDING_ID 1
#define BUCKETS 32
#define EXACT_DISTANCES 8
#define FARTHEST_DISTANCE 128

static const struct post_norm_stack stack = {
    .projections = {"attention.attn.q", "attention.attn.k", "attention.attn.v"},
    .attention_output = "attention.attn.o",
    .attention_norm = "attention.LayerNorm",
    .up = "intermediate.dense",
    .down = "output.dense",
    .output_norm = "output.LayerNorm",
    .activation_key = "hidden_act",
    .epsilon_key = "layer_norm_eps",
};

/* Half of the buckets are for keys after the query. Far ones share buckets, on a log scale. */
static int64_t bucket_of(int64_t key_minus_query)
{
    int64_t distance = llabs(key_minus_query);
    if (distance > EXACT_DISTANCES) {
        double share = log2((double)distance / EXACT_DISTANCES) /
                       log2((double)FARTHEST_DISTANCE / EXACT_DISTANCES);
        distance = MIN(EXACT_DISTANCES + (int64_t)(share * EXACT_DISTANCES), BUCKETS / 2 - 1);
    }
    return distance + (key_minus_query > 0 ? BUCKETS / 2 : 0);
}

/* The bias [heads,S,S] depends only on key - query, so it is a view of one row for each head, read
 * forwards along the keys and backwards along the queries. No request computes it. */
static struct value *distance_bias(struct network *network)
{
    struct graph *graph = network->graph;
    struct dim_table *dims = graph->dims;

    enter_encoder(network, "encoder.");
    struct value *table = load_weight(network, "relative_attention_bias", "weight");
    bool fits = table->shape.rank == 2 && table->shape.at[0]->low >= BUCKETS;
    graph_require(graph, dim_constant(dims, fits), table, NULL, "it needs a row for each bucket");
    if (!graph_is_ok(graph))
        return &graph->dummy;

    const float *by_bucket = value_tensor(table).data;
    int64_t heads = table->shape.at[1]->low;
    int64_t longest = network->length->high;
    int64_t row = 2 * longest - 1;

    struct blob *blob = blob_create((size_t)(heads * row) * sizeof(float));
    if (!blob)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    for (int64_t i = 0; i < heads * row; i++)
        ((float *)blob->data)[i] = by_bucket[bucket_of(i % row - (longest - 1)) * heads + i / row];

    struct view view = {
        .shape = dims_from_shape(dims, &(struct shape){3, {heads, longest, longest}}),
        .strides = {dim_constant(dims, row), dim_constant(dims, -1), &dim_one},
        .offset = dim_constant(dims, longest - 1),
    };
    struct value *bias = graph_constant_view(graph, DT_F32, &view, blob);
    blob_release(&blob);

    for (int axis = 1; axis <= 2; axis++)
        bias = build_slice(graph, bias, axis, &dim_zero, network->length, 1);
    return bias;
}

static int64_t mpnet_reserved_positions(const struct settings *config)
{
    (void)config;
    return PADDING_ID + 1;
}

static struct value *mpnet_encode(struct network *network)
{
    enter_encoder(network, "embeddings.");
    struct value *x = layer_embedding(network, network->ids, "word_embeddings");
    x = sum_of(network, x, roberta_positions(network, PADDING_ID));
    return run_post_norm_stack(network, &stack, x, distance_bias(network));
}

const struct architecture architecture_mpnet = {
    .base = "mpnet.",
    .probe = "embeddings.word_embeddings.weight",
    .layers = "encoder.layer.",
    .usual_positions = 512,
    .reserved_positions = mpnet_reserved_positions,
    .encode = mpnet_encode,
    .pool = bert_pool,
    .classify = roberta_classify,
    .predict_tokens = roberta_predict_tokens,
};
