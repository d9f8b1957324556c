#include <stdlib.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "base/quota.h"
#include "formats/json/tensor.h"
#include "formats/json/writer.h"
#include "tests/unit/harness.h"

#define MAX_DEPTH 12

/* Each test has a process of its own. */
static struct arena arena;
static struct error err;

static struct json_reader reader_of(const char *text)
{
    return json_reader_make(text, strlen(text), MAX_DEPTH, &arena, &err);
}

static enum status check_document(const char *text, size_t length)
{
    struct json_reader reader = json_reader_make(text, length, MAX_DEPTH, &arena, &err);
    TRY(json_skip(&reader));
    return json_read_end(&reader);
}

static const char *flatten(const struct buffer *buffer)
{
    char *text = arena_calloc(&arena, buffer->size_bytes + 1, 1);
    char *at = text;
    for (const struct buffer_piece *piece = buffer->first; piece; piece = piece->next)
        at = mempcpy(at, piece->bytes, piece->size_bytes);
    return text;
}

TEST(a_document_is_accepted_whole_and_refused_when_cut_anywhere)
{
    const char *text = "\xef\xbb\xbf {\"a\\u00e9\xc3\xa9\" :\r\n[1, -2.5e3, NaN, -Infinity, true, "
                       "false, null, {}, [], \"\\ud83d\\ude00\"]\t}";
    ASSERT_OK(check_document(text, strlen(text)));
    for (size_t length = 0; length < strlen(text); length++)
        ASSERT_FAILS(check_document(arena_strndup(&arena, text, length), length), ST_INVALID,
                     "at byte");
}

static const struct {
    const char *text, *message;
} broken[] = {
    {"", "expected a value at byte 0 of the JSON, found its end"},
    {"[1,]", "expected a value at byte 3 of the JSON, found ']'"},
    {"[1 2]", "expected ',' or ']' at byte 3"},
    {"{\"a\" 1}", "expected ':' at byte 5"},
    {"{'a':1}", "expected a string at byte 1"},
    {"{} x", "expected nothing more at byte 3"},
    {"\"a\nb\"", "the rest of a string at byte 2 of the JSON, found the byte 0x0a"},
    {"\"\\x\"", "a valid escape at byte 1"},
    {"\"\\ud800\"", "a valid escape"},
    {"\"\\udc00\\udc00\"", "a valid escape"},
    {"\"\xff\"", "expected UTF-8 at byte 1 of the JSON, found the byte 0xff"},
    {"\"\xc0\x80\"", "expected UTF-8"},
    {"\"\xed\xa0\x80\"", "expected UTF-8"},
    {"\"\xf4\x90\x80\x80\"", "expected UTF-8"},
    {"\xff\xfe{", "UTF-16"},
    {"[[[[[[[[[[[[[", "at byte 12 than the limit of 12 (--max-json-depth)"},
};

TEST_EACH(broken_json_is_refused_with_its_offset, COUNT_OF(broken))
{
    const char *text = broken[_i].text;
    ASSERT_FAILS(check_document(text, strlen(text)), ST_INVALID, broken[_i].message);
}

TEST(escapes_are_decoded)
{
    const char *text;
    struct json_reader reader = reader_of("\"\\\"\\\\\\/\\n\\u0041\\u00e9\\u20ac\\ud83d\\ude00\"");
    ASSERT_OK(json_read_string(&reader, &text));
    ck_assert_str_eq(text, "\"\\/\nA\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80");

    reader = reader_of("\"a\\u0000b\"");
    ASSERT_FAILS(json_read_string(&reader, &text), ST_INVALID, "\\u0000");
}

TEST(a_written_string_is_valid_utf8)
{
    struct buffer buffer = {.arena = &arena};
    json_write_string(&(struct json_writer){.buffer = &buffer}, NULL, "\"\\\n\xc3\xa9\xff\xe2\x82");
    ck_assert_str_eq(flatten(&buffer), "\"\\\"\\\\\\u000a\xc3\xa9\\ufffd\\ufffd\\ufffd\"");
}

