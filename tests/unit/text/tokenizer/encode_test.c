#include <stdio.h>

#include "base/macros.h"
#include "base/quota.h"
#include "base/thread.h"
#include "tests/unit/harness.h"
#include "tests/unit/text/tokenizer/files.h"
#include "text/tokenizer/spec.h"

static const char bert[] =
    "{'normalizer': {'type': 'BertNormalizer'}, 'pre_tokenizer': {'type': 'BertPreTokenizer'},"
    " 'post_processor': {'type': 'BertProcessing', 'cls': ['[CLS]', 1], 'sep': ['[SEP]', 2]},"
    " 'model': {'type': 'WordPiece',"
    "           'vocab': {'[UNK]': 0, '[CLS]': 1, '[SEP]': 2, 'a': 3, '##b': 4, 'c': 5}}}";

static const char byte_level[] =
    "{'normalizer': {'type': 'NFC'}, 'pre_tokenizer': {'type': 'ByteLevel'},"
    " 'model': {'vocab': {'a': 0, 'b': 1, 'c': 2, 'ab': 3, 'abab': 4}, 'merges': ['a b', 'ab "
    "ab']}}";

static const char unigram[] =
    "{'pre_tokenizer': {'type': 'Metaspace', 'replacement': '_'},"
    " 'model': {'unk_id': 0, 'vocab': [['?', 0], ['_', -1], ['ab', -1], ['c', -1], ['abab', -1]]}}";

static const char backtracking[] = "{'pre_tokenizer': {'type': 'Split', 'behavior': 'Isolated', "
                                   "'pattern': {'Regex': '(a+)+b|(?:c|dd)+'}},"
                                   " 'model': {'unk_id': 0, 'vocab': [['?', 0]]}}";

static struct tokenizer *load(const char *description)
{
    struct files files;
    files_init(&files);
    files_write_json(&files, "tokenizer.json", description);

    struct error err;
    struct tokenizer *tokenizer;
    ASSERT_OK(tokenizer_load(files.folder, &tokenizer, &err));
    files_fini(&files);
    return tokenizer;
}

static struct text repeat(struct arena *arena, const char *part, size_t count)
{
    size_t length = strlen(part);
    char *bytes = arena_alloc(arena, count * length);
    for (size_t i = 0; i < count * length; i++)
        bytes[i] = part[i % length];
    return (struct text){bytes, count * length};
}

TEST(a_pair_has_types_flags_and_byte_offsets)
{
    struct error err;
    struct arena arena = {0};
    struct tokenizer *tokenizer = load(bert);
    struct encode_request request = {TEXT("\xC3\x81\0b"), TEXT(" c"), .add_special_tokens = true,
                                     .want_offsets = true};
    struct encoding encoding;
    ASSERT_OK(tokenizer_encode(tokenizer, &request, &arena, &encoding, &err));

    const int32_t ids[] = {1, 3, 4, 2, 5, 2};
    const int32_t type_ids[] = {0, 0, 0, 0, 1, 1};
    const bool special[] = {true, false, false, true, false, true};
    const struct text_range offsets[] = {{0, 0}, {0, 2}, {3, 4}, {0, 0}, {1, 2}, {0, 0}};
    ck_assert_uint_eq(encoding.count, COUNT_OF(ids));
    ck_assert_mem_eq(encoding.ids, ids, sizeof ids);
    ck_assert_mem_eq(encoding.type_ids, type_ids, sizeof type_ids);
    ck_assert_mem_eq(encoding.special, special, sizeof special);
    ck_assert_mem_eq(encoding.offsets, offsets, sizeof offsets);
    ck_assert(!encoding.truncated);

    request.max_tokens = 2;
    ASSERT_FAILS(tokenizer_encode(tokenizer, &request, &arena, &encoding, &err), ST_INVALID,
                 "a limit of 2 tokens leaves no room for the 3 special tokens");
    arena_fini(&arena);
    tokenizer_destroy(tokenizer);
}

