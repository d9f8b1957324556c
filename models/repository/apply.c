/* apply.c: matches a configuration's inputs and outputs with a model's, and fills in the rest. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/macros.h"
#include "models/image/model.h"
#include "models/repository/config.h"
#include "models/repository/facade.h"
#include "models/repository/stateful.h"
#include "models/stages/port_index.h"
#include "models/text/model.h"

/* What a model that batches says of itself, if its configuration does not. It is no limit. */
#define SHOWN_BATCH_SIZE 1024

#define TYPE(name) INFERENCE__DATA_TYPE__TYPE_##name

static const Inference__DataType config_types[DT_BYTES + 1] = {
    [DT_BOOL] = TYPE(BOOL),  [DT_U8] = TYPE(UINT8),     [DT_U16] = TYPE(UINT16),
    [DT_U32] = TYPE(UINT32), [DT_U64] = TYPE(UINT64),   [DT_I8] = TYPE(INT8),
    [DT_I16] = TYPE(INT16),  [DT_I32] = TYPE(INT32),    [DT_I64] = TYPE(INT64),
    [DT_F16] = TYPE(FP16),   [DT_BF16] = TYPE(BF16),    [DT_F32] = TYPE(FP32),
    [DT_F64] = TYPE(FP64),   [DT_BYTES] = TYPE(STRING),
};

/* What a ModelInput and a ModelOutput have in common, as pointers into either. */
struct declaration {
    const void *message;
    char **name;
    Inference__DataType *type;
    int64_t **dims;
    size_t *rank;
    Inference__ModelTensorReshape **reshape;
};

#define DECLARATION(port)                                                                         \
    (struct declaration)                                                                          \
    {                                                                                             \
        port, &(port)->name, &(port)->data_type, &(port)->dims, &(port)->n_dims, &(port)->reshape \
    }

/* The inputs or the outputs. */
struct config_ports {
    struct config *config;
    bool is_input;
    const struct port *model_ports;
    size_t model_count;
    struct facade_side *facade;

    /* Set by match_side(). */
    struct port_index index;
    bool *is_taken; /* for each of the model's ports: whether the facade has it */
};

static const char *kind_of(const struct config_ports *side)
{
    return side->is_input ? "input" : "output";
}

static size_t declared_count(const struct config_ports *side)
{
    return side->is_input ? side->config->message.n_input : side->config->message.n_output;
}

static struct declaration declaration_at(const struct config_ports *side, size_t index)
{
    Inference__ModelConfig *message = &side->config->message;
    return side->is_input ? DECLARATION(message->input[index])
                          : DECLARATION(message->output[index]);
}

static const char *type_name(Inference__DataType type)
{
    return protobuf_c_enum_descriptor_get_value(&inference__data_type__descriptor, (int)type)->name;
}

const char *config_type_name(enum dtype dtype)
{
    return type_name(config_types[dtype]);
}

enum dtype config_dtype(Inference__DataType type)
{
    for (size_t dtype = 0; dtype < COUNT_OF(config_types); dtype++)
        if (config_types[dtype] == type)
            return (enum dtype)dtype;
    return DT_NONE;
}

/* Shapes */

enum status config_shape(const int64_t *dims, size_t count, bool adds_batch_axis, struct shape *out,
                         struct error *err)
{
    if (count + adds_batch_axis > MAX_RANK)
        return fail(err, ST_INVALID, "the rank is over the limit of %d", MAX_RANK);

    *out = (struct shape){adds_batch_axis, {-1}};
    for (size_t i = 0; i < count; i++) {
        if (dims[i] < -1)
            return fail(err, ST_INVALID, "a size must be -1, or 0 or more");
        out->dims[out->rank++] = dims[i];
    }
    return ST_OK;
}

/* The product of the fixed sizes, and how many are free. */
static int64_t measure(const struct shape *shape, int *free_count)
{
    int64_t product = 1;
    *free_count = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        *free_count += shape->dims[axis] < 0;
        product = saturating_mul(product, llabs(shape->dims[axis]));
    }
    return product;
}

static enum status check_reshape(const struct shape *outer, const struct shape *inner,
                                 struct error *err)
{
    int outer_free, inner_free;
    int64_t elements = measure(outer, &outer_free);
    if (elements == measure(inner, &inner_free) && outer_free == inner_free && elements > 0 &&
        elements <= MAX_TENSOR_ELEMENTS)
        return ST_OK;
    return fail(err, ST_INVALID, "%s cannot be reshaped to %s", shape_text(outer).text,
                shape_text(inner).text);
}

