/* statistics.h: what the scheduler counts. Its lock guards these, and callers get copies. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/histogram.h"

/* Totals since the queue was made, and `pending` and `running`. */
struct queue_stats {
    uint64_t successes, failures, cancellations; /* accepted jobs, by outcome */
    uint64_t items;                              /* of the jobs that succeeded */
    uint64_t pending;                            /* jobs that have not started, now */
    uint64_t running;                            /* jobs that have, and have not ended */
    struct histogram queue_ns;    /* from submission to start, of the jobs that succeeded */
    struct histogram compute_ns;  /* from start to end, likewise */
    struct histogram batch_items; /* of each batch that has started */
};

#define TALLIED_BATCH_SIZES 256

/* Entry i is for the batches of i + 1 items. The last also has all that are larger. */
struct batch_tally {
    struct {
        uint64_t count, compute_ns;
    } sizes[TALLIED_BATCH_SIZES];
};

#define LOGGED_BATCHES 16

struct batch_record {
    uint64_t start_ns, end_ns;
    int64_t items, own_items; /* of all jobs, and of one */
    uint32_t stream;
    char device[16];
};

/* The batches that one job was in. Its size does not grow with the job's rounds. */
struct batch_log {
    uint64_t count, busy_ns;
    uint64_t start_ns, end_ns; /* of them all */
    struct batch_record first[LOGGED_BATCHES];
};

void batch_log_add(struct batch_log *log, const struct batch_record *record);

/* How busy one stream is. */
struct meter {
    uint64_t busy_ns; /* in all */
    double load;      /* the share of the last few seconds, from 0 to 1 */
    uint64_t updated_ns;
    bool is_busy;
};

/* Accounts for the time since the last update, and says what the stream does from now on. */
void meter_update(struct meter *meter, uint64_t now_ns, bool is_busy);

struct device_stats {
    int streams, busy_streams;
    uint64_t batches;
    uint64_t busy_ns;             /* summed over its streams */
    double load;                  /* the mean of its streams' */
    int64_t peak_workspace_bytes; /* of each stream's largest batch, summed */
};

/* How fast a device gets through one model's work. A zeroed pace has measured nothing. */
struct pace {
    double cost, ns; /* of recent batches; the older, the less they weigh */
};

void pace_update(struct pace *pace, double cost, double ns);
double pace_ns_per_cost(const struct pace *pace);
