/* level.c: a pushdown automaton for JSON, whose levels filter their candidates.
 *
 * Opening a value gathers the rules that the parent's candidates offer for it. Closing it marks
 * those that it satisfied, and the parent keeps the candidates that offered one. */
#include "text/grammar/level.h"

/* A gap is a space, or a line break and its indentation. None comes before a comma or a colon,
 * where a model that is denied what it wants would fill it. */
#define BLANKS_PER_DEPTH 4

static void *take_room(struct level_pool *pool, size_t size_bytes)
{
    pool->next += size_bytes;
    return pool->next - size_bytes;
}

/* A copy with no candidates yet. They must be added before anything else is made. */
static struct grammar_match *begin_level(struct level_pool *pool, const struct grammar_match *like)
{
    struct grammar_match *level = take_room(pool, sizeof *level);
    *level = *like;
    level->candidates = (const struct rule_candidate *)(level + 1);
    level->candidate_count = 0;
    pool->steps += like->candidate_count;
    return level;
}

static void add_candidate(struct level_pool *pool, struct grammar_match *level,
                          struct rule_candidate candidate)
{
    *(struct rule_candidate *)take_room(pool, sizeof candidate) = candidate;
    level->candidate_count++;
}

static const struct rule_candidate *end_of(const struct grammar_match *level)
{
    return level->candidates + level->candidate_count;
}

static const struct grammar_match *if_alive(const struct grammar_match *level)
{
    return level->candidate_count > 0 ? level : NULL;
}

static struct grammar_match *begin_phase(struct level_pool *pool, const struct grammar_match *level,
                                         enum container_phase phase)
{
    struct grammar_match *next = begin_level(pool, level);
    next->container.phase = phase;
    next->container.blanks = 0;
    next->container.has_line_break = false;
    return next;
}

static bool is_marked(const struct level_pool *pool, const struct grammar_rule *rule)
{
    return pool->stamps[rule->number] == pool->stamp;
}

static bool has_marked(struct level_pool *pool, const struct grammar_value *value)
{
    for (size_t i = 0; i < value->count; i++, pool->steps++)
        if (is_marked(pool, value->rules[i]))
            return true;
    return false;
}

static bool fits(const struct grammar_match *level, const struct grammar_value *value)
{
    return level->depth + value->height <= MAX_NESTING;
}

/* Arrays */

/* The value of the next item, if the array may have one. */
static const struct grammar_value *next_item(const struct grammar_match *level,
                                             const struct rule_candidate *candidate)
{
    const struct array_rule *rule = &candidate->rule->array;
    const struct grammar_value *item = array_item(rule, level->count);
    return level->count < rule->count.most && fits(level, item) ? item : NULL;
}

/* Objects. Members come in their order, so the next is among those up to a required one. */

static const struct member_rule *first_open_member(const struct rule_candidate *candidate)
{
    const struct object_rule *rule = &candidate->rule->object;
    return &rule->members[MIN(candidate->state, rule->count)];
}

static const struct member_rule *last_open_member(const struct rule_candidate *candidate)
{
    return &candidate->rule->object.members[first_open_member(candidate)->next_required];
}

static const struct grammar_value *current_value(const struct rule_candidate *candidate)
{
    return candidate->rule->object.members[candidate->state - 1].value;
}

static bool has_open_member(struct level_pool *pool, const struct grammar_match *level,
                            const struct rule_candidate *candidate)
{
    const struct member_rule *member = first_open_member(candidate);
    for (; member <= last_open_member(candidate); member++, pool->steps++)
        if (fits(level, member->value))
            return true;
    return false;
}

static bool is_new_key(struct level_pool *pool, const struct grammar_match *level,
                       const struct object_rule *rule, uint64_t hash)
{
    for (uint32_t i = 0; i < rule->count; i++, pool->steps++)
        if (rule->members[i].hash == hash)
            return false;
    for (const struct used_key *key = level->container.keys; key; key = key->next)
        if (key->hash == hash)
            return false;
    return true;
}

