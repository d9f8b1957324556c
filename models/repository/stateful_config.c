/* stateful_config.c: makes a stateful model from `sequence_batching`. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/macros.h"
#include "models/model_ops.h"
#include "models/repository/stateful.h"
#include "models/stages/port_index.h"

#define INITIAL_STATE_FOLDER "initial_state"

/* Triton's. */
#define USUAL_IDLE_US 1000000

/* Over thirty years, so that sums of times cannot overflow. */
#define LONGEST_IDLE_US (UINT64_C(1) << 50)

#define KIND(name) INFERENCE__MODEL_SEQUENCE_BATCHING__CONTROL__KIND__CONTROL_SEQUENCE_##name
#define STRATEGY(name) INFERENCE__MODEL_SEQUENCE_BATCHING__STRATEGY_CHOICE_##name
#define STATE_DATA(name) INFERENCE__MODEL_SEQUENCE_BATCHING__INITIAL_STATE__STATE_DATA_##name

typedef Inference__ModelSequenceBatching__State state_message;
typedef Inference__ModelSequenceBatching__InitialState initial_message;

/* The inner model's inputs, or its outputs. */
struct inner_ports {
    const char *kind;
    struct port_index index;
    bool *is_taken; /* by a control or a state */
};

struct stateful_draft {
    struct config *config;
    struct stateful *self;
    struct inner_ports inputs, outputs;
};

static enum status take_port(struct inner_ports *ports, const char *name, size_t *place,
                             struct error *err)
{
    *place = port_index_find(&ports->index, name);
    if (*place == ports->index.count) {
        error_set(err, "the model has no %s '%.200s'; it has", ports->kind, name);
        port_index_list(&ports->index, err);
        return ST_INVALID;
    }
    if (ports->is_taken[*place])
        return fail(err, ST_INVALID, "%s '%.200s' is used twice", ports->kind, name);

    ports->is_taken[*place] = true;
    return ST_OK;
}

/* DT_NONE leaves it to the model. */
static enum status check_dtype(enum dtype given, const struct port *port, struct error *err)
{
    if (given == DT_NONE || given == port->dtype)
        return ST_OK;
    return fail(err, ST_INVALID, "the configuration makes '%.200s' %s, but the model has %s",
                port->name, config_type_name(given), config_type_name(port->dtype));
}

/* Controls */

static enum status read_flag(const Inference__ModelSequenceBatching__Control *from,
                             const struct port *port, double values[2], struct error *err)
{
    size_t counts[] = {from->n_int32_false_true, from->n_fp32_false_true, from->n_bool_false_true};
    if (counts[0] + counts[1] + counts[2] != 2 || counts[0] % 2 || counts[1] % 2)
        return fail(err, ST_INVALID,
                    "a control needs two values, in one of int32_false_true, fp32_false_true and "
                    "bool_false_true");

    for (size_t i = 0; i < 2; i++)
        values[i] = counts[0]   ? (double)from->int32_false_true[i]
                    : counts[1] ? (double)from->fp32_false_true[i]
                                : (double)from->bool_false_true[i];
    return check_dtype(counts[0] ? DT_I32 : counts[1] ? DT_F32 : DT_BOOL, port, err);
}

static enum status add_control(struct stateful_draft *draft,
                               const Inference__ModelSequenceBatching__ControlInput *from,
                               struct error *err)
{
    struct stateful *self = draft->self;
    struct control_port *control = &self->controls[self->control_count++];
    if (from->n_control != 1)
        return fail(err, ST_INVALID, "a control_input has one control, not %zu", from->n_control);
    TRY(take_port(&draft->inputs, from->name, &control->input, err));

    const struct port *port = &self->inner->inputs[control->input];
    for (int axis = 0; axis < port->shape.rank; axis++)
        if (llabs(port->shape.dims[axis]) != 1)
            return fail(err, ST_INVALID, "a control is one element, but '%.200s' is %s", port->name,
                        shape_text(&port->shape).text);

    control->kind = from->control[0]->kind;
    if (control->kind != KIND(CORRID))
        return read_flag(from->control[0], port, control->values, err);
    if (!dtype_is_integer(port->dtype) && port->dtype != DT_BYTES)
        return fail(err, ST_INVALID,
                    "a sequence's id is an integer or a string, but '%.200s' is %s", port->name,
                    config_type_name(port->dtype));
    return check_dtype(config_dtype(from->control[0]->data_type), port, err);
}