static const struct {
    const char *data;
    const char *message; /* NULL if the data is 1 to 6 */
} nestings[] = {
    {"[1,2,3,4,5,6]", NULL},
    {"[[[1,2,3],[4,5,6]]]", NULL},
    {"[[1,2,3],[4,5,6]]", NULL},
    {"[[1,2],[3,4],[5,6]]", "the shape is [1,2,3], but the data is nested as [3,2]"},
    {"[[1,2],[3,4,5,6]]", "ragged"},
    {"[1,2,3,[4,5,6]]", "ragged"},
    {"[[1,2,3],4,5,6]", "ragged"},
    {"[[],[1,2,3,4,5,6]]", "ragged"},
    {"[1,2,3,4,5]", "shape [1,2,3] has 6 elements, but the data has 5"},
    {"[1,2,3,4,5,6,7]", "but the data has 7"},
    {"[1,2,3,4,5,\"6\"]", "expected a number at byte 11"},
    {"[1,2,3,4,5,null]", "expected a number"},
    {"[1,2,3,4,5,256]", "256 at byte 11 of the JSON does not fit in UINT8"},
    {"[[[[[[[[[1,2,3,4,5,6]]]]]]]]]", "deeper than the highest rank"},
};

TEST_EACH(data_is_flat_or_nested_along_the_shape, COUNT_OF(nestings))
{
    struct json_reader reader = reader_of(nestings[_i].data);
    struct tensor tensor;
    enum status status = json_read_tensor(&reader, DT_U8, &(struct shape){3, {1, 2, 3}}, &tensor);

    if (nestings[_i].message) {
        ASSERT_FAILS(status, ST_INVALID, nestings[_i].message);
    } else {
        ASSERT_OK(status);
        ck_assert_mem_eq(tensor.data, "\1\2\3\4\5\6", 6);
    }
}

TEST(a_shape_that_the_text_cannot_fill_allocates_nothing)
{
    struct json_reader reader = reader_of("[1,2]");
    struct tensor tensor;
    ASSERT_FAILS(json_read_tensor(&reader, DT_F64, &(struct shape){1, {1000000}}, &tensor),
                 ST_INVALID, "but the data has 2");
    ck_assert_uint_eq(arena.held_bytes, 0);
}

TEST_EACH(elements_of_every_type_survive_a_round_trip, DT_COUNT - 1)
{
    enum dtype dtype = (enum dtype)(_i + 1);
    struct shape shape = {1, {5000}};
    void *elements = arena_calloc(&arena, 5000, dtype_size(dtype));
    uint64_t state = 1;
    for (int64_t i = 0; i < 5000; i++) {
        if (dtype_is_float(dtype))
            element_store_double(elements, dtype, i, random_signed(&state) * (double)i);
        else
            element_store_int(elements, dtype, i, i % 7 ? (int64_t)random_next(&state) : 0);
    }

    struct buffer buffer = {.arena = &arena};
    json_write_elements(&(struct json_writer){.buffer = &buffer}, NULL, elements, dtype, 5000);
    ASSERT_OK(buffer_status(&buffer, &err));

    struct json_reader reader = reader_of(flatten(&buffer));
    struct tensor tensor;
    ASSERT_OK(json_read_tensor(&reader, dtype, &shape, &tensor));
    ck_assert(memcmp(tensor.data, elements, tensor.size_bytes) == 0);
}

TEST(a_buffer_remembers_that_it_ran_out_of_quota)
{
    static const float zeros[10000];
    struct quota quota = {.limit_bytes = 16 * KIB, .flag = "--limit"};
    struct arena small = {.quota = &quota};
    struct buffer buffer = {.arena = &small};

    json_write_elements(&(struct json_writer){.buffer = &buffer}, NULL, zeros, DT_F32,
                        COUNT_OF(zeros));
    json_write_string(&(struct json_writer){.buffer = &buffer}, NULL, "more");
    ASSERT_FAILS(buffer_status(&buffer, &err), ST_TOO_LARGE, "--limit");
    arena_fini(&small);
}

TEST(a_text_keeps_its_nuls_both_ways)
{
    const char *json = "\"a\\u0000\xc3\xa9\"";
    struct json_reader reader = reader_of(json);
    struct text text;
    ASSERT_OK(json_read_text(&reader, &text));
    ck_assert_uint_eq(text.length, 4);
    ck_assert_mem_eq(text.bytes, "a\0\xc3\xa9", 4);

    struct buffer buffer = {.arena = &arena};
    json_write_text(&(struct json_writer){.buffer = &buffer}, NULL, text);
    ck_assert_str_eq(flatten(&buffer), json);
}

TEST(base64_is_padded_at_every_length)
{
    static const char *const expected[] = {"\"\"", "\"+w==\"", "\"+/8=\"", "\"+/8A\"",
                                           "\"+/8AZg==\""};
    for (size_t size_bytes = 0; size_bytes < COUNT_OF(expected); size_bytes++) {
        struct buffer buffer = {.arena = &arena};
        json_write_base64(&(struct json_writer){.buffer = &buffer}, NULL, "\xfb\xff\0f",
                          size_bytes);
        ck_assert_str_eq(flatten(&buffer), expected[size_bytes]);
    }
}
