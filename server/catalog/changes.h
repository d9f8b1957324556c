/* changes.h: loading and unloading. These functions block, and only one runs at a time.
 *
 * A new version takes over at one stroke, and one that fails to load changes nothing that serves. A
 * version that leaves is freed once its requests have finished, and the change waits for that. */
#pragma once

#include "server/catalog/catalog.h"

/* An ONNX file that came in a request. */
struct given_file {
    int64_t version;
    const char *name;
    struct text bytes;
};

/* What a change is about. Each kind says which members it reads. */
struct change_order {
    const char *name;

    struct text config; /* JSON, with a NUL after it, in place of config.pbtxt; may be absent */
    struct given_file *files; /* in place of the folder's, until the next load */
    size_t file_count;

    int descriptor;
    int64_t version; /* the answer to an upload */
};

typedef enum status change_fn(struct catalog *catalog, struct change_order *order,
                              struct error *err);

/* Quick. Enters the built-ins, the "[NAME=]SOURCE" of each --model, and the repositories' folders,
 * so that they count as loading. */
MUST_CHECK enum status catalog_enter(struct catalog *catalog, const struct string_list *sources,
                                     struct error *err);

/* Loads what has been entered. Only the repositories' models may fail. */
change_fn change_start;

/* Follows the repositories: loads what is new or has changed, and unloads what is gone. A rescan
 * also tries the broken models again, and a poll does not. */
change_fn change_rescan, change_poll;

/* `name`, and optionally `config` and `files`. It loads anew what is loaded already. */
change_fn change_load;

/* `name`. Deletes no file. */
change_fn change_unload;

/* `name`, and the `descriptor` of an ONNX file. With a repository it becomes the next version. */
change_fn change_upload;

/* Quick, on any thread. Refuses a name that no upload can have. */
MUST_CHECK enum status upload_check_name(const struct catalog *catalog, const char *name,
                                         struct error *err);
