#include <jansson.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "formats/json/writer.h"
#include "tests/unit/harness.h"

/* Each test has a process of its own. */
static struct arena arena;
static struct buffer buffer = {.arena = &arena};

/* Empties the buffer, and returns what it held. */
static const char *take_text(void)
{
    char *text = arena_calloc(&arena, buffer.size_bytes + 1, 1), *at = text;
    for (const struct buffer_piece *piece = buffer.first; piece; piece = piece->next)
        at = mempcpy(at, piece->bytes, piece->size_bytes);
    buffer = (struct buffer){.arena = &arena};
    return text;
}

static void write_sample(struct json_writer *json)
{
    json_begin_object(json, NULL);
    json_write_string(json, "none", NULL);
    json_begin_array(json, "plain");
    json_write_signed(json, NULL, INT64_MIN);
    json_write_unsigned(json, NULL, UINT64_MAX);
    json_end_array(json);

    json_begin_array(json, "rows");
    json_begin_row(json, NULL);
    json_write_elements(json, "shape", (int64_t[]){-1, 3}, DT_I64, 2);
    json_write_float(json, "score", 0.1F);
    json_end_object(json);
    json_begin_object(json, NULL);
    json_end_object(json);
    json_end_array(json);

    json_write_rounded(json, "seconds", 2.0 / 3);
    json_end_object(json);
}

TEST(compact_text_has_no_spaces)
{
    write_sample(&(struct json_writer){.buffer = &buffer});
    ck_assert_str_eq(take_text(),
                     "{\"none\":null,\"plain\":[-9223372036854775808,18446744073709551615],"
                     "\"rows\":[{\"shape\":[-1,3],\"score\":0.1},{}],\"seconds\":0.667}");
}

TEST(indented_text_keeps_rows_and_plain_arrays_on_one_line)
{
    write_sample(&(struct json_writer){&buffer, .is_indented = true});
    ck_assert_str_eq(take_text(), "{\n"
                                  "  \"none\": null,\n"
                                  "  \"plain\": [-9223372036854775808, 18446744073709551615],\n"
                                  "  \"rows\": [\n"
                                  "    {\"shape\": [-1,3], \"score\": 0.1},\n"
                                  "    {}\n"
                                  "  ],\n"
                                  "  \"seconds\": 0.667\n"
                                  "}\n");
}

TEST(a_key_is_escaped_and_mended_as_a_string_is)
{
    struct json_writer json = {.buffer = &buffer};
    json_begin_object(&json, NULL);
    json_write_string(&json, "\"\n\xff", "\\\xc3\xa9\xc3");
    json_end_object(&json);
    ck_assert_str_eq(take_text(), "{\"\\\"\\u000a\\ufffd\":\"\\\\\xc3\xa9\\ufffd\"}");
}

TEST(a_string_of_any_length_is_whole_with_or_without_an_escape_at_its_end)
{
    char plain[100] = "", escaped[sizeof plain + 1], expected[3 * sizeof plain];
    for (size_t length = 0; length + 1 < sizeof plain; plain[length++] = 'a') {
        snprintf(escaped, sizeof escaped, "%s\"", plain);
        snprintf(expected, sizeof expected, "{\"%s\":\"%s\\\"\"}", plain, plain);

        struct json_writer json = {.buffer = &buffer};
        json_begin_object(&json, NULL);
        json_write_string(&json, plain, escaped);
        json_end_object(&json);
        ck_assert_str_eq(take_text(), expected);
    }
}

TEST(a_document_goes_on_in_a_new_buffer_and_the_next_starts_afresh)
{
    struct json_writer json = {.buffer = &buffer};
    for (int document = 0; document < 2; document++) {
        json_begin_array(&json, NULL);
        json_write_bool(&json, NULL, true);
        ck_assert_str_eq(take_text(), "[true");

        json_write_base64(&json, NULL, "a", 1);
        json_end_array(&json);
        ck_assert_str_eq(take_text(), ",\"YQ==\"]");
    }
}

/* Writes a random value, and returns it as jansson's tree. */
static json_t *write_random(struct json_writer *json, const char *key, uint64_t *state)
{
    static const char *const words[] = {"", "a", "\"", "\\\t", "\xe4\xb8\xad"};
    uint64_t kind = random_next(state) % (json->depth < 6 ? 5 : 2);
    size_t count = random_next(state) % COUNT_OF(words);

    if (kind == 0) {
        json_write_string(json, key, words[count]);
        return json_string(words[count]);
    }
    if (kind == 1) {
        json_write_unsigned(json, key, count);
        return json_integer((json_int_t)count);
    }
    if (kind == 2) {
        json_t *array = json_array();
        json_begin_array(json, key);
        for (size_t i = 0; i < count; i++)
            json_array_append_new(array, write_random(json, NULL, state));
        json_end_array(json);
        return array;
    }

    json_t *object = json_object();
    (kind == 3 ? json_begin_object : json_begin_row)(json, key);
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, words[i], write_random(json, words[i], state));
    json_end_object(json);
    return object;
}

TEST(jansson_reads_back_any_structure_in_either_layout)
{
    uint64_t state = 1;
    for (int i = 0; i < 500; i++) {
        struct json_writer json = {&buffer, .is_indented = i % 2};
        json_t *meant = write_random(&json, NULL, &state);
        const char *text = take_text();
        json_t *found = json_loads(text, JSON_DECODE_ANY, NULL);
        ck_assert_msg(json_equal(meant, found), "%.500s", text);
        json_decref(meant);
        json_decref(found);
    }
}
