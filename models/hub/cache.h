/* cache.h: the Hugging Face cache, as the Python library lays it out, and which of a
 * repository's files a model needs. The daemon and `tensorctl pull` share it, so they agree.
 *
 *     CACHE/models--ORG--NAME/refs/REVISION             holds a commit
 *                             refs/REVISION~TYPE        likewise for one GGUF file; ours alone
 *                             blobs/CHECKSUM
 *                             snapshots/COMMIT/FILE     a link to its blob
 *                             .no_exist/COMMIT/FILE     empty: the commit has no such file
 *                             trees/COMMIT.json         the commit's files (newer libraries)
 *     CACHE/.locks/models--ORG--NAME/CHECKSUM.lock
 *
 * Nothing here writes a file or uses the network. */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>

#include "base/status.h"

#define HUB_COMMIT_DIGITS 40

struct hub_id {
    char name[200];     /* NAME or ORG/NAME */
    char type[200];     /* of a GGUF file, as in ORG/NAME:Q4_K_M; or empty */
    char revision[200]; /* a branch, a tag or a commit; "main" unless one is given */
};

struct hub_path {
    char text[PATH_MAX];
};

struct hub_repository {
    struct hub_id id;
    struct hub_path folder, locks;
};

/* One commit of a repository, as far as the cache holds it. */
struct hub_snapshot {
    const struct hub_repository *repository;
    const char *commit;
    const json_t *listing; /* an object whose keys are all the commit's files; NULL if unknown */

    /* Optional. Runs before each look at a file, and may bring it into the cache. */
    enum status (*fetch)(void *context, const char *name, struct error *err);
    void *context;
};

/* A snapshot that has all the files which its model is known to need. */
struct hub_copy {
    struct hub_path path; /* its folder, or the GGUF file in it */
    char commit[HUB_COMMIT_DIGITS + 1];

    /* A rare file that would change results, and that the cache neither holds nor knows to be
     * absent; or NULL. */
    const char *unknown_file;
};

/* The characters of a parsed id are safe in a path and in a URL. */
bool hub_id_parse(struct hub_id *id, const char *text);

/* Whether `text` is exactly so many lower-case hexadecimal digits. */
bool hub_is_hex(const char *text, size_t digits);

/* Formats a path, and refuses one that is too long. */
MUST_CHECK enum status hub_path_format(struct hub_path *path, struct error *err, const char *format,
                                       ...) PRINTF_LIKE(3, 4);

MUST_CHECK enum status hub_repository_init(struct hub_repository *repository, const char *id,
                                           struct error *err);

/* A file's path in "snapshots" or ".no_exist". */
MUST_CHECK enum status hub_path_in(struct hub_path *path, const struct hub_repository *repository,
                                   const char *area, const char *commit, const char *name,
                                   struct error *err);

/* The file in "refs" for the id's revision, or for its type at that revision. Each type has its
 * own, so that pulling one at a newer commit does not hide the others. */
MUST_CHECK enum status hub_ref_path(struct hub_path *path, const struct hub_repository *repository,
                                    bool of_type, struct error *err);

/* The commit that this file holds, unless the revision is one itself. */
MUST_CHECK enum status hub_read_commit(const struct hub_repository *repository, bool of_type,
                                       char commit[HUB_COMMIT_DIGITS + 1], struct error *err);

/* Walks the files that the model needs, small ones first, and fails unless all are there. No
 * name that could leave the snapshot's folder reaches `fetch`. */
MUST_CHECK enum status hub_snapshot_complete(const struct hub_snapshot *snapshot,
                                             struct hub_copy *copy, struct error *err);

/* The same for the cached snapshot of the id's revision. ST_NOT_FOUND says what is missing. */
MUST_CHECK enum status hub_find(const struct hub_repository *repository, struct hub_copy *copy,
                                struct error *err);

/* Whether a relative path stays in its folder: no empty, "." or ".." part, and no controls. */
bool hub_is_inner_path(const char *path);

/* The names that sentence-transformers has given to a transformer's settings; NULL ends them. */
extern const char *const sentence_config_names[];
