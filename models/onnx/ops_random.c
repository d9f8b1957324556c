/* ops_random.c: ONNX's ops that draw random numbers. */
#include <math.h>

#include "graph/ops/random.h"
#include "models/onnx/loader.h"

enum distribution {
    UNIFORM,
    NORMAL,
};

static struct random_attrs without_seed(const struct import *import)
{
    return (struct random_attrs){.seed = (uint32_t)import->loader->imported_nodes,
                                 .has_seed = import->loader->config->fixes_seeds};
}

static struct random_attrs read_seed(struct import *import)
{
    double seed = attribute_float(import, "seed", NAN);
    if (!isfinite(seed))
        return without_seed(import);
    return (struct random_attrs){.seed = (uint32_t)(int64_t)fmod(seed, 0x1p32), .has_seed = true};
}

/* In [0, 1). */
static struct value *draw_fractions(struct graph *graph, enum dtype dtype, const struct dims *shape,
                                    struct random_attrs attrs)
{
    return build_random(graph, graph_scalar(graph, dtype, 0), graph_scalar(graph, dtype, 1), shape,
                        attrs);
}

static void import_random(struct import *import)
{
    struct graph *graph = import->graph;
    const struct value *like = import->in_count > 0 ? import->in[0] : NULL;
    struct dims shape = like ? like->shape : import_dims(import, 0, "shape");
    for (int i = 0; i < shape.rank && !like; i++)
        if (shape.at[i]->low < 0)
            graph_fail(graph, ST_INVALID, "no dimension may be negative");

    struct random_attrs attrs = read_seed(import);
    attrs.is_normal = import->variant == NORMAL;
    double offset = attribute_float(import, attrs.is_normal ? "mean" : "low", 0);
    double scale = attrs.is_normal ? attribute_float(import, "scale", 1)
                                   : attribute_float(import, "high", 1) - offset;

    enum dtype dtype = attribute_dtype(import, "dtype", like ? like->dtype : DT_F32);
    import->out[0] = build_random(graph, graph_scalar(graph, dtype, offset),
                                  graph_scalar(graph, dtype, scale), &shape, attrs);
}

static void import_bernoulli(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *chances = widen(graph, import->in[0]);
    struct value *draws = draw_fractions(graph, chances->dtype, &chances->shape, read_seed(import));
    import->out[0] = build_cast(graph, build_binary(graph, FN_LESS, draws, chances),
                                attribute_dtype(import, "dtype", import->in[0]->dtype));
}

/* A sample is how many of the running sums of the probabilities its draw has passed. */
static void import_multinomial(struct import *import)
{
    struct graph *graph = import->graph;
    struct dim_table *dims = import->dims;
    struct value *x = build_cast(graph, import->in[0], DT_F64);
    const struct dim *classes = dims_from_end(&x->shape, -1);
    int64_t samples = attribute_int(import, "sample_size", 1);
    if (samples < 1)
        graph_fail(graph, ST_INVALID, "attribute 'sample_size' must be at least 1");
    graph_require(graph, x->shape.rank == 2 ? dim_less(dims, &dim_zero, classes) : &dim_zero,
                  import->in[0], NULL, "it must have rank 2, and at least one class");

    struct value *sums =
        build_cumsum(graph, build_softmax(graph, x, 1), (struct cumsum_attrs){.axis = 1});
    const struct dim *last = dim_max(dims, dim_sub(dims, classes, &dim_one), &dim_zero);
    sums = insert_axis(graph, build_slice(graph, sums, 1, &dim_zero, last, 1), 1);

    struct dims shape = {3, {dims_from_end(&x->shape, -2), dim_constant(dims, samples), &dim_one}};
    struct value *draws = draw_fractions(graph, DT_F64, &shape, read_seed(import));
    struct value *passed = build_cast(graph, build_binary(graph, FN_LESS_EQUAL, sums, draws),
                                      attribute_dtype(import, "dtype", DT_I32));
    import->out[0] = drop_axes(graph, reduce_axes(graph, passed, REDUCE_SUM, 1U << 2), 1U << 2);
}

static void import_dropout(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    int64_t seed = attribute_int(import, "seed", INT64_MIN);
    attribute_ignore(import, "ratio"); /* of the opsets that have no training mode */

    double is_training = 0;
    if (!import->in[2] || (value_is_scalar(import->in[2], &is_training) && is_training == 0)) {
        enum dtype dtype = import->opset < 10 ? x->dtype : DT_BOOL;
        import->out[0] = x;
        import->out[1] = build_expand(graph, graph_scalar(graph, dtype, 1), &x->shape);
        return;
    }

    struct value *ratio =
        import->in[1] ? build_cast(graph, import->in[1], DT_F32) : graph_scalar(graph, DT_F32, 0.5);
    ratio = build_where(graph, import->in[2], ratio, graph_scalar(graph, DT_F32, 0));
    ratio = build_reshape(graph, ratio, &(struct dims){0});

    struct random_attrs attrs =
        seed == INT64_MIN ? without_seed(import)
                          : (struct random_attrs){.seed = (uint32_t)seed, .has_seed = true};
    struct value *is_kept =
        build_binary(graph, FN_LESS_EQUAL, ratio, draw_fractions(graph, DT_F32, &x->shape, attrs));
    struct value *kept = build_binary(graph, FN_SUB, graph_scalar(graph, DT_F32, 1), ratio);
    x = build_binary(graph, FN_MUL, x, build_cast(graph, is_kept, x->dtype));
    import->out[0] = build_binary(graph, FN_DIV, x, build_cast(graph, kept, x->dtype));
    import->out[1] = is_kept;
}

const struct onnx_op onnx_random_ops[] = {
    {"Bernoulli", 1, 1, import_bernoulli, 0},
    {"Dropout", 1, 3, import_dropout, 0},
    {"Multinomial", 1, 1, import_multinomial, 0},
    {"RandomNormal", 0, 0, import_random, NORMAL},
    {"RandomNormalLike", 1, 1, import_random, NORMAL},
    {"RandomUniform", 0, 0, import_random, UNIFORM},
    {"RandomUniformLike", 1, 1, import_random, UNIFORM},
    {0},
};
