#include "models/loading/precision.h"

#include <math.h>

bool is_only_on_gpus(const struct device_set *devices)
{
    for (size_t i = 0; i < devices->count; i++)
        if (devices->serving[i]->is_host)
            return false;
    return true;
}

/* A model that the CPU serves too stays in f32, so that an answer is the same from each device. */
enum precision checkpoint_precision(const struct model_config *config)
{
    bool narrows = config->precision == PRECISION_AUTO && is_only_on_gpus(config->devices);
    return narrows ? PRECISION_F16 : config->precision;
}

static enum status check_devices(const struct model_config *config, struct error *err)
{
    for (size_t i = 0; i < config->devices->count; i++)
        if (config->precision == PRECISION_INT8 && !config->devices->serving[i]->is_host)
            return fail(err, ST_UNSUPPORTED,
                        "--precision int8 runs only on the CPU, and the model is placed on %s; "
                        "add --device cpu, or choose f16",
                        config->devices->serving[i]->name);
    return ST_OK;
}

enum status compile_in_precision(struct graph *graph, const struct model_config *config,
                                 struct program **out, struct error *err)
{
    enum status status = check_devices(config, err);
    if (status != ST_OK) {
        graph_destroy(graph);
        return status;
    }

    graph->precision = config->precision;
    return program_compile(graph, config->devices, out, err);
}

static bool is_finite(const struct tensor *dense)
{
    int64_t count = dtype_is_float(dense->dtype) ? shape_elements(&dense->shape) : 0;
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(dense->dtype == DT_F32 ? ((const float *)dense->data)[i]
                                             : element_load_double(dense->data, dense->dtype, i)))
            return false;
    return true;
}

/* The request's own numbers are the likely cause, and sending them again would not help. */
enum status refuse_overflow(const struct binding *binding, struct error *err)
{
    for (size_t i = 0; i < binding->output_count; i++)
        if (!is_finite(&binding->outputs[i].tensor))
            return fail(err, ST_INVALID, "output '%s' is not finite: " F16_ADVICE,
                        binding->outputs[i].name);
    return ST_OK;
}
