/* characters.c: the characters that part of one may still become. */
#include "text/grammar/characters.h"

static bool takes_any(const struct text_rule *rule, uint32_t from, uint32_t count, int32_t first,
                      int32_t last)
{
    const struct dfa_state *state = &rule->dfa->states[from];
    const struct dfa_edge *end = state->edges + state->edge_count;
    if (first > last)
        return false;

    for (const struct dfa_edge *edge = dfa_seek(state, first); edge < end && edge->first <= last;
         edge++)
        if (text_is_viable(rule, edge->target, count + 1))
            return true;
    return false;
}

bool text_takes_part(const struct text_rule *rule, uint32_t state, uint32_t count,
                     struct character_reader reader)
{
    static const int32_t least_of_width[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    int open_bits = reader.phase == IN_UTF8  ? 6 * reader.left
                    : reader.phase == IN_HEX ? 4 * reader.left
                                             : 16;
    int32_t first = reader.value << open_bits, last = first | ((1 << open_bits) - 1);

    if (reader.phase == IN_UTF8)
        return takes_any(rule, state, count, MAX(first, least_of_width[reader.lead]), last);
    if (reader.lead)
        return takes_any(rule, state, count, join_surrogates(reader.lead, MAX(first, 0xDC00)),
                         join_surrogates(reader.lead, MIN(last, 0xDFFF)));
    return takes_any(rule, state, count, first, last) ||
           takes_any(rule, state, count, join_surrogates(MAX(first, 0xD800), 0xDC00),
                     join_surrogates(MIN(last, 0xDBFF), 0xDFFF));
}
