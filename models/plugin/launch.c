/* launch.c: the kernel of all plugins, which hands each call to the function for the device. */
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "kernels/device.h"
#include "models/plugin/custom.h"

static tensord_kernel *function_for(const struct device *device, const struct call *call)
{
    const struct tensord_op *op = &call->attrs->custom.op->plugin->definition;
    if (device->is_host)
        return op->cpu;
    if (strncmp(device->name, "cuda:", strlen("cuda:")) == 0)
        return op->cuda;
    return strncmp(device->name, "rocm:", strlen("rocm:")) == 0 ? op->rocm : NULL;
}

static struct tensord_tensor show_tensor(const struct tensor *tensor)
{
    if (!tensor_is_present(tensor))
        return (struct tensord_tensor){0};

    struct tensord_tensor shown = {
        .data = tensor->data, .dtype = dtype_table[tensor->dtype].onnx, .rank = tensor->shape.rank};
    memcpy(shown.dims, tensor->shape.dims, (size_t)shown.rank * sizeof *shown.dims);
    return shown;
}

static enum status run_call(const struct launch *launch, const struct call *call, void *stream,
                            struct error *err)
{
    struct tensord_tensor inputs[PLUGIN_MAX_OPERANDS];
    struct tensord_tensor outputs[PLUGIN_MAX_OPERANDS];
    for (int i = 0; i < call->in_count; i++)
        inputs[i] = show_tensor(&call->in[i]);
    for (int i = 0; i < call->out_count; i++)
        outputs[i] = show_tensor(&call->out[i]);

    /* The reason is never empty, or the fault would be read as a gather's. */
    struct fault *fault = call->fault ? call->fault : &(struct fault){0};
    enum tensord_result result = function_for(launch->stream->device, call)(&(struct tensord_call){
        .struct_bytes = sizeof(struct tensord_call),
        .parameters = call->attrs->custom.parameters,
        .inputs = inputs,
        .outputs = outputs,
        .stream = stream,
        .message = fault->reason,
        .message_bytes = sizeof fault->reason,
        .refused = call->fault ? &fault->raised : NULL,
    });
    if (!*fault->reason)
        snprintf(fault->reason, sizeof fault->reason, "its kernel gave no reason");

    if (result == TENSORD_REFUSED && call->fault)
        fault->raised = 1;
    else if (result != TENSORD_OK)
        return fail(err, ST_INTERNAL, "%s failed on %s: %.*s",
                    call->attrs->custom.op->plugin->label, launch->stream->device->name,
                    (int)sizeof fault->reason, fault->reason);
    return ST_OK;
}

static enum status custom_run(const struct launch *launch, struct error *err)
{
    const struct device *device = launch->stream->device;
    void *stream = NULL;
    if (!device->is_host)
        TRY(device->ops->stream_lend(launch->stream, &stream, err));

    for (size_t i = 0; i < launch->count; i++)
        TRY(run_call(launch, &launch->calls[i], stream, err));
    return ST_OK;
}

/* Each request's part of an operand is dense, but their rows may lie apart once they are joined. */
static bool has_gaps(const struct tensor *signature)
{
    int64_t stride = 1;
    for (int axis = signature->shape.rank - 1; axis >= 0; axis--) {
        int64_t size = signature->shape.dims[axis];
        if (size != 1 && signature->strides[axis] != stride)
            return true;
        if (size == DYNAMIC || size == 0)
            break;
        stride *= size;
    }
    return false;
}

const struct kernel *custom_find_kernel(const struct device *device, const struct call *signature)
{
    static const struct kernel kernel = {.op = "custom", .name = "plugin", .run = custom_run};

    for (int i = 0; i < signature->in_count; i++)
        if (has_gaps(&signature->in[i]))
            return NULL;
    return function_for(device, signature) ? &kernel : NULL;
}
