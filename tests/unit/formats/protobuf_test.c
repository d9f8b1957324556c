#include "base/macros.h"
#include "base/quota.h"
#include "formats/protobuf.h"
#include "proto/inference.pb-c.h"
#include "tests/unit/harness.h"

#define TEXT(literal)                \
    {                                \
        literal, sizeof(literal) - 1 \
    }
#define REQUEST (&inference__model_infer_request__descriptor)

/* Each test has a process of its own. */
static struct arena arena;
static struct error err;
static void *unpacked;

static const struct {
    struct text message;
    const char *flaw;
} broken[] = {
    {TEXT("\x0a"), "broken field at byte 0"},
    {TEXT("\x0a\x01m\x0a\x02m"), "broken field at byte 3: it needs 2 bytes, but has 1"},
    {TEXT("\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"), "broken field"},
    {TEXT("\x78\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"), "broken field"},
    {TEXT("\x00\x00"), "broken field"},
    {TEXT("\x7b\x7c"), "broken field"},
    {TEXT("\x7d\x01\x02\x03"), "broken field"},
    {TEXT("\x2a\x02\x0a\x05"), "InferInputTensor has a broken field at byte 2"},
    {TEXT("\x38\x01"), "raw_input_contents holds a number"},
    {TEXT("\x1a\x01\xff"), "id is not UTF-8"},
};

TEST_EACH(a_broken_message_is_refused, COUNT_OF(broken))
{
    ASSERT_FAILS(protobuf_scan(REQUEST, broken[_i].message, 100, &err), ST_INVALID,
                 broken[_i].flaw);
}

TEST(fields_count_at_every_depth_and_a_packed_list_is_one)
{
    struct text message = TEXT("\x2a\x08\x0a\x01x\x1a\x03\x01\x02\x03\x78\x01");
    ASSERT_OK(protobuf_scan(REQUEST, message, 4, &err));
    ASSERT_FAILS(protobuf_scan(REQUEST, message, 3, &err), ST_TOO_LARGE, "limit of 3");
}

static struct text wrap(uint32_t number, struct text inner)
{
    struct buffer buffer = {.arena = &arena};
    buffer_reserve(&buffer, inner.length + 20);
    protobuf_write_header(&buffer, number, inner.length);
    buffer_append(&buffer, inner.bytes, inner.length);
    ck_assert_uint_eq(buffer.size_bytes,
                      protobuf_header_bytes(number, inner.length) + inner.length);
    return (struct text){buffer.first->bytes, buffer.size_bytes};
}

TEST(a_recursive_type_may_reach_the_depth_limit_and_not_pass_it)
{
    ProtobufCFieldDescriptor field = {"self", 1, .type = PROTOBUF_C_TYPE_MESSAGE};
    ProtobufCIntRange ranges[] = {{1, 0}, {0, 1}};
    ProtobufCMessageDescriptor type = {.name = "Nest",
                                       .n_fields = 1,
                                       .fields = &field,
                                       .n_field_ranges = 1,
                                       .field_ranges = ranges};
    field.descriptor = &type;

    struct text message = TEXT("");
    for (int depth = 1; depth < PROTOBUF_MAX_DEPTH; depth++)
        message = wrap(1, message);
    ASSERT_OK(protobuf_scan(&type, message, 100, &err));
    ASSERT_FAILS(protobuf_scan(&type, wrap(1, message), 100, &err), ST_INVALID,
                 "more than 64 messages deep");
}

static struct text repeat(struct text part, size_t count)
{
    char *bytes = arena_alloc(&arena, part.length * count);
    for (size_t i = 0; i < count; i++)
        memcpy(bytes + i * part.length, part.bytes, part.length);
    return (struct text){bytes, part.length * count};
}

TEST(many_empty_texts_fit_the_budget_and_many_merges_do_not)
{
    struct text empty = TEXT("\x42\x00");
    struct text texts = wrap(5, wrap(5, repeat(empty, 4100)));
    ASSERT_OK(protobuf_unpack(REQUEST, texts, &arena, &unpacked, &err));

    struct text merges = wrap(5, repeat(wrap(5, empty), 4100));
    ASSERT_FAILS(protobuf_unpack(REQUEST, merges, &arena, &unpacked, &err), ST_INVALID,
                 "far too many fields");
}

TEST(a_full_quota_is_not_taken_for_a_broken_message)
{
    struct quota quota = {.limit_bytes = 8, .flag = "--flag"};
    struct arena charged = {.quota = &quota};
    ASSERT_FAILS(protobuf_unpack(REQUEST, (struct text)TEXT(""), &charged, &unpacked, &err),
                 ST_TOO_LARGE, "--flag");
}

TEST(mending_keeps_whole_characters)
{
    char text[] = "\xc3\xa9\xe4\xb8'";
    protobuf_mend_string(text);
    ck_assert_str_eq(text, "\xc3\xa9?"
                           "?'");
}

/* A scanner that gets its message a byte at a time, and notes where each field's bytes are. */
static const struct text trickled =
    TEXT("\x0a\x01m\x78\xff\x01\x2a\x08\x0a\x01x\x1a\x03\x01\x02\x03");
static struct error visited;

static enum status trickle(struct protobuf_scanner *scanner)
{
    scanner->window = (struct text){trickled.bytes + scanner->at, 1};
    scanner->window_at = scanner->at;
    return ST_OK;
}

static enum status note(struct protobuf_scanner *scanner, const struct protobuf_head *head)
{
    error_append(&visited, "%s@%d+%d ", head->field->name, (int)scanner->at, (int)head->size_bytes);
    return head->field->type == PROTOBUF_C_TYPE_MESSAGE ? protobuf_scan_inside(scanner, head)
                                                        : ST_OK;
}

TEST(a_scan_crosses_windows_and_passes_over_unknown_fields)
{
    struct protobuf_scanner scanner = {
        .refill = trickle, .visit = note, .max_fields = 5, .err = &err};
    ASSERT_OK(protobuf_scan_fields(&scanner, REQUEST, trickled.length));
    ck_assert_str_eq(visited.text, "model_name@2+1 inputs@8+8 name@10+1 shape@13+3 ");
}
