#include "text/tokenizer/detokenizer.h"

#include <stdlib.h>

#include "text/tokenizer/decode.h"
#include "text/tokenizer/pipeline.h"

struct detokenizer {
    struct arena arena;
    const struct tokenizer *tokenizer;
    char *bytes;      /* of all the tokens, in the order of their ids */
    uint32_t *starts; /* in those: one for each id, and the end */
    size_t id_count;
};

/* `added` is the added token with that id, or NULL. */
static size_t write_token(const struct tokenizer *tokenizer, size_t id,
                          const struct added_token *added, char *bytes)
{
    const struct vocabulary *vocabulary = &tokenizer->model.vocabulary;
    const struct decoding *decoding = &tokenizer->decoding;
    if (!added) {
        bool is_there = id < vocabulary->id_count && vocabulary->spellings[id].length > 0;
        return is_there ? decoding_apply(decoding, vocabulary->spellings[id], bytes) : 0;
    }

    /* An added token is plain text. The library takes the end of "Café" for a byte all the same. */
    size_t length = decoding_apply(decoding, added->content, bytes);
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
    TRY(tokenizer_check_decoder(tokenizer, err));
    if (tokenizer->decoding.separates_words)
        return fail(err, ST_UNSUPPORTED,
                    "the tokenizer's decoder: it has none that gives each token its own text");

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
