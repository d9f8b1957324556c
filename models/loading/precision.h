/* precision.h: what --precision comes to for one model. Private to models/. */
#pragma once

#include "graph/compiler/program.h"
#include "models/binding.h"

#define F16_ADVICE "it may have overflowed FP16; --precision bf16 has the range of FP32"

/* What a checkpoint's weights compute in, with these devices. */
enum precision checkpoint_precision(const struct model_config *config);

/* Whether the model is placed only on GPUs. */
bool is_only_on_gpus(const struct device_set *devices);

/* program_compile(), or the reason why the devices cannot honour the precision. Either way it
 * destroys the graph. */
MUST_CHECK enum status compile_in_precision(struct graph *graph, const struct model_config *config,
                                            struct program **out, struct error *err);

/* Fails if an output holds a NaN or an infinity. */
MUST_CHECK enum status refuse_overflow(const struct binding *binding, struct error *err);
