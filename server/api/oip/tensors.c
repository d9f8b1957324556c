#include "server/api/oip/tensors.h"

#include <inttypes.h>
#include <string.h>

enum status datatype_parse(const char *name, enum dtype *out, struct error *err)
{
    *out = dtype_from_name(name);
    if (*out != DT_NONE)
        return ST_OK;

    error_set(err, "the datatype '%.40s' is not one of", name);
    for (int dtype = DT_NONE + 1; dtype <= DT_BYTES; dtype++)
        error_append(err, " %s%s", dtype_table[dtype].name, dtype < DT_BYTES ? "," : "");
    return ST_INVALID;
}

/* To skip this would be to answer another question than the one asked. */
enum status check_tensor_parameter(const char *key, struct error *err)
{
    if (strcmp(key, "shared_memory_region") == 0)
        return fail(err, ST_UNSUPPORTED, "the parameter '%s' is not supported", key);
    return ST_OK;
}

size_t binary_bytes(const struct tensor *tensor)
{
    size_t count = (size_t)shape_elements(&tensor->shape);
    if (tensor->dtype != DT_BYTES)
        return count * dtype_size(tensor->dtype);

    size_t size_bytes = count * sizeof(uint32_t);
    for (size_t i = 0; i < count; i++)
        size_bytes += ((const struct text *)tensor->data)[i].length;
    return size_bytes;
}

void binary_pack(struct buffer *buffer, const struct tensor *tensor)
{
    if (tensor->dtype != DT_BYTES) {
        buffer_attach(buffer, tensor->data, binary_bytes(tensor));
        return;
    }

    for (int64_t i = 0, count = shape_elements(&tensor->shape); i < count; i++) {
        struct text element = ((const struct text *)tensor->data)[i];
        uint32_t length = (uint32_t)element.length;
        buffer_append(buffer, &length, sizeof length);
        buffer_append(buffer, element.bytes, element.length);
    }
}

/* Moves the first element of `rest` into `out`. Returns false if it is cut short. */
static bool take_element(struct text *rest, struct text *out)
{
    uint32_t length;
    if (rest->length < sizeof length)
        return false;
    memcpy(&length, rest->bytes, sizeof length);
    if (length > rest->length - sizeof length)
        return false;

    *out = (struct text){rest->bytes + sizeof length, length};
    *rest = (struct text){out->bytes + length, rest->length - sizeof length - length};
    return true;
}

static enum status unpack_texts(struct text packed, const struct shape *shape, struct arena *arena,
                                struct tensor *out, struct error *err)
{
    int64_t count = shape_elements(shape);
    if ((uint64_t)count > packed.length / sizeof(uint32_t))
        return fail(err, ST_INVALID,
                    "BYTES %s takes at least %" PRId64 " bytes, a 4-byte length before each "
                    "element, but the binary data has %zu",
                    shape_text(shape).text, 4 * count, packed.length);

    struct text *elements = ARENA_NEW(arena, struct text, (size_t)count);
    if (!elements)
        return arena_fail(arena, err);

    struct text rest = packed;
    for (int64_t i = 0; i < count; i++)
        if (!take_element(&rest, &elements[i]))
            return fail(err, ST_INVALID,
                        "element %" PRId64 " runs past the %zu bytes of binary data; each element "
                        "of BYTES has a 4-byte little-endian length before it",
                        i, packed.length);
    if (rest.length > 0)
        return fail(err, ST_INVALID, "BYTES %s ends after %zu bytes, but the binary data has %zu",
                    shape_text(shape).text, packed.length - rest.length, packed.length);

    *out = tensor_dense(elements, DT_BYTES, shape);
    return ST_OK;
}

enum status binary_check_size(uint64_t size_bytes, enum dtype dtype, const struct shape *shape,
                              struct error *err)
{
    size_t wanted_bytes = (size_t)shape_elements(shape) * dtype_size(dtype);
    if (dtype == DT_BYTES || size_bytes == wanted_bytes)
        return ST_OK;
    return fail(err, ST_INVALID, "%s %s takes %zu bytes, but the binary data has %" PRIu64,
                dtype_name(dtype), shape_text(shape).text, wanted_bytes, size_bytes);
}

enum status binary_unpack(struct text packed, enum dtype dtype, const struct shape *shape,
                          struct arena *arena, struct tensor *out, struct error *err)
{
    TRY(binary_check_size(packed.length, dtype, shape, err));
    if (dtype == DT_BYTES)
        return unpack_texts(packed, shape, arena, out, err);

    *out = tensor_dense((char *)packed.bytes, dtype, shape);
    if ((uintptr_t)out->data % dtype_size(dtype) != 0) {
        void *aligned = arena_alloc(arena, out->size_bytes);
        if (!aligned)
            return arena_fail(arena, err);
        out->data = memcpy(aligned, out->data, out->size_bytes);
    }

    if (dtype == DT_BOOL) {
        uint8_t *truths = out->data;
        for (size_t i = 0; i < out->size_bytes; i++)
            truths[i] = truths[i] != 0;
    }
    return ST_OK;
}
