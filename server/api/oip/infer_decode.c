#include <inttypes.h>

#include "base/macros.h"
#include "formats/json/tensor.h"
#include "server/api/oip/infer.h"
#include "server/api/oip/tensors.h"

struct decoder {
    const struct infer_body *body;
    size_t binary_offset; /* where the next binary tensor starts */
    struct arena *arena;
    struct error *err;

    struct request *request;
    struct wanted_output *outputs; /* the request's */
    struct infer_wishes *wishes;
};

/* An entry of "inputs". Its keys come in any order. */
struct input {
    const char *name;
    enum dtype dtype;
    struct shape shape;
    bool has_shape;

    bool is_binary;
    uint64_t binary_bytes;

    bool has_data;
    struct json_reader data; /* a bookmark, used if the data comes before its type or shape */
    struct tensor tensor;
};

/* An entry of "outputs". */
struct output_entry {
    struct wanted_output wanted;
    enum output_form form;
};

enum status infer_body_split(char *bytes, size_t size_bytes, const char *json_length,
                             struct infer_body *out, struct error *err)
{
    *out = (struct infer_body){bytes, size_bytes, size_bytes, false};
    if (!json_length)
        return ST_OK;

    struct number number;
    size_t digits = strlen(json_length);
    if (!number_scan(json_length, json_length + digits, &number) || number.length != digits ||
        number.kind != NUMBER_INTEGER || number.is_negative)
        return fail(err, ST_INVALID, JSON_LENGTH_HEADER " must be a number of bytes, not '%.40s'",
                    json_length);
    if (number.exponent > 0 || number.digits > size_bytes)
        return fail(err, ST_INVALID,
                    JSON_LENGTH_HEADER " is %.40s, but the body has only %zu bytes", json_length,
                    size_bytes);

    out->json_bytes = (size_t)number.digits;
    out->is_raw = out->json_bytes == 0;
    return ST_OK;
}

/* Binary tensors. */

static enum status take_binary(struct decoder *decoder, enum dtype dtype, const struct shape *shape,
                               uint64_t declared_bytes, struct tensor *out)
{
    TRY(binary_check_size(declared_bytes, dtype, shape, decoder->err));

    size_t left_bytes = decoder->body->size_bytes - decoder->binary_offset;
    if (declared_bytes > left_bytes)
        return fail(decoder->err, ST_INVALID,
                    "binary_data_size is %" PRIu64 ", but only %zu bytes are left after the JSON, "
                    "whose length " JSON_LENGTH_HEADER " gives",
                    declared_bytes, left_bytes);

    struct text packed = {decoder->body->bytes + decoder->binary_offset, (size_t)declared_bytes};
    decoder->binary_offset += packed.length;
    return binary_unpack(packed, dtype, shape, decoder->arena, out, decoder->err);
}

enum status infer_add_input(struct request *request, struct named_tensor input, struct arena *arena,
                            struct error *err)
{
    struct named_tensor *inputs =
        arena_grow(arena, (void *)request->inputs, request->input_count, sizeof input);
    if (!inputs)
        return arena_fail(arena, err);

    inputs[request->input_count++] = input;
    request->inputs = inputs;
    return ST_OK;
}

static enum status add_input(struct decoder *decoder, const char *name, const struct tensor *tensor)
{
    return infer_add_input(decoder->request, (struct named_tensor){name, *tensor}, decoder->arena,
                           decoder->err);
}

/* The byte count settles one free dimension. If the leading one is free too, it is a batch of 1. */
static enum status settle_raw_shape(const struct port *port, size_t size_bytes, struct shape *shape,
                                    struct error *err)
{
    *shape = port->shape;
    int free_axis = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] >= 0)
            continue;
        if (free_axis > 0)
            return fail(err, ST_INVALID, "a byte count cannot settle the shape %s",
                        shape_text(&port->shape).text);
        free_axis = axis;
        shape->dims[axis] = 1;
    }
    TRY(shape_check(shape, err));

    size_t slice_bytes = (size_t)shape_elements(shape) * dtype_size(port->dtype);
    if (free_axis >= 0 && slice_bytes > 0)
        shape->dims[free_axis] = (int64_t)DIV_CEIL(size_bytes, slice_bytes);
    return shape_check(shape, err);
}

/* The whole body is one text, with no length before it. */
static enum status add_raw_text(struct decoder *decoder, const char *name)
{
    struct text *text = ARENA_NEW(decoder->arena, struct text, 1);
    if (!text)
        return arena_fail(decoder->arena, decoder->err);

    *text = (struct text){decoder->body->bytes, decoder->body->size_bytes};
    struct tensor tensor = tensor_dense(text, DT_BYTES, &(struct shape){1, {1}});
    return add_input(decoder, name, &tensor);
}

