/* generate.c: Triton's generate_stream route, which answers with server-sent events.
 *
 * The status goes with the first event. So a request that fails before it gets an ordinary refusal,
 * and one that fails later gets a last event with the error. */
#include "server/api/api.h"
#include "server/api/oip/infer.h"
#include "server/api/reply.h"

struct generate_call {
    struct inference inference;
    struct exchange *exchange;
    const struct api *api;

    struct infer_wishes wishes;
    struct buffer last_event;
    bool has_begun;
};

static struct generate_call *call_of(const struct inference *inference)
{
    return CONTAINER_OF(inference, struct generate_call, inference);
}

static enum status decode(struct inference *inference, struct error *err)
{
    struct generate_call *call = call_of(inference);
    struct exchange *exchange = call->exchange;
    TRY(api_inflate(call->api, exchange, err));
    return generate_decode((struct text){exchange->body, exchange->body_bytes},
                           inference->served->model, call->api->max_json_depth, inference->arena,
                           &inference->request, &call->wishes, err);
}

/* JSON escapes line breaks, so an event is one line. */
static struct json_writer begin_event(struct buffer *out)
{
    struct json_writer json = {.buffer = out};
    buffer_append_text(out, "data: ");
    json_begin_object(&json, NULL);
    return json;
}

static void end_event(struct json_writer *json)
{
    json_end_object(json);
    buffer_append_text(json->buffer, "\n\n");
}

static enum status encode_piece(struct inference *inference, struct buffer *out, struct error *err)
{
    const char *id = call_of(inference)->wishes.id;
    struct json_writer json = begin_event(out);
    if (id)
        json_write_string(&json, "id", id);
    json_write_string(&json, "model_name", inference->served->name);
    json_write_string(&json, "model_version", inference->served->version_text);

    for (size_t i = 0; i < inference->binding.output_count; i++) {
        const struct named_tensor *output = &inference->binding.outputs[i];
        const struct tensor *tensor = &output->tensor;
        int64_t count = shape_elements(&tensor->shape);
        if (count == 1)
            json_write_scalar(&json, output->name, tensor->data, tensor->dtype);
        else
            json_write_elements(&json, output->name, tensor->data, tensor->dtype, count);
    }
    end_event(&json);
    return buffer_status(out, err);
}

static enum status encode(struct inference *inference, struct error *err)
{
    struct buffer *event = &call_of(inference)->last_event;
    event->arena = inference->arena;
    return encode_piece(inference, event, err);
}

static double encoding_ns(const struct inference *inference)
{
    int64_t elements = 0;
    for (size_t i = 0; i < inference->binding.output_count; i++)
        elements += shape_elements(&inference->binding.outputs[i].tensor.shape);

    /* A long request may hold a long id, which the reply repeats. */
    const struct generate_call *call = call_of(inference);
    size_t id_bytes = call->wishes.id ? call->exchange->body_bytes : 0;
    return (double)elements * PRINT_ELEMENT_NS + (double)id_bytes * JSON_BYTE_NS;
}

static struct reply reply_of(int status, const struct buffer *event)
{
    return (struct reply){
        status,
        {{"Content-Type", "text/event-stream; charset=utf-8"}, {"Cache-Control", "no-cache"}},
        .body = event,
    };
}

static void send_piece(struct inference *inference, const struct buffer *piece)
{
    struct generate_call *call = call_of(inference);
    struct reply reply = reply_of(CODE_OK, piece);
    reply.has_more = call->has_begun = true;
    exchange_reply(call->exchange, &reply);
}

/* The status of a late failure reaches only the access log. */
static void finish(struct inference *inference, enum status status, const struct error *err)
{
    struct generate_call *call = call_of(inference);
    if (status != ST_OK && !call->has_begun) {
        reply_error(call->exchange, status_http(status), err->text);
        return;
    }

    if (status != ST_OK) {
        call->last_event = (struct buffer){.arena = &call->exchange->spare};
        struct json_writer json = begin_event(&call->last_event);
        json_write_string(&json, "error", err->text);
        end_event(&json);
    }
    reply_results(call->exchange, reply_of(status_http(status), &call->last_event), inference);
}

static enum status start(const struct api_call *routed, struct error *err)
{
    static const struct inference_ops ops = {decode, encode,       encoding_ns,
                                             finish, encode_piece, send_piece};
    struct exchange *exchange = routed->exchange;

    struct generate_call *call = ARENA_NEW(&exchange->arena, struct generate_call, 1);
    if (!call)
        return arena_fail(&exchange->arena, err);
    call->exchange = exchange;
    call->api = routed->api;

    /* An array is read twice: once to count it. */
    call->inference.ops = &ops;
    call->inference.decoding_ns = 2 * (double)exchange->body_bytes * JSON_BYTE_NS +
                                  (double)routed->served->model->input_count * PORT_NS;
    api_start_inference(routed, &call->inference);
    return ST_OK;
}

void serve_generate_stream(const struct api_call *call)
{
    struct error err;
    int refusal = api_check_format(call->exchange, false, &err);
    int code = refusal ? refusal : status_http(start(call, &err));
    if (code != CODE_OK) {
        call->served->failures[FAILURE_OTHER]++;
        reply_error(call->exchange, code, err.text);
    }
}
