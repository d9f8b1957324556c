/* variant.h: makes one instruction set's `struct isa`, from the vectors that it defines. */
#pragma once

#include "base/macros.h"
#include "kernels/cpu/drivers.h"
#include "kernels/cpu/micro/attend.h"
#include "kernels/cpu/micro/moves.h"
#include "kernels/cpu/micro/multiply.h"
#include "kernels/cpu/micro/paged.h"
#include "kernels/cpu/micro/rope.h"
#include "kernels/cpu/micro/rows.h"
#include "kernels/cpu/micro/window.h"

#ifdef PAIRED_ROWS
#include "kernels/cpu/micro/pairs.h"
BIND_PREPARE(ISA_SYMBOL, paired_linear)
BIND_PREPARE(ISA_SYMBOL, paired_linear_in_place)
#endif

_Static_assert(MAX_PANEL_COLUMNS % PANEL_COLUMNS == 0, "blocks must hold whole panels");

BIND_PREPARE(ISA_SYMBOL, conv)
BIND_PREPARE(ISA_SYMBOL, conv_transpose)
BIND_PREPARE(ISA_SYMBOL, depthwise)
BIND_PREPARE(ISA_SYMBOL, linear)
BIND_PREPARE(ISA_SYMBOL, linear_in_place)

BIND_RUN(ISA_SYMBOL, attention)
BIND_RUN(ISA_SYMBOL, cache_write)
BIND_RUN(ISA_SYMBOL, chain)
BIND_RUN(ISA_SYMBOL, concat)
BIND_RUN(ISA_SYMBOL, conv)
BIND_RUN(ISA_SYMBOL, depthwise)
BIND_RUN(ISA_SYMBOL, elementwise)
BIND_RUN(ISA_SYMBOL, layer_norm)
BIND_RUN(ISA_SYMBOL, linear)
BIND_RUN(ISA_SYMBOL, log_softmax)
BIND_RUN(ISA_SYMBOL, matmul)
BIND_RUN(ISA_SYMBOL, outer_product)
BIND_RUN(ISA_SYMBOL, paged_attention)
BIND_RUN(ISA_SYMBOL, pooling)
BIND_RUN(ISA_SYMBOL, reduce)
BIND_RUN(ISA_SYMBOL, rms_norm)
BIND_RUN(ISA_SYMBOL, rope)
BIND_RUN(ISA_SYMBOL, softmax)

static const struct kernel isa_kernels[] = {
#ifdef PAIRED_ROWS
    {"linear", "paired_" ISA_NAME, ISA_NEEDS | CPU_ADDERS, paired_linear_accepts,
     prepare_paired_linear, linear_release, WEIGHT_AND_BIAS, run_linear,
     prepare_paired_linear_in_place},
#endif
    {"linear", "packed_" ISA_NAME, ISA_NEEDS, accepts_narrow_floats, prepare_linear, linear_release,
     WEIGHT_AND_BIAS, run_linear, prepare_linear_in_place},
    {"conv", "depthwise_" ISA_NAME, ISA_NEEDS, depthwise_accepts, prepare_depthwise,
     depthwise_release, WEIGHT_AND_BIAS, .run = run_depthwise},
    {"conv", "packed_" ISA_NAME, ISA_NEEDS, conv_accepts, prepare_conv, conv_release,
     WEIGHT_AND_BIAS, .run = run_conv},
    {"conv_transpose", "packed_" ISA_NAME, ISA_NEEDS, conv_accepts, prepare_conv_transpose,
     conv_release, WEIGHT_AND_BIAS, .run = run_conv},
    {"pool", ISA_NAME, ISA_NEEDS, pooling_accepts, .run = run_pooling},
    {"matmul", "k1_" ISA_NAME, ISA_NEEDS, outer_product_accepts, .run = run_outer_product},
    {"matmul", "tiled_" ISA_NAME, ISA_NEEDS, NULL, matmul_prepare, matmul_release, 0,
     .run = run_matmul},
    {"attention", "flash_" ISA_NAME, ISA_NEEDS, accepts_narrow_floats, .run = run_attention},
    {"softmax", ISA_NAME, ISA_NEEDS, accepts_narrow_floats, .run = run_softmax},
    {"log_softmax", ISA_NAME, ISA_NEEDS, accepts_narrow_floats, .run = run_log_softmax},
    {"layer_norm", ISA_NAME, ISA_NEEDS, layer_norm_accepts, .run = run_layer_norm},
    {"rms_norm", ISA_NAME, ISA_NEEDS, layer_norm_accepts, .run = run_rms_norm},
    {"rope", ISA_NAME, ISA_NEEDS, rope_accepts, .run = run_rope},
    {"cache_write", ISA_NAME, ISA_NEEDS, .run = run_cache_write},
    {"paged_attention", ISA_NAME, ISA_NEEDS, .run = run_paged_attention},
    {"elementwise", ISA_NAME, ISA_NEEDS, .run = run_elementwise},
    {"chain", ISA_NAME, ISA_NEEDS, accepts_narrow_floats, .run = run_chain},
    {"reduce", ISA_NAME, ISA_NEEDS, reduce_accepts, .run = run_reduce},
    {"concat", ISA_NAME, ISA_NEEDS, .run = run_concat},
};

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