static const struct grammar_match *end_key(struct level_pool *pool,
                                           const struct grammar_match *level, uint64_t hash)
{
    struct grammar_match *next = begin_phase(pool, level, AFTER_KEY);
    bool is_unnamed = false;
    for (const struct rule_candidate *one = level->candidates; one < end_of(level); one++) {
        const struct object_rule *rule = &one->rule->object;
        const struct member_rule *member = first_open_member(one);
        for (; member <= last_open_member(one); member++, pool->steps++) {
            if (!is_marked(pool, member->key) || !fits(level, member->value) ||
                (!member->name && !is_new_key(pool, level, rule, hash)))
                continue;
            uint32_t state = (uint32_t)(member - rule->members) + 1;
            add_candidate(pool, next, (struct rule_candidate){one->rule, state});
            is_unnamed |= !member->name;
            break;
        }
    }

    if (is_unnamed) {
        struct used_key *key = take_room(pool, sizeof *key);
        *key = (struct used_key){hash, level->container.keys};
        next->container.keys = key;
    }
    return if_alive(next);
}

/* Opening a value */

static struct grammar_match *begin_child(struct level_pool *pool,
                                         const struct grammar_match *parent, enum rule_kind kind)
{
    struct grammar_match child = {.parent = parent, .kind = kind, .depth = parent->depth};
    if (kind == RULE_ARRAY || kind == RULE_OBJECT) {
        child.depth++;
        child.container = (struct container_progress){.phase = AFTER_OPENING};
    } else {
        child.text = (struct text_progress){.hash = EMPTY_KEY_HASH};
    }
    pool->stamp++;
    return begin_level(pool, &child);
}

static void offer_rule(struct level_pool *pool, struct grammar_match *child,
                       const struct grammar_rule *rule)
{
    pool->steps++;
    if (rule->kind != child->kind || child->parent->depth + rule->height > MAX_NESTING ||
        is_marked(pool, rule))
        return;
    pool->stamps[rule->number] = pool->stamp;
    add_candidate(pool, child, (struct rule_candidate){rule, 0});
}

static void offer(struct level_pool *pool, struct grammar_match *child,
                  const struct grammar_value *value)
{
    for (size_t i = 0; value && i < value->count; i++)
        offer_rule(pool, child, value->rules[i]);
}

static const struct grammar_match *open_key(struct level_pool *pool,
                                            const struct grammar_match *level)
{
    struct grammar_match *child = begin_child(pool, level, RULE_STRING);
    for (const struct rule_candidate *one = level->candidates; one < end_of(level); one++) {
        const struct member_rule *member = first_open_member(one);
        for (; member <= last_open_member(one); member++, pool->steps++)
            if (fits(level, member->value))
                offer_rule(pool, child, member->key);
    }
    return if_alive(child);
}

static const struct grammar_match *step_text(struct level_pool *pool,
                                             const struct grammar_match *level, uint8_t byte);

static const struct grammar_match *open_value(struct level_pool *pool,
                                              const struct grammar_match *level, uint8_t byte)
{
    enum rule_kind kind = byte == '"'   ? RULE_STRING
                          : byte == '[' ? RULE_ARRAY
                          : byte == '{' ? RULE_OBJECT
                                        : RULE_ATOM;
    struct grammar_match *child = begin_child(pool, level, kind);
    if (level->kind == RULE_SCRIPT)
        offer(pool, child, level->place->value);
    for (const struct rule_candidate *one = level->candidates; one < end_of(level); one++)
        offer(pool, child, level->kind == RULE_ARRAY ? next_item(level, one) : current_value(one));
    return kind == RULE_ATOM ? if_alive(step_text(pool, child, byte)) : if_alive(child);
}

/* The script */

static const struct grammar_match *arrive(struct level_pool *pool,
                                          const struct grammar_place *place)
{
    const struct grammar_match *level =
        begin_level(pool, &(struct grammar_match){.kind = RULE_SCRIPT, .place = place});
    if (!place->bare)
        return level;

    struct grammar_match *child = begin_child(pool, level, RULE_BARE);
    offer(pool, child, place->bare);
    return child;
}

