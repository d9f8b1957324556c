/* profiler.c: the table of products, and the thread that settles them.
 *
 * The lock is held only to look something up or to note it, never while the GPU or a file is used.
 * The thread does all the rest, reading the cache included. */
#include "kernels/gpu/profiler.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/table.h"
#include "base/thread.h"
#include "kernels/gpu/stopwatch.h"

#define MAX_CANDIDATES 8

/* How long a device must have been idle before anything is timed on it. */
#define QUIET_NS (20L * NS_PER_MS)

/* A later candidate must save more than timings scatter. */
#define WINNING_RATIO 0.98F

struct profiled_matmul {
    struct tuning_entry tuned;
    enum verdict verdict;
};

struct profiler {
    struct gpu_device *gpu;
    pthread_t thread;
    atomic_bool is_stopping;
    atomic_uint_fast64_t round;

    pthread_mutex_t lock; /* guards these */
    pthread_cond_t changed;
    struct arena arena;
    struct table by_key;
    struct profiled_matmul entries[MAX_TUNING_ENTRIES]; /* in the order that they were met */
    size_t count;

    /* The thread's own. */
    size_t visited;        /* so many entries have been settled */
    uint64_t quiet_bursts; /* the device's count of bursts when it was last found quiet */
    char path[PATH_MAX];
    uint64_t identity;
    struct tuning_cache file;
};

/* The table */

static bool has_key(const void *entry, const void *key)
{
    return memcmp(&((const struct profiled_matmul *)entry)->tuned.key, key,
                  sizeof(struct matmul_key)) == 0;
}

/* With the lock held. A new entry is pending. NULL if there is no room. */
static struct profiled_matmul *find_or_add(struct profiler *profiler, const struct matmul_key *key)
{
    uint64_t hash = hash_bytes(0, key, sizeof *key);
    struct profiled_matmul *entry = table_find(&profiler->by_key, hash, has_key, key);
    if (entry || profiler->count == MAX_TUNING_ENTRIES)
        return entry;

    entry = &profiler->entries[profiler->count];
    *entry = (struct profiled_matmul){.tuned.key = *key, .verdict = VERDICT_PENDING};
    if (!table_add(&profiler->by_key, &profiler->arena, hash, entry))
        return NULL;

    profiler->count++;
    pthread_cond_signal(&profiler->changed);
    return entry;
}

enum verdict profiler_ask(struct profiler *profiler, const struct gemm *gemm,
                          struct blas_algorithm *best)
{
    struct matmul_key key;
    if (!profiler || !matmul_key_of(&key, gemm))
        return VERDICT_NONE;

    pthread_mutex_lock(&profiler->lock);
    const struct profiled_matmul *entry = find_or_add(profiler, &key);
    enum verdict verdict = entry ? entry->verdict : VERDICT_NONE;
    if (verdict == VERDICT_FOUND)
        *best = entry->tuned.best;
    pthread_mutex_unlock(&profiler->lock);
    return verdict;
}

static void settle(struct profiler *profiler, const struct tuning_entry *tuned,
                   enum verdict verdict)
{
    pthread_mutex_lock(&profiler->lock);
    struct profiled_matmul *entry = find_or_add(profiler, &tuned->key);
    if (entry && entry->verdict == VERDICT_PENDING)
        *entry = (struct profiled_matmul){*tuned, verdict};
    pthread_mutex_unlock(&profiler->lock);
}

uint64_t profiler_round(struct profiler *profiler)
{
    return profiler ? atomic_load(&profiler->round) : 0;
}

/* The cache */

/* A build is told by the size and the date of this module's file. */
static uint64_t find_identity(const struct gpu_device *gpu)
{
    int driver = 0;
    GPU(DriverGetVersion)(&driver);

    Dl_info module;
    struct stat file = {0};
    if (dladdr(gpu_back_end, &module))
        stat(module.dli_fname, &file);

    uint64_t facts[] = {(uint64_t)driver, blas_version(), (uint64_t)file.st_size,
                        (uint64_t)file.st_mtime};
    uint64_t hash = hash_bytes(0, gpu->base.description, strlen(gpu->base.description));
    return hash_bytes(hash, facts, sizeof facts);
}

