/* matching.c: whether an ensemble's wires fit the ports of its members. */
#include "models/ensemble/ensemble.h"
#include "models/stages/port_index.h"

const struct port *port_named(const struct port *ports, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(ports[i].name, name) == 0)
            return &ports[i];
    return NULL;
}

struct model *ensemble_step_role(const struct ensemble_step *step, struct model *member)
{
    struct model *role = member;
    for (size_t i = 0; i < step->input_count && role == member; i++) {
        struct named_tensor input = {.name = step->inputs[i].port};
        role = model_for_request(member, &(struct request){.inputs = &input, .input_count = 1});
    }
    return role;
}

/* Shapes */

static bool take_if_fitting(struct shape *shape, struct shape changed, const struct shape *port)
{
    bool fits = shapes_can_agree(&changed, port);
    if (fits)
        *shape = changed;
    return fits;
}

static bool may_be_one(int64_t size)
{
    return size == 1 || size < 0;
}

bool shape_adapt(struct shape *shape, const struct shape *port)
{
    const int64_t *dims = shape->dims;
    struct shape changed = {.rank = port->rank, .dims = {1}};

    if (port->rank == shape->rank + 1) {
        memcpy(changed.dims + 1, dims, (size_t)shape->rank * sizeof *dims);
        if (shape->rank == 1 && port->dims[1] == 1)
            changed = (struct shape){2, {dims[0], 1}};
        return take_if_fitting(shape, changed, port);
    }

    if (port->rank == shape->rank - 1) {
        memcpy(changed.dims, dims + 1, (size_t)port->rank * sizeof *dims);
        if (shape->rank == 2 && dims[1] == 1)
            return take_if_fitting(shape, (struct shape){1, {dims[0]}}, port);
        return may_be_one(dims[0]) && take_if_fitting(shape, changed, port);
    }
    return shapes_can_agree(shape, port);
}

/* Wires */

struct matcher {
    const struct ensemble *ensemble;
    struct model *const *roles;
};

static enum status match_tensor(const struct matcher *matcher, size_t place,
                                const struct model *reader, const struct port *wanted,
                                const void *part, struct error *err)
{
    const struct ensemble *ensemble = matcher->ensemble;
    const struct ensemble_tensor *tensor = &ensemble->tensors[place];
    bool is_input = tensor->step == NO_STEP;
    const struct model *writer = is_input ? &ensemble->model : matcher->roles[tensor->step];
    const struct port *given =
        is_input ? &writer->inputs[place]
                 : port_named(writer->outputs, writer->output_count, tensor->port);
    if (writer->is_generic || reader->is_generic)
        return ST_OK;

    struct shape shape = given->shape;
    if (given->dtype == wanted->dtype && shape_adapt(&shape, &wanted->shape))
        return ST_OK;
    return config_refuse(ensemble->config, part, err,
                         "tensor '%.200s' is %s%s from '%s', but '%s' has %s%s for its '%.200s'",
                         tensor->name, dtype_name(given->dtype), shape_text(&given->shape).text,
                         writer->name, reader->name, dtype_name(wanted->dtype),
                         shape_text(&wanted->shape).text, wanted->name);
}

static bool has_wire(const struct wire *wires, size_t count, const char *port)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(wires[i].port, port) == 0)
            return true;
    return false;
}

static enum status match_names(const struct config *config, const struct ensemble_step *step,
                               const struct model *role, bool is_input, struct error *err)
{
    const char *kind = is_input ? "input" : "output";
    const struct wire *wires = is_input ? step->inputs : step->outputs;
    const struct port *ports = is_input ? role->inputs : role->outputs;
    size_t port_count = is_input ? role->input_count : role->output_count;

    for (size_t i = 0; i < (is_input ? step->input_count : step->output_count); i++) {
        const struct wire *wire = &wires[i];
        if (has_wire(wires, i, wire->port))
            return config_refuse(config, wire->part, err, "%s '%.200s' is mapped twice", kind,
                                 wire->port);
        if (port_named(ports, port_count, wire->port))
            continue;

        error_set(err, "model '%s' has no %s '%.200s'; its %ss are", role->name, kind, wire->port,
                  kind);
        port_index_list(&(struct port_index){.ports = ports, .count = port_count}, err);
        pbtxt_blame(&config->document, wire->part, err);
        return ST_INVALID;
    }
    return ST_OK;
}

static enum status match_step(const struct matcher *matcher, size_t place, struct error *err)
{
    const struct config *config = matcher->ensemble->config;
    const struct ensemble_step *step = &matcher->ensemble->steps[place];
    const struct model *role = matcher->roles[place];
    if (role->is_decoupled && !role->generator)
        return config_refuse(config, step->part, err,
                             "model '%s' is decoupled, and a step takes one answer", role->name);
    TRY(match_names(config, step, role, true, err));
    TRY(match_names(config, step, role, false, err));

    for (const struct port *port = role->inputs; port < role->inputs + role->input_count; port++)
        if (!port->optional && !has_wire(step->inputs, step->input_count, port->name))
            return config_refuse(config, step->part, err,
                                 "the input_map lacks '%.200s', which model '%s' needs", port->name,
                                 role->name);

    for (const struct wire *wire = step->inputs; wire < step->inputs + step->input_count; wire++)
        TRY(match_tensor(matcher, wire->tensor, role,
                         port_named(role->inputs, role->input_count, wire->port), wire->part, err));
    return ST_OK;
}

enum status ensemble_match(const struct ensemble *ensemble, struct model *const *roles,
                           struct error *err)
{
    const struct matcher matcher = {ensemble, roles};
    const struct model *model = &ensemble->model;
    for (size_t i = 0; i < ensemble->step_count; i++)
        TRY(match_step(&matcher, i, err));
    for (size_t i = 0; i < model->output_count; i++)
        TRY(match_tensor(&matcher, ensemble->output_tensors[i], model, &model->outputs[i],
                         ensemble->config->message.output[i], err));
    return ST_OK;
}
