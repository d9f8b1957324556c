#include "text/tokenizer/added.h"

#include "base/macros.h"
#include "text/tokenizer/unicode.h"

static enum status read_token(struct tokenizer_loader *loader, const json_t *spec,
                              struct added_token *token)
{
    TRY(spec_check_options(loader, spec,
                           "id content single_word lstrip rstrip normalized special __type"));
    TRY(spec_text(loader, spec, "content", &token->content));
    TRY(spec_bool(loader, spec, "single_word", &token->single_word));
    TRY(spec_bool(loader, spec, "lstrip", &token->strips_left));
    TRY(spec_bool(loader, spec, "rstrip", &token->strips_right));

    TRY(spec_bool(loader, spec, "special", &token->is_special));
    token->is_normalized = !token->is_special;
    return spec_bool(loader, spec, "normalized", &token->is_normalized);
}

static void forbid_cut(struct added_set *set, int32_t left, int32_t right)
{
    set->forbids_cut[(uint8_t)left][(uint8_t)right / 8] |= (uint8_t)(1U << (right % 8));
}

/* A cut must not divide a token, nor hide that one ends there, nor what touches a single word. */
static void forbid_cuts(struct added_set *set, const struct added_token *token, struct text sought)
{
    size_t position = 0;
    int32_t first = utf8_next(sought.bytes, &position);
    int32_t last = first;
    while (position < sought.length) {
        int32_t next = utf8_next(sought.bytes, &position);
        forbid_cut(set, last, next);
        last = next;
    }

    for (int32_t other = 0; other < (int32_t)BYTE_VALUES; other++) {
        forbid_cut(set, last, other);
        if (token->single_word)
            forbid_cut(set, other, first);
    }
    set->strips |= token->strips_left || token->strips_right;
}

bool added_set_passes_cut(const struct added_set *set, const struct cut *cut)
{
    if (set->strips && unicode_is(cut->left, IS_WHITESPACE))
        return false;
    return !(set->forbids_cut[(uint8_t)cut->left][(uint8_t)cut->right / 8] >> (cut->right % 8) & 1);
}

static void note_start(struct added_set *set, struct text sought)
{
    set->any_first = sought.bytes[0];
    set->first_count += !set->firsts[(uint8_t)sought.bytes[0]];
    set->firsts[(uint8_t)sought.bytes[0]] = true;
    if (sought.length > 1)
        set->seconds[(uint8_t)sought.bytes[1]] = true;
    else
        memset(set->seconds, true, sizeof set->seconds);
}

static enum status index_tokens(struct tokenizer_loader *loader, struct scratch *scratch,
                                const struct added_tokens *added,
                                const struct normalizer *normalizer, struct added_set *set)
{
    struct trie_key *keys = ARENA_NEW(&scratch->arena, struct trie_key, added->count);
    if (!keys)
        return arena_fail(&scratch->arena, loader->err);

    size_t count = 0;
    for (size_t i = 0; i < added->count; i++) {
        const struct added_token *token = &added->tokens[i];
        if (token->is_normalized != (normalizer != NULL))
            continue;

        struct text_piece sought = {.text = token->content};
        if (normalizer)
            TRY(normalizer_run(normalizer, scratch, &(struct normalizer_state){0}, &sought));
        if (sought.text.length == 0)
            continue;

        keys[count++] = (struct trie_key){sought.text, (int32_t)i};
        note_start(set, sought.text);
        forbid_cuts(set, token, sought.text);
    }

    set->tokens = added->tokens;
    return trie_build(&set->indexes, keys, count, loader->arena, loader->err);
}

enum status added_set_load(struct tokenizer_loader *loader, const struct added_tokens *added,
                           const struct normalizer *normalizer, struct added_set *set)
{
    struct scratch scratch = {.err = loader->err};
    enum status status = index_tokens(loader, &scratch, added, normalizer, set);
    arena_fini(&scratch.arena);
    return status;
}

/* As in the library, the file's ids are not read: a token that the vocabulary lacks takes the next
 * free one. A token that is listed again keeps its id, and takes the later flags. `places` maps
 * each content to its index. */
static enum status add_token(struct added_tokens *added, struct added_token token, json_t *places,
                             const struct vocabulary *vocabulary, int32_t *next_id,
                             struct error *err)
{
    const json_t *place = json_object_getn(places, token.content.bytes, token.content.length);
    if (place) {
        struct added_token *earlier = &added->tokens[json_integer_value(place)];
        token.id = earlier->id;
        token.is_special |= earlier->is_special;
        *earlier = token;
        return ST_OK;
    }

    if (json_object_setn_new(places, token.content.bytes, token.content.length,
                             json_integer((json_int_t)added->count)) != 0)
        return fail_no_memory(err);

    token.id = trie_find(&vocabulary->ids, token.content);
    if (token.id == TRIE_NO_VALUE)
        token.id = (*next_id)++;
    added->tokens[added->count++] = token;
    return ST_OK;
}

