#include "formats/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "formats/json/file.h"

/* The format's own limit. */
#define MAX_HEADER_BYTES 100000000

struct shard {
    struct shard *next;
    struct file file;
    json_t *header; /* holds the tensors' names */
    uint64_t data_offset;
    struct safetensors_tensor *tensors; /* in the order of their names */
    size_t count;
};

static enum dtype float_type(const char *name)
{
    static const char *const names[DT_COUNT] = {
        [DT_F16] = "F16", [DT_BF16] = "BF16", [DT_F32] = "F32", [DT_F64] = "F64"};
    for (int dtype = 0; dtype < DT_COUNT; dtype++)
        if (names[dtype] && strcmp(names[dtype], name) == 0)
            return (enum dtype)dtype;
    return DT_NONE;
}

/* -1 if there is none. */
static int64_t integer_at(const json_t *list, size_t index)
{
    const json_t *element = json_array_get(list, index);
    return json_is_integer(element) ? json_integer_value(element) : -1;
}

static enum status read_entry(const struct shard *shard, json_t *json,
                              struct safetensors_tensor *tensor, struct error *err)
{
    const json_t *sizes = json_object_get(json, "shape");
    const json_t *offsets = json_object_get(json, "data_offsets");
    int64_t begin = integer_at(offsets, 0);
    int64_t end = integer_at(offsets, 1);
    tensor->type = json_string_value(json_object_get(json, "dtype"));
    if (!tensor->type || !json_is_array(sizes) || json_array_size(sizes) > MAX_RANK ||
        json_array_size(offsets) != 2 || begin < 0 || end < begin)
        return fail(err, ST_INVALID, "it needs a dtype, a shape and two data_offsets in order");

    tensor->dtype = float_type(tensor->type);
    tensor->file = &shard->file;
    tensor->offset = shard->data_offset + (uint64_t)begin;
    tensor->size_bytes = (uint64_t)(end - begin);
    tensor->shape.rank = (int)json_array_size(sizes);
    for (int i = 0; i < tensor->shape.rank; i++)
        tensor->shape.dims[i] = integer_at(sizes, (size_t)i);
    TRY(shape_check(&tensor->shape, err));

    uint64_t size_bytes = (uint64_t)shape_elements(&tensor->shape) * dtype_size(tensor->dtype);
    if (tensor->dtype != DT_NONE && size_bytes != tensor->size_bytes)
        return fail(err, ST_INVALID, "it is %s %s, which takes %" PRIu64 " bytes, but has %" PRIu64,
                    tensor->type, shape_text(&tensor->shape).text, size_bytes, tensor->size_bytes);
    return file_check_range(tensor->file, tensor->offset, tensor->size_bytes, err);
}

static int compare_ranges(const void *a, const void *b)
{
    const struct safetensors_tensor *x = a;
    const struct safetensors_tensor *y = b;
    if (x->offset != y->offset)
        return x->offset < y->offset ? -1 : 1;
    return (x->size_bytes > y->size_bytes) - (x->size_bytes < y->size_bytes);
}

static int compare_names(const void *a, const void *b)
{
    const struct safetensors_tensor *x = a;
    const struct safetensors_tensor *y = b;
    return strcmp(x->name, y->name);
}

/* Tensors may not overlap, or a small file could ask for any amount of memory. */
static enum status read_entries(struct shard *shard, struct arena *arena, struct error *err)
{
    struct safetensors_tensor *tensors =
        ARENA_NEW(arena, struct safetensors_tensor, json_object_size(shard->header));
    if (!tensors)
        return fail_no_memory(err);

    size_t count = 0;
    const char *name;
    json_t *json;
    json_object_foreach(shard->header, name, json)
    {
        tensors[count].name = name;
        if (read_entry(shard, json, &tensors[count++], err) != ST_OK) {
            error_prefix(err, "%s: tensor '%.200s'", shard->file.path, name);
            return ST_INVALID;
        }
    }

    qsort(tensors, count, sizeof *tensors, compare_ranges);
    for (size_t i = 1; i < count; i++)
        if (tensors[i].offset < tensors[i - 1].offset + tensors[i - 1].size_bytes)
            return fail(err, ST_INVALID, "%s: two tensors overlap at byte %" PRIu64 " of its data",
                        shard->file.path, tensors[i].offset - shard->data_offset);

    qsort(tensors, count, sizeof *tensors, compare_names);
    shard->tensors = tensors;
    shard->count = count;
    return ST_OK;
}

static enum status read_header(struct shard *shard, struct arena *scratch, struct error *err)
{
    const struct file *file = &shard->file;
    uint64_t size_bytes;
    TRY(file_refuse_lookalikes(file, "safetensors", err));
    TRY(file_read(file, 0, &size_bytes, sizeof size_bytes, err));
    if (size_bytes > MAX_HEADER_BYTES)
        return fail(err, ST_INVALID,
                    "%s is not a safetensors file: its header claims %" PRIu64 " bytes", file->path,
                    size_bytes);

    TRY(file_check_range(file, sizeof size_bytes, size_bytes, err));
    char *text = arena_alloc(scratch, size_bytes);
    if (!text)
        return fail_no_memory(err);
    TRY(file_read(file, sizeof size_bytes, text, size_bytes, err));