static const struct grammar_match *follow_edge(struct level_pool *pool,
                                               const struct grammar_place *place, int64_t symbol)
{
    for (const struct script_edge *edge = place->edges; edge; edge = edge->next)
        if (edge->symbol == symbol)
            return arrive(pool, edge->target);
    return NULL;
}

/* Closing a value */

static bool may_close(const struct grammar_match *level, const struct rule_candidate *candidate)
{
    const struct grammar_rule *rule = candidate->rule;
    if (level->kind == RULE_ARRAY)
        return level->count >= rule->array.count.least;
    if (level->kind == RULE_OBJECT)
        return first_open_member(candidate)->next_required == rule->object.count;
    return text_may_end(&rule->text, candidate->state, level->count);
}

static const struct grammar_match *close_value(struct level_pool *pool,
                                               const struct grammar_match *child)
{
    bool is_whole = false;
    pool->stamp++;
    pool->steps += child->candidate_count;
    for (const struct rule_candidate *one = child->candidates; one < end_of(child); one++) {
        if (may_close(child, one)) {
            pool->stamps[one->rule->number] = pool->stamp;
            is_whole = true;
        }
    }
    if (!is_whole)
        return NULL;

    const struct grammar_match *level = child->parent;
    if (level->kind == RULE_SCRIPT)
        return arrive(pool, level->place->after_value);
    if (level->kind == RULE_OBJECT && level->container.phase != AFTER_COLON)
        return end_key(pool, level, child->text.hash);

    struct grammar_match *next = begin_phase(pool, level, AFTER_VALUE);
    next->count++;
    for (const struct rule_candidate *one = level->candidates; one < end_of(level); one++) {
        const struct grammar_value *value =
            level->kind == RULE_ARRAY ? next_item(level, one) : current_value(one);
        if (value && has_marked(pool, value))
            add_candidate(pool, next, *one);
    }
    return next;
}

/* Steps */

/* The result may have no candidates. */
static const struct grammar_match *step_text(struct level_pool *pool,
                                             const struct grammar_match *level, uint8_t byte)
{
    struct grammar_match *next = begin_level(pool, level);
    int32_t character = read_character(&next->text.reader, byte, level->kind == RULE_STRING);
    if (character >= 0) {
        next->count++;
        next->text.hash = key_hash_add(level->text.hash, character & ~NEEDLESS_ESCAPE);
    }

    bool may_end = false;
    for (const struct rule_candidate *one = level->candidates; one < end_of(level); one++) {
        uint32_t state = one->state;
        if (text_takes(&one->rule->text, &state, level->count, next->text.reader, character))
            add_candidate(pool, next, (struct rule_candidate){one->rule, state});
        may_end |= level->kind == RULE_BARE && character == '\n' && may_close(level, one);
    }

    /* The line break may be the text's own, or the one before the closer. */
    if (may_end)
        add_candidate(pool, next, (struct rule_candidate){level->parent->place->closer, 0});
    return next;
}

static const struct grammar_match *step_bare(struct level_pool *pool,
                                             const struct grammar_match *level, uint8_t byte)
{
    const struct grammar_match *next = step_text(pool, level, byte);
    const struct grammar_place *place = level->parent->place;
    for (const struct rule_candidate *one = next->candidates; one < end_of(next); one++)
        if (one->rule == place->closer && may_close(next, one))
            return arrive(pool, place->after_bare);

    bool is_first = level->count == 0 && level->text.reader.phase == BETWEEN_CHARACTERS;
    if (next->candidate_count == 0 && is_first)
        return open_value(pool, level->parent, byte);
    return if_alive(next);
}

static bool any_may_close(struct level_pool *pool, const struct grammar_match *level)
{
    pool->steps += level->candidate_count;
    for (const struct rule_candidate *one = level->candidates; one < end_of(level); one++)
        if (may_close(level, one))
            return true;
    return false;
}