static const char *const invalid[] = {
    "\x80",     "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xF8\x90\x80\x80",
    "\xE4\xB8", "\xC3z",
};

TEST_EACH(invalid_utf8_is_refused_by_its_offset_even_past_the_limit, COUNT_OF(invalid))
{
    char bytes[32];
    struct text text = {bytes,
                        (size_t)snprintf(bytes, sizeof bytes, "a a a a \xC3\xA9%s", invalid[_i])};

    struct error err;
    struct arena arena = {0};
    struct encoding encoding;
    struct tokenizer *tokenizer = load(bert);
    struct encode_request request = {TEXT("a"), text, .max_tokens = 1};
    ASSERT_FAILS(tokenizer_encode(tokenizer, &request, &arena, &encoding, &err), ST_INVALID,
                 "the second text is not valid UTF-8 at byte offset 10");
    tokenizer_destroy(tokenizer);
}

static const struct {
    const char *description, *part, *start, *end;
} long_texts[] = {
    {bert, "ab c ", "a ##b c", "a ##b c"},
    {bert,
     "\xE4\xB8\xAD"
     "c",
     "[UNK] c [UNK]", "c [UNK] c"},
    {byte_level, "abc ", "ab c ab", "c ab c"},
    {unigram, " abc", "_ ab c", "_ ab c"},
};

/* Half of each text is one word that does not fit in the quota, so reading it would fail. */
TEST_EACH(a_long_text_is_read_only_as_far_as_the_limit_needs, 2 * COUNT_OF(long_texts))
{
    struct arena texts = {0};
    bool from_end = _i % 2 == 1;
    struct text text = repeat(&texts, long_texts[_i / 2].part, MIB);
    memset((char *)text.bytes + (from_end ? 0 : text.length / 2), 'A', text.length / 2);

    struct error err;
    struct encoding encoding;
    struct quota quota = {.limit_bytes = 512 * KIB, .flag = "--the-limit"};
    struct arena arena = {.quota = &quota};
    struct tokenizer *tokenizer = load(long_texts[_i / 2].description);
    struct encode_request request = {text, .want_offsets = true,
                                     .side = from_end ? TRUNCATE_LEFT : TRUNCATE_RIGHT};
    ASSERT_FAILS(tokenizer_encode(tokenizer, &request, &arena, &encoding, &err), ST_TOO_LARGE,
                 "--the-limit");
    ck_assert_uint_eq(quota.used_bytes, 0);

    request.max_tokens = 3;
    ck_assert_str_eq(spell(tokenizer, &request).text,
                     from_end ? long_texts[_i / 2].end : long_texts[_i / 2].start);

    request.second = TEXT("c");
    request.max_tokens = 511;
    ASSERT_OK(tokenizer_encode(tokenizer, &request, &arena, &encoding, &err));
    ck_assert(encoding.truncated);
    ck_assert_uint_eq(encoding.count, 511);
    ck_assert_uint_eq(quota.used_bytes, arena.held_bytes);

    arena_fini(&arena);
    arena_fini(&texts);
    tokenizer_destroy(tokenizer);
}

#define REPEATS (256 * KIB)

static const struct {
    const char *description, *part;
    size_t count;
} giant_words[] = {
    {bert, "ab", 1},        {bert, "\xCC\x81\xCC\xA3", 0},    {byte_level, "ab", REPEATS / 2},
    {byte_level, " \n", 0}, {unigram, "ab", 1 + REPEATS / 2}, {backtracking, "c", 1},
};

/* Quadratic time would pass the time-out of the test. */
TEST_EACH(a_giant_word_is_tokenized, COUNT_OF(giant_words))
{
    struct error err;
    struct arena arena = {0};
    struct encoding encoding;
    struct tokenizer *tokenizer = load(giant_words[_i].description);
    struct encode_request request = {.first = repeat(&arena, giant_words[_i].part, REPEATS)};
    ASSERT_OK(tokenizer_encode(tokenizer, &request, &arena, &encoding, &err));
    ck_assert_uint_eq(encoding.count, giant_words[_i].count);
    arena_fini(&arena);
    tokenizer_destroy(tokenizer);
}

