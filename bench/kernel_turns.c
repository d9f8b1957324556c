/* kernel_turns.c: one CPU kernel on one thread, for kernel_speed.py to race against a peer's.
 *
 *     kernel-turns OP OUTPUT_SHAPE INPUT_SHAPE...     such as: linear 16,384 16,1536 1536,384
 *     kernel-turns peak                               prints the FMA peak in FLOP/s
 *
 * It reads the inputs from stdin as raw floats, and writes the output to stdout likewise. Then each
 * line of input is a number of runs, and each line of output is their times in nanoseconds. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "bench/fma_peak.h"
#include "kernels/call_draft.h"
#include "kernels/device.h"

static void require(enum status status, const struct error *err)
{
    if (status != ST_OK) {
        fprintf(stderr, "kernel-turns: %s\n", err->text);
        exit(EXIT_FAILURE);
    }
}

static enum status tensor_create(const char *text, struct tensor *out, struct error *err)
{
    struct shape shape = {0};
    char *end = NULL;
    do
        shape.dims[shape.rank++] = strtoll(end ? end + 1 : text, &end, 10);
    while (*end == ',' && shape.rank < MAX_RANK);
    if (*end != '\0')
        return fail(err, ST_INVALID, "\"%s\" is not a shape such as 16,384", text);
    TRY(shape_check(&shape, err));

    *out = tensor_dense(NULL, DT_F32, &shape);
    out->data = memory_alloc(out->size_bytes);
    return out->data ? ST_OK : fail_no_memory(err);
}

static enum status read_operands(char **shapes, int count, struct call_draft *call,
                                 struct error *err)
{
    if (count < 2 || count > 1 + (int)COUNT_OF(call->in))
        return fail(err, ST_INVALID, "usage: kernel-turns OP OUTPUT_SHAPE INPUT_SHAPE...");

    TRY(tensor_create(shapes[0], &call->out[0], err));
    for (int i = 1; i < count; i++) {
        struct tensor *input = &call->in[i - 1];
        TRY(tensor_create(shapes[i], input, err));
        if (fread(input->data, 1, input->size_bytes, stdin) != input->size_bytes)
            return fail(err, ST_INVALID, "stdin ends within the input of shape %s", shapes[i]);
    }
    return ST_OK;
}

/* What PyTorch's and NumPy's functions of the same meaning do by default. */
static enum status choose_attrs(const char *op, const struct shape *first, union op_attrs *attrs,
                                struct error *err)
{
    int last = first->rank - 1;
    if (strcmp(op, "linear") == 0)
        attrs->product = (struct product_attrs){.activation = FN_COPY};
    else if (strcmp(op, "softmax") == 0)
        attrs->axis = last;
    else if (strcmp(op, "attention") == 0)
        attrs->attention = (struct attention_attrs){
            .scale = 1 / sqrt((double)first->dims[last]), .window_left = -1, .window_right = -1};
    else
        return fail(err, ST_INVALID, "the op is \"%s\", not linear, softmax or attention", op);
    return ST_OK;
}

static enum status take_turns(const struct kernel *kernel, const struct launch *launch,
                              struct error *err)
{
    const struct tensor *output = &launch->calls->out[0];
    TRY(kernel->run(launch, err));
    fwrite(output->data, 1, output->size_bytes, stdout);

    char line[32];
    while (fflush(stdout) == 0 && fgets(line, sizeof line, stdin)) {
        for (long runs = strtol(line, NULL, 10); runs > 0; runs--) {
            uint64_t start_ns = clock_now_ns();
            TRY(kernel->run(launch, err));
            printf("%" PRIu64 " ", clock_now_ns() - start_ns);
        }
        printf("\n");
    }
    return ST_OK;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "peak") == 0) {
        printf("%.0f\n", fma_best_peak_flops());
        return EXIT_SUCCESS;
    }

    struct error err;
    union op_attrs attrs;
    struct call_draft call = {.attrs = &attrs};
    require(read_operands(argv + 2, argc - 2, &call, &err), &err);
    require(choose_attrs(argv[1], &call.in[0].shape, &attrs, &err), &err);

    struct device *device;
    struct launch launch = {.calls = CALL_OF(&call), .count = 1};
    require(cpu_open(1, &device, &err), &err);
    require(device->ops->stream_create(device, &launch.stream, &err), &err);

    void *state = NULL;
    const struct kernel *kernel = kernel_find(device, argv[1], CALL_OF(&call));
    if (!kernel)
        require(fail(&err, ST_INVALID, "no tuned %s takes these shapes", argv[1]), &err);
    else if (kernel->prepare)
        require(kernel->prepare(device, CALL_OF(&call), &state, &err), &err);
    launch.state = state;
    require(take_turns(kernel, &launch, &err), &err);

    if (kernel->release)
        kernel->release(device, state);
    device->ops->stream_destroy(launch.stream);
    device->ops->close(device);
    for (size_t i = 0; i < COUNT_OF(call.in); i++)
        free(call.in[i].data);
    free(call.out[0].data);
    return EXIT_SUCCESS;
}
