/* copies.h: copies dense tensors that have to outlive the memory that they were computed in. */
#pragma once

#include "base/tensor.h"

/* The room that a copy takes, with any texts. The next copy may follow it, and is then aligned. */
size_t tensor_copy_bytes(const struct tensor *tensor);

/* `room` has that many bytes, and is aligned for any type. */
struct tensor tensor_copy(const struct tensor *tensor, void *room);

/* About how long that takes. This itself is quick. */
double tensor_copy_ns(const struct tensor *tensor);
