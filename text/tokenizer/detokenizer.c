#include "text/tokenizer/detokenizer.h"

#include <ctype.h>
#include <stdlib.h>

#include "text/tokenizer/pipeline.h"

struct detokenizer {
    struct arena arena;
    const struct tokenizer *tokenizer;
    char *bytes;      /* of all the tokens, in the order of their ids */
    uint32_t *starts; /* in those: one for each id, and the end */
    size_t id_count;
};

/* No step makes a token longer, so each works in place, and returns the new length. */

static size_t replace_all(const struct decoding *decoding, char *bytes, size_t length)
{
    char *out = bytes;
    for (size_t at = 0; at < length;) {
        if (text_starts_with((struct text){bytes + at, length - at}, decoding->replaced)) {
            out = mempcpy(out, decoding->replacement.bytes, decoding->replacement.length);
            at += decoding->replaced.length;
        } else {
            *out++ = bytes[at++];
        }
    }
    return (size_t)(out - bytes);
}

/* As in the library, a token with any character outside the alphabet stays as it is. */
static size_t unspell_byte_level(char *bytes, size_t length)
{
    for (size_t at = 0; at < length;) {
        int32_t character = utf8_next(bytes, &at);
        if (byte_level_character(byte_level_byte(character)) != character)
            return length;
    }

    size_t count = 0;
    for (size_t at = 0; at < length; count++)
        bytes[count] = (char)byte_level_byte(utf8_next(bytes, &at));
    return count;
}

static size_t unspell_byte_token(char *bytes, size_t length)
{
    if (length != strlen("<0xFF>") || memcmp(bytes, "<0x", 3) != 0 ||
        !isxdigit((uint8_t)bytes[3]) || !isxdigit((uint8_t)bytes[4]) || bytes[5] != '>')
        return length;

    bytes[0] = (char)strtoul(bytes + 3, NULL, 16);
    return 1;
}

static size_t decode_token(const struct decoding *decoding, struct text spelling, char *bytes)
{
    size_t length = spelling.length;
    memcpy(bytes, spelling.bytes, length);
    if (decoding->replaced.length > 0)
        length = replace_all(decoding, bytes, length);
    if (decoding->is_byte_level)
        length = unspell_byte_level(bytes, length);
    return decoding->has_byte_tokens ? unspell_byte_token(bytes, length) : length;
}

/* `added` is the added token with that id, or NULL. */
static size_t write_token(const struct tokenizer *tokenizer, size_t id,
                          const struct added_token *added, char *bytes)
{
    const struct vocabulary *vocabulary = &tokenizer->model.vocabulary;
    const struct decoding *decoding = &tokenizer->decoding;
    if (!added) {
        bool is_there = id < vocabulary->id_count && vocabulary->spellings[id].length > 0;
        return is_there ? decode_token(decoding, vocabulary->spellings[id], bytes) : 0;
    }

    /* An added token is plain text. The library takes the end of "Café" for a byte all the same. */
    size_t length = decode_token(decoding, added->content, bytes);
    bool is_spoiled = decoding->is_byte_level && utf8_valid_length(bytes, length) < length;
    if (!added->is_special && !is_spoiled)
        return length;
    memcpy(bytes, added->content.bytes, added->content.length);
    return added->content.length;
}

static size_t count_spelled_bytes(const struct tokenizer *tokenizer)
{
    size_t size_bytes = 0;
    for (size_t id = 0; id < tokenizer->model.vocabulary.id_count; id++)
        size_bytes += tokenizer->model.vocabulary.spellings[id].length;
    for (size_t i = 0; i < tokenizer->added.count; i++)
        size_bytes += tokenizer->added.tokens[i].content.length;
    return size_bytes;
}

static enum status write_tokens(struct detokenizer *detokenizer, struct arena *scratch,
                                struct error *err)
{
    const struct tokenizer *tokenizer = detokenizer->tokenizer;
    size_t id_count = detokenizer->id_count;
    const struct added_token **added = ARENA_NEW(scratch, const struct added_token *, id_count);
    uint32_t *starts = detokenizer->starts = ARENA_NEW(&detokenizer->arena, uint32_t, id_count + 1);
    char *bytes = detokenizer->bytes =
        arena_alloc(&detokenizer->arena, count_spelled_bytes(tokenizer));
    if (!added || !starts || !bytes)
        return fail_no_memory(err);

    for (size_t i = 0; i < tokenizer->added.count; i++)
        added[tokenizer->added.tokens[i].id] = &tokenizer->added.tokens[i];
    for (size_t id = 0; id < id_count; id++)
        starts[id + 1] =
            starts[id] + (uint32_t)write_token(tokenizer, id, added[id], bytes + starts[id]);
    return ST_OK;
}

enum status detokenizer_create(const struct tokenizer *tokenizer, struct detokenizer **out,
                               struct error *err)
{
    if (tokenizer->decoding.refusal)
        return fail(err, ST_UNSUPPORTED, "the tokenizer's decoder: %s",
                    tokenizer->decoding.refusal);

    struct detokenizer *detokenizer = calloc(1, sizeof *detokenizer);
    if (!detokenizer)
        return fail_no_memory(err);
    detokenizer->tokenizer = tokenizer;
    detokenizer->id_count = tokenizer->vocabulary_size;

    struct arena scratch = {0};
    enum status status = write_tokens(detokenizer, &scratch, err);
    arena_fini(&scratch);
    if (status == ST_OK)
        *out = detokenizer;
    else
        detokenizer_destroy(detokenizer);
    return status;
}

void detokenizer_destroy(struct detokenizer *detokenizer)
{
    if (detokenizer)
        arena_fini(&detokenizer->arena);
    free(detokenizer);
}

struct text detokenizer_bytes(const struct detokenizer *detokenizer, int32_t id)
{
    if ((size_t)id >= detokenizer->id_count)
        return TEXT("");

    const uint32_t *start = &detokenizer->starts[id];
    return (struct text){detokenizer->bytes + start[0], start[1] - start[0]};
}

bool detokenizer_is_special(const struct detokenizer *detokenizer, int32_t id)
{
    return id_set_holds(&detokenizer->tokenizer->special_ids, id);
}

bool detokenizer_drops_first_space(const struct detokenizer *detokenizer)
{
    return detokenizer->tokenizer->decoding.drops_first_space;
}

int32_t detokenizer_find(const struct detokenizer *detokenizer, const char *bytes)
{
    struct text sought = text_of(bytes);
    for (int32_t id = 0; sought.length > 0 && (size_t)id < detokenizer->id_count; id++)
        if (texts_equal(detokenizer_bytes(detokenizer, id), sought))
            return id;
    return -1;
}
