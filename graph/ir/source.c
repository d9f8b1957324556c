#include "graph/ir/source.h"

#include <string.h>

#include "base/macros.h"
#include "graph/ir/op.h"

int64_t value_elements(const struct value *value)
{
    int64_t count = 1;
    for (int i = 0; i < value->shape.rank; i++) {
        if (!dim_is_constant(value->shape.at[i]))
            return -1;
        count = saturating_mul(count, value->shape.at[i]->low);
    }
    return count;
}

struct tensor value_tensor(const struct value *constant)
{
    /* An empty view may start anywhere. */
    size_t offset = value_elements(constant) > 0 ? (size_t)constant->view->offset->low : 0;
    size_t offset_bytes = offset * dtype_size(constant->stored_dtype);

    struct tensor tensor = {
        .data = (char *)constant->blob->data + offset_bytes,
        .size_bytes = constant->blob->size_bytes - offset_bytes,
        .dtype = constant->stored_dtype,
    };
    view_evaluate(constant->view, NULL, &tensor);
    return tensor;
}

int64_t value_stored_elements(const struct value *constant)
{
    return (int64_t)(constant->blob->size_bytes / dtype_size(constant->stored_dtype));
}

bool value_is_scalar(const struct value *value, double *number)
{
    if (value->kind != VALUE_CONSTANT || value->dtype == DT_BYTES || value_elements(value) != 1)
        return false;
    *number = element_load_double(value_tensor(value).data, value->stored_dtype, 0);
    return true;
}

/* Scalars and sizes are made unique, so that nodes which differ only in their copy of one merge. */
static bool identity_of(const struct value *value, const void **bytes, size_t *size_bytes)
{
    if (value->contents) {
        *bytes = value->contents;
        *size_bytes = (size_t)value_elements(value) * sizeof *value->contents;
    } else if (value->kind == VALUE_CONSTANT && value->stored_dtype == value->dtype &&
               value_elements(value) == 1) {
        *bytes = value_tensor(value).data;
        *size_bytes = dtype_size(value->dtype);
    } else {
        return false;
    }
    return true;
}

static bool is_same_source(const void *entry, const void *key)
{
    const struct value *a = entry;
    const struct value *b = key;
    const void *a_bytes;
    const void *b_bytes;
    size_t size_bytes;
    return a->dtype == b->dtype && dims_equal(&a->shape, &b->shape) &&
           identity_of(a, &a_bytes, &size_bytes) && identity_of(b, &b_bytes, &size_bytes) &&
           memcmp(a_bytes, b_bytes, size_bytes) == 0;
}

/* Returns an equal source that is known already, or else this one, which is known from now on. */
static struct value *make_unique(struct graph *graph, struct value *value)
{
    const void *bytes;
    size_t size_bytes;
    if (!identity_of(value, &bytes, &size_bytes))
        return value;

    uint64_t hash = hash_bytes(0, bytes, size_bytes);
    struct value *twin = table_find(&graph->unique_sources, hash, is_same_source, value);
    if (twin)
        return twin;

    /* A strided constant must not stand in for the dense copy that a reshape makes of it. */
    if (value->view && !view_is_dense(graph->dims, value->view))
        return value;
    if (!table_add(&graph->unique_sources, &graph->arena, hash, value))
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    return value;
}

static struct value *add_source(struct graph *graph, const struct value *draft)
{
    struct value *value = graph_alloc(graph, 1, sizeof *value);
    struct value **sources =
        arena_grow(&graph->arena, graph->sources, graph->source_count, sizeof *sources);
    if (!value || !sources)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    graph->sources = sources;

    *value = *draft;
    struct value *unique = make_unique(graph, value);
    if (unique == value) {
        sources[graph->source_count++] = value;
        if (value->blob)
            blob_retain(value->blob);
    }
    return unique;
}

static const struct dim **read_contents(struct graph *graph, const struct value *constant)
{
    int64_t count = value_elements(constant);
    bool could_be_shape =
        constant->dtype == DT_I64 || constant->dtype == DT_I32 || constant->dtype == DT_BOOL;
    if (!could_be_shape || count > MAX_CONTENTS)
        return NULL;

    struct tensor tensor = value_tensor(constant);
    const struct dim **contents = graph_alloc(graph, (size_t)count, sizeof *contents);
    for (int64_t i = 0; contents && i < count; i++) {
        int64_t offset = tensor_offset(&tensor, tensor.shape.rank, i);
        contents[i] =
            dim_constant(graph->dims, element_load_int(tensor.data, tensor.dtype, offset));
    }
    return contents;
}

static struct value *add_constant(struct graph *graph, enum dtype dtype, const struct view *view,
                                  struct blob *blob, enum dtype stored_dtype)
{
    struct view *own_view = graph_alloc(graph, 1, sizeof *own_view);
    if (!own_view || !graph_is_ok(graph))
        return &graph->dummy;
    *own_view = *view;

    struct value draft = {
        .kind = VALUE_CONSTANT,
        .dtype = dtype,
        .shape = view->shape,
        .blob = blob,
        .view = own_view,
        .stored_dtype = stored_dtype,
    };
    draft.contents = read_contents(graph, &draft);
    return graph_is_ok(graph) ? add_source(graph, &draft) : &graph->dummy;
}

