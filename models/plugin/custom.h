/* custom.h: a plugin's op as a node of a graph and a step of a plan. Private to this folder.
 *
 * All plugins share one graph op and one kernel, which find the plugin's functions through the
 * node's attributes. What those point to is in the contract's arena, and so outlasts the plans. */
#pragma once

#include "graph/ir/op.h"
#include "models/plugin/plugins.h"

/* An op, and what its inference said about one node. */
struct custom_op {
    const struct plugin_op *plugin;
    uint32_t independent_axes[PLUGIN_MAX_OPERANDS];
};

/* Adds a node, and gives all of the op's outputs. `in` has an entry for each of its inputs. */
void build_custom(struct graph *graph, const struct plugin_op *op, const void *parameters,
                  struct value *const *in, struct value **out);

/* The kernel, if the plugin has one for this device and can be given such tensors. */
const struct kernel *custom_find_kernel(const struct device *device, const struct call *signature);
