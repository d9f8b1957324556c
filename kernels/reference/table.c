/* table.c: the reference functions as kernels. */
#include <string.h>

#include "base/macros.h"
#include "kernels/reference/reference.h"

#define RUN_EACH_CALL(op)                                                       \
    static enum status run_##op(const struct launch *launch, struct error *err) \
    {                                                                           \
        (void)err;                                                              \
        for (size_t i = 0; i < launch->count; i++)                              \
            reference_##op(&launch->calls[i]);                                  \
        return ST_OK;                                                           \
    }
REFERENCE_OP_LIST(RUN_EACH_CALL)

#define KERNEL_ROW(op) {#op, "reference", .run = run_##op},
static const struct kernel kernels[] = {REFERENCE_OP_LIST(KERNEL_ROW)};

const struct kernel *reference_kernel(const char *op)
{
    for (size_t i = 0; i < COUNT_OF(kernels); i++)
        if (strcmp(kernels[i].op, op) == 0)
            return &kernels[i];
    return NULL;
}
