/* wiring.c: makes an ensemble from its configuration. */
#include "base/table.h"
#include "models/ensemble/ensemble.h"
#include "models/model_ops.h"

typedef Inference__ModelEnsembling__Step step_message;

struct wiring {
    struct config *config;
    struct arena *arena;
    struct ensemble *ensemble;
    struct table by_name; /* the ensemble's tensors */
};

/* Tensors */

static uint64_t hash_name(const char *name)
{
    return hash_bytes(0, name, strlen(name));
}

static bool has_name(const void *tensor, const void *name)
{
    return strcmp(((const struct ensemble_tensor *)tensor)->name, name) == 0;
}

static bool find_tensor(const struct wiring *wiring, const char *name, size_t *place)
{
    const struct ensemble_tensor *tensor =
        table_find(&wiring->by_name, hash_name(name), has_name, name);
    if (tensor)
        *place = (size_t)(tensor - wiring->ensemble->tensors);
    return tensor != NULL;
}

static enum status add_tensor(struct wiring *wiring, struct ensemble_tensor tensor,
                              const void *part, struct error *err)
{
    struct ensemble *ensemble = wiring->ensemble;
    size_t place;
    if (find_tensor(wiring, tensor.name, &place))
        return config_refuse(wiring->config, part, err, "tensor '%.200s' is %s already",
                             tensor.name,
                             ensemble->tensors[place].step == NO_STEP ? "an input" : "written");

    struct ensemble_tensor *added = &ensemble->tensors[ensemble->tensor_count++];
    *added = tensor;
    return table_add(&wiring->by_name, wiring->arena, hash_name(tensor.name), added)
               ? ST_OK
               : fail_no_memory(err);
}

/* Ports. These are as the steps see them: a facade does any reshaping. */

/* For a ModelInput or a ModelOutput. */
#define READ_PORT(wiring, from, port, err)                             \
    read_port(wiring, from, (from)->name, (from)->data_type,           \
              (from)->reshape ? (from)->reshape->shape : (from)->dims, \
              (from)->reshape ? (from)->reshape->n_shape : (from)->n_dims, port, err)

static enum status read_port(const struct wiring *wiring, const void *part, const char *name,
                             Inference__DataType type, const int64_t *dims, size_t rank,
                             struct port *port, struct error *err)
{
    const struct config *config = wiring->config;
    *port = (struct port){.name = name, .dtype = config_dtype(type)};
    if (!*name || port->dtype == DT_NONE)
        return config_refuse(config, part, err,
                             "an ensemble's inputs and outputs need a name and a data_type");

    enum status status = config_shape(dims, rank, config->max_batch_size > 0, &port->shape, err);
    if (status != ST_OK)
        pbtxt_blame(&config->document, part, err);
    return status;
}

static enum status read_inputs(struct wiring *wiring, struct port *ports, struct error *err)
{
    const Inference__ModelConfig *message = &wiring->config->message;
    for (size_t i = 0; i < message->n_input; i++) {
        const Inference__ModelInput *input = message->input[i];
        TRY(READ_PORT(wiring, input, &ports[i], err));
        TRY(add_tensor(wiring, (struct ensemble_tensor){input->name, NO_STEP, NULL}, input, err));
        ports[i].optional = input->optional;
    }
    return ST_OK;
}

static enum status read_outputs(struct wiring *wiring, struct port *ports, struct error *err)
{
    const Inference__ModelConfig *message = &wiring->config->message;
    for (size_t i = 0; i < message->n_output; i++) {
        const Inference__ModelOutput *output = message->output[i];
        size_t *tensor = &wiring->ensemble->output_tensors[i];
        TRY(READ_PORT(wiring, output, &ports[i], err));
        if (!find_tensor(wiring, output->name, tensor) || *tensor < message->n_input)
            return config_refuse(wiring->config, output, err, "no step writes output '%.200s'",
                                 output->name);
    }
    return ST_OK;
}

