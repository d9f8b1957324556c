/* attention.c: finds softmax(scale * q @ k^T + bias) @ v.
 *
 * The mask stays the arithmetic that the exporter wrote, only on its smallest shape, and the kernel
 * adds it to the scores. So a row with no visible key comes out as it would have: even attention
 * under a mask of -FLT_MAX, NaN under -inf, and zeros where the export clears NaN. Where the export
 * overwrites scores, so does the kernel, and a NaN in a hidden key stays out. */
#include <math.h>

#include "graph/compiler/passes/known.h"
#include "graph/compiler/passes/passes.h"

/* A mask and a position bias, with room to spare. */
#define MAX_BIAS_TERMS 3

/* Between a projection and its heads. */
#define MAX_VIEWS 4

/* The way from the softmax back to the product of q and k. */
struct scores {
    const struct node *terms[MAX_BIAS_TERMS]; /* sums and fills, outermost first */
    int sides[MAX_BIAS_TERMS];                /* which input of each holds the scores */
    int term_count;
    const struct node *product;
    double scale;
};

static bool is_plain_matmul(const struct node *node)
{
    return node && !node->in[2] && node->attrs.kernel.product.activation == FN_COPY;
}

static const struct node *scaled_product(struct value *value, double *scale)
{
    *scale = strip_factor(&value);
    const struct node *product = value_producer(value, &op_matmul);
    return is_plain_matmul(product) ? product : NULL;
}

/* Whether the value adds something to input `side` of its node, or overwrites parts of it. A fill
 * that hides keys does just what one that swallows them does only if it is the sole term: any other
 * could take the keys that remain as low as the fill. */
static bool is_bias_term(const struct value *value, int side, bool is_last)
{
    const struct node *node = value->producer;
    bool is_sum = value_function(value, FN_ADD) && side < 2;
    bool is_choice = value_function(value, FN_WHERE) && side > 0;
    if (!(is_sum || is_choice) || !dims_equal(&node->in[side]->shape, &value->shape))
        return false;

    double scale;
    bool is_sole = is_last && scaled_product(node->in[side], &scale);
    return is_sum ||
           known_at_most(known_scalar(node->in[3 - side]), is_sole ? HIDES_KEYS : SWALLOWS_SCORES);
}

static bool trace_scores(struct value *value, struct scores *scores)
{
    scores->product = scaled_product(value, &scores->scale);
    if (scores->product)
        return true;

    int at = scores->term_count;
    for (int side = 0; side < 3 && at < MAX_BIAS_TERMS; side++) {
        if (!is_bias_term(value, side, at == 0))
            continue;

        scores->terms[at] = value->producer;
        scores->sides[at] = side;
        scores->term_count = at + 1;
        if (trace_scores(value->producer->in[side], scores))
            return true;
    }
    return false;
}

/* The terms again, applied to 0 instead of the scores. NULL if there are none. */
static struct value *build_bias(struct graph *graph, const struct scores *scores)
{
    struct value *bias = NULL;
    for (int i = scores->term_count - 1; i >= 0; i--) {
        struct node term = *scores->terms[i];
        int side = scores->sides[i];

        double fill;
        if (term.attrs.kernel.function == FN_WHERE && value_is_scalar(term.in[3 - side], &fill))
            draft_set_input(graph, &term, 3 - side,
                            graph_scalar(graph, term.in[side]->dtype, fmin(fill, SWALLOWS_SCORES)));

        if (!bias && term.attrs.kernel.function == FN_ADD) {
            bias = term.in[1 - side];
        } else {
            draft_set_input(graph, &term, side,
                            bias ? bias : graph_scalar(graph, term.in[side]->dtype, 0));
            bias = graph_add(graph, &term);
        }
    }
    return bias;
}

static bool has_fill(const struct scores *scores)
{
    for (int i = 0; i < scores->term_count; i++)
        if (scores->terms[i]->attrs.kernel.function == FN_WHERE)
            return true;
    return false;
}

