/* text_rule.c: joins an automaton with bounds on length, with no state for each length.
 *
 * A table of the ways out of each state tells whether a text can still be finished. So the mask
 * never leads into a dead end, though the automaton may have some. */
#include "text/grammar/rule.h"

enum status rule_create(struct grammar_builder *builder, enum rule_kind kind,
                        struct grammar_rule **out)
{
    struct grammar_work *work = &builder->work;
    TRY(work_spend(work, 16));
    TRY(WORK_NEW(work, arena, *out, 1));
    **out =
        (struct grammar_rule){.kind = kind, .number = builder->rule_count, .height = UNREACHABLE};
    return WORK_APPEND(work, arena, builder->rules, builder->rule_count, *out);
}

enum status value_add_rule(struct grammar_builder *builder, struct grammar_value *value,
                           const struct grammar_rule *rule)
{
    TRY(work_spend(&builder->work, 1));
    return WORK_APPEND(&builder->work, arena, value->rules, value->count, rule);
}

/* One more than the least that `row` has for the state's successors. */
static uint32_t way_through(struct grammar_work *work, const struct dfa_state *state,
                            const uint32_t *row)
{
    uint32_t least = NO_LIMIT;
    for (uint32_t i = 0; i < state->edge_count; i++)
        least = MIN(least, row[state->edges[i].target]);
    work->steps += 1 + state->edge_count / 4;
    return least == NO_LIMIT ? NO_LIMIT : least + 1;
}

/* States are numbered breadth first, so a few sweeps from the last to the first are enough. */
static enum status find_shortest_ways(struct grammar_work *work, const struct dfa *dfa,
                                      uint32_t *row)
{
    for (uint32_t i = 0; i < dfa->count; i++)
        row[i] = dfa->states[i].accepts ? 0 : NO_LIMIT;

    for (bool has_changed = true; has_changed;) {
        TRY(work_spend(work, 1));
        has_changed = false;
        for (uint32_t i = dfa->count; i-- > 0;) {
            uint32_t way = way_through(work, &dfa->states[i], row);
            has_changed |= way < row[i];
            row[i] = MIN(row[i], way);
        }
    }
    return ST_OK;
}

static enum status find_ways_out(struct grammar_work *work, struct text_rule *rule)
{
    const struct dfa *dfa = rule->dfa;
    uint64_t cell_count = ((uint64_t)rule->length.least + 1) * dfa->count;
    if (cell_count > MAX_COMPILE_BYTES / sizeof(uint32_t))
        return work_refuse(work);

    uint32_t *row;
    TRY(WORK_NEW(work, arena, row, cell_count));
    TRY(find_shortest_ways(work, dfa, row));
    rule->ways_out = row;
    for (uint32_t i = 0; i < dfa->count; i++)
        if (row[i] != NO_LIMIT)
            rule->longest_way_out = MAX(rule->longest_way_out, row[i]);

    for (uint32_t k = 0; k < rule->length.least; k++, row += dfa->count) {
        TRY(work_spend(work, 1));
        for (uint32_t i = 0; i < dfa->count; i++)
            row[dfa->count + i] = way_through(work, &dfa->states[i], row);
    }
    return ST_OK;
}

static bool is_same_text(const void *entry, const void *key)
{
    const struct grammar_rule *a = entry, *b = key;
    return a->kind == b->kind && a->text.dfa == b->text.dfa &&
           a->text.length.least == b->text.length.least &&
           a->text.length.most == b->text.length.most;
}

enum status rule_for_text(struct grammar_builder *builder, enum rule_kind kind,
                          const struct dfa *dfa, struct count_range length,
                          const struct grammar_rule **out)
{
    struct grammar_rule wanted = {.kind = kind, .text = {.dfa = dfa, .length = length}};
    const uint64_t identity[] = {(uintptr_t)dfa, length.least, length.most};
    uint64_t hash = hash_bytes(0, identity, sizeof identity);
    *out = table_find(&builder->known_texts, hash, is_same_text, &wanted);
    if (*out)
        return ST_OK;

    struct grammar_rule *rule;
    TRY(rule_create(builder, kind, &rule));
    rule->text = wanted.text;
    TRY(find_ways_out(&builder->work, &rule->text));
    rule->height = text_is_viable(&rule->text, 0, 0) ? 0 : UNREACHABLE;

    *out = rule;
    return table_add(&builder->known_texts, &builder->work.arena, hash, rule)
               ? ST_OK
               : fail_no_memory(builder->work.err);
}

enum status rule_for_word(struct grammar_builder *builder, enum rule_kind kind, struct text word,
                          const struct grammar_rule **out)
{
    const struct dfa *dfa;
    TRY(dfa_from_words(&builder->work, (struct word_list){&word, 1}, &dfa));
    return rule_for_text(builder, kind, dfa, ANY_LENGTH, out);
}
