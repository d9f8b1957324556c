#include "models/generation/output_cursor.h"

bool output_cursor_next(struct output_cursor *cursor, const struct generated_choice *choice,
                        struct segment_delta *out)
{
    if (cursor->segment + 1 < choice->segment_count &&
        cursor->segment_bytes == choice->segments[cursor->segment].text.length) {
        cursor->segment++;
        cursor->segment_bytes = 0;
    }
    if (choice->segment_count == 0)
        return false;

    const struct reply_segment *segment = &choice->segments[cursor->segment];
    size_t sent_bytes = cursor->segment_bytes;
    struct text rest = {segment->text.bytes + sent_bytes, segment->text.length - sent_bytes};
    *out = (struct segment_delta){segment, cursor->segment, rest, .is_first = sent_bytes == 0};
    cursor->segment_bytes = segment->text.length;
    return rest.length > 0;
}

/* Like output_cursor_next(), but for the echo and then those kinds. */
static bool next_part(struct output_cursor *cursor, const struct generated_choice *choice,
                      unsigned kinds, struct text *out)
{
    *out = choice->echo;
    bool is_at_echo = !cursor->is_past_echo && choice->echo.length > 0;
    cursor->is_past_echo |= is_at_echo;
    if (is_at_echo)
        return true;

    for (struct segment_delta delta; output_cursor_next(cursor, choice, &delta);) {
        *out = delta.text;
        if (kinds & SEGMENTS_OF(delta.segment->kind))
            return true;
    }
    return false;
}

struct text output_cursor_take(struct output_cursor *cursor, const struct generated_choice *choice,
                               unsigned kinds, struct arena *arena)
{
    struct output_cursor start = *cursor;
    struct text last = {"", 0};
    size_t length = 0;
    for (struct text part; next_part(cursor, choice, kinds, &part); last = part)
        length += part.length;
    if (length == last.length)
        return last;

    char *joined = arena_alloc(arena, length), *end = joined;
    for (struct text part; joined && next_part(&start, choice, kinds, &part);)
        end = mempcpy(end, part.bytes, part.length);
    return (struct text){joined, joined ? length : 0};
}
