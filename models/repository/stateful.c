/* stateful.c: the stages of a stateful model. */
#include "models/repository/stateful.h"

#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>

#include "base/macros.h"
#include "models/stages/copies.h"
#include "models/stages/parameters.h"
#include "models/stages/stage.h"

#define KIND(name) INFERENCE__MODEL_SEQUENCE_BATCHING__CONTROL__KIND__CONTROL_SEQUENCE_##name

enum status sequence_marks_read(const struct request *request, const char *model_name,
                                struct sequence_marks *out, struct error *err)
{
    *out = (struct sequence_marks){0};
    TRY(parameter_bool(request, "sequence_start", &out->starts, err));
    TRY(parameter_bool(request, "sequence_end", &out->ends, err));
    if (parameter_string(request, "sequence_id", &out->text, err) != ST_OK)
        TRY(parameter_uint(request, "sequence_id", &out->number, err));

    size_t length = out->text ? strnlen(out->text, MAX_SEQUENCE_ID_BYTES + 1) : 0;
    if (length > MAX_SEQUENCE_ID_BYTES)
        return fail(err, ST_INVALID, "parameter 'sequence_id' is over the limit of %d bytes",
                    MAX_SEQUENCE_ID_BYTES);
    if (length == 0 && out->number == 0)
        return fail(err, ST_INVALID,
                    "model '%s' keeps state, so a request needs the parameter 'sequence_id': a "
                    "number above 0, or a string that is not empty",
                    model_name);
    return ST_OK;
}

/* Controls */

static enum status write_id(const struct sequence_marks *marks, const struct port *port,
                            void *element, struct error *err)
{
    bool takes_text = port->dtype == DT_BYTES;
    if (takes_text != (marks->text != NULL))
        return fail(err, ST_INVALID, "parameter 'sequence_id' must be a %s, for input '%s'",
                    takes_text ? "string" : "number", port->name);
    if (takes_text) {
        *(struct text *)element = text_of(marks->text);
        return ST_OK;
    }

    element_store_int(element, port->dtype, 0, (int64_t)marks->number);
    int64_t stored = element_load_int(element, port->dtype, 0);
    if ((uint64_t)stored != marks->number || (stored < 0 && port->dtype != DT_U64))
        return fail(err, ST_INVALID,
                    "parameter 'sequence_id' is %" PRIu64 ", too large for input '%s', which is %s",
                    marks->number, port->name, dtype_name(port->dtype));
    return ST_OK;
}

/* Every row of a batch is a request, so each is ready. */
static enum status make_control(const struct control_port *control, const struct port *port,
                                struct binding *binding, struct tensor *out, struct error *err)
{
    struct shape shape = {.rank = port->shape.rank};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    void *element = arena_alloc(binding->arena, dtype_size(port->dtype));
    if (!element)
        return arena_fail(binding->arena, err);
    *out = tensor_dense(element, port->dtype, &shape);

    const struct sequence_marks *marks = &binding->turn->marks;
    if (control->kind == KIND(CORRID))
        return write_id(marks, port, element, err);

    bool is_on = control->kind == KIND(READY) ||
                 (control->kind == KIND(START) ? marks->starts : marks->ends);
    element_store_double(element, port->dtype, 0, control->values[is_on]);
    return ST_OK;
}

/* The stages */

static enum status gather_inputs(const struct stateful *self, struct binding *binding,
                                 struct tensor *inputs, struct error *err)
{
    for (size_t i = 0; i < self->model.input_count; i++) {
        const struct tensor *given = &binding->inputs[i];
        if (self->has_batch_axis && given->shape.rank > 0 && given->shape.dims[0] != 1)
            return fail(err, ST_INVALID,
                        "input '%s' has a batch of %" PRId64 ", but in a sequence it must be 1",
                        self->model.inputs[i].name, given->shape.dims[0]);
        inputs[self->input_places[i]] = *given;
    }

    for (size_t i = 0; i < self->control_count; i++) {
        size_t place = self->controls[i].input;
        TRY(make_control(&self->controls[i], &self->inner->inputs[place], binding, &inputs[place],
                         err));
    }

    const struct sequence_state *state = binding->turn->state;
    for (size_t i = 0; i < self->state_count; i++)
        inputs[self->states[i].input] = state ? state->tensors[i] : self->states[i].initial;
    return ST_OK;
}

static enum status call_inner(struct binding *binding, struct error *err)
{
    const struct stateful *self = binding->cursor.model->stateful;
    struct model *inner = self->inner;
    struct arena *arena = binding->arena;
    struct tensor *inputs = ARENA_NEW(arena, struct tensor, inner->input_count);
    struct tensor *hidden = ARENA_NEW(arena, struct tensor, self->state_count);
    bool *is_wanted = ARENA_NEW(arena, bool, inner->output_count);
    struct tensor **results = ARENA_NEW(arena, struct tensor *, inner->output_count);
    if (!inputs || !hidden || !is_wanted || !results)
        return arena_fail(arena, err);
    TRY(gather_inputs(self, binding, inputs, err));

    for (size_t i = 0; i < self->state_count; i++)
        results[self->states[i].output] = &hidden[i];
    for (size_t i = 0; i < self->model.output_count; i++)
        if (binding->is_wanted[i])
            results[self->output_places[i]] = binding->results[i];
    for (size_t i = 0; i < inner->output_count; i++)
        is_wanted[i] = results[i] != NULL;

    binding->inputs = inputs;
    binding->is_wanted = is_wanted;
    binding->results = binding->turn->results = results;
    return stage_call_model(binding, inner, err);
}

static enum status keep_state(struct binding *binding, struct error *err)
{
    const struct stateful *self = binding->cursor.model->stateful;
    struct sequence_turn *turn = binding->turn;
    if (turn->marks.ends || self->state_count == 0)
        return ST_OK;

    double cost_ns = 0;
    for (size_t i = 0; i < self->state_count; i++)
        cost_ns += tensor_copy_ns(turn->results[self->states[i].output]);
    TRY(stage_may_spend(binding, cost_ns));

    size_t offset =
        ROUND_UP(sizeof(struct sequence_state) + self->state_count * sizeof(struct tensor),
                 alignof(max_align_t));
    size_t size_bytes = offset;
    for (const struct state_port *port = self->states; port < self->states + self->state_count;
         port++) {
        const struct tensor *made = turn->results[port->output];
        if (!shapes_can_agree(&made->shape, &port->shape))
            return fail(err, ST_INVALID, "state '%s' is %s, but the model's configuration says %s",
                        self->inner->outputs[port->output].name, shape_text(&made->shape).text,
                        shape_text(&port->shape).text);
        size_bytes += tensor_copy_bytes(made);
    }

    struct sequence_state *state = turn->next_state = malloc(size_bytes);
    if (!state)
        return fail_no_memory(err);

    state->size_bytes = size_bytes;
    for (size_t i = 0; i < self->state_count; i++) {
        const struct tensor *made = turn->results[self->states[i].output];
        state->tensors[i] = tensor_copy(made, (char *)state + offset);
        offset += tensor_copy_bytes(made);
    }
    return ST_OK;
}

static const struct stage stages[] = {{.run = call_inner}, {.run = keep_state}, {0}};
const struct stage *const stateful_stages = stages;
