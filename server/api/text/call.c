#include "server/api/text/call.h"

#include <assert.h>

#include "base/macros.h"

static struct text_call *of_inference(const struct inference *inference)
{
    return CONTAINER_OF(inference, struct text_call, inference);
}

const struct parameter *text_find_parameter(const struct text_call *call, const char *name)
{
    for (size_t i = 0; i < call->parameter_count; i++)
        if (strcmp(call->parameters[i].name, name) == 0)
            return &call->parameters[i];
    return NULL;
}

void text_add_parameter(struct text_call *call, struct parameter parameter)
{
    if (text_find_parameter(call, parameter.name))
        return;

    assert(call->parameter_count < MAX_TEXT_PARAMETERS);
    call->parameters[call->parameter_count++] = parameter;
}

size_t text_result_width(const struct text_call *call)
{
    return (size_t)call->inference.binding.outputs[0].tensor.shape.dims[1];
}

const float *text_result(const struct text_call *call, size_t index)
{
    const float *rows = call->inference.binding.outputs[0].tensor.data;
    return rows + index * text_result_width(call);
}

static enum status read_body(struct text_call *call, struct error *err)
{
    const struct exchange *exchange = call->exchange;
    TRY(api_inflate(call->api, call->exchange, err));
    struct json_reader reader =
        json_reader_make(exchange->body, exchange->body_bytes, call->api->max_json_depth,
                         call->inference.arena, err);
    if (call->route->identify)
        call->route = call->route->identify(reader);

    enum status status = json_read_fields(&reader, call->route->fields, call);
    call->faulty_key = reader.faulty_key;
    if (call->has_faulty_input)
        error_prefix(err, "%s[%zu]", call->faulty_key, call->count);
    else if (call->faulty_key)
        error_prefix(err, "%s", call->faulty_key);
    TRY(status);
    TRY(json_read_end(&reader));

    if (call->count > 0)
        return ST_OK;
    call->is_empty = true;
    call->faulty_key = call->route->inputs_key;
    return fail(err, ST_INVALID, "%s: expected at least one text, found none", call->faulty_key);
}

static void add_input(struct text_call *call, const char *name, struct text *texts)
{
    struct shape shape = {1, {(int64_t)call->count}};
    if (texts)
        call->tensors[call->inference.request.input_count++] =
            (struct named_tensor){name, tensor_dense(texts, DT_BYTES, &shape)};
}

static void make_request(struct text_call *call)
{
    call->inference.request = (struct request){
        .inputs = call->tensors,
        .parameters = call->parameters,
        .parameter_count = call->parameter_count,
        .id_lists = call->id_lists,
        .id_list_count = call->id_lists ? call->count : 0,
    };
    add_input(call, "text", call->texts);
    add_input(call, "text_pair", call->second_texts);
}

static enum status encode(struct inference *inference, struct error *err)
{
    struct text_call *call = of_inference(inference);
    TRY(call->route->encode(call, err));
    return buffer_status(&call->reply, err);
}

static enum status choose_model(struct text_call *call, struct served_model **out,
                                struct error *err)
{
    enum text_role role = call->image_count > 0 ? ROLE_IMAGE_EMBEDDER : call->route->role;
    enum status status =
        text_choose_model(call->api, call->exchange, call->model_name, role, out, err);
    call->is_ambiguous = status == ST_INVALID && !call->model_name;
    if (status != ST_OK) {
        call->faulty_key = "model";
        return status;
    }

    call->model = model_as_text((*out)->model);
    if (call->route->role == ROLE_TOKEN_EMBEDDER)
        call->inference.model = call->model->text->token_embedder;
    else if (call->route->role == ROLE_RERANKER)
        call->inference.model = call->model->text->reranker;
    return ST_OK;
}

static enum status decode(struct inference *inference, struct error *err)
{
    struct text_call *call = of_inference(inference);
    if (call->skipped)
        return encode(inference, err);
    TRY(read_body(call, err));

    struct served_model *served;
    TRY(choose_model(call, &served, err));
    if (call->route->skips_model) {
        call->skipped = served;
        TRY(text_check_count(&served->model->config, call->count, err));
        return encode(inference, err);
    }

    inference->served = served;
    if (call->image_count > 0)
        return text_request_images(call, err);
    TRY(text_choose_prompt(call, err));
    if (call->route->prepare)
        TRY(call->route->prepare(call, err));
    make_request(call);
    return ST_OK;
}

static double encoding_ns(const struct inference *inference)
{
    const struct text_call *call = of_inference(inference);
    double element_ns = call->wants_base64 ? sizeof(float) * BASE64_BYTE_NS : PRINT_ELEMENT_NS;
    size_t echoed_bytes = call->wants_texts ? call->exchange->body_bytes : 0;
    return (double)shape_elements(&inference->binding.outputs[0].tensor.shape) * element_ns +
           (double)echoed_bytes * JSON_BYTE_NS;
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    /* Each slice is an inference with no model, and goes to the back of the pool's queue. */
    if (status == ST_WOULD_BLOCK) {
        inference_start(inference);
        return;
    }

    struct text_call *call = of_inference(inference);
    if (api_defer(call->api, call->exchange, status))
        return;
    if (call->state)
        call->route->release_state(call);
    served_release(call->skipped);

    if (status == ST_OK) {
        reply_model_json(call->exchange, &call->reply, inference);
        return;
    }

    struct refusal refusal = {status_http(status), err->text, call->faulty_key,
                              .is_empty = call->is_empty, .is_ambiguous = call->is_ambiguous};
    reply_refusal(call->exchange, call->route->write_error, refusal);
}

void text_serve(const struct api_call *routed, const struct text_route *route)
{
    static const struct inference_ops ops = {decode, encode, encoding_ns, .finish = finish};
    struct exchange *exchange = routed->exchange;

    struct text_call *call = api_create_call(exchange, sizeof *call, route->write_error);
    if (!call)
        return;
    call->route = route;
    call->api = routed->api;
    call->exchange = exchange;
    call->model_name = routed->model;
    call->reply.arena = &exchange->arena;

    call->inference.ops = &ops;

    /* Texts that have to leave the loop to be tokenized may as well be read there. */
    call->inference.decoding_ns =
        route->skips_model ? UNBOUNDED_NS : (double)exchange->body_bytes * TOKENIZE_BYTE_NS;
    api_start_inference(routed, &call->inference);
}
