#include "base/trace.h"

#include <stdio.h>

bool trace_start(struct trace *trace, struct span *spans, size_t capacity)
{
    pthread_mutex_lock(&trace->lock);
    bool was_on = atomic_exchange(&trace->is_on, true);
    if (!was_on) {
        trace->spans = spans;
        trace->capacity = capacity;
        trace->count = 0;
    }
    pthread_mutex_unlock(&trace->lock);
    return !was_on;
}

size_t trace_stop(struct trace *trace)
{
    pthread_mutex_lock(&trace->lock);
    trace->is_on = false;
    trace->spans = NULL;
    trace->capacity = 0;
    size_t count = trace->count;
    pthread_mutex_unlock(&trace->lock);
    return count;
}

void trace_add(struct trace *trace, struct span span, const char *name, const char *detail)
{
    snprintf(span.name, sizeof span.name, "%s", name);
    snprintf(span.detail, sizeof span.detail, "%s", detail);

    pthread_mutex_lock(&trace->lock);
    if (trace->count < trace->capacity)
        trace->spans[trace->count] = span;
    trace->count++;
    pthread_mutex_unlock(&trace->lock);
}
