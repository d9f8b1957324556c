#include "server/catalog/budget.h"

#include "base/cgroup.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/memory_guard.h"
#include "models/outline.h"
#include "server/catalog/dependents.h"
#include "server/process/heap.h"

/* Left free for requests, and for what a load takes between two looks. */
#define RESERVE_PARTS 16
#define LEAST_RESERVE_BYTES (16 * MIB)
#define MOST_RESERVE_BYTES (256 * MIB)

/* A look at what is free reads several files, so the next comes once this share of it is spent. */
#define CREDIT_PARTS 4
#define MOST_CREDIT_BYTES (256 * MIB)

#define REPORT_BYTES MIB

/* What a smaller model takes is lost in the noise of the heap. */
#define LEAST_MEASURED_BYTES MIB

static double mib(uint64_t size_bytes)
{
    return (double)size_bytes / MIB;
}

/* Evicting */

/* An ensemble takes no room itself. */
static bool is_evictable(const struct catalog *catalog, const struct entry *entry)
{
    return entry_is_evictable(catalog, entry) && !entry->versions->roster;
}

/* Least for the model that has gone unused the longest. One with requests is in use now. */
static uint64_t last_use_ns(const struct entry *entry)
{
    uint64_t last_ns = 0, in_use = 0;
    for (const struct served_model *served = entry->versions; served; served = served->next) {
        uint64_t request_ns = served->last_request_ns;
        last_ns = MAX(last_ns, MAX(served->loaded_ns, request_ns));
        in_use |= served->references > 1;
    }
    return last_ns | in_use << 63;
}

static struct entry *least_recently_used(const struct catalog *catalog, const struct entry *spared)
{
    struct entry *least = NULL;
    uint64_t least_ns = UINT64_MAX;
    for (struct entry *entry = catalog->entries; entry; entry = entry->next) {
        uint64_t used_ns =
            is_evictable(catalog, entry) && entry != spared ? last_use_ns(entry) : UINT64_MAX;
        if (used_ns < least_ns) {
            least = entry;
            least_ns = used_ns;
        }
    }
    return least;
}

/* Frees that much, or else nothing. */
static bool make_room(struct catalog *catalog, const char *name, bool may_pause, size_t size_bytes)
{
    if (size_bytes == 0)
        return true;

    struct entry *own = entry_find(catalog, name);
    size_t evictable_bytes = 0;
    for (const struct entry *entry = catalog->entries; entry; entry = entry->next)
        if (is_evictable(catalog, entry) && (entry != own || may_pause))
            evictable_bytes += entry->sketch.memory_bytes;
    if (evictable_bytes < size_bytes)
        return false;

    for (size_t freed_bytes = 0; freed_bytes < size_bytes;) {
        struct entry *other = least_recently_used(catalog, own), *victim = other ? other : own;
        log_info("unloading model '%s', to make room for '%s'", victim->name, name);
        freed_bytes += victim->sketch.memory_bytes;
        entry_evict(catalog, victim);
        catalog->eviction_count++;
        if (victim == own)
            entry_set_activity(catalog, own, STATE_LOADING);
    }
    heap_settle();
    return true;
}

/* One attempt */

struct load_attempt {
    struct progress_reporter reporter;
    struct memory_guard guard;

    uint64_t read_bytes, file_bytes, reported_bytes;
    size_t credit_bytes; /* what it may take before it looks again */
    size_t held_bytes;   /* by the process, before it began */

    /* Once it has met a bound. A loader may swallow the failure, so this is what counts. */
    size_t lacking_bytes;
    enum status status;
    struct error reason;
};

static size_t over_budget(const struct serving *serving, uint64_t size_bytes)
{
    uint64_t wanted_bytes = serving->model_bytes + size_bytes;
    bool is_over = serving->budget_bytes > 0 && wanted_bytes > serving->budget_bytes;
    return is_over ? (size_t)(wanted_bytes - serving->budget_bytes) : 0;
}

