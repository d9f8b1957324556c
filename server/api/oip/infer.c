/* infer.c: the infer route, which ties an exchange to an inference. */
#include "server/api/oip/infer.h"

#include <stdlib.h>

#include "base/macros.h"
#include "formats/deflate.h"
#include "formats/number.h"
#include "server/api/api.h"
#include "server/api/grpc/service.h"
#include "server/api/reply.h"

struct infer_call {
    struct inference inference;
    struct exchange *exchange;
    const struct api *api;

    struct infer_body body;
    struct infer_wishes wishes;
    struct buffer reply;
    size_t reply_json_bytes; /* 0 if the reply is all JSON */
};

static enum status decode(struct inference *inference, struct error *err)
{
    struct infer_call *call = CONTAINER_OF(inference, struct infer_call, inference);
    struct exchange *exchange = call->exchange;
    TRY(api_inflate(call->api, exchange, err));
    TRY(infer_body_split(exchange->body, exchange->body_bytes,
                         exchange_header(exchange, JSON_LENGTH_HEADER), &call->body, err));

    /* Where a language model has a twin, a raw body is a text to embed. */
    struct model *model = inference->served->model;
    TRY(infer_decode(&call->body, model->twin && !model->image ? model_as_text(model) : model,
                     call->api->max_json_depth, inference->arena, &inference->request,
                     &call->wishes, err));
    inference->request.caller = api_caller_key(exchange);
    return ST_OK;
}

static double encoding_ns(const struct inference *inference)
{
    const struct infer_call *call = CONTAINER_OF(inference, struct infer_call, inference);
    const struct binding *binding = &inference->binding;

    int64_t elements = 0;
    for (size_t i = 0; i < binding->output_count; i++)
        if (!infer_output_is_binary(&call->wishes, i))
            elements += shape_elements(&binding->outputs[i].tensor.shape);

    /* A long request may hold a long id, which the reply repeats. */
    size_t id_bytes = call->wishes.id ? call->body.json_bytes : 0;
    return (double)elements * PRINT_ELEMENT_NS + (double)id_bytes * JSON_BYTE_NS;
}

static enum status encode(struct inference *inference, struct error *err)
{
    struct infer_call *call = CONTAINER_OF(inference, struct infer_call, inference);
    call->reply.arena = inference->arena;
    call->reply_json_bytes =
        infer_encode(&call->reply, inference->served->name, inference->served->version_text,
                     &inference->binding, &call->wishes);
    if (inference->reply_encoding)
        deflate_buffer(&call->reply, inference->reply_encoding);
    return buffer_status(&call->reply, err);
}

static void reply_with_binary(const struct infer_call *call)
{
    char json_length[NUMBER_MAX_BYTES + 1];
    json_length[number_format_unsigned(json_length, call->reply_json_bytes)] = '\0';

    struct reply reply = {
        .status = CODE_OK,
        .headers = {{"Content-Type", "application/octet-stream"},
                    {JSON_LENGTH_HEADER, json_length}},
        .body = &call->reply,
    };
    reply_results(call->exchange, reply, &call->inference);
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    const struct infer_call *call = CONTAINER_OF(inference, struct infer_call, inference);
    if (status != ST_OK)
        reply_error(call->exchange, status_http(status), err->text);
    else if (call->reply_json_bytes == 0)
        reply_results(call->exchange, reply_make_json(CODE_OK, &call->reply), inference);
    else
        reply_with_binary(call);
}

static enum status start(const struct api_call *routed, struct error *err)
{
    static const struct inference_ops ops = {decode, encode, encoding_ns, .finish = finish};
    struct exchange *exchange = routed->exchange;

    struct infer_call *call = ARENA_NEW(&exchange->arena, struct infer_call, 1);
    if (!call)
        return arena_fail(&exchange->arena, err);
    call->exchange = exchange;
    call->api = routed->api;

    /* A wrong length is refused when the body is decoded. */
    const char *json_length = exchange_header(exchange, JSON_LENGTH_HEADER);
    size_t json_bytes = json_length ? strtoull(json_length, NULL, 10) : exchange->body_bytes;

    struct inference *inference = &call->inference;
    inference->ops = &ops;
    inference->reply_encoding = encoding_choose(exchange_header(exchange, "Accept-Encoding"));
    inference->decoding_ns =
        (double)json_bytes * JSON_BYTE_NS + (double)exchange->body_bytes * COPY_BYTE_NS;
    api_start_inference(routed, inference);
    return ST_OK;
}

void serve_infer(const struct api_call *call)
{
    struct error err;
    int refusal = api_check_format(call->exchange, true, &err);
    if (!refusal && api_has_protobuf(call->exchange)) {
        serve_infer_protobuf(call);
        return;
    }

    int code = refusal ? refusal : status_http(start(call, &err));
    if (code != CODE_OK) {
        call->served->failures[FAILURE_OTHER]++;
        reply_error(call->exchange, code, err.text);
    }
}
