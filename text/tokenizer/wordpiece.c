/* wordpiece.c: takes the longest token again and again. If one is lacking, or the word is too
 * long, the whole word is unknown. */
#include "text/tokenizer/subword.h"

struct wordpiece {
    uint32_t continuation; /* the trie's node for "##" */
    int32_t max_characters;
};

static bool is_too_long(const struct wordpiece *rules, struct text word)
{
    size_t limit = (size_t)rules->max_characters;
    return word.length > limit && text_advance(word, 0, limit) < word.length;
}

/* The longest token at `begin` that may be used, or NO_TOKEN. */
static int32_t longest_at(const struct subword_model *model, struct text word,
                          const struct id_set *avoided, size_t begin, size_t *end)
{
    const struct wordpiece *rules = model->rules;
    uint32_t start = begin == 0 ? TRIE_ROOT : rules->continuation;
    for (;; word.length = *end - 1) {
        *end = begin;
        int32_t id = trie_longest(&model->vocabulary.ids, start, word, end);
        if (!id_set_holds(avoided, id) || *end - begin == utf8_width(word.bytes[begin]))
            return id;
    }
}

static enum status divide(const struct subword_model *model, struct text word,
                          struct division *division)
{
    const struct wordpiece *rules = model->rules;
    if (is_too_long(rules, word))
        return division_add(division, model->unknown_id, 0, word.length);

    for (size_t end = 0; end < word.length;) {
        size_t begin = end;
        int32_t id = longest_at(model, word, division->avoided, begin, &end);
        if (id == NO_TOKEN) {
            division->count = 0;
            return division_add(division, model->unknown_id, 0, word.length);
        }
        TRY(scratch_spend(division->scratch, end - begin));
        TRY(division_add(division, id, begin, end));
    }
    return ST_OK;
}

enum status wordpiece_load(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    struct wordpiece *rules = ARENA_NEW(loader->arena, struct wordpiece, 1);
    if (!rules)
        return arena_fail(loader->arena, loader->err);

    struct text unknown = TEXT("[UNK]");
    struct text prefix = TEXT("##");
    rules->max_characters = 100;
    TRY(spec_text(loader, spec, "unk_token", &unknown));
    TRY(spec_text(loader, spec, "continuing_subword_prefix", &prefix));
    TRY(spec_count(loader, spec, "max_input_chars_per_word", &rules->max_characters));

    struct subword_model *model = target;
    TRY(subword_load_vocabulary(loader, spec, JSON_OBJECT, model));
    rules->continuation = trie_walk(&model->vocabulary.ids, TRIE_ROOT, prefix);
    model->divide = divide;
    model->rules = rules;
    return vocabulary_require(&model->vocabulary, unknown, "the unknown token", &model->unknown_id,
                              loader->err);
}
