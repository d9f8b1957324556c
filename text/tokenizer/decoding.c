#include "text/tokenizer/decoding.h"

#include <ctype.h>
#include <stdlib.h>

#include "text/tokenizer/pre_tokenizer.h"

/* No step makes a token longer, so each works in place, and returns the new length. */

size_t decoding_replace(struct text replaced, struct text replacement, char *bytes, size_t length)
{
    char *out = bytes;
    for (size_t at = 0; at < length;) {
        if (text_starts_with((struct text){bytes + at, length - at}, replaced)) {
            out = mempcpy(out, replacement.bytes, replacement.length);
            at += replaced.length;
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

size_t decoding_apply(const struct decoding *decoding, struct text spelling, char *bytes)
{
    size_t length = spelling.length;
    memcpy(bytes, spelling.bytes, length);
    if (decoding->replaced.length > 0)
        length = decoding_replace(decoding->replaced, decoding->replacement, bytes, length);
    if (decoding->is_byte_level)
        length = unspell_byte_level(bytes, length);
    return decoding->has_byte_tokens ? unspell_byte_token(bytes, length) : length;
}

/* Loading */

static enum status refuse_order(struct tokenizer_loader *loader)
{
    return fail(loader->err, ST_UNSUPPORTED, "it is not supported after the steps before it");
}

static bool makes_bytes(const struct decoding *decoding)
{
    return decoding->is_byte_level || decoding->has_byte_tokens || decoding->is_fused ||
           decoding->separates_words;
}

static enum status add_replacement(struct tokenizer_loader *loader, struct decoding *decoding,
                                   struct text replaced, struct text replacement)
{
    if (decoding->replaced.length > 0 || makes_bytes(decoding))
        return refuse_order(loader);
    if (replacement.length > replaced.length)
        return fail(loader->err, ST_UNSUPPORTED, "making tokens longer is not supported");

    decoding->replaced = replaced;
    decoding->replacement = replacement;
    return ST_OK;
}

static enum status load_replace(struct tokenizer_loader *loader, const json_t *spec, void *decoding)
{
    const json_t *pattern;
    TRY(spec_require(loader, spec, "pattern", JSON_OBJECT, &pattern));
    TRY(spec_check_options(loader, pattern, "String"));

    struct text replaced = {0};
    struct text replacement = {0};
    TRY(spec_text(loader, pattern, "String", &replaced));
    TRY(spec_text(loader, spec, "content", &replacement));
    return add_replacement(loader, decoding, replaced, replacement);
}

static enum status load_metaspace(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    struct decoding *decoding = target;
    struct text space = {0};
    bool has_prefix = !text_equals(spec_string(spec_get(spec, "prepend_scheme")), "never");
    bool adds_prefix_space = true;
    TRY(spec_text(loader, spec, "replacement", &space));
    TRY(spec_bool(loader, spec, "add_prefix_space", &adds_prefix_space));

    decoding->drops_first_space = decoding->bares_first_token = has_prefix && adds_prefix_space;
    return add_replacement(loader, decoding, space, TEXT(" "));
}

static enum status load_byte_level(struct tokenizer_loader *loader, const json_t *spec,
                                   void *target)
{
    (void)spec;
    struct decoding *decoding = target;
    if (makes_bytes(decoding))
        return refuse_order(loader);
    decoding->is_byte_level = decoding->is_fused = true;
    return ST_OK;
}

static enum status load_byte_fallback(struct tokenizer_loader *loader, const json_t *spec,
                                      void *target)
{
    (void)spec;
    struct decoding *decoding = target;
    if (makes_bytes(decoding))
        return refuse_order(loader);
    decoding->has_byte_tokens = true;
    return ST_OK;
}

static enum status load_fuse(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    (void)loader;
    (void)spec;
    ((struct decoding *)target)->is_fused = true;
    return ST_OK;
}

static enum status load_strip(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    struct decoding *decoding = target;
    int32_t start = 0;
    int32_t stop = 0;
    TRY(spec_count(loader, spec, "start", &start));
    TRY(spec_count(loader, spec, "stop", &stop));
    if (start == 0 && stop == 0)
        return ST_OK;

    if (start != 1 || stop != 0 || !text_equals(spec_string(spec_get(spec, "content")), " "))
        return fail(loader->err, ST_UNSUPPORTED, "only one space at the start is supported");
    if (!decoding->is_fused || decoding->drops_first_space || decoding->separates_words)
        return refuse_order(loader);
    decoding->drops_first_space = true;
    return ST_OK;
}

static enum status load_wordpiece(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    struct decoding *decoding = target;
    if (decoding->replaced.length > 0 || makes_bytes(decoding))
        return refuse_order(loader);

    decoding->separates_words = decoding->cleans_up = true;
    decoding->subword_prefix = TEXT("##");
    TRY(spec_text(loader, spec, "prefix", &decoding->subword_prefix));
    return spec_bool(loader, spec, "cleanup", &decoding->cleans_up);
}

static enum status load_sequence(struct tokenizer_loader *loader, const json_t *spec,
                                 void *decoding);

/* ByteLevel's options, and Metaspace's split, act only when a text is encoded. */
static const struct component_type decoder_types[] = {
    {"ByteLevel", "add_prefix_space trim_offsets use_regex", load_byte_level},
    {"Metaspace", "replacement str_rep add_prefix_space prepend_scheme split", load_metaspace},
    {"Replace", "pattern content", load_replace},
    {"ByteFallback", "", load_byte_fallback},
    {"Fuse", "", load_fuse},
    {"Strip", "content start stop", load_strip},
    {"WordPiece", "prefix cleanup", load_wordpiece},
    {"Sequence", "decoders", load_sequence},
    {0},
};

static enum status load_sequence(struct tokenizer_loader *loader, const json_t *spec,
                                 void *decoding)
{
    return spec_load_each(loader, decoder_types, spec, "decoders", decoding);
}

enum status decoding_load(struct tokenizer_loader *loader, const json_t *spec,
                          struct decoding *decoding)
{
    if (!spec) {
        decoding->separates_words = true;
        return ST_OK;
    }

    enum status status = spec_load(loader, decoder_types, spec, decoding);
    if (status == ST_OK || status == ST_UNAVAILABLE)
        return status;
    decoding->refusal = arena_strdup(loader->arena, loader->err->text);
    return decoding->refusal ? ST_OK : arena_fail(loader->arena, loader->err);
}
