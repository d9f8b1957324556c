/* reader.h: parses an ONNX file, but for its weights.
 *
 * protobuf-c copies every `bytes` field. So the file is first scanned into a slim copy that holds
 * only the fields that we know, and in place of each tensor's `raw_data` the range of the file
 * where that lies. */
#pragma once

#include "base/arena.h"
#include "base/file.h"
#include "proto/onnx.pb-c.h"

struct onnx_file {
    struct file file;
    Onnx__Model *model; /* has a graph */
    bool refuses_external_data;
    struct arena arena;
};

/* What `raw_data` holds after parsing, unless it is absent. */
struct file_range {
    uint64_t offset, size_bytes;
};

/* The struct must not move afterwards. */
MUST_CHECK enum status onnx_file_open(struct onnx_file *onnx, const char *path, struct error *err);
void onnx_file_close(struct onnx_file *onnx);
