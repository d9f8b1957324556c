#include "server/dispatch/classify.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

struct score_row {
    const void *elements;
    enum dtype dtype;
};

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* Above 0 if the first is better. NaN is the worst. */
static int compare_elements(const struct score_row *row, int64_t i, int64_t j)
{
    if (dtype_is_float(row->dtype)) {
        double a = element_load_double(row->elements, row->dtype, i);
        double b = element_load_double(row->elements, row->dtype, j);
        return isnan(a) || isnan(b) ? ORDER(!isnan(a), !isnan(b)) : ORDER(a, b);
    }

    int64_t a = element_load_int(row->elements, row->dtype, i);
    int64_t b = element_load_int(row->elements, row->dtype, j);
    return row->dtype == DT_U64 ? ORDER((uint64_t)a, (uint64_t)b) : ORDER(a, b);
}

static int best_first(const void *a, const void *b, void *row)
{
    int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
    int order = compare_elements(row, j, i);
    return order ? order : ORDER(i, j);
}

/* Floats have six decimals, as Triton's have. */
static struct text word_class(const struct score_row *row, int64_t index, struct labels labels,
                              struct arena *arena)
{
    char value[DBL_MAX_10_EXP + 16];
    int64_t integer = element_load_int(row->elements, row->dtype, index);
    if (dtype_is_float(row->dtype))
        snprintf(value, sizeof value, "%f", element_load_double(row->elements, row->dtype, index));
    else if (row->dtype == DT_U64)
        snprintf(value, sizeof value, "%" PRIu64, (uint64_t)integer);
    else
        snprintf(value, sizeof value, "%" PRId64, integer);

    const char *label = (uint64_t)index < labels.count ? labels.names[index] : "";
    size_t room = strlen(value) + strlen(label) + sizeof ":9223372036854775807:";
    char *text = arena_alloc(arena, room);
    if (!text)
        return (struct text){0};

    int length = snprintf(text, room, "%s:%" PRId64 "%s%s", value, index, *label ? ":" : "", label);
    return (struct text){text, (size_t)length};
}

static bool has_batch_axis(const struct served_model *served, size_t port, int rank)
{
    const struct config *config = &served->config;
    return config->message.max_batch_size > 0 ||
           (!config->has_no_batch && rank > 1 && served->model->outputs[port].shape.dims[0] < 0);
}

static enum status classify(const struct served_model *served, size_t port,
                            struct named_tensor *output, uint64_t wanted, struct arena *arena,
                            struct error *err)
{
    const struct tensor *tensor = &output->tensor;
    bool is_batch = has_batch_axis(served, port, tensor->shape.rank);
    int64_t rows = is_batch ? tensor->shape.dims[0] : 1;
    int64_t classes = rows > 0 ? shape_elements(&tensor->shape) / rows : 0;
    int64_t count = (int64_t)MIN(wanted, (uint64_t)classes);

    int64_t *order = ARENA_NEW(arena, int64_t, (size_t)classes);
    struct text *texts = order ? ARENA_NEW(arena, struct text, (size_t)(rows * count)) : NULL;
    if (!texts)
        return arena_fail(arena, err);

    struct labels labels = served->config.labels[port];
    size_t row_bytes = (size_t)classes * dtype_size(tensor->dtype);
    for (int64_t at = 0; at < rows && count > 0; at++) {
        struct score_row row = {(const char *)tensor->data + (size_t)at * row_bytes, tensor->dtype};
        for (int64_t i = 0; i < classes; i++)
            order[i] = i;
        qsort_r(order, (size_t)classes, sizeof *order, best_first, &row);

        for (int64_t i = 0; i < count; i++)
            if (!(texts[at * count + i] = word_class(&row, order[i], labels, arena)).bytes)
                return arena_fail(arena, err);
    }

    struct shape shape = is_batch ? (struct shape){2, {rows, count}} : (struct shape){1, {count}};
    output->tensor = tensor_dense(texts, DT_BYTES, &shape);
    return ST_OK;
}

enum status classify_outputs(const struct served_model *served, const struct request *request,
                             struct binding *binding, struct arena *arena, struct error *err)
{
    for (size_t i = 0; i < request->output_count; i++)
        if (request->outputs[i].class_count > 0)
            TRY(classify(served, binding->output_ports[i], &binding->outputs[i],
                         request->outputs[i].class_count, arena, err));
    return ST_OK;
}
