/* environment.h: the variables of huggingface_hub, read as that library reads them, so that
 * both programs find the same cache and the same token. An empty variable counts as unset. */
#pragma once

#include "models/hub/cache.h"

/* The variable's value, else that of its older name, else NULL. `older_name` may be NULL. */
const char *hub_variable(const char *name, const char *older_name);

/* Whether it is 1, ON, YES or TRUE, in any case. */
bool hub_switch_is_on(const char *name);

/* The name of the variable that forbids downloads, or NULL if none does. */
const char *hub_offline_variable(void);

MUST_CHECK enum status hub_cache_path(struct hub_path *path, struct error *err);

/* Where `hf auth login` keeps its token. */
MUST_CHECK enum status hub_token_path(struct hub_path *path, struct error *err);
