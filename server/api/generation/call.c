#include "server/api/generation/call.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "server/api/text/choose.h"

/* A token's text, which has a few bytes. */
#define PRINT_TOKEN_NS (8 * JSON_BYTE_NS)

static struct generation_call *call_of(const struct inference *inference)
{
    return CONTAINER_OF(inference, struct generation_call, inference);
}

void call_write_id(const struct generation_call *call, struct json_writer *json, const char *key,
                   const char *prefix)
{
    char id[64];
    snprintf(id, sizeof id, "%s%s", prefix, call->id);
    json_write_string(json, key, id);
}

struct text call_take_text(struct output_cursor *cursor, const struct generated_choice *choice,
                           enum segment_kind kind, struct buffer *buffer)
{
    struct text text = output_cursor_take(cursor, choice, SEGMENTS_OF(kind), buffer->arena);
    buffer->has_failed |= !text.bytes;
    return text.bytes ? text : text_of("");
}

static enum status read_body(struct generation_call *call, struct error *err)
{
    TRY(api_inflate(call->api, call->exchange, err));
    TRY(api_read_tree(call->api, call->exchange, &call->body, err));

    call->reader =
        (struct field_reader){call->inference.arena, err, .max_depth = call->api->max_json_depth};
    enum status status =
        fields_read_request(&call->reader, &call->body, &call->request, call->route->fields, call);
    if (*call->reader.path)
        call->faulty_key = call->reader.path;
    return status;
}

static enum status complete_request(struct generation_call *call, struct error *err)
{
    struct generation_request *request = &call->request;
    if (call->route->prepare)
        TRY(call->route->prepare(call, err));
    if (call->chat.messages.count > 0)
        request->conversation = conversation_finish(&call->chat);

    if (request->tool_choice == TOOL_CHOICE_REQUIRED && call->chat.tools.count == 0) {
        call->faulty_key = "tool_choice";
        return fail(err, ST_INVALID, "tool_choice: a tool is required, but there are no tools");
    }
    if (request->top_logprobs > 0 && !request->wants_logprobs) {
        call->faulty_key = "top_logprobs";
        return fail(err, ST_INVALID, "top_logprobs: this needs logprobs to be true");
    }
    return ST_OK;
}

static enum status decode(struct inference *inference, struct error *err)
{
    struct generation_call *call = call_of(inference);
    TRY(read_body(call, err));
    TRY(complete_request(call, err));

    struct served_model *served;
    const char *name = call->model_name && *call->model_name ? call->model_name : NULL;
    enum status status =
        text_choose_model(call->api, call->exchange, name, ROLE_GENERATOR, &served, err);
    if (status != ST_OK) {
        call->faulty_key = "model";
        return status;
    }

    inference->served = served;
    inference->request =
        (struct request){.generation = &call->request, .caller = api_caller_key(call->exchange)};
    call->generator = model_as_generator(served->model)->generator;
    return ST_OK;
}

static enum status encode_piece(struct inference *inference, struct buffer *out, struct error *err)
{
    struct generation_call *call = call_of(inference);
    call->route->write_news(call, out);
    return buffer_status(out, err);
}

static void note_admitted(struct inference *inference)
{
    struct generation_call *call = call_of(inference);
    if (call->request.streams)
        event_stream_expect(&call->stream);
}

static void send_piece(struct inference *inference, const struct buffer *piece)
{
    event_stream_send(&call_of(inference)->stream, piece);
}

static enum status encode(struct inference *inference, struct error *err)
{
    struct generation_call *call = call_of(inference);
    if (call->request.streams) {
        call->route->write_news(call, &call->reply);
        call->route->write_end(call, &call->reply);
    } else {
        call->route->write_whole(call, &(struct json_writer){.buffer = &call->reply});
    }
    return buffer_status(&call->reply, err);
}

/* A reply may repeat the request, even once for each choice. */
static double encoding_ns(const struct inference *inference)
{
    const struct generation_call *call = call_of(inference);
    if (call->request.wants_logprobs || call->request.echoes)
        return UNBOUNDED_NS;
    return (double)call_output(call)->output_tokens * PRINT_TOKEN_NS +
           (double)call->exchange->body_bytes * JSON_BYTE_NS;
}

static void refuse(struct generation_call *call, enum status status, const struct error *err)
{
    struct error message = *err;
    struct refusal refusal = {status_http(status), message.text, .key = call->faulty_key};
    refusal.exceeds_context = call_output(call) && call_output(call)->exceeds_context;

    /* Clients that shorten a conversation and try again look for these words. */
    if (refusal.exceeds_context) {
        error_prefix(&message, "prompt is too long");
        refusal.key = call->route->prompt_key;
    }

    if (event_stream_withdraw(&call->stream)) {
        reply_refusal(call->exchange, call->route->write_error, refusal);
        return;
    }

    call->reply = (struct buffer){.arena = &call->exchange->spare};
    call->route->write_failure(call, &refusal, &call->reply);
    event_stream_end(&call->stream, refusal.status, &call->reply, &call->inference);
}

static void finish(struct inference *inference, enum status status, const struct error *err)
{
    struct generation_call *call = call_of(inference);
    if (api_defer(call->api, call->exchange, status))
        return;
    if (status != ST_OK)
        refuse(call, status, err);
    else if (call->request.streams)
        event_stream_end(&call->stream, CODE_OK, &call->reply, &call->inference);
    else
        reply_json(call->exchange, CODE_OK, &call->reply);
}

void generation_serve(const struct api_call *routed, const struct generation_route *route)
{
    static const struct inference_ops ops = {decode,
                                             encode,
                                             encoding_ns,
                                             finish,
                                             encode_piece,
                                             send_piece,
                                             .note_admitted = note_admitted};
    struct exchange *exchange = routed->exchange;

    struct generation_call *call = api_create_call(exchange, sizeof *call, route->write_error);
    if (!call)
        return;
    call->route = route;
    call->api = routed->api;
    call->exchange = exchange;
    call->model_name = routed->model;

    call->request = GENERATION_DEFAULTS;
    call->request.only_counts = route->only_counts;
    if (route->default_max_tokens > 0)
        call->request.max_tokens = route->default_max_tokens;

    snprintf(call->id, sizeof call->id, "%016" PRIx64, routed->api->access_log.next_id++);
    call->created_s = time(NULL);
    call->stream = event_stream_make(exchange, routed->api->dispatcher->loop);
    call->reply.arena = &exchange->arena;

    call->inference.ops = &ops;
    call->inference.decoding_ns = (double)exchange->body_bytes * TREE_BYTE_NS;
    api_start_inference(routed, &call->inference);
}
