/* file.h: reads regular files by position.
 *
 * Nothing is mapped, so a file that is cut short or replaced meanwhile gives an error and never a
 * signal. Messages name the file. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/arena.h"

struct file {
    int descriptor;
    uint64_t size_bytes;
    const char *path; /* the caller's */
    void *note;       /* the observer's, or NULL */
};

/* ST_NOT_FOUND if there is no such file. */
MUST_CHECK enum status file_open(struct file *file, const char *path, struct error *err);
void file_close(struct file *file);

/* For the errno of a failed open. A shortage may pass, and is not the caller's mistake. */
enum status file_open_status(int cause);

/* Refuses a range that the file does not hold, as file_read() does, but reads nothing. */
MUST_CHECK enum status file_check_range(const struct file *file, uint64_t offset,
                                        uint64_t size_bytes, struct error *err);
MUST_CHECK enum status file_read(const struct file *file, uint64_t offset, void *bytes,
                                 size_t size_bytes, struct error *err);

/* All of a UTF-8 text file, without its byte order mark and with a NUL after it. The caller frees
 * `*text`. UTF-16, a Git LFS pointer and a file over 1 GiB are refused by name. */
MUST_CHECK enum status file_read_text(const char *path, char **text, size_t *length,
                                      struct error *err);

/* Refuses what people have instead of a model file often enough to be told so. */
MUST_CHECK enum status file_refuse_lookalikes(const struct file *file, const char *format,
                                              struct error *err);

/* Whether a path that a file gives is absolute or goes up. Links are not followed to find out, as
 * those of a hub's cache do leave their folder. */
bool path_leaves_folder(const char *path);

/* "FOLDER/NAME", in an arena (NULL if that fails) or in a buffer. */
const char *path_join(struct arena *arena, const char *folder, const char *name);
MUST_CHECK enum status path_write(char path[PATH_MAX], const char *folder, const char *name,
                                  struct error *err);

/* Observing */

/* Small enough that an observer finds the bytes still in the CPU's cache. */
#define FILE_PIECE_BYTES ((size_t)64 << 10)

/* A failure of either call fails the open or the read. */
struct file_observer {
    /* `facts` is NULL if there is no such file. `*note` comes back with each read of the file. */
    enum status (*opened)(struct file_observer *observer, const char *path,
                          const struct stat *facts, void **note, struct error *err);
    /* Of at most FILE_PIECE_BYTES. */
    enum status (*read)(struct file_observer *observer, void *note, uint64_t offset,
                        const void *bytes, size_t size_bytes, struct error *err);
};

/* Reports what this thread opens and reads from now on, so that no reader of a format can leave a
 * file out. NULL ends that. Only this thread may read those files, and only until then. */
void file_observe(struct file_observer *observer);

/* Writing */

/* A file with no name, so that nothing is left of it once it is closed or the process is killed.
 * With no folder, it is in $TMPDIR. */
MUST_CHECK enum status file_create_unnamed(const char *folder, int *descriptor, struct error *err);

/* Returns 0, or an errno. */
int file_write(int descriptor, const void *bytes, size_t size_bytes);

/* Words an errno from writing at `path`. */
MUST_CHECK enum status file_fail_writing(const char *path, int cause, struct error *err);

/* The path by which this process can open a descriptor's file again. */
struct descriptor_path {
    char text[32];
};
struct descriptor_path descriptor_path(int descriptor);
