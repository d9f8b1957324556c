#include "clients/tensorctl/output.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum status output_fail(const char *path, struct error *err)
{
    return fail(err, ST_INTERNAL, "cannot write %s: %s", path,
                errno == ENOSPC ? "the disk is full" : strerror(errno));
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

static int open_unfinished(struct output *output)
{
    char folder[PATH_MAX];
    memcpy(folder, output->path, sizeof folder);
    snprintf(output->partial, sizeof output->partial, "%s.%d.partial", output->path, getpid());

    /* A file with no name can be given one only through /proc. */
    int descriptor = -1;
    if (access("/proc/self/fd", F_OK) == 0)
        descriptor = open(dirname(folder), O_TMPFILE | O_WRONLY, 0666);
    if (descriptor >= 0)
        return descriptor;

    descriptor = open(output->partial, O_CREAT | O_EXCL | O_WRONLY, 0666);
    output->is_partial_named = descriptor >= 0;
    return descriptor;
}

enum status output_open(struct output *output, const char *path, struct error *err)
{
    if (strcmp(path, "-") == 0) {
        *output = (struct output){.stream = stdout, .name = "standard output", .is_direct = true};
        return ST_OK;
    }

    struct stat older;
    bool exists = stat(path, &older) == 0;
    if (!exists && errno != ENOENT)
        return output_fail(path, err);
    *output = (struct output){.name = path, .is_direct = exists && !S_ISREG(older.st_mode)};

    /* A link stays a link, and a private file stays private. */
    if (!realpath(path, output->path))
        snprintf(output->path, sizeof output->path, "%s", path);
    int descriptor = output->is_direct ? open(path, O_WRONLY) : open_unfinished(output);
    if (descriptor < 0)
        return output_fail(path, err);
    if (exists && !output->is_direct)
        fchmod(descriptor, older.st_mode & 0777);

    output->stream = fdopen(descriptor, "w");
    if (!output->stream) {
        close(descriptor);
        return fail_no_memory(err);
    }
    return ST_OK;
}

enum status output_check(const struct output *output, struct error *err)
{
    return ferror(output->stream) ? output_fail(output->name, err) : ST_OK;
}

enum status output_commit(struct output *output, struct error *err)
{
    fflush(output->stream);
    TRY(output_check(output, err));
    if (output->is_direct)
        return ST_OK;
    if (fsync(fileno(output->stream)) != 0)
        return output_fail(output->name, err);

    /* A link cannot replace a file, so it takes a link and a rename. */
    char unnamed[64];
    snprintf(unnamed, sizeof unnamed, "/proc/self/fd/%d", fileno(output->stream));
    if (!output->is_partial_named &&
        linkat(AT_FDCWD, unnamed, AT_FDCWD, output->partial, AT_SYMLINK_FOLLOW) != 0)
        return output_fail(output->name, err);

    output->is_partial_named = rename(output->partial, output->path) != 0;
    return output->is_partial_named ? output_fail(output->name, err) : ST_OK;
}

void output_close(struct output *output)
{
    if (output->stream && output->stream != stdout)
        fclose(output->stream);
    if (output->is_partial_named)
        unlink(output->partial);
}
