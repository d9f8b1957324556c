/* store.c: adds a version to a repository.
 *
 * The version is put together in a hidden folder, which readers pass over, and is flushed to disk
 * before one rename makes it appear. That folder is locked while in use, so one that a crash has
 * left behind can be told, and swept up. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/macros.h"
#include "models/repository/folder.h"

#define STAGE_PREFIX ".upload-"

/* STAGE/model/VERSION/FILE. */
struct staging_paths {
    char root[PATH_MAX], model[PATH_MAX], version[PATH_MAX], file[PATH_MAX];
};

/* These return whether they worked, and otherwise leave the reason in errno. */

static bool flush(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return false;

    /* Some file systems cannot flush a folder. */
    bool is_flushed = fsync(descriptor) == 0 || errno == EINVAL;
    return close(descriptor) == 0 && is_flushed;
}

static bool copy_file(int from, const char *path)
{
    int to = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (to < 0)
        return false;

    ssize_t copied;
    for (off_t offset = 0; (copied = sendfile(to, from, &offset, GIB)) > 0;)
        continue;
    return close(to) == 0 && copied == 0;
}

static int remove_path(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static bool remove_stage(const char *path)
{
    const int most_descriptors = 4;
    return nftw(path, remove_path, most_descriptors, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) == 0;
}

/* A descriptor that holds the lock, or -1. */
static int lock_stage(const char *path)
{
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0 || flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

/* Naming the file takes no time, but not every file system can. */
static bool place_file(int descriptor, const char *path)
{
    struct descriptor_path from = descriptor_path(descriptor);
    return linkat(AT_FDCWD, from.text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ||
           copy_file(descriptor, path);
}

static enum status fill(struct staging_paths *stage, const char *number, const char *file_name,
                        int descriptor, struct error *err)
{
    TRY(path_write(stage->model, stage->root, "model", err));
    TRY(path_write(stage->version, stage->model, number, err));
    TRY(path_write(stage->file, stage->version, file_name, err));

    if (mkdir(stage->model, 0777) == 0 && mkdir(stage->version, 0777) == 0 &&
        place_file(descriptor, stage->file) && flush(stage->file) && flush(stage->version) &&
        flush(stage->model))
        return ST_OK;
    return file_fail_writing(stage->file, errno, err);
}

/* Renaming fails if someone else has made that version meanwhile, so nothing is replaced. */
static enum status reveal(const char *parent, const char *model, bool is_new, const char *number,
                          struct staging_paths *stage, struct error *err)
{
    char version[PATH_MAX];
    TRY(path_write(version, model, number, err));
    if (rename(is_new ? stage->model : stage->version, is_new ? model : version) != 0 ||
        !flush(parent))
        return file_fail_writing(version, errno, err);
    return ST_OK;
}

enum status repository_store(const char *repository, const char *name, int64_t version,
                             const char *file_name, int descriptor, struct error *err)
{
    char model[PATH_MAX], number[32];
    snprintf(number, sizeof number, "%" PRId64, version);
    TRY(path_write(model, repository, name, err));

    /* A model's folder may be a mount of its own, and a rename cannot cross into that. */
    bool is_new = !repository_holds(repository, name);
    const char *parent = is_new ? repository : model;
    struct staging_paths stage = {0};
    TRY(path_write(stage.root, parent, STAGE_PREFIX "XXXXXX", err));

    /* The slow flush comes while the file still has no name. */
    if (fsync(descriptor) != 0 || !mkdtemp(stage.root))
        return file_fail_writing(parent, errno, err);

    int lock = lock_stage(stage.root);
    enum status status = fill(&stage, number, file_name, descriptor, err);
    if (status == ST_OK)
        status = reveal(parent, model, is_new, number, &stage, err);

    remove_stage(stage.root);
    if (lock >= 0)
        close(lock);
    return status;
}

static void sweep_folder(const char *folder)
{
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        char path[PATH_MAX];
        struct error ignored;
        bool is_stage = strlen(entry->d_name) == strlen(STAGE_PREFIX "XXXXXX") &&
                        strncmp(entry->d_name, STAGE_PREFIX, strlen(STAGE_PREFIX)) == 0;
        int lock = is_stage && path_write(path, folder, entry->d_name, &ignored) == ST_OK
                       ? lock_stage(path)
                       : -1;
        if (lock < 0)
            continue;

        if (remove_stage(path))
            log_info("removed %s, which an interrupted upload had left", path);
        close(lock);
    }
    if (listing)
        closedir(listing);
}

void repository_sweep(const char *repository)
{
    struct arena arena = {0};
    struct string_list models;
    struct error ignored;
    if (repository_list(repository, false, &arena, &models, &ignored) != ST_OK)
        models.count = 0;

    sweep_folder(repository);
    for (size_t i = 0; i < models.count; i++) {
        const char *folder = path_join(&arena, repository, models.items[i]);
        if (folder)
            sweep_folder(folder);
    }
    arena_fini(&arena);
}
