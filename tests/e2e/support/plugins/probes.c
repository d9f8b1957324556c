/* probes.c: ops that show the tests what a plugin is given, and that misbehave on request.
 *
 * With -DEMULATED, one also has a kernel for the GPUs of tests/emulator. */
#include <stdio.h>
#include <string.h>

#include <tensord/op.h>

#ifdef EMULATED
#include "tests/emulator/emulator.h"
#endif

static int64_t elements_of(const struct tensord_tensor *tensor)
{
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count *= tensor->dims[axis];
    return count;
}

static void infer_rows_alike(struct tensord_node *node)
{
    node->outputs[0] = node->inputs[0];
    node->independent_axes[0] = 1;
}

/* Double(x) -> 2x refuses a negative element. On the CPU it fails at 13. */

struct doubling {
    const float *x;
    float *y;
    int64_t count;
    int32_t *refused;
};

static void run_doubling(const void *argument)
{
    const struct doubling *work = argument;
    for (int64_t i = 0; i < work->count; i++) {
        work->y[i] = 2 * work->x[i];
        *work->refused |= work->x[i] < 0;
    }
}

static struct doubling doubling_of(const struct tensord_call *call)
{
    return (struct doubling){call->inputs[0].data, call->outputs[0].data,
                             elements_of(&call->inputs[0]), call->refused};
}

static enum tensord_result double_on_cpu(const struct tensord_call *call)
{
    struct doubling work = doubling_of(call);
    for (int64_t i = 0; i < work.count; i++) {
        if (work.x[i] < 0 || work.x[i] == 13) {
            snprintf(call->message, call->message_bytes, "it met %g", work.x[i]);
            return work.x[i] < 0 ? TENSORD_REFUSED : TENSORD_FAILED;
        }
    }
    run_doubling(&work);
    return TENSORD_OK;
}

#ifdef EMULATED
static enum tensord_result double_on_gpu(const struct tensord_call *call)
{
    struct doubling work = doubling_of(call);
    size_t size_bytes = (size_t)work.count * sizeof(float);
    if (!emulator_is_on_device(work.x, size_bytes) || !emulator_is_on_device(work.y, size_bytes))
        return TENSORD_FAILED;

    snprintf(call->message, call->message_bytes, "the device met a negative number");
    cudaError_t error = emulator_enqueue(call->stream, run_doubling, &work, sizeof work);
    return error == cudaSuccess ? TENSORD_OK : TENSORD_FAILED;
}
#endif

static const struct tensord_op double_op = {
    sizeof double_op,
    "test",
    "Double",
    .input_count = 1,
    .output_count = 1,
    .infer = infer_rows_alike,
    .cpu = double_on_cpu,
#ifdef EMULATED
    .cuda = double_on_gpu,
#endif
};

/* Rows(x) -> y holds, everywhere, how many rows the call had. So its rows are not independent,
 * though it says so. */

static enum tensord_result count_rows(const struct tensord_call *call)
{
    float *y = call->outputs[0].data;
    for (int64_t i = 0; i < elements_of(&call->outputs[0]); i++)
        y[i] = (float)call->inputs[0].dims[0];
    return TENSORD_OK;
}

static const struct tensord_op rows_op = {
    sizeof rows_op,
    "test",
    "Rows",
    TENSORD_OP_NEVER_REFUSES,
    .input_count = 1,
    .output_count = 1,
    .infer = infer_rows_alike,
    .cpu = count_rows,
};

/* Echo(x, extra?) -> text UINT8 [128], x again. The text describes attributes and inputs. */

#define TEXT_BYTES 128

struct echo_parameters {
    int64_t count;
    float ratio;
    const char *word;
    struct tensord_ints ints;
    struct tensord_floats floats;
};

static void infer_echo(struct tensord_node *node)
{
    node->outputs[0] = (struct tensord_type){TENSORD_UINT8, 1, {node->constant(node, TEXT_BYTES)}};
    node->outputs[1] = node->inputs[0];
}

static enum tensord_result echo(const struct tensord_call *call)
{
    const struct echo_parameters *given = call->parameters;
    FILE *text = fmemopen(memset(call->outputs[0].data, 0, TEXT_BYTES), TEXT_BYTES, "w");
    if (!text)
        return TENSORD_FAILED;

