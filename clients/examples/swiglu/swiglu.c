/* swiglu.c: a plugin with one op, com.example.SwiGLU(x [..,2N]) -> y [..,N].
 *
 * Each row of x is a gate and then a value, and y = gate * sigmoid(beta * gate) * value.
 *
 *     cc -O2 -shared -fPIC -I../../../include swiglu.c -o swiglu.so -lm
 *     nvcc -O2 -shared -Xcompiler -fPIC -I../../../include -DWITH_CUDA swiglu.c swiglu.cu \
 *         -o swiglu.so
 *     tensord --op-plugin swiglu.so --model model.onnx */
#include "swiglu.h"

#include <math.h>

static void infer(struct tensord_node *node)
{
    const struct tensord_type *x = &node->inputs[0];
    if (x->dtype != TENSORD_FP32 || x->rank < 1) {
        node->refuse(node, "x must be FP32, with at least one axis");
        return;
    }

    /* The last size may be a name, so halve it as a formula and have each request checked. */
    int last = x->rank - 1;
    tensord_size half = node->combine(node, x->dims[last], TENSORD_DIVIDE, node->constant(node, 2));
    tensord_size doubled = node->combine(node, half, TENSORD_ADD, half);
    node->require(node, node->combine(node, doubled, TENSORD_EQUAL, x->dims[last]),
                  "its last dimension must be even");

    node->outputs[0] = *x;
    node->outputs[0].dims[last] = half;
    node->independent_axes[0] = (1U << last) - 1; /* all but the last */
}

static enum tensord_result swiglu_on_cpu(const struct tensord_call *call)
{
    struct swiglu_work work = swiglu_work_of(call);
    for (int64_t row = 0; row < work.rows; row++) {
        const float *gate = work.x + 2 * row * work.width;
        const float *value = gate + work.width;
        float *y = work.y + row * work.width;
        for (int64_t i = 0; i < work.width; i++)
            y[i] = gate[i] / (1 + expf(-work.beta * gate[i])) * value[i];
    }
    return TENSORD_OK;
}

static const struct tensord_attribute attributes[] = {
    {"beta", TENSORD_ATTRIBUTE_FLOAT, .offset = offsetof(struct swiglu_parameters, beta)},
};

static const struct swiglu_parameters defaults = {.beta = 1};

static const struct tensord_op swiglu = {
    .struct_bytes = sizeof swiglu,
    .domain = "com.example",
    .name = "SwiGLU",
    .flags = TENSORD_OP_NEVER_REFUSES,
    .input_count = 1,
    .output_count = 1,
    .attributes = attributes,
    .attribute_count = sizeof attributes / sizeof *attributes,
    .parameters_bytes = sizeof defaults,
    .default_parameters = &defaults,
    .infer = infer,
    .cpu = swiglu_on_cpu,
#ifdef WITH_CUDA
    .cuda = swiglu_on_cuda,
#endif
};

TENSORD_PLUGIN(&swiglu)
