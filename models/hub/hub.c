#include "models/hub/hub.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "models/hub/environment.h"
#include "models/hub/puller.h"

bool hub_is_id(const char *source)
{
    struct hub_id id;
    return hub_id_parse(&id, source);
}

/* Asks the hub, once, about the files of this commit that the cache knows nothing of. They are
 * rare or hold only defaults, so the copy still serves if the hub cannot be asked. */
static enum status settle(struct hub_repository *repository, struct hub_access *access,
                          struct hub_copy *copy, struct error *err)
{
    struct hub_id *id = &repository->id;
    char pinned[sizeof id->name + sizeof copy->commit];
    snprintf(pinned, sizeof pinned, "%s@%s", id->name, copy->commit);

    if (!hub_offline_variable() && !access->prohibition) {
        if (puller_run(pinned, false, access, err) == ST_CANCELLED)
            return ST_CANCELLED;
        memcpy(id->revision, copy->commit, sizeof copy->commit);
        TRY(hub_find(repository, copy, err));
    }
    if (copy->unknown_file)
        log_warning("the cache does not tell whether %s has %s, which would change its results; "
                    "run `" PULL_PROGRAM " pull %s` where the hub can be reached",
                    id->name, copy->unknown_file, pinned);
    return ST_OK;
}

enum status hub_resolve(const char *id, struct hub_access *access, char *path, size_t path_bytes,
                        struct error *err)
{
    struct hub_repository repository;
    TRY(hub_repository_init(&repository, id, err));

    struct hub_copy copy;
    enum status status = hub_find(&repository, &copy, err);
    if (status != ST_OK && !hub_offline_variable()) {
        if (access->prohibition)
            return fail(err, ST_FORBIDDEN, "%s is not in the Hugging Face cache, and %s", id,
                        access->prohibition);
        log_info("%s is not in the Hugging Face cache; running `" PULL_PROGRAM " pull`", id);
        TRY(puller_run(id, true, access, err));
        status = hub_find(&repository, &copy, err);
    }
    TRY(status);
    if (copy.unknown_file)
        TRY(settle(&repository, access, &copy, err));

    if ((size_t)snprintf(path, path_bytes, "%s", copy.path.text) >= path_bytes)
        return fail(err, ST_INVALID, "the path of %s is over %zu bytes", id, path_bytes);
    return ST_OK;
}
