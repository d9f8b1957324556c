/* generate.c: Triton's generate route, and generate_stream, which answers with server-sent events.
 */
#include "models/generation/output.h"
#include "server/api/api.h"
#include "server/api/event_stream.h"
#include "server/api/oip/infer.h"
#include "server/api/reply.h"

struct generate_call {
    struct inference inference;
    struct exchange *exchange;
    const struct api *api;
    bool streams;

    struct infer_wishes wishes;
    struct event_stream stream;
    struct buffer reply; /* all of it, or a stream's last event */
};

static struct generate_call *call_of(const struct inference *inference)
{
    return CONTAINER_OF(inference, struct generate_call, inference);
}

/* It goes before the client's parameters, which may overrule it. */
static enum status ask_for_pieces(struct inference *inference, struct error *err)
{
    struct request *request = &inference->request;
    struct parameter *all =
        ARENA_NEW(inference->arena, struct parameter, request->parameter_count + 1);
    if (!all)
        return arena_fail(inference->arena, err);

    all[0] = (struct parameter){"stream", PARAMETER_BOOL, .boolean = true};
    for (size_t i = 0; i < request->parameter_count; i++)
        all[i + 1] = request->parameters[i];
    request->parameters = all;
    request->parameter_count++;
    return ST_OK;
}

static enum status decode(struct inference *inference, struct error *err)
{
    struct generate_call *call = call_of(inference);
    struct exchange *exchange = call->exchange;
    struct model *model = inference->served->model;
    struct model *generator = model_as_generator(model);
    TRY(api_inflate(call->api, exchange, err));
    TRY(generate_decode((struct text){exchange->body, exchange->body_bytes},
                        generator ? generator : model, call->api->max_json_depth, inference->arena,
                        &inference->request, &call->wishes, err));

    inference->request.caller = api_caller_key(exchange);
    return generator && call->streams ? ask_for_pieces(inference, err) : ST_OK;
}

static void write_members(const struct inference *inference, struct json_writer *json)
{
    const char *id = call_of(inference)->wishes.id;
    if (id)
        json_write_string(json, "id", id);
    json_write_string(json, "model_name", inference->served->name);
    json_write_string(json, "model_version", inference->served->version_text);

    for (size_t i = 0; i < inference->binding.output_count; i++) {
        const struct named_tensor *output = &inference->binding.outputs[i];
        const struct tensor *tensor = &output->tensor;
        int64_t count = shape_elements(&tensor->shape);
        if (count == 1)
            json_write_scalar(json, output->name, tensor->data, tensor->dtype);
        else
            json_write_elements(json, output->name, tensor->data, tensor->dtype, count);
    }
}

static enum status encode_piece(struct inference *inference, struct buffer *out, struct error *err)
{
    struct json_writer json = event_begin(out, NULL);
    write_members(inference, &json);
    event_end(&json);
    return buffer_status(out, err);
}

static enum status encode(struct inference *inference, struct error *err)
{
    struct generate_call *call = call_of(inference);
    if (call->streams)
        return encode_piece(inference, &call->reply, err);

    struct json_writer json = {.buffer = &call->reply};
    json_begin_object(&json, NULL);
    write_members(inference, &json);
    json_end_object(&json);
    return buffer_status(&call->reply, err);
}

static double encoding_ns(const struct inference *inference)
{
    int64_t elements = 0;
    for (size_t i = 0; i < inference->binding.output_count; i++)
        elements += shape_elements(&inference->binding.outputs[i].tensor.shape);

    /* A long request may hold a long id or prompt, which the reply repeats. */
    const struct generate_call *call = call_of(inference);
    const struct generation *generation = inference->binding.generation;
    size_t repeats = generation ? generation->choice_count : call->wishes.id != NULL;
    return (double)elements * PRINT_ELEMENT_NS +
           (double)(repeats * call->exchange->body_bytes) * JSON_BYTE_NS;
}

static void note_admitted(struct inference *inference)
{
    event_stream_expect(&call_of(inference)->stream);
}

static void send_piece(struct inference *inference, const struct buffer *piece)
{
    event_stream_send(&call_of(inference)->stream, piece);
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    struct generate_call *call = call_of(inference);
    if (status != ST_OK && event_stream_withdraw(&call->stream)) {
        reply_error(call->exchange, status_http(status), err->text);
        return;
    }

    if (status != ST_OK) {
        call->reply = (struct buffer){.arena = &call->exchange->spare};
        struct json_writer json = event_begin(&call->reply, NULL);
        json_write_string(&json, "error", err->text);
        event_end(&json);
    }
    if (call->streams)
        event_stream_end(&call->stream, status_http(status), &call->reply, &call->inference);
    else
        reply_results(call->exchange, reply_make_json(CODE_OK, &call->reply), inference);
}

static enum status start(const struct api_call *routed, bool streams, struct error *err)
{
    static const struct inference_ops whole_ops = {decode, encode, encoding_ns, .finish = finish};
    static const struct inference_ops streaming_ops = {decode,
                                                       encode,
                                                       encoding_ns,
                                                       finish,
                                                       encode_piece,
                                                       send_piece,
                                                       .note_admitted = note_admitted};
    struct exchange *exchange = routed->exchange;

    struct generate_call *call = ARENA_NEW(&exchange->arena, struct generate_call, 1);
    if (!call)
        return arena_fail(&exchange->arena, err);
    call->exchange = exchange;
    call->api = routed->api;
    call->streams = streams;
    call->stream = event_stream_make(exchange, routed->api->dispatcher->loop);
    call->reply.arena = &exchange->arena;

    /* An array is read twice: once to count it. */
    call->inference.ops = streams ? &streaming_ops : &whole_ops;
    call->inference.decoding_ns = 2 * (double)exchange->body_bytes * JSON_BYTE_NS +
                                  (double)routed->served->model->input_count * PORT_NS;
    api_start_inference(routed, &call->inference);
    return ST_OK;
}

static void serve(const struct api_call *call, bool streams)
{
    struct error err;
    int refusal = api_check_format(call->exchange, false, &err);
    int code = refusal ? refusal : status_http(start(call, streams, &err));
    if (code != CODE_OK) {
        call->served->failures[FAILURE_OTHER]++;
        reply_error(call->exchange, code, err.text);
    }
}

void serve_generate(const struct api_call *call)
{
    serve(call, false);
}

void serve_generate_stream(const struct api_call *call)
{
    serve(call, true);
}
