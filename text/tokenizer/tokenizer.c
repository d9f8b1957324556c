/* tokenizer.c: builds a tokenizer's stages from its description. */
#include <malloc.h>
#include <stdlib.h>

#include "base/macros.h"
#include "text/tokenizer/folder.h"
#include "text/tokenizer/pipeline.h"

static size_t layout_id_count(const struct token_layout *layout)
{
    size_t count = 0;
    for (size_t i = 0; i < layout->count; i++)
        if (layout->slots[i].kind == SLOT_SPECIAL)
            count = MAX(count, (size_t)layout->slots[i].id + 1);
    return count;
}

static size_t count_ids(const struct tokenizer *tokenizer)
{
    size_t single = layout_id_count(&tokenizer->post_processor.single);
    size_t pair = layout_id_count(&tokenizer->post_processor.pair);
    size_t count = MAX(tokenizer->model.vocabulary.id_count, MAX(single, pair));
    for (size_t i = 0; i < tokenizer->added.count; i++)
        count = MAX(count, (size_t)tokenizer->added.tokens[i].id + 1);
    return count;
}

static int32_t find_added(const struct added_tokens *added, struct text content)
{
    for (size_t i = 0; i < added->count; i++)
        if (texts_equal(added->tokens[i].content, content))
            return added->tokens[i].id;
    return NO_TOKEN;
}

/* `content` may be NULL. */
static int32_t added_id(const struct added_tokens *added, const char *content)
{
    return content ? find_added(added, text_of(content)) : NO_TOKEN;
}

static void add_id(struct id_set *set, int32_t id)
{
    set->bits[id / 8] |= (uint8_t)(1U << id % 8);
}

static enum status make_id_sets(struct tokenizer *tokenizer, struct error *err)
{
    size_t id_count = 0;
    for (size_t i = 0; i < tokenizer->added.count; i++)
        id_count = MAX(id_count, (size_t)tokenizer->added.tokens[i].id + 1);

    struct id_set *sets[] = {&tokenizer->special_ids, &tokenizer->marker_ids,
                             &tokenizer->possible_marker_ids};
    for (size_t i = 0; i < COUNT_OF(sets); i++) {
        sets[i]->id_count = id_count;
        if (!(sets[i]->bits = ARENA_NEW(&tokenizer->arena, uint8_t, DIV_CEIL(id_count, 8))))
            return arena_fail(&tokenizer->arena, err);
    }
    return ST_OK;
}

static void add_marker(struct tokenizer *tokenizer, struct added_token *token)
{
    token->is_marker = true;
    add_id(&tokenizer->marker_ids, token->id);
}

static enum status mark_special(struct tokenizer *tokenizer, const json_t *declared,
                                struct error *err)
{
    TRY(make_id_sets(tokenizer, err));

    struct added_tokens *added = &tokenizer->added;
    for (struct added_token *token = added->tokens; token < added->tokens + added->count; token++) {
        token->is_declared =
            json_object_getn(declared, token->content.bytes, token->content.length) != NULL;
        token->is_special |= token->is_declared;
        if (token->is_special) {
            add_id(&tokenizer->special_ids, token->id);
            add_marker(tokenizer, token);
        }
        if (token->is_special || added_is_bracketed(token->content))
            add_id(&tokenizer->possible_marker_ids, token->id);
    }
    return ST_OK;
}

/* Leaves in `*part` the key of the part that it was loading. */
static enum status load_parts(struct tokenizer_loader *loader,
                              const struct tokenizer_description *description,
                              struct tokenizer *tokenizer, const char **part)
{
    const json_t *spec = description->spec;
    struct added_tokens *added = &tokenizer->added;
    struct normalization *own = &tokenizer->own;
    struct normalization *lowercasing = &tokenizer->lowercasing;

    *part = "normalizer";
    TRY(normalizer_load(loader, spec_get(spec, *part), &own->normalizer));
    normalizer_add_lowercase(spec_get(spec, *part), &own->normalizer, &lowercasing->normalizer);
    *part = "pre_tokenizer";
    TRY(pre_tokenizer_load(loader, spec_get(spec, *part), &tokenizer->pre_tokenizer));
    *part = "model";
    TRY(description->model ? bpe_from_listing(loader, description->model, &tokenizer->model)
                           : subword_model_load(loader, spec_get(spec, *part), &tokenizer->model));

    *part = "added_tokens";
    TRY(added_tokens_load(loader, spec_get(spec, *part), &tokenizer->model.vocabulary, added));
    TRY(mark_special(tokenizer, description->declared_tokens, loader->err));
    TRY(added_set_load(loader, added, &own->normalizer, &own->added));
    TRY(added_set_load(loader, added, &lowercasing->normalizer, &lowercasing->added));

    *part = "post_processor";
    TRY(post_processor_load(loader, spec_get(spec, *part), &tokenizer->post_processor));
    if (description->layout)
        TRY(post_processor_set_layout(
            loader, description->layout, added_id(added, description->opening),
            added_id(added, description->closing), &tokenizer->post_processor));
    *part = "decoder";
    TRY(decoding_load(loader, spec_get(spec, *part), &tokenizer->decoding));
    *part = "model";
    return pipeline_list_words(tokenizer, loader->err);
}

