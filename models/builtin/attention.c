#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/macros.h"
#include "graph/ir/cost.h"
#include "models/builtin/builtin.h"

static const struct choice layouts[] = {{"bhsd", false}, {"bshd", true}, {0}};

static const struct choice causal_kinds[] = {
    {"none", CAUSAL_NONE},  {"top_left", CAUSAL_TOP_LEFT}, {"bottom_right", CAUSAL_BOTTOM_RIGHT},
    {"false", CAUSAL_NONE}, {"true", CAUSAL_TOP_LEFT},     {0},
};

static enum status read_window(const struct request *request, const char *name, int64_t *out,
                               struct error *err)
{
    *out = -1;
    TRY(parameter_int(request, name, out, err));
    if (*out < -1)
        return fail(err, ST_INVALID,
                    "parameter '%s' is %" PRId64 ", but must be 0 or more, or -1 for no bound",
                    name, *out);

    /* No sequence is longer, and sums with it cannot overflow. */
    *out = MIN(*out, MAX_TENSOR_ELEMENTS);
    return ST_OK;
}

static enum status read_options(const struct request *request, struct attention_attrs *options,
                                struct error *err)
{
    int causal = CAUSAL_NONE;
    TRY(parameter_choice(request, "causal", causal_kinds, &causal, err));
    options->causal = (enum causal)causal;

    TRY(parameter_real(request, "scale", &options->scale, err));
    TRY(read_window(request, "window_left", &options->window_left, err));
    TRY(read_window(request, "window_right", &options->window_right, err));
    TRY(parameter_uint(request, "seed", &options->seed, err));
    TRY(parameter_uint(request, "offset", &options->offset, err));
    TRY(parameter_real(request, "dropout_p", &options->dropout_p, err));

    if (isfinite(options->scale) && fabs(options->scale) > FLT_MAX)
        return fail(err, ST_INVALID, "parameter 'scale' is %g, but must fit in FP32",
                    options->scale);
    if (options->dropout_p < 0 || options->dropout_p >= 1)
        return fail(err, ST_INVALID, "parameter 'dropout_p' is %g, but must be in [0,1)",
                    options->dropout_p);
    return ST_OK;
}

static enum status attention_read(const struct request *request, const struct tensor *inputs,
                                  struct plan_key *key, union op_attrs *attrs, struct error *err)
{
    for (int i = 0; i < 4; i++) {
        bool is_bias = i == 3;
        if (is_bias ? inputs[i].shape.rank > 4 : inputs[i].shape.rank != 4)
            return fail(err, ST_INVALID, "%s is %s, but must have rank %s4",
                        builtin_attention.inputs[i].name, shape_text(&inputs[i].shape).text,
                        is_bias ? "at most " : "");
    }

    int has_length_first = false;
    TRY(parameter_choice(request, "layout", layouts, &has_length_first, err));
    key->parameters[0] = (uint8_t)has_length_first;

    attrs->attention = (struct attention_attrs){.scale = 1 / sqrt((double)inputs[0].shape.dims[3])};
    return read_options(request, &attrs->attention, err);
}

/* Between the request's layout and the kernel's, in either direction. */
static struct value *relay(struct graph *graph, const struct plan_key *key, struct value *x)
{
    return key->parameters[0] ? build_swap_axes(graph, x, 1, 2) : x;
}

static void attention_build(struct graph *graph, const struct plan_key *key,
                            struct value *const *inputs, struct value **outputs)
{
    struct value *q = relay(graph, key, inputs[0]);
    struct value *k = relay(graph, key, inputs[1]);
    struct value *v = relay(graph, key, inputs[2]);
    struct node draft = {
        .op = &op_attention,
        NODE_INPUTS(q, k, v, inputs[3]),
        .optional_outputs = key->outputs & (ATTENTION_LSE | ATTENTION_DROPOUT_MASK),
        .takes_request_attrs = true,
    };

    struct value *out = graph_add(graph, &draft);
    outputs[0] = relay(graph, key, out);
    for (int i = 1; out->producer && i < out->producer->out_count; i++)
        outputs[i] = out->producer->out[i];
}

static void attention_correct_cost(const struct plan_key *key, struct task *task)
{
    /* Drawing a random number takes this many times as long as the rest of a short head's score. */
    const int64_t dropout_factor = 8;
    const struct attention_attrs *attrs = &task->attrs.attention;
    int64_t keys = task->inputs[1].shape.dims[key->parameters[0] ? 1 : 2];
    int64_t reach = attention_reach(attrs);

    if (reach < keys && task->item_cost < INT64_MAX)
        task->item_cost = task->item_cost / keys * reach;
    if (attrs->dropout_p > 0)
        task->item_cost = saturating_mul(task->item_cost, dropout_factor);
}

const struct builtin builtin_attention = {
    .name = "attention",
    .inputs = {{"q", DT_F32, {4, {-1, -1, -1, -1}}, .optional = false},
               {"k", DT_F32, {4, {-1, -1, -1, -1}}, .optional = false},
               {"v", DT_F32, {4, {-1, -1, -1, -1}}, .optional = false},
               {"bias", DT_F32, {4, {-1, -1, -1, -1}}, .optional = true}},
    .outputs = {{"out", DT_F32, {4, {-1, -1, -1, -1}}, .optional = false},
                {"lse", DT_F32, {3, {-1, -1, -1}}, .optional = false},
                {"dropout_mask", DT_BOOL, {4, {-1, -1, -1, -1}}, .optional = true}},
    .read = attention_read,
    .build = attention_build,
    .correct_cost = attention_correct_cost,
};
