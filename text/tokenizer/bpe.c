/* bpe.c: byte-pair encoding. A word starts as characters, and the pair of neighbours with the
 * lowest rank, the leftmost of equals, merges until no pair can. */
#include "text/tokenizer/bpe.h"

#include "base/macros.h"

#define NO_SYMBOL UINT32_MAX

/* In a word of up to this many characters, searching for the next merge beats a queue. */
#define SHORT_WORD 24

/* In a long word, a merge waits for memory several times. */
#define MERGE_STEPS 8

/* A word being merged. Its subwords stay in their places, linked into a list. */
struct link {
    uint32_t previous, next;
    uint32_t rank;  /* of the merge with the next, or NO_RANK */
    int32_t result; /* of that merge */
};

struct merging {
    const struct bpe *rules;
    struct division *division;
    struct subword *subwords;
    struct link *links;
    size_t queued; /* in a binary min-heap of rank << 32 | place, some of them out of date */
};

static enum status queue_push(struct merging *merging, uint64_t key)
{
    struct division *division = merging->division;
    TRY(scratch_reserve(division->scratch, &division->queue, merging->queued + 1, sizeof key));

    uint64_t *heap = division->queue.items;
    size_t hole = merging->queued++;
    for (; hole > 0 && heap[(hole - 1) / 2] > key; hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = key;
    return ST_OK;
}

static uint64_t queue_pop(struct merging *merging)
{
    uint64_t *heap = merging->division->queue.items;
    uint64_t least = heap[0];
    uint64_t moved = heap[--merging->queued];

    size_t hole = 0;
    for (size_t child = 1; child < merging->queued; child = 2 * hole + 1) {
        child += child + 1 < merging->queued && heap[child + 1] < heap[child];
        if (moved <= heap[child])
            break;
        heap[hole] = heap[child];
        hole = child;
    }
    heap[hole] = moved;
    return least;
}

/* The place of the merge that is due, or NO_SYMBOL. */
static inline enum status next_merge(struct merging *merging, uint32_t *due)
{
    size_t count = merging->division->count;
    if (count <= SHORT_WORD) {
        uint64_t least = UINT64_MAX;
        for (size_t place = 0; place + 1 < count; place++)
            least = MIN(least, (uint64_t)merging->links[place].rank << 32 | place);
        *due = least >> 32 == NO_RANK ? NO_SYMBOL : (uint32_t)least;
        return ST_OK;
    }

    for (*due = NO_SYMBOL; *due == NO_SYMBOL && merging->queued > 0;) {
        TRY(scratch_spend(merging->division->scratch, MERGE_STEPS));
        uint64_t key = queue_pop(merging);
        if (merging->links[(uint32_t)key].rank == key >> 32)
            *due = (uint32_t)key;
    }
    return ST_OK;
}

/* The table is too large for the nearest caches, so the lookups of one step start together. */
static inline void prefetch_merge(const struct merging *merging, uint32_t left, uint32_t right)
{
    const struct subword *subwords = merging->subwords;
    size_t slot = home_slot(merging->rules, subwords[left].id, subwords[right].id);
    __builtin_prefetch(&merging->rules->merges[slot]);
}

/* Looks up the merge of the subword at `place` with the next, and in a long word queues it. */
static inline enum status consider(struct merging *merging, uint32_t place)
{
    struct link *link = &merging->links[place];
    link->rank = NO_RANK;
    if (link->next == NO_SYMBOL)
        return ST_OK;

    const struct merge *merge =
        find_merge(merging->rules, merging->subwords[place].id, merging->subwords[link->next].id);
    if (id_set_holds(merging->division->avoided, merge->result))
        return ST_OK;

    link->rank = merge->rank;
    link->result = merge->result;
    if (merging->division->count <= SHORT_WORD || merge->rank == NO_RANK)
        return ST_OK;
    return queue_push(merging, (uint64_t)merge->rank << 32 | place);
}

static enum status merge_at(struct merging *merging, uint32_t place)
{
    struct link *link = &merging->links[place];
    struct link *absorbed = &merging->links[link->next];
    merging->subwords[place].id = link->result;
    merging->subwords[place].end = merging->subwords[link->next].end;
    absorbed->rank = NO_RANK;
    link->next = absorbed->next;

    if (link->next != NO_SYMBOL) {
        merging->links[link->next].previous = place;
        prefetch_merge(merging, place, link->next);
    }
    if (link->previous != NO_SYMBOL)
        TRY(consider(merging, link->previous));
    return consider(merging, place);
}

static enum status merge_all(const struct bpe *rules, struct division *division)
{
    uint32_t count = (uint32_t)division->count;
    if (count < 2)
        return ST_OK;

