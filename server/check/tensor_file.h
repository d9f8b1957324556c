/* tensor_file.h: reads a file that holds one tensor. */
#pragma once

#include "base/arena.h"
#include "base/tensor.h"

/* NumPy's .npy, or else ONNX's TensorProto. The tensor is dense, and in the arena. */
MUST_CHECK enum status tensor_file_read(const char *path, struct arena *arena, struct tensor *out,
                                        struct error *err);
