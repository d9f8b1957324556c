#include "server/api/tasks/call.h"

#include <assert.h>

#include "models/generation/output.h"
#include "server/api/tasks/routes.h"

static struct task_call *call_of(const struct inference *inference)
{
    return CONTAINER_OF(inference, struct task_call, inference);
}

/* The request and its results */

void task_add_input(struct task_call *call, const char *port, struct text *texts, size_t count)
{
    struct request *request = &call->inference.request;
    assert(request->input_count < MAX_TASK_PORTS);
    call->inputs[request->input_count++] = (struct named_tensor){
        port, tensor_dense(texts, DT_BYTES, &(struct shape){1, {(int64_t)count}})};
}

void task_add_parameter(struct task_call *call, struct parameter parameter)
{
    struct request *request = &call->inference.request;
    assert(request->parameter_count < MAX_TASK_PARAMETERS);
    call->parameters[request->parameter_count++] = parameter;
}

void task_want_output(struct task_call *call, const char *port)
{
    struct request *request = &call->inference.request;
    assert(request->output_count < MAX_TASK_PORTS);
    call->outputs[request->output_count++] = (struct wanted_output){.name = port};
}

const struct parameter *task_find_parameter(const struct task_call *call, const char *name)
{
    for (size_t i = 0; i < call->inference.request.parameter_count; i++)
        if (strcmp(call->parameters[i].name, name) == 0)
            return &call->parameters[i];
    return NULL;
}

const struct tensor *task_output(const struct task_call *call, const char *port)
{
    const struct binding *binding = &call->inference.binding;
    size_t i = 0;
    while (i < binding->output_count && strcmp(binding->outputs[i].name, port) != 0)
        i++;

    assert(i < binding->output_count);
    return &binding->outputs[i].tensor;
}

/* The body */

static enum status read_plain_value(struct field_reader *reader, const struct json_tree *value,
                                    void *place)
{
    struct parameter *parameter = place;
    switch (value->kind) {
    case JSON_KIND_BOOL:
        parameter->kind = PARAMETER_BOOL;
        return field_read_bool(reader, value, &parameter->boolean);
    case JSON_KIND_STRING:
        parameter->kind = PARAMETER_STRING;
        return field_read_string(reader, value, &parameter->string);
    case JSON_KIND_OTHER:
        parameter->kind = PARAMETER_INT;
        if (field_read_integer(reader, value, &parameter->integer) == ST_OK)
            return ST_OK;
        parameter->kind = PARAMETER_DOUBLE;
        return field_read_real(reader, value, &parameter->real);
    default:
        return field_expected(reader, value, "a number, a string, true or false");
    }
}

static enum status read_parameters(struct field_reader *reader, const struct json_tree *object,
                                   void *place)
{
    struct task_call *call = place;
    const struct task_route *route = call->route;
    TRY(task_refuse_unlisted(reader, object, route->fields, route->passed));

    for (const char *const *name = route->passed; name && *name; name++) {
        struct parameter parameter = {.name = *name};
        TRY(field_read_optional(reader, object, *name, read_plain_value, &parameter));
        if (json_tree_member(object, *name))
            task_add_parameter(call, parameter);
    }
    return route->fields ? field_read_table(reader, object, route->fields, call->options) : ST_OK;
}

static enum status read_members(struct task_call *call, struct field_reader *reader)
{
    /* "options" tells the hub's own service whether to wait for a model, and to use its cache. */
    const struct request_field fields[] = {
        {"inputs", call->route->read_inputs, .is_required = true},
        {"parameters", .read = read_parameters},
        HARMLESS_FIELD("options"),
        REFUSED_FIELD("stream", "false"),
        {0},
    };

    if (call->body.kind != JSON_KIND_NULL) {
        TRY(task_refuse_unlisted(reader, &call->body, fields, NULL));
        TRY(field_read_table(reader, &call->body, fields, call));
    }
    if (json_tree_member(&call->body, "parameters"))
        return ST_OK;

    /* The route may require some. */
    return read_parameters(reader, &(struct json_tree){.kind = JSON_KIND_OBJECT}, call);
}

/* No format of images or of sound begins as JSON's objects do, and many clients name no type. */
static bool is_json_object(const struct task_call *call)
{
    const struct exchange *exchange = call->exchange;
    struct json_reader reader =
        json_reader_make(exchange->body, exchange->body_bytes, 1, NULL, NULL);
    return json_peek(&reader) == JSON_KIND_OBJECT;
}

