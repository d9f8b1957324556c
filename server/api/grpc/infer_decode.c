#include <inttypes.h>

#include "models/stages/parameters.h"
#include "proto/inference.pb-c.h"
#include "server/api/grpc/rpc.h"
#include "server/api/oip/tensors.h"

#define FIELD_RAW_INPUT_CONTENTS 7
#define CHOICE(name) INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_##name##_PARAM

typedef Inference__ModelInferRequest request_message;
typedef Inference__ModelInferRequest__InferInputTensor input_message;

/* Typed contents. */

/* The field that holds each datatype, and what protobuf-c makes of its elements. */
static const struct {
    const char *field;
    enum dtype unpacked;
} typed_forms[DT_BYTES + 1] = {
    [DT_BOOL] = {"bool_contents", DT_I32},  [DT_I8] = {"int_contents", DT_I32},
    [DT_I16] = {"int_contents", DT_I32},    [DT_I32] = {"int_contents", DT_I32},
    [DT_I64] = {"int64_contents", DT_I64},  [DT_U8] = {"uint_contents", DT_U32},
    [DT_U16] = {"uint_contents", DT_U32},   [DT_U32] = {"uint_contents", DT_U32},
    [DT_U64] = {"uint64_contents", DT_U64}, [DT_F32] = {"fp32_contents", DT_F32},
    [DT_F64] = {"fp64_contents", DT_F64},   [DT_BYTES] = {"bytes_contents", DT_NONE},
};

/* Finds the elements, which must all be in the datatype's own field. */
static enum status find_elements(const Inference__InferTensorContents *contents, enum dtype dtype,
                                 void **elements, size_t *count, struct error *err)
{
    const char *wanted = typed_forms[dtype].field;
    if (!wanted)
        return fail(err, ST_INVALID, "%s has no typed contents; use raw_input_contents",
                    dtype_name(dtype));

    for (size_t i = 0; contents && i < contents->base.descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &contents->base.descriptor->fields[i];
        size_t found = *(const size_t *)((const char *)contents + field->quantifier_offset);
        if (found == 0)
            continue;
        if (strcmp(field->name, wanted) != 0)
            return fail(err, ST_INVALID, "%s goes in %s, not in %s", dtype_name(dtype), wanted,
                        field->name);

        *count = found;
        memcpy(elements, (const char *)contents + field->offset, sizeof *elements);
    }
    return ST_OK;
}

static enum status convert(const void *elements, const struct tensor *tensor, struct error *err)
{
    for (int64_t i = 0, count = shape_elements(&tensor->shape); i < count; i++) {
        if (tensor->dtype == DT_BYTES) {
            ProtobufCBinaryData element = ((const ProtobufCBinaryData *)elements)[i];
            ((struct text *)tensor->data)[i] =
                (struct text){element.len ? (const char *)element.data : "", element.len};
            continue;
        }

        int64_t value = element_load_int(elements, typed_forms[tensor->dtype].unpacked, i);
        element_store_int(tensor->data, tensor->dtype, i, value);
        if (element_load_int(tensor->data, tensor->dtype, i) != value)
            return fail(err, ST_INVALID,
                        "element %" PRId64 " is %" PRId64 ", outside the range of %s", i, value,
                        dtype_name(tensor->dtype));
    }
    return ST_OK;
}

static enum status read_typed(const input_message *input, enum dtype dtype,
                              const struct shape *shape, struct arena *arena, struct tensor *out,
                              struct error *err)
{
    void *elements = NULL;
    size_t count = 0;
    TRY(find_elements(input->contents, dtype, &elements, &count, err));
    if (count != (uint64_t)shape_elements(shape))
        return fail(err, ST_INVALID, "shape %s has %" PRId64 " elements, but %s has %zu",
                    shape_text(shape).text, shape_elements(shape), typed_forms[dtype].field, count);

    *out = tensor_dense(elements, dtype, shape);
    if (elements && typed_forms[dtype].unpacked == dtype)
        return ST_OK;

    out->data = arena_alloc(arena, out->size_bytes);
    if (!out->data)
        return arena_fail(arena, err);
    return elements ? convert(elements, out, err) : ST_OK;
}

/* Inputs. */

static bool is_raw(const struct protobuf_field *field)
{
    return field->number == FIELD_RAW_INPUT_CONTENTS;
}

/* Returns the part of the message before its last raw tensors, and counts all of them. */
static struct text split_off_raw(struct text message, size_t *raw_count)
{
    struct text head = {message.bytes, 0};
    for (struct protobuf_field field; protobuf_take_field(&message, &field);) {
        if (is_raw(&field))
            ++*raw_count;
        else
            head.length = (size_t)(message.bytes - head.bytes);
    }
    return head;
}

/* There is one more in `rest`. */
static struct text take_raw(struct text *rest)
{
    struct protobuf_field field = {0};
    while (protobuf_take_field(rest, &field) && !is_raw(&field))
        continue;
    return field.value;
}

/* `raw` is what is left of the message, or NULL if that has no raw tensors. */
static enum status read_input(const input_message *input, struct text *raw, struct arena *arena,
                              struct tensor *out, struct error *err)
{
    enum dtype dtype;
    TRY(datatype_parse(input->datatype, &dtype, err));
    for (size_t i = 0; i < input->n_parameters; i++)
        TRY(check_tensor_parameter(input->parameters[i]->key, err));

    if (input->n_shape > MAX_RANK)
        return fail(err, ST_INVALID, "the shape has %zu dimensions, over the limit of %d",
                    input->n_shape, MAX_RANK);
    struct shape shape = {.rank = (int)input->n_shape};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = input->shape[axis];
    TRY(shape_check(&shape, err));

