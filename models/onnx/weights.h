/* weights.h: reads a tensor's bytes from wherever the file keeps them to where they will live. */
#pragma once

#include "base/tensor.h"
#include "graph/ir/blob.h"
#include "models/onnx/reader.h"

struct weight {
    enum dtype dtype;
    struct shape shape;
    struct blob *blob; /* the caller's to release */
};

MUST_CHECK enum status onnx_read_weight(const struct onnx_file *onnx, const Onnx__Tensor *tensor,
                                        struct weight *out, struct error *err);

MUST_CHECK enum status onnx_tensor_shape(const Onnx__Tensor *tensor, struct shape *out,
                                         struct error *err);

/* The number of the type that is BYTES here. Those who take it ask for it apart. */
#define ONNX_STRING 8

/* Refuses, by name, strings and the types that we lack. */
MUST_CHECK enum status onnx_dtype(int64_t number, enum dtype *out, struct error *err);

/* Likewise, where the type may be that of strings. */
MUST_CHECK enum status onnx_any_dtype(int64_t number, enum dtype *out, struct error *err);