static enum status take_body_as_file(struct task_call *call, struct error *err)
{
    if (call->route->read_inputs != task_read_file)
        return fail(err, ST_INVALID,
                    "the task of model '%s' is %s, so the body must be JSON: {\"inputs\": ...}",
                    call->model->name, model_task_name(call->model->task));
    return task_take_file(call, (struct text){call->exchange->body, call->exchange->body_bytes},
                          err);
}

static enum status copy_defaults(struct task_call *call, struct error *err)
{
    const struct task_route *route = call->route;
    if (!route->defaults)
        return ST_OK;
    if (!(call->options = arena_alloc(call->inference.arena, route->options_bytes)))
        return arena_fail(call->inference.arena, err);

    memcpy(call->options, route->defaults, route->options_bytes);
    return ST_OK;
}

/* The inference */

static enum status decode(struct inference *inference, struct error *err)
{
    struct task_call *call = call_of(inference);
    TRY(api_inflate(call->api, call->exchange, err));
    if (is_json_object(call))
        TRY(api_read_tree(call->api, call->exchange, &call->body, err));

    if (call->route->identify)
        call->route = call->route->identify(call);
    TRY(copy_defaults(call, err));
    if (call->body.kind == JSON_KIND_NULL)
        TRY(take_body_as_file(call, err));

    struct field_reader reader = {inference->arena, err, .max_depth = call->api->max_json_depth};
    enum status status = read_members(call, &reader);
    if (*reader.path)
        error_prefix(err, "%s", reader.path);
    TRY(status);
    return call->route->prepare ? call->route->prepare(call, err) : ST_OK;
}

static enum status encode(struct inference *inference, struct error *err)
{
    struct task_call *call = call_of(inference);
    TRY(call->route->encode(call, &(struct json_writer){.buffer = &call->reply}, err));
    return buffer_status(&call->reply, err);
}

/* A route may sort the results, and repeat texts of the request. */
static double encoding_ns(const struct inference *inference)
{
    const struct binding *binding = &inference->binding;
    if (binding->generation)
        return (double)binding->generation->output_tokens * PRINT_ELEMENT_NS;

    const struct task_call *call = call_of(inference);
    double cost_ns = 0;
    if (call->body.kind != JSON_KIND_NULL)
        cost_ns = (double)call->exchange->body_bytes * JSON_BYTE_NS;
    for (size_t i = 0; i < binding->output_count; i++) {
        const struct tensor *output = &binding->outputs[i].tensor;
        int64_t count = tensor_is_present(output) ? shape_elements(&output->shape) : 0;
        cost_ns += (double)count * REWORK_ELEMENT_NS;
    }
    return cost_ns;
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    struct task_call *call = call_of(inference);
    if (status == ST_OK)
        reply_model_json(call->exchange, &call->reply, inference);
    else
        reply_refusal(call->exchange, task_write_error,
                      (struct refusal){.status = status_http(status), .message = err->text});
}

void task_serve(const struct api_call *routed, const struct task_route *route)
{
    static const struct inference_ops ops = {decode, encode, encoding_ns, .finish = finish};
    struct exchange *exchange = routed->exchange;

    struct task_call *call = api_create_call(exchange, sizeof *call, task_write_error);
    if (!call)
        return;
    call->route = route;
    call->api = routed->api;
    call->exchange = exchange;
    call->model = model_for_task(routed->served->model);
    call->body.kind = JSON_KIND_NULL;
    call->reply.arena = &exchange->arena;

    call->inference.ops = &ops;
    call->inference.request = (struct request){.inputs = call->inputs,
                                               .parameters = call->parameters,
                                               .outputs = call->outputs,
                                               .caller = api_caller_key(exchange)};

    /* Inputs that have to leave the loop to be tokenized or decoded may as well be read there. */
    call->inference.decoding_ns = (double)exchange->body_bytes * TOKENIZE_BYTE_NS;
    api_start_inference(routed, &call->inference);
}

/* InferenceClient turns these types into the exceptions of its text_generation(). */
int task_write_error(struct buffer *body, const struct refusal *refusal)
{
    int status = busy_as_too_many(refusal->status);
    const char *type = status >= CODE_INTERNAL ? "generation" : "validation";

    struct json_writer json = {.buffer = body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "error", refusal->message);
    json_write_string(&json, "error_type", status == CODE_TOO_MANY_REQUESTS ? "overloaded" : type);
    json_end_object(&json);
    return status;
}
