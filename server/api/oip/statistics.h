/* statistics.h: Triton's statistics, for HTTP and gRPC alike. Any thread may gather them. */
#pragma once

#include "server/catalog/catalog.h"

/* Of one version, of every version of a model, or with no name of every model. The response points
 * into the arena alone. */
MUST_CHECK enum status statistics_gather(struct catalog *catalog, const char *name,
                                         const char *version, struct arena *arena,
                                         Inference__ModelStatisticsResponse *out,
                                         struct error *err);
