#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum status file_open(struct file *file, const char *path, struct error *err)
{
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) {
        enum status status = errno == ENOENT ? ST_NOT_FOUND : ST_INVALID;
        return fail(err, status, "cannot open %s: %s", path, strerror(errno));
    }

    struct stat facts = {0};
    if (fstat(descriptor, &facts) != 0 || !S_ISREG(facts.st_mode)) {
        close(descriptor);
        return fail(err, ST_INVALID, "%s is %s", path,
                    S_ISDIR(facts.st_mode) ? "a folder, not a file" : "not a regular file");
    }

    *file = (struct file){descriptor, (uint64_t)facts.st_size, path};
    return ST_OK;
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

enum status file_read(const struct file *file, uint64_t offset, void *bytes, size_t size_bytes,
                      struct error *err)
{
    TRY(file_check_range(file, offset, size_bytes, err));

    for (size_t done = 0; done < size_bytes;) {
        ssize_t count = pread(file->descriptor, (char *)bytes + done, size_bytes - done,
                              (off_t)(offset + done));
        if (count == 0)
            return fail(err, ST_INVALID, "%s was truncated while it was being read", file->path);
        if (count < 0 && errno != EINTR)
            return fail(err, ST_INVALID, "cannot read %s: %s", file->path, strerror(errno));
        done += count > 0 ? (size_t)count : 0;
    }
    return ST_OK;
}
