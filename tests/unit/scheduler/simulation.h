/* simulation.h: the scheduler's policy on a CPU of two streams, with a clock of its own.
 *
 * No thread runs and nothing is computed: a batch takes the time that its cost says, and asks
 * whether to give way as often as a real one does. So minutes of load take milliseconds, and a seed
 * always gives the same run. Each test has a process, and so the one simulation, to itself. */
#pragma once

#include "base/clock.h"
#include "scheduler/state.h"

#define MS(count) ((uint64_t)(count)*NS_PER_MS)
#define SECONDS(count) ((uint64_t)(count)*NS_PER_SECOND)

#define SIMULATED_STREAMS 2
#define SIMULATED_MODELS 3

/* What one stream takes for a token of any model. A batch is full at 512. */
#define TOKEN_NS 250000

/* How long a batch goes between two chances to give way. */
#define CLAIM_NS MS(20)

struct request {
    uint64_t arrival_ns;
    int model;
    int64_t texts, tokens; /* of each text */
    uint64_t priority, patience_ns;

    /* The outcome. */
    struct job job;
    struct task task;
    bool was_admitted;
    int endings;
    uint64_t ended_ns;
};

/* What a stream takes for all of it. */
uint64_t request_work_ns(const struct request *request);

/* Runs the requests, which are in order of arrival, until all have ended. Returns when that was.
 *
 * It checks throughout that no stream idles while a job waits, and that each accepted job ends
 * exactly once, with all of its items computed unless it was late. */
uint64_t simulate(struct request *requests, size_t count, uint64_t max_queue_ns);
