#include "models/checkpoint/distances.h"

#include <math.h>

#include "base/macros.h"

/* `distance` is the query's position less the key's. */
typedef int64_t bucket_rule(struct distance_buckets buckets, int64_t distance);

static int64_t past_bucket(struct distance_buckets buckets, int64_t distance)
{
    int64_t exact = buckets.count / 2;
    if (distance <= exact)
        return distance;

    double share =
        log2((double)distance / (double)exact) / log2((double)buckets.farthest / (double)exact);
    return MIN(exact + (int64_t)(share * (double)(buckets.count - exact)), buckets.count - 1);
}

static int64_t two_way_bucket(struct distance_buckets buckets, int64_t distance)
{
    buckets.count /= 2;
    return past_bucket(buckets, llabs(distance)) + (distance < 0 ? buckets.count : 0);
}

/* A constant [heads,length], for the distances from `first` on, `step` apart. */
static struct value *tabulate(struct network *network, const char *name,
                              struct distance_buckets buckets, bucket_rule *bucket_of,
                              int64_t first, int64_t step, int64_t length)
{
    struct graph *graph = network->graph;
    struct value *table = load_weight(network, name, "weight");
    bool fits = table->shape.rank == 2 && table->shape.at[0]->low >= buckets.count;
    graph_require(graph, dim_constant(graph->dims, fits), table, NULL,
                  "it needs a row for each bucket");
    if (!graph_is_ok(graph))
        return &graph->dummy;

    int64_t heads = table->shape.at[1]->low;
    struct blob *blob = blob_create((size_t)(heads * length) * sizeof(float));
    if (!blob)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");

    const float *by_bucket = value_tensor(table).data;
    for (int64_t i = 0; i < heads * length; i++)
        ((float *)blob->data)[i] =
            by_bucket[bucket_of(buckets, first + i % length * step) * heads + i / length];

    struct value *rows = graph_constant(graph, DT_F32, &(struct shape){2, {heads, length}}, blob);
    blob_release(&blob);
    return rows;
}

/* It depends only on key - query, so it is a view of one row for each head, read forwards along the
 * keys and backwards along the queries. No request computes it. */
struct value *distance_bias(struct network *network, const char *name,
                            struct distance_buckets buckets)
{
    struct graph *graph = network->graph;
    struct dim_table *dims = graph->dims;
    int64_t longest = network->length->high, row = 2 * longest - 1;
    struct value *rows = tabulate(network, name, buckets, two_way_bucket, longest - 1, -1, row);
    if (!graph_is_ok(graph))
        return &graph->dummy;

    int64_t heads = rows->shape.at[0]->low;
    struct view view = {
        .shape = dims_from_shape(dims, &(struct shape){3, {heads, longest, longest}}),
        .strides = {dim_constant(dims, row), dim_constant(dims, -1), &dim_one},
        .offset = dim_constant(dims, longest - 1),
    };
    struct value *bias = graph_view_of(graph, rows, &view);
    for (int axis = 1; axis <= 2; axis++)
        bias = build_slice(graph, bias, axis, &dim_zero, network->length, 1);
    return bias;
}

struct value *past_distance_bias(struct network *network, const char *name,
                                 struct distance_buckets buckets)
{
    int64_t farthest = MIN(buckets.farthest, network->length->high);
    return tabulate(network, name, buckets, past_bucket, 0, 1, farthest + 1);
}
