#include "models/checkpoint/decoder/matrices.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "graph/ir/source.h"
#include "kernels/blocks/matrix.h"

struct planned_matrix {
    struct planned_matrix *next;
    const char *name;
    struct matrix_recipe recipe;
    struct block_matrix matrix;
    struct blob *blob;
};

/* Planning */

/* FP16 has 13 bits fewer, reaches to 65504, and counts in steps of 2^-24 below 2^-14. */
static bool fits_f16(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    float steps = fabsf(value) * 0x1p24F;
    return bits % (1U << 13) == 0 && fabsf(value) <= 65504 &&
           (steps >= 0x1p10F || steps == (float)(int)steps);
}

/* Whether the FP32 weights were FP16 ones before they were saved. Those that were not show it in
 * their first slice. A failure to read is left for the filling to report. */
static bool was_widened(const struct matrix_recipe *recipe)
{
    struct error ignored;
    struct arena scratch = {0};
    int64_t slice_rows = rows_in_slice(recipe->columns);
    float *slice = arena_alloc(&scratch, block_type_bytes(BLOCK_F32, slice_rows * recipe->columns));

    bool fits = slice && !recipe->is_transposed;
    for (size_t i = 0; i < recipe->piece_count; i++) {
        const struct matrix_piece *piece = &recipe->pieces[i];
        for (int64_t row = 0; fits && row < piece->row_count; row += slice_rows) {
            int64_t count = MIN(slice_rows, piece->row_count - row);
            fits = stored_tensor_read(&piece->tensor, piece->first_row + row, count, slice,
                                      &ignored) == ST_OK;
            for (int64_t at = 0; fits && at < count * recipe->columns; at++)
                fits = fits_f16(slice[at]);
        }
    }
    arena_fini(&scratch);
    return fits;
}

/* A precision only ever makes a matrix smaller. */
static enum block_type resident_type(const struct matrix_store *store,
                                     const struct matrix_recipe *recipe)
{
    enum precision precision = store->precision;
    enum block_type stored = recipe->pieces->tensor.type;
    if (recipe->keeps_type || block_type_is_quantized(stored))
        return stored;
    if (precision == PRECISION_INT8 && recipe->columns % block_type_table[BLOCK_Q8_0].weights == 0)
        return BLOCK_Q8_0;
    if (stored == BLOCK_F32 && (precision == PRECISION_F16 || precision == PRECISION_BF16))
        return precision == PRECISION_F16 ? BLOCK_F16 : BLOCK_BF16;
    if (stored == BLOCK_F32 && store->undoes_widening && was_widened(recipe))
        return BLOCK_F16;
    return stored;
}

static uint64_t hash_name(const char *name)
{
    return hash_bytes(0, name, strlen(name));
}

static bool has_name(const void *entry, const void *name)
{
    const struct planned_matrix *planned = entry;
    return strcmp(planned->name, name) == 0;
}

/* NULL if memory is short. */
static struct planned_matrix *add_matrix(struct matrix_store *store,
                                         const struct matrix_recipe *recipe)
{
    struct planned_matrix *planned = ARENA_NEW(&store->arena, struct planned_matrix, 1);
    const char *name = arena_strdup(&store->arena, recipe->pieces->tensor.name);
    if (!planned || !name)
        return NULL;

    int64_t rows = 0;
    for (size_t i = 0; i < recipe->piece_count; i++)
        rows += recipe->pieces[i].row_count;
    *planned = (struct planned_matrix){
        .name = name,
        .recipe = *recipe,
        .matrix = {rows / recipe->matrix_count, recipe->columns, resident_type(store, recipe),
                   (int32_t)recipe->matrix_count},
    };
    planned->blob = blob_create(block_matrix_bytes(&planned->matrix));
    if (!planned->blob || !table_add(&store->by_name, &store->arena, hash_name(name), planned)) {
        blob_release(&planned->blob);
        return NULL;
    }

    *(store->last ? &store->last->next : &store->first) = planned;
    store->last = planned;
    store->keeps_quantized |= block_type_is_quantized(recipe->pieces->tensor.type);
    return planned;
}

static struct value *find_constant(const struct graph *graph, const struct blob *blob)
{
    for (size_t i = 0; i < graph->source_count; i++)
        if (graph->sources[i]->blob == blob)
            return graph->sources[i];
    return NULL;
}

