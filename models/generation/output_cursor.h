/* output_cursor.h: how much of a growing choice has been sent. A whole reply is what lies ahead of
 * a zeroed cursor, so streamed and whole replies are worded by the same code. */
#pragma once

#include "models/generation/output.h"

struct output_cursor {
    bool is_past_echo;
    size_t segment, segment_bytes; /* the last one that it has entered, and how far */
};

/* The part of one segment that a cursor has just passed. */
struct segment_delta {
    const struct reply_segment *segment;
    size_t index;
    struct text text; /* not empty */
    bool is_first;    /* of its segment, which means that the one before is complete */
};

/* Moves to the end of the next segment that has more. False if none has. */
bool output_cursor_next(struct output_cursor *cursor, const struct generated_choice *choice,
                        struct segment_delta *out);

#define SEGMENTS_OF(kind) (1U << (kind))

/* Moves to the end, and gives what it has passed of the echo and of those kinds of segments. The
 * arena is used only if that has several parts. `bytes` is NULL if memory runs out. */
struct text output_cursor_take(struct output_cursor *cursor, const struct generated_choice *choice,
                               unsigned kinds, struct arena *arena);