/* States */

/* As for an input, one axis too few is the batch's. Fixed sizes that `dims` leave open are taken
 * from `known`, and with no `dims`, all are. */
static enum status settle_shape(const struct stateful *self, const int64_t *dims, size_t rank,
                                const struct shape *known, struct shape *out, struct error *err)
{
    *out = *known;
    if (rank == 0)
        return ST_OK;

    bool adds_batch_axis =
        self->has_batch_axis || (rank + 1 == (size_t)known->rank && known->dims[0] < 0);
    TRY(config_shape(dims, rank, adds_batch_axis, out, err));
    if (known->rank == 0 && shape_equal(out, &(struct shape){1, {1}}))
        out->rank = 0;
    if (!shapes_can_agree(out, known))
        return fail(err, ST_INVALID, "the dims make it %s%s, but it has to be %s",
                    shape_text(out).text, adds_batch_axis ? " with the batch axis" : "",
                    shape_text(known).text);

    for (int axis = 0; axis < out->rank; axis++)
        out->dims[axis] = MAX(out->dims[axis], known->dims[axis]);
    return ST_OK;
}

/* Each text has its length before it, in four bytes. */
static enum status split_texts(struct text packed, struct tensor *tensor, struct error *err)
{
    struct text *texts = tensor->data;
    for (int64_t i = 0, count = shape_elements(&tensor->shape); i < count; i++) {
        uint32_t length = 0;
        memcpy(&length, packed.bytes, MIN(sizeof length, packed.length));
        if (packed.length < sizeof length + length)
            return fail(err, ST_INVALID, "the data_file ends within string %" PRId64, i);

        texts[i] = (struct text){packed.bytes + sizeof length, length};
        packed = (struct text){texts[i].bytes + length, packed.length - sizeof length - length};
    }
    return ST_OK;
}

/* As in Triton, the file may be longer than the state. */
static enum status read_elements(const struct file *file, struct arena *arena,
                                 struct tensor *tensor, size_t most_bytes, struct error *err)
{
    if (tensor->dtype != DT_BYTES) {
        if (file->size_bytes < tensor->size_bytes)
            return fail(err, ST_INVALID, "%s has %" PRIu64 " bytes, but %s%s takes %zu", file->path,
                        file->size_bytes, dtype_name(tensor->dtype),
                        shape_text(&tensor->shape).text, tensor->size_bytes);
        TRY(file_read(file, 0, tensor->data, tensor->size_bytes, err));

        uint8_t *truths = tensor->data;
        for (size_t i = 0; tensor->dtype == DT_BOOL && i < tensor->size_bytes; i++)
            truths[i] = truths[i] != 0;
        return ST_OK;
    }

    size_t size_bytes = MIN(file->size_bytes, most_bytes);
    char *bytes = arena_alloc(arena, size_bytes);
    if (!bytes)
        return fail_no_memory(err);
    TRY(file_read(file, 0, bytes, size_bytes, err));
    return split_texts((struct text){bytes, size_bytes}, tensor, err);
}

static enum status read_data_file(const struct stateful_draft *draft, const char *name,
                                  struct tensor *tensor, struct error *err)
{
    struct config *config = draft->config;
    if (!config->folder)
        return fail(err, ST_INVALID, "data_file needs a model that is in a repository");
    if (path_leaves_folder(name))
        return fail(err, ST_INVALID, "'%.200s' is outside the model's folder", name);

    char folder[PATH_MAX], path[PATH_MAX];
    struct file file;
    TRY(path_write(folder, config->folder, INITIAL_STATE_FOLDER, err));
    TRY(path_write(path, folder, name, err));
    TRY(file_open(&file, path, err));
    enum status status = read_elements(&file, &config->arena, tensor,
                                       draft->self->model.config.limits.output_bytes, err);
    file_close(&file);
    return status;
}

/* Without an initial_state, it is zeros, and each size that is open is 1. */
static enum status make_initial(const struct stateful_draft *draft, const initial_message *from,
                                struct state_port *state, struct error *err)
{
    const struct stateful *self = draft->self;
    const struct port *port = &self->inner->inputs[state->input];
    struct shape shape = state->shape;
    if (from) {
        TRY(check_dtype(config_dtype(from->data_type), port, err));
        TRY(settle_shape(self, from->dims, from->n_dims, &state->shape, &shape, err));
    }
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = llabs(shape.dims[axis]);
    TRY(shape_check(&shape, err));

