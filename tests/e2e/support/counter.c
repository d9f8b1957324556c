/* counter.c: a decoupled model for tests, which the linker adds to the daemon's built-in ones.
 *
 * Each round adds 1 to a number, and emits `text_input` with that number after it. The parameter
 * `count` is the last number; without it there is no end. The round numbered `fail_at` fails. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "graph/ir/build.h"
#include "models/model_ops.h"
#include "models/stages/parameters.h"

#define NAME "counter"
#define NUMBER_BYTES 24

struct counter {
    struct model model;
    struct program *add_one;
};

struct counting {
    int64_t number, count, fail_at;
    struct tensor input;
    struct task task;

    char *bytes; /* of `text` */
    size_t prefix_bytes;
    struct text text;
};

static struct program *program_of(const struct binding *binding)
{
    return ((struct counter *)binding->cursor.model)->add_one;
}

static enum status begin(struct binding *binding, struct error *err)
{
    const struct tensor *given = &binding->inputs[0];
    if (given->dtype != DT_BYTES || shape_elements(&given->shape) != 1)
        return fail(err, ST_INVALID, "text_input must be one text");

    const struct text *prefix = given->data;
    struct counting *self = binding->state = ARENA_NEW(binding->arena, struct counting, 1);
    if (!self || !(self->bytes = arena_alloc(binding->arena, prefix->length + NUMBER_BYTES)))
        return arena_fail(binding->arena, err);
    TRY(parameter_int(binding->request, "count", &self->count, err));
    TRY(parameter_int(binding->request, "fail_at", &self->fail_at, err));

    const struct shape one = {1, {1}};
    self->text.bytes = memcpy(self->bytes, prefix->bytes, prefix->length);
    self->prefix_bytes = prefix->length;
    *binding->results[0] = tensor_dense(&self->text, DT_BYTES, &one);

    self->input = tensor_dense(&self->number, DT_I64, &one);
    self->task.inputs = &self->input;
    TRY(program_bind(program_of(binding), binding->cursor.model->config.limits, binding->arena,
                     &self->task, err));
    binding->tasks = &self->task;
    binding->task_count = 1;
    return ST_OK;
}

static enum status advance(struct binding *binding, struct error *err)
{
    struct counting *self = binding->state;
    self->number = *(const int64_t *)self->task.outputs[0].data;
    if (self->number == self->fail_at)
        return fail(err, ST_INVALID, "cannot count to %" PRId64, self->number);

    int digits = snprintf(self->bytes + self->prefix_bytes, NUMBER_BYTES, "%" PRId64, self->number);
    self->text.length = self->prefix_bytes + (size_t)digits;
    if (self->number == self->count)
        return ST_OK;

    TRY(stage_emit(binding, err));
    self->task.program = program_retain(program_of(binding));
    binding->task_count = 1;
    return ST_OK;
}

static struct program *counter_program(struct model *model)
{
    return program_retain(((struct counter *)model)->add_one);
}

static void counter_destroy(struct model *model)
{
    program_release(((struct counter *)model)->add_one);
    free(model);
}

static enum status compile(const struct model_config *config, struct program **out,
                           struct error *err)
{
    struct graph *graph = graph_create(NULL);
    if (!graph)
        return fail_no_memory(err);

    struct value *x = graph_input(graph, "x", DT_I64, &(struct dims){1, {&dim_one}});
    graph_output(graph, "y", build_binary(graph, FN_ADD, x, graph_scalar(graph, DT_I64, 1)));
    return program_compile(graph, config->devices, out, err);
}

static enum status counter_create(const struct model_config *config, struct model **out,
                                  struct error *err)
{
    static const struct model_ops ops = {counter_program, counter_destroy};
    static const struct stage stages[] = {{.run = begin}, {advance, .is_graph = true}, {0}};
    static const struct port input = {"text_input", DT_BYTES, {1, {1}}, false},
                             output = {"text_output", DT_BYTES, {1, {1}}, false};

    struct counter *self = calloc(1, sizeof *self);
    if (!self)
        return fail_no_memory(err);

    self->model = (struct model){.ops = &ops,
                                 .stages = stages,
                                 .config = *config,
                                 .name = NAME,
                                 .platform = "test",
                                 .inputs = &input,
                                 .outputs = &output,
                                 .input_count = 1,
                                 .output_count = 1,
                                 .is_decoupled = true};
    enum status status = compile(config, &self->add_one, err);
    if (status == ST_OK)
        *out = &self->model;
    else
        counter_destroy(&self->model);
    return status;
}

/* The linker's --wrap chooses these names. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
__typeof__(builtin_name) __real_builtin_name, __wrap_builtin_name;
__typeof__(model_create_builtin) __real_model_create_builtin, __wrap_model_create_builtin;

const char *__wrap_builtin_name(size_t index)
{
    return index == 0 ? NAME : __real_builtin_name(index - 1);
}

enum status __wrap_model_create_builtin(const char *name, const struct model_config *config,
                                        struct model **out, struct error *err)
{
    return strcmp(name, NAME) == 0 ? counter_create(config, out, err)
                                   : __real_model_create_builtin(name, config, out, err);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
