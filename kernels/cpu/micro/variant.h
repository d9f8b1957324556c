/* variant.h: makes one instruction set's `struct isa`, from the vectors that it defines. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/micro/attend.h"
#include "kernels/cpu/micro/cells.h"
#include "kernels/cpu/micro/moves.h"
#include "kernels/cpu/micro/multiply.h"
#include "kernels/cpu/micro/paged.h"
#include "kernels/cpu/micro/rms_norm.h"
#include "kernels/cpu/micro/rope.h"
#include "kernels/cpu/micro/rows.h"
#include "kernels/cpu/micro/weigh.h"
#include "kernels/cpu/micro/window.h"

#ifdef PAIRED_ROWS
#include "kernels/cpu/micro/pairs.h"
BIND_PREPARE(ISA_SYMBOL, paired_linear)
BIND_PREPARE(ISA_SYMBOL, paired_linear_in_place)
#endif

_Static_assert(MAX_PANEL_COLUMNS % PANEL_COLUMNS == 0, "blocks must hold whole panels");

BIND_PREPARE(ISA_SYMBOL, linear)
BIND_PREPARE(ISA_SYMBOL, linear_in_place)
BIND_PREPARE(ISA_SYMBOL, recurrent)

BIND_RUN(ISA_SYMBOL, linear)
BIND_RUN(ISA_SYMBOL, matmul)
BIND_RUN(ISA_SYMBOL, recurrent)

#define BIND_STATELESS(driver, op, prefix, accepts) BIND_RUN(ISA_SYMBOL, driver)
STATELESS_DRIVER_LIST(BIND_STATELESS)

#define STATELESS_ROW(driver, op, prefix, accepts) \
    {op, prefix ISA_NAME, ISA_NEEDS, accepts, .run = run_##driver},

/* clang-format off */
static const struct kernel isa_kernels[] = {
    STATELESS_DRIVER_LIST(STATELESS_ROW)
#ifdef PAIRED_ROWS
    {"linear", "paired_" ISA_NAME, ISA_NEEDS | CPU_ADDERS, paired_linear_accepts,
     prepare_paired_linear, linear_release, WEIGHT_AND_BIAS, run_linear,
     prepare_paired_linear_in_place},
#endif
    {"linear", "packed_" ISA_NAME, ISA_NEEDS, accepts_narrow_floats, prepare_linear, linear_release,
     WEIGHT_AND_BIAS, run_linear, prepare_linear_in_place},
    {"matmul", "tiled_" ISA_NAME, ISA_NEEDS, NULL, matmul_prepare, matmul_release, 0,
     .run = run_matmul},
    {"recurrent", "packed_" ISA_NAME, ISA_NEEDS, recurrent_accepts, prepare_recurrent,
     recurrent_release, RECURRENT_CONSTANTS, .run = run_recurrent},
};
/* clang-format on */

const struct isa ISA_SYMBOL = {
    .name = ISA_NAME,
    .needs = ISA_NEEDS,
    .lanes = LANES,
    .tile_rows = TILE_ROWS,
    .panel_columns = PANEL_COLUMNS,
    .multiply = multiply,
    .slide = slide,
    .map = map,
    .normalize = normalize,
    .normalize_rms = normalize_rms,
    .rotate = rotate,
    .softmax = softmax,
    .choose = choose,
    .accumulate = accumulate,
    .largest = largest,
    .exponentiate = exponentiate,
    .score_keys = score_keys,
    .weigh_scores = weigh_scores,
    .add_values = add_values,
    .attend_page = attend_page,
    .join_strands = join_strands,
    .multiply_strips = multiply_strips,
    .update_cells = update_cells,
    .scale_queries = scale_queries,
    .transpose = transpose,
    .fill = fill,
    .widen = widen,
    .narrow = narrow,
#ifdef PAIRED_ROWS
    .stage_pairs = stage_pairs,
    .multiply_paired = multiply_paired,
    .scale_panel = scale_panel,
    .unscale_panel = unscale_panel,
#endif
    .kernels = isa_kernels,
    .kernel_count = COUNT_OF(isa_kernels),
};
