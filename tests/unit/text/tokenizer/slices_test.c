/* A text with no place to cut is still read a little at a time. */
#include "base/macros.h"
#include "base/quota.h"
#include "tests/unit/harness.h"
#include "tests/unit/text/tokenizer/files.h"

#define TEXT_BYTES (256 * KIB)
#define SLICE_BYTES KIB

/* A slice is a few steps for each of its bytes, and a stage takes a step for every byte or two. */
#define LEAST_SLICES (TEXT_BYTES / SLICE_BYTES / 32)

#define ACUTE "\xCC\x81"
#define DOT_BELOW "\xCC\xA3"

/* It gives up on a long word at once, and so leaves all the work to the stage before it. */
#define IDLE_MODEL "'model': {'type': 'WordPiece', 'vocab': {'[UNK]': 0}}"
#define NORMALIZER(step) "{'normalizer': {'type': " step "}, " IDLE_MODEL "}"
#define PRE_TOKENIZER(step) "{'pre_tokenizer': {'type': " step "}, " IDLE_MODEL "}"
#define BPE "{'model': {'vocab': {'a': 0, 'b': 1, 'ab': 2}, 'merges': ['a b']}}"

static const struct {
    const char *description, *part;
} uncut_texts[] = {
    {NORMALIZER("'BertNormalizer'"), ACUTE " "},
    {NORMALIZER("'Lowercase'"), "A"},
    {NORMALIZER("'StripAccents'"), ACUTE},
    {NORMALIZER("'NFC'"), ACUTE DOT_BELOW},
    {NORMALIZER("'Replace', 'pattern': {'String': 'a'}, 'content': ''"), "a"},
    {NORMALIZER("'Precompiled', 'precompiled_charsmap': 'AAAAAA=='"), "a"},
    {NORMALIZER("'Precompiled', 'precompiled_charsmap': 'AAAAAA=='"), ACUTE},
    {PRE_TOKENIZER("'ByteLevel', 'use_regex': false"), "a"},
    {PRE_TOKENIZER("'Metaspace', 'replacement': '_', 'split': false"), " "},
    {PRE_TOKENIZER("'Split', 'behavior': 'Removed', 'pattern': {'Regex': 'a'}"), "a"},
    {PRE_TOKENIZER("'Whitespace'"), "a."},
    {"{'added_tokens': [{'id': 1, 'content': 'ab'}], " IDLE_MODEL "}", "ab"},
    {"{'model': {'vocab': {'[UNK]': 0, 'a': 1, '##a': 2}, 'max_input_chars_per_word': 999999}}",
     "a"},
    {BPE, "ab"},
    {BPE, "b"},
    {BPE, "\xE4\xB8\xAD"},
    {"{'model': {'unk_id': 0, 'vocab': [['?', 0], ['a', -1], ['aa', -1]]}}", "a"},
};

struct sliced_text {
    struct tokenizer *tokenizer;
    struct quota quota;
    struct arena arena;
    struct encode_request request;
};

/* Each text comes twice, the second time with offsets and from the end. */
static void prepare(struct sliced_text *text, int run)
{
    struct error err;
    struct files files;
    *text = (struct sliced_text){.quota = {.limit_bytes = GIB, .flag = "--the-limit"}};
    text->arena.quota = &text->quota;
    files_init(&files);
    files_write_json(&files, "tokenizer.json", uncut_texts[run / 2].description);
    ASSERT_OK(tokenizer_load(files.folder, &text->tokenizer, &err));
    files_fini(&files);

    struct text part = text_of(uncut_texts[run / 2].part);
    size_t length = TEXT_BYTES / part.length * part.length;
    char *bytes = arena_alloc(&text->arena, length);
    for (size_t i = 0; i < length; i++)
        bytes[i] = part.bytes[i % part.length];
    text->request = (struct encode_request){.first = {bytes, length},
                                            .want_offsets = run % 2 == 1,
                                            .side = run % 2 ? TRUNCATE_LEFT : TRUNCATE_RIGHT};
}

static void clean_up(struct sliced_text *text)
{
    arena_fini(&text->arena);
    ck_assert_uint_eq(text->quota.used_bytes, 0);
    tokenizer_destroy(text->tokenizer);
}

TEST_EACH(every_stage_pauses_and_the_tokens_stay_the_same, 2 * COUNT_OF(uncut_texts))
{
    struct error err;
    struct sliced_text text;
    prepare(&text, _i);

    struct encoder *encoder;
    size_t slice_count = 0;
    ASSERT_OK(encoder_create(text.tokenizer, &text.request, &text.arena, &encoder, &err));
    for (bool is_done = false; !is_done; slice_count++)
        ASSERT_OK(encoder_read(encoder, SLICE_BYTES, &is_done, &err));
    ck_assert_uint_ge(slice_count, LEAST_SLICES);

    struct encoding sliced;
    struct encoding whole;
    ASSERT_OK(encoder_finish(encoder, &text.arena, &sliced, &err));
    encoder_fini(encoder);
    ASSERT_OK(tokenizer_encode(text.tokenizer, &text.request, &text.arena, &whole, &err));
    ck_assert_uint_eq(sliced.count, whole.count);
    ck_assert(memcmp(sliced.ids, whole.ids, whole.count * sizeof *whole.ids) == 0);
    ck_assert(!whole.offsets ||
              memcmp(sliced.offsets, whole.offsets, whole.count * sizeof *whole.offsets) == 0);
    clean_up(&text);
}

TEST_EACH(an_encoder_can_be_given_up_after_any_slice, COUNT_OF(uncut_texts))
{
    struct error err;
    struct sliced_text text;
    prepare(&text, 2 * _i + 1);

    bool is_done = false;
    for (size_t slice_count = 1; !is_done; slice_count *= 3) {
        struct encoder *encoder;
        ASSERT_OK(encoder_create(text.tokenizer, &text.request, &text.arena, &encoder, &err));
        for (size_t i = 0; i < slice_count && !is_done; i++)
            ASSERT_OK(encoder_read(encoder, SLICE_BYTES, &is_done, &err));
        encoder_fini(encoder);
        ck_assert_uint_eq(text.quota.used_bytes, text.arena.held_bytes);
    }
    clean_up(&text);
}

TEST(a_failure_within_a_long_stretch_is_reported)
{
    struct error err;
    struct sliced_text text;
    prepare(&text, 1);
    text.quota.limit_bytes = 2 * TEXT_BYTES;

    bool is_done;
    struct encoder *encoder;
    ASSERT_OK(encoder_create(text.tokenizer, &text.request, &text.arena, &encoder, &err));
    ASSERT_OK(encoder_read(encoder, SLICE_BYTES, &is_done, &err));
    ASSERT_FAILS(encoder_read(encoder, SLICE_BYTES, &is_done, &err), ST_TOO_LARGE, "--the-limit");
    encoder_fini(encoder);
    clean_up(&text);
}
