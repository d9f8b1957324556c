#include "models/loading/witness.h"

#include <errno.h>
#include <time.h>
#include <xxhash.h>

/* Where the library has this header, its functions use the CPU's widest vectors. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

#include "base/macros.h"

/* File systems keep times in ticks of up to this long, and a write sets them only as it begins. So
 * a file that has changed this recently can go on changing while its times stay as they are. */
#define SETTLING_S 2

struct hashed_range {
    struct hashed_range *next;
    uint64_t offset, hash;
    size_t size_bytes;
};

struct opening {
    struct opening *next;
    const char *path;
    bool was_missing, was_settled;
    struct stat facts;
    struct hashed_range *pieces;
};

static bool has_opened(const struct witness *witness, const struct stat *facts)
{
    for (const struct opening *opening = witness->openings; opening; opening = opening->next)
        if (opening->facts.st_ino == facts->st_ino && opening->facts.st_dev == facts->st_dev)
            return true;
    return false;
}

static enum status on_open(struct file_observer *observer, const char *path,
                           const struct stat *facts, void **note, struct error *err)
{
    struct witness *witness = CONTAINER_OF(observer, struct witness, observer);
    struct opening *opening = ARENA_NEW(&witness->arena, struct opening, 1);
    if (!opening || !(opening->path = arena_strdup(&witness->arena, path)))
        return fail_no_memory(err);

    opening->was_missing = !facts;
    if (facts) {
        witness->file_bytes += has_opened(witness, facts) ? 0 : (uint64_t)facts->st_size;
        opening->facts = *facts;
        opening->was_settled = time(NULL) > facts->st_ctim.tv_sec + SETTLING_S;
    }
    opening->next = witness->openings;
    *note = witness->openings = opening;
    return ST_OK;
}

static enum status on_read(struct file_observer *observer, void *note, uint64_t offset,
                           const void *bytes, size_t size_bytes, struct error *err)
{
    struct witness *witness = CONTAINER_OF(observer, struct witness, observer);
    struct opening *opening = note;
    struct hashed_range *piece = ARENA_NEW(&witness->arena, struct hashed_range, 1);
    if (!piece)
        return fail_no_memory(err);

    *piece =
        (struct hashed_range){opening->pieces, offset, XXH3_64bits(bytes, size_bytes), size_bytes};
    opening->pieces = piece;
    witness_mix(witness, piece->hash);

    struct load_monitor *monitor = witness->monitor;
    witness->read_bytes += size_bytes;
    return monitor ? monitor->on_read(monitor, witness->read_bytes, witness->file_bytes, err)
                   : ST_OK;
}

void witness_init(struct witness *witness, struct load_monitor *monitor)
{
    *witness = (struct witness){.observer = {on_open, on_read}, .monitor = monitor};
    file_observe(&witness->observer);
}

void witness_fini(struct witness *witness)
{
    file_observe(NULL);
    arena_fini(&witness->arena);
}

void witness_mix(struct witness *witness, uint64_t value)
{
    witness->fingerprint = XXH3_64bits_withSeed(&value, sizeof value, witness->fingerprint);
}

static enum status refuse(const struct opening *opening, const char *event, struct error *err)
{
    return fail(err, ST_INVALID,
                "%s changed while the model was loading: it was %s. Load the model again once all "
                "its files are in place",
                opening->path, event);
}

static enum status compare_pieces(const struct opening *opening, const struct file *file,
                                  void *buffer, struct error *err)
{
    for (const struct hashed_range *piece = opening->pieces; piece; piece = piece->next) {
        TRY(file_read(file, piece->offset, buffer, piece->size_bytes, err));
        if (XXH3_64bits(buffer, piece->size_bytes) != piece->hash)
            return refuse(opening, "overwritten", err);
    }
    return ST_OK;
}

static enum status read_again(const struct opening *opening, void *buffer, struct error *err)
{
    struct file file;
    TRY(file_open(&file, opening->path, err));

    enum status status = compare_pieces(opening, &file, buffer, err);
    file_close(&file);
    return status;
}

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static enum status verify_opening(const struct opening *opening, void *buffer, struct error *err)
{
    const struct stat *then = &opening->facts;
    struct stat now;
    bool exists = stat(opening->path, &now) == 0;
    if (opening->was_missing)
        return exists ? refuse(opening, "created", err) : ST_OK;
    if (!exists)
        return refuse(opening, errno == ENOENT ? "removed" : "put out of reach", err);

    if (now.st_dev != then->st_dev || now.st_ino != then->st_ino)
        return refuse(opening, "replaced", err);
    if (now.st_size != then->st_size || !is_same_time(now.st_mtim, then->st_mtim))
        return refuse(opening, "overwritten", err);

    /* A chmod or a link sets the time of change, and so does a copy that puts the time of
     * modification back. Only the bytes tell them apart. */
    bool is_untouched = opening->was_settled && is_same_time(now.st_ctim, then->st_ctim);
    return is_untouched ? ST_OK : read_again(opening, buffer, err);
}

enum status witness_verify(struct witness *witness, struct error *err)
{
    file_observe(NULL);
    void *buffer = arena_alloc(&witness->arena, FILE_PIECE_BYTES);
    if (!buffer)
        return fail_no_memory(err);

    for (const struct opening *opening = witness->openings; opening; opening = opening->next)
        TRY(verify_opening(opening, buffer, err));
    return ST_OK;
}
