/* folder.h: a model repository on disk, in Triton's layout. Every function blocks.
 *
 *     REPOSITORY/NAME/config.pbtxt          optional
 *     REPOSITORY/NAME/VERSION/model.onnx    or a checkpoint's files, or one GGUF file
 *     REPOSITORY/NAME/config.json           a checkpoint with no versions, which is version 1
 *
 * Links are followed, and names that start with a dot are passed over: a Kubernetes volume is made
 * of both. */
#pragma once

#include <limits.h>

#include "models/repository/config.h"

#define MAX_NAME_BYTES 200

/* Refuses what is not printable UTF-8, so that a name is plain text wherever it goes. */
MUST_CHECK enum status model_name_check(const char *name, struct error *err);

/* Also refuses what cannot be the name of a model's folder. */
MUST_CHECK enum status repository_name_check(const char *name, struct error *err);

/* The folders that have good names, sorted. `warns` logs the others. */
MUST_CHECK enum status repository_list(const char *repository, bool warns, struct arena *arena,
                                       struct string_list *out, struct error *err);

/* Whether it has a folder of that name, which may be any text. */
bool repository_holds(const char *repository, const char *name);

struct folder_version {
    int64_t number;
    const char *path;
    bool is_checkpoint; /* the model's own folder, which has no versions */
};

struct model_folder {
    const char *path;
    struct config_text config;
    struct folder_version *versions; /* the latest first; perhaps none */
    size_t version_count;
};

/* A folder that does not exist has no versions. */
MUST_CHECK enum status folder_read(const char *repository, const char *name, struct arena *arena,
                                   struct model_folder *out, struct error *err);

/* The file or the folder that model_load() takes. */
MUST_CHECK enum status folder_source(const struct folder_version *version,
                                     const struct config *config, char source[PATH_MAX],
                                     struct error *err);

/* A number that changes when a version's files, or the files beside the versions, do. With no
 * version it covers them all. It is never 0. */
uint64_t folder_fingerprint(const struct model_folder *folder,
                            const struct folder_version *version);

/* Makes an open file a new version, in one step that a crash cannot leave half done. */
MUST_CHECK enum status repository_store(const char *repository, const char *name, int64_t version,
                                        const char *file_name, int descriptor, struct error *err);

/* Removes the hidden folders that a crash within repository_store() has left. */
void repository_sweep(const char *repository);

/* Whether the text is a version's number, which is then in `*out`. */
bool version_parse(const char *text, int64_t *out);
