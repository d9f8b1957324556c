/* drivers.h: the CPU's tuned ops, each for any instruction set. Unless noted, they take FP32, FP16
 * and BF16 with any strides, and compute in f32. */
#pragma once

#include "kernels/cpu/isa.h"

bool accepts_narrow_floats(const struct call *signature);

/* Values of `prepared_inputs`. */
#define WEIGHT_AND_BIAS (1 << 1 | 1 << 2)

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

/* matmul where K is 1. */
bool outer_product_accepts(const struct call *signature);
enum status outer_product_run(const struct isa *isa, const struct launch *launch,
                              struct error *err);

/* conv packs w and the bias, which must be constants. conv_transpose differs only in its state. */
bool conv_accepts(const struct call *signature);
MUST_CHECK enum status conv_prepare(const struct isa *isa, const struct call *signature,
                                    void **state, struct error *err);
MUST_CHECK enum status conv_transpose_prepare(const struct isa *isa, const struct call *signature,
                                              void **state, struct error *err);
void conv_release(struct device *device, void *state);
enum status conv_run(const struct isa *isa, const struct launch *launch, struct error *err);

/* The same where each channel is a group, with one filter. */
bool depthwise_accepts(const struct call *signature);
MUST_CHECK enum status depthwise_prepare(const struct isa *isa, const struct call *signature,
                                         void **state, struct error *err);
void depthwise_release(struct device *device, void *state);
enum status depthwise_run(const struct isa *isa, const struct launch *launch, struct error *err);

bool pooling_accepts(const struct call *signature);
enum status pooling_run(const struct isa *isa, const struct launch *launch, struct error *err);

bool reduce_accepts(const struct call *signature);
enum status reduce_run(const struct isa *isa, const struct launch *launch, struct error *err);

/* rms_norm accepts the same. */
bool layer_norm_accepts(const struct call *signature);
enum status layer_norm_run(const struct isa *isa, const struct launch *launch, struct error *err);
enum status rms_norm_run(const struct isa *isa, const struct launch *launch, struct error *err);

bool rope_accepts(const struct call *signature);
enum status rope_run(const struct isa *isa, const struct launch *launch, struct error *err);

/* These take the types that their ops have. */
enum status cache_write_run(const struct isa *isa, const struct launch *launch, struct error *err);
enum status paged_attention_run(const struct isa *isa, const struct launch *launch,
                                struct error *err);

/* One for all instruction sets: it uses the device's best. */
extern const struct kernel embedding_kernel, widening_gather_kernel;

/* These two take any type. */
enum status elementwise_run(const struct isa *isa, const struct launch *launch, struct error *err);
enum status concat_run(const struct isa *isa, const struct launch *launch, struct error *err);

enum status chain_run(const struct isa *isa, const struct launch *launch, struct error *err);
enum status attention_run(const struct isa *isa, const struct launch *launch, struct error *err);
enum status softmax_run(const struct isa *isa, const struct launch *launch, struct error *err);
enum status log_softmax_run(const struct isa *isa, const struct launch *launch, struct error *err);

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
