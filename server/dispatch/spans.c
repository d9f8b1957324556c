#include "server/dispatch/spans.h"

#include <stdio.h>

#include "base/macros.h"
#include "models/generation/output.h"

void spans_note_stage(struct binding *binding, const char *name, uint64_t start_ns)
{
    struct request_trace *trace = CONTAINER_OF(binding, struct inference, binding)->request_trace;
    traced_span_close(request_trace_open(trace, name, true, start_ns));
}

struct batch_log *spans_empty_log(const struct inference *inference)
{
    struct batch_log *log = inference->job.batch_log;
    return log ? memset(log, 0, sizeof *log) : ARENA_NEW(inference->arena, struct batch_log, 1);
}

void spans_note_job(const struct inference *inference)
{
    request_trace_add_job(spans_trace_of(inference), inference->served->name,
                          inference->job.submitted_ns, inference->job.batch_log);
}

void spans_note_piece(const struct inference *inference)
{
    if (inference->request_trace->first_piece_ns == 0)
        inference->request_trace->first_piece_ns = clock_now_ns();
}

void spans_note_end(const struct inference *inference)
{
    struct request_trace *trace = inference->request_trace;
    trace->outcome = inference->is_cancelled ? ST_CANCELLED : inference->job.status;
    if (!inference->served)
        return;

    snprintf(trace->model, sizeof trace->model, "%s", inference->served->name);
    snprintf(trace->version, sizeof trace->version, "%s", inference->served->version_text);
    trace->input_tokens = inference->binding.usage.input_tokens;

    const struct generation *generation = inference->binding.generation;
    if (generation) {
        trace->cached_tokens = generation->cached_tokens;
        trace->output_tokens = generation->output_tokens;
    }
}
