#include "models/onnx/import.h"

#include <inttypes.h>
#include <string.h>

#include "base/macros.h"
#include "models/onnx/lists.h"
#include "models/onnx/loader.h"
#include "models/onnx/sizes.h"

#define MAX_ATTRIBUTES 64

/* Attributes */

static const Onnx__Attribute *mark_read(struct import *import, const char *name)
{
    for (size_t i = 0; i < MIN(import->node->n_attribute, MAX_ATTRIBUTES); i++) {
        if (strcmp(import->node->attribute[i]->name, name) == 0) {
            import->read_attributes |= UINT64_C(1) << i;
            return resolve_attribute(import->loader->call, import->node->attribute[i]);
        }
    }
    return NULL;
}

const Onnx__Attribute *attribute_find(struct import *import, const char *name,
                                      Onnx__Attribute__Type type)
{
    const Onnx__Attribute *attribute = mark_read(import, name);
    if (!attribute ||
        (attribute->type == type && (type != ONNX__ATTRIBUTE__TYPE__TENSOR || attribute->t)))
        return attribute;

    graph_fail(
        import->graph, ST_INVALID, "attribute '%s' must be of type %s", name,
        protobuf_c_enum_descriptor_get_value(&onnx__attribute__type__descriptor, (int)type)->name);
    return NULL;
}

int64_t attribute_int(struct import *import, const char *name, int64_t fallback)
{
    const Onnx__Attribute *attribute = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__INT);
    return attribute ? attribute->i : fallback;
}

double attribute_float(struct import *import, const char *name, double fallback)
{
    const Onnx__Attribute *attribute = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__FLOAT);
    return attribute ? attribute->f : fallback;
}

const char *attribute_string(struct import *import, const char *name, const char *fallback)
{
    const Onnx__Attribute *attribute = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__STRING);
    return attribute ? attribute->s : fallback;
}

int attribute_choice(struct import *import, const char *name, const char *const *choices)
{
    const char *value = attribute_string(import, name, choices[0]);
    struct error list = {""};
    for (int i = 0; choices[i]; i++) {
        if (strcmp(value, choices[i]) == 0)
            return i;
        error_append(&list, "%s%s", i == 0 ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    }

    graph_fail(import->graph, ST_UNSUPPORTED, "attribute '%s' is '%.40s', but only %s is supported",
               name, value, list.text);
    return 0;
}

int attribute_axis(struct import *import, const char *name, int64_t fallback)
{
    return import_axis(import, attribute_int(import, name, fallback), import->in[0]->shape.rank);
}

enum dtype attribute_dtype(struct import *import, const char *name, enum dtype fallback)
{
    int64_t number = attribute_int(import, name, 0);
    if (number == 0 && fallback != DT_NONE)
        return fallback;

    struct error cause;
    enum dtype dtype;
    enum status status = onnx_dtype(number, &dtype, &cause);
    if (status == ST_OK)
        return dtype;
    return graph_fail(import->graph, status, "attribute '%s': %s", name, cause.text)->dtype;
}

enum dtype attribute_any_dtype(struct import *import, const char *name, enum dtype fallback)
{
    bool is_string = attribute_int(import, name, 0) == ONNX_STRING;
    return is_string ? DT_BYTES : attribute_dtype(import, name, fallback);
}

void attribute_ignore(struct import *import, const char *name)
{
    mark_read(import, name);
}

void attribute_require(struct import *import, const char *name, int64_t only)
{
    int64_t value = attribute_int(import, name, only);
    if (value != only)
        graph_fail(import->graph, ST_UNSUPPORTED,
                   "attribute '%s' is %" PRId64 ", but only %" PRId64 " is supported", name, value,
                   only);
}

void attributes_check_all_read(struct import *import)
{
    for (size_t i = 0; i < import->node->n_attribute; i++)
        if (i >= MAX_ATTRIBUTES || !(import->read_attributes >> i & 1))
            graph_fail(import->graph, ST_UNSUPPORTED, "attribute '%.60s' is not supported",
                       import->node->attribute[i]->name);
}

void refuse_inputs_from(struct import *import, size_t first)
{
    for (size_t i = first; i < import->in_count; i++)
        if (import->in[i])
            graph_fail(import->graph, ST_UNSUPPORTED, "its input %zu is not supported", i);
}

/* Operands that shape a result */

struct integers import_integers(struct import *import, size_t input, const char *name)
{
    struct value *value = input < import->in_count ? import->in[input] : NULL;
    const struct value *sizes = value ? resolve_sizes(import->graph, value) : NULL;
    const Onnx__Attribute *attribute =
        value ? NULL : attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__INTS);
    struct integers list = {.is_given = value || attribute};

    if (sizes) {
        list.count = (int)value_elements(value);
        memcpy(list.at, sizes->contents, (size_t)list.count * sizeof *list.at);
    } else if (attribute && attribute->n_ints > MAX_CONTENTS) {
        graph_fail(import->graph, ST_UNSUPPORTED, "attribute '%s' has over %d numbers", name,
                   MAX_CONTENTS);
    } else if (attribute) {
        for (; (size_t)list.count < attribute->n_ints; list.count++)
            list.at[list.count] = dim_constant(import->dims, attribute->ints[list.count]);
    }
    return list;
}

