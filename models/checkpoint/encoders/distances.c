#include "models/checkpoint/encoders/distances.h"

#include <math.h>

#include "base/macros.h"
#include "kernels/cpu/at_load.h"

/* No tensor bounds how far distances differ, so this does. Real models stop at 512. */
#define FARTHEST_DISTANCE 65536

struct bucketing {
    int64_t buckets;  /* on each side; if 0, each distance has its own */
    int64_t farthest; /* the distance that the last of them is made for */
    int64_t span;     /* half of the table's rows */
};

/* A setting that is below 1 is off. */
static int64_t size_or(const struct settings *config, const char *key, int64_t fallback)
{
    return setting_real(config, key, 0) >= 1 ? setting_count(config, key, REQUIRED) : fallback;
}

static struct bucketing read_bucketing(const struct settings *config)
{
    int64_t positions = setting_size(config, "max_position_embeddings", 512);
    int64_t farthest = size_or(config, "max_relative_positions", positions);
    int64_t buckets = size_or(config, "position_buckets", 0);
    return (struct bucketing){buckets, farthest, buckets > 0 ? buckets : farthest};
}

/* Past half of the buckets, distances share them on a log scale. That is in f32, as in
 * transformers, since a rounding decides the bucket. NaN if the settings make no sense. */
static float bucket_of(const struct bucketing *bucketing, int64_t distance)
{
    int64_t exact = bucketing->buckets / 2;
    if (bucketing->buckets == 0 || distance <= exact)
        return (float)distance;

    float whole = logf((float)((double)(bucketing->farthest - 1) / (double)exact));
    float share = logf((float)distance / (float)exact) / whole;
    return share > 0 ? ceilf(share * (float)(exact - 1)) + (float)exact : NAN;
}

static int32_t table_row(const struct bucketing *bucketing, int64_t query_minus_key)
{
    double bucket = copysign(bucket_of(bucketing, llabs(query_minus_key)), (double)query_minus_key);
    double span = (double)bucketing->span;
    return (int32_t)fmin(fmax(bucket + span, 0), MIN(2 * span - 1, INT32_MAX));
}

/* The distance past which nothing changes, or that no text passes. */
static int64_t find_reach(struct network *network, const struct bucketing *bucketing)
{
    int64_t reach = 0;
    while (reach < network->length->high - 1 && table_row(bucketing, -reach) > 0) {
        reach++;
        if (reach > FARTHEST_DISTANCE || !isfinite(bucket_of(bucketing, reach))) {
            setting_refuse(network->config,
                           bucketing->buckets > 0 ? "position_buckets" : "max_relative_positions");
            return 0;
        }
    }
    return reach;
}

struct distances distances_read(struct network *network, struct value *table)
{
    struct graph *graph = network->graph;
    struct bucketing bucketing = read_bucketing(network->config);
    if (require_axis(graph, table, 0) && table->shape.at[0]->low != 2 * bucketing.span)
        graph_fail(graph, ST_INVALID, "rel_embeddings is %s, and config.json calls for %lld rows",
                   dims_text(&table->shape).text, 2 * (long long)bucketing.span);

    int64_t reach = find_reach(network, &bucketing), count = 2 * reach + 1;
    struct blob *rows = blob_create((size_t)count * sizeof(int32_t));
    struct blob *picks = blob_create((size_t)count * sizeof(int32_t));

    int32_t pick_count = 0;
    for (int64_t i = 0; rows && picks && i < count; i++) {
        int32_t *picked = picks->data;
        int32_t row = table_row(&bucketing, i - reach);
        if (i == 0 || row != picked[pick_count - 1])
            picked[pick_count++] = row;
        ((int32_t *)rows->data)[i] = pick_count - 1;
    }

    struct distances distances;
    distances.rows = graph_constant(graph, DT_I32, &(struct shape){1, {count}}, rows);
    struct value *indices = graph_constant(graph, DT_I32, &(struct shape){1, {pick_count}}, picks);
    distances.embeddings = build_gather(graph, &op_gather, table, indices, 0);
    blob_release(&rows);
    blob_release(&picks);
    return distances;
}

static bool is_matrix(const struct value *value)
{
    return value->kind == VALUE_CONSTANT && value->shape.rank == 2;
}

static struct value *project_heads(struct network *network, const struct value *embeddings,
                                   const struct value *weight, const struct value *bias)
{
    struct graph *graph = network->graph;
    int64_t heads = head_count(network), size = weight->shape.at[0]->low / heads;
    int64_t rows = embeddings->shape.at[0]->low, width = embeddings->shape.at[1]->low;
    struct blob *blob = blob_create((size_t)(heads * rows * size) * sizeof(float));

    for (int64_t head = 0; blob && head < heads && graph_is_ok(graph); head++) {
        struct dense_product product = {
            .y = (float *)blob->data + head * rows * size,
            .x = value_tensor(embeddings).data,
            .weight = (const float *)value_tensor(weight).data + head * size * width,
            .bias = bias ? (const float *)value_tensor(bias).data + head * size : NULL,
            .rows = rows,
            .columns = size,
            .depth = width,
        };
        struct error cause;
        enum status status = cpu_multiply_at_load(network->host, &product, &cause);
        if (status != ST_OK)
            graph_fail(graph, status, "%s", cause.text);
    }

    struct value *table =
        graph_constant(graph, DT_F32, &(struct shape){3, {heads, rows, size}}, blob);
    blob_release(&blob);
    return table;
}

struct value *distances_project(struct network *network, const struct distances *distances,
                                const char *name)
{
    struct graph *graph = network->graph;
    const struct value *embeddings = distances->embeddings;
    struct value *weight = load_weight(network, name, "weight");
    struct value *bias = load_optional(network, name, "bias");
    bool fits = is_matrix(embeddings) && is_matrix(weight) && value_elements(weight) > 0 &&
                weight->shape.at[1] == embeddings->shape.at[1] &&
                (!bias || value_elements(bias) == weight->shape.at[0]->low);
    graph_require(graph, dim_constant(graph->dims, fits), weight, embeddings,
                  "the layer must fit the embeddings of distances");
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct value *table = project_heads(network, embeddings, weight, bias);
    value_discard(weight);
    return table;
}
