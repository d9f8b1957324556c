#include "models/onnx/lists.h"

#include <inttypes.h>

#include "graph/ops/classic.h"
#include "graph/ops/strings.h"
#include "models/onnx/weights.h"

struct list attribute_ints(struct import *import, const char *name)
{
    const Onnx__Attribute *given = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__INTS);
    return (struct list){name, given ? given->ints : NULL, DT_I64,
                         given ? (int64_t)given->n_ints : 0};
}

struct list attribute_floats(struct import *import, const char *name)
{
    const Onnx__Attribute *given = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__FLOATS);
    return (struct list){name, given ? given->floats : NULL, DT_F32,
                         given ? (int64_t)given->n_floats : 0};
}

static struct list as_texts(struct graph *graph, const char *name,
                            const ProtobufCBinaryData *strings, size_t count)
{
    struct text *texts = graph_alloc(graph, count, sizeof *texts);
    for (size_t i = 0; texts && i < count; i++)
        texts[i] = (struct text){(const char *)strings[i].data, strings[i].len};
    return (struct list){name, texts, DT_BYTES, texts ? (int64_t)count : 0};
}

struct list attribute_strings(struct import *import, const char *name)
{
    const Onnx__Attribute *given = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__STRINGS);
    return as_texts(import->graph, name, given ? given->strings : NULL,
                    given ? given->n_strings : 0);
}

struct list attribute_elements(struct import *import, const char *name)
{
    const Onnx__Attribute *given = attribute_find(import, name, ONNX__ATTRIBUTE__TYPE__TENSOR);
    const struct value *value = given ? import_tensor(import, given->t) : NULL;
    if (!value || !graph_is_ok(import->graph))
        return (struct list){.name = name, .dtype = DT_F32};
    return (struct list){name, value_tensor(value).data, value->dtype, value_elements(value)};
}

struct list either_list(struct import *import, struct list a, struct list b)
{
    if (a.count > 0 && b.count > 0)
        graph_fail(import->graph, ST_INVALID, "it has both '%s' and '%s'", a.name, b.name);
    return b.count > 0 ? b : a;
}

bool require_count(struct import *import, struct list list, int64_t count)
{
    if (list.count != count)
        graph_fail(import->graph, ST_INVALID,
                   "attribute '%s' has %" PRId64 " entries, but needs %" PRId64, list.name,
                   list.count, count);
    return graph_is_ok(import->graph);
}

bool require_given(struct import *import, struct list list)
{
    if (list.count == 0)
        graph_fail(import->graph, ST_INVALID, "it needs the attribute '%s'", list.name);
    return graph_is_ok(import->graph);
}

bool require_numbers(struct import *import, struct list list)
{
    if (list.dtype == DT_BYTES)
        graph_fail(import->graph, ST_INVALID, "attribute '%s' must hold numbers", list.name);
    return graph_is_ok(import->graph);
}

struct value *list_constant(struct graph *graph, struct list list)
{
    struct shape shape = {1, {list.count}};
    if (!graph_is_ok(graph))
        return &graph->dummy;
    return list.dtype == DT_BYTES ? graph_strings(graph, list.data, &shape)
                                  : copy_numbers(graph, list.dtype, list.data, shape);
}

struct list list_of_positions(struct graph *graph, int64_t count)
{
    int32_t *positions = graph_alloc(graph, (size_t)count, sizeof *positions);
    for (int64_t i = 0; positions && i < count; i++)
        positions[i] = (int32_t)i;
    return (struct list){"positions", positions, DT_I32, positions ? count : 0};
}

/* Tables */

struct placed_key {
    union {
        int64_t integer;
        double real;
        struct text text;
    } key;
    int64_t position;
};

static enum dtype key_dtype(enum dtype dtype)
{
    return dtype == DT_BYTES ? DT_BYTES : dtype_is_float(dtype) ? DT_F64 : DT_I64;
}

static int compare_entries(const void *a, const void *b, void *dtype)
{
    const struct placed_key *x = a, *y = b;
    int order = compare_keys(*(const enum dtype *)dtype, &x->key, &y->key);
    return order ? order : (x->position > y->position) - (x->position < y->position);
}

