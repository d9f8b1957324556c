#include "graph/ir/cost.h"

#include "kernels/kernel.h"

/* Both are in flops of a large product, and right to within a few times. The reference kernels work
 * on one number at a time, on one thread. */
#define ELEMENT_OP_COST 64
#define REFERENCE_OP_COST 1024

const struct dim *node_flops(struct dim_table *dims, const struct node *node)
{
    return node->op->flops ? node->op->flops(dims, node)
                           : dims_elements(dims, &node->out[0]->shape);
}

const struct dim *node_cost(struct dim_table *dims, const struct node *node,
                            const struct kernel *kernel)
{
    const struct op *op = node->op;
    const struct dim *flops = node_flops(dims, node);
    const struct dim *element_ops = op->element_ops ? op->element_ops(dims, node) : flops;

    if (kernel == reference_kernel(op->name))
        return dim_mul(dims, dim_add(dims, flops, element_ops),
                       dim_constant(dims, REFERENCE_OP_COST));
    return dim_add(dims, flops, dim_mul(dims, element_ops, dim_constant(dims, ELEMENT_OP_COST)));
}