static enum status refuse_over_budget(const struct serving *serving, uint64_t size_bytes,
                                      struct error *err)
{
    error_set(err, "it needs %.1f MiB, and the budget is %.1f MiB (--memory-budget)",
              mib(size_bytes), mib(serving->budget_bytes));
    if (size_bytes > serving->budget_bytes)
        return ST_TOO_LARGE;
    error_append(err, ", of which loaded models have %.1f MiB", mib(serving->model_bytes));
    return ST_UNAVAILABLE;
}

static void check_budget(struct load_attempt *attempt)
{
    const struct serving *serving = &attempt->reporter.catalog->serving;
    attempt->lacking_bytes = over_budget(serving, attempt->file_bytes);
    if (attempt->lacking_bytes > 0)
        attempt->status = refuse_over_budget(serving, attempt->file_bytes, &attempt->reason);
}

/* Files may hold tensors that go unused, or that are kept narrower. So only half of what is left to
 * read is taken as certain, which still refuses a hopeless load at its start. */
static void check_free_memory(struct load_attempt *attempt, size_t size_bytes)
{
    size_t free_bytes = free_memory_bytes(), usable_bytes = usable_memory_bytes();
    size_t reserve_bytes =
        MIN(MAX(usable_bytes / RESERVE_PARTS, LEAST_RESERVE_BYTES), MOST_RESERVE_BYTES);
    size_t spare_bytes = free_bytes - MIN(free_bytes, reserve_bytes);
    size_t needed_bytes = MAX(size_bytes, (attempt->file_bytes - attempt->read_bytes) / 2);
    if (needed_bytes <= spare_bytes) {
        attempt->credit_bytes = MIN((spare_bytes - size_bytes) / CREDIT_PARTS, MOST_CREDIT_BYTES);
        return;
    }

    attempt->lacking_bytes = needed_bytes - spare_bytes;
    attempt->status =
        fail(&attempt->reason,
             MAX(attempt->file_bytes, size_bytes) > usable_bytes ? ST_TOO_LARGE : ST_UNAVAILABLE,
             "it does not fit in memory: with %.1f MiB of its files' %.1f MiB read, it needs at "
             "least %.1f MiB more, and %.1f MiB can be spared of the %.0f MiB that the machine or "
             "the cgroup allows",
             mib(attempt->read_bytes), mib(attempt->file_bytes), mib(needed_bytes),
             mib(spare_bytes), mib(usable_bytes));
}

static bool spend(struct load_attempt *attempt, size_t size_bytes)
{
    if (attempt->status == ST_OK && size_bytes > attempt->credit_bytes)
        check_free_memory(attempt, size_bytes);
    else
        attempt->credit_bytes -= MIN(size_bytes, attempt->credit_bytes);
    return attempt->status == ST_OK;
}

static bool admits(struct memory_guard *guard, size_t size_bytes)
{
    return spend(CONTAINER_OF(guard, struct load_attempt, guard), size_bytes);
}

/* Memory that was allocated ahead is taken only now, as it is written. */
static enum status on_read(struct load_monitor *monitor, uint64_t read_bytes, uint64_t file_bytes,
                           struct error *err)
{
    struct load_attempt *attempt = CONTAINER_OF(monitor, struct load_attempt, reporter.monitor);
    attempt->read_bytes = MIN(read_bytes, file_bytes);
    attempt->file_bytes = file_bytes;

    uint64_t new_bytes = read_bytes - attempt->reported_bytes;
    if (new_bytes >= REPORT_BYTES && attempt->status == ST_OK) {
        attempt->reported_bytes = read_bytes;
        reporter_update(&attempt->reporter,
                        &(struct load_progress){LOAD_READING, "", attempt->read_bytes, file_bytes});
        check_budget(attempt);
        spend(attempt, (size_t)new_bytes);
    }
    if (attempt->status != ST_OK)
        *err = attempt->reason;
    return attempt->status;
}