/* Steps */

static enum status check_step(const struct wiring *wiring, step_message *step, struct error *err)
{
    const struct config *config = wiring->config;
    if (!*step->model_name || step->n_input_map == 0 || step->n_output_map == 0)
        return config_refuse(config, step, err,
                             "a step needs a model_name, an input_map and an output_map");
    if (*step->model_namespace)
        return config_refuse(config, &step->model_namespace, err,
                             "model_namespace: tensord has one set of names for all repositories");

    if (!pbtxt_gave(&config->document, &step->model_version))
        step->model_version = -1;
    if (step->model_version < -1)
        return config_refuse(config, &step->model_version, err,
                             "model_version is a version, or -1 for the latest");
    return ST_OK;
}

/* The first of the step's inputs that is not there yet, or with none their count. */
static size_t first_missing(const struct wiring *wiring, const step_message *step)
{
    size_t at = 0, ignored;
    while (at < step->n_input_map && find_tensor(wiring, step->input_map[at]->value, &ignored))
        at++;
    return at;
}

static enum status add_step(struct wiring *wiring, const step_message *from, struct error *err)
{
    struct ensemble *ensemble = wiring->ensemble;
    size_t place = ensemble->step_count++;
    struct ensemble_step *step = &ensemble->steps[place];
    *step = (struct ensemble_step){
        .model_name = from->model_name,
        .version = from->model_version,
        .inputs = ARENA_NEW(wiring->arena, struct wire, from->n_input_map),
        .outputs = ARENA_NEW(wiring->arena, struct wire, from->n_output_map),
        .input_count = from->n_input_map,
        .output_count = from->n_output_map,
        .part = from,
    };
    if (!step->inputs || !step->outputs)
        return fail_no_memory(err);

    for (size_t i = 0; i < step->input_count; i++) {
        step->inputs[i] =
            (struct wire){.port = from->input_map[i]->key, .part = from->input_map[i]};
        find_tensor(wiring, from->input_map[i]->value, &step->inputs[i].tensor);
    }
    for (size_t i = 0; i < step->output_count; i++) {
        const Inference__ModelEnsembling__Step__OutputMapEntry *entry = from->output_map[i];
        step->outputs[i] = (struct wire){entry->key, ensemble->tensor_count, entry};
        TRY(add_tensor(wiring, (struct ensemble_tensor){entry->value, place, entry->key}, entry,
                       err));
    }
    return ST_OK;
}

static const step_message *writer_of(const Inference__ModelEnsembling *scheduling, const char *name)
{
    for (size_t i = 0; i < scheduling->n_step; i++)
        for (size_t j = 0; j < scheduling->step[i]->n_output_map; j++)
            if (strcmp(scheduling->step[i]->output_map[j]->value, name) == 0)
                return scheduling->step[i];
    return NULL;
}

/* Goes back from a step that can never run. That ends at a tensor which nothing writes, or, after
 * as many moves as there are steps, within a cycle. */
static enum status explain_stuck(const struct wiring *wiring, const step_message *step,
                                 struct error *err)
{
    const Inference__ModelEnsembling *scheduling = wiring->config->message.ensemble_scheduling;
    for (size_t moves = 0;; moves++) {
        const Inference__ModelEnsembling__Step__InputMapEntry *entry =
            step->input_map[first_missing(wiring, step)];
        if (!(step = writer_of(scheduling, entry->value)))
            return config_refuse(wiring->config, entry, err,
                                 "tensor '%.200s' is no input, and no step writes it",
                                 entry->value);
        if (moves == scheduling->n_step)
            return config_refuse(wiring->config, entry, err,
                                 "the steps form a cycle: tensor '%.200s' depends on itself",
                                 entry->value);
    }
}

