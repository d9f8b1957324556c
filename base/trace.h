/* trace.h: records spans of time while someone is watching, and otherwise costs one load.
 *
 * Threads: any thread may add spans. One watcher at a time starts and stops the recording. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum span_kind {
    SPAN_REQUEST,
    SPAN_QUEUE, /* the part of a request before its first batch */
    SPAN_BATCH,
    SPAN_STEP,
};

struct span {
    enum span_kind kind;
    uint32_t track; /* spans of one track nest: a stream's number, or a request's */
    uint64_t start_ns, end_ns;
    char name[48], detail[56]; /* perhaps cut short, even within a character */
};

struct trace {
    atomic_bool is_on;
    pthread_mutex_t lock; /* guards the rest */
    struct span *spans;
    size_t capacity;
    size_t count; /* also of those that did not fit */
};

#define TRACE_INITIALIZER                 \
    {                                     \
        .lock = PTHREAD_MUTEX_INITIALIZER \
    }

/* Records into the caller's array. Returns false if a recording is under way. */
bool trace_start(struct trace *trace, struct span *spans, size_t capacity);

/* Returns how many spans there were, which may be more than the capacity. */
size_t trace_stop(struct trace *trace);

/* Accepts NULL. */
static inline bool trace_is_on(const struct trace *trace)
{
    return trace && atomic_load_explicit(&trace->is_on, memory_order_relaxed);
}

/* Copies the texts into the span, and records it. */
void trace_add(struct trace *trace, struct span span, const char *name, const char *detail);
