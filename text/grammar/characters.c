/* characters.c: the characters that part of one may still become. */
#include "text/grammar/characters.h"

/* A place in a text. */
struct text_position {
    const struct text_rule *rule;
    const struct dfa_state *state;
    uint32_t count;
};

/* Whether one of the characters may come, on an edge that ends at `least_last` or later. */
static bool takes_any(struct text_position at, int32_t first, int32_t last, int32_t least_last)
{
    const struct dfa_edge *end = at.state->edges + at.state->edge_count;
    if (first > last)
        return false;

    for (const struct dfa_edge *edge = dfa_seek(at.state, first); edge < end && edge->first <= last;
         edge++)
        if (edge->last >= least_last && text_is_viable(at.rule, edge->target, at.count + 1))
            return true;
    return false;
}

static bool takes_pair(struct text_position at, struct code_range high, struct code_range low)
{
    return takes_any(at, join_surrogates(MAX(high.first, 0xD800), MAX(low.first, 0xDC00)),
                     join_surrogates(MIN(high.last, 0xDBFF), MIN(low.last, 0xDFFF)), 0);
}

bool text_takes_part(const struct text_rule *rule, uint32_t state, uint32_t count,
                     struct character_reader reader)
{
    static const int32_t least_of_width[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const struct text_position at = {rule, &rule->dfa->states[state], count};
    int open_bits = reader.phase == IN_UTF8  ? 6 * reader.left
                    : reader.phase == IN_HEX ? 4 * reader.left
                                             : 16;
    int32_t first = reader.value << open_bits, last = first | ((1 << open_bits) - 1);
    const struct code_range range = {first, last};

    if (reader.phase == IN_UTF8)
        return takes_any(at, MAX(first, least_of_width[reader.lead]), last, 0);
    if (reader.lead)
        return takes_pair(at, (struct code_range){reader.lead, reader.lead}, range);
    if (reader.phase == AFTER_BACKSLASH &&
        (takes_any(at, '"', '"', 0) || takes_any(at, '\\', '\\', 0)))
        return true;
    return takes_any(at, first, MIN(last, ' ' - 1), 0) ||
           takes_any(at, first, last, LAST_PRINTABLE + 1) ||
           takes_pair(at, range, (struct code_range){0xDC00, 0xDFFF});
}