    if (!raw)
        return read_typed(input, dtype, &shape, arena, out, err);
    if (input->contents && protobuf_c_message_get_packed_size(&input->contents->base) > 0)
        return fail(err, ST_INVALID, "expected either contents or raw_input_contents, found both");
    return binary_unpack(take_raw(raw), dtype, &shape, arena, out, err);
}

static enum status read_inputs(struct rpc_call *call, const request_message *message,
                               size_t raw_count, struct error *err)
{
    struct arena *arena = call->inference.arena;
    struct named_tensor *inputs = ARENA_NEW(arena, struct named_tensor, message->n_inputs);
    if (!inputs)
        return arena_fail(arena, err);
    if (raw_count > 0 && raw_count != message->n_inputs)
        return fail(err, ST_INVALID, "inputs has %zu entries, but raw_input_contents has %zu",
                    message->n_inputs, raw_count);

    struct text rest = call->message;
    for (size_t i = 0; i < message->n_inputs; i++) {
        inputs[i].name = message->inputs[i]->name;
        enum status status =
            read_input(message->inputs[i], raw_count ? &rest : NULL, arena, &inputs[i].tensor, err);
        if (status != ST_OK) {
            error_prefix(err, "input '%.200s'", inputs[i].name);
            return status;
        }
    }

    call->inference.request.inputs = inputs;
    call->inference.request.input_count = message->n_inputs;
    return ST_OK;
}

/* The rest of the request. */

/* Returns false if it holds nothing. */
static bool read_value(const Inference__InferParameter *value, struct parameter *out)
{
    switch (value ? value->parameter_choice_case : 0) {
    case CHOICE(BOOL):
        *out = (struct parameter){.kind = PARAMETER_BOOL, .boolean = value->bool_param};
        return true;
    case CHOICE(INT64):
        *out = (struct parameter){.kind = PARAMETER_INT, .integer = value->int64_param};
        return true;
    case CHOICE(UINT64):
        *out = (struct parameter){.kind = PARAMETER_UINT, .natural = value->uint64_param};
        return true;
    case CHOICE(DOUBLE):
        *out = (struct parameter){.kind = PARAMETER_DOUBLE, .real = value->double_param};
        return true;
    case CHOICE(STRING):
        *out = (struct parameter){.kind = PARAMETER_STRING, .string = value->string_param};
        return true;
    default:
        return false;
    }
}

static enum status
read_output(const Inference__ModelInferRequest__InferRequestedOutputTensor *output,
            struct wanted_output *out, struct error *err)
{
    out->name = output->name;
    for (size_t i = 0; i < output->n_parameters; i++) {
        struct parameter parameter;
        TRY(check_tensor_parameter(output->parameters[i]->key, err));
        if (!read_value(output->parameters[i]->value, &parameter))
            continue;

        parameter.name = output->parameters[i]->key;
        struct request alone = {.parameters = &parameter, .parameter_count = 1};
        TRY(parameter_uint(&alone, "classification", &out->class_count, err));
    }
    return ST_OK;
}

static enum status read_outputs(struct inference *inference, const request_message *message,
                                struct error *err)
{
    struct wanted_output *outputs =
        ARENA_NEW(inference->arena, struct wanted_output, message->n_outputs);
    if (!outputs)
        return arena_fail(inference->arena, err);

    for (size_t i = 0; i < message->n_outputs; i++)
        TRY(read_output(message->outputs[i], &outputs[i], err));
    inference->request.outputs = outputs;
    inference->request.output_count = message->n_outputs;
    return ST_OK;
}

static enum status read_parameters(struct inference *inference, const request_message *message,
                                   struct error *err)
{
    struct parameter *parameters =
        ARENA_NEW(inference->arena, struct parameter, message->n_parameters);
    if (!parameters)
        return arena_fail(inference->arena, err);

    size_t count = 0;
    for (size_t i = 0; i < message->n_parameters; i++)
        if (read_value(message->parameters[i]->value, &parameters[count]))
            parameters[count++].name = message->parameters[i]->key;

    inference->request.parameters = parameters;
    inference->request.parameter_count = count;
    return ST_OK;
}

static enum status choose_model(struct rpc_call *call, const request_message *message,
                                struct error *err)
{
    struct inference *inference = &call->inference;
    const char *name = message->model_name;
    if (inference->served && *name && strcmp(name, inference->served->name) != 0)
        return fail(err, ST_INVALID, "the path names model '%s', but model_name is '%.200s'",
                    inference->served->name, name);
    if (inference->served)
        return ST_OK;
    return rpc_find_model(call, name, message->model_version, &inference->served, err);
}

enum status rpc_decode_infer(struct rpc_call *call, struct error *err)
{
    const ProtobufCMessageDescriptor *type = &inference__model_infer_request__descriptor;
    TRY(protobuf_scan(type, call->message, call->api->max_protobuf_fields, err));

    /* protobuf-c would copy the raw tensors, so it does not get to see them. */
    size_t raw_count = 0;
    void *unpacked;
    TRY(protobuf_unpack(type, split_off_raw(call->message, &raw_count), call->inference.arena,
                        &unpacked, err));

    const request_message *message = unpacked;
    call->id = message->id;
    TRY(choose_model(call, message, err));
    TRY(read_inputs(call, message, raw_count, err));
    TRY(read_outputs(&call->inference, message, err));
    return read_parameters(&call->inference, message, err);
}
