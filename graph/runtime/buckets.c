#include "graph/runtime/buckets.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "base/macros.h"

/* Past this part of a full batch, kernels take longer to run than to launch, and filler rows would
 * cost more than a recording saves. An estimate, not a measurement. */
#define RECORDED_SHARE 4

/* So many misses apart, at most, a bucket is recorded anew. */
#define LONGEST_PAUSE 256

static const struct replay_ops *replay_of(const struct buckets *buckets)
{
    return buckets->stream->device->ops->replay;
}

static void drop_recording(struct buckets *buckets, struct bucket *bucket)
{
    if (bucket->recording)
        replay_of(buckets)->destroy(buckets->stream, bucket->recording);
    bucket->recording = NULL;
}

void buckets_fini(struct buckets *buckets)
{
    for (size_t i = 0; i < buckets->count; i++)
        drop_recording(buckets, &buckets->at[i]);
}

/* Choosing */

static struct bucket *find_or_add(struct buckets *buckets, const struct plan *plan, int64_t tokens)
{
    struct bucket *oldest = buckets->at;
    for (struct bucket *each = buckets->at; each < buckets->at + buckets->count; each++) {
        if (each->capacities[0] == tokens && each->plan == plan &&
            each->plan_loaded_ns == plan->loaded_ns)
            return each;
        oldest = each->last_use < oldest->last_use ? each : oldest;
    }

    struct bucket *bucket = buckets->count < MAX_BUCKETS ? &buckets->at[buckets->count++] : oldest;
    drop_recording(buckets, bucket);
    *bucket = (struct bucket){.plan = plan,
                              .plan_loaded_ns = plan->loaded_ns,
                              .capacities = {tokens},
                              .wanted = {tokens}};
    return bucket;
}

/* Whether it is time to record: at the second miss, the fourth, the eighth and so on. */
static bool count_miss(struct bucket *bucket)
{
    uint64_t misses = ++bucket->misses;
    return misses >= 2 && ((misses & (misses - 1)) == 0 || misses % LONGEST_PAUSE == 0);
}

static int64_t power_of_two_from(int64_t value)
{
    return value <= 1 ? 1 : INT64_C(1) << MIN(64 - __builtin_clzll((uint64_t)value - 1), 62);
}

struct bucket *buckets_choose(struct buckets *buckets, const struct batch *batch)
{
    const struct plan *plan = batch->plan;
    int64_t tokens = plan->bucket_dim_count > 0 ? batch_total(batch, plan->bucket_dims[0]) : 0;
    if (tokens == 0 || tokens > plan->device->batch_tokens / RECORDED_SHARE)
        return NULL;

    struct bucket *bucket = find_or_add(buckets, plan, row_bucket(tokens));
    bucket->last_use = ++buckets->uses;

    bool fits = bucket->recording != NULL;
    for (int i = 1; i < plan->bucket_dim_count; i++) {
        int64_t total = batch_total(batch, plan->bucket_dims[i]);
        bucket->wanted[i] = MAX(bucket->wanted[i], power_of_two_from(total));
        fits &= total <= bucket->capacities[i];
    }

    bucket->is_due = !fits && count_miss(bucket);
    if (bucket->is_due &&
        memcmp(bucket->capacities, bucket->wanted, sizeof bucket->capacities) != 0) {
        drop_recording(buckets, bucket);
        memcpy(bucket->capacities, bucket->wanted, sizeof bucket->capacities);
    }
    return fits || bucket->is_due ? bucket : NULL;
}

/* Recording and replaying */

static enum status run_or_abandon(struct buckets *buckets, struct batch *batch,
                                  run_device_steps *run, bool is_recording, struct error *err)
{
    enum status status = run(batch, is_recording, err);
    if (status != ST_OK)
        replay_of(buckets)->abandon(buckets->stream);
    return status;
}

static enum status record(struct buckets *buckets, struct bucket *bucket, struct batch *batch,
                          run_device_steps *run, struct error *err)
{
    struct recording *recording;
    TRY(replay_of(buckets)->record_begin(buckets->stream, bucket->recording, err));
    TRY(run_or_abandon(buckets, batch, run, true, err));
    TRY(replay_of(buckets)->record_end(buckets->stream, &recording, err));

    drop_recording(buckets, bucket);
    bucket->recording = recording;
    return ST_OK;
}

static enum status replay(struct buckets *buckets, const struct bucket *bucket, struct batch *batch,
                          run_device_steps *run, struct error *err)
{
    TRY(replay_of(buckets)->replay_begin(buckets->stream, bucket->recording, err));
    TRY(run_or_abandon(buckets, batch, run, false, err));
    return replay_of(buckets)->replay_end(buckets->stream, err);
}

/* Through no fault of the bucket's, so it is recorded again at its next miss. */
static void expire(struct buckets *buckets, struct bucket *bucket)
{
    if (bucket->recording)
        bucket->misses = 1;
    drop_recording(buckets, bucket);
}

bool buckets_replay(struct buckets *buckets, struct bucket *bucket, struct batch *batch,
                    run_device_steps *run)
{
    if (buckets->memory_moves != batch->memory->moves)
        for (size_t i = 0; i < buckets->count; i++)
            expire(buckets, &buckets->at[i]);
    buckets->memory_moves = batch->memory->moves;

    struct error err;
    if (bucket->recording) {
        enum status status = replay(buckets, bucket, batch, run, &err);
        if (status == ST_OK)
            return true;
        if (status == ST_EXPIRED)
            expire(buckets, bucket);
    }
    if (!bucket->is_due && !count_miss(bucket))
        return false;

    const char *device = buckets->stream->device->name;
    if (record(buckets, bucket, batch, run, &err) != ST_OK ||
        replay(buckets, bucket, batch, run, &err) != ST_OK) {
        log_debug("%s: launching %" PRId64 " rows directly: %s", device, bucket->capacities[0],
                  err.text);
        return false;
    }
    log_debug("%s: recorded a graph for %" PRId64 " rows", device, bucket->capacities[0]);
    return true;
}
