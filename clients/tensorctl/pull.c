/* pull.c: `tensorctl pull` fills the Hugging Face cache with the files that a model needs.
 *
 * It may be killed at any moment. A blob gets its name only when it is verified, and the revision
 * moves to the new commit last, so an older snapshot keeps serving until the new one is whole. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/tensorctl/commands.h"
#include "clients/tensorctl/download.h"
#include "clients/tensorctl/output.h"
#include "models/hub/environment.h"

struct pull {
    struct hub_repository repository;
    struct hub_origin origin;
    struct progress progress; /* how to show that of each file */
};

static bool has_size(const char *path, uint64_t size_bytes)
{
    struct stat info;
    return stat(path, &info) == 0 && (uint64_t)info.st_size == size_bytes;
}

/* A holder may remove the lock's file as it lets go, and then the lock guards nothing. */
static bool is_still_named(int lock, const char *path)
{
    struct stat held, named;
    return fstat(lock, &held) == 0 && stat(path, &named) == 0 && held.st_ino == named.st_ino;
}

/* The same flock() as the Python library's. On a file system with no locks, the checksum is the
 * only guard. Closing `*lock` releases it. */
static enum status take_lock(const struct pull *pull, const struct origin_file *file, int *lock,
                             struct error *err)
{
    struct hub_path path;
    TRY(hub_path_format(&path, err, "%s/%s.lock", pull->repository.locks.text, file->checksum));
    TRY(output_make_parents(path.text, err));

    for (;;) {
        *lock = open(path.text, O_RDWR | O_CREAT, 0664);
        if (*lock < 0)
            return output_fail(path.text, err);
        fchmod(*lock, 0664); /* whatever the umask, for the other users of a shared cache */

        if (flock(*lock, LOCK_EX | LOCK_NB) != 0) {
            if (errno != EWOULDBLOCK)
                return ST_OK;
            if (!pull->progress.is_quiet)
                fprintf(stderr, "%s: waiting for another download of it\n", file->name);
            flock(*lock, LOCK_EX);
        }
        if (is_still_named(*lock, path.text))
            return ST_OK;
        close(*lock);
    }
}

/* The link is relative, so that the cache can be moved or mounted elsewhere. */
static enum status link_blob(const struct origin_file *file, const char *link, struct error *err)
{
    struct hub_path target;
    TRY(hub_path_format(&target, err, "../../blobs/%s", file->checksum));
    for (const char *slash = file->name; (slash = strchr(slash, '/')); slash++) {
        struct hub_path shorter = target;
        TRY(hub_path_format(&target, err, "../%s", shorter.text));
    }

    TRY(output_make_parents(link, err));
    unlink(link);
    return symlink(target.text, link) == 0 ? ST_OK : output_fail(link, err);
}

static enum status fetch_locked(struct pull *pull, const struct origin_file *file, const char *link,
                                struct error *err)
{
    /* For file systems that have no links. The snapshot then holds the files themselves. */
    if (hub_switch_is_on("HF_HUB_DISABLE_SYMLINKS"))
        return has_size(link, file->size_bytes)
                   ? ST_OK
                   : download(&pull->origin, file, link, pull->progress, err);

    struct hub_path blob;
    TRY(hub_path_format(&blob, err, "%s/blobs/%s", pull->repository.folder.text, file->checksum));
    if (!has_size(blob.text, file->size_bytes))
        TRY(download(&pull->origin, file, blob.text, pull->progress, err));
    return has_size(link, file->size_bytes) ? ST_OK : link_blob(file, link, err);
}

static enum status fetch_listed(struct pull *pull, const char *name, struct error *err)
{
    struct origin_file file;
    struct hub_path link;
    TRY(origin_file(&pull->origin, name, &file, err));
    TRY(hub_path_in(&link, &pull->repository, "snapshots", pull->origin.commit, name, err));
    if (has_size(link.text, file.size_bytes))
        return ST_OK;

    int lock;
    TRY(take_lock(pull, &file, &lock, err));
    enum status status = fetch_locked(pull, &file, link.text, err);
    close(lock);
    return status;
}

static enum status mark_absent(const struct pull *pull, const char *name, struct error *err)
{
    struct hub_path marker;
    TRY(hub_path_in(&marker, &pull->repository, ".no_exist", pull->origin.commit, name, err));
    TRY(output_make_parents(marker.text, err));

