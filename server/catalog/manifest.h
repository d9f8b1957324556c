/* manifest.h: the models that the options name, with --model and the sections merged by name. */
#pragma once

#include "server/catalog/recipe.h"

/* It owns its texts. A zeroed one is empty. */
struct manifest {
    struct model_options defaults;
    struct model_section *models;
    size_t count;
    struct default_name *default_names; /* of the sources that came without a name */
    struct arena arena;
};

/* Refuses what is wrong whatever the models' files hold. With no `devices`, their names go
 * unchecked. A source keeps the name that it got in `earlier`, which may be NULL. Call
 * manifest_fini() even if this fails. */
MUST_CHECK enum status manifest_init(struct manifest *manifest, const struct model_list *list,
                                     const struct manifest *earlier,
                                     const struct device_set *devices, struct error *err);
void manifest_fini(struct manifest *manifest);

/* Empty ones, if it has no model of that name. */
const struct model_settings *manifest_settings(const struct manifest *manifest, const char *name);

bool is_builtin_name(const char *name);
