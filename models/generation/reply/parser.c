/* parser.c: tokens become bytes, bytes become valid UTF-8, stop strings cut that short, and the
 * splitter sorts the rest. */
#include "models/generation/reply/parser.h"

#include "base/utf8.h"
#include "models/generation/reply/constraint.h"
#include "models/generation/reply/splitter.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

/* Neither UTF-8 nor a marker has this byte. */
#define NO_BYTE '\xFF'

struct reply_parser {
    struct reply_rules *rules;
    struct generated_choice *choice;
    size_t reasoning_tokens;
    bool drops_space; /* the reply is a text of its own, and has not begun */

    char partial[UTF8_MAX_BYTES]; /* the start of a character */
    size_t partial_length;
    struct stop_search search;
    char *held; /* what the splitter gets for each byte that the search holds, or NO_BYTE */
    struct reply_splitter splitter;
    struct reply_constraint constraint;
};

enum status reply_parser_create(struct reply_rules *rules, struct generated_choice *choice,
                                struct reply_parser **out, struct error *err)
{
    const struct decoder_parts *parts = rules->syntax->parts;
    struct reply_parser *parser = ARENA_NEW(rules->arena, struct reply_parser, 1);
    if (!parser || !(parser->held = ARENA_NEW(rules->arena, char, rules->stops.longest_bytes + 1)))
        return arena_fail(rules->arena, err);

    parser->rules = rules;
    parser->choice = choice;
    parser->drops_space =
        parts->encoder.program && detokenizer_drops_first_space(parts->detokenizer);
    parser->splitter = splitter_make(rules, choice);
    parser->constraint = constraint_make(rules);
    *out = parser;
    return ST_OK;
}

enum status reply_parser_mask(struct reply_parser *parser, const uint64_t **out, struct error *err)
{
    return constraint_mask(&parser->constraint, out, err);
}

static enum status release_held(struct reply_parser *parser, size_t count, struct error *err)
{
    for (size_t i = 0; i < count; i++)
        if (parser->held[i] != NO_BYTE)
            TRY(splitter_add(&parser->splitter, (struct text){&parser->held[i], 1}, err));
    return ST_OK;
}

/* A stop string must not cut short what a grammar is to keep valid. */
static const struct stop_strings *active_stops(const struct reply_parser *parser)
{
    static const struct stop_strings none;
    return parser->constraint.phase == CONSTRAINT_FREE ? &parser->rules->stops : &none;
}

/* Stop strings see `spelled`, and the splitter gets `decoded`, which is no longer. */
static enum status add_spelled(struct reply_parser *parser, struct text spelled,
                               struct text decoded, struct error *err)
{
    struct generated_choice *choice = parser->choice;
    struct stop_search *search = &parser->search;
    for (size_t i = 0; i < spelled.length && choice->finish == FINISH_NOT_YET; i++) {
        parser->held[search->held.length] = (char)(i < decoded.length ? decoded.bytes[i] : NO_BYTE);
        size_t released = stop_search_add(search, active_stops(parser), spelled.bytes[i]);
        TRY(release_held(parser, released, err));
        memmove(parser->held, parser->held + released, search->held.length);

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

static enum status add_decoded(struct reply_parser *parser, struct text text, struct error *err)
{
    return add_spelled(parser, text, text, err);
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

/* Its marker's byte, or else nothing. */
static struct text decode_special(const struct reply_rules *rules, int32_t id)
{
    size_t role_count = rules->tool_count > 0 ? MARKER_COUNT
                        : rules->is_chat      ? MARKER_CALL_OPEN
                                              : 0;
    for (size_t role = 0; role < role_count; role++)
        if (rules->syntax->markers[role].id == id)
            return rules->syntax->markers[role].decoded;
    return text_of("");
}

/* Stop strings see its spelling only if one has all of it, so that ">" does not stop at any. */
static enum status add_special(struct reply_parser *parser, int32_t id, struct text spelling,
                               struct error *err)
{
    struct text decoded = decode_special(parser->rules, id);
    struct text spelled = stop_strings_mention(active_stops(parser), spelling) ? spelling : decoded;
    if (spelled.length == 0)
        return ST_OK;

    TRY(replace_partial(parser, err));
    return add_spelled(parser, spelled, decoded, err);
}

static enum status add_token(struct reply_parser *parser, int32_t id, struct error *err)
{
    const struct detokenizer *detokenizer = parser->rules->syntax->parts->detokenizer;
    struct text text = detokenizer_bytes(detokenizer, id);
    if (detokenizer_is_special(detokenizer, id))
        return add_special(parser, id, text, err);

    bool skips = parser->drops_space && text.length > 0 && *text.bytes == ' ';
    parser->drops_space &= text.length == 0;
    for (size_t i = skips; i < text.length; i++)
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

    TRY(release_held(parser, parser->search.held.length, err));
    TRY(splitter_finish(&parser->splitter, err));
    bool ends_with_calls = reason == FINISH_END_TOKEN && parser->splitter.call_count > 0;
    choice->finish = ends_with_calls ? FINISH_TOOL_CALLS : reason;
    return ST_OK;
}

size_t reply_parser_reasoning_tokens(const struct reply_parser *parser)
{
    return parser->reasoning_tokens;
}
