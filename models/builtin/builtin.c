#include "models/builtin/builtin.h"

#include <string.h>

#include "base/macros.h"

static const struct builtin *const builtins[] = {
    &builtin_matmul,
    &builtin_outer_tanh,
    &builtin_softmax,
    &builtin_attention,
};

struct builtin_model {
    struct model model;
    const struct builtin *builtin;
    struct plan_cache cache;
};

static enum status start_key(const struct model *model, const struct binding *binding,
                             struct plan_key *key, struct error *err)
{
    const struct tensor *inputs = binding->inputs;
    enum dtype dtype = inputs[0].dtype;
    if (dtype != DT_F32 && dtype != DT_F16 && dtype != DT_BF16)
        return fail(err, ST_INVALID, "%s has datatype %s, but must be FP32, FP16 or BF16",
                    model->inputs[0].name, dtype_name(dtype));

    for (size_t i = 0; i < model->input_count; i++) {
        if (tensor_is_present(&inputs[i]) && inputs[i].dtype != dtype)
            return fail(err, ST_INVALID, "%s is %s and %s is %s; all inputs must have one datatype",
                        model->inputs[0].name, dtype_name(dtype), model->inputs[i].name,
                        dtype_name(inputs[i].dtype));
        key->dtypes[i] = (uint8_t)inputs[i].dtype;
        key->ranks[i] = (uint8_t)inputs[i].shape.rank;
    }

    for (size_t i = 0; i < model->output_count; i++)
        key->outputs |= (uint8_t)(binding->is_wanted[i] << i);
    return ST_OK;
}

/* Every size is a symbol of its own. Shape inference finds out which must agree. */
static struct value *add_input(struct graph *graph, const char *name, const struct plan_key *key,
                               size_t index)
{
    struct dims shape = {.rank = key->ranks[index]};
    for (int axis = 0; axis < shape.rank; axis++) {
        const char *symbol = graph_text(graph, "%s[%d]", name, axis);
        shape.at[axis] = key->unit_axes[index] >> axis & 1 ? &dim_one : graph_symbol(graph, symbol);
    }
    return graph_input(graph, name, (enum dtype)key->dtypes[index], &shape);
}

static enum status compile(const struct builtin_model *self, const struct plan_key *key,
                           struct program **out, struct error *err)
{
    const struct model *model = &self->model;
    struct graph *graph = graph_create(NULL);
    if (!graph)
        return fail_no_memory(err);
    graph->scope = model->name;

    struct value *inputs[BUILTIN_MAX_INPUTS] = {0};
    for (size_t i = 0; i < model->input_count; i++)
        if (key->dtypes[i] != DT_NONE)
            inputs[i] = add_input(graph, model->inputs[i].name, key, i);

    struct value *outputs[BUILTIN_MAX_OUTPUTS] = {0};
    self->builtin->build(graph, key, inputs, outputs);
    for (size_t i = 0; i < model->output_count && graph_is_ok(graph); i++)
        if (key->outputs >> i & 1)
            graph_output(graph, model->outputs[i].name, outputs[i]);

    return program_compile(graph, model->config.devices, out, err);
}

static enum status find_program(struct builtin_model *self, const struct plan_key *key,
                                const struct binding *binding, struct program **program,
                                struct error *err)
{
    if ((*program = plan_cache_find(&self->cache, key)))
        return ST_OK;

    TRY(stage_may_spend(binding, UNBOUNDED_NS));
    TRY(compile(self, key, program, err));
    program_log_plans(*program, self->model.name);
    *program = plan_cache_add(&self->cache, key, *program);
    return ST_OK;
}

static enum status make_task(struct binding *binding, struct error *err)
{
    struct model *model = binding->cursor.model;
    struct builtin_model *self = (struct builtin_model *)model;
    struct plan_key key = {0};
    union op_attrs attrs = {0};

    enum status status = start_key(model, binding, &key, err);
    if (status == ST_OK)
        status = self->builtin->read(binding->request, binding->inputs, &key, &attrs, err);
    if (status != ST_OK) {
        error_prefix(err, "%s", model->name);
        return status;
    }

    struct program *program;
    TRY(find_program(self, &key, binding, &program, err));
    status = stage_bind_program(binding, program, err);
    program_release(program);
    TRY(status);

    binding->tasks->attrs = attrs;
    if (self->builtin->correct_cost)
        self->builtin->correct_cost(&key, binding->tasks);
    return ST_OK;
}

static const struct stage stages[] = {{.run = make_task}, {.is_graph = true}, {0}};

static struct program *builtin_program(struct model *model)
{
    return plan_cache_latest(&((struct builtin_model *)model)->cache);
}

static void builtin_destroy(struct model *model)
{
    plan_cache_fini(&((struct builtin_model *)model)->cache);
    free(model);
}

static const struct model_ops builtin_ops = {
    .program = builtin_program,
    .destroy = builtin_destroy,
};

static size_t count_ports(const struct port *ports, size_t most)
{
    size_t count = 0;
    while (count < most && ports[count].name)
        count++;
    return count;
}

const char *builtin_name(size_t index)
{
    return index < COUNT_OF(builtins) ? builtins[index]->name : NULL;
}

enum status model_create_builtin(const char *name, const struct model_config *config,
                                 struct model **out, struct error *err)
{
    size_t index = 0;
    while (strcmp(builtins[index]->name, name) != 0)
        if (++index == COUNT_OF(builtins))
            return fail(err, ST_NOT_FOUND, "no built-in model is named '%s'", name);

    struct builtin_model *self = malloc(sizeof *self);
    if (!self)
        return fail_no_memory(err);

    const struct builtin *builtin = builtins[index];
    self->builtin = builtin;
    self->model = (struct model){
        .ops = &builtin_ops,
        .stages = stages,
        .config = *config,
        .name = builtin->name,
        .platform = "tensord_kernel",
        .inputs = builtin->inputs,
        .outputs = builtin->outputs,
        .input_count = count_ports(builtin->inputs, BUILTIN_MAX_INPUTS),
        .output_count = count_ports(builtin->outputs, BUILTIN_MAX_OUTPUTS),
        .is_generic = true,
    };
    plan_cache_init(&self->cache);

    *out = &self->model;
    return ST_OK;
}
