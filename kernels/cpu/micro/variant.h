/* variant.h: makes one instruction set's `struct isa`, from the vectors that it has defined. */
#pragma once

#include "kernels/cpu/drivers.h"
#include "kernels/cpu/micro/moves.h"
#include "kernels/cpu/micro/multiply.h"
#include "kernels/cpu/micro/rows.h"
#include "kernels/cpu/micro/window.h"

_Static_assert(MAX_PANEL_COLUMNS % PANEL_COLUMNS == 0, "blocks must hold whole panels");

/* A driver's functions take the instruction set, and a kernel's do not. */
#define BIND_PREPARE(driver)                                                                 \
    static enum status prepare_##driver(struct device *device, const struct call *signature, \
                                        void **state, struct error *err)                     \
    {                                                                                        \
        (void)device;                                                                        \
        return driver##_prepare(&ISA_SYMBOL, signature, state, err);                         \
    }
#define BIND_RUN(driver)                                                            \
    static enum status run_##driver(const struct launch *launch, struct error *err) \
    {                                                                               \
        return driver##_run(&ISA_SYMBOL, launch, err);                              \
    }

BIND_PREPARE(conv)
BIND_PREPARE(depthwise)
BIND_PREPARE(linear)

BIND_RUN(attention)
BIND_RUN(chain)
BIND_RUN(concat)
BIND_RUN(conv)
BIND_RUN(depthwise)
BIND_RUN(elementwise)
BIND_RUN(layer_norm)
BIND_RUN(linear)
BIND_RUN(matmul)
BIND_RUN(outer_product)
BIND_RUN(pooling)
BIND_RUN(reduce)
BIND_RUN(softmax)

#define WEIGHT_AND_BIAS (1 << 1 | 1 << 2)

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
    .choose = choose,
    .accumulate = accumulate,
    .largest = largest,
    .exponentiate = exponentiate,
    .weigh_scores = weigh_scores,
    .scale_queries = scale_queries,
    .transpose = transpose,
    .fill = fill,
    .widen = widen,
    .narrow = narrow,
    .kernels =
        {
            {"linear", "packed_" ISA_NAME, ISA_NEEDS, accepts_narrow_floats, prepare_linear,
             linear_release, WEIGHT_AND_BIAS, run_linear},
            {"conv", "depthwise_" ISA_NAME, ISA_NEEDS, depthwise_accepts, prepare_depthwise,
             depthwise_release, WEIGHT_AND_BIAS, run_depthwise},
            {"conv", "packed_" ISA_NAME, ISA_NEEDS, conv_accepts, prepare_conv, conv_release,
             WEIGHT_AND_BIAS, run_conv},
            {"pool", ISA_NAME, ISA_NEEDS, pooling_accepts, .run = run_pooling},
            {"matmul", "k1_" ISA_NAME, ISA_NEEDS, outer_product_accepts, .run = run_outer_product},
            {"matmul", "tiled_" ISA_NAME, ISA_NEEDS, NULL, matmul_prepare, matmul_release, 0,
             run_matmul},
            {"attention", "flash_" ISA_NAME, ISA_NEEDS, accepts_narrow_floats,
             .run = run_attention},
            {"softmax", ISA_NAME, ISA_NEEDS, accepts_narrow_floats, .run = run_softmax},
            {"layer_norm", ISA_NAME, ISA_NEEDS, layer_norm_accepts, .run = run_layer_norm},
            {"elementwise", ISA_NAME, ISA_NEEDS, elementwise_accepts, .run = run_elementwise},
            {"chain", ISA_NAME, ISA_NEEDS, accepts_narrow_floats, .run = run_chain},
            {"reduce", ISA_NAME, ISA_NEEDS, reduce_accepts, .run = run_reduce},
            {"concat", ISA_NAME, ISA_NEEDS, .run = run_concat},
        },
};
