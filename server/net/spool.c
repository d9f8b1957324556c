#include "server/net/spool.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/file.h"
#include "base/macros.h"

/* Enough to keep a disk busy between two turns of the loop. */
#define BEHIND_BYTES MIB

struct reel {
    struct arena arena;
    struct buffer bytes;
};

struct spool {
    uv_loop_t *loop;
    const char *folder;
    void (*on_progress)(void *context);
    void *context;

    struct arena owner; /* holds nothing: the reels' arenas are its children */
    struct reel reels[2];
    struct reel *filling;
    bool is_busy, is_destroyed;

    /* While it is busy, these are the writing thread's. */
    uv_work_t work;
    struct reel *emptying;
    int descriptor;
    enum status status;
    struct error error;
};

static struct spool *of_work(uv_work_t *work)
{
    return CONTAINER_OF(work, struct spool, work);
}

static void reel_clear(struct reel *reel)
{
    arena_fini(&reel->arena);
    reel->bytes = (struct buffer){.arena = &reel->arena};
}

struct spool *spool_create(uv_loop_t *loop, struct quota *quota, const char *folder)
{
    struct spool *spool = malloc(sizeof *spool);
    if (!spool)
        return NULL;

    *spool = (struct spool){.loop = loop,
                            .folder = folder,
                            .owner.quota = quota,
                            .filling = &spool->reels[0],
                            .emptying = &spool->reels[1],
                            .descriptor = -1};
    for (size_t i = 0; i < COUNT_OF(spool->reels); i++) {
        spool->reels[i].arena = arena_child(&spool->owner);
        reel_clear(&spool->reels[i]);
    }
    return spool;
}

/* Ending. Closing the file frees its blocks, which takes time. */

static void close_file(uv_work_t *work)
{
    if (of_work(work)->descriptor >= 0)
        close(of_work(work)->descriptor);
}

static void after_closing(uv_work_t *work, int result)
{
    (void)result;
    free(of_work(work));
}

void spool_destroy(struct spool *spool)
{
    if (!spool)
        return;

    spool->is_destroyed = true;
    reel_clear(spool->filling);
    if (!spool->is_busy)
        (void)uv_queue_work(spool->loop, &spool->work, close_file, after_closing);
}

/* Writing */

static enum status write_reel(struct spool *spool, struct error *err)
{
    if (spool->descriptor < 0)
        TRY(file_create_unnamed(spool->folder, &spool->descriptor, err));

    for (const struct buffer_piece *piece = spool->emptying->bytes.first; piece;
         piece = piece->next) {
        int cause = file_write(spool->descriptor, piece->bytes, piece->size_bytes);
        if (cause)
            return file_fail_writing(spool->folder ? spool->folder : "a temporary file", cause,
                                     err);
    }
    return ST_OK;
}

static void write_off_loop(uv_work_t *work)
{
    struct spool *spool = of_work(work);
    spool->status = write_reel(spool, &spool->error);
}

static void start_writing(struct spool *spool);

static void after_writing(uv_work_t *work, int result)
{
    (void)result;
    struct spool *spool = of_work(work);
    spool->is_busy = false;
    reel_clear(spool->emptying);
    if (spool->is_destroyed) {
        spool_destroy(spool);
        return;
    }

    if (spool->status == ST_OK && spool->filling->bytes.size_bytes > 0)
        start_writing(spool);
    if (spool->on_progress)
        spool->on_progress(spool->context);
}

static void start_writing(struct spool *spool)
{
    struct reel *full = spool->filling;
    spool->filling = spool->emptying;
    spool->emptying = full;
    spool->is_busy = true;
    (void)uv_queue_work(spool->loop, &spool->work, write_off_loop, after_writing);
}

static enum status report(const struct spool *spool, struct error *err)
{
    if (spool->is_busy || spool->status == ST_OK)
        return ST_OK;
    *err = spool->error;
    return spool->status;
}

enum status spool_append(struct spool *spool, const char *bytes, size_t size_bytes,
                         struct error *err)
{
    TRY(report(spool, err));
    buffer_append(&spool->filling->bytes, bytes, size_bytes);
    TRY(buffer_status(&spool->filling->bytes, err));

    if (!spool->is_busy)
        start_writing(spool);
    return ST_OK;
}

void spool_watch(struct spool *spool, void (*on_progress)(void *context), void *context)
{
    spool->on_progress = on_progress;
    spool->context = context;
}

bool spool_is_behind(const struct spool *spool)
{
    /* Under a small quota, both reels must fit, though each grows by doubling. */
    size_t behind_bytes = MIN(BEHIND_BYTES, spool->owner.quota->limit_bytes / 16);
    return spool->is_busy && spool->filling->bytes.size_bytes >= behind_bytes;
}

bool spool_is_idle(const struct spool *spool)
{
    return !spool->is_busy;
}

enum status spool_file(const struct spool *spool, int *descriptor, struct error *err)
{
    TRY(report(spool, err));
    *descriptor = spool->descriptor;
    return *descriptor >= 0 ? ST_OK : fail(err, ST_INVALID, "the body is empty");
}
