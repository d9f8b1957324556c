#include "kernels/cpu/at_load.h"

#include <stdlib.h>

#include "base/macros.h"
#include "kernels/cpu/isa.h"

enum status cpu_multiply_at_load(const struct device *cpu, const struct dense_product *product,
                                 struct error *err)
{
    const struct isa *isa = cpu_isa(cpu);
    int64_t width = isa->panel_columns, depth = product->depth;
    float *panel = calloc((size_t)(MAX(depth, 1) * width), sizeof *panel);
    if (!panel)
        return fail_no_memory(err);

    for (int64_t first = 0; first < product->columns; first += width) {
        int64_t count = MIN(width, product->columns - first);
        isa->transpose(panel, width, product->weight + first * depth, depth, depth, count);
        isa->multiply(&(struct panel_product){
            .m = product->rows,
            .n = count,
            .k = depth,
            .a = product->x,
            .a_stride = depth,
            .b = panel,
            .b_stride = width,
            .bias = product->bias ? product->bias + first : NULL,
            .c = product->y + first,
            .c_stride = product->columns,
            .activation = FN_COPY,
        });
    }
    free(panel);
    return ST_OK;
}
