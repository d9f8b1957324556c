/* variant.h: makes one instruction set's `struct isa`, from the vectors that it has defined. */
#pragma once

#include "kernels/cpu/drivers.h"
#include "kernels/cpu/micro/moves.h"
#include "kernels/cpu/micro/multiply.h"
#include "kernels/cpu/micro/rows.h"

_Static_assert(MAX_PANEL_COLUMNS % PANEL_COLUMNS == 0, "blocks must hold whole panels");

static enum status prepare_linear(struct device *device, const struct call *signature, void **state,
                                  struct error *err)
{
    (void)device;
    return linear_prepare(&ISA_SYMBOL, signature, state, err);
}

static enum status run_linear(const struct launch *launch, struct error *err)
{
    return linear_run(&ISA_SYMBOL, launch, err);
}

static enum status run_outer_product(const struct launch *launch, struct error *err)
{
    return outer_product_run(&ISA_SYMBOL, launch, err);
}

static enum status run_matmul(const struct launch *launch, struct error *err)
{
    return matmul_run(&ISA_SYMBOL, launch, err);
}

static enum status run_attention(const struct launch *launch, struct error *err)
{
    return attention_run(&ISA_SYMBOL, launch, err);
}

static enum status run_softmax(const struct launch *launch, struct error *err)
{
    return softmax_run(&ISA_SYMBOL, launch, err);
}

static enum status run_layer_norm(const struct launch *launch, struct error *err)
{
    return layer_norm_run(&ISA_SYMBOL, launch, err);
}

static enum status run_elementwise(const struct launch *launch, struct error *err)
{
    return elementwise_run(&ISA_SYMBOL, launch, err);
}

const struct isa ISA_SYMBOL = {
    .name = ISA_NAME,
    .needs = ISA_NEEDS,
    .lanes = LANES,
    .panel_columns = PANEL_COLUMNS,
    .multiply = multiply,
    .map = map,
    .normalize = normalize,
    .largest = largest,
    .exponentiate = exponentiate,
    .weigh_scores = weigh_scores,
    .scale_queries = scale_queries,
    .transpose = transpose,
    .widen = widen,
    .narrow = narrow,
    .kernels =
        {
            {"linear", "packed_" ISA_NAME, ISA_NEEDS, accepts_narrow_floats, prepare_linear,
             linear_release, 1 << 1 | 1 << 2, run_linear},
            {"matmul", "k1_" ISA_NAME, ISA_NEEDS, outer_product_accepts, .run = run_outer_product},
            {"matmul", "tiled_" ISA_NAME, ISA_NEEDS, NULL, matmul_prepare, matmul_release, 0,
             run_matmul},
            {"attention", "flash_" ISA_NAME, ISA_NEEDS, accepts_narrow_floats,
             .run = run_attention},
            {"softmax", ISA_NAME, ISA_NEEDS, accepts_narrow_floats, .run = run_softmax},
            {"layer_norm", ISA_NAME, ISA_NEEDS, layer_norm_accepts, .run = run_layer_norm},
            {"elementwise", ISA_NAME, ISA_NEEDS, elementwise_accepts, .run = run_elementwise},
        },
};