bool shapes_can_agree(const struct shape *a, const struct shape *b)
{
    for (int axis = 0; axis < a->rank && a->rank == b->rank; axis++)
        if (a->dims[axis] >= 0 && b->dims[axis] >= 0 && a->dims[axis] != b->dims[axis])
            return false;
    return a->rank == b->rank;
}

/* Without max_batch_size, Triton takes one axis too few as a sign that the model batches. */
static enum status settle_shapes(const struct config *config, struct declaration declared,
                                 struct port *port, struct shape *inner, struct error *err)
{
    const Inference__ModelTensorReshape *reshape = *declared.reshape;
    const struct shape model_shape = port->shape;
    size_t inner_rank = reshape ? reshape->n_shape : *declared.rank;
    bool adds_batch_axis = config->message.max_batch_size > 0 ||
                           (inner_rank + 1 == (size_t)model_shape.rank && model_shape.dims[0] < 0);
    if (*declared.rank == 0 && !reshape &&
        !shapes_can_agree(&model_shape, &(struct shape){adds_batch_axis, {-1}}))
        return fail(err, ST_INVALID, "it has no dims, and the model has %s",
                    shape_text(&model_shape).text);

    TRY(config_shape(*declared.dims, *declared.rank, adds_batch_axis, &port->shape, err));
    TRY(config_shape(reshape ? reshape->shape : *declared.dims, inner_rank, adds_batch_axis, inner,
                     err));
    if (reshape)
        TRY(check_reshape(&port->shape, inner, err));

    /* Triton has no scalars, and writes one as [1]. */
    if (model_shape.rank == 0 && shape_equal(inner, &(struct shape){1, {1}}))
        inner->rank = 0;
    if (shapes_can_agree(inner, &model_shape))
        return ST_OK;
    return fail(err, ST_INVALID, "the configuration makes it %s%s, but the model has %s",
                shape_text(inner).text, adds_batch_axis ? " with the batch axis" : "",
                shape_text(&model_shape).text);
}

/* Ports */

static size_t take_port(const struct config_ports *side, size_t place)
{
    struct facade_side *facade = side->facade;
    facade->ports[facade->count] = side->model_ports[place];
    facade->inner[facade->count] = side->model_ports[place].shape;
    facade->model_places[facade->count] = place;
    side->is_taken[place] = true;
    return facade->count++;
}

static enum status add_declared(const struct config_ports *side, struct declaration declared,
                                struct error *err)
{
    size_t place = port_index_find(&side->index, *declared.name);
    if (place == side->model_count) {
        error_set(err, "the model has none of that name; it has");
        port_index_list(&side->index, err);
        return ST_INVALID;
    }
    if (side->is_taken[place])
        return fail(err, ST_INVALID, "it is declared twice");

    Inference__DataType type = config_types[side->model_ports[place].dtype];
    if (*declared.type != type && *declared.type != TYPE(INVALID))
        return fail(err, ST_INVALID, "the configuration makes it %s, but the model has %s",
                    type_name(*declared.type), type_name(type));

    size_t index = take_port(side, place);
    return settle_shapes(side->config, declared, &side->facade->ports[index],
                         &side->facade->inner[index], err);
}

/* Triton's configuration has no empty dims: under a batch axis, it shows [N] as [N,1]. */
static void add_undeclared(const struct config_ports *side, size_t place)
{
    struct shape *shape = &side->facade->ports[take_port(side, place)].shape;
    if (side->config->message.max_batch_size > 0 && shape->rank == 1)
        shape->dims[shape->rank++] = 1;
}

static enum status check_batch_axis(const struct config_ports *side, size_t place,
                                    struct error *err)
{
    const int32_t *most = &side->config->message.max_batch_size;
    const struct port *port = &side->model_ports[place];
    if (*most == 0 ||
        (port->shape.rank > 0 && (port->shape.dims[0] < 0 || port->shape.dims[0] == *most)))
        return ST_OK;
    return config_refuse(side->config, most, err,
                         "max_batch_size needs a free leading axis, but %s '%s' is %s; make it 0",
                         kind_of(side), port->name, shape_text(&port->shape).text);
}

