/* dft.h: the parts of the op dft, for a driver that spreads its rows over threads. */
#pragma once

#include "kernels/kernel.h"

/* Fills the call's room with what all its rows share. */
void dft_fill_tables(const struct call *call);

/* How much memory of its own a row needs while it is transformed. */
size_t dft_row_bytes(const struct call *call);

/* Transforms rows [begin, end). With no `memory`, it uses the rest of the call's room. */
void dft_transform_rows(const struct call *call, int64_t begin, int64_t end, void *memory);
