#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/macros.h"

static _Thread_local struct file_observer *thread_observer;

void file_observe(struct file_observer *observer)
{
    thread_observer = observer;
}

static enum status report_open(const char *path, const struct stat *facts, void **note,
                               struct error *err)
{
    return thread_observer ? thread_observer->opened(thread_observer, path, facts, note, err)
                           : ST_OK;
}

enum status file_open_status(int cause)
{
    if (cause == EMFILE || cause == ENFILE || cause == ENOMEM)
        return ST_UNAVAILABLE;
    return cause == ENOENT ? ST_NOT_FOUND : ST_INVALID;
}

enum status file_open(struct file *file, const char *path, struct error *err)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    void *note = NULL;
    if (descriptor < 0) {
        int cause = errno;
        if (cause == ENOENT)
            TRY(report_open(path, NULL, &note, err));
        return fail(err, file_open_status(cause), "cannot open %s: %s", path, strerror(cause));
    }

    struct stat facts = {0};
    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        close(descriptor);
        return fail(err, ST_INVALID, "%s is %s", path,
                    S_ISDIR(facts.st_mode) ? "a folder, not a file" : "not a regular file");
    }

    enum status status = report_open(path, &facts, &note, err);
    *file = (struct file){descriptor, (uint64_t)facts.st_size, path, note};
    if (status != ST_OK)
        file_close(file);
    return status;
}

void file_close(struct file *file)
{
    close(file->descriptor);
    file->descriptor = -1;
}

enum status file_check_range(const struct file *file, uint64_t offset, uint64_t size_bytes,
                             struct error *err)
{
    if (offset <= file->size_bytes && size_bytes <= file->size_bytes - offset)
        return ST_OK;
    return fail(err, ST_INVALID,
                "%s is truncated: it has %" PRIu64 " bytes, but %" PRIu64
                " are needed from byte %" PRIu64 " on",
                file->path, file->size_bytes, size_bytes, offset);
}

static enum status read_piece(const struct file *file, uint64_t offset, char *bytes,
                              size_t size_bytes, struct error *err)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t count =
            pread(file->descriptor, bytes + done, size_bytes - done, (off_t)(offset + done));
        if (count == 0)
            return fail(err, ST_INVALID, "%s was truncated while it was being read", file->path);
        if (count < 0 && errno != EINTR)
            return fail(err, ST_INVALID, "cannot read %s: %s", file->path, strerror(errno));
        done += count > 0 ? (size_t)count : 0;
    }
    return ST_OK;
}

enum status file_read(const struct file *file, uint64_t offset, void *bytes, size_t size_bytes,
                      struct error *err)
{
    TRY(file_check_range(file, offset, size_bytes, err));

    for (size_t done = 0; done < size_bytes; done += FILE_PIECE_BYTES) {
        char *piece = (char *)bytes + done;
        size_t length = MIN(size_bytes - done, FILE_PIECE_BYTES);
        TRY(read_piece(file, offset + done, piece, length, err));
        if (file->note)
            TRY(thread_observer->read(thread_observer, file->note, offset + done, piece, length,
                                      err));
    }
    return ST_OK;
}

static enum status check_text(const char *path, const char *text, struct error *err)
{
    static const struct {
        const char *start, *problem;
    } refusals[] = {
        {"\xFF\xFE", "is UTF-16; save it as UTF-8"},
        {"\xFE\xFF", "is UTF-16; save it as UTF-8"},
        {"version https://git-lfs", "is only a Git LFS pointer; run `git lfs pull`"},
    };

    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (strncmp(text, refusals[i].start, strlen(refusals[i].start)) == 0)
            return fail(err, ST_INVALID, "%s %s", path, refusals[i].problem);
    return ST_OK;
}

static enum status read_text(const struct file *file, char **text, size_t *length,
                             struct error *err)
{
    if (file->size_bytes > GIB)
        return fail(err, ST_TOO_LARGE, "%s has %" PRIu64 " bytes; a text file may have %zu",
                    file->path, file->size_bytes, GIB);

