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
    bool unloads_dependents; /* the members that were loaded only for this ensemble */

    int descriptor;
    int64_t version; /* the answer to an upload */

    const struct model_settings *settings; /* an empty value takes that setting away */
    const char *wanted_version;            /* or NULL for the latest */
    struct served_model *served;           /* the answer to a wake: a reference */
};

typedef enum status change_fn(struct catalog *catalog, struct change_order *order,
                              struct error *err);

/* Quick. Enters the built-ins, the models of the options, and the repositories' folders, so that
 * they count as loading. */
MUST_CHECK enum status catalog_enter(struct catalog *catalog, const struct model_list *models,
                                     struct error *err);

/* Loads what has been entered, or puts it on standby. Only the repositories' models may fail. */
change_fn change_start;

/* Follows the repositories: loads what is new or has changed, and unloads what is gone. A rescan
 * also tries the broken models again, and a poll does not. */
change_fn change_rescan, change_poll;

/* `name`, and optionally `config` and `files`. It loads anew what is loaded already. */
change_fn change_load;

/* `name` and `settings`, which override those that the model has. It loads the model unless that
 * serves with them already. A new name with no source is taken for a hub's id. */
change_fn change_configure;

/* The same members. Downloads what that change would, and alters nothing in the catalog. So it may
 * run beside the others, though not beside itself. */
change_fn change_download;

/* `name` and `wanted_version`. Loads a model that is on standby. */
change_fn change_wake;

/* A rescan, which also takes other options. If they are wrong, nothing changes. A model that does
 * not load with its new settings keeps the old ones, and that is only logged. */
MUST_CHECK enum status catalog_reconfigure(struct catalog *catalog, const struct model_list *models,
                                           struct error *err);

/* `name`, and optionally `unloads_dependents`. Deletes no file. */
change_fn change_unload;

/* `name`, and the `descriptor` of an ONNX file. With a repository it becomes the next version. */
change_fn change_upload;

/* Quick, on any thread. Refuses a name that no upload can have. */
MUST_CHECK enum status upload_check_name(const struct catalog *catalog, const char *name,
                                         struct error *err);