struct dims import_dims(struct import *import, size_t input, const char *name)
{
    struct integers list = import_integers(import, input, name);
    if (list.count > MAX_RANK) {
        graph_fail(import->graph, ST_UNSUPPORTED, "the result has rank %d, and the limit is %d",
                   list.count, MAX_RANK);
        return (struct dims){0};
    }

    struct dims dims = {.rank = list.count};
    memcpy(dims.at, list.at, (size_t)list.count * sizeof *dims.at);
    return dims;
}

const struct dim *import_integer(struct import *import, size_t input, const char *name)
{
    if (value_elements(import->in[input]) >= 0 && value_elements(import->in[input]) != 1)
        graph_fail(import->graph, ST_INVALID, "its %s must be one number", name);

    struct value *number = build_reshape(import->graph, import->in[input], &(struct dims){0});
    const struct value *sizes = resolve_sizes(import->graph, number);
    return sizes ? sizes->contents[0] : &dim_zero;
}

int64_t import_fixed(struct import *import, const struct dim *dim, const char *name)
{
    if (dim_is_constant(dim))
        return dim->low;
    graph_fail(import->graph, ST_UNSUPPORTED, "its %s must be constant", name);
    return 0;
}

int import_axis(struct import *import, int64_t axis, int rank)
{
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    graph_fail(import->graph, ST_INVALID, "axis %" PRId64 " is out of range for rank %d", axis,
               rank);
    return 0;
}

unsigned import_axes(struct import *import, const struct integers *axes, int rank)
{
    unsigned bits = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = import_axis(import, import_fixed(import, axes->at[i], "axes"), rank);
        if (bits >> axis & 1)
            graph_fail(import->graph, ST_INVALID, "axis %d is named twice", axis);
        bits |= 1U << axis;
    }
    return bits;
}

struct integers import_axis_list(struct import *import, size_t input, int rank)
{
    struct integers axes = import_integers(import, input, "axes");
    import_axes(import, &axes, rank);
    if (!axes.is_given)
        axes.count = rank;

    for (int i = 0; i < axes.count; i++)
        axes.at[i] = dim_constant(import->dims,
                                  axes.is_given ? import_axis(import, axes.at[i]->low, rank) : i);
    return axes;
}

static bool is_read_from(const void *read, const void *tensor)
{
    return ((const struct read_tensor *)read)->tensor == tensor;
}

/* A node may be imported many times, and its bytes are read once. */
static enum status read_once(struct onnx_loader *loader, const Onnx__Tensor *tensor,
                             const struct weight **out, struct error *err)
{
    uint64_t hash = hash_bytes(0, &tensor, sizeof tensor);
    struct read_tensor *read = table_find(&loader->constants, hash, is_read_from, tensor);
    if (!read) {
        if (!(read = ARENA_NEW(&loader->arena, struct read_tensor, 1)))
            return fail_no_memory(err);
        *read = (struct read_tensor){tensor, .earlier = loader->last_constant};
        TRY(onnx_read_weight(&loader->onnx, tensor, &read->weight, err));

        loader->last_constant = read;
        if (!table_add(&loader->constants, &loader->arena, hash, read))
            return fail_no_memory(err);
    }
    *out = &read->weight;
    return ST_OK;
}

struct value *import_tensor(struct import *import, const Onnx__Tensor *tensor)
{
    if (tensor->data_type == ONNX_STRING)
        return import_string_tensor(import->graph, tensor);

    struct error cause;
    const struct weight *weight;
    enum status status = read_once(import->loader, tensor, &weight, &cause);
    if (status != ST_OK)
        return graph_fail(import->graph, status, "%s", cause.text);
    return graph_constant(import->graph, weight->dtype, &weight->shape, weight->blob);
}