    fprintf(text, "count=%lld ratio=%g word=%s ints=", (long long)given->count, given->ratio,
            given->word);
    for (size_t i = 0; i < given->ints.count; i++)
        fprintf(text, "%lld,", (long long)given->ints.values[i]);
    fprintf(text, " floats=");
    for (size_t i = 0; i < given->floats.count; i++)
        fprintf(text, "%g,", given->floats.values[i]);
    fprintf(text, " extra=%d", call->inputs[1].dtype);
    fclose(text);

    size_t size_bytes = (size_t)elements_of(&call->inputs[0]) * sizeof(float);
    if (size_bytes > 0)
        memcpy(call->outputs[1].data, call->inputs[0].data, size_bytes);
    return TENSORD_OK;
}

static const struct tensord_attribute echo_attributes[] = {
    {"count", TENSORD_ATTRIBUTE_INT, 1, offsetof(struct echo_parameters, count)},
    {"ratio", TENSORD_ATTRIBUTE_FLOAT, 0, offsetof(struct echo_parameters, ratio)},
    {"word", TENSORD_ATTRIBUTE_STRING, 0, offsetof(struct echo_parameters, word)},
    {"ints", TENSORD_ATTRIBUTE_INTS, 0, offsetof(struct echo_parameters, ints)},
    {"floats", TENSORD_ATTRIBUTE_FLOATS, 0, offsetof(struct echo_parameters, floats)},
};

static const struct tensord_op echo_op = {
    sizeof echo_op,
    "test",
    "Echo",
    .input_count = 2,
    .optional_input_count = 1,
    .output_count = 2,
    .attributes = echo_attributes,
    .attribute_count = 5,
    .parameters_bytes = sizeof(struct echo_parameters),
    .default_parameters = &(const struct echo_parameters){.ratio = 0.5F, .word = "none"},
    .infer = infer_echo,
    .cpu = echo,
};

/* Careless(x) makes the mistake in its inference that its attribute names. */

static void infer_carelessly(struct tensord_node *node)
{
    const char *mistake = *(const char *const *)node->parameters;
    struct tensord_type *y = &node->outputs[0];
    if (strcmp(mistake, "no output") != 0)
        *y = node->inputs[0];

    if (strcmp(mistake, "unset size") == 0)
        y->rank++;
    if (strcmp(mistake, "rank") == 0)
        y->rank = TENSORD_MAX_RANK + 1;
    if (strcmp(mistake, "axis") == 0)
        node->independent_axes[0] = 1U << y->rank;
    if (strcmp(mistake, "negative") == 0)
        y->dims[0] = node->combine(node, y->dims[0], TENSORD_SUBTRACT, node->constant(node, 3));
    if (strcmp(mistake, "width") == 0)
        node->refuse(node, "the sizes are %lld and %lld",
                     (long long)node->value_or(node, y->dims[0], -1),
                     (long long)node->value_or(node, y->dims[1], -1));
}

static const struct tensord_op careless_op = {
    sizeof careless_op,
    "test",
    "Careless",
    .input_count = 1,
    .output_count = 1,
    .attributes = &(const struct tensord_attribute){"mistake", TENSORD_ATTRIBUTE_STRING, 1, 0},
    .attribute_count = 1,
    .parameters_bytes = sizeof(const char *),
    .infer = infer_carelessly,
    .cpu = count_rows,
};

/* Reverse(x0, .., x39) gives its FP32 inputs back, last first. */

#define REVERSED_COUNT 40

static void infer_reversed(struct tensord_node *node)
{
    for (int i = 0; i < REVERSED_COUNT; i++)
        node->outputs[i] = node->inputs[REVERSED_COUNT - 1 - i];
}

static enum tensord_result reverse(const struct tensord_call *call)
{
    for (int i = 0; i < REVERSED_COUNT; i++)
        memcpy(call->outputs[i].data, call->inputs[REVERSED_COUNT - 1 - i].data,
               (size_t)call->outputs[i].dims[0] * sizeof(float));
    return TENSORD_OK;
}

static const struct tensord_op reverse_op = {
    sizeof reverse_op,
    "test",
    "Reverse",
    .input_count = REVERSED_COUNT,
    .output_count = REVERSED_COUNT,
    .infer = infer_reversed,
    .cpu = reverse,
};

TENSORD_PLUGIN(&double_op, &rows_op, &echo_op, &careless_op, &reverse_op)