    json_error_t cause;
    shard->header = json_loadb(text, size_bytes, JSON_REJECT_DUPLICATES, &cause);
    shard->data_offset = sizeof size_bytes + size_bytes;
    if (!shard->header && json_ran_out_of_memory(&cause))
        return fail_no_memory(err);
    if (!json_is_object(shard->header))
        return fail(err, ST_INVALID, "%s has a damaged header: %s", file->path,
                    shard->header ? "it is not an object" : cause.text);
    json_object_del(shard->header, "__metadata__");
    return ST_OK;
}

static enum status add_shard(struct safetensors *weights, const char *folder, const char *name,
                             struct error *err)
{
    const char *path = path_join(&weights->arena, folder, name);
    struct shard *shard = ARENA_NEW(&weights->arena, struct shard, 1);
    if (!path || !shard)
        return fail_no_memory(err);

    TRY(file_open(&shard->file, path, err));
    shard->next = weights->shards;
    weights->shards = shard;

    struct arena scratch = {0};
    enum status status = read_header(shard, &scratch, err);
    arena_fini(&scratch);
    TRY(status);
    return read_entries(shard, &weights->arena, err);
}

static bool has_shard(const struct safetensors *weights, const char *name)
{
    for (const struct shard *shard = weights->shards; shard; shard = shard->next)
        if (strcmp(strrchr(shard->file.path, '/') + 1, name) == 0)
            return true;
    return false;
}

static enum status add_indexed_shards(struct safetensors *weights, const char *folder,
                                      const char *index_path, json_t *index, struct error *err)
{
    const char *tensor;
    json_t *file;
    json_object_foreach(json_object_get(index, "weight_map"), tensor, file)
    {
        const char *name = json_string_value(file);
        if (!name || strchr(name, '/'))
            return fail(err, ST_INVALID, "%s: '%.200s' is not in a file beside it", index_path,
                        tensor);

        /* A missing shard is a broken checkpoint, not one of another format. */
        enum status status =
            has_shard(weights, name) ? ST_OK : add_shard(weights, folder, name, err);
        TRY(status == ST_NOT_FOUND ? ST_INVALID : status);
    }
    return weights->shards ? ST_OK : fail(err, ST_INVALID, "%s has no weight_map", index_path);
}

enum status safetensors_open(struct safetensors *weights, const char *folder, struct error *err)
{
    *weights = (struct safetensors){0};
    enum status status = add_shard(weights, folder, "model.safetensors", err);
    if (status != ST_NOT_FOUND)
        return status;

    const char *path = path_join(&weights->arena, folder, "model.safetensors.index.json");
    if (!path)
        return fail_no_memory(err);

    json_t *index;
    status = json_file_read(path, &index, err);
    if (status == ST_NOT_FOUND)
        return fail(err, status, "%s has no model.safetensors", folder);
    TRY(status);

    status = add_indexed_shards(weights, folder, path, index, err);
    json_decref(index);
    return status;
}

void safetensors_close(struct safetensors *weights)
{
    for (struct shard *shard = weights->shards; shard; shard = shard->next) {
        file_close(&shard->file);
        json_decref(shard->header);
    }
    weights->shards = NULL;
    arena_fini(&weights->arena);
}

static struct safetensors_tensor *look_up(const struct safetensors *weights, const char *name)
{
    struct safetensors_tensor key = {.name = name};
    struct safetensors_tensor *found = NULL;
    for (const struct shard *shard = weights->shards; shard && !found; shard = shard->next)
        if (shard->count > 0)
            found = bsearch(&key, shard->tensors, shard->count, sizeof key, compare_names);
    return found;
}

const struct safetensors_tensor *safetensors_find(const struct safetensors *weights,
                                                  const char *name)
{
    return look_up(weights, name);
}

const struct safetensors_tensor *safetensors_take(struct safetensors *weights, const char *name)
{
    struct safetensors_tensor *tensor = look_up(weights, name);
    if (tensor)
        tensor->is_taken = true;
    return tensor;
}

/* FP64 is rounded a stretch at a time, so that the tensor is never in memory in both types. */
enum status safetensors_read(const struct safetensors_tensor *tensor, int64_t first, int64_t count,
                             void *elements, struct error *err)
{
    uint64_t offset = tensor->offset + (uint64_t)first * dtype_size(tensor->dtype);
    size_t size_bytes = (size_t)count * dtype_size(tensor->dtype);
    if (tensor->dtype != DT_F64)
        return file_read(tensor->file, offset, elements, size_bytes, err);

    float *floats = elements;
    double stretch[8 * KIB];
    for (size_t done = 0; done < size_bytes; done += sizeof stretch) {
        size_t length = MIN(size_bytes - done, sizeof stretch);
        TRY(file_read(tensor->file, offset + done, stretch, length, err));
        for (size_t i = 0; i < length / sizeof *stretch; i++)
            *floats++ = (float)stretch[i];
    }
    return ST_OK;
}

const char *safetensors_find_unused(const struct safetensors *weights,
                                    bool (*is_excused)(const void *context, const char *name),
                                    const void *context)
{
    for (const struct shard *shard = weights->shards; shard; shard = shard->next) {
        for (size_t i = 0; i < shard->count; i++) {
            const struct safetensors_tensor *tensor = &shard->tensors[i];
            if (!tensor->is_taken && !(is_excused && is_excused(context, tensor->name)))
                return tensor->name;
        }
    }
    return NULL;
}
