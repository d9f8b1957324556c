/* constraint.c: the masks of a constrained reply, in its reasoning and after it. */
#include "models/generation/reply/constraint.h"

static const struct grammar_match *start_of(const struct reply_grammar *grammar)
{
    return grammar->matcher ? matcher_start(grammar->matcher) : NULL;
}

struct reply_constraint constraint_make(struct reply_rules *rules)
{
    const struct reply_syntax *syntax = rules->syntax;
    bool may_reason = rules->opening == OPENS_EITHER_WAY && syntax->template_reasons &&
                      syntax->markers[MARKER_REASONING_OPEN].id >= 0;
    enum constraint_phase phase = !rules->schema && !rules->requires_call  ? CONSTRAINT_FREE
                                  : rules->opening == OPENS_WITH_REASONING ? CONSTRAINT_REASONING
                                  : may_reason                             ? CONSTRAINT_OPENING
                                                                           : CONSTRAINT_ANSWER;
    return (struct reply_constraint){rules, phase, 0, start_of(&rules->content),
                                     start_of(&rules->calls)};
}

/* Moves `*matched` on through a token of reasoning. Returns what follows the closing marker. */
static struct text pass_reasoning(struct text marker, size_t *matched, struct text text)
{
    size_t at = 0;
    while (at < text.length && *matched < marker.length)
        *matched = marker_advance(marker, *matched, text.bytes[at++]);
    return at < text.length ? (struct text){text.bytes + at, text.length - at} : text_of("");
}

/* Reasoning may be any text, but it cannot end the reply, and no token may reach past its end. */
static void allow_reasoning(const struct reply_syntax *syntax, size_t matched, uint64_t *mask)
{
    const struct reply_marker *marker = &syntax->markers[MARKER_REASONING_CLOSE];
    for (int32_t id = 0; (size_t)id < syntax->vocabulary.count; id++) {
        struct text text = vocabulary_text(&syntax->vocabulary, id);
        size_t after = matched;
        if (text.length > 0 &&
            (marker->is_special ||
             without_trailing_space(pass_reasoning(marker->spelling, &after, text)).length == 0))
            mask_set(mask, id);
    }
    if (marker->is_special)
        mask_set(mask, marker->id);
}

static enum status allow_answer(const struct reply_constraint *constraint, uint64_t *mask,
                                struct error *err)
{
    const struct reply_rules *rules = constraint->rules;
    const struct grammar_vocabulary *vocabulary = &rules->syntax->vocabulary;
    if (constraint->content)
        TRY(matcher_allow(rules->content.matcher, constraint->content, mask, err));
    if (constraint->calls)
        TRY(matcher_allow(rules->calls.matcher, constraint->calls, mask, err));
    if (constraint->phase == CONSTRAINT_OPENING)
        mask_set(mask, rules->syntax->markers[MARKER_REASONING_OPEN].id);

    for (size_t i = 0; i < vocabulary->end_count; i++)
        if ((size_t)vocabulary->end_ids[i] < vocabulary->count && constraint_is_whole(constraint))
            mask_set(mask, vocabulary->end_ids[i]);

    for (size_t i = 0; i < mask_words(vocabulary->count); i++)
        if (mask[i])
            return ST_OK;
    return fail(err, ST_UNSUPPORTED, "the model has no token for what the schema needs next");
}

enum status constraint_mask(const struct reply_constraint *constraint, const uint64_t **out,
                            struct error *err)
{
    struct reply_rules *rules = constraint->rules;
    *out = constraint->phase == CONSTRAINT_FREE ? NULL : rules->mask;
    if (!*out)
        return ST_OK;

    /* Nearly all tokens of reasoning have the same mask, so it is left in place. */
    bool is_usual = constraint->phase == CONSTRAINT_REASONING && constraint->matched == 0;
    uint64_t *mask = is_usual ? rules->reasoning_mask : rules->mask;
    *out = mask;
    if (is_usual && rules->has_reasoning_mask)
        return ST_OK;

    memset(mask, 0, mask_words(rules->syntax->vocabulary.count) * sizeof *mask);
    if (constraint->phase != CONSTRAINT_REASONING)
        return allow_answer(constraint, mask, err);
    allow_reasoning(rules->syntax, constraint->matched, mask);
    rules->has_reasoning_mask |= is_usual;
    return ST_OK;
}

static void add_reasoning(struct reply_constraint *constraint, int32_t id)
{
    const struct reply_syntax *syntax = constraint->rules->syntax;
    const struct reply_marker *marker = &syntax->markers[MARKER_REASONING_CLOSE];
    if (!marker->is_special)
        pass_reasoning(marker->spelling, &constraint->matched,
                       vocabulary_text(&syntax->vocabulary, id));
    if (id == marker->id || constraint->matched == marker->spelling.length)
        constraint->phase = CONSTRAINT_ANSWER;
}

enum status constraint_add(struct reply_constraint *constraint, int32_t id, bool opens_call,
                           struct error *err)
{
    const struct reply_rules *rules = constraint->rules;
    if (constraint->phase == CONSTRAINT_FREE && !(opens_call && rules->has_strict_calls))
        return ST_OK;
    if (constraint->phase == CONSTRAINT_REASONING) {
        add_reasoning(constraint, id);
        return ST_OK;
    }
    if (constraint->phase == CONSTRAINT_OPENING &&
        id == rules->syntax->markers[MARKER_REASONING_OPEN].id) {
        constraint->phase = CONSTRAINT_REASONING;
        return ST_OK;
    }

    constraint->phase = CONSTRAINT_ANSWER;
    if (constraint->content)
        TRY(matcher_advance(rules->content.matcher, &constraint->content, id, err));
    if (constraint->calls)
        TRY(matcher_advance(rules->calls.matcher, &constraint->calls, id, err));
    if (!constraint->content && !constraint->calls)
        return fail(err, ST_INTERNAL, "token %d was sampled, though the mask forbade it", id);
    return ST_OK;
}

bool constraint_is_whole(const struct reply_constraint *constraint)
{
    return constraint->phase == CONSTRAINT_ANSWER &&
           ((constraint->content && match_is_whole(constraint->content)) ||
            (constraint->calls && match_is_whole(constraint->calls)));
}