static struct placed_key *sort_keys(struct graph *graph, struct list keys, enum dtype dtype)
{
    struct placed_key *entries = graph_alloc(graph, (size_t)keys.count, sizeof *entries);
    if (!entries)
        return NULL;

    for (int64_t i = 0; i < keys.count; i++) {
        entries[i].position = i;
        if (dtype == DT_BYTES)
            entries[i].key.text = list_text(keys, i);
        else if (dtype == DT_F64)
            entries[i].key.real = list_number(keys, i);
        else
            entries[i].key.integer = list_int(keys, i);
    }
    qsort_r(entries, (size_t)keys.count, sizeof *entries, compare_entries, &dtype);
    return entries;
}

const int32_t *last_places(struct graph *graph, struct list list)
{
    enum dtype dtype = key_dtype(list.dtype);
    const struct placed_key *entries = sort_keys(graph, list, dtype);
    int32_t *places = entries ? graph_alloc(graph, (size_t)list.count, sizeof *places) : NULL;
    for (int64_t i = list.count - 1, last = i; places && i >= 0; i--) {
        if (compare_keys(dtype, &entries[i].key, &entries[last].key) != 0)
            last = i;
        places[entries[i].position] = (int32_t)entries[last].position;
    }
    return places;
}

static void append(struct list *list, void *room, const void *array, int64_t index)
{
    size_t size = dtype_size(list->dtype);
    memcpy((char *)room + (size_t)list->count++ * size, (const char *)array + (size_t)index * size,
           size);
    list->data = room;
}

struct value *map_through(struct import *import, struct value *x, struct list keys,
                          struct list values, struct list fallback)
{
    struct graph *graph = import->graph;
    enum dtype dtype = key_dtype(keys.dtype);
    if (key_dtype(x->dtype) != dtype)
        graph_fail(graph, ST_INVALID, "%s is %s, but attribute '%s' holds %s", value_name(x),
                   dtype_name(x->dtype), keys.name, dtype_name(keys.dtype));
    if (fallback.count > 1 || (fallback.count > 0 && fallback.dtype != values.dtype))
        graph_fail(graph, ST_INVALID, "attribute '%s' must be one value of type %s", fallback.name,
                   dtype_name(values.dtype));

    const struct placed_key *entries = sort_keys(graph, keys, dtype);
    void *key_room = graph_alloc(graph, (size_t)keys.count, dtype_size(dtype));
    void *value_room = graph_alloc(graph, (size_t)keys.count + 1, dtype_size(values.dtype));
    if (!require_count(import, values, keys.count) || !entries || !key_room || !value_room)
        return &graph->dummy;

    struct list sorted_keys = {.dtype = dtype}, sorted_values = {.dtype = values.dtype};
    for (int64_t i = 0; i < keys.count; i++) {
        if (i + 1 < keys.count && compare_keys(dtype, &entries[i].key, &entries[i + 1].key) == 0)
            continue;
        append(&sorted_keys, key_room, &entries[i].key, 0);
        append(&sorted_values, value_room, values.data, entries[i].position);
    }
    if (fallback.count > 0)
        append(&sorted_values, value_room, fallback.data, 0);
    return build_lookup(graph, x, list_constant(graph, sorted_keys),
                        list_constant(graph, sorted_values));
}

struct value *import_string_tensor(struct graph *graph, const Onnx__Tensor *tensor)
{
    struct error cause;
    struct shape shape;
    enum status status = onnx_tensor_shape(tensor, &shape, &cause);
    if (status == ST_OK && (size_t)shape_elements(&shape) != tensor->n_string_data)
        status = fail(&cause, ST_INVALID, "it is BYTES %s, but has %zu strings",
                      shape_text(&shape).text, tensor->n_string_data);
    if (status != ST_OK)
        return graph_fail(graph, status, "tensor '%.200s': %s", tensor->name, cause.text);

    struct list strings = as_texts(graph, NULL, tensor->string_data, tensor->n_string_data);
    return graph_is_ok(graph) ? graph_strings(graph, strings.data, &shape) : &graph->dummy;
}
