/* repository.h: Triton's repository extension, for HTTP and gRPC alike. Any thread may call these.
 */
#pragma once

#include "server/api/api.h"

/* The one parameter of an unload. */
#define UNLOAD_DEPENDENTS "unload_dependents"

/* Blocks. The response points into the arena alone. */
MUST_CHECK enum status repository_index(struct catalog *catalog, bool only_ready,
                                        struct arena *arena,
                                        Inference__RepositoryIndexResponse *out, struct error *err);

/* Adds one parameter of a load to its order, if the caller has the right to it. The value of
 * "config" needs a NUL after it, and all must last as long as the order. */
MUST_CHECK enum status repository_add_parameter(const struct api *api, struct exchange *exchange,
                                                const char *key, struct text value,
                                                struct change_order *order, struct error *err);

static inline bool is_file_parameter(const char *key)
{
    return strncmp(key, "file:", strlen("file:")) == 0;
}
