#include "clients/tensorctl/download.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/file.h"
#include "base/macros.h"
#include "clients/tensorctl/output.h"

struct transfer {
    struct hub_origin *origin;
    const struct origin_file *file;
    struct hub_path path;
    int descriptor;
    uint64_t held_bytes;
    struct progress progress;

    /* The attempt under way. */
    bool has_begun;
    enum status status; /* not ST_OK: why receive() broke it off */
    struct error *err;
};

static enum status discard(struct transfer *transfer)
{
    transfer->held_bytes = 0;
    if (ftruncate(transfer->descriptor, 0) != 0)
        return output_fail(transfer->path.text, transfer->err);
    return ST_OK;
}

static enum status store(struct transfer *transfer, const char *data, size_t length)
{
    if (length > transfer->file->size_bytes - transfer->held_bytes) {
        TRY(discard(transfer));
        return fail(transfer->err, ST_INVALID, "more came than the %" PRIu64 " bytes listed",
                    transfer->file->size_bytes);
    }

    while (length > 0) {
        ssize_t count = pwrite(transfer->descriptor, data, length, (off_t)transfer->held_bytes);
        if (count < 0)
            return output_fail(transfer->path.text, transfer->err);
        data += count;
        length -= (size_t)count;
        transfer->held_bytes += (uint64_t)count;
    }
    progress_update(&transfer->progress, transfer->held_bytes);
    return ST_OK;
}

static size_t receive(char *data, size_t one, size_t length, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    long code = 0;
    curl_easy_getinfo(transfer->origin->http.curl, CURLINFO_RESPONSE_CODE, &code);
    if (code != 200 && code != 206)
        return length;

    /* A server that knows no ranges sends the whole file. */
    if (code == 200 && !transfer->has_begun)
        transfer->status = discard(transfer);
    transfer->has_begun = true;

    if (transfer->status == ST_OK)
        transfer->status = store(transfer, data, length);
    return transfer->status == ST_OK ? length : 0;
}

static enum status attempt(struct transfer *transfer)
{
    struct http *http = &transfer->origin->http;
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", transfer->held_bytes);
    TRY(http_set_text(http, CURLOPT_RANGE, transfer->held_bytes > 0 ? range : NULL, transfer->err));

    transfer->has_begun = false;
    http_begin(http);
    curl_easy_setopt(http->curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(http->curl, CURLOPT_WRITEDATA, transfer);
    http_end(http, curl_easy_perform(http->curl));

    /* With no Content-Length, a connection that breaks looks like the end of the file. */
    if (http->result == CURLE_OK && http->code / 100 == 2 &&
        transfer->held_bytes < transfer->file->size_bytes)
        http->result = CURLE_PARTIAL_FILE;
    return transfer->status;
}

/* Only attempts that get no further count against the retries. */
static enum status fetch_rest(struct transfer *transfer)
{
    uint64_t furthest = transfer->held_bytes;
    for (long retried = 0; transfer->held_bytes < transfer->file->size_bytes; retried++) {
        TRY(attempt(transfer));
        if (transfer->held_bytes == transfer->file->size_bytes)
            break;

        if (transfer->held_bytes > furthest)
            retried = 0;
        furthest = MAX(furthest, transfer->held_bytes);
        if (!http_wait_to_retry(&transfer->origin->http, retried))
            return origin_check(transfer->origin, transfer->err);
    }
    return ST_OK;
}

static enum status digest(const struct transfer *transfer, EVP_MD_CTX *context, char *hex)
{
    const struct origin_file *wanted = transfer->file;
    struct file file = {transfer->descriptor, wanted->size_bytes, transfer->path.text, NULL};
    bool works = EVP_DigestInit(context, wanted->is_lfs ? EVP_sha256() : EVP_sha1());