/* Takes the steps in any order in which each has its inputs. */
static enum status add_steps(struct wiring *wiring, struct error *err)
{
    const Inference__ModelEnsembling *scheduling = wiring->config->message.ensemble_scheduling;
    bool is_added[MAX_ENSEMBLE_STEPS] = {0};

    while (wiring->ensemble->step_count < scheduling->n_step) {
        size_t count_before = wiring->ensemble->step_count;
        const step_message *stuck = NULL;
        for (size_t i = 0; i < scheduling->n_step; i++) {
            const step_message *step = scheduling->step[i];
            if (is_added[i])
                continue;

            is_added[i] = first_missing(wiring, step) == step->n_input_map;
            if (is_added[i])
                TRY(add_step(wiring, step, err));
            else if (!stuck)
                stuck = step;
        }
        if (stuck && wiring->ensemble->step_count == count_before)
            return explain_stuck(wiring, stuck, err);
    }
    return ST_OK;
}

/* The model */

static struct program *no_program(struct model *model)
{
    (void)model;
    return NULL;
}

static void leave_to_config(struct model *model)
{
    (void)model;
}

static enum status wire_up(struct wiring *wiring, struct error *err)
{
    const Inference__ModelConfig *message = &wiring->config->message;
    const Inference__ModelEnsembling *scheduling = message->ensemble_scheduling;
    size_t tensor_count = message->n_input;
    for (size_t i = 0; i < scheduling->n_step; i++) {
        TRY(check_step(wiring, scheduling->step[i], err));
        tensor_count += scheduling->step[i]->n_output_map;
    }

    struct ensemble *ensemble = wiring->ensemble;
    struct port *inputs = ARENA_NEW(wiring->arena, struct port, message->n_input);
    struct port *outputs = ARENA_NEW(wiring->arena, struct port, message->n_output);
    ensemble->steps = ARENA_NEW(wiring->arena, struct ensemble_step, scheduling->n_step);
    ensemble->tensors = ARENA_NEW(wiring->arena, struct ensemble_tensor, tensor_count);
    ensemble->output_tensors = ARENA_NEW(wiring->arena, size_t, message->n_output);
    if (!inputs || !outputs || !ensemble->steps || !ensemble->tensors || !ensemble->output_tensors)
        return fail_no_memory(err);
    ensemble->model.inputs = inputs;
    ensemble->model.outputs = outputs;

    TRY(read_inputs(wiring, inputs, err));
    TRY(add_steps(wiring, err));
    return read_outputs(wiring, outputs, err);
}

enum status ensemble_create(const char *name, struct config *config,
                            const struct model_config *model_config, struct model **out,
                            struct error *err)
{
    static const struct model_ops ops = {.program = no_program, .destroy = leave_to_config};
    const Inference__ModelConfig *message = &config->message;
    const Inference__ModelEnsembling *scheduling = message->ensemble_scheduling;
    if (scheduling->n_step == 0 || scheduling->n_step > MAX_ENSEMBLE_STEPS)
        return config_refuse(config, scheduling, err, "an ensemble has 1 to %d steps, not %zu",
                             MAX_ENSEMBLE_STEPS, scheduling->n_step);
    if (message->n_input == 0 || message->n_output == 0)
        return config_refuse(config, scheduling, err,
                             "an ensemble must declare each input and output");

    struct ensemble *ensemble = ARENA_NEW(&config->arena, struct ensemble, 1);
    if (!ensemble || !(name = arena_strdup(&config->arena, name)))
        return fail_no_memory(err);

    ensemble->config = config;
    ensemble->model = (struct model){
        .ops = &ops,
        .stages = ensemble_stages,
        .config = *model_config,
        .name = name,
        .platform = ENSEMBLE_PLATFORM,
        .input_count = message->n_input,
        .output_count = message->n_output,
        .ensemble = ensemble,
    };
    TRY(wire_up(&(struct wiring){config, &config->arena, ensemble, {0}}, err));

    *out = &ensemble->model;
    return ST_OK;
}
