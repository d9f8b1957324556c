/* safetensors.h: the tensors of a folder, in one safetensors file or in shards. */
#pragma once

#include "base/arena.h"
#include "base/file.h"
#include "base/tensor.h"

struct safetensors {
    struct arena arena;
    struct shard *shards;
};

struct safetensors_tensor {
    const char *name;
    const char *type; /* as the file spells it */
    enum dtype dtype; /* DT_NONE unless it is one of the float types */
    struct shape shape;
    bool is_taken;

    const struct file *file;
    uint64_t offset, size_bytes; /* in that file */
};

/* Checks every header against its file. ST_NOT_FOUND if the folder has no safetensors weights. End
 * with safetensors_close() either way. */
MUST_CHECK enum status safetensors_open(struct safetensors *weights, const char *folder,
                                        struct error *err);
void safetensors_close(struct safetensors *weights);

/* NULL if there is no such tensor. Only taking one marks it as used. */
const struct safetensors_tensor *safetensors_find(const struct safetensors *weights,
                                                  const char *name);
const struct safetensors_tensor *safetensors_take(struct safetensors *weights, const char *name);

/* Copies elements that a float tensor has: as they are stored, but FP64 as FP32. */
MUST_CHECK enum status safetensors_read(const struct safetensors_tensor *tensor, int64_t first,
                                        int64_t count, void *elements, struct error *err);

/* The name of a tensor that has not been taken, and that `is_excused` does not pass; else NULL.
 * That function may be NULL. */
const char *safetensors_find_unused(const struct safetensors *weights,
                                    bool (*is_excused)(const void *context, const char *name),
                                    const void *context);
