#include "kernels/gpu/tuning_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/table.h"
#include "kernels/device.h"

/* That of an allocation. An algorithm that was timed at one alignment may fault at a lesser one. */
#define ALIGNMENT_BYTES 256

#define MOST_COLUMNS (1 << 20)

/* Keys */

bool matmul_key_of(struct matmul_key *key, const struct gemm *gemm)
{
    uintptr_t addresses = (uintptr_t)gemm->a.data | (uintptr_t)gemm->b.data |
                          (uintptr_t)gemm->d.data | (uintptr_t)gemm->bias;
    if (gemm->batch != 1 || gemm->b.is_transposed || gemm->d.columns > MOST_COLUMNS ||
        addresses % ALIGNMENT_BYTES != 0)
        return false;

    *key = (struct matmul_key){
        .m = (int32_t)gemm->d.rows,
        .n = (int32_t)row_bucket(gemm->d.columns),
        .k = (int32_t)gemm->b.rows,
        .a_leading = (int32_t)gemm->a.leading,
        .b_leading = (int32_t)gemm->b.leading,
        .d_leading = (int32_t)gemm->d.leading,
        .input_dtype = (uint8_t)gemm->a.dtype,
        .output_dtype = (uint8_t)gemm->d.dtype,
        .activation = (uint8_t)gemm->activation,
        .is_a_transposed = gemm->a.is_transposed,
        .has_bias = gemm->bias != NULL,
        .allows_tf32 = gemm->allows_tf32,
    };
    return true;
}

struct gemm matmul_key_gemm(const struct matmul_key *key)
{
    bool is_transposed = key->is_a_transposed;
    return (struct gemm){
        .a = {.dtype = key->input_dtype,
              .rows = is_transposed ? key->k : key->m,
              .columns = is_transposed ? key->m : key->k,
              .leading = key->a_leading,
              .is_transposed = is_transposed},
        .b = {.dtype = key->input_dtype,
              .rows = key->k,
              .columns = key->n,
              .leading = key->b_leading},
        .d = {.dtype = key->output_dtype,
              .rows = key->m,
              .columns = key->n,
              .leading = key->d_leading},
        .batch = 1,
        .activation = key->activation,
        .allows_tf32 = key->allows_tf32,
    };
}

/* The file: this header, and then the tuning results as they lie in memory. */

struct tuning_file_header {
    uint64_t identity;
    uint64_t checksum; /* of the identity and the tuning results */
};

enum status tuning_cache_read(struct tuning_cache *cache, const char *path, uint64_t identity,
                              struct error *err)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return fail(err, ST_NOT_FOUND, "cannot open %s: %s", path, strerror(errno));

    struct tuning_file_header header;
    struct iovec parts[] = {{&header, sizeof header}, {cache->at, sizeof cache->at}};
    ssize_t size_bytes = readv(descriptor, parts, 2) - (ssize_t)sizeof header;
    close(descriptor);

    if (size_bytes < 0 ||
        hash_bytes(header.identity, cache->at, (size_t)size_bytes) != header.checksum)
        return fail(err, ST_INVALID, "%s is damaged", path);
    if (header.identity != identity)
        return fail(err, ST_NOT_FOUND, "%s is of another driver or build", path);

    cache->count = (size_t)size_bytes / sizeof *cache->at;
    return ST_OK;
}

/* Whatever goes wrong here shows when the file is made. */
static void make_folders_of(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0755);
        *slash = '/';
    }
}

enum status tuning_cache_write(const struct tuning_cache *cache, const char *path,
                               uint64_t identity, struct error *err)
{
    char draft[PATH_MAX + sizeof ".XXXXXX"];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    make_folders_of(draft);
    int descriptor = mkostemp(draft, O_CLOEXEC);
    if (descriptor < 0)
        return fail(err, ST_UNAVAILABLE, "cannot write %s: %s", path, strerror(errno));

    size_t size_bytes = cache->count * sizeof *cache->at;
    struct tuning_file_header header = {identity, hash_bytes(identity, cache->at, size_bytes)};
    struct iovec parts[] = {{&header, sizeof header}, {(void *)cache->at, size_bytes}};

    errno = ENOSPC; /* a short write sets none */
    bool is_written = writev(descriptor, parts, 2) == (ssize_t)(sizeof header + size_bytes) &&
                      fsync(descriptor) == 0 && rename(draft, path) == 0;
    int cause = errno;
    close(descriptor);
    if (is_written)
        return ST_OK;

    unlink(draft);
    return fail(err, ST_UNAVAILABLE, "cannot write %s: %s", path, strerror(cause));
}
