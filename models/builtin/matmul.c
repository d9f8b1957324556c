/* matmul.c: the two built-in products. */
#include "models/builtin/builtin.h"

/* The key's parameters. */
enum {
    SWAPS, /* bit i: the last two axes of a, b or c are swapped */
    ACTIVATION,
};

static const struct choice layouts[] = {
    {"rrr", 0}, {"crr", 1}, {"rcr", 2}, {"ccr", 3}, {"rrc", 4},
    {"crc", 5}, {"rcc", 6}, {"ccc", 7}, {0},
};

static const struct choice activations[] = {
    {"none", FN_COPY}, {"relu", FN_RELU}, {"gelu", FN_GELU}, {"tanh", FN_TANH}, {0},
};

static enum status refuse_shapes(const struct tensor *inputs, const char *rule, struct error *err)
{
    return fail(err, ST_INVALID, "a is %s and b is %s; %s", shape_text(&inputs[0].shape).text,
                shape_text(&inputs[1].shape).text, rule);
}

static enum status matmul_read(const struct request *request, const struct tensor *inputs,
                               struct plan_key *key, union op_attrs *attrs, struct error *err)
{
    (void)attrs;
    int swaps = 0;
    int activation = FN_COPY;
    TRY(parameter_choice(request, "layout", layouts, &swaps, err));
    TRY(parameter_choice(request, "activation", activations, &activation, err));
    key->parameters[SWAPS] = (uint8_t)swaps;
    key->parameters[ACTIVATION] = (uint8_t)activation;

    const struct shape *a = &inputs[0].shape;
    const struct shape *b = &inputs[1].shape;
    if (a->rank < 2 || b->rank < 2)
        return refuse_shapes(inputs, "both must have rank 2 or more", err);
    if (tensor_is_present(&inputs[2]) && inputs[2].shape.rank != 1)
        return fail(err, ST_INVALID, "bias is %s, but must be [N], of rank 1",
                    shape_text(&inputs[2].shape).text);

    int a_axis = a->rank - (swaps & 1 ? 2 : 1);
    int b_axis = b->rank - (swaps & 2 ? 1 : 2);
    if (a->dims[a_axis] != b->dims[b_axis]) {
        const char *b_place = swaps & 2 ? "last" : b->rank == 2 ? "first" : "next to last";
        enum status status = refuse_shapes(inputs, "", err);
        error_append(err, "a's %s dimension must equal b's %s", swaps & 1 ? "next to last" : "last",
                     b_place);
        return status;
    }

    /* A plan in which K is the constant 1 gets the one-pass kernel. */
    if (a->dims[a_axis] == 1) {
        key->unit_axes[0] = (uint8_t)(1U << a_axis);
        key->unit_axes[1] = (uint8_t)(1U << b_axis);
    }
    return ST_OK;
}

static struct value *swap_if(struct graph *graph, struct value *x, bool is_swapped)
{
    return is_swapped ? build_swap_axes(graph, x, x->shape.rank - 2, x->shape.rank - 1) : x;
}

static void matmul_build(struct graph *graph, const struct plan_key *key,
                         struct value *const *inputs, struct value **outputs)
{
    int swaps = key->parameters[SWAPS];
    struct value *a = swap_if(graph, inputs[0], swaps & 1);
    struct value *b = swap_if(graph, inputs[1], swaps & 2);
    struct value *c = build_product(graph, &op_matmul, a, b, inputs[2],
                                    (enum function)key->parameters[ACTIVATION]);
    outputs[0] = swap_if(graph, c, swaps & 4);
}

const struct builtin builtin_matmul = {
    .name = "matmul",
    .inputs = {{"a", DT_F32, {2, {-1, -1}}, .optional = false},
               {"b", DT_F32, {2, {-1, -1}}, .optional = false},
               {"bias", DT_F32, {1, {-1}}, .optional = true}},
    .outputs = {{"c", DT_F32, {2, {-1, -1}}, .optional = false}},
    .read = matmul_read,
    .build = matmul_build,
};

static enum status outer_tanh_read(const struct request *request, const struct tensor *inputs,
                                   struct plan_key *key, union op_attrs *attrs, struct error *err)
{
    (void)request, (void)attrs;
    const struct shape *a = &inputs[0].shape;
    const struct shape *b = &inputs[1].shape;
    if (a->rank != 3 || b->rank != 3)
        return refuse_shapes(inputs, "both must have rank 3: [B,M,1] and [B,1,N]", err);
    if (a->dims[0] != b->dims[0])
        return refuse_shapes(inputs, "their batch sizes must be equal", err);
    if (a->dims[2] != 1 || b->dims[1] != 1)
        return refuse_shapes(inputs, "K must be 1: [B,M,1] and [B,1,N]", err);

    key->unit_axes[0] = 1U << 2;
    key->unit_axes[1] = 1U << 1;
    key->parameters[ACTIVATION] = FN_TANH;
    return ST_OK;
}

const struct builtin builtin_outer_tanh = {
    .name = "bmm_rrr_k1_tanh",
    .inputs = {{"a", DT_F32, {3, {-1, -1, 1}}, .optional = false},
               {"b", DT_F32, {3, {-1, 1, -1}}, .optional = false}},
    .outputs = {{"c", DT_F32, {3, {-1, -1, -1}}, .optional = false}},
    .read = outer_tanh_read,
    .build = matmul_build,
};
