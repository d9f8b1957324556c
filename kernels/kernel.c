#include "kernels/kernel.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/device.h"

#define FUNCTION_ROW(name, text, inputs, types) [FN_##name] = {text, inputs, types},
const struct function_info function_table[FN_COUNT] = {FUNCTION_LIST(FUNCTION_ROW)};

bool kernel_is_usable(const struct device *device, const struct kernel *kernel)
{
    bool is_disabled =
        device->disabled_kernels && device->disabled_kernels[kernel - device->kernels];
    return !is_disabled && (kernel->needs & ~device->features) == 0;
}

static bool has_strings(const struct call *call)
{
    return call->out_count > 0 && call->out[0].dtype == DT_BYTES;
}

const struct kernel *kernel_find(const struct device *device, const char *op,
                                 const struct call *signature)
{
    /* They point into the host's memory. */
    if (!device->is_host && has_strings(signature))
        return NULL;

    for (size_t i = 0; i < device->kernel_count; i++) {
        const struct kernel *kernel = &device->kernels[i];
        if (strcmp(kernel->op, op) == 0 && kernel_is_usable(device, kernel) &&
            (!kernel->accepts || kernel->accepts(signature)))
            return kernel;
    }
    return device->is_host ? reference_kernel(op) : NULL;
}

/* No two elements coincide if each axis steps past all that the finer axes reach. */
static bool strides_overlap(const struct tensor *view)
{
    const int64_t *dims = view->shape.dims;
    for (int i = 0; i < view->shape.rank; i++) {
        int64_t reach = 0;
        for (int j = 0; j < view->shape.rank; j++)
            if (j != i && llabs(view->strides[j]) <= llabs(view->strides[i]))
                reach += (dims[j] - 1) * llabs(view->strides[j]);

        if (dims[i] > 1 && llabs(view->strides[i]) <= reach)
            return shape_elements(&view->shape) > 0;
    }
    return false;
}

static const char *view_flaw(const struct tensor *view, const struct device *device, bool is_output)
{
    if (!tensor_is_present(view))
        return NULL;
    if (view->device != device_memory(device))
        return "is on the wrong device";
    if ((uint64_t)tensor_extent(view).end > view->size_bytes)
        return "is too small for its shape";
    return is_output && strides_overlap(view) ? "has strides that overlap" : NULL;
}

enum status call_check(const struct call *call, const struct kernel *kernel,
                       const struct device *device, struct error *err)
{
    for (int i = 0; i < call->in_count; i++) {
        bool is_prepared = has_operand(kernel->prepared_inputs, i);
        const char *flaw = is_prepared ? NULL : view_flaw(&call->in[i], device, false);
        if (flaw)
            return fail(err, ST_INTERNAL, "%s: input %d %s", kernel->op, i, flaw);
    }

    for (int i = 0; i < call->out_count; i++) {
        const char *flaw = view_flaw(&call->out[i], device, true);
        if (flaw)
            return fail(err, ST_INTERNAL, "%s: output %d %s", kernel->op, i, flaw);
    }
    return ST_OK;
}
