#include "text/tokenizer/decoding.h"

static enum status refuse_order(struct tokenizer_loader *loader)
{
    return fail(loader->err, ST_UNSUPPORTED, "it is not supported after the steps before it");
}

static bool makes_bytes(const struct decoding *decoding)
{
    return decoding->is_byte_level || decoding->has_byte_tokens || decoding->is_fused;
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

    decoding->drops_first_space = has_prefix && adds_prefix_space;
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
    if (!decoding->is_fused || decoding->drops_first_space)
        return refuse_order(loader);
    decoding->drops_first_space = true;
    return ST_OK;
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
        decoding->refusal = "it has none that gives each token its own text";
        return ST_OK;
    }

    enum status status = spec_load(loader, decoder_types, spec, decoding);
    if (status == ST_OK || status == ST_UNAVAILABLE)
        return status;
    decoding->refusal = arena_strdup(loader->arena, loader->err->text);
    return decoding->refusal ? ST_OK : arena_fail(loader->arena, loader->err);
}
