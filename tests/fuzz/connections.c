/* connections.c: the transports, with a handler that echoes.
 *
 * The server's loop and its one client take turns on this thread, over a Unix socket in the scratch
 * folder. */
#include <signal.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "server/net/stream.h"
#include "tests/fuzz/target.h"

#define MAX_BODY_BYTES (8 * KIB)
#define FRAME_HEADER_BYTES 9

static struct rig {
    uv_loop_t loop;
    struct quota quota;
    struct net net;
    int client;

    size_t served_count;
    enum call_kind call_kind;
    struct text unserved; /* of the bytes of a gRPC call; NULL unless those are known */
} rig;

/* The handler */

static enum status admit(void *context, struct exchange *exchange, struct error *err)
{
    (void)context, (void)err;
    touch(exchange->path, strlen(exchange->path));
    return ST_OK;
}

static void reply_with(struct exchange *exchange, int status, const char *bytes, size_t size_bytes)
{
    struct buffer body = {.arena = &exchange->spare};
    buffer_append(&body, bytes, size_bytes);
    exchange_reply(exchange, &(struct reply){status, .body = &body});
}

static void serve(void *context, struct exchange *exchange)
{
    (void)context;
    rig.served_count++;
    reply_with(exchange, CODE_OK, exchange->body, exchange->body_bytes);
}

static void refuse(void *context, struct exchange *exchange, int status, const char *message)
{
    (void)context;
    reply_with(exchange, status, message, strlen(message));
}

static enum status open_call(void *context, const char *path, struct caller caller,
                             struct call_terms *terms, struct error *err)
{
    (void)context, (void)path, (void)caller, (void)err;
    *terms = (struct call_terms){.kind = rig.call_kind};
    return ST_OK;
}

/* However the frames cut them, the messages must be those that were sent. */
static void check_message(const struct exchange *exchange)
{
    struct text *rest = &rig.unserved;
    REQUIRE(rest->length >= GRPC_PREFIX_BYTES + exchange->body_bytes);
    REQUIRE(take_byte(rest) == exchange->is_compressed);

    size_t size_bytes = 0;
    for (int i = 1; i < GRPC_PREFIX_BYTES; i++)
        size_bytes = size_bytes << 8 | take_byte(rest);
    REQUIRE(size_bytes == exchange->body_bytes && size_bytes <= MAX_BODY_BYTES);
    REQUIRE(memcmp(rest->bytes, exchange->body, size_bytes) == 0);
    *rest = (struct text){rest->bytes + size_bytes, rest->length - size_bytes};
}

static void serve_message(void *context, struct exchange *exchange)
{
    if (rig.unserved.bytes)
        check_message(exchange);
    serve(context, exchange);
}

/* The client */

static void start_server(const char *path)
{
    const size_t hour_ms = 3600000;
    signal(SIGPIPE, SIG_IGN);
    REQUIRE(uv_loop_init(&rig.loop) == 0);
    rig.quota = (struct quota){.limit_bytes = MIB, .flag = "--quota"};
    rig.net.loop = &rig.loop;
    rig.net.quota = &rig.quota;
    rig.net.limits = (struct net_limits){
        .max_connections = 1,
        .max_header_bytes = 2 * KIB,
        .max_body_bytes = MAX_BODY_BYTES,
        .header_timeout_ms = hour_ms,
        .body_timeout_ms = hour_ms,
        .send_timeout_ms = hour_ms,
        .idle_timeout_ms = hour_ms,
    };
    rig.net.handler = (struct handler){.admit = admit,
                                       .serve = serve,
                                       .refuse = refuse,
                                       .open_call = open_call,
                                       .serve_message = serve_message};
    net_init(&rig.net);

    struct error err;
    char address[128];
    snprintf(address, sizeof address, "unix:%s", path);
    REQUIRE(net_listen(&rig.net, address, LISTENER_ORDINARY, &err) == ST_OK);
}

/* Lets the server work, and drops what it sends. */
static void take_turn(void)
{
    static char dropped[64 * KIB];
    do
        uv_run(&rig.loop, UV_RUN_NOWAIT);
    while (recv(rig.client, dropped, sizeof dropped, 0) > 0 || rig.net.awake_sessions);
}

static void client_connect(enum call_kind kind, struct text call_bytes)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/socket", scratch_folder());
    if (!rig.net.loop)
        start_server(address.sun_path);

    rig.served_count = 0;
    rig.call_kind = kind;
    rig.unserved = call_bytes;
    rig.client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    REQUIRE(rig.client >= 0);
    REQUIRE(connect(rig.client, (struct sockaddr *)&address, sizeof address) == 0);
    take_turn();
}

/* The server may have hung up by now. */
static void client_send(const void *bytes, size_t size_bytes)
{
    (void)send(rig.client, bytes, size_bytes, MSG_NOSIGNAL);
    take_turn();
}

/* Returns whether anything was served. */
static bool client_leave(void)
{
    close(rig.client);
    while (rig.net.connections)
        uv_run(&rig.loop, UV_RUN_NOWAIT);
    REQUIRE(rig.quota.used_bytes == 0);
    return rig.served_count > 0;
}

/* The length of the next piece: a byte of the input chooses a size, and 0 the largest. */
static size_t cut(struct text rest, size_t choice)
{
    return MIN(rest.length, choice ? choice : 16 * KIB);
}

static void send_frame(uint8_t type, uint8_t flags, uint8_t stream, struct text payload)
{
    uint8_t frame[FRAME_HEADER_BYTES + 16 * KIB] = {
        0, (uint8_t)(payload.length >> 8), (uint8_t)payload.length, type, flags, [8] = stream};
    memcpy(frame + FRAME_HEADER_BYTES, payload.bytes, payload.length);
    client_send(frame, FRAME_HEADER_BYTES + payload.length);
}

/* A byte each for the kind of call and the size of its frames. Then the messages. */
bool fuzz_grpc(struct text input)
{
    /* In HPACK: POST, http, the path /, an authority and a content-type. */
    static const char head[] = "\x83\x86\x84\x01\x01x\x0f\x10\x10"
                               "application/grpc";
    enum call_kind kind = take_byte(&input) % 2 ? CALL_STREAMING : CALL_UNARY;
    size_t frame_bytes = take_byte(&input);

    client_connect(kind, input);
    client_send(NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
    send_frame(NGHTTP2_SETTINGS, 0, 0, (struct text){"", 0});
    send_frame(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, 1, (struct text){head, sizeof head - 1});
    for (size_t length; input.length > 0; input.bytes += length, input.length -= length) {
        length = cut(input, frame_bytes);
        send_frame(NGHTTP2_DATA, 0, 1, (struct text){input.bytes, length});
    }
    send_frame(NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, 1, input);
    return client_leave();
}

/* A byte for the size of each write. Then all that a client sends, in HTTP/1 or HTTP/2. */
bool fuzz_http(struct text input)
{
    size_t write_bytes = take_byte(&input);
    client_connect(CALL_STREAMING, (struct text){0});
    for (size_t length; input.length > 0; input.bytes += length, input.length -= length) {
        length = cut(input, write_bytes);
        client_send(input.bytes, length);
    }
    return client_leave();
}