    int descriptor = open(marker.text, O_RDONLY | O_CREAT, 0666);
    if (descriptor < 0)
        return output_fail(marker.text, err);
    close(descriptor);
    return ST_OK;
}

static enum status fetch(void *context, const char *name, struct error *err)
{
    struct pull *pull = context;
    if (!json_object_get(pull->origin.listing, name))
        return mark_absent(pull, name, err);

    enum status status = fetch_listed(pull, name, err);
    if (status != ST_OK)
        error_prefix(err, "%s", name);
    return status;
}

/* The new file is written among the blobs, where the Python library expects unfinished ones. */
static enum status write_ref(const struct pull *pull, bool of_type, struct error *err)
{
    const char *folder = pull->repository.folder.text, *commit = pull->origin.commit;
    struct hub_path path, draft;
    TRY(hub_ref_path(&path, &pull->repository, of_type, err));
    TRY(hub_path_format(&draft, err, "%s/blobs/%s.incomplete", folder, commit));
    TRY(output_make_parents(path.text, err));
    TRY(output_make_parents(draft.text, err));

    int descriptor = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    if (descriptor < 0)
        return output_fail(draft.text, err);
    enum status status = output_write(descriptor, path.text, commit, strlen(commit), err);
    if (status == ST_OK && (fsync(descriptor) != 0 || rename(draft.text, path.text) != 0))
        status = output_fail(path.text, err);
    close(descriptor);
    return status;
}

static enum status move_ref(const struct pull *pull, bool of_type, struct error *err)
{
    const char *commit = pull->origin.commit;
    char older[HUB_COMMIT_DIGITS + 1];
    if (hub_read_commit(&pull->repository, of_type, older, err) == ST_OK &&
        strcmp(older, commit) == 0)
        return ST_OK;

    int lock;
    TRY(take_lock(pull, &(struct origin_file){.name = "refs", .checksum = commit}, &lock, err));
    enum status status = write_ref(pull, of_type, err);
    close(lock);
    return status;
}

/* A GGUF file leaves the revision's own ref where it is, since other files may be found by it. */
static enum status move_refs(const struct pull *pull, struct error *err)
{
    if (!*pull->repository.id.type)
        return move_ref(pull, false, err);

    char older[HUB_COMMIT_DIGITS + 1];
    TRY(move_ref(pull, true, err));
    bool has_own = hub_read_commit(&pull->repository, false, older, err) == ST_OK;
    return has_own ? ST_OK : move_ref(pull, false, err);
}

static enum status update(struct pull *pull, struct hub_copy *copy, struct error *err)
{
    enum status status = origin_describe(&pull->origin, err);
    struct error ignored;
    if (status == ST_UNAVAILABLE && hub_find(&pull->repository, copy, &ignored) == ST_OK) {
        fprintf(stderr, "tensorctl: keeping the cached copy, which may be old: %s\n", err->text);
        return ST_OK;
    }
    TRY(status);

    struct hub_snapshot snapshot = {
        .repository = &pull->repository,
        .commit = pull->origin.commit,
        .listing = pull->origin.listing,
        .fetch = fetch,
        .context = pull,
    };
    TRY(hub_snapshot_complete(&snapshot, copy, err));
    return move_refs(pull, err);
}

static enum status pull_online(struct pull *pull, const struct arguments *arguments,
                               struct hub_copy *copy, struct error *err)
{
    enum status status =
        origin_init(&pull->origin, &pull->repository.id, arguments->numbers[FLAG_RETRIES], err);
    if (status == ST_OK)
        status = update(pull, copy, err);
    origin_fini(&pull->origin);

    if (status != ST_OK)
        error_prefix(err, "cannot pull %s", arguments->operands[0]);
    return status;
}

enum status command_pull(const struct arguments *arguments, struct error *err)
{
    struct pull pull = {
        .progress.is_reported = arguments->values[FLAG_PROGRESS_TO_STDOUT],
        .progress.is_quiet =
            arguments->values[FLAG_QUIET] || hub_switch_is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
    };
    TRY(hub_repository_init(&pull.repository, arguments->operands[0], err));

    struct hub_copy copy;
    TRY(hub_offline_variable() ? hub_find(&pull.repository, &copy, err)
                               : pull_online(&pull, arguments, &copy, err));
    puts(copy.path.text);
    return ST_OK;
}
