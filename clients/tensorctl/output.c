#include "clients/tensorctl/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

enum status output_fail(const char *path, struct error *err)
{
    return fail(err, ST_INTERNAL, "cannot write %s: %s", path,
                errno == ENOSPC ? "the disk is full" : strerror(errno));
}

enum status output_write(int descriptor, const char *name, const void *bytes, size_t size_bytes,
                         struct error *err)
{
    errno = file_write(descriptor, bytes, size_bytes);
    return errno == 0 ? ST_OK : output_fail(name, err);
}

enum status output_make_parents(const char *path, struct error *err)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);

    for (char *slash = folder; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (access(folder, F_OK) != 0 && mkdir(folder, 0777) != 0 && errno != EEXIST)
            return output_fail(folder, err);
        *slash = '/';
    }
    return ST_OK;
}

/* On a file system with no locks, runs are trusted not to overlap. */
static enum status lock_journal(struct output *output, mode_t mode, struct error *err)
{
    int journal = open(output->journal_path, O_RDWR | O_CREAT | O_NOFOLLOW, mode);
    if (journal < 0)
        return output_fail(output->name, err);

    /* A run that ends removes the journal, perhaps just after it was opened here. */
    struct stat facts;
    if ((flock(journal, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        (fstat(journal, &facts) == 0 && facts.st_nlink == 0)) {
        close(journal);
        return fail(err, ST_UNAVAILABLE, "another run is writing %s", output->name);
    }
    output->journal = journal;
    return ST_OK;
}

static enum status open_unfinished(struct output *output, mode_t mode, struct error *err)
{
    /* A link stays a link. */
    if (!realpath(output->name, output->path))
        snprintf(output->path, sizeof output->path, "%s", output->name);
    snprintf(output->partial_path, sizeof output->partial_path, "%s.partial", output->path);
    snprintf(output->journal_path, sizeof output->journal_path, "%s.journal", output->path);

    TRY(lock_journal(output, mode, err));
    output->descriptor = open(output->partial_path, O_RDWR | O_CREAT | O_NOFOLLOW, mode);
    return output->descriptor < 0 ? output_fail(output->partial_path, err) : ST_OK;
}

enum status output_open(struct output *output, const char *path, struct error *err)
{
    *output = (struct output){.name = path, .descriptor = -1, .journal = -1, .is_direct = true};
    if (strcmp(path, "-") == 0) {
        output->name = "standard output";
        output->descriptor = dup(STDOUT_FILENO);
        return output->descriptor < 0 ? output_fail(output->name, err) : ST_OK;
    }

    struct stat older;
    bool exists = stat(path, &older) == 0;
    if (!exists && errno != ENOENT)
        return output_fail(path, err);
    if (exists && !S_ISREG(older.st_mode)) {
        output->descriptor = open(path, O_WRONLY);
        return output->descriptor < 0 ? output_fail(path, err) : ST_OK;
    }

    /* What is to replace a private file is private from the start. */
    output->is_direct = false;
    return open_unfinished(output, exists ? (older.st_mode & 0666) | 0600 : 0666, err);
}

static void remove_journal(struct output *output)
{
    unlink(output->journal_path);
    close(output->journal);
    output->journal = -1;
}

enum status output_commit(struct output *output, struct error *err)
{
    if (output->is_direct)
        return ST_OK;
    if (fsync(output->descriptor) != 0)
        return output_fail(output->name, err);

    struct stat older;
    if (stat(output->path, &older) == 0)
        fchmod(output->descriptor, older.st_mode & 0777);
    if (rename(output->partial_path, output->path) != 0)
        return output_fail(output->name, err);
    remove_journal(output);
    return ST_OK;
}

bool output_is_resumable(const struct output *output)
{
    struct stat facts;
    return output->journal >= 0 && fstat(output->journal, &facts) == 0 && facts.st_size > 0;
}

void output_close(struct output *output)
{
    if (output->journal >= 0 && !output_is_resumable(output)) {
        unlink(output->partial_path);
        remove_journal(output);
    }
    if (output->journal >= 0)
        close(output->journal);
    if (output->descriptor >= 0)
        close(output->descriptor);
}
