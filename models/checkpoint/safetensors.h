/* safetensors.h: the weights of a folder, in one safetensors file or in shards. */
#pragma once

#include <jansson.h>

#include "base/arena.h"
#include "base/file.h"
#include "base/tensor.h"
#include "graph/ir/blob.h"

struct safetensors {
    struct arena arena;
    struct shard *shards;
};

/* Checks every header against its file. ST_NOT_FOUND if the folder has no safetensors weights. End
 * with safetensors_close() either way. */
MUST_CHECK enum status safetensors_open(struct safetensors *weights, const char *folder,
                                        struct error *err);
void safetensors_close(struct safetensors *weights);

bool safetensors_has(const struct safetensors *weights, const char *name);

/* Reads a float tensor into a blob that the caller releases: as it is stored, but FP64 as FP32. The
 * weights then no longer have it, so that what they have in the end is what nothing has used. */
MUST_CHECK enum status safetensors_take(struct safetensors *weights, const char *name,
                                        enum dtype *dtype, struct shape *shape, struct blob **blob,
                                        struct error *err);

/* The name of a tensor that has not been taken, and that `is_excused` does not pass; else NULL.
 * That function may be NULL. */
const char *safetensors_find_unused(const struct safetensors *weights,
                                    bool (*is_excused)(const void *context, const char *name),
                                    const void *context);