static const struct grammar_match *step_gap(struct level_pool *pool,
                                            const struct grammar_match *level, uint8_t byte)
{
    bool has_line_break = level->container.has_line_break;
    uint32_t most = has_line_break ? BLANKS_PER_DEPTH * (level->depth + 1) : byte == ' ';
    if (byte == '\n' ? has_line_break : level->container.blanks >= most)
        return NULL;

    enum container_phase phase = level->container.phase;
    if (phase == AFTER_KEY || (phase == AFTER_COLON && byte != ' ') ||
        (phase == AFTER_VALUE && !any_may_close(pool, level)))
        return NULL;

    struct grammar_match *next = take_room(pool, sizeof *next);
    *next = *level;
    next->container.has_line_break |= byte == '\n';
    next->container.blanks = byte == '\n' ? 0 : (uint16_t)(level->container.blanks + 1);
    return next;
}

static const struct grammar_match *step_divider(struct level_pool *pool,
                                                const struct grammar_match *level, uint8_t byte)
{
    if (level->container.blanks > 0 || level->container.has_line_break)
        return NULL;

    struct grammar_match *next = begin_phase(pool, level, byte == ':' ? AFTER_COLON : AFTER_COMMA);
    for (const struct rule_candidate *one = level->candidates; one < end_of(level); one++) {
        bool goes_on =
            byte == ':' || (level->kind == RULE_ARRAY ? next_item(level, one) != NULL
                                                      : has_open_member(pool, level, one));
        if (goes_on)
            add_candidate(pool, next, *one);
    }
    return if_alive(next);
}

static const struct grammar_match *step_container(struct level_pool *pool,
                                                  const struct grammar_match *level, uint8_t byte)
{
    enum container_phase phase = level->container.phase;
    if (byte == ' ' || byte == '\n' || byte == '\t')
        return step_gap(pool, level, byte);
    if (byte == (level->kind == RULE_ARRAY ? ']' : '}'))
        return phase == AFTER_OPENING || phase == AFTER_VALUE ? close_value(pool, level) : NULL;
    if (phase == AFTER_KEY || phase == AFTER_VALUE)
        return byte == (phase == AFTER_KEY ? ':' : ',') ? step_divider(pool, level, byte) : NULL;
    if (level->kind == RULE_ARRAY || phase == AFTER_COLON)
        return open_value(pool, level, byte);
    return byte == '"' ? open_key(pool, level) : NULL;
}

static const struct grammar_match *step(struct level_pool *pool, const struct grammar_match *level,
                                        uint8_t byte)
{
    const struct grammar_match *next;
    switch (level->kind) {
    case RULE_STRING:
        if (byte == '"' && level->text.reader.phase == BETWEEN_CHARACTERS)
            return close_value(pool, level);
        return if_alive(step_text(pool, level, byte));
    case RULE_BARE:
        return step_bare(pool, level, byte);
    case RULE_ATOM:
        /* Only the byte after it ends a number. */
        next = step_text(pool, level, byte);
        if (next->candidate_count > 0)
            return next;
        next = close_value(pool, level);
        return next ? step(pool, next, byte) : NULL;
    case RULE_SCRIPT:
        next = follow_edge(pool, level->place, byte);
        return next || !level->place->value ? next : open_value(pool, level, byte);
    default:
        return step_container(pool, level, byte);
    }
}

static bool has_room(struct level_pool *pool)
{
    pool->steps++;
    pool->is_exhausted |= (size_t)(pool->end - pool->next) < pool->step_bytes;
    return !pool->is_exhausted;
}

const struct grammar_match *level_step(struct level_pool *pool, const struct grammar_match *level,
                                       uint8_t byte)
{
    return has_room(pool) ? step(pool, level, byte) : NULL;
}

const struct grammar_match *level_step_special(struct level_pool *pool,
                                               const struct grammar_match *level, int32_t id)
{
    if (level->kind != RULE_SCRIPT || !has_room(pool))
        return NULL;
    return follow_edge(pool, level->place, (int64_t)FIRST_TOKEN_SYMBOL + id);
}

bool level_is_whole(const struct grammar_match *level)
{
    if (level->kind == RULE_SCRIPT)
        return level->place->is_final;
    if (level->kind != RULE_ATOM || level->parent->kind != RULE_SCRIPT)
        return false;

    for (const struct rule_candidate *one = level->candidates; one < end_of(level); one++)
        if (may_close(level, one))
            return level->parent->place->after_value->is_final;
    return false;
}
