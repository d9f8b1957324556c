/* buckets.h: one stream's recordings, one for each plan and row_bucket() of tokens. Private to the
 * runner.
 *
 * A batch that runs as a recording is laid out with the capacities that the recording was made
 * with. The rows past its own are filler: packed steps compute them, from whatever the memory
 * holds, and nothing else looks at them.
 *
 * Recording costs more than launching. So a bucket is recorded only once it has been met twice, and
 * ever more rarely if its recordings keep failing or being outgrown. */
#pragma once

#include "graph/runtime/batch.h"

/* The one that was used longest ago makes way. */
#define MAX_BUCKETS 128

struct bucket {
    const struct plan *plan;
    uint64_t plan_loaded_ns;
    uint64_t last_use;
    uint64_t misses; /* batches that no recording could serve */

    int64_t capacities[MAX_BUCKET_DIMS]; /* the recording's. The first is the bucket's tokens */
    int64_t wanted[MAX_BUCKET_DIMS];     /* enough for every batch so far */
    struct recording *recording;         /* may be NULL */
    bool is_due;                         /* this batch is to be recorded */
};

/* Zeroed but for the stream, it is empty. */
struct buckets {
    struct stream *stream;
    uint64_t uses;
    uint64_t memory_moves; /* those of the workspaces that the recordings know of */
    size_t count;
    struct bucket at[MAX_BUCKETS];
};

void buckets_fini(struct buckets *buckets);

/* For a batch whose pieces are evaluated. NULL if it is to be launched directly; otherwise it must
 * be laid out with the bucket's capacities. */
struct bucket *buckets_choose(struct buckets *buckets, const struct batch *batch);

/* Runs a device's steps: all of them, marking each, or else only the live ones. */
typedef enum status run_device_steps(struct batch *batch, bool is_recording, struct error *err);

/* Enqueues the device's steps as a recording. False if that cannot be done, and nothing was. */
bool buckets_replay(struct buckets *buckets, struct bucket *bucket, struct batch *batch,
                    run_device_steps *run);