static enum status read_tokens(struct tokenizer_loader *loader, const json_t *list, json_t *places,
                               const struct vocabulary *vocabulary, struct added_tokens *added)
{
    int32_t next_id = (int32_t)vocabulary->token_count;
    for (size_t i = 0; i < json_array_size(list); i++) {
        struct added_token token = {0};
        enum status status = read_token(loader, json_array_get(list, i), &token);
        if (status != ST_OK) {
            error_prefix(loader->err, "entry %zu", i + 1);
            return status;
        }
        if (token.content.length > 0)
            TRY(add_token(added, token, places, vocabulary, &next_id, loader->err));
    }
    return ST_OK;
}

enum status added_tokens_load(struct tokenizer_loader *loader, const json_t *list,
                              const struct vocabulary *vocabulary, struct added_tokens *added)
{
    added->tokens = ARENA_NEW(loader->arena, struct added_token, json_array_size(list));
    if (!added->tokens)
        return arena_fail(loader->arena, loader->err);

    json_t *places = json_object();
    enum status status;
    if (places)
        status = read_tokens(loader, list, places, vocabulary, added);
    else
        status = fail_no_memory(loader->err);
    json_decref(places);
    TRY(status);
    return added_set_load(loader, added, NULL, &added->raw);
}

bool added_is_bracketed(struct text content)
{
    if (content.length == 0 || unicode_is(utf8_at(content.bytes, 0), IS_WORD | IS_WHITESPACE) ||
        unicode_is(utf8_before(content.bytes, content.length), IS_WORD | IS_WHITESPACE))
        return false;

    for (size_t position = 0; position < content.length;)
        if (unicode_is(utf8_next(content.bytes, &position), IS_LETTER))
            return true;
    return content.length > 2 && memcmp(content.bytes, "<|", 2) == 0;
}

static bool touches_word(struct text text, size_t begin, size_t end)
{
    return (begin > 0 && unicode_is(utf8_before(text.bytes, begin), IS_WORD)) ||
           (end < text.length && unicode_is(utf8_at(text.bytes, end), IS_WORD));
}

/* The next place from `position` on where a token may start, or the end. */
static size_t next_start(const struct added_set *set, struct text text, size_t position)
{
    if (set->first_count == 0 || position >= text.length)
        return text.length;
    if (set->first_count == 1) {
        const char *first = memchr(text.bytes + position, set->any_first, text.length - position);
        return first ? (size_t)(first - text.bytes) : text.length;
    }

    /* One branch for both bytes, since the first alone may be as common as a space. */
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    while (position + 1 < text.length &&
           !(set->firsts[bytes[position]] & set->seconds[bytes[position + 1]]))
        position++;
    return position;
}

static bool overlaps_literal(struct literals literals, const struct text_piece *piece, size_t begin,
                             size_t end)
{
    /* Finds the first that ends after the start. */
    size_t first = 0;
    for (size_t limit = literals.count; first < limit;) {
        size_t middle = first + (limit - first) / 2;
        if (literals.ranges[middle].end <= piece_origin(piece, begin).begin)
            first = middle + 1;
        else
            limit = middle;
    }

    const struct text_range *ranges = literals.ranges;
    for (; first < literals.count && ranges[first].begin < piece_origin(piece, end - 1).end;
         first++)
        if (ranges[first].begin < ranges[first].end)
            return true;
    return false;
}

/* The longest token that starts at `begin` and counts as one there, or NULL. */
static const struct added_token *longest_at(const struct added_set *set,
                                            const struct text_piece *piece,
                                            struct literals literals, size_t begin, size_t *end)
{
    for (struct text text = piece->text;; text.length = *end - 1) {
        *end = begin;
        int32_t index = trie_longest(&set->indexes, TRIE_ROOT, text, end);
        if (index == TRIE_NO_VALUE)
            return NULL;
        if (!set->tokens[index].is_marker || !overlaps_literal(literals, piece, begin, *end))
            return &set->tokens[index];
    }
}

bool added_set_find(const struct added_set *set, const struct text_piece *piece,
                    struct added_search *search)
{
    struct text text = piece->text;
    for (size_t begin = next_start(set, text, search->resume); begin < text.length;
         begin = next_start(set, text, begin + 1)) {
        size_t end;
        const struct added_token *token = longest_at(set, piece, search->literals, begin, &end);
        if (!token)
            continue;

        if (token->single_word && touches_word(text, begin, end)) {
            begin = end - 1;
            continue;
        }

        /* As in the library, the search goes on inside any whitespace that this token takes. */
        search->resume = end;
        if (token->strips_left)
            begin = unicode_skip_whitespace_back(text, begin, search->end);
        if (token->strips_right)
            end = unicode_skip_whitespace(text, MAX(end, search->end));
        search->token = token;
        search->begin = begin;
        search->end = end;
        return true;
    }
    return false;
}