/* The declared ports come first, in their order. Undeclared outputs are hidden, unless all are. */
static enum status match_side(struct config_ports *side, struct error *err)
{
    struct arena *arena = &side->config->arena;
    struct facade_side *facade = side->facade;
    facade->ports = ARENA_NEW(arena, struct port, side->model_count);
    facade->inner = ARENA_NEW(arena, struct shape, side->model_count);
    facade->model_places = ARENA_NEW(arena, size_t, side->model_count);
    side->is_taken = ARENA_NEW(arena, bool, side->model_count);
    if (!facade->ports || !facade->inner || !facade->model_places || !side->is_taken)
        return fail_no_memory(err);
    TRY(port_index_init(&side->index, side->model_ports, side->model_count, arena, err));

    for (size_t i = 0; i < declared_count(side); i++) {
        struct declaration declared = declaration_at(side, i);
        if (add_declared(side, declared, err) != ST_OK) {
            error_prefix(err, "%s '%.200s'", kind_of(side), *declared.name);
            pbtxt_blame(&side->config->document, declared.message, err);
            return ST_INVALID;
        }
    }

    for (size_t place = 0; place < side->model_count; place++) {
        if (!side->is_taken[place] && (side->is_input || declared_count(side) == 0))
            add_undeclared(side, place);
        if (side->is_taken[place])
            TRY(check_batch_axis(side, place, err));
    }
    return ST_OK;
}

/* Completing the message */

static bool declare_rest(struct config *config, const struct facade_plan *plan)
{
    Inference__ModelConfig *message = &config->message;
    struct arena *arena = &config->arena;

    for (; message->n_input < plan->inputs.count; message->n_input++) {
        Inference__ModelInput *input = arena_alloc(arena, sizeof *input);
        message->input = arena_grow(arena, message->input, message->n_input, sizeof(void *));
        if (!input || !message->input)
            return false;
        inference__model_input__init(message->input[message->n_input] = input);
    }

    for (; message->n_output < plan->outputs.count; message->n_output++) {
        Inference__ModelOutput *output = arena_alloc(arena, sizeof *output);
        message->output = arena_grow(arena, message->output, message->n_output, sizeof(void *));
        if (!output || !message->output)
            return false;
        inference__model_output__init(message->output[message->n_output] = output);
    }
    return true;
}

/* Tools such as perf_analyzer take a batch axis only from max_batch_size. */
static bool has_batch_axes(const struct facade_side *side)
{
    for (size_t i = 0; i < side->count; i++)
        if (side->ports[i].shape.rank < 2 || side->ports[i].shape.dims[0] >= 0 ||
            side->inner[i].rank < 1 || side->inner[i].dims[0] >= 0)
            return false;
    return true;
}

/* Before the message is completed. */
static bool spells_out_every_axis(const Inference__ModelConfig *message,
                                  const struct facade_side *outputs)
{
    for (size_t i = 0; i < message->n_output; i++)
        if (message->output[i]->n_dims != (size_t)outputs->ports[i].shape.rank)
            return false;
    return message->n_output > 0;
}

static bool describe_side(const struct config_ports *side)
{
    size_t skipped = side->config->message.max_batch_size > 0;
    for (size_t i = 0; i < side->facade->count; i++) {
        struct declaration declared = declaration_at(side, i);
        struct port *port = &side->facade->ports[i];
        struct shape *inner = &side->facade->inner[i];

        *declared.name = (char *)port->name;
        *declared.type = config_types[port->dtype];
        *declared.dims = port->shape.dims + skipped;
        *declared.rank = (size_t)port->shape.rank - skipped;
        if (!*declared.reshape && inner->rank != port->shape.rank) {
            if (!(*declared.reshape =
                      ARENA_NEW(&side->config->arena, Inference__ModelTensorReshape, 1)))
                return false;
            inference__model_tensor_reshape__init(*declared.reshape);
        }
        if (*declared.reshape) {
            (*declared.reshape)->shape = inner->dims + skipped;
            (*declared.reshape)->n_shape = (size_t)inner->rank - skipped;
        }
        if (side->is_input)
            side->config->message.input[i]->optional = port->optional;
    }
    return true;
}

/* Labels */

