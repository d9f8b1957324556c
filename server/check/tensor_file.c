#include "server/check/tensor_file.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "models/onnx/weights.h"

#define NPY_MAGIC "\x93NUMPY"
#define NPY_MAGIC_BYTES (sizeof NPY_MAGIC - 1)

/* A file, and all of its bytes. */
struct file_contents {
    struct file file;
    const uint8_t *bytes;
    size_t size_bytes;
};

/* NumPy: the magic, a version, the length of a Python dict, that dict, and the elements. */

/* The text of a key's value in the dict, or "" if it has none. */
static const char *npy_value(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    return found ? found + strlen(key) + strspn(found + strlen(key), ": ") : "";
}

/* From a description such as '<f4'. */
static enum dtype npy_dtype(const char *text)
{
    static const char letters[] = {
        [CLASS_BOOL] = 'b', [CLASS_UNSIGNED] = 'u', [CLASS_SIGNED] = 'i', [CLASS_FLOAT] = 'f'};
    if (strnlen(text, 5) < 5 || !strchr("<|", text[1]) || text[4] != '\'')
        return DT_NONE;

    for (enum dtype dtype = DT_NONE + 1; dtype < DT_COUNT; dtype++)
        if (dtype != DT_BF16 && text[2] == letters[dtype_table[dtype].kind] &&
            text[3] == '0' + (int)dtype_size(dtype))
            return dtype;
    return DT_NONE;
}

/* From a tuple such as (2, 3). */
static enum status npy_shape(const char *text, struct shape *shape, struct error *err)
{
    char *at = (char *)text + (*text == '(');
    for (shape->rank = 0; isdigit((unsigned char)*at) && shape->rank < MAX_RANK;
         at += strspn(at, ", "))
        shape->dims[shape->rank++] = strtoll(at, &at, 10);

    if (*text != '(' || *at != ')')
        return fail(err, ST_INVALID, "its shape is not a tuple of up to %d sizes", MAX_RANK);
    return shape_check(shape, err);
}

/* Where each element lies in the file. */
static enum status npy_view(const char *header, struct tensor *view, struct error *err)
{
    const char *description = npy_value(header, "'descr'");
    enum dtype dtype = npy_dtype(description);
    if (dtype == DT_NONE)
        return fail(err, ST_UNSUPPORTED,
                    "its type is %.*s; expected little-endian booleans, integers or floats",
                    (int)MIN(strcspn(description, ","), 40), description);

    struct shape shape;
    TRY(npy_shape(npy_value(header, "'shape'"), &shape, err));
    *view = tensor_dense(NULL, dtype, &shape);

    if (*npy_value(header, "'fortran_order'") == 'T')
        for (int axis = 0; axis < shape.rank; axis++)
            view->strides[axis] = axis == 0 ? 1 : view->strides[axis - 1] * shape.dims[axis - 1];
    return ST_OK;
}

static enum status read_npy(const struct file_contents *contents, struct arena *arena,
                            struct tensor *out, struct error *err)
{
    const uint8_t *version = contents->bytes + NPY_MAGIC_BYTES;
    size_t length_bytes = contents->size_bytes > NPY_MAGIC_BYTES && *version > 1 ? 4 : 2;
    size_t header_at = NPY_MAGIC_BYTES + 2 + length_bytes;

    uint32_t header_bytes = 0;
    if (contents->size_bytes >= header_at)
        memcpy(&header_bytes, version + 2, length_bytes);
    size_t data_at = header_at + header_bytes;
    if (contents->size_bytes < data_at)
        return fail(err, ST_INVALID, "it ends within its header");

    struct tensor view;
    const char *header =
        arena_strndup(arena, (const char *)contents->bytes + header_at, header_bytes);
    if (!header)
        return fail_no_memory(err);
    TRY(npy_view(header, &view, err));
    if (contents->size_bytes - data_at != view.size_bytes)
        return fail(err, ST_INVALID, "it is %s %s, which takes %zu bytes, but has %zu",
                    dtype_name(view.dtype), shape_text(&view.shape).text, view.size_bytes,
                    contents->size_bytes - data_at);

    *out = tensor_dense(arena_alloc(arena, view.size_bytes), view.dtype, &view.shape);
    if (!out->data)
        return fail_no_memory(err);

    size_t size = dtype_size(view.dtype);
    for (size_t i = 0; i < view.size_bytes / size; i++) {
        size_t from = (size_t)tensor_offset(&view, view.shape.rank, (int64_t)i);
        memcpy((char *)out->data + i * size, contents->bytes + data_at + from * size, size);
    }
    return ST_OK;
}

/* ONNX */

/* The importer reads raw data from a range of the file. Any that holds those bytes will do. */
static enum status read_message(const struct file_contents *contents, Onnx__Tensor message,
                                struct weight *weight, struct error *err)
{
    struct file_range range = {.size_bytes = message.raw_data.len};
    if (range.size_bytes > 0) {
        const uint8_t *found =
            memmem(contents->bytes, contents->size_bytes, message.raw_data.data, range.size_bytes);
        range.offset = (uint64_t)(found - contents->bytes);
        message.raw_data = (ProtobufCBinaryData){sizeof range, (uint8_t *)&range};
    }
    return onnx_read_weight(&(struct onnx_file){.file = contents->file}, &message, weight, err);
}

static enum status read_proto(const struct file_contents *contents, struct arena *arena,
                              struct tensor *out, struct error *err)
{
    Onnx__Tensor *message = onnx__tensor__unpack(NULL, contents->size_bytes, contents->bytes);
    if (!message || message->data_type == 0) {
        onnx__tensor__free_unpacked(message, NULL);
        return fail(err, ST_INVALID, "it is neither a .npy file nor an ONNX tensor");
    }

    struct weight weight;
    enum status status = read_message(contents, *message, &weight, err);
    onnx__tensor__free_unpacked(message, NULL);
    TRY(status);

    *out = tensor_dense(NULL, weight.dtype, &weight.shape);
    if ((out->data = arena_alloc(arena, out->size_bytes)))
        memcpy(out->data, weight.blob->data, out->size_bytes);
    blob_release(&weight.blob);
    return out->data ? ST_OK : fail_no_memory(err);
}

/* Either */

static enum status read_contents(const struct file_contents *contents, struct arena *arena,
                                 struct tensor *out, struct error *err)
{
    bool is_npy = contents->size_bytes >= NPY_MAGIC_BYTES &&
                  memcmp(contents->bytes, NPY_MAGIC, NPY_MAGIC_BYTES) == 0;
    enum status status = (is_npy ? read_npy : read_proto)(contents, arena, out, err);
    if (status != ST_OK)
        error_prefix(err, "%s", contents->file.path);
    return status;
}

enum status tensor_file_read(const char *path, struct arena *arena, struct tensor *out,
                             struct error *err)
{
    struct file file;
    TRY(file_open(&file, path, err));

    enum status status = ST_OK;
    uint8_t *bytes = malloc(file.size_bytes + 1);
    if (!bytes)
        status = fail_no_memory(err);
    if (status == ST_OK)
        status = file_read(&file, 0, bytes, file.size_bytes, err);
    if (status == ST_OK)
        status =
            read_contents(&(struct file_contents){file, bytes, file.size_bytes}, arena, out, err);

    free(bytes);
    file_close(&file);
    return status;
}