    size_t size_bytes = (size_t)shape_elements(&shape) * dtype_size(port->dtype);
    if (size_bytes > self->model.config.limits.output_bytes)
        return fail(err, ST_INVALID,
                    "it takes %zu bytes, over the limit of %zu (--max-output-bytes)", size_bytes,
                    self->model.config.limits.output_bytes);
    void *zeros = arena_calloc(&draft->config->arena, size_bytes, 1);
    if (!zeros)
        return fail_no_memory(err);

    struct text *texts = zeros;
    for (size_t i = 0; port->dtype == DT_BYTES && i < size_bytes / sizeof *texts; i++)
        texts[i] = text_of("");

    state->initial = tensor_dense(zeros, port->dtype, &shape);
    if (from && from->state_data_case == STATE_DATA(DATA_FILE))
        return read_data_file(draft, from->data_file, &state->initial, err);
    return ST_OK;
}

static enum status add_state(struct stateful_draft *draft, const state_message *from,
                             struct error *err)
{
    struct stateful *self = draft->self;
    struct state_port *state = &self->states[self->state_count++];
    TRY(take_port(&draft->inputs, from->input_name, &state->input, err));
    TRY(take_port(&draft->outputs, from->output_name, &state->output, err));

    const struct port *input = &self->inner->inputs[state->input];
    const struct port *output = &self->inner->outputs[state->output];
    TRY(check_dtype(config_dtype(from->data_type), input, err));
    TRY(settle_shape(self, from->dims, from->n_dims, &input->shape, &state->shape, err));
    if (output->dtype != input->dtype || !shapes_can_agree(&output->shape, &state->shape))
        return fail(err, ST_INVALID, "it is %s%s, but output '%.200s' is %s%s",
                    dtype_name(input->dtype), shape_text(&state->shape).text, output->name,
                    dtype_name(output->dtype), shape_text(&output->shape).text);

    if (from->n_initial_state > 1)
        return fail(err, ST_INVALID, "it has more than one initial_state");
    size_t places[] = {state->input, state->output};
    self->identity = hash_bytes(self->identity, places, sizeof places);
    return make_initial(draft, from->n_initial_state ? from->initial_state[0] : NULL, state, err);
}

/* The model */

static enum status check_settings(const struct config *config, const struct model *inner,
                                  struct error *err)
{
    const Inference__ModelSequenceBatching *batching = config->message.sequence_batching;
    if (inner->task != TASK_NONE || inner->is_decoupled)
        return config_refuse(config, batching, err, "sequence_batching is for ONNX files");
    if (batching->iterative_sequence)
        return config_refuse(config, &batching->iterative_sequence, err,
                             "iterative_sequence: tensord runs each request once");

    const Inference__ModelSequenceBatching__StrategyDirect *direct =
        batching->strategy_choice_case == STRATEGY(DIRECT) ? batching->direct : NULL;
    if (direct && (direct->minimum_slot_utilization < 0 || direct->minimum_slot_utilization > 1))
        return config_refuse(config, &direct->minimum_slot_utilization, err,
                             "minimum_slot_utilization must be from 0 to 1");

    const Inference__ModelSequenceBatching__StrategyOldest *oldest =
        batching->strategy_choice_case == STRATEGY(OLDEST) ? batching->oldest : NULL;
    if (oldest && oldest->max_candidate_sequences < 0)
        return config_refuse(config, &oldest->max_candidate_sequences, err,
                             "max_candidate_sequences is below 0");
    for (size_t i = 0; oldest && i < oldest->n_preferred_batch_size; i++)
        if (oldest->preferred_batch_size[i] < 1)
            return config_refuse(config, &oldest->preferred_batch_size, err,
                                 "a preferred_batch_size is below 1");
    return ST_OK;
}

static enum status blame(const struct config *config, const void *part, const char *kind,
                         const char *name, struct error *err)
{
    error_prefix(err, "%s '%.200s'", kind, name);
    pbtxt_blame(&config->document, part, err);
    return ST_INVALID;
}

