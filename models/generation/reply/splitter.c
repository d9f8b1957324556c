/* splitter.c: a small state machine with one function for each phase of a reply. */
#include "models/generation/reply/splitter.h"

#include "base/macros.h"
#include "models/generation/reply/calls.h"

#define FIRST_CAPACITY 64

/* What a call's body starts with, if that is fixed, and the brackets whose closing ends a body that
 * has no closing marker. */
static const struct {
    char first, open, close;
} bodies[] = {
    [CALLS_TAGGED_JSON] = {.first = '{'}, [CALLS_TAGGED_TEXT] = {.first = '<'},
    [CALLS_BARE_JSON] = {'{', '{', '}'},  [CALLS_LISTED] = {'[', '[', ']'},
    [CALLS_NAMED] = {0, '{', '}'},
};

static enum status append(struct arena *arena, struct growing_text *text, char byte,
                          struct error *err)
{
    if (text->length + 1 >= text->capacity) {
        size_t capacity = MAX(2 * text->capacity, FIRST_CAPACITY);
        char *bytes = arena_alloc(arena, capacity);
        if (!bytes)
            return arena_fail(arena, err);
        if (text->length > 0)
            memcpy(bytes, text->bytes, text->length);
        *text = (struct growing_text){bytes, text->length, capacity};
    }
    text->bytes[text->length++] = byte;
    text->bytes[text->length] = '\0';
    return ST_OK;
}

static struct text marker_of(const struct reply_splitter *splitter, enum reply_marker_role role)
{
    return splitter->rules->syntax->markers[role].decoded;
}

static struct text held_text(const struct reply_splitter *splitter, size_t length)
{
    return (struct text){splitter->held.bytes, length};
}

static enum status hold(struct reply_splitter *splitter, char byte, struct error *err)
{
    return append(splitter->rules->arena, &splitter->held, byte, err);
}

static enum status add_segment(struct reply_splitter *splitter, struct reply_segment segment,
                               struct error *err)
{
    struct arena *arena = splitter->rules->arena;
    struct generated_choice *choice = splitter->choice;
    struct reply_segment *segments =
        arena_grow(arena, splitter->segments, choice->segment_count, sizeof segment);
    if (!segments)
        return arena_fail(arena, err);

    segments[choice->segment_count++] = segment;
    choice->segments = splitter->segments = segments;
    return ST_OK;
}

/* A special token that turned out to mark nothing is dropped, as all others are. */
static enum status emit(struct reply_splitter *splitter, struct text text, struct error *err)
{
    enum segment_kind kind =
        splitter->phase == SPLIT_REASONING ? SEGMENT_REASONING : SEGMENT_CONTENT;
    struct growing_text *last = &splitter->last_text;
    for (size_t i = 0; i < text.length; i++) {
        if ((uint8_t)text.bytes[i] >= FIRST_MARKER_BYTE)
            continue;

        size_t count = splitter->choice->segment_count;
        bool is_new = count == 0 || splitter->segments[count - 1].kind != kind;
        if (is_new)
            *last = (struct growing_text){0};
        TRY(append(splitter->rules->arena, last, text.bytes[i], err));

        struct reply_segment segment = {.kind = kind, .text = {last->bytes, last->length}};
        if (is_new)
            TRY(add_segment(splitter, segment, err));
        else
            splitter->segments[count - 1] = segment;
        splitter->has_content |= kind == SEGMENT_CONTENT;
    }
    return ST_OK;
}

static enum status release(struct reply_splitter *splitter, struct error *err)
{
    struct text text = held_text(splitter, splitter->held.length);
    splitter->held.length = splitter->matched = 0;
    return emit(splitter, text, err);
}

/* Drops what is held, which was markup. */
static void enter(struct reply_splitter *splitter, enum split_phase phase)
{
    splitter->phase = phase;
    splitter->held.length = splitter->matched = 0;
    splitter->skips_space = true;
    splitter->has_content = false;
}

/* Passes text on, but for white space and the marker's bytes at its end. */
static enum status await_marker(struct reply_splitter *splitter, struct text marker, char byte,
                                struct error *err)
{
    TRY(hold(splitter, byte, err));
    splitter->matched = marker_advance(marker, splitter->matched, byte);
    return splitter->matched > 0 || is_reply_space(byte) ? ST_OK : release(splitter, err);
}

static enum status take_reasoning(struct reply_splitter *splitter, char byte, struct error *err)
{
    struct text marker = marker_of(splitter, MARKER_REASONING_CLOSE);
    TRY(await_marker(splitter, marker, byte, err));
    if (splitter->matched < marker.length)
        return ST_OK;

    struct text before = held_text(splitter, splitter->held.length - marker.length);
    TRY(emit(splitter, without_trailing_space(before), err));
    enter(splitter, SPLIT_CONTENT);
    return ST_OK;
}

static enum status abandon_call(struct reply_splitter *splitter, struct error *err)
{
    splitter->phase = SPLIT_CONTENT;
    return release(splitter, err);
}

static enum status end_call(struct reply_splitter *splitter, size_t body_end, struct error *err)
{
    const struct reply_rules *rules = splitter->rules;
    size_t body_at = splitter->call.body_at;
    struct call_list calls;
    TRY(calls_parse(rules, (struct text){splitter->held.bytes + body_at, body_end - body_at},
                    &calls, err));
    if (calls.count == 0)
        return abandon_call(splitter, err);

    TRY(emit(splitter, without_trailing_space(held_text(splitter, splitter->call.marker_at)), err));
    for (size_t i = 0; i < (rules->allows_one_call ? 1 : calls.count); i++, splitter->call_count++)
        TRY(add_segment(splitter, calls.items[i], err));
    enter(splitter, rules->allows_one_call ? SPLIT_DONE : SPLIT_CONTENT);
    return ST_OK;
}