static enum status decode_raw(struct decoder *decoder, const struct model *model)
{
    const struct port *port = NULL;
    size_t required = 0;
    for (size_t i = 0; i < model->input_count; i++) {
        if (!model->inputs[i].optional) {
            port = &model->inputs[i];
            required++;
        }
    }
    if (required != 1)
        return fail(decoder->err, ST_INVALID, "the body is one input, but model '%s' takes %zu",
                    model->name, required);

    decoder->wishes->is_usually_binary = true;
    if (port->dtype == DT_BYTES)
        return add_raw_text(decoder, port->name);

    struct shape shape;
    struct tensor tensor;
    TRY(settle_raw_shape(port, decoder->body->size_bytes, &shape, decoder->err));
    TRY(take_binary(decoder, port->dtype, &shape, decoder->body->size_bytes, &tensor));
    return add_input(decoder, port->name, &tensor);
}

/* Inputs and outputs. */

static enum status skip_tensor_parameter(struct json_reader *reader, const char *key)
{
    TRY(check_tensor_parameter(key, reader->err));
    return json_skip(reader);
}

static enum status read_input_name(struct json_reader *reader, void *target)
{
    struct input *input = target;
    return json_read_string(reader, &input->name);
}

static enum status read_datatype(struct json_reader *reader, void *target)
{
    struct input *input = target;
    const char *name;
    TRY(json_read_string(reader, &name));
    return datatype_parse(name, &input->dtype, reader->err);
}

static enum status read_shape(struct json_reader *reader, void *target)
{
    struct input *input = target;
    input->has_shape = true;
    return json_read_shape(reader, &input->shape);
}

static enum status read_data(struct json_reader *reader, void *target)
{
    struct input *input = target;
    input->has_data = true;
    if (input->has_shape && input->dtype != DT_NONE)
        return json_read_tensor(reader, input->dtype, &input->shape, &input->tensor);

    input->data = *reader;
    return json_skip(reader);
}

static enum status read_input_parameter(struct json_reader *reader, const char *key, void *target)
{
    struct input *input = target;
    if (strcmp(key, "binary_data_size") != 0)
        return skip_tensor_parameter(reader, key);

    input->is_binary = true;
    return json_read_element(reader, &input->binary_bytes, DT_U64, 0);
}

static enum status read_input_parameters(struct json_reader *reader, void *target)
{
    return json_read_object(reader, read_input_parameter, target);
}

static enum status fill_input(struct json_reader *reader, struct decoder *decoder,
                              struct input *input)
{
    static const struct json_field fields[] = {
        {"name", read_input_name, true},   {"shape", read_shape, true},
        {"datatype", read_datatype, true}, {"parameters", read_input_parameters, false},
        {"data", read_data, false},        {0},
    };
    TRY(json_read_fields(reader, fields, input));

    if (input->has_data == input->is_binary)
        return fail(reader->err, ST_INVALID, "expected either data or binary_data_size, found %s",
                    input->has_data ? "both" : "neither");
    if (input->is_binary)
        return take_binary(decoder, input->dtype, &input->shape, input->binary_bytes,
                           &input->tensor);
    if (!tensor_is_present(&input->tensor))
        return json_read_tensor(&input->data, input->dtype, &input->shape, &input->tensor);
    return ST_OK;
}

static enum status read_input(struct json_reader *reader, void *target)
{
    struct decoder *decoder = target;
    struct input input = {0};
    enum status status = fill_input(reader, decoder, &input);
    if (status == ST_OK)
        return add_input(decoder, input.name, &input.tensor);

    if (input.name)
        error_prefix(reader->err, "input '%.200s'", input.name);
    else
        error_prefix(reader->err, "inputs[%zu]", decoder->request->input_count);
    return status;
}

static enum status read_output_name(struct json_reader *reader, void *target)
{
    struct output_entry *output = target;
    return json_read_string(reader, &output->wanted.name);
}

static enum status read_output_parameter(struct json_reader *reader, const char *key, void *target)
{
    struct output_entry *output = target;
    if (strcmp(key, "classification") == 0)
        return json_read_element(reader, &output->wanted.class_count, DT_U64, 0);
    if (strcmp(key, "binary_data") != 0)
        return skip_tensor_parameter(reader, key);

    bool is_binary;
    TRY(json_read_bool(reader, &is_binary));
    output->form = is_binary ? OUTPUT_BINARY : OUTPUT_JSON;
    return ST_OK;
}

static enum status read_output_parameters(struct json_reader *reader, void *target)
{
    return json_read_object(reader, read_output_parameter, target);
}

static enum status read_output(struct json_reader *reader, void *target)
{
    static const struct json_field fields[] = {
        {"name", read_output_name, true},
        {"parameters", read_output_parameters, false},
        {0},
    };
    struct output_entry output = {0};
    TRY(json_read_fields(reader, fields, &output));

