#include "server/api/event_stream.h"

#include "base/macros.h"
#include "tests/unit/harness.h"

/* A transport that keeps what it is given, and sends it only when it is told to. */
struct slow_client {
    uv_loop_t loop;
    struct exchange exchange;
    struct event_stream stream;
    char received[64];
    bool is_sending, has_ended;
    int sent_count, cancel_count; /* as the stream's owner hears of them */
};

static void receive(struct exchange *exchange, const struct reply *reply)
{
    struct slow_client *client = CONTAINER_OF(exchange, struct slow_client, exchange);
    ck_assert(!client->is_sending && !client->has_ended && reply->body->size_bytes > 0);
    for (const struct buffer_piece *piece = reply->body->first; piece; piece = piece->next)
        strncat(client->received, piece->bytes, piece->size_bytes);
    client->is_sending = reply->has_more;
    client->has_ended = !reply->has_more;
}

static void count_sent(void *context)
{
    ((struct slow_client *)context)->sent_count++;
}

static void count_cancel(void *context)
{
    ((struct slow_client *)context)->cancel_count++;
}

static void client_init(struct slow_client *client)
{
    *client = (struct slow_client){
        .exchange = {.on_sent = count_sent,
                     .on_cancel = count_cancel,
                     .callback_context = client,
                     .send = receive},
        .stream = {&client->exchange, &client->loop, .keep_alive_ms = 1},
    };
    ck_assert_int_eq(uv_loop_init(&client->loop), 0);
    event_stream_expect(&client->stream);
}

static void client_fini(struct slow_client *client)
{
    ck_assert(client->has_ended);
    uv_run(&client->loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&client->loop), 0);
    exchange_fini(&client->exchange);
}

static const struct buffer *events_of(struct slow_client *client, const char *text)
{
    struct buffer *buffer = ARENA_NEW(&client->exchange.arena, struct buffer, 1);
    ck_assert_ptr_nonnull(buffer);
    buffer->arena = &client->exchange.arena;
    buffer_append_text(buffer, text);
    return buffer;
}

/* Lets the piece go, and then waits for whatever the stream does by itself. */
static void drain(struct slow_client *client)
{
    ck_assert(client->is_sending);
    client->is_sending = false;
    client->exchange.on_sent(client->exchange.callback_context);
    uv_run(&client->loop, UV_RUN_DEFAULT);
}

TEST(silence_is_broken_and_events_wait_their_turn)
{
    struct slow_client client;
    client_init(&client);
    event_stream_send(&client.stream, events_of(&client, "a"));
    drain(&client);
    drain(&client);
    ck_assert_str_eq(client.received, "a:\n:\n");

    event_stream_send(&client.stream, events_of(&client, "b"));
    ck_assert_str_eq(client.received, "a:\n:\n");
    drain(&client);
    ck_assert_int_eq(client.sent_count, 1);
    drain(&client);
    ck_assert_int_eq(client.sent_count, 2);

    client.exchange.on_cancel(client.exchange.callback_context);
    ck_assert_int_eq(client.cancel_count, 1);

    event_stream_end(&client.stream, CODE_OK, events_of(&client, "c"), NULL);
    ck_assert(!client.exchange.on_cancel);
    drain(&client);
    ck_assert_str_eq(client.received, "a:\n:\nb:\nc");
    client_fini(&client);
}

TEST(an_empty_piece_begins_nothing)
{
    struct slow_client client;
    client_init(&client);
    event_stream_send(&client.stream, &(struct buffer){0});
    ck_assert(!client.stream.has_begun && client.sent_count == 1 && !*client.received);

    event_stream_end(&client.stream, CODE_OK, events_of(&client, "a"), &(struct inference){0});
    ck_assert_str_eq(client.received, "a");
    client_fini(&client);
}

TEST(a_long_wait_for_the_first_event_is_broken_too)
{
    struct slow_client client;
    client_init(&client);
    uv_run(&client.loop, UV_RUN_DEFAULT);
    ck_assert_str_eq(client.received, ":\n");
    ck_assert(!event_stream_withdraw(&client.stream));

    event_stream_end(&client.stream, CODE_OK, events_of(&client, "a"), NULL);
    drain(&client);
    ck_assert_str_eq(client.received, ":\na");
    client_fini(&client);
}