/* Follows JSON's strings, or the parameters' texts, inside which nothing ends a call. */
static void follow_quotes(struct call_scan *scan, enum call_style style, struct text held)
{
    char byte = held.bytes[held.length - 1];
    if (style == CALLS_TAGGED_TEXT) {
        const char *tag = scan->is_quoted ? PARAMETER_CLOSE : PARAMETER_OPEN;
        scan->is_quoted ^= has_suffix(held, text_of(tag));
        return;
    }
    scan->is_quoted ^= byte == '"' && !scan->is_escaped;
    scan->is_escaped = scan->is_quoted && byte == '\\' && !scan->is_escaped;
}

static enum status take_content(struct reply_splitter *splitter, char byte, struct error *err);

static enum status take_call(struct reply_splitter *splitter, char byte, struct error *err)
{
    enum call_style style = splitter->rules->syntax->style;
    struct call_scan *scan = &splitter->call;
    if (!scan->has_begun && !is_reply_space(byte)) {
        scan->has_begun = true;
        if (bodies[style].first && byte != bodies[style].first) {
            TRY(abandon_call(splitter, err));
            return take_content(splitter, byte, err);
        }
    }

    TRY(hold(splitter, byte, err));
    struct text held = held_text(splitter, splitter->held.length);
    follow_quotes(scan, style, held);
    if (scan->is_quoted)
        return ST_OK;

    struct text marker = marker_of(splitter, MARKER_CALL_CLOSE);
    if (marker.length > 0)
        return has_suffix(held, marker) ? end_call(splitter, held.length - marker.length, err)
                                        : ST_OK;

    scan->depth += byte == bodies[style].open;
    if (byte == bodies[style].close && (scan->depth == 0 || --scan->depth == 0))
        return end_call(splitter, held.length, err);
    return ST_OK;
}

static void begin_call(struct reply_splitter *splitter)
{
    size_t length = splitter->held.length;
    splitter->phase = SPLIT_CALL;
    splitter->call = (struct call_scan){.marker_at = length - splitter->matched, .body_at = length};
}

static enum status take_content(struct reply_splitter *splitter, char byte, struct error *err)
{
    /* Content that follows a schema is all one value, whatever its strings quote. */
    const struct reply_rules *rules = splitter->rules;
    if (rules->tool_count == 0 || (rules->schema && splitter->has_content))
        return emit(splitter, (struct text){&byte, 1}, err);

    if (rules->syntax->style == CALLS_BARE_JSON && !splitter->has_content && byte == '{') {
        splitter->matched = 0;
        begin_call(splitter);
        return take_call(splitter, byte, err);
    }

    struct text marker = marker_of(splitter, MARKER_CALL_OPEN);
    TRY(await_marker(splitter, marker, byte, err));
    if (splitter->matched == marker.length)
        begin_call(splitter);
    return ST_OK;
}

static enum status take_opening(struct reply_splitter *splitter, char byte, struct error *err)
{
    struct text marker = marker_of(splitter, MARKER_REASONING_OPEN);
    TRY(hold(splitter, byte, err));
    if (splitter->matched == 0 && is_reply_space(byte))
        return ST_OK;

    if (byte == marker.bytes[splitter->matched]) {
        if (++splitter->matched == marker.length)
            enter(splitter, SPLIT_REASONING);
        return ST_OK;
    }

    struct text content = held_text(splitter, splitter->held.length);
    splitter->phase = SPLIT_CONTENT;
    splitter->held = (struct growing_text){0};
    splitter->matched = 0;
    return splitter_add(splitter, content, err);
}

static enum status take(struct reply_splitter *splitter, char byte, struct error *err)
{
    /* Llama puts a semicolon between two calls. */
    bool is_divider = byte == ';' && splitter->call_count > 0 &&
                      splitter->rules->syntax->style == CALLS_BARE_JSON;
    splitter->skips_space &= is_reply_space(byte) || is_divider;
    if (splitter->skips_space)
        return ST_OK;

    switch (splitter->phase) {
    case SPLIT_OPENING:
        return take_opening(splitter, byte, err);
    case SPLIT_REASONING:
        return take_reasoning(splitter, byte, err);
    case SPLIT_CONTENT:
        return take_content(splitter, byte, err);
    case SPLIT_CALL:
        return take_call(splitter, byte, err);
    default:
        return ST_OK;
    }
}

struct reply_splitter splitter_make(const struct reply_rules *rules,
                                    struct generated_choice *choice)
{
    static const enum split_phase phases[] = {
        [OPENS_WITH_CONTENT] = SPLIT_CONTENT,
        [OPENS_EITHER_WAY] = SPLIT_OPENING,
        [OPENS_WITH_REASONING] = SPLIT_REASONING,
    };
    bool follows_marker = rules->is_chat && rules->opening != OPENS_EITHER_WAY;
    return (struct reply_splitter){
        .rules = rules,
        .choice = choice,
        .phase = phases[rules->opening],
        .skips_space = follows_marker && !rules->continues_message,
    };
}

enum status splitter_add(struct reply_splitter *splitter, struct text text, struct error *err)
{
    for (size_t i = 0; i < text.length; i++)
        TRY(take(splitter, text.bytes[i], err));
    return ST_OK;
}

enum status splitter_finish(struct reply_splitter *splitter, struct error *err)
{
    /* A call that lacks only its closing marker counts. */
    if (splitter->phase == SPLIT_CALL)
        return end_call(splitter, splitter->held.length, err);
    return release(splitter, err);
}
