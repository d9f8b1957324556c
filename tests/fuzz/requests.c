/* requests.c: the bodies of infer requests. What is accepted is written back as a reply. */
#include "base/quota.h"
#include "server/api/grpc/rpc.h"
#include "server/api/oip/infer.h"
#include "tests/fuzz/target.h"

#define MAX_DEPTH 64
#define MAX_FIELDS 4096
#define QUOTA_BYTES (16 * MIB)

static void check_tensor(const struct tensor *tensor)
{
    struct error err;
    REQUIRE(shape_check(&tensor->shape, &err) == ST_OK);

    size_t count = (size_t)shape_elements(&tensor->shape);
    size_t element_bytes = dtype_size(tensor->dtype);
    REQUIRE(tensor->size_bytes == count * element_bytes);
    REQUIRE(count == 0 || (uintptr_t)tensor->data % MIN(element_bytes, sizeof(void *)) == 0);
    touch(tensor->data, tensor->size_bytes);

    for (size_t i = 0; i < count && tensor->dtype == DT_BOOL; i++)
        REQUIRE(((const uint8_t *)tensor->data)[i] <= 1);
    for (size_t i = 0; i < count && tensor->dtype == DT_BYTES; i++) {
        struct text element = ((const struct text *)tensor->data)[i];
        touch(element.bytes, element.length);
    }
}

static void check_request(const struct request *request)
{
    for (size_t i = 0; i < request->input_count; i++) {
        touch_string(request->inputs[i].name);
        check_tensor(&request->inputs[i].tensor);
    }
    for (size_t i = 0; i < request->parameter_count; i++) {
        touch_string(request->parameters[i].name);
        if (request->parameters[i].kind == PARAMETER_STRING)
            touch_string(request->parameters[i].string);
    }
    for (size_t i = 0; i < request->output_count; i++)
        touch_string(request->outputs[i].name);
}

static void echo(const struct request *request, const char *id, struct arena *arena)
{
    struct binding binding = {.outputs = (struct named_tensor *)request->inputs,
                              .output_count = request->input_count};
    struct buffer reply = {.arena = arena};
    infer_encode(&reply, "m", "1", &binding, &(struct infer_wishes){.id = id});
    for (const struct buffer_piece *piece = reply.first; piece; piece = piece->next)
        touch(piece->bytes, piece->size_bytes);
}

/* The first NUL ends the JSON, and binary tensors follow it. With no JSON, the body is raw.
 * The JSON is also read as a request to generate. */
bool fuzz_json(struct text input)
{
    static const struct port port = {"x", DT_I16, {3, {-1, -1, 3}}, false};
    static const struct model model = {.name = "m", .inputs = &port, .input_count = 1};
    struct quota quota = {.limit_bytes = QUOTA_BYTES, .flag = "--quota"};
    struct arena arena = {.quota = &quota};

    char *bytes = arena_strndup(&arena, input.bytes, input.length);
    REQUIRE(bytes);
    size_t json_bytes = strlen(bytes);
    struct infer_body body = {bytes, input.length, json_bytes, .is_raw = json_bytes == 0};
    if (json_bytes < input.length)
        memmove(bytes + json_bytes, bytes + json_bytes + 1, body.size_bytes-- - json_bytes);

    struct error err = {""};
    struct request request;
    struct infer_wishes wishes;
    bool is_valid =
        is_accepted(infer_decode(&body, &model, MAX_DEPTH, &arena, &request, &wishes, &err), &err);
    if (is_valid) {
        check_request(&request);
        echo(&request, wishes.id, &arena);
    }

    struct text flat = {bytes, json_bytes};
    if (is_accepted(generate_decode(flat, &model, MAX_DEPTH, &arena, &request, &wishes, &err),
                    &err))
        check_request(&request);

    arena_fini(&arena);
    REQUIRE(quota.used_bytes == 0);
    return is_valid;
}

/* A ModelInferRequest for the model "m". */
bool fuzz_protobuf(struct text input)
{
    static const struct api api = {.max_protobuf_fields = MAX_FIELDS};
    static struct served_model served = {.name = "m"};
    struct quota quota = {.limit_bytes = QUOTA_BYTES, .flag = "--quota"};
    struct arena arena = {.quota = &quota};
    struct rpc_call call = {
        .inference = {.served = &served, .arena = &arena},
        .api = &api,
        .message = input,
    };

    struct error err = {""};
    bool is_valid = is_accepted(rpc_decode_infer(&call, &err), &err);
    if (is_valid) {
        check_request(&call.inference.request);
        echo(&call.inference.request, call.id, &arena);
    }

    arena_fini(&arena);
    REQUIRE(quota.used_bytes == 0);
    return is_valid;
}