static const char *download_prohibition(const struct catalog *catalog,
                                        const struct served_spec *spec)
{
    const char *declared =
        manifest_settings(&catalog->manifest, spec->name)->values[MODEL_KEY_SOURCE];
    bool is_declared = declared && spec->source && strcmp(declared, spec->source) == 0;
    return is_declared || catalog->allows_pull
               ? NULL
               : "the daemon downloads no model for a request without --allow-pull";
}

static enum status try_load(struct load_attempt *attempt, struct catalog *catalog,
                            const struct served_spec *spec, struct served_model **out,
                            struct error *err)
{
    struct load_monitor *monitor = &attempt->reporter.monitor;
    *attempt = (struct load_attempt){
        .guard = {admits}, .credit_bytes = REPORT_BYTES, .held_bytes = heap_measure()};
    reporter_init(&attempt->reporter, catalog, &catalog->load, spec->name, LOAD_READING);
    monitor->hub.prohibition = download_prohibition(catalog, spec);
    monitor->on_read = on_read;

    memory_guard_set(&attempt->guard);
    enum status status = served_load(&catalog->serving, spec, monitor, out, err);
    memory_guard_set(NULL);
    reporter_fini(&attempt->reporter);
    if (attempt->status == ST_OK)
        return status;

    if (status == ST_OK)
        served_retire(*out);
    *err = attempt->reason;
    return attempt->status;
}

/* How much the process has grown, and the weights on GPUs. Requests have come and gone meanwhile,
 * so that is believed only within bounds: a lower precision may pack the weights into a quarter of
 * their size, and tokenizers and plans add up to a quarter. */
static size_t taken_bytes(const struct load_attempt *attempt, struct model *model)
{
    int64_t weight_bytes = model_weight_bytes(model, NULL);
    int64_t likely_bytes = MAX(weight_bytes, (int64_t)attempt->read_bytes);
    if (attempt->read_bytes < LEAST_MEASURED_BYTES)
        return (size_t)likely_bytes;

    int64_t grown_bytes = (int64_t)heap_measure() - (int64_t)attempt->held_bytes;
    const struct device *host = attempt->reporter.catalog->serving.config.devices->host;
    int64_t gpu_bytes = weight_bytes - model_weight_bytes(model, host);
    enum precision precision = model->config.precision;
    bool is_lowered = precision != PRECISION_AUTO && precision != PRECISION_F32;
    int64_t least_bytes = is_lowered ? weight_bytes / 4 : weight_bytes;
    return (size_t)MIN(MAX(grown_bytes + gpu_bytes, least_bytes), likely_bytes + likely_bytes / 4);
}

/* It counts in full, though it has not been touched yet. */
static size_t cache_bytes(struct model *model)
{
    return model_as_generator(model) || model->speech ? model->config.kv_cache_bytes : 0;
}

enum status budget_load(struct catalog *catalog, const struct served_spec *spec, bool may_pause,
                        struct served_model **out, struct error *err)
{
    /* Knowing its size from last time saves a false start. */
    struct serving *serving = &catalog->serving;
    const struct entry *own = entry_find(catalog, spec->name);
    if (own && !own->versions && spec->recipe == &own->recipe)
        make_room(catalog, spec->name, false, over_budget(serving, own->sketch.memory_bytes));

    struct load_attempt attempt;
    struct served_model *served;
    for (enum status status; (status = try_load(&attempt, catalog, spec, &served, err)) != ST_OK;)
        if (attempt.status == ST_OK ||
            !make_room(catalog, spec->name, may_pause, attempt.lacking_bytes))
            return status;

    size_t size_bytes = taken_bytes(&attempt, served->model) + cache_bytes(served->model);
    if (!make_room(catalog, spec->name, may_pause, over_budget(serving, size_bytes))) {
        served_retire(served);
        return refuse_over_budget(serving, size_bytes, err);
    }

    served->memory_bytes = size_bytes;
    served->ledger = &serving->model_bytes;
    serving->model_bytes += size_bytes;
    *out = served;
    return ST_OK;
}
