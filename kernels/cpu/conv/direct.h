/* direct.h: the direct kernel, for another to fall back on. */
#pragma once

#include "kernels/cpu/conv/patches.h"
#include "kernels/cpu/stream.h"

/* The region starts at a panel. This overwrites the share's scratch. */
void direct_compute_region(const struct share *share, const struct conv_layer *layer,
                           const struct conv_region *region);
