/* kernels.h: the drivers of conv and conv_transpose, each for any instruction set. Their state is a
 * `struct conv_filters`, made of w and the bias, which must be constants. */
#pragma once

#include "kernels/cpu/conv/conv_isa.h"

void filters_release(struct device *device, void *state);

/* Any window and groups, in FP32, FP16 and BF16 with any strides. */
bool direct_accepts(const struct call *signature);
MUST_CHECK enum status direct_prepare(const struct conv_isa *isa, const struct call *signature,
                                      void **state, struct error *err);
enum status direct_run(const struct launch *launch, struct error *err);
enum status transposed_run(const struct launch *launch, struct error *err);

/* The same where each channel is a group, with one filter. */
bool depthwise_accepts(const struct call *signature);
MUST_CHECK enum status depthwise_prepare(const struct conv_isa *isa, const struct call *signature,
                                         void **state, struct error *err);
enum status depthwise_run(const struct launch *launch, struct error *err);

/* FP32 with 3 by 3 taps, by Winograd's minimal filtering. */
bool winograd_accepts(const struct call *signature);
MUST_CHECK enum status winograd_prepare(const struct conv_isa *isa, const struct call *signature,
                                        void **state, struct error *err);
enum status winograd_run(const struct launch *launch, struct error *err);
