#include "base/macros.h"
#include "base/quota.h"
#include "server/api/oip/infer.h"
#include "tests/unit/harness.h"

/* Each test has a process of its own. */
static struct arena arena;
static struct error err;
static struct request request;
static struct infer_wishes wishes;

static enum status decode(const char *json, const char *binary, const struct model *model,
                          struct arena *into)
{
    size_t size_bytes = strlen(json) + strlen(binary);
    char *bytes = arena_alloc(&arena, size_bytes + 1);
    stpcpy(stpcpy(bytes, json), binary);

    struct infer_body body = {bytes, size_bytes, strlen(json), .is_raw = !*json};
    return infer_decode(&body, model, 64, into, &request, &wishes, &err);
}

static const char mixed[] =
    "{\"inputs\":["
    "{\"name\":\"a\",\"shape\":[1],\"datatype\":\"BOOL\",\"parameters\":{\"binary_data_size\":1}},"
    "{\"data\":[[-5],[6]],\"datatype\":\"INT16\",\"shape\":[2,1],\"name\":\"b\",\"x\":[{}]},"
    "{\"name\":\"c\",\"shape\":[],\"datatype\":\"UINT64\",\"parameters\":{\"binary_data_size\":8}}]"
    ","
    "\"outputs\":[{\"name\":\"y\",\"parameters\":{\"binary_data\":false}},{\"name\":\"z\"}],"
    "\"parameters\":{\"binary_data_output\":true,\"i\":-1,\"u\":18446744073709551615,\"d\":1.0,"
    "\"s\":\"t\",\"b\":true,\"n\":null},\"id\":\"7\"}";

TEST(json_and_binary_inputs_mix_with_keys_in_any_order)
{
    ASSERT_OK(decode(mixed, "\7aaaaaaaa", NULL, &arena));
    ck_assert_uint_eq(request.input_count, 3);
    ck_assert_uint_eq(*(uint8_t *)request.inputs[0].tensor.data, 1);
    ck_assert_int_eq(*(int16_t *)request.inputs[1].tensor.data, -5);
    ck_assert_uint_eq((uintptr_t)request.inputs[2].tensor.data % 8, 0);
    ck_assert_uint_eq(*(uint64_t *)request.inputs[2].tensor.data, 0x6161616161616161);

    ck_assert_str_eq(wishes.id, "7");
    ck_assert_str_eq(request.outputs[1].name, "z");
    ck_assert(!infer_output_is_binary(&wishes, 0));
    ck_assert(infer_output_is_binary(&wishes, 1));
}

TEST(parameters_keep_their_kinds)
{
    ASSERT_OK(decode(mixed, "\7aaaaaaaa", NULL, &arena));
    const struct parameter *parameters = request.parameters;
    ck_assert_uint_eq(request.parameter_count, 5);
    ck_assert(parameters[0].kind == PARAMETER_INT && parameters[0].integer == -1);
    ck_assert(parameters[1].kind == PARAMETER_UINT && parameters[1].natural == UINT64_MAX);
    ck_assert(parameters[2].kind == PARAMETER_DOUBLE && parameters[2].real == 1);
    ck_assert(parameters[3].kind == PARAMETER_STRING && strcmp(parameters[3].string, "t") == 0);
    ck_assert(parameters[4].kind == PARAMETER_BOOL && parameters[4].boolean);
}

/* In a build with AddressSanitizer each allocation is charged apart, so each fails in turn. */
TEST(running_out_of_quota_anywhere_is_a_refusal)
{
    enum status status = ST_TOO_LARGE;
    for (size_t limit_bytes = 0; status != ST_OK; limit_bytes += 4) {
        struct quota quota = {.limit_bytes = limit_bytes, .flag = "--limit"};
        struct arena limited = {.quota = &quota};
        status = decode(mixed, "\7aaaaaaaa", NULL, &limited);
        if (status != ST_OK)
            ASSERT_FAILS(status, ST_TOO_LARGE, "--limit");
        arena_fini(&limited);
    }
}

static const struct {
    struct shape port;
    const char *outcome; /* for 12 bytes of INT16 */
} raw_shapes[] = {
    {{1, {-1}}, "[6]"},
    {{2, {2, 3}}, "[2,3]"},
    {{2, {-1, 2}}, "[3,2]"},
    {{3, {-1, -1, 3}}, "[1,2,3]"},
    {{2, {-1, 4}}, "INT16 [2,4] takes 16 bytes, but the binary data has 12"},
    {{3, {-1, -1, -1}}, "a byte count cannot settle the shape [-1,-1,-1]"},
};

TEST_EACH(a_raw_input_takes_its_shape_from_the_model, COUNT_OF(raw_shapes))
{
    struct port port = {"x", DT_I16, raw_shapes[_i].port, false};
    struct model model = {.name = "m", .inputs = &port, .input_count = 1};
    const char *outcome = raw_shapes[_i].outcome;

    enum status status = decode("", "123456789012", &model, &arena);
    if (*outcome != '[') {
        ASSERT_FAILS(status, ST_INVALID, outcome);
        return;
    }

    ASSERT_OK(status);
    struct shape_text shape = shape_text(&request.inputs[0].tensor.shape);
    ck_assert_str_eq(shape.text, outcome);
    ck_assert(infer_output_is_binary(&wishes, 0));
}

TEST(a_binary_output_is_not_copied)
{
    float elements[2] = {0};
    struct named_tensor output = {"y", tensor_dense(elements, DT_F32, &(struct shape){1, {2}})};
    struct binding binding = {.outputs = &output, .output_count = 1};
    struct buffer body = {.arena = &arena};

    size_t json_bytes =
        infer_encode(&body, "m", "1", &binding, &(struct infer_wishes){.is_usually_binary = true});
    ck_assert_uint_eq(body.size_bytes, json_bytes + sizeof elements);
    const struct buffer_piece *piece = body.first;
    while (piece && piece->bytes != (const char *)elements)
        piece = piece->next;
    ck_assert_ptr_nonnull(piece);
}