static enum status take_ports(struct stateful_draft *draft, struct error *err)
{
    const struct config *config = draft->config;
    const Inference__ModelConfig *message = &config->message;
    const Inference__ModelSequenceBatching *batching = message->sequence_batching;
    for (size_t i = 0; i < batching->n_control_input; i++)
        if (add_control(draft, batching->control_input[i], err) != ST_OK)
            return blame(config, batching->control_input[i], "control_input",
                         batching->control_input[i]->name, err);
    for (size_t i = 0; i < batching->n_state; i++)
        if (add_state(draft, batching->state[i], err) != ST_OK)
            return blame(config, batching->state[i], "state", batching->state[i]->input_name, err);

    for (size_t i = 0; i < message->n_input; i++) {
        size_t place = port_index_find(&draft->inputs.index, message->input[i]->name);
        if (place < draft->inputs.index.count && draft->inputs.is_taken[place])
            return config_refuse(config, message->input[i], err,
                                 "input '%.200s' comes from sequence_batching, not from clients",
                                 message->input[i]->name);
    }

    /* Clients may see a state that is declared as an output too. */
    for (size_t i = 0; i < message->n_output; i++) {
        size_t place = port_index_find(&draft->outputs.index, message->output[i]->name);
        if (place < draft->outputs.index.count)
            draft->outputs.is_taken[place] = false;
    }
    return ST_OK;
}

static enum status inner_ports_init(struct inner_ports *self, const char *kind,
                                    const struct port *ports, size_t count, struct arena *arena,
                                    struct error *err)
{
    *self = (struct inner_ports){.kind = kind, .is_taken = ARENA_NEW(arena, bool, count)};
    if (!self->is_taken)
        return fail_no_memory(err);
    return port_index_init(&self->index, ports, count, arena, err);
}

static enum status show_rest(const struct inner_ports *inner, struct arena *arena,
                             const struct port **ports, size_t **places, size_t *count,
                             struct error *err)
{
    struct port *shown = ARENA_NEW(arena, struct port, inner->index.count);
    if (!shown || !(*places = ARENA_NEW(arena, size_t, inner->index.count)))
        return fail_no_memory(err);

    *ports = shown;
    *count = 0;
    for (size_t place = 0; place < inner->index.count; place++) {
        if (inner->is_taken[place])
            continue;
        shown[*count] = inner->index.ports[place];
        (*places)[(*count)++] = place;
    }
    return ST_OK;
}

static struct program *stateful_program(struct model *model)
{
    return model_program(model->stateful->inner);
}

static void stateful_destroy(struct model *model)
{
    model_destroy(model->stateful->inner);
}

enum status stateful_wrap(struct model **model, struct config *config, struct error *err)
{
    static const struct model_ops ops = {.program = stateful_program, .destroy = stateful_destroy};
    Inference__ModelSequenceBatching *batching = config->message.sequence_batching;
    struct model *inner = *model;
    TRY(check_settings(config, inner, err));
    if (batching->max_sequence_idle_microseconds == 0)
        batching->max_sequence_idle_microseconds = USUAL_IDLE_US;

    struct arena *arena = &config->arena;
    struct stateful *self = ARENA_NEW(arena, struct stateful, 1);
    if (!self)
        return fail_no_memory(err);
    *self = (struct stateful){
        .model = *inner,
        .inner = inner,
        .controls = ARENA_NEW(arena, struct control_port, batching->n_control_input),
        .states = ARENA_NEW(arena, struct state_port, batching->n_state),
        .has_batch_axis = config->max_batch_size > 0,
        .max_idle_ns = MIN(batching->max_sequence_idle_microseconds, LONGEST_IDLE_US) * NS_PER_US,
        .identity = hash_bytes(0, inner->fingerprint, sizeof inner->fingerprint),
    };
    if (!self->controls || !self->states)
        return fail_no_memory(err);

    struct stateful_draft draft = {.config = config, .self = self};
    struct model *outer = &self->model;
    TRY(inner_ports_init(&draft.inputs, "input", inner->inputs, inner->input_count, arena, err));
    TRY(inner_ports_init(&draft.outputs, "output", inner->outputs, inner->output_count, arena,
                         err));
    TRY(take_ports(&draft, err));
    TRY(show_rest(&draft.inputs, arena, &outer->inputs, &self->input_places, &outer->input_count,
                  err));
    TRY(show_rest(&draft.outputs, arena, &outer->outputs, &self->output_places,
                  &outer->output_count, err));

    outer->ops = &ops;
    outer->stages = stateful_stages;
    outer->stateful = self;
    *model = outer;
    return ST_OK;
}
