/* table.c: the reference functions as kernels. */
#include <string.h>

#include "base/macros.h"
#include "kernels/reference/reference.h"

/* Takes `err` so that each kernel below is one line; nothing here can fail. */
static enum status run_each(void (*compute)(const struct call *), const struct launch *launch,
                            struct error *err)
{
    (void)err;
    for (size_t i = 0; i < launch->count; i++)
        compute(&launch->calls[i]);
    return ST_OK;
}

static enum status run_attention(const struct launch *launch, struct error *err)
{
    return run_each(reference_attention, launch, err);
}

static enum status run_concat(const struct launch *launch, struct error *err)
{
    return run_each(reference_concat, launch, err);
}

static enum status run_cumsum(const struct launch *launch, struct error *err)
{
    return run_each(reference_cumsum, launch, err);
}

static enum status run_elementwise(const struct launch *launch, struct error *err)
{
    return run_each(reference_elementwise, launch, err);
}

static enum status run_gather(const struct launch *launch, struct error *err)
{
    return run_each(reference_gather, launch, err);
}

static enum status run_gather_elements(const struct launch *launch, struct error *err)
{
    return run_each(reference_gather_elements, launch, err);
}

static enum status run_gather_nd(const struct launch *launch, struct error *err)
{
    return run_each(reference_gather_nd, launch, err);
}

static enum status run_layer_norm(const struct launch *launch, struct error *err)
{
    return run_each(reference_layer_norm, launch, err);
}

static enum status run_linear(const struct launch *launch, struct error *err)
{
    return run_each(reference_linear, launch, err);
}

static enum status run_matmul(const struct launch *launch, struct error *err)
{
    return run_each(reference_matmul, launch, err);
}

static enum status run_range(const struct launch *launch, struct error *err)
{
    return run_each(reference_range, launch, err);
}

static enum status run_reduce(const struct launch *launch, struct error *err)
{
    return run_each(reference_reduce, launch, err);
}

static enum status run_softmax(const struct launch *launch, struct error *err)
{
    return run_each(reference_softmax, launch, err);
}

static const struct kernel kernels[] = {
    {"attention", "reference", .run = run_attention},
    {"concat", "reference", .run = run_concat},
    {"cumsum", "reference", .run = run_cumsum},
    {"elementwise", "reference", .run = run_elementwise},
    {"gather", "reference", .run = run_gather},
    {"gather_elements", "reference", .run = run_gather_elements},
    {"gather_nd", "reference", .run = run_gather_nd},
    {"layer_norm", "reference", .run = run_layer_norm},
    {"linear", "reference", .run = run_linear},
    {"matmul", "reference", .run = run_matmul},
    {"range", "reference", .run = run_range},
    {"reduce", "reference", .run = run_reduce},
    {"softmax", "reference", .run = run_softmax},
};

const struct kernel *reference_kernel(const char *op)
{
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        if (strcmp(kernels[i].op, op) == 0)
            return &kernels[i];
    return NULL;
}