TEST(an_expression_that_backtracks_without_end_is_stopped)
{
    struct error err;
    struct arena arena = {0};
    struct encoding encoding;
    struct tokenizer *tokenizer = load(backtracking);
    struct encode_request request = {.first = repeat(&arena, "a", 100)};
    ASSERT_FAILS(tokenizer_encode(tokenizer, &request, &arena, &encoding, &err), ST_INVALID,
                 "backtracks too much");
    arena_fini(&arena);
    tokenizer_destroy(tokenizer);
}

TEST(every_refused_allocation_is_reported_and_leaves_nothing_held)
{
    const char *const descriptions[] = {bert, byte_level, unigram, backtracking};
    struct arena texts = {0};
    struct encode_request request = {repeat(&texts, "\xC3\x81\xCC\xA3 bab c", 200),
                                     .lowercase = true, .want_offsets = true};

    for (size_t i = 0; i < COUNT_OF(descriptions); i++) {
        struct tokenizer *tokenizer = load(descriptions[i]);
        struct quota quota = {.flag = "--the-limit"};
        for (enum status status = ST_TOO_LARGE; status != ST_OK; quota.limit_bytes += 512) {
            struct error err;
            struct encoding encoding;
            struct arena arena = {.quota = &quota};
            status = tokenizer_encode(tokenizer, &request, &arena, &encoding, &err);
            ck_assert(status == ST_OK || strstr(err.text, "--the-limit"));
            arena_fini(&arena);
            ck_assert_uint_eq(quota.used_bytes, 0);
        }
        tokenizer_destroy(tokenizer);
    }
    arena_fini(&texts);
}

static void *encode_often(void *tokenizer)
{
    for (int i = 0; i < 100; i++)
        ck_assert_str_eq(spell(tokenizer, &(struct encode_request){.first = TEXT("ababab c")}).text,
                         "abab ab c");
    return NULL;
}

TEST(threads_share_a_tokenizer)
{
    struct error err;
    struct tokenizer *tokenizer = load(byte_level);
    pthread_t thread;
    ASSERT_OK(thread_start(&thread, "encode", encode_often, tokenizer, &err));
    encode_often(tokenizer);
    pthread_join(thread, NULL);
    tokenizer_destroy(tokenizer);
}

TEST(a_long_text_can_be_read_in_steps_or_given_up)
{
    struct error err;
    struct arena arena = {0};
    struct tokenizer *tokenizer = load(bert);
    struct encode_request request = {repeat(&arena, "ab c ", 20000), .second = TEXT("c")};
    struct encoding whole;
    ASSERT_OK(tokenizer_encode(tokenizer, &request, &arena, &whole, &err));

    struct encoder *encoder;
    ASSERT_OK(encoder_create(tokenizer, &request, &arena, &encoder, &err));
    int steps = 0;
    for (bool is_done = false; !is_done; steps++)
        ASSERT_OK(encoder_read(encoder, 10000, &is_done, &err));
    ck_assert_int_eq(steps, 10);

    struct encoding stepped;
    ASSERT_OK(encoder_finish(encoder, &arena, &stepped, &err));
    encoder_fini(encoder);
    ck_assert_uint_eq(stepped.count, whole.count);
    ck_assert_mem_eq(stepped.ids, whole.ids, whole.count * sizeof *whole.ids);

    bool is_done;
    ASSERT_OK(encoder_create(tokenizer, &request, &arena, &encoder, &err));
    ASSERT_OK(encoder_read(encoder, 1, &is_done, &err));
    ck_assert(!is_done);
    encoder_fini(encoder);
    arena_fini(&arena);
    tokenizer_destroy(tokenizer);
}