/* If the value is where(is_nan(p), 0, p): p. Else the value. */
static struct value *strip_nan_guard(struct value *value)
{
    double fill;
    const struct node *where = value_function(value, FN_WHERE);
    const struct node *test = where ? value_function(where->in[0], FN_IS_NAN) : NULL;
    bool is_guard = test && test->in[0] == where->in[2] && value_is_scalar(where->in[1], &fill) &&
                    fill == 0 && dims_equal(&value->shape, &where->in[2]->shape);
    return is_guard ? where->in[2] : value;
}

static bool is_head_size(const struct dim *size)
{
    return dim_is_constant(size) && size->low >= 1 && size->low <= ATTENTION_MAX_HEAD_SIZE;
}

static bool fits_kernel(const struct dims *q, const struct dims *k_transposed, const struct dims *v)
{
    if (q->rank < 3 || q->rank > 4 || k_transposed->rank != q->rank || v->rank != q->rank)
        return false;

    for (int i = 0; i < q->rank - 2; i++)
        if (k_transposed->at[i] != q->at[i] || v->at[i] != q->at[i])
            return false;
    return is_head_size(dims_from_end(q, -1)) && is_head_size(dims_from_end(v, -1));
}

/* Some models scale q before they split it into heads. */
static double strip_factor_behind(struct graph *graph, struct value **value, int views)
{
    double factor = strip_factor(value);
    const struct node *view = (*value)->producer;
    if (views == 0 || !view || (view->op != &op_reshape && view->op != &op_transpose))
        return factor;

    struct node draft = *view;
    struct value *viewed = view->in[0];
    factor *= strip_factor_behind(graph, &viewed, views - 1);
    draft_set_input(graph, &draft, 0, viewed);
    *value = graph_add(graph, &draft);
    return factor;
}

/* [B,S,D] becomes [B,1,S,D]. */
static struct value *with_heads(struct graph *graph, struct value *x, int rank)
{
    if (!x || rank == 4 || x->shape.rank < 3)
        return x;
    const struct dim *const *at = x->shape.at;
    return build_reshape(graph, x, &(struct dims){4, {at[0], &dim_one, at[1], at[2]}});
}

struct value *rule_fuse_attention(struct graph *graph, const struct node *node,
                                  const struct node *original)
{
    (void)original;
    if (node->op != &op_matmul || !is_plain_matmul(node) || !is_used_once(node->in[0]))
        return NULL;

    struct value *weights = strip_nan_guard(node->in[0]);
    const struct node *softmax = value_producer(weights, &op_softmax);
    int rank = weights->shape.rank;
    struct scores scores = {0};
    if (!softmax || softmax->attrs.kernel.axis != rank - 1 ||
        !trace_scores(softmax->in[0], &scores))
        return NULL;

    struct value *q = scores.product->in[0];
    struct value *k = scores.product->in[1];
    struct value *v = node->in[1];
    struct attention_attrs attrs = ATTENTION_OVER_ALL;
    attrs.scale = scores.scale * strip_factor_behind(graph, &q, MAX_VIEWS);
    attrs.scale *= strip_factor_behind(graph, &k, MAX_VIEWS);
    attrs.hiding_bias = has_fill(&scores) ? SWALLOWS_SCORES : 0;
    attrs.empty_rows_are_nan = weights == node->in[0];
    if (!fits_kernel(&q->shape, &k->shape, &v->shape) || !isfinite(attrs.scale))
        return NULL;

    struct value *bias = with_heads(graph, build_bias(graph, &scores), rank);
    q = with_heads(graph, q, rank);
    k = with_heads(graph, build_swap_axes(graph, k, rank - 2, rank - 1), rank);
    v = with_heads(graph, v, rank);
    return build_reshape(graph, build_attention(graph, q, k, v, bias, attrs), &node->out[0]->shape);
}
