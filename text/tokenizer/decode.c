#include "text/tokenizer/decode.h"

#include "base/macros.h"
#include "text/tokenizer/pipeline.h"

#define REPLACEMENT_CHARACTER "\uFFFD"

enum status tokenizer_check_decoder(const struct tokenizer *tokenizer, struct error *err)
{
    if (!tokenizer->decoding.refusal)
        return ST_OK;
    return fail(err, ST_UNSUPPORTED, "the tokenizer's decoder: %s", tokenizer->decoding.refusal);
}

/* Takes out the spaces that splitting English into words has left. It works in place. */
static size_t clean_up(char *bytes, size_t length)
{
    static const char *const changes[][2] = {
        {" .", "."},     {" ?", "?"},   {" !", "!"},   {" ,", ","},     {" ' ", "'"},
        {" n't", "n't"}, {" 'm", "'m"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        length = decoding_replace(text_of(changes[i][0]), text_of(changes[i][1]), bytes, length);
    return length;
}

/* Returns how many bytes it wrote: at most one more than the token has. */
static size_t write_token(const struct decoding *decoding, struct text token, bool is_first,
                          char *bytes)
{
    if (!decoding->separates_words) {
        struct decoding steps = *decoding;
        if (is_first && decoding->bares_first_token)
            steps.replacement = TEXT("");
        return decoding_apply(&steps, token, bytes);
    }

    struct text prefix = decoding->subword_prefix;
    bool continues = !is_first && prefix.bytes && text_starts_with(token, prefix);
    size_t skipped = continues ? prefix.length : 0, length = 0;
    if (!is_first && !continues)
        bytes[length++] = ' ';
    memcpy(bytes + length, token.bytes + skipped, token.length - skipped);
    length += token.length - skipped;
    if (!decoding->cleans_up)
        return length;
    return decoding_replace(TEXT(" do not"), TEXT(" don't"), bytes, clean_up(bytes, length));
}

/* The length of what a single U+FFFD stands for: the longest start of a character, or one byte. */
static size_t invalid_width(const char *bytes, size_t length)
{
    char padded[] = "\x80\x80\x80\x80";
    size_t width = 1;
    for (padded[0] = bytes[0]; width < MIN(length, utf8_width(bytes[0])); width++) {
        padded[width] = bytes[width];
        if (utf8_valid_width(padded, padded + UTF8_MAX_BYTES) == 0)
            break;
    }
    return width;
}

/* Tokens may hold parts of characters. */
static enum status make_valid(char **bytes, size_t *length, struct arena *arena, struct error *err)
{
    if (utf8_valid_length(*bytes, *length) == *length)
        return ST_OK;

    char *mended = arena_alloc(arena, *length * strlen(REPLACEMENT_CHARACTER)), *end = mended;
    if (!mended)
        return arena_fail(arena, err);

    for (const char *at = *bytes, *limit = at + *length; at < limit;) {
        size_t valid = utf8_valid_length(at, (size_t)(limit - at));
        end = mempcpy(end, at, valid);
        at += valid;
        if (at < limit) {
            end = mempcpy(end, REPLACEMENT_CHARACTER, strlen(REPLACEMENT_CHARACTER));
            at += invalid_width(at, (size_t)(limit - at));
        }
    }
    *bytes = mended;
    *length = (size_t)(end - mended);
    return ST_OK;
}

static enum status join(const struct tokenizer *tokenizer, const struct text *tokens, size_t count,
                        bool cleans_up, struct arena *arena, struct text *out, struct error *err)
{
    const struct decoding *decoding = &tokenizer->decoding;
    TRY(tokenizer_check_decoder(tokenizer, err));

    size_t most_bytes = count;
    for (size_t i = 0; i < count; i++)
        most_bytes += tokens[i].length;
    char *bytes = arena_alloc(arena, most_bytes);
    if (!bytes)
        return arena_fail(arena, err);

    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        length += write_token(decoding, tokens[i], i == 0, bytes + length);
    if (decoding->drops_first_space && !decoding->bares_first_token && length > 0 &&
        bytes[0] == ' ') {
        bytes++;
        length--;
    }

    TRY(make_valid(&bytes, &length, arena, err));
    *out = (struct text){bytes, cleans_up ? clean_up(bytes, length) : length};
    return ST_OK;
}

enum status tokenizer_join(const struct tokenizer *tokenizer, const struct text *tokens,
                           size_t count, struct arena *arena, struct text *out, struct error *err)
{
    return join(tokenizer, tokens, count, false, arena, out, err);
}

enum status tokenizer_decode(const struct tokenizer *tokenizer, const int32_t *ids, size_t count,
                             bool skips_special, struct arena *arena, struct text *out,
                             struct error *err)
{
    struct arena scratch = arena_child(arena);
    struct text *tokens = ARENA_NEW(&scratch, struct text, count);
    if (!tokens)
        return arena_fail(&scratch, err);

    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!skips_special || !id_set_holds(&tokenizer->special_ids, ids[i]))
            tokens[kept] = tokenizer_token_text(tokenizer, ids[i]);
        kept += tokens[kept].bytes != NULL;
    }

    enum status status =
        join(tokenizer, tokens, kept, tokenizer->traits.cleans_up_spaces, arena, out, err);
    arena_fini(&scratch);
    return status;
}