struct value *graph_constant_view(struct graph *graph, enum dtype dtype, const struct view *view,
                                  struct blob *blob)
{
    return add_constant(graph, dtype, view, blob, dtype);
}

struct value *graph_view_of(struct graph *graph, const struct value *constant,
                            const struct view *view)
{
    return add_constant(graph, constant->dtype, view, constant->blob, constant->stored_dtype);
}

struct value *graph_retyped(struct graph *graph, const struct value *constant, enum dtype dtype)
{
    if (!graph_is_ok(graph))
        return &graph->dummy;
    return add_constant(graph, dtype, constant->view, constant->blob, constant->stored_dtype);
}

struct value *graph_constant(struct graph *graph, enum dtype dtype, const struct shape *shape,
                             struct blob *blob)
{
    if (!blob)
        return graph_fail(graph, ST_UNAVAILABLE, "out of memory");

    graph_outermost(graph)->weight_elements += shape_elements(shape);
    struct dims dims = dims_from_shape(graph->dims, shape);
    struct view view = view_dense(graph->dims, &dims);
    return graph_constant_view(graph, dtype, &view, blob);
}

struct value *graph_scalar(struct graph *graph, enum dtype dtype, double number)
{
    struct blob *blob = blob_create(dtype_size(dtype));
    if (blob)
        element_store_double(blob->data, dtype, 0, number);

    struct value *value = graph_constant(graph, dtype, &(struct shape){0}, blob);
    blob_release(&blob);
    return value;
}

struct value *graph_sizes(struct graph *graph, enum dtype dtype, const struct shape *shape,
                          const struct dim *const *elements)
{
    size_t count = (size_t)shape_elements(shape);
    size_t constants = 0;
    while (constants < count && dim_is_constant(elements[constants]))
        constants++;

    if (constants == count) {
        struct blob *blob = blob_create(count * dtype_size(dtype));
        for (size_t i = 0; blob && i < count; i++)
            element_store_int(blob->data, dtype, (int64_t)i, elements[i]->low);

        struct value *value = graph_constant(graph, dtype, shape, blob);
        blob_release(&blob);
        return value;
    }

    struct value draft = {
        .kind = VALUE_SIZES,
        .dtype = dtype,
        .shape = dims_from_shape(graph->dims, shape),
        .contents = graph_alloc(graph, count, sizeof *elements),
    };
    if (!draft.contents || !graph_is_ok(graph))
        return &graph->dummy;
    memcpy(draft.contents, elements, count * sizeof *elements);
    return add_source(graph, &draft);
}

struct value *graph_size(struct graph *graph, const struct dim *size)
{
    return graph_sizes(graph, DT_I64, &(struct shape){0}, &size);
}

/* The whole blob is widened, and once, however many views of it ask. */
void graph_widen(struct graph *graph, struct value *value)
{
    if (!graph_is_ok(graph) || value->kind != VALUE_CONSTANT || value->stored_dtype == value->dtype)
        return;

    struct blob *stored = value->blob;
    if (!stored->widened) {
        int64_t count = value_stored_elements(value);
        if (!(stored->widened = blob_create((size_t)count * sizeof(float)))) {
            graph_fail(graph, ST_UNAVAILABLE, "out of memory");
            return;
        }

        float *floats = stored->widened->data;
        for (int64_t i = 0; i < count; i++)
            floats[i] = (float)element_load_double(stored->data, value->stored_dtype, i);
    }

    value->blob = blob_retain(stored->widened);
    value->stored_dtype = DT_F32;
    blob_release(&stored);
}

static bool is_widened_by_readers(const struct value *value)
{
    int readers = 0;
    for (const struct use *use = value->readers; use; use = use->next, readers++)
        if (!has_operand(use->node->op->widened_inputs, (int)(use - use->node->uses)))
            return false;
    return readers == value->uses; /* or else it is an output */
}

void graph_widen_constants(struct graph *graph, bool is_only_on_host)
{
    for (size_t i = 0; i < graph->source_count; i++)
        if (!is_only_on_host || !is_widened_by_readers(graph->sources[i]))
            graph_widen(graph, graph->sources[i]);

    for (size_t i = 0; i < graph->source_count; i++)
        if (graph->sources[i]->blob)
            blob_release(&graph->sources[i]->blob->widened);
}

/* Small constants stay, since the graph hands them out again. */
void value_discard(struct value *value)
{
    if (value->kind == VALUE_CONSTANT && value->uses <= 1 && value_elements(value) > MAX_CONTENTS)
        blob_release(&value->blob);
}

void graph_sweep_sources(struct graph *graph)
{
    table_clear(&graph->unique_sources);

    size_t kept = 0;
    for (size_t i = 0; i < graph->source_count; i++) {
        struct value *value = graph->sources[i];
        if (value->uses == 0) {
            blob_release(&value->blob);
            continue;
        }

        graph->sources[kept++] = value;
        if (value->kind != VALUE_INPUT)
            make_unique(graph, value);
    }
    graph->source_count = kept;
}