static void load(struct profiler *profiler)
{
    struct gpu_device *gpu = profiler->gpu;
    struct error err;
    enum status status =
        tuning_cache_read(&profiler->file, profiler->path, profiler->identity, &err);
    if (status != ST_OK) {
        gpu->log(status == ST_NOT_FOUND ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING,
                 "%s: the profiler starts afresh: %s", gpu->base.name, err.text);
        return;
    }

    for (size_t i = 0; i < profiler->file.count; i++)
        settle(profiler, &profiler->file.at[i], VERDICT_FOUND);
    gpu->log(LOG_LEVEL_DEBUG, "%s: the profiler read %zu findings", gpu->base.name,
             profiler->file.count);
}

static void save(struct profiler *profiler)
{
    struct gpu_device *gpu = profiler->gpu;
    struct tuning_cache *file = &profiler->file;
    struct error err;

    /* Another GPU of this kind may have written its own meanwhile. */
    if (tuning_cache_read(file, profiler->path, profiler->identity, &err) == ST_OK)
        for (size_t i = 0; i < file->count; i++)
            settle(profiler, &file->at[i], VERDICT_FOUND);

    pthread_mutex_lock(&profiler->lock);
    size_t count = profiler->count;
    pthread_mutex_unlock(&profiler->lock);

    /* Only this thread changes an entry once it is counted. */
    file->count = 0;
    for (size_t i = 0; i < count; i++)
        if (profiler->entries[i].verdict == VERDICT_FOUND)
            file->at[file->count++] = profiler->entries[i].tuned;

    if (tuning_cache_write(file, profiler->path, profiler->identity, &err) != ST_OK)
        gpu->log(LOG_LEVEL_WARNING, "%s: the profiler's findings are not kept: %s", gpu->base.name,
                 err.text);
}

/* Timing */

/* No stream has had work since the device was last found quiet. */
static bool is_still_quiet(struct profiler *profiler)
{
    return atomic_load(&profiler->gpu->bursts_begun) == profiler->quiet_bursts &&
           atomic_load(&profiler->gpu->bursts_ended) == profiler->quiet_bursts;
}

/* False once the profiler is to stop. */
static bool await_quiet(struct profiler *profiler)
{
    while (!atomic_load(&profiler->is_stopping) && !is_still_quiet(profiler)) {
        profiler->quiet_bursts = atomic_load(&profiler->gpu->bursts_ended);
        nanosleep(&(struct timespec){.tv_nsec = QUIET_NS}, NULL);
    }
    return !atomic_load(&profiler->is_stopping);
}

/* A timing that overlapped other work is taken again. Infinite if the candidate does not run. */
static float time_undisturbed(struct profiler *profiler, struct stopwatch *watch,
                              const struct blas_algorithm *candidate)
{
    struct error err;
    float ms;
    while (await_quiet(profiler) && stopwatch_time(watch, candidate, &ms, &err) == ST_OK)
        if (is_still_quiet(profiler))
            return ms;
    return INFINITY;
}

static enum verdict find_best(struct profiler *profiler, struct stopwatch *watch,
                              struct tuning_entry *tuned)
{
    struct error err;
    struct blas_algorithm candidates[MAX_CANDIDATES];
    size_t count = MAX_CANDIDATES;
    if (!await_quiet(profiler) ||
        stopwatch_prepare(watch, &tuned->key, candidates, &count, &err) != ST_OK)
        return VERDICT_NONE;

    float best_ms = INFINITY;
    for (size_t i = 0; i < count; i++) {
        float ms = time_undisturbed(profiler, watch, &candidates[i]);
        if (ms < best_ms * WINNING_RATIO) {
            best_ms = ms;
            tuned->best = candidates[i];
        }

        /* Without the favourite's time, a slower one would win, and be kept for good. */
        if (!isfinite(best_ms))
            break;
    }
    return isfinite(best_ms) && !atomic_load(&profiler->is_stopping) ? VERDICT_FOUND : VERDICT_NONE;
}