    struct decoder *decoder = target;
    struct request *request = decoder->request;
    struct infer_wishes *wishes = decoder->wishes;
    size_t count = request->output_count;
    request->outputs = decoder->outputs =
        arena_grow(reader->arena, decoder->outputs, count, sizeof *decoder->outputs);
    if (!decoder->outputs)
        return arena_fail(reader->arena, reader->err);
    wishes->forms = arena_grow(reader->arena, wishes->forms, count, sizeof *wishes->forms);
    if (!wishes->forms)
        return arena_fail(reader->arena, reader->err);

    decoder->outputs[count] = output.wanted;
    wishes->forms[count] = output.form;
    request->output_count++;
    return ST_OK;
}

/* The request. */

static enum status read_number_parameter(struct json_reader *reader, struct parameter *parameter)
{
    struct json_reader start = *reader;
    struct number number;
    TRY(json_read_number(reader, &number));

    bool is_integer = number.kind == NUMBER_INTEGER;
    if (is_integer && number_store(&number, &parameter->integer, DT_I64, 0)) {
        parameter->kind = PARAMETER_INT;
    } else if (is_integer && number_store(&number, &parameter->natural, DT_U64, 0)) {
        parameter->kind = PARAMETER_UINT;
    } else {
        parameter->kind = PARAMETER_DOUBLE;
        return json_read_element(&start, &parameter->real, DT_F64, 0);
    }
    return ST_OK;
}

static enum status read_parameter_value(struct json_reader *reader, struct parameter *parameter)
{
    switch (json_peek(reader)) {
    case JSON_KIND_BOOL:
        parameter->kind = PARAMETER_BOOL;
        return json_read_bool(reader, &parameter->boolean);
    case JSON_KIND_STRING:
        parameter->kind = PARAMETER_STRING;
        return json_read_string(reader, &parameter->string);
    case JSON_KIND_OTHER:
        return read_number_parameter(reader, parameter);
    default:
        return json_expected(reader, "a number, a string, true or false");
    }
}

enum status infer_read_parameter(struct json_reader *reader, const char *key,
                                 struct request *request)
{
    struct parameter parameter = {.name = key};
    enum status status = read_parameter_value(reader, &parameter);
    if (status != ST_OK) {
        error_prefix(reader->err, "parameter '%.200s'", key);
        return status;
    }

    struct parameter *parameters = arena_grow(reader->arena, (void *)request->parameters,
                                              request->parameter_count, sizeof parameter);
    if (!parameters)
        return arena_fail(reader->arena, reader->err);

    parameters[request->parameter_count++] = parameter;
    request->parameters = parameters;
    return ST_OK;
}

static enum status read_parameter(struct json_reader *reader, const char *key, void *target)
{
    struct decoder *decoder = target;
    if (strcmp(key, "binary_data_output") == 0)
        return json_read_bool(reader, &decoder->wishes->is_usually_binary);
    return infer_read_parameter(reader, key, decoder->request);
}

static enum status read_id(struct json_reader *reader, void *target)
{
    struct decoder *decoder = target;
    return json_read_string(reader, &decoder->wishes->id);
}

static enum status read_parameters(struct json_reader *reader, void *target)
{
    return json_read_object(reader, read_parameter, target);
}

static enum status read_inputs(struct json_reader *reader, void *target)
{
    return json_read_array(reader, read_input, target);
}

static enum status read_outputs(struct json_reader *reader, void *target)
{
    return json_read_array(reader, read_output, target);
}

enum status infer_decode(const struct infer_body *body, const struct model *model, int max_depth,
                         struct arena *arena, struct request *request, struct infer_wishes *wishes,
                         struct error *err)
{
    static const struct json_field fields[] = {
        {"inputs", read_inputs, true},
        {"outputs", read_outputs, false},
        {"parameters", read_parameters, false},
        {"id", read_id, false},
        {0},
    };
    *request = (struct request){0};
    *wishes = (struct infer_wishes){0};
    struct decoder decoder = {body, body->json_bytes, arena, err, request, .wishes = wishes};

    if (body->is_raw) {
        enum status status = decode_raw(&decoder, model);
        if (status != ST_OK)
            error_prefix(err, "raw input (" JSON_LENGTH_HEADER " is 0)");
        return status;
    }

    struct json_reader reader =
        json_reader_make(body->bytes, body->json_bytes, max_depth, arena, err);
    TRY(json_read_fields(&reader, fields, &decoder));
    TRY(json_read_end(&reader));

    if (decoder.binary_offset < body->size_bytes)
        return fail(err, ST_INVALID,
                    "%zu bytes follow the JSON, but the binary inputs take only %zu",
                    body->size_bytes - body->json_bytes, decoder.binary_offset - body->json_bytes);
    return ST_OK;
}
