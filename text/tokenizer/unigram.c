/* unigram.c: finds the division with the highest sum of scores, by the Viterbi algorithm. */
#include <math.h>

#include "base/macros.h"
#include "text/tokenizer/subword.h"

/* SentencePiece scores an unknown character this far below the rarest token. */
#define UNKNOWN_PENALTY 10.0

struct unigram {
    double *scores; /* by id */
    double unknown_score;
};

/* The best division that ends at a byte, by its last token. */
struct viterbi_path {
    double score;
    int32_t id;
    uint32_t link; /* where that token begins; later, where the next one ends */
};

#define UNREACHED UINT32_MAX

/* Of equal scores the first stays, which is that with the longer last token. */
static void offer(struct viterbi_path *paths, size_t begin, size_t end, int32_t id, double score)
{
    score += paths[begin].score;
    if (paths[end].link == UNREACHED || score > paths[end].score)
        paths[end] = (struct viterbi_path){score, id, (uint32_t)begin};
}

static enum status find_paths(const struct subword_model *model, struct text word,
                              const struct division *division, struct viterbi_path *paths)
{
    const struct unigram *rules = model->rules;
    const struct trie *trie = &model->vocabulary.ids;
    for (size_t i = 0; i <= word.length; i++) {
        TRY(scratch_spend_turn(division->scratch, i));
        paths[i] = (struct viterbi_path){.link = UNREACHED};
    }

    for (size_t begin = 0, next; begin < word.length; begin = next) {
        next = begin + utf8_width(word.bytes[begin]);
        TRY(scratch_spend(division->scratch, next - begin));
        bool is_known = false;
        uint32_t node = TRIE_ROOT;
        for (size_t end = begin; end < word.length && node != TRIE_DEAD;) {
            node = trie_step(trie, node, word.bytes[end++]);
            int32_t id = trie_value(trie, node);
            if (id != NO_TOKEN && (!id_set_holds(division->avoided, id) || end == next)) {
                offer(paths, begin, end, id, rules->scores[id]);
                is_known |= end == next;
            }
        }

        if (!is_known)
            offer(paths, begin, next, model->unknown_id, rules->unknown_score);
    }
    return ST_OK;
}

static void turn_links_forward(struct viterbi_path *paths, size_t length)
{
    uint32_t later = UNREACHED;
    for (uint32_t position = (uint32_t)length; position != UNREACHED;) {
        uint32_t earlier = paths[position].link;
        paths[position].link = later;
        later = position;
        position = earlier;
    }
}

static enum status add_unknown(const struct subword_model *model, struct text word, size_t begin,
                               size_t end, struct division *division)
{
    struct text stretch = {word.bytes + begin, end - begin};
    int32_t id = trie_find(&model->vocabulary.ids, stretch);
    if (id_set_holds(division->avoided, id))
        id = NO_TOKEN;
    if (id == NO_TOKEN && subword_has_bytes(model, stretch)) {
        for (size_t i = begin; i < end; i++) {
            TRY(scratch_spend(division->scratch, 1));
            TRY(division_add(division, model->byte_ids[(uint8_t)word.bytes[i]], begin, end));
        }
        return ST_OK;
    }

    id = id == NO_TOKEN ? model->unknown_id : id;
    if (id == NO_TOKEN)
        return fail(division->scratch->err, ST_INVALID,
                    "the tokenizer has no token for U+%04X, and none for unknown characters",
                    (unsigned)utf8_at(word.bytes, begin));
    return division_add(division, id, begin, end);
}

static enum status divide(const struct subword_model *model, struct text word,
                          struct division *division)
{
    TRY(scratch_reserve(division->scratch, &division->nodes, word.length + 1,
                        sizeof(struct viterbi_path)));
    struct viterbi_path *paths = division->nodes.items;
    TRY(find_paths(model, word, division, paths));
    turn_links_forward(paths, word.length);

    for (size_t begin = 0, end; begin < word.length; begin = end) {
        end = paths[begin].link;
        TRY(scratch_spend(division->scratch, 1));
        if (paths[end].id != model->unknown_id) {
            TRY(division_add(division, paths[end].id, begin, end));
            continue;
        }

        while (end < word.length && paths[paths[end].link].id == model->unknown_id)
            end = paths[end].link;
        TRY(add_unknown(model, word, begin, end, division));
    }
    return ST_OK;
}

/* The library reads a number by making a double of all its digits and dividing by a power of ten,
 * so that one of 16 or 17 digits can be off by a bit. That bit decides between divisions of equal
 * score, as of "-----". So find the digits again, the fewest that name the score, and do the same.
 */
static double misread(double score)
{
    const double largest_exact_scale = 1e22;
    double magnitude = fabs(score);
    double half_gap = (nextafter(magnitude, INFINITY) - magnitude) / 2;

    double scale = 1;
    while (magnitude * scale < 1e14 && scale <= largest_exact_scale)
        scale *= 10;

    while (magnitude * scale < 1e17 && scale <= largest_exact_scale) {
        double whole = nearbyint(magnitude * scale);
        double rest = fma(magnitude, scale, -whole);
        if (fabs(rest - nearbyint(rest)) < half_gap * scale)
            return copysign((whole + nearbyint(rest)) / scale, score);
        scale *= 10;
    }
    return score;
}

static enum status load_scores(struct tokenizer_loader *loader, const json_t *tokens,
                               struct unigram *rules)
{
    rules->scores = ARENA_NEW(loader->arena, double, json_array_size(tokens));
    if (!rules->scores)
        return arena_fail(loader->arena, loader->err);

    double lowest = INFINITY;
    for (size_t id = 0; id < json_array_size(tokens); id++) {
        const json_t *score = json_array_get(json_array_get(tokens, id), 1);
        if (!json_is_number(score))
            return fail(loader->err, ST_INVALID, "the score of token %zu must be a finite number",
                        id);
        double value = json_number_value(score);
        rules->scores[id] = loader->has_exact_scores ? value : misread(value);
        lowest = MIN(lowest, rules->scores[id]);
    }
    rules->unknown_score = lowest - UNKNOWN_PENALTY;
    return ST_OK;
}

enum status unigram_load(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    struct unigram *rules = ARENA_NEW(loader->arena, struct unigram, 1);
    if (!rules)
        return arena_fail(loader->arena, loader->err);

    struct subword_model *model = target;
    TRY(subword_load_vocabulary(loader, spec, JSON_ARRAY, model));
    TRY(spec_count(loader, spec, "unk_id", &model->unknown_id));
    if (model->unknown_id >= (int32_t)model->vocabulary.id_count)
        return fail(loader->err, ST_INVALID, "\"unk_id\" is %d, but there are only %zu tokens",
                    model->unknown_id, model->vocabulary.id_count);

    model->divide = divide;
    model->spells_unknown_as_found = true;
    model->rules = rules;
    return load_scores(loader, spec_get(spec, "vocab"), rules);
}
