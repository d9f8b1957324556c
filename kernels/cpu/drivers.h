/* drivers.h: the CPU's tuned ops, each for any instruction set. Unless noted, they take FP32, FP16
 * and BF16 with any strides, and compute in f32. */
#pragma once

#include "kernels/cpu/isa.h"

/* The drivers that keep no state. A row declares NAME_run() and its test of signatures, and gives
 * each instruction set a kernel, which comes before those with state. */
#define STATELESS_DRIVER_LIST(X)                                                     \
    /* name, op, what the kernel's name starts with, the signatures that it takes */ \
    X(attention, "attention", "flash_", accepts_narrow_floats)                       \
    X(cache_write, "cache_write", "", accepts_anything)                              \
    X(chain, "chain", "", accepts_narrow_floats)                                     \
    X(concat, "concat", "", accepts_anything)                                        \
    X(elementwise, "elementwise", "", accepts_anything)                              \
    X(layer_norm, "layer_norm", "", layer_norm_accepts)                              \
    X(log_softmax, "log_softmax", "", accepts_narrow_floats)                         \
    X(outer_product, "matmul", "k1_", outer_product_accepts)                         \
    X(paged_attention, "paged_attention", "", accepts_anything)                      \
    X(pooling, "pool", "", pooling_accepts)                                          \
    X(reduce, "reduce", "", reduce_accepts)                                          \
    X(rms_norm, "rms_norm", "", layer_norm_accepts)                                  \
    X(rope, "rope", "", rope_accepts)                                                \
    X(softmax, "softmax", "", accepts_narrow_floats)

#define DRIVER_DECLARATION(driver, op, prefix, accepts) \
    bool accepts(const struct call *signature);         \
    enum status driver##_run(const struct isa *isa, const struct launch *launch, struct error *err);
STATELESS_DRIVER_LIST(DRIVER_DECLARATION)

/* Values of `prepared_inputs`. */
#define WEIGHT_AND_BIAS (1 << 1 | 1 << 2)
#define RECURRENT_CONSTANTS (WEIGHT_AND_BIAS | 1 << 3)

/* linear packs w and the bias. */
MUST_CHECK enum status linear_prepare(const struct isa *isa, const struct call *signature,
                                      void **state, struct error *err);
MUST_CHECK enum status linear_in_place_prepare(const struct isa *isa, const struct call *signature,
                                               void **state, struct error *err);
void linear_release(struct device *device, void *state);
enum status linear_run(const struct isa *isa, const struct launch *launch, struct error *err);

/* The same where FP32 products are paired, if the weights' values allow: see pairing.h. */
bool paired_linear_accepts(const struct call *signature);
MUST_CHECK enum status paired_linear_in_place_prepare(const struct isa *isa,
                                                      const struct call *signature, void **state,
                                                      struct error *err);
MUST_CHECK enum status paired_linear_prepare(const struct isa *isa, const struct call *signature,
                                             void **state, struct error *err);

/* matmul also takes FP64. Its state is OpenBLAS. */
MUST_CHECK enum status matmul_prepare(struct device *device, const struct call *signature,
                                      void **state, struct error *err);
void matmul_release(struct device *device, void *state);
enum status matmul_run(const struct isa *isa, const struct launch *launch, struct error *err);

/* recurrent takes FP32 with contiguous rows, and packs its weights, bias and peepholes. */
bool recurrent_accepts(const struct call *signature);
MUST_CHECK enum status recurrent_prepare(const struct isa *isa, const struct call *signature,
                                         void **state, struct error *err);
void recurrent_release(struct device *device, void *state);
enum status recurrent_run(const struct isa *isa, const struct launch *launch, struct error *err);

/* One for all instruction sets: it uses the device's best. */
extern const struct kernel dft_kernel, embedding_kernel, embedding_bag_kernel,
    relative_attention_kernel, suppress_boxes_kernel, widening_gather_kernel;

/* These need no vector code of an instruction set. */
extern const struct kernel bucketize_kernel, tree_ensemble_kernel, squared_distances_kernel;

/* A driver's functions take the instruction set, and a kernel's do not. */
#define BIND_PREPARE(isa, driver)                                                            \
    static enum status prepare_##driver(struct device *device, const struct call *signature, \
                                        void **state, struct error *err)                     \
    {                                                                                        \
        (void)device;                                                                        \
        return driver##_prepare(&(isa), signature, state, err);                              \
    }
#define BIND_RUN(isa, driver)                                                       \
    static enum status run_##driver(const struct launch *launch, struct error *err) \
    {                                                                               \
        return driver##_run(&(isa), launch, err);                                   \
    }
