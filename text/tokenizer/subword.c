#include "text/tokenizer/subword.h"

#include <stdio.h>

static const struct component_type model_types[] = {
    {"WordPiece", "vocab unk_token continuing_subword_prefix max_input_chars_per_word",
     wordpiece_load},
    {"BPE",
     "vocab merges unk_token continuing_subword_prefix end_of_word_suffix fuse_unk byte_fallback "
     "ignore_merges dropout",
     bpe_load},
    {"Unigram", "vocab unk_id byte_fallback", unigram_load},
    {0},
};

const char *subword_model_type(const json_t *spec)
{
    if (json_is_string(spec_get(spec, "type")))
        return json_string_value(spec_get(spec, "type"));
    if (spec_get(spec, "merges"))
        return "BPE";
    if (spec_get(spec, "max_input_chars_per_word"))
        return "WordPiece";
    return json_is_array(spec_get(spec, "vocab")) ? "Unigram" : "WordLevel";
}

enum status subword_model_load(struct tokenizer_loader *loader, json_t *spec,
                               struct subword_model *model)
{
    if (!json_is_object(spec))
        return fail(loader->err, ST_INVALID, "expected an object");
    if (!spec_get(spec, "type"))
        TRY(spec_put(spec, "type", json_string(subword_model_type(spec)), loader->err));

    model->unknown_id = NO_TOKEN;
    return spec_load(loader, model_types, spec, model);
}

void subword_find_bytes(struct subword_model *model, bool falls_back)
{
    for (unsigned byte = 0; byte < BYTE_VALUES; byte++) {
        char name[sizeof "<0xFF>"];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        model->byte_ids[byte] =
            falls_back ? trie_find(&model->vocabulary.ids, (struct text){name, sizeof name - 1})
                       : NO_TOKEN;
    }
}

enum status subword_load_vocabulary(struct tokenizer_loader *loader, const json_t *spec,
                                    json_type type, struct subword_model *model)
{
    const json_t *tokens;
    bool falls_back = false;
    TRY(spec_bool(loader, spec, "byte_fallback", &falls_back));
    TRY(spec_require(loader, spec, "vocab", type, &tokens));
    TRY(vocabulary_load(loader, tokens, &model->vocabulary));
    subword_find_bytes(model, falls_back);
    return ST_OK;
}

bool subword_has_bytes(const struct subword_model *model, struct text text)
{
    for (size_t i = 0; i < text.length; i++)
        if (model->byte_ids[(uint8_t)text.bytes[i]] == NO_TOKEN)
            return false;
    return true;
}
