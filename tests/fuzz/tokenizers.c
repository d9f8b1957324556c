/* tokenizers.c: arbitrary tokenizers on fixed texts, and fixed tokenizers on arbitrary texts. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/macros.h"
#include "base/quota.h"
#include "base/utf8.h"
#include "tests/fuzz/target.h"
#include "text/tokenizer/decode.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/gguf.h"

#define QUOTA_BYTES (64 * MIB)

static void check_encoding(const struct tokenizer *tokenizer, const struct encode_request *request,
                           const struct encoding *encoding)
{
    REQUIRE(request->max_tokens == 0 || encoding->count <= request->max_tokens);
    for (size_t i = 0; i < encoding->count; i++) {
        int32_t id = encoding->ids[i];
        REQUIRE(id >= 0 && (size_t)id < tokenizer_vocabulary_size(tokenizer));
        REQUIRE(encoding->type_ids[i] >= 0);

        struct text token = tokenizer_token_text(tokenizer, id);
        touch(token.bytes, token.length);
        if (request->want_offsets) {
            struct text_range range = encoding->offsets[i];
            REQUIRE(range.begin <= range.end);
            REQUIRE(range.end <= MAX(request->first.length, request->second.length));
        }
    }
}

static bool encode(const struct tokenizer *tokenizer, const struct encode_request *request)
{
    struct quota quota = {.limit_bytes = QUOTA_BYTES, .flag = "--quota"};
    struct arena arena = {.quota = &quota};
    struct error err = {""};
    struct encoding encoding;
    bool is_valid =
        is_accepted(tokenizer_encode(tokenizer, request, &arena, &encoding, &err), &err);
    if (is_valid)
        check_encoding(tokenizer, request, &encoding);

    arena_fini(&arena);
    REQUIRE(quota.used_bytes == 0);
    return is_valid;
}

static enum status load(struct text json, struct tokenizer **out, struct error *err)
{
    scratch_write("tokenizer.json", json);
    return tokenizer_load(scratch_folder(), out, err);
}

static void spell_tokens(const struct tokenizer *tokenizer)
{
    struct error err = {""};
    struct detokenizer *detokenizer;
    if (!is_accepted(detokenizer_create(tokenizer, &detokenizer, &err), &err))
        return;

    for (int32_t id = -1; id <= (int32_t)MIN(tokenizer_vocabulary_size(tokenizer), KIB); id++) {
        struct text bytes = detokenizer_bytes(detokenizer, id);
        touch(bytes.bytes, bytes.length);
        REQUIRE(!detokenizer_is_special(detokenizer, id) || bytes.length > 0);
    }
    detokenizer_destroy(detokenizer);
}

static void decode_tokens(const struct tokenizer *tokenizer)
{
    int32_t ids[64];
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = (int32_t)(i * i % (tokenizer_vocabulary_size(tokenizer) + 2)) - 1;

    struct error err = {""};
    struct arena arena = {0};
    struct text text;
    if (is_accepted(tokenizer_decode(tokenizer, ids, COUNT_OF(ids), false, &arena, &text, &err),
                    &err))
        REQUIRE(utf8_valid_length(text.bytes, text.length) == text.length);
    arena_fini(&arena);
}

static void use_and_destroy(struct tokenizer *tokenizer)
{
    static const char plain[] = " The cab's  12 ab<s>c [X] a.\n";
    static const char mixed[] = "Ab\u00e9 e\u0301\u0130\ufb01 \u4e2d\ud55c\U0001f600\t\u2581a\0b";
    const struct text texts[] = {{plain, sizeof plain - 1}, {mixed, sizeof mixed - 1}, {"", 0}};

    for (size_t i = 0; i < COUNT_OF(texts); i++)
        encode(tokenizer, &(struct encode_request){texts[i], .add_special_tokens = true,
                                                   .want_offsets = true});
    encode(tokenizer, &(struct encode_request){texts[0], texts[1], .add_special_tokens = true,
                                               .max_tokens = 9});
    encode(tokenizer, &(struct encode_request){texts[0], .literals = &(struct text_range){9, 19},
                                               .literal_count = 1});
    spell_tokens(tokenizer);
    decode_tokens(tokenizer);
    tokenizer_destroy(tokenizer);
}

/* The input is a tokenizer.json. */
bool fuzz_tokenizer(struct text input)
{
    struct error err = {""};
    struct tokenizer *tokenizer;
    if (!is_accepted(load(input, &tokenizer, &err), &err))
        return false;
    use_and_destroy(tokenizer);
    return true;
}

static void read_tensors(const struct gguf *gguf, size_t file_bytes)
{
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(gguf, &count);
    for (const struct gguf_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        struct error err;
        REQUIRE(gguf_find_tensor(gguf, tensor->name) == tensor);
        REQUIRE((size_t)tensor->row_count <= file_bytes / tensor->row_bytes);
        void *rows = malloc((size_t)tensor->row_count * tensor->row_bytes);
        REQUIRE(rows && gguf_read_rows(tensor, 0, tensor->row_count, rows, &err) == ST_OK);
        free(rows);
    }
}

/* The input is a GGUF file. */
bool fuzz_gguf(struct text input)
{
    struct error err = {""};
    struct gguf *gguf;
    struct path path = scratch_write("model.gguf", input);
    if (!is_accepted(gguf_open(path.text, &gguf, &err), &err))
        return false;
    read_tensors(gguf, input.length);

    struct tokenizer *tokenizer;
    bool is_valid = is_accepted(tokenizer_load_gguf(gguf, &tokenizer, &err), &err);
    gguf_close(gguf);
    if (is_valid)
        use_and_destroy(tokenizer);
    return is_valid;
}

/* One of those that seed the target above. They last as long as the process. */
static const struct tokenizer *choose_tokenizer(size_t number)
{
    static struct tokenizer *tokenizers[32];
    static size_t count;
    if (count > 0)
        return tokenizers[number % count];

    glob_t found;
    struct path pattern = source_path("tests/fuzz/seeds/tokenizer/*");
    REQUIRE(glob(pattern.text, 0, NULL, &found) == 0 && found.gl_pathc <= COUNT_OF(tokenizers));
    do {
        struct error err;
        char *json;
        size_t length;
        REQUIRE(file_read_text(found.gl_pathv[count], &json, &length, &err) == ST_OK);
        REQUIRE(load((struct text){json, length}, &tokenizers[count], &err) == ST_OK);
        free(json);
    } while (++count < found.gl_pathc);
    globfree(&found);
    return tokenizers[number % count];
}

/* A byte each for the tokenizer, the options and the limit on tokens. Then the text, in which a
 * byte 0xff starts the second of a pair. */
bool fuzz_encode(struct text input)
{
    const struct tokenizer *tokenizer = choose_tokenizer(take_byte(&input));
    unsigned options = take_byte(&input);
    size_t max_tokens = take_byte(&input);
    struct encode_request request = {
        .first = input,
        .add_special_tokens = options & 1,
        .want_offsets = options & 2,
        .lowercase = options & 4,
        .side = options & 8 ? TRUNCATE_LEFT : TRUNCATE_RIGHT,
        .max_tokens = max_tokens,
        .max_second_tokens = options >> 4,
    };

    const char *divider = memchr(input.bytes, 0xff, input.length);
    if (divider) {
        request.first.length = (size_t)(divider - input.bytes);
        request.second = (struct text){divider + 1, input.length - request.first.length - 1};
    }
    return encode(tokenizer, &request);
}
