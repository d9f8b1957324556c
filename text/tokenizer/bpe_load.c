/* bpe_load.c: makes the tables of byte-pair encoding from a list of merges, or from the scores of
 * a SentencePiece vocabulary. */
#include <math.h>

#include "base/macros.h"
#include "text/tokenizer/bpe.h"

static enum status allocate_merges(struct tokenizer_loader *loader, size_t count, struct bpe *rules)
{
    size_t slots = 1;
    while (slots <= 2 * count)
        slots *= 2;
    rules->slot_mask = slots - 1;
    rules->merges = ARENA_NEW(loader->arena, struct merge, slots);
    if (!rules->merges)
        return arena_fail(loader->arena, loader->err);

    for (size_t slot = 0; slot < slots; slot++)
        rules->merges[slot].rank = NO_RANK;
    return ST_OK;
}

/* From a list of merges */

/* Either `bytes` is NULL if the merge is malformed. */
struct merge_pair {
    struct text left, right;
};

/* From "left right". */
static struct merge_pair pair_of_line(struct text line)
{
    const char *space = line.bytes ? memchr(line.bytes, ' ', line.length) : NULL;
    if (!space)
        return (struct merge_pair){0};

    struct text left = {line.bytes, (size_t)(space - line.bytes)};
    struct text right = {space + 1, line.length - left.length - 1};
    return memchr(right.bytes, ' ', right.length) ? (struct merge_pair){0}
                                                  : (struct merge_pair){left, right};
}

/* From such a line, or from ["left", "right"]. */
static struct merge_pair pair_of_entry(const json_t *entry)
{
    if (json_array_size(entry) != 2)
        return pair_of_line(spec_string(entry));
    return (struct merge_pair){spec_string(json_array_get(entry, 0)),
                               spec_string(json_array_get(entry, 1))};
}

static enum status add_pair(const struct vocabulary *vocabulary, struct bpe *rules,
                            struct merge_pair pair, uint32_t rank, struct error *err)
{
    struct text left = pair.left;
    struct text right = pair.right;
    if (!left.bytes || !right.bytes)
        return fail(err, ST_INVALID, "expected two tokens");

    struct merge merge = {.rank = rank};
    TRY(vocabulary_require(vocabulary, left, "the token", &merge.left, err));
    TRY(vocabulary_require(vocabulary, right, "the token", &merge.right, err));

    const struct trie *trie = &vocabulary->ids;
    size_t skipped = MIN(rules->prefix.length, right.length);
    struct text rest = {right.bytes + skipped, right.length - skipped};
    merge.result = trie_value(trie, trie_walk(trie, trie_walk(trie, TRIE_ROOT, left), rest));
    if (merge.result == NO_TOKEN)
        return fail(err, ST_INVALID, "the result \"%.*s%.*s\" is not in the vocabulary",
                    TEXT_ARGUMENTS(left), TEXT_ARGUMENTS(rest));

    *find_merge(rules, merge.left, merge.right) = merge;
    return ST_OK;
}

static enum status add_merge(const struct vocabulary *vocabulary, struct bpe *rules,
                             struct merge_pair pair, uint32_t rank, struct error *err)
{
    enum status status = add_pair(vocabulary, rules, pair, rank, err);
    if (status != ST_OK)
        error_prefix(err, "merge %u", rank + 1);
    return status;
}

static enum status load_merges(struct tokenizer_loader *loader, const json_t *spec,
                               const struct vocabulary *vocabulary, struct bpe *rules)
{
    const json_t *list;
    TRY(spec_require(loader, spec, "merges", JSON_ARRAY, &list));
    TRY(allocate_merges(loader, json_array_size(list), rules));
    for (uint32_t rank = 0; rank < json_array_size(list); rank++)
        TRY(add_merge(vocabulary, rules, pair_of_entry(json_array_get(list, rank)), rank,
                      loader->err));
    return ST_OK;
}

static enum status list_merges(struct tokenizer_loader *loader, const struct bpe_listing *listing,
                               const struct vocabulary *vocabulary, struct bpe *rules)
{
    TRY(allocate_merges(loader, listing->merge_count, rules));
    for (uint32_t rank = 0; rank < listing->merge_count; rank++)
        TRY(add_merge(vocabulary, rules, pair_of_line(listing->merges[rank]), rank, loader->err));
    return ST_OK;
}

/* From scores */

/* Real ones have a few dozen. Finding a token's merges takes the square of its length. */
#define MAX_SCORED_TOKEN_BYTES 1024

/* Any two tokens that spell this one merge into it. Returns how many such pairs there are, and adds
 * them unless `rules` is NULL. */
static size_t add_halves(const struct vocabulary *vocabulary, int32_t id, uint32_t rank,
                         struct bpe *rules)
{
    const struct trie *trie = &vocabulary->ids;
    struct text token = vocabulary->spellings[id];
    size_t count = 0;
    uint32_t node = TRIE_ROOT;
    for (size_t cut = 1; cut < token.length; cut++) {
        node = trie_step(trie, node, token.bytes[cut - 1]);
        int32_t left = trie_value(trie, node);
        struct text rest = {token.bytes + cut, token.length - cut};
        int32_t right = left == NO_TOKEN ? NO_TOKEN : trie_find(trie, rest);
        if (right != NO_TOKEN && rules)
            *find_merge(rules, left, right) = (struct merge){left, right, id, rank};
        count += right != NO_TOKEN;
    }
    return count;
}

/* A number that falls as the score rises. Equal scores get equal ranks, so that the leftmost of
 * such merges comes first, as in SentencePiece. */
static uint32_t rank_of_score(double score)
{
    const uint32_t sign = UINT32_C(1) << 31;
    union {
        float value;
        uint32_t bits;
    } number = {score == 0 ? 0 : (float)score};
    return number.bits & sign ? number.bits : sign - 1 - number.bits;
}