    char block[64 * KIB];
    if (!wanted->is_lfs) {
        int length = snprintf(block, sizeof block, "blob %" PRIu64, wanted->size_bytes);
        works = works && EVP_DigestUpdate(context, block, (size_t)length + 1);
    }
    for (uint64_t offset = 0; works && offset < file.size_bytes; offset += sizeof block) {
        size_t length = (size_t)MIN(sizeof block, file.size_bytes - offset);
        TRY(file_read(&file, offset, block, length, transfer->err));
        works = EVP_DigestUpdate(context, block, length);
    }

    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned sum_bytes;
    if (!works || !EVP_DigestFinal(context, sum, &sum_bytes))
        return fail(transfer->err, ST_INTERNAL, "OpenSSL cannot compute the checksum");
    for (size_t i = 0; i < sum_bytes; i++)
        snprintf(hex + 2 * i, 3, "%02x", sum[i]);
    return ST_OK;
}

/* Reads the bytes back, so that those of earlier runs are checked too. ST_INVALID if they are
 * wrong, and then they are gone. */
static enum status verify(struct transfer *transfer)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context)
        return fail_no_memory(transfer->err);

    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    enum status status = digest(transfer, context, hex);
    EVP_MD_CTX_free(context);
    if (status != ST_OK || strcmp(hex, transfer->file->checksum) == 0)
        return status;

    TRY(discard(transfer));
    return fail(transfer->err, ST_INVALID, "what came has the checksum %s, but the hub lists %s",
                hex, transfer->file->checksum);
}

static enum status check_room(const struct transfer *transfer)
{
    /* Some network file systems report no size at all. */
    struct statvfs disk;
    if (fstatvfs(transfer->descriptor, &disk) != 0 || disk.f_blocks == 0)
        return ST_OK;

    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t needed_bytes = transfer->file->size_bytes - transfer->held_bytes;
    if (needed_bytes <= free_bytes)
        return ST_OK;
    return fail(transfer->err, ST_TOO_LARGE,
                "the disk is too full: %s needs %s more, and %s is free. Make room, or set HF_HOME "
                "to a folder on another disk",
                transfer->path.text, progress_bytes_text(needed_bytes).text,
                progress_bytes_text(free_bytes).text);
}

static enum status complete(struct transfer *transfer)
{
    struct stat held;
    if (fstat(transfer->descriptor, &held) != 0)
        return output_fail(transfer->path.text, transfer->err);
    transfer->held_bytes = (uint64_t)held.st_size;
    if (transfer->held_bytes > transfer->file->size_bytes)
        TRY(discard(transfer));
    TRY(check_room(transfer));

    bool is_resumed = transfer->held_bytes > 0;
    transfer->progress.done = transfer->held_bytes;
    progress_start(&transfer->progress);
    TRY(fetch_rest(transfer));

    enum status status = verify(transfer);
    if (status == ST_INVALID && is_resumed) {
        TRY(fetch_rest(transfer));
        status = verify(transfer);
    }
    TRY(status);
    return fsync(transfer->descriptor) == 0 ? ST_OK
                                            : output_fail(transfer->path.text, transfer->err);
}

enum status download(struct hub_origin *origin, const struct origin_file *file, const char *path,
                     struct progress shown, struct error *err)
{
    shown.label = file->name;
    shown.total = file->size_bytes;
    struct transfer transfer = {
        .origin = origin,
        .file = file,
        .progress = shown,
        .err = err,
    };
    TRY(origin_aim(origin, file->name, err));
    TRY(hub_path_format(&transfer.path, err, "%s.incomplete", path));
    TRY(output_make_parents(path, err));

    transfer.descriptor = open(transfer.path.text, O_RDWR | O_CREAT, 0666);
    if (transfer.descriptor < 0)
        return output_fail(transfer.path.text, err);
    enum status status = complete(&transfer);
    close(transfer.descriptor);
    progress_clear(&transfer.progress);
    TRY(status);

    if (rename(transfer.path.text, path) != 0)
        return output_fail(path, err);
    progress_finish(&transfer.progress);
    return ST_OK;
}
