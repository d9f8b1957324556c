#include "models/checkpoint/weights.h"

#include <string.h>

#include "base/macros.h"
#include "graph/ir/source.h"

/* As FP32, so many still fit a core's second-level cache. */
#define SLICE_WEIGHTS 65536

void weights_close(struct weights *weights)
{
    safetensors_close(&weights->safetensors);
    gguf_close(weights->gguf);
    weights->gguf = NULL;
}

bool weights_has(const struct weights *weights, const char *name)
{
    return weights->gguf ? gguf_find_tensor(weights->gguf, name) != NULL
                         : safetensors_find(&weights->safetensors, name) != NULL;
}

const char *weights_find_unused(const struct weights *weights,
                                bool (*is_excused)(const void *context, const char *name),
                                const void *context)
{
    if (!weights->gguf)
        return safetensors_find_unused(&weights->safetensors, is_excused, context);

    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(weights->gguf, &count);
    for (size_t i = 0; i < count; i++)
        if (!tensors[i].is_taken && !(is_excused && is_excused(context, tensors[i].name)))
            return tensors[i].name;
    return NULL;
}

/* Taking */

static struct stored_tensor from_gguf(const struct gguf_tensor *tensor)
{
    struct stored_tensor stored = {
        tensor->name, tensor->type, {.rank = tensor->rank}, .in_gguf = tensor};
    for (int i = 0; i < tensor->rank; i++)
        stored.shape.dims[i] = tensor->dims[tensor->rank - 1 - i];
    return stored;
}

static struct stored_tensor from_safetensors(struct graph *graph,
                                             const struct safetensors_tensor *tensor)
{
    static const enum block_type types[DT_COUNT] = {
        [DT_F16] = BLOCK_F16, [DT_BF16] = BLOCK_BF16, [DT_F32] = BLOCK_F32, [DT_F64] = BLOCK_F32};
    if (tensor->dtype == DT_NONE)
        graph_fail(graph, ST_UNSUPPORTED,
                   "tensor '%s' is %.20s; use a checkpoint that is not quantized", tensor->name,
                   tensor->type);
    return (struct stored_tensor){tensor->name, types[tensor->dtype], tensor->shape,
                                  .in_safetensors = tensor};
}

/* GGUF's writers drop outer dimensions of 1. */
static bool has_shape(const struct shape *shape, const struct shape *expected)
{
    int dropped = expected->rank - shape->rank;
    bool is_same = dropped >= 0;
    for (int i = 0; i < expected->rank && is_same; i++)
        is_same = expected->dims[i] == (i < dropped ? 1 : shape->dims[i - dropped]);
    return is_same;
}

bool weights_take(struct weights *weights, struct graph *graph, const char *name,
                  const struct shape *expected, struct stored_tensor *out)
{
    *out = (struct stored_tensor){0};
    if (!weights_has(weights, name)) {
        graph_fail(graph, ST_INVALID, "the weights have no tensor '%s'", name);
        return false;
    }

    *out = weights->gguf ? from_gguf(gguf_take_tensor(weights->gguf, name))
                         : from_safetensors(graph, safetensors_take(&weights->safetensors, name));
    out->columns = out->shape.rank > 0 ? out->shape.dims[out->shape.rank - 1] : 1;
    out->row_count = shape_elements(&out->shape) / MAX(out->columns, 1);
    if (expected && !has_shape(&out->shape, expected))
        graph_fail(graph, ST_INVALID, "tensor '%s' is %s, and the model's settings call for %s",
                   name, shape_text(&out->shape).text, shape_text(expected).text);
    return graph_is_ok(graph);
}

/* Reading */

enum status stored_tensor_read(const struct stored_tensor *tensor, int64_t first_row,
                               int64_t row_count, void *rows, struct error *err)
{
    if (tensor->in_gguf)
        return gguf_read_rows(tensor->in_gguf, first_row, row_count, rows, err);
    return safetensors_read(tensor->in_safetensors, first_row * tensor->columns,
                            row_count * tensor->columns, rows, err);
}

int64_t rows_in_slice(int64_t columns)
{
    return MAX(SLICE_WEIGHTS / MAX(columns, 1), 1);
}

/* NULL if it fails. */
static struct blob *read_rows(struct graph *graph, const struct stored_tensor *tensor,
                              int64_t first_row, int64_t row_count)
{
    struct blob *blob = blob_create(block_type_bytes(tensor->type, row_count * tensor->columns));
    if (!blob) {
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
        return NULL;
    }

    struct error cause;
    enum status status = stored_tensor_read(tensor, first_row, row_count, blob->data, &cause);
    if (status != ST_OK) {
        graph_fail(graph, status, "%s", cause.text);
        blob_release(&blob);
    }
    return blob;
}

static struct value *load_rows(struct graph *graph, const struct stored_tensor *tensor,
                               int64_t first_row, int64_t row_count, const struct shape *shape)
{
    static const enum dtype dtypes[BLOCK_TYPE_COUNT] = {
        [BLOCK_F32] = DT_F32, [BLOCK_F16] = DT_F16, [BLOCK_BF16] = DT_BF16};
    if (block_type_is_quantized(tensor->type))
        return graph_fail(graph, ST_UNSUPPORTED,
                          "tensor '%s' is %s, and only matrices may be quantized", tensor->name,
                          block_type_table[tensor->type].name);

    struct blob *blob = read_rows(graph, tensor, first_row, row_count);
    struct value *value = graph_constant(graph, dtypes[tensor->type], shape, blob);
    blob_release(&blob);
    return value;
}

struct value *weights_load(struct weights *weights, struct graph *graph, const char *name)
{
    struct stored_tensor tensor;
    if (!weights_take(weights, graph, name, NULL, &tensor))
        return &graph->dummy;
    return load_rows(graph, &tensor, 0, tensor.row_count, &tensor.shape);
}

struct value *weights_load_row(struct weights *weights, struct graph *graph, const char *name,
                               int64_t row)
{
    struct stored_tensor tensor;
    if (!weights_take(weights, graph, name, NULL, &tensor))
        return &graph->dummy;
    if (row >= tensor.row_count)
        return graph_fail(graph, ST_INVALID, "tensor '%s' is %s, and has no row %lld", name,
                          shape_text(&tensor.shape).text, (long long)row);
    return load_rows(graph, &tensor, row, 1, &(struct shape){2, {1, tensor.columns}});
}

bool weights_are_equal(struct weights *weights, struct graph *graph, const char *first,
                       const char *second)
{
    struct stored_tensor a, b;
    if (!weights_take(weights, graph, first, NULL, &a) ||
        !weights_take(weights, graph, second, NULL, &b))
        return false;

    bool is_equal = a.type == b.type && shape_equal(&a.shape, &b.shape);
    for (int64_t row = 0; row < a.row_count && is_equal; row += rows_in_slice(a.columns)) {
        int64_t count = MIN(rows_in_slice(a.columns), a.row_count - row);
        struct blob *x = read_rows(graph, &a, row, count);
        struct blob *y = read_rows(graph, &b, row, count);
        is_equal = x && y && memcmp(x->data, y->data, x->size_bytes) == 0;
        blob_release(&x);
        blob_release(&y);
    }
    return is_equal;
}

/* Names */

const char *tensor_name_after(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0 ? name + strlen(prefix) : NULL;
}

bool tensor_name_starts_with_any(const char *name, const char *const *prefixes)
{
    while (*prefixes && !tensor_name_after(name, *prefixes))
        prefixes++;
    return *prefixes != NULL;
}