static enum status derive_merges(struct tokenizer_loader *loader, const double *scores,
                                 const struct vocabulary *vocabulary, struct bpe *rules)
{
    size_t count = 0;
    for (int32_t id = 0; (size_t)id < vocabulary->id_count; id++) {
        if (vocabulary->spellings[id].length > MAX_SCORED_TOKEN_BYTES)
            return fail(loader->err, ST_UNSUPPORTED, "token %d is longer than %d bytes", id,
                        MAX_SCORED_TOKEN_BYTES);
        if (isnan(scores[id]))
            return fail(loader->err, ST_INVALID, "the score of token %d is not a number", id);
        count += add_halves(vocabulary, id, 0, NULL);
    }

    TRY(allocate_merges(loader, count, rules));
    for (int32_t id = 0; (size_t)id < vocabulary->id_count; id++)
        add_halves(vocabulary, id, rank_of_score(scores[id]), rules);
    return ST_OK;
}

/* The whole model */

static void list_characters(const struct vocabulary *vocabulary, struct bpe *rules)
{
    bool has_affixes = rules->prefix.length + rules->suffix.length > 0;
    for (int32_t character = 0; character < LISTED_CHARACTERS; character++) {
        char bytes[UTF8_MAX_BYTES];
        struct text spelling = {bytes, utf8_encode(character, bytes)};
        rules->character_ids[character] =
            has_affixes ? NO_TOKEN : trie_find(&vocabulary->ids, spelling);
    }
}

static enum status find_whole_words(const struct subword_model *model, struct bpe *rules,
                                    struct error *err)
{
    struct scratch scratch = {.err = err};
    struct division division = {.scratch = &scratch};
    enum status status = ST_OK;

    for (size_t id = 0; id < model->vocabulary.id_count && status == ST_OK; id++) {
        struct text spelling = model->vocabulary.spellings[id];
        division.count = 0;
        if (spelling.length > 0)
            status = bpe_divide(model, spelling, &division);

        const struct subword *first = division.subwords.items;
        rules->is_whole_word[id] =
            division.count == 1 && first->id == (int32_t)id && first->end == spelling.length;
    }
    arena_fini(&scratch.arena);
    return status;
}

static enum status load_options(struct tokenizer_loader *loader, const json_t *spec,
                                struct subword_model *model, struct bpe *rules)
{
    const json_t *dropout = spec_get(spec, "dropout");
    if (dropout && (!json_is_number(dropout) || json_number_value(dropout) != 0))
        return fail(loader->err, ST_UNSUPPORTED, "\"dropout\" makes tokens random; set it to null");

    TRY(spec_bool(loader, spec, "ignore_merges", &rules->ignores_merges));
    TRY(spec_text(loader, spec, "continuing_subword_prefix", &rules->prefix));
    TRY(spec_text(loader, spec, "end_of_word_suffix", &rules->suffix));
    TRY(spec_bool(loader, spec, "fuse_unk", &rules->fuses_unknown));
    if (json_is_true(spec_get(spec, "byte_fallback")) &&
        rules->prefix.length + rules->suffix.length > 0)
        return fail(loader->err, ST_UNSUPPORTED,
                    "\"byte_fallback\" with a prefix or a suffix is not supported");

    struct text unknown = TEXT("");
    TRY(spec_text(loader, spec, "unk_token", &unknown));
    if (unknown.length == 0)
        return ST_OK;
    return vocabulary_require(&model->vocabulary, unknown, "the unknown token", &model->unknown_id,
                              loader->err);
}

/* For a model that has its vocabulary. NULL if the arena fails. */
static struct bpe *begin_rules(struct arena *arena, struct subword_model *model)
{
    struct bpe *rules = ARENA_NEW(arena, struct bpe, 1);
    bool *is_whole_word = ARENA_NEW(arena, bool, model->vocabulary.id_count);
    if (!rules || !is_whole_word)
        return NULL;

    rules->prefix = rules->suffix = TEXT("");
    rules->is_whole_word = is_whole_word;
    model->divide = bpe_divide;
    model->rules = rules;
    return rules;
}

static enum status finish_rules(const struct subword_model *model, struct bpe *rules,
                                struct error *err)
{
    list_characters(&model->vocabulary, rules);
    if (!rules->ignores_merges)
        return find_whole_words(model, rules, err);

    memset(rules->is_whole_word, true, model->vocabulary.id_count);
    return ST_OK;
}

enum status bpe_load(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    struct subword_model *model = target;
    TRY(subword_load_vocabulary(loader, spec, JSON_OBJECT, model));
    struct bpe *rules = begin_rules(loader->arena, model);
    if (!rules)
        return arena_fail(loader->arena, loader->err);

    TRY(load_options(loader, spec, model, rules));
    TRY(load_merges(loader, spec, &model->vocabulary, rules));
    return finish_rules(model, rules, loader->err);
}

enum status bpe_from_listing(struct tokenizer_loader *loader, const struct bpe_listing *listing,
                             struct subword_model *model)
{
    struct vocabulary *vocabulary = &model->vocabulary;
    TRY(vocabulary_from_list(loader, listing->tokens, listing->token_count, vocabulary));
    struct bpe *rules = begin_rules(loader->arena, model);
    if (!rules)
        return arena_fail(loader->arena, loader->err);

    subword_find_bytes(model, listing->scores != NULL);
    model->unknown_id = listing->unknown_id;
    rules->fuses_unknown = true;
    rules->ignores_merges = listing->ignores_merges;
    TRY(listing->scores ? derive_merges(loader, listing->scores, vocabulary, rules)
                        : list_merges(loader, listing, vocabulary, rules));
    return finish_rules(model, rules, loader->err);
}
