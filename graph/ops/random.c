/* random.c: tensors of random numbers. */
#include "graph/ops/random.h"

#include "graph/ir/source.h"
#include "graph/ir/subgraph.h"

static void random_infer(struct graph *graph, struct node *node)
{
    if (require_floats(graph, &(struct node){NODE_INPUTS(node->in[0], node->in[1])}))
        node_set_output(graph, node, 0, node->in[0]->dtype, &node->shape);
}

const struct op op_random = {
    .name = "random",
    .attrs_bytes = offsetof(struct random_attrs, has_seed) + sizeof(bool),
    .infer = random_infer,
    .follow = follow_none,
    .is_random = true,
    .precision.narrowing = NARROW_AS_WRITTEN,
};

/* The trip that each loop around the graph is in. A branch carries nothing. */
static struct value *trips_around(struct graph *graph)
{
    const struct dim *trips[MAX_CONTENTS];
    int64_t count = 0;
    for (const struct graph *body = graph; body && count < MAX_CONTENTS; body = body->outer)
        if (body->carried_count > 0)
            trips[count++] = loop_trip(body);
    return graph_sizes(graph, DT_I64, &(struct shape){1, {count}}, trips);
}

struct value *build_random(struct graph *graph, struct value *offset, struct value *scale,
                           const struct dims *shape, struct random_attrs attrs)
{
    /* Equal nodes would be merged, so each that has no seed gets a number of its own. */
    if (!attrs.has_seed)
        attrs.seed = (uint32_t)graph->node_count;
    struct value *trips = trips_around(graph);
    return graph_add(graph, &(struct node){.op = &op_random,
                                           NODE_INPUTS(offset, scale, trips),
                                           .attrs.kernel.random = attrs,
                                           .shape = *shape});
}
