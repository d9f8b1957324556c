#include <inttypes.h>

#include "models/builtin/builtin.h"

static enum status softmax_read(const struct request *request, const struct tensor *inputs,
                                struct plan_key *key, union op_attrs *attrs, struct error *err)
{
    (void)attrs;
    const struct shape *x = &inputs[0].shape;
    if (x->rank == 0)
        return fail(err, ST_INVALID, "x is [], but must have rank 1 or more");

    int64_t axis = -1;
    TRY(parameter_int(request, "axis", &axis, err));
    if (axis < -x->rank || axis >= x->rank)
        return fail(err, ST_INVALID, "x is %s, which has no axis %" PRId64, shape_text(x).text,
                    axis);

    key->parameters[0] = (uint8_t)(axis < 0 ? axis + x->rank : axis);
    return ST_OK;
}

static void softmax_build(struct graph *graph, const struct plan_key *key,
                          struct value *const *inputs, struct value **outputs)
{
    outputs[0] = build_softmax(graph, inputs[0], key->parameters[0]);
}

const struct builtin builtin_softmax = {
    .name = "softmax",
    .inputs = {{"x", DT_F32, {1, {-1}}, .optional = false}},
    .outputs = {{"y", DT_F32, {1, {-1}}, .optional = false}},
    .read = softmax_read,
    .build = softmax_build,
};