static void complete_traits(struct tokenizer *tokenizer, const json_t *spec)
{
    struct tokenizer_traits *traits = &tokenizer->traits;
    const json_t *model = spec_get(spec, "model");
    const json_t *prefix = spec_get(model, "continuing_subword_prefix");
    traits->marks_subwords =
        prefix ? json_string_length(prefix) > 0 : spec_has_type(model, "WordPiece");

    const struct added_tokens *added = &tokenizer->added;
    traits->unknown_id = added_id(added, json_string_value(spec_get(spec, "unk_token")));
    traits->classifier_id = added_id(added, json_string_value(spec_get(spec, "cls_token")));
    traits->mask_id = added_id(added, json_string_value(spec_get(spec, "mask_token")));
    traits->padding_id = added_id(added, json_string_value(spec_get(spec, "pad_token")));
}

static enum status build(struct tokenizer *tokenizer,
                         const struct tokenizer_description *description, struct error *err)
{
    const char *part;
    struct tokenizer_loader loader = {&tokenizer->arena, err, description->has_exact_scores};
    enum status status = load_parts(&loader, description, tokenizer, &part);
    if (status != ST_OK)
        error_prefix(err, "%s", part);
    tokenizer->vocabulary_size = count_ids(tokenizer);
    tokenizer->traits = description->traits;
    if (status == ST_OK)
        complete_traits(tokenizer, description->spec);
    return status;
}

enum status tokenizer_build(struct tokenizer_description *description, struct tokenizer **out,
                            struct error *err)
{
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    enum status status;
    if (tokenizer)
        status = build(tokenizer, description, err);
    else
        status = fail_no_memory(err);
    if (status == ST_OK)
        *out = tokenizer;
    else
        tokenizer_destroy(tokenizer);

    /* The tree is several times the size of the tokenizer, in small blocks that glibc would keep.
     */
    json_decref(description->declared_tokens);
    json_decref(description->spec);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    return status;
}

static enum status add_special_tokens(json_t *spec, const struct text *tokens, size_t count,
                                      struct error *err)
{
    for (const struct text *token = tokens; count > 0; token++, count--) {
        json_t *entry = json_pack("{ss%sb}", "content", token->bytes, token->length, "special", 1);
        if (json_array_append_new(spec_get(spec, "added_tokens"), entry) != 0)
            return fail_no_memory(err);
    }
    return ST_OK;
}

enum status tokenizer_load_with(const char *folder, const struct text *special_tokens, size_t count,
                                struct tokenizer **tokenizer, struct error *err)
{
    struct tokenizer_description description;
    TRY(folder_describe(folder, &description, err));

    enum status status = add_special_tokens(description.spec, special_tokens, count, err);
    if (status == ST_OK && description.lacks_layout)
        status = fail(err, ST_UNSUPPORTED,
                      "%s: tokenizer_class \"WhisperTokenizer\" is not supported, but for Whisper",
                      folder);
    if (status != ST_OK) {
        json_decref(description.declared_tokens);
        json_decref(description.spec);
        return status;
    }

    status = tokenizer_build(&description, tokenizer, err);
    if (status != ST_OK)
        error_prefix(err, "%s/%s", folder, description.source);
    return status;
}

enum status tokenizer_load(const char *folder, struct tokenizer **tokenizer, struct error *err)
{
    return tokenizer_load_with(folder, NULL, 0, tokenizer, err);
}

static bool contains(struct text text, struct text part)
{
    return memmem(text.bytes, text.length, part.bytes, part.length);
}

void tokenizer_add_markers(struct tokenizer *tokenizer, struct text template_source)
{
    struct added_tokens *added = &tokenizer->added;
    for (struct added_token *token = added->tokens; token < added->tokens + added->count; token++) {
        if (token->is_marker || !id_set_holds(&tokenizer->possible_marker_ids, token->id))
            continue;
        if (contains(token->content, text_of("<|")) || contains(token->content, text_of("<｜")) ||
            contains(template_source, token->content))
            add_marker(tokenizer, token);
    }
}

void tokenizer_destroy(struct tokenizer *tokenizer)
{
    if (!tokenizer)
        return;

    normalizer_fini(&tokenizer->own.normalizer);
    pre_tokenizer_fini(&tokenizer->pre_tokenizer);
    arena_fini(&tokenizer->arena);
    free(tokenizer->cache);
    free(tokenizer);
}

const struct tokenizer_traits *tokenizer_traits(const struct tokenizer *tokenizer)
{
    return &tokenizer->traits;
}

size_t tokenizer_vocabulary_size(const struct tokenizer *tokenizer)
{
    return tokenizer->vocabulary_size;
}

bool tokenizer_is_special(const struct tokenizer *tokenizer, int32_t id)
{
    for (size_t i = 0; i < tokenizer->added.count; i++)
        if (tokenizer->added.tokens[i].id == id && tokenizer->added.tokens[i].is_declared)
            return true;
    return false;
}

struct text tokenizer_token_text(const struct tokenizer *tokenizer, int32_t id)
{
    const struct vocabulary *vocabulary = &tokenizer->model.vocabulary;
    if (id >= 0 && (size_t)id < vocabulary->id_count && vocabulary->spellings[id].bytes)
        return vocabulary->spellings[id];

    for (size_t i = 0; i < tokenizer->added.count; i++)
        if (tokenizer->added.tokens[i].id == id)
            return tokenizer->added.tokens[i].content;
    return (struct text){0};
}

int32_t tokenizer_find_token(const struct tokenizer *tokenizer, struct text spelling)
{
    int32_t id = find_added(&tokenizer->added, spelling);
    return id != NO_TOKEN ? id : trie_find(&tokenizer->model.vocabulary.ids, spelling);
}
