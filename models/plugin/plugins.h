/* plugins.h: the ops that shared libraries add, as include/tensord/op.h lets them.
 *
 * A set is opened at start and constant afterwards, so any thread may use it. It must outlast the
 * models that were loaded with it. NULL is a set with no ops. */
#pragma once

#include "base/status.h"
#include "include/tensord/op.h"

struct plugin_set;

/* An op whose description has been checked. */
/* Of an op's inputs, and of its outputs. A call shows them to the plugin from the stack. */
#define PLUGIN_MAX_OPERANDS 64

struct plugin_op {
    struct tensord_op definition; /* with zeros in the fields that are newer than its plugin */
    const char *label;            /* "domain.name" */
    const char *path;             /* of its plugin */
};

/* Loads the libraries, which runs their code. */
MUST_CHECK enum status plugins_open(const char *const *paths, size_t count, struct plugin_set **out,
                                    struct error *err);
void plugins_close(struct plugin_set *plugins); /* accepts NULL */

/* NULL if no plugin has it. */
const struct plugin_op *plugins_find(const struct plugin_set *plugins, const char *domain,
                                     const char *name);
