/* stops.c: Knuth, Morris and Pratt's search, for each stop string. */
#include "models/generation/reply/stops.h"

#include "base/macros.h"
#include "base/utf8.h"

static uint16_t advance(const struct stop_string *stop, uint16_t matched, char byte)
{
    while (matched > 0 && stop->text.bytes[matched] != byte)
        matched = stop->borders[matched];
    return (uint16_t)(matched + (stop->text.bytes[matched] == byte));
}

enum status stop_strings_init(struct stop_strings *stops, const struct text *texts, size_t count,
                              struct arena *arena, struct error *err)
{
    if (count > MAX_STOP_STRINGS)
        return fail(err, ST_INVALID, "stop has %zu strings, but the limit is %d", count,
                    MAX_STOP_STRINGS);

    *stops = (struct stop_strings){.items = ARENA_NEW(arena, struct stop_string, count)};
    if (!stops->items)
        return arena_fail(arena, err);

    for (size_t i = 0; i < count; i++) {
        struct text text = texts[i];
        if (text.length == 0)
            continue;
        if (text.length > MAX_STOP_BYTES)
            return fail(err, ST_INVALID, "stop[%zu] has %zu bytes, but the limit is %d", i,
                        text.length, MAX_STOP_BYTES);
        if (utf8_valid_length(text.bytes, text.length) < text.length)
            return fail(err, ST_INVALID, "stop[%zu] is not valid UTF-8", i);

        stops->longest_bytes = MAX(stops->longest_bytes, text.length);
        struct stop_string *stop = &stops->items[stops->count++];
        *stop = (struct stop_string){text, ARENA_NEW(arena, uint16_t, text.length + 1)};
        if (!stop->borders)
            return arena_fail(arena, err);
        for (size_t at = 1; at < text.length; at++)
            stop->borders[at + 1] = advance(stop, stop->borders[at], text.bytes[at]);
    }
    return ST_OK;
}

bool stop_strings_mention(const struct stop_strings *stops, struct text text)
{
    for (size_t i = 0; i < stops->count && text.length > 0; i++)
        if (memmem(stops->items[i].text.bytes, stops->items[i].text.length, text.bytes,
                   text.length))
            return true;
    return false;
}

size_t stop_search_add(struct stop_search *search, const struct stop_strings *stops, char byte)
{
    struct text begun = {0}, found = {0};
    for (size_t i = 0; i < stops->count; i++) {
        const struct stop_string *stop = &stops->items[i];
        uint16_t matched = search->matched[i] = advance(stop, search->matched[i], byte);

        struct text *longest = matched == stop->text.length ? &found : &begun;
        if (matched > longest->length)
            *longest = (struct text){stop->text.bytes, matched};
    }

    size_t held_before = search->held.length;
    search->has_found = found.length > 0;
    search->held = search->has_found ? found : begun;
    return held_before + 1 - search->held.length;
}
