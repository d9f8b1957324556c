#include "server/telemetry/tracer.h"

#include <sys/random.h>
#include <xxhash.h>

#include "base/clock.h"

static uint64_t system_random(void)
{
    uint64_t bits;
    return getrandom(&bits, sizeof bits, GRND_NONBLOCK) == sizeof bits ? bits : clock_now_ns();
}

struct tracer tracer_make(struct exporter *exporter)
{
    return (struct tracer){exporter, system_random()};
}

/* With no system call, since each request needs one. */
static uint64_t draw(struct tracer *tracer)
{
    tracer->draws++;
    return XXH3_64bits(&tracer->draws, sizeof tracer->draws);
}

/* By the trace's id, so that services with the same ratio keep the same traces. */
static bool is_sampled(const struct trace_sampling *sampling, const struct trace_context *context)
{
    if (sampling->follows_parent && context->parent_id != 0)
        return context->flags & TRACE_FLAG_SAMPLED;
    return sampling->ratio == 1 || context->trace_low < (uint64_t)(sampling->ratio * 0x1p64);
}

struct request_trace *tracer_begin(struct tracer *tracer, const char *headers, struct arena *arena)
{
    if (!tracer->exporter)
        return NULL;

    const struct trace_sampling *sampling = exporter_sampling(tracer->exporter);
    struct trace_context context;
    if (!sampling->reads_context || !trace_context_read(headers, &context))
        context = (struct trace_context){.trace_low = draw(tracer), .flags = TRACE_FLAG_RANDOM};
    if (!is_sampled(sampling, &context))
        return NULL;

    struct request_trace *trace = arena_alloc(arena, request_trace_bytes(MAX_TRACED_SPANS));
    if (!trace)
        return NULL;

    *trace = (struct request_trace){.context = context, .span_id = draw(tracer) | 1};
    trace->context.flags |= TRACE_FLAG_SAMPLED;
    if (context.parent_id != 0)
        trace_state_read(headers, trace->state);
    else
        trace->context.trace_high = system_random();
    return trace;
}
