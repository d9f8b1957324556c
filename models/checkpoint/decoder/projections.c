#include "models/checkpoint/decoder/projections.h"

#include "models/checkpoint/decoder/matrices.h"

struct value *load_vector(struct network *network, const char *name, const char *part,
                          int64_t length)
{
    struct graph *graph = network->graph;
    struct stored_tensor tensor;
    struct shape shape = {1, {length}};
    graph->scope = NULL;
    if (!weights_take(network->weights, graph,
                      graph_text(graph, "%s%s.%s", network->prefix, name, part), &shape, &tensor))
        return &graph->dummy;

    struct dims dims = dims_from_shape(graph->dims, &shape);
    return build_reshape(graph, load_weight(network, name, part), &dims);
}

/* Matrices */

/* transformers keeps stacked experts as bare parameters, with no ".weight". */
static const char *tensor_name(struct network *network, const struct projection_set *set,
                               size_t index, int64_t expert)
{
    struct graph *graph = network->graph;
    const char *name = set->at[index].name;
    if (set->expert_prefix)
        name = graph_text(graph, "%s%d.%s", set->expert_prefix, (int)expert, name);

    const char *bare = graph_text(graph, "%s%s", network->prefix, name);
    bool is_bare = set->choices && weights_has(network->weights, bare);
    return is_bare ? bare : graph_text(graph, "%s.weight", bare);
}

static struct matrix_piece take_piece(struct network *network, const struct projection_set *set,
                                      size_t index, int64_t expert, int64_t columns)
{
    int64_t rows = set->at[index].width;
    struct matrix_piece piece = {.row_count = rows};
    struct shape shape = {2, {rows, columns}};
    if (set->is_transposed) {
        shape = (struct shape){2, {columns, rows}};
    } else if (set->choices && !set->expert_prefix) {
        shape = (struct shape){3, {set->expert_count, rows, columns}};
        piece.first_row = expert * rows;
    }

    network->graph->scope = NULL;
    weights_take(network->weights, network->graph, tensor_name(network, set, index, expert), &shape,
                 &piece.tensor);
    return piece;
}

/* One matrix of the projections [first, end), or one for each expert. */
static struct block_weight join_matrices(struct network *network, const struct projection_set *set,
                                         size_t first, size_t end, int64_t columns)
{
    struct graph *graph = network->graph;
    struct matrix_recipe recipe = {
        .columns = columns,
        .matrix_count = set->choices ? set->expert_count : 1,
        .is_transposed = set->is_transposed,
        .keeps_type = set->keeps_type,
    };
    struct matrix_piece *pieces =
        graph_alloc(graph, (size_t)recipe.matrix_count * (end - first), sizeof *pieces);
    recipe.pieces = pieces;

    for (int64_t expert = 0; expert < recipe.matrix_count; expert++) {
        for (size_t i = first; i < end && graph_is_ok(graph); i++) {
            struct matrix_piece *piece = &pieces[recipe.piece_count++];
            *piece = take_piece(network, set, i, expert, columns);
            if (graph_is_ok(graph) && piece->tensor.type != pieces->tensor.type)
                graph_fail(graph, ST_UNSUPPORTED, "tensors '%s' and '%s' must have one type",
                           pieces->tensor.name, piece->tensor.name);
        }
    }
    if (!graph_is_ok(graph))
        return (struct block_weight){.bytes = &graph->dummy};
    return matrix_store_plan(network->matrices, graph, &recipe);
}

/* NULL if none of them has a bias. */
static struct value *join_biases(struct network *network, const struct projection_set *set,
                                 size_t first, size_t end)
{
    struct graph *graph = network->graph;
    struct value *biases[MAX_PROJECTIONS];
    bool has_any = false;
    for (size_t i = first; i < end && set->has_bias; i++) {
        const struct projection *projection = &set->at[i];
        struct dims shape = {1, {dim_constant(graph->dims, projection->width)}};
        bool has_own = has_weight(network, projection->name, "bias");
        biases[i] = has_own ? load_vector(network, projection->name, "bias", projection->width)
                            : build_expand(graph, graph_scalar(graph, DT_F32, 0), &shape);
        has_any |= has_own;
    }
    return has_any ? build_concat(graph, biases + first, end - first, 0) : NULL;
}

/* Products */

static void split(struct graph *graph, const struct projection_set *set, size_t first, size_t end,
                  struct value *all, struct value **results)
{
    int64_t start = 0;
    for (size_t i = first; i < end; i++) {
        results[i] = build_slice(graph, all, all->shape.rank - 1, dim_constant(graph->dims, start),
                                 dim_constant(graph->dims, set->at[i].width), 1);
        start += set->at[i].width;
    }
}

static void project_blocks(struct network *network, const struct projection_set *set,
                           struct value *x, struct value **results)
{
    struct graph *graph = network->graph;
    int64_t columns = dims_from_end(&x->shape, -1)->low;
    enum block_type types[MAX_PROJECTIONS];
    for (size_t i = 0; i < set->count; i++)
        types[i] = take_piece(network, set, i, 0, columns).tensor.type;

    for (size_t first = 0, end = 0; first < set->count; first = end) {
        while (end < set->count && types[end] == types[first])
            end++;

        struct block_weight weight = join_matrices(network, set, first, end, columns);
        struct value *bias = join_biases(network, set, first, end);
        graph->scope = graph_text(graph, "%s%s", network->prefix, set->at[first].name);
        struct value *all = set->choices ? build_block_experts(graph, x, weight, set->choices)
                                         : build_block_linear(graph, x, weight, bias);
        split(graph, set, first, end, all, results);
    }
}

void project(struct network *network, const struct projection_set *set, struct value *x,
             struct value **results)
{
    if (set->fused) {
        struct projection_set whole = *set;
        whole.at[0].name = set->fused;
        for (size_t i = 1; i < set->count; i++)
            whole.at[0].width += set->at[i].width;
        split(network->graph, set, 0, set->count, project_one(network, whole, x), results);
    } else if (network->matrices) {
        project_blocks(network, set, x, results);
    } else {
        for (size_t i = 0; i < set->count; i++)
            results[i] = layer_dense(network, x, set->at[i].name, set->has_bias);
    }
}

struct value *project_one(struct network *network, struct projection_set set, struct value *x)
{
    struct value *result = &network->graph->dummy;
    set.count = 1;
    set.fused = NULL;
    project(network, &set, x, &result);
    return result;
}

struct value *look_up(struct network *network, struct projection table, int64_t columns,
                      struct value *indices)
{
    if (!network->matrices)
        return layer_embedding(network, indices, table.name);

    struct graph *graph = network->graph;
    struct projection_set set = {.at = {table}, .count = 1};
    struct block_weight weight = join_matrices(network, &set, 0, 1, columns);
    graph->scope = graph_text(graph, "%s%s", network->prefix, table.name);
    return build_block_gather(graph, weight, indices);
}