    char mark[3] = {0};
    TRY(file_read(file, 0, mark, MIN(sizeof mark, (size_t)file->size_bytes), err));
    size_t skipped = memcmp(mark, "\xEF\xBB\xBF", sizeof mark) == 0 ? sizeof mark : 0;

    *length = (size_t)file->size_bytes - skipped;
    *text = calloc(*length + 1, 1);
    if (!*text)
        return fail_no_memory(err);

    enum status status = file_read(file, skipped, *text, *length, err);
    if (status == ST_OK)
        status = check_text(file->path, *text, err);
    if (status != ST_OK)
        free(*text);
    return status;
}

enum status file_read_text(const char *path, char **text, size_t *length, struct error *err)
{
    struct file file;
    TRY(file_open(&file, path, err));

    enum status status = read_text(&file, text, length, err);
    file_close(&file);
    return status;
}

enum status file_refuse_lookalikes(const struct file *file, const char *format, struct error *err)
{
    static const struct {
        const char *start, *what;
    } lookalikes[] = {
        {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to fetch the model"},
        {"<!DOCTYPE", "a web page; download the raw file instead"},
        {"<!doctype", "a web page; download the raw file instead"},
        {"PK\3\4", "a zip archive, such as a PyTorch pickle"},
    };
    if (file->size_bytes == 0)
        return fail(err, ST_INVALID, "%s is empty", file->path);

    char start[32] = "";
    TRY(file_read(file, 0, start, MIN(file->size_bytes, sizeof start), err));
    for (size_t i = 0; i < COUNT_OF(lookalikes); i++)
        if (strncmp(start, lookalikes[i].start, strlen(lookalikes[i].start)) == 0)
            return fail(err, ST_INVALID, "%s is not %s but %s", file->path, format,
                        lookalikes[i].what);
    return ST_OK;
}

bool path_leaves_folder(const char *path)
{
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && part[0] == '.' && part[1] == '.')
            return true;
        part += length;
    }
    return path[0] == '/';
}

const char *path_join(struct arena *arena, const char *folder, const char *name)
{
    char *path = arena_alloc(arena, strlen(folder) + strlen(name) + 2);
    if (path)
        stpcpy(stpcpy(stpcpy(path, folder), "/"), name);
    return path;
}

enum status path_write(char path[PATH_MAX], const char *folder, const char *name, struct error *err)
{
    bool has_slash = *folder && folder[strlen(folder) - 1] == '/';
    if (snprintf(path, PATH_MAX, "%s%s%s", folder, has_slash ? "" : "/", name) < PATH_MAX)
        return ST_OK;

    *path = '\0';
    return fail(err, ST_INVALID, "the path of '%.200s' in %.200s is too long", name, folder);
}

/* Writing */

enum status file_create_unnamed(const char *folder, int *descriptor, struct error *err)
{
    if (!folder)
        folder = getenv("TMPDIR");
    if (!folder || !*folder)
        folder = P_tmpdir;

    *descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
    if (*descriptor >= 0)
        return ST_OK;

    /* Network file systems need a name, if only for a moment. */
    char path[PATH_MAX];
    TRY(path_write(path, folder, ".upload-XXXXXX", err));
    if ((*descriptor = mkostemp(path, O_CLOEXEC)) < 0)
        return file_fail_writing(folder, errno, err);
    unlink(path);
    return ST_OK;
}

int file_write(int descriptor, const void *bytes, size_t size_bytes)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t count = write(descriptor, (const char *)bytes + done, size_bytes - done);
        if (count < 0 && errno != EINTR)
            return errno;
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

enum status file_fail_writing(const char *path, int cause, struct error *err)
{
    bool is_denied = cause == EACCES || cause == EPERM || cause == EROFS;
    return fail(err, is_denied ? ST_FORBIDDEN : ST_UNAVAILABLE, "cannot write to %s: %s", path,
                strerror(cause));
}

struct descriptor_path descriptor_path(int descriptor)
{
    struct descriptor_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", descriptor);
    return path;
}
