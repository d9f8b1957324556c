#include "models/onnx/weights.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

#define LOCATION_EXTERNAL 1

enum status onnx_dtype(int64_t number, enum dtype *out, struct error *err)
{
    static const char *const names[] = {
        [0] = "UNDEFINED",   [8] = "STRING",          [14] = "COMPLEX64",
        [15] = "COMPLEX128", [17] = "FLOAT8E4M3FN",   [18] = "FLOAT8E4M3FNUZ",
        [19] = "FLOAT8E5M2", [20] = "FLOAT8E5M2FNUZ", [21] = "UINT4",
        [22] = "INT4",       [23] = "FLOAT4E2M1",     [24] = "FLOAT8E8M0",
    };
    if ((*out = dtype_from_onnx(number)) != DT_NONE)
        return ST_OK;
    if (number >= 0 && (size_t)number < COUNT_OF(names))
        return fail(err, ST_UNSUPPORTED, "the type %s is not supported", names[number]);
    return fail(err, ST_UNSUPPORTED, "ONNX's type number %" PRId64 " is not supported", number);
}

enum status onnx_any_dtype(int64_t number, enum dtype *out, struct error *err)
{
    *out = DT_BYTES;
    return number == ONNX_STRING ? ST_OK : onnx_dtype(number, out, err);
}

static size_t weight_bytes(const struct weight *weight)
{
    return (size_t)shape_elements(&weight->shape) * dtype_size(weight->dtype);
}

static enum status refuse_size(const struct weight *weight, uint64_t found, const char *unit,
                               uint64_t expected, struct error *err)
{
    return fail(err, ST_INVALID, "it is %s %s, which takes %" PRIu64 " %s, but has %" PRIu64,
                dtype_name(weight->dtype), shape_text(&weight->shape).text, expected, unit, found);
}

static enum status read_range(const struct file *file, struct file_range range,
                              struct weight *weight, struct error *err)
{
    if (range.size_bytes != weight_bytes(weight))
        return refuse_size(weight, range.size_bytes, "bytes", weight_bytes(weight), err);
    TRY(file_check_range(file, range.offset, range.size_bytes, err));

    if (!(weight->blob = blob_create(range.size_bytes)))
        return fail_no_memory(err);
    return file_read(file, range.offset, weight->blob->data, range.size_bytes, err);
}

/* External data */

static const char *find_entry(const Onnx__Tensor *tensor, const char *key)
{
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(tensor->external_data[i]->key, key) == 0)
            return tensor->external_data[i]->value;
    return NULL;
}

/* Leaves `*out` alone if the entry is absent. */
static enum status read_count(const Onnx__Tensor *tensor, const char *key, uint64_t *out,
                              struct error *err)
{
    const char *text = find_entry(tensor, key);
    if (!text)
        return ST_OK;

    errno = 0;
    *out = strtoull(text, NULL, 10);
    if (errno != 0 || !*text || text[strspn(text, "0123456789")])
        return fail(err, ST_INVALID, "its external %s is '%.40s', not a count of bytes", key, text);
    return ST_OK;
}

static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* If a path with no links is a blob in a Hugging Face cache, the length of the cache's own path,
 * and else 0. A blob lies with its repository, or in a store that all repositories share. */
static size_t hub_cache_length(const char *real_path)
{
    for (const char *slash = real_path; slash; slash = strchr(slash + 1, '/'))
        if (fnmatch("/models--*/blobs/*", slash, FNM_PATHNAME) == 0 ||
            fnmatch("/blobs/[0-9a-f][0-9a-f]/*", slash, FNM_PATHNAME) == 0)
            return (size_t)(slash + 1 - real_path);
    return 0;
}

/* Whether a path with no links lies under the folder that holds the model, once that is followed,
 * or both are blobs of one cache. */
static bool lies_beside(const char *real_path, const char *model)
{
    char real_model[PATH_MAX];
    if (!realpath(model, real_model))
        return false;

    size_t length = hub_cache_length(real_model);
    if (length == 0 || length != hub_cache_length(real_path))
        length = (size_t)folder_length(real_model);
    return strncmp(real_path, real_model, length) == 0;
}

static bool lies_under(const char *real_path, const char *folder)
{
    char real_folder[PATH_MAX];
    if (!realpath(folder, real_folder))
        return false;

    size_t length = strlen(real_folder);
    return strncmp(real_path, real_folder, length) == 0 &&
           (length == 1 || real_path[length] == '/' || !real_path[length]);
}

/* Links may lead anywhere under the model's folder, as those of a Kubernetes volume do, or to where
 * the model's own link leads, as those of a hub's cache do. */
static enum status locate_external(const char *model, const char *location, char *path,
                                   struct error *err)
{
    char folder[PATH_MAX];
    if (snprintf(path, PATH_MAX, "%.*s%s", folder_length(model), model, location) >= PATH_MAX ||
        snprintf(folder, PATH_MAX, "%.*s.", folder_length(model), model) >= PATH_MAX)
        return fail(err, ST_INVALID, "the path of its external data is too long");

