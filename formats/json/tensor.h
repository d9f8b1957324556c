/* tensor.h: shapes and tensor data from JSON. */
#pragma once

#include "base/tensor.h"
#include "formats/json/reader.h"

/* An array of dimensions, checked with shape_check(). */
MUST_CHECK enum status json_read_shape(struct json_reader *reader, struct shape *out);

/* The elements in row-major order, into the reader's arena. They may be flat, or nested along any
 * of the shape's axes. Nothing is allocated for a shape that the text is too short to fill. */
MUST_CHECK enum status json_read_tensor(struct json_reader *reader, enum dtype dtype,
                                        const struct shape *shape, struct tensor *out);
