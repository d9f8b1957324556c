#include <math.h>

#include "kernels/quantized.h"
#include "kernels/reference/reference.h"

void byte_grid_store(const struct tensor *grid, float low, float high)
{
    float scale = high == low ? 1 : (high - low) / UINT8_MAX;
    struct row row = row_at(grid, 0);
    row_store(&row, GRID_SCALE, scale);
    row_store(&row, GRID_ZERO, fminf(fmaxf(rintf(-low / scale), 0), UINT8_MAX));
}

void reference_byte_grid(const struct call *call)
{
    float low = 0;
    float high = 0;
    bool is_finite = true;

    struct walk walk;
    for (walk_elements(&walk, call->in, 1); walk.left > 0; walk_next(&walk)) {
        for (int64_t i = 0; i < walk.length; i++) {
            float x = (float)row_load(&walk.row[0], i);
            low = fminf(low, x);
            high = fmaxf(high, x);
            is_finite &= isfinite(x) != 0;
        }
    }
    byte_grid_store(&call->out[0], low, is_finite ? high : NAN);
}
