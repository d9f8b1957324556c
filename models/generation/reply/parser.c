/* parser.c: tokens become bytes, bytes become valid UTF-8, stop strings cut that short, and the
 * splitter sorts the rest. */
#include "models/generation/reply/parser.h"

#include "base/utf8.h"
#include "models/generation/reply/constraint.h"
#include "models/generation/reply/splitter.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

struct reply_parser {
    struct reply_rules *rules;
    struct generated_choice *choice;
    size_t reasoning_tokens;

    char partial[UTF8_MAX_BYTES]; /* the start of a character */
    size_t partial_length;
    struct stop_search search;
    struct reply_splitter splitter;
    struct reply_constraint constraint;
};

enum status reply_parser_create(struct reply_rules *rules, struct generated_choice *choice,
                                struct reply_parser **out, struct error *err)
{
    struct reply_parser *parser = ARENA_NEW(rules->arena, struct reply_parser, 1);
    if (!parser)
        return arena_fail(rules->arena, err);

    parser->rules = rules;
    parser->choice = choice;
    parser->splitter = splitter_make(rules, choice);
    parser->constraint = constraint_make(rules);
    *out = parser;
    return ST_OK;
}

enum status reply_parser_mask(struct reply_parser *parser, const uint64_t **out, struct error *err)
{
    return constraint_mask(&parser->constraint, out, err);
}

static enum status add_decoded(struct reply_parser *parser, struct text text, struct error *err)
{
    struct generated_choice *choice = parser->choice;
    struct stop_search *search = &parser->search;
    for (size_t i = 0; i < text.length && choice->finish == FINISH_NOT_YET; i++) {
        struct text released = stop_search_add(search, &parser->rules->stops, text.bytes[i]);
        TRY(splitter_add(&parser->splitter, released, err));
        if (search->held.length == 0)
            TRY(splitter_add(&parser->splitter, (struct text){&text.bytes[i], 1}, err));

        if (parser->splitter.phase == SPLIT_DONE) {
            choice->finish = FINISH_TOOL_CALLS;
        } else if (search->has_found) {
            TRY(splitter_finish(&parser->splitter, err));
            choice->finish = FINISH_STOP_STRING;
            choice->stop_string = search->held;
        }
    }
    return ST_OK;
}

static enum status replace_partial(struct reply_parser *parser, struct error *err)
{
    if (parser->partial_length == 0)
        return ST_OK;
    parser->partial_length = 0;
    return add_decoded(parser, text_of(REPLACEMENT_CHARACTER), err);
}

/* Whether the byte leaves the partial character the start of a valid one. */
static bool continues_partial(const struct reply_parser *parser, char byte)
{
    char padded[] = "\x80\x80\x80\x80";
    memcpy(padded, parser->partial, parser->partial_length);
    padded[parser->partial_length] = byte;
    return utf8_valid_width(padded, padded + UTF8_MAX_BYTES) > 0;
}

/* As in Python, one U+FFFD stands for the longest start of a character, or else for one byte. */
static enum status add_byte(struct reply_parser *parser, char byte, struct error *err)
{
    if (parser->partial_length > 0 && !continues_partial(parser, byte))
        TRY(replace_partial(parser, err));

    bool is_lead = utf8_is_ascii(byte) || ((uint8_t)byte >= 0xC2 && (uint8_t)byte <= 0xF4);
    parser->partial[parser->partial_length++] = byte;
    if (parser->partial_length == 1 && !is_lead)
        return replace_partial(parser, err);
    if (parser->partial_length < utf8_width(parser->partial[0]))
        return ST_OK;

    struct text character = {parser->partial, parser->partial_length};
    parser->partial_length = 0;
    return add_decoded(parser, character, err);
}

static enum status add_special(struct reply_parser *parser, int32_t id, struct error *err)
{
    const struct reply_rules *rules = parser->rules;
    size_t role_count = rules->tool_count > 0 ? MARKER_COUNT
                        : rules->is_chat      ? MARKER_CALL_OPEN
                                              : 0;
    for (size_t role = 0; role < role_count; role++) {
        if (rules->syntax->markers[role].id == id) {
            TRY(replace_partial(parser, err));
            return add_decoded(parser, rules->syntax->markers[role].decoded, err);
        }
    }
    return ST_OK;
}

static enum status add_token(struct reply_parser *parser, int32_t id, struct error *err)
{
    const struct detokenizer *detokenizer = parser->rules->syntax->parts->detokenizer;
    if (detokenizer_is_special(detokenizer, id))
        return add_special(parser, id, err);

    struct text text = detokenizer_bytes(detokenizer, id);
    for (size_t i = 0; i < text.length; i++)
        TRY(add_byte(parser, text.bytes[i], err));
    return ST_OK;
}

enum status reply_parser_add(struct reply_parser *parser, int32_t id, struct error *err)
{
    /* An end token that is ignored adds nothing to a whole value. */
    const struct reply_syntax *syntax = parser->rules->syntax;
    if (vocabulary_ends_at(&syntax->vocabulary, id) && constraint_is_whole(&parser->constraint))
        return ST_OK;

    enum split_phase before = parser->splitter.phase;
    TRY(add_token(parser, id, err));
    enum split_phase after = parser->splitter.phase;
    parser->reasoning_tokens += before == SPLIT_REASONING || after == SPLIT_REASONING;

    bool opens_call = id == syntax->markers[MARKER_CALL_OPEN].id && after == SPLIT_CALL &&
                      !parser->splitter.call.has_begun;
    TRY(constraint_add(&parser->constraint, id, opens_call, err));
    if (syntax->vocabulary.end_count == 0 && constraint_is_whole(&parser->constraint))
        return reply_parser_finish(parser, FINISH_END_TOKEN, err);
    return ST_OK;
}

enum status reply_parser_finish(struct reply_parser *parser, enum finish_reason reason,
                                struct error *err)
{
    struct generated_choice *choice = parser->choice;
    TRY(replace_partial(parser, err));
    if (choice->finish != FINISH_NOT_YET)
        return ST_OK;

    TRY(splitter_add(&parser->splitter, parser->search.held, err));
    TRY(splitter_finish(&parser->splitter, err));
    bool ends_with_calls = reason == FINISH_END_TOKEN && parser->splitter.call_count > 0;
    choice->finish = ends_with_calls ? FINISH_TOOL_CALLS : reason;
    return ST_OK;
}

size_t reply_parser_reasoning_tokens(const struct reply_parser *parser)
{
    return parser->reasoning_tokens;
}
