#include "models/stages/copies.h"

#include <stdalign.h>

#include "base/macros.h"
#include "base/quick.h"
#include "base/text.h"

static size_t element_bytes(const struct tensor *tensor)
{
    return (size_t)shape_elements(&tensor->shape) * dtype_size(tensor->dtype);
}

static int64_t count_texts(const struct tensor *tensor)
{
    return tensor->dtype == DT_BYTES ? shape_elements(&tensor->shape) : 0;
}

size_t tensor_copy_bytes(const struct tensor *tensor)
{
    const struct text *texts = tensor->data;
    size_t size_bytes = element_bytes(tensor);
    for (int64_t i = 0, count = count_texts(tensor); i < count; i++)
        size_bytes += texts[i].length;
    return ROUND_UP(size_bytes, alignof(max_align_t));
}

struct tensor tensor_copy(const struct tensor *tensor, void *room)
{
    size_t size_bytes = element_bytes(tensor);
    if (size_bytes > 0)
        memcpy(room, tensor->data, size_bytes);

    struct text *texts = room;
    char *next = (char *)room + size_bytes;
    for (int64_t i = 0, count = count_texts(tensor); i < count; i++) {
        if (texts[i].length > 0)
            memcpy(next, texts[i].bytes, texts[i].length);
        texts[i].bytes = next;
        next += texts[i].length;
    }
    return tensor_dense(room, tensor->dtype, &tensor->shape);
}

double tensor_copy_ns(const struct tensor *tensor)
{
    double scanning_ns = (double)count_texts(tensor) * SCAN_ELEMENT_NS;
    if (!is_quick(scanning_ns))
        return scanning_ns;
    return scanning_ns + (double)tensor_copy_bytes(tensor) * COPY_BYTE_NS;
}
