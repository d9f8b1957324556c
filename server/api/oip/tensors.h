/* tensors.h: what the Open Inference Protocol says of tensors, in JSON and protobuf alike. */
#pragma once

#include "base/buffer.h"
#include "base/tensor.h"
#include "base/text.h"

MUST_CHECK enum status datatype_parse(const char *name, enum dtype *out, struct error *err);

/* Refuses a parameter of an input or an output that cannot be ignored. */
MUST_CHECK enum status check_tensor_parameter(const char *key, struct error *err);

/* The size of a dense tensor's binary form, and that form. Numbers are attached, not copied. */
size_t binary_bytes(const struct tensor *tensor);
void binary_pack(struct buffer *buffer, const struct tensor *tensor);

/* Whether that many bytes can be the binary form of a tensor with this checked shape. */
MUST_CHECK enum status binary_check_size(uint64_t size_bytes, enum dtype dtype,
                                         const struct shape *shape, struct error *err);

/* Reads the binary form: little-endian elements, each of BYTES with its length before it as a u32.
 * The tensor points into `packed`, which must be writable, unless that is misaligned. */
MUST_CHECK enum status binary_unpack(struct text packed, enum dtype dtype,
                                     const struct shape *shape, struct arena *arena,
                                     struct tensor *out, struct error *err);