/* The thread */

/* The entry that has been pending longest. With `waits`, NULL only once the profiler is to stop. */
static const struct profiled_matmul *next_pending(struct profiler *profiler, bool waits)
{
    const struct profiled_matmul *entry = NULL;
    pthread_mutex_lock(&profiler->lock);
    while (!entry && !atomic_load(&profiler->is_stopping)) {
        if (profiler->visited == profiler->count) {
            if (!waits)
                break;
            pthread_cond_wait(&profiler->changed, &profiler->lock);
        } else if (profiler->entries[profiler->visited].verdict == VERDICT_PENDING) {
            entry = &profiler->entries[profiler->visited];
        } else {
            profiler->visited++;
        }
    }
    pthread_mutex_unlock(&profiler->lock);
    return entry;
}

static void run_round(struct profiler *profiler, struct stopwatch *watch)
{
    struct gpu_device *gpu = profiler->gpu;
    size_t found = 0;
    for (const struct profiled_matmul *entry; (entry = next_pending(profiler, false));) {
        struct tuning_entry tuned = entry->tuned;
        enum verdict verdict = find_best(profiler, watch, &tuned);
        settle(profiler, &tuned, verdict);
        found += verdict == VERDICT_FOUND;
    }

    /* Freeing memory waits for all of a device's streams. */
    await_quiet(profiler);
    stopwatch_rest(watch);

    if (found > 0) {
        atomic_fetch_add(&profiler->round, 1);
        save(profiler);
    }
    gpu->log(LOG_LEVEL_DEBUG, "%s: the profiler timed %zu products", gpu->base.name, found);
}

static void *profiler_main(void *argument)
{
    struct profiler *profiler = argument;
    profiler->identity = find_identity(profiler->gpu);
    load(profiler);
    atomic_fetch_add(&profiler->round, 1);

    struct stopwatch watch = {.device = &profiler->gpu->base};
    while (next_pending(profiler, true))
        run_round(profiler, &watch);
    stopwatch_fini(&watch);
    return NULL;
}

static void profiler_free(struct profiler *profiler)
{
    pthread_cond_destroy(&profiler->changed);
    pthread_mutex_destroy(&profiler->lock);
    arena_fini(&profiler->arena);
    free(profiler);
}

static enum status profiler_start(struct profiler *profiler, const char *cache_folder,
                                  struct error *err)
{
    /* One file for each kind of GPU, so that a new driver's or build's replaces the old. */
    const char *gpu = profiler->gpu->base.description;
    int length = snprintf(profiler->path, sizeof profiler->path, "%s/products-%016" PRIx64,
                          cache_folder, hash_bytes(0, gpu, strlen(gpu)));
    if ((size_t)length >= sizeof profiler->path)
        return fail(err, ST_INVALID, "the name of the cache's folder is too long");
    return thread_start(&profiler->thread, "profiler", profiler_main, profiler, err);
}

struct profiler *profiler_create(struct gpu_device *gpu, const char *cache_folder)
{
    struct error err = {"out of memory"};
    struct profiler *profiler = calloc(1, sizeof *profiler);
    if (profiler) {
        profiler->gpu = gpu;
        pthread_mutex_init(&profiler->lock, NULL);
        pthread_cond_init(&profiler->changed, NULL);
        if (profiler_start(profiler, cache_folder, &err) == ST_OK)
            return profiler;
        profiler_free(profiler);
    }

    gpu->log(LOG_LEVEL_WARNING, "%s has no profiler: %s", gpu->base.name, err.text);
    return NULL;
}

void profiler_destroy(struct profiler *profiler)
{
    if (!profiler)
        return;

    pthread_mutex_lock(&profiler->lock);
    atomic_store(&profiler->is_stopping, true);
    pthread_cond_signal(&profiler->changed);
    pthread_mutex_unlock(&profiler->lock);

    pthread_join(profiler->thread, NULL);
    profiler_free(profiler);
}