struct block_weight matrix_store_plan(struct matrix_store *store, struct graph *graph,
                                      const struct matrix_recipe *recipe)
{
    const char *name = recipe->pieces->tensor.name;
    struct planned_matrix *planned = table_find(&store->by_name, hash_name(name), has_name, name);
    struct value *bytes = planned ? find_constant(graph, planned->blob) : NULL;
    if (bytes)
        return (struct block_weight){planned->matrix, bytes};
    if (!planned && !(planned = add_matrix(store, recipe)))
        return (struct block_weight){.bytes = graph_fail(graph, ST_UNAVAILABLE, "out of memory")};

    struct shape shape = {1, {(int64_t)planned->blob->size_bytes}};
    bytes = graph_constant(graph, DT_U8, &shape, planned->blob);
    bytes->name = graph_text(graph, "%s", name);
    return (struct block_weight){planned->matrix, bytes};
}

void matrix_store_fini(struct matrix_store *store)
{
    for (struct planned_matrix *planned = store->first; planned; planned = planned->next)
        blob_release(&planned->blob);
    arena_fini(&store->arena);
    *store = (struct matrix_store){0};
}

/* Filling */

/* Room for a slice of rows: as they are read, as FP32, and for a transposed tensor all of that. */
struct slice_buffers {
    void *rows;
    float *floats;
    char *whole;
};

static void copy_columns(const struct stored_tensor *tensor, const char *whole, int64_t first,
                         int64_t count, char *rows)
{
    size_t size_bytes = block_type_table[tensor->type].size_bytes;
    for (int64_t k = 0; k < tensor->row_count; k++)
        for (int64_t n = 0; n < count; n++)
            memcpy(rows + (size_t)(n * tensor->row_count + k) * size_bytes,
                   whole + (size_t)(k * tensor->columns + first + n) * size_bytes, size_bytes);
}

/* To a smaller type, so the result takes the place of the rows. */
static void convert(const struct slice_buffers *buffers, int64_t count, enum block_type from,
                    enum block_type to)
{
    blocks_dequantize(from, buffers->rows, count, buffers->floats);
    if (to == BLOCK_Q8_0) {
        blocks_quantize_q8_0(buffers->floats, count, buffers->rows);
        return;
    }

    for (int64_t i = 0; i < count; i++)
        element_store_double(buffers->rows, to == BLOCK_F16 ? DT_F16 : DT_BF16, i,
                             buffers->floats[i]);
}

static enum status fill_piece(const struct planned_matrix *planned,
                              const struct matrix_piece *piece, int64_t first_row,
                              const struct slice_buffers *buffers, struct error *err)
{
    const struct block_matrix *matrix = &planned->matrix;
    const struct stored_tensor *tensor = &piece->tensor;
    if (buffers->whole)
        TRY(stored_tensor_read(tensor, 0, tensor->row_count, buffers->whole, err));

    for (int64_t row = 0; row < piece->row_count; row += rows_in_slice(matrix->columns)) {
        int64_t count = MIN(rows_in_slice(matrix->columns), piece->row_count - row);
        if (buffers->whole)
            copy_columns(tensor, buffers->whole, row, count, buffers->rows);
        else
            TRY(stored_tensor_read(tensor, piece->first_row + row, count, buffers->rows, err));

        if (tensor->type != matrix->type)
            convert(buffers, count * matrix->columns, tensor->type, matrix->type);
        block_matrix_store(matrix, planned->blob->data, first_row + row, count, buffers->rows);
    }
    return ST_OK;
}

static enum status fill_matrix(const struct planned_matrix *planned, struct arena *scratch,
                               struct error *err)
{
    const struct matrix_recipe *recipe = &planned->recipe;
    enum block_type stored = recipe->pieces->tensor.type;
    int64_t slice_weights = rows_in_slice(recipe->columns) * recipe->columns;
    size_t whole_bytes = block_type_bytes(stored, planned->matrix.rows * recipe->columns);
    struct slice_buffers buffers = {
        .rows = arena_alloc(scratch, block_type_bytes(stored, slice_weights)),
        .floats = arena_alloc(scratch, block_type_bytes(BLOCK_F32, slice_weights)),
        .whole = recipe->is_transposed ? arena_alloc(scratch, whole_bytes) : NULL,
    };
    if (!buffers.rows || !buffers.floats || (recipe->is_transposed && !buffers.whole))
        return fail_no_memory(err);

    memset(planned->blob->data, 0, planned->blob->size_bytes);
    int64_t row = 0;
    for (size_t i = 0; i < recipe->piece_count; i++) {
        TRY(fill_piece(planned, &recipe->pieces[i], row, &buffers, err));
        row += recipe->pieces[i].row_count;
    }
    return ST_OK;
}

enum status matrix_store_fill(struct matrix_store *store, struct error *err)
{
    for (const struct planned_matrix *planned = store->first; planned; planned = planned->next) {
        struct arena scratch = {0};
        enum status status = fill_matrix(planned, &scratch, err);
        arena_fini(&scratch);
        TRY(status);
    }
    return ST_OK;
}