    TRY(scratch_reserve(division->scratch, &division->nodes, count, sizeof(struct link)));
    struct merging merging = {rules, division, division->subwords.items, division->nodes.items, 0};
    for (uint32_t place = 1; place < MIN(count, SHORT_WORD); place++)
        prefetch_merge(&merging, place - 1, place);
    for (uint32_t place = 0; place < count; place++) {
        TRY(scratch_spend_turn(division->scratch, place));
        merging.links[place].previous = place > 0 ? place - 1 : NO_SYMBOL;
        merging.links[place].next = place + 1 < count ? place + 1 : NO_SYMBOL;
        TRY(consider(&merging, place));
    }

    for (uint32_t place;;) {
        TRY(next_merge(&merging, &place));
        if (place == NO_SYMBOL)
            break;
        TRY(merge_at(&merging, place));
    }

    division->count = 0;
    for (uint32_t place = 0; place != NO_SYMBOL; place = merging.links[place].next) {
        TRY(scratch_spend_turn(division->scratch, division->count));
        merging.subwords[division->count++] = merging.subwords[place];
    }
    return ST_OK;
}

/* Subwords lie end to end, as in the library, even after a character was dropped for want of a
 * token. */
static enum status append(struct division *division, struct text word, int32_t id, size_t length)
{
    const struct subword *subwords = division->subwords.items;
    size_t begin = division->count > 0 ? subwords[division->count - 1].end : 0;
    return division_add(division, id, MIN(begin, word.length - 1),
                        MIN(begin + length, word.length));
}

static enum status append_bytes(const struct subword_model *model, struct text word,
                                struct text bytes, struct division *division)
{
    for (size_t i = 0; i < bytes.length; i++)
        TRY(append(division, word, model->byte_ids[(uint8_t)bytes.bytes[i]], 1));
    return ST_OK;
}

/* Starts the division with the word's leading characters that are listed. `*end` is their end. */
static enum status split_listed(const struct bpe *rules, struct text word,
                                struct division *division, size_t *end)
{
    TRY(scratch_reserve(division->scratch, &division->subwords, word.length,
                        sizeof(struct subword)));

    struct subword *subwords = division->subwords.items;
    size_t count = 0;
    size_t begin = 0;
    for (size_t next = 0; begin < word.length; begin = next) {
        TRY(scratch_spend_turn(division->scratch, count));
        int32_t character = utf8_next(word.bytes, &next);
        if (character >= LISTED_CHARACTERS || rules->character_ids[character] == NO_TOKEN)
            break;
        subwords[count++] =
            (struct subword){rules->character_ids[character], (uint32_t)begin, (uint32_t)next};
    }
    division->count = count;
    *end = begin;
    return ST_OK;
}

static enum status split_characters(const struct subword_model *model, struct text word,
                                    struct division *division)
{
    const struct bpe *rules = model->rules;
    const struct trie *trie = &model->vocabulary.ids;
    size_t unknown_bytes = 0; /* not appended yet, since more may fuse with them */

    size_t begin;
    TRY(split_listed(rules, word, division, &begin));
    for (size_t end; begin < word.length; begin = end) {
        end = begin + utf8_width(word.bytes[begin]);
        struct text character = {word.bytes + begin, end - begin};
        TRY(scratch_spend(division->scratch, character.length));
        uint32_t node = begin > 0 ? trie_walk(trie, TRIE_ROOT, rules->prefix) : TRIE_ROOT;
        node = trie_walk(trie, node, character);
        int32_t id =
            trie_value(trie, end == word.length ? trie_walk(trie, node, rules->suffix) : node);

        if (id == NO_TOKEN && subword_has_bytes(model, character)) {
            TRY(append_bytes(model, word, character, division));
            continue;
        }

        if (unknown_bytes > 0 && (id != NO_TOKEN || !rules->fuses_unknown)) {
            TRY(append(division, word, model->unknown_id, unknown_bytes));
            unknown_bytes = 0;
        }
        if (id != NO_TOKEN)
            TRY(append(division, word, id, character.length));
        else if (model->unknown_id != NO_TOKEN)
            unknown_bytes += character.length;
    }
    return unknown_bytes > 0 ? append(division, word, model->unknown_id, unknown_bytes) : ST_OK;
}

enum status bpe_divide(const struct subword_model *model, struct text word,
                       struct division *division)
{
    const struct bpe *rules = model->rules;
    bool may_be_whole = rules->ignores_merges || word.length > division->listed_bytes;
    int32_t id = may_be_whole ? trie_find(&model->vocabulary.ids, word) : NO_TOKEN;
    if (id != NO_TOKEN && rules->is_whole_word[id] && !id_set_holds(division->avoided, id))
        return division_add(division, id, 0, word.length);

    TRY(split_characters(model, word, division));
    return merge_all(rules, division);
}