static enum status split_lines(struct arena *arena, const char *text, struct labels *out,
                               struct error *err)
{
    const char **names = NULL;
    for (size_t count = 0; *text; *out = (struct labels){names, ++count}) {
        size_t length = strcspn(text, "\r\n");
        names = arena_grow(arena, names, count, sizeof *names);
        if (!names || !(names[count] = arena_strndup(arena, text, length)))
            return fail_no_memory(err);

        text += length;
        text += *text == '\r';
        text += *text == '\n';
    }
    return ST_OK;
}

static enum status read_labels(struct config *config, const char *name, struct labels *out,
                               struct error *err)
{
    if (!config->folder)
        return fail(err, ST_INVALID, "label_filename needs a model that is in a repository");

    char path[PATH_MAX], *text;
    size_t length;
    TRY(path_write(path, config->folder, name, err));
    if (file_read_text(path, &text, &length, err) != ST_OK)
        return ST_INVALID;

    enum status status = split_lines(&config->arena, text, out, err);
    free(text);
    return status;
}

static enum status find_labels(struct config *config, const struct model *model, struct error *err)
{
    const Inference__ModelConfig *message = &config->message;
    if (!(config->labels = ARENA_NEW(&config->arena, struct labels, message->n_output)))
        return fail_no_memory(err);
    if (model->text && model->text->kind == TEXT_CLASSIFIER)
        config->labels[0] = (struct labels){model->text->labels, (size_t)model->text->width};
    if (model->task == TASK_IMAGE_CLASSIFICATION)
        config->labels[0] =
            (struct labels){model->image->labels, (size_t)model->image->label_count};

    for (size_t i = 0; i < message->n_output; i++) {
        char *const *name = &message->output[i]->label_filename;
        enum status status = **name ? read_labels(config, *name, &config->labels[i], err) : ST_OK;
        if (status != ST_OK) {
            pbtxt_blame(&config->document, name, err);
            return status;
        }
    }
    return ST_OK;
}

enum status config_apply(struct config *config, struct model **model, struct error *err)
{
    Inference__ModelConfig *message = &config->message;
    if (message->sequence_batching)
        TRY(stateful_wrap(model, config, err));

    const struct model *inner = *model;
    bool changes_ports =
        message->n_input > 0 || message->n_output > 0 || message->max_batch_size > 0;
    if (inner->task != TASK_NONE && changes_ports)
        return config_refuse(config, NULL, err,
                             "a checkpoint takes any number of texts, so remove input, output "
                             "and max_batch_size");

    const Inference__ModelTransactionPolicy *transactions = message->model_transaction_policy;
    if (transactions && transactions->decoupled && !inner->is_decoupled)
        return config_refuse(config, transactions, err,
                             "the model is not decoupled: each request gets one reply");

    struct facade_plan plan = {.max_batch_size = message->max_batch_size};
    struct config_ports sides[] = {
        {config, true, inner->inputs, inner->input_count, .facade = &plan.inputs},
        {config, false, inner->outputs, inner->output_count, .facade = &plan.outputs},
    };
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        TRY(match_side(&sides[i], err));

    config->has_no_batch = spells_out_every_axis(message, &plan.outputs);
    if (!declare_rest(config, &plan))
        return fail_no_memory(err);
    if (config->folder && !changes_ports && !inner->stateful && has_batch_axes(&plan.inputs) &&
        has_batch_axes(&plan.outputs))
        message->max_batch_size = SHOWN_BATCH_SIZE;
    for (size_t i = 0; i < COUNT_OF(sides); i++)
        if (!describe_side(&sides[i]))
            return fail_no_memory(err);

    static const Inference__ModelTransactionPolicy decoupled = {
        PROTOBUF_C_MESSAGE_INIT(&inference__model_transaction_policy__descriptor), true};
    if (inner->is_decoupled)
        message->model_transaction_policy = (Inference__ModelTransactionPolicy *)&decoupled;

    bool is_onnx =
        inner->task == TASK_NONE && !inner->ensemble && (config->folder || *message->backend);
    message->name = (char *)inner->name;
    if (!*message->platform)
        message->platform = is_onnx ? "onnxruntime_onnx" : (char *)inner->platform;
    TRY(find_labels(config, inner, err));
    return changes_ports ? facade_wrap(model, &plan, err) : ST_OK;
}