    /* What cannot be followed cannot be opened either, and that says why. */
    char real_path[PATH_MAX];
    bool is_inside =
        !path_leaves_folder(location) &&
        (realpath(path, real_path) ? lies_under(real_path, folder) || lies_beside(real_path, model)
                                   : access(path, F_OK) != 0);
    if (!is_inside)
        return fail(err, ST_INVALID, "its external data, %.200s, is outside the model's folder",
                    location);
    return ST_OK;
}

static enum status read_external(const struct onnx_file *onnx, const Onnx__Tensor *tensor,
                                 struct weight *weight, struct error *err)
{
    if (onnx->refuses_external_data)
        return fail(err, ST_INVALID,
                    "the file needs external data, which an upload cannot bring; put it, with its "
                    "data files, in a --model-repository folder");

    const char *location = find_entry(tensor, "location");
    if (!location || !*location)
        return fail(err, ST_INVALID, "its data is external, but it names no file");

    struct file_range range = {0, weight_bytes(weight)};
    TRY(read_count(tensor, "offset", &range.offset, err));
    TRY(read_count(tensor, "length", &range.size_bytes, err));

    char path[PATH_MAX];
    TRY(locate_external(onnx->file.path, location, path, err));

    struct file file;
    enum status status = file_open(&file, path, err);
    if (status == ST_NOT_FOUND)
        error_append(err, "; the model keeps its weights in that file, which must be beside it");
    TRY(status);

    status = read_range(&file, range, weight, err);
    file_close(&file);
    return status;
}

/* Typed fields */

struct typed_field {
    const void *data;
    size_t count;
    size_t element_bytes;
};

static struct typed_field typed_field_of(const Onnx__Tensor *tensor, enum dtype dtype)
{
    switch (dtype) {
    case DT_F32:
        return (struct typed_field){tensor->float_data, tensor->n_float_data, 4};
    case DT_F64:
        return (struct typed_field){tensor->double_data, tensor->n_double_data, 8};
    case DT_I64:
        return (struct typed_field){tensor->int64_data, tensor->n_int64_data, 8};
    case DT_U32:
    case DT_U64:
        return (struct typed_field){tensor->uint64_data, tensor->n_uint64_data, 8};
    default:
        return (struct typed_field){tensor->int32_data, tensor->n_int32_data, 4};
    }
}

static enum status read_typed(const Onnx__Tensor *tensor, struct weight *weight, struct error *err)
{
    struct typed_field field = typed_field_of(tensor, weight->dtype);
    uint64_t count = (uint64_t)shape_elements(&weight->shape);
    if (field.count != count)
        return refuse_size(weight, field.count, "elements", count, err);

    if (!(weight->blob = blob_create(weight_bytes(weight))))
        return fail_no_memory(err);

    /* A narrower type, 16-bit floats too, is in the low bytes, which come first. */
    size_t size = dtype_size(weight->dtype);
    for (size_t i = 0; i < count; i++)
        memcpy((char *)weight->blob->data + i * size,
               (const char *)field.data + i * field.element_bytes, size);
    return ST_OK;
}

enum status onnx_tensor_shape(const Onnx__Tensor *tensor, struct shape *out, struct error *err)
{
    if (tensor->n_dims > MAX_RANK)
        return fail(err, ST_UNSUPPORTED, "it has rank %zu, and the limit is %d", tensor->n_dims,
                    MAX_RANK);

    out->rank = (int)tensor->n_dims;
    for (size_t i = 0; i < tensor->n_dims; i++)
        out->dims[i] = tensor->dims[i];
    return shape_check(out, err);
}

static enum status read_weight(const struct onnx_file *onnx, const Onnx__Tensor *tensor,
                               struct weight *weight, struct error *err)
{
    TRY(onnx_dtype(tensor->data_type, &weight->dtype, err));
    TRY(onnx_tensor_shape(tensor, &weight->shape, err));

    if (tensor->data_location == LOCATION_EXTERNAL)
        return read_external(onnx, tensor, weight, err);

    struct file_range range;
    if (tensor->raw_data.len != sizeof range)
        return read_typed(tensor, weight, err);
    memcpy(&range, tensor->raw_data.data, sizeof range);
    return read_range(&onnx->file, range, weight, err);
}

enum status onnx_read_weight(const struct onnx_file *onnx, const Onnx__Tensor *tensor,
                             struct weight *out, struct error *err)
{
    *out = (struct weight){0};
    enum status status = read_weight(onnx, tensor, out, err);
    if (status != ST_OK) {
        blob_release(&out->blob);
        error_prefix(err, "tensor '%.200s'", tensor->name);
    }
    return status;
}
