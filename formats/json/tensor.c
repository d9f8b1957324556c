#include "formats/json/tensor.h"

#include <inttypes.h>

static enum status read_dimension(struct json_reader *reader, void *target)
{
    struct shape *shape = target;
    if (shape->rank == MAX_RANK)
        return fail(reader->err, ST_INVALID, "the shape's rank is over the limit of %d", MAX_RANK);
    return json_read_element(reader, shape->dims, DT_I64, shape->rank++);
}

enum status json_read_shape(struct json_reader *reader, struct shape *out)
{
    *out = (struct shape){0};
    TRY(json_read_array(reader, read_dimension, out));
    return shape_check(out, reader->err);
}

struct filling {
    enum dtype dtype;
    void *elements;
    int64_t capacity; /* further elements are only counted */
    int64_t count;

    int depth;
    int64_t siblings;     /* values so far in the innermost open array */
    struct shape nesting; /* the lengths of the first array at each depth; -1 until that ends */
};

static enum status fail_ragged(struct json_reader *reader)
{
    return fail(reader->err, ST_INVALID,
                "the data is ragged at byte %zu of the JSON: nested arrays must be equally long "
                "and equally deep",
                json_offset(reader));
}

static enum status read_text(struct json_reader *reader, struct text *texts, int64_t index)
{
    enum status status = json_read_text(reader, &texts[index]);
    if (status != ST_OK)
        error_prefix(reader->err, "data[%" PRId64 "]", index);
    return status;
}

static enum status read_scalar(struct json_reader *reader, struct filling *filling)
{
    if (filling->depth != filling->nesting.rank)
        return fail_ragged(reader);

    int64_t index = filling->count++;
    if (index >= filling->capacity)
        return json_skip(reader);
    if (filling->dtype == DT_BYTES)
        return read_text(reader, filling->elements, index);
    if (filling->dtype == DT_BOOL && json_peek(reader) != JSON_KIND_OTHER)
        return json_read_bool(reader, (bool *)filling->elements + index);
    return json_read_element(reader, filling->elements, filling->dtype, index);
}

static enum status read_value(struct json_reader *reader, void *target)
{
    struct filling *filling = target;
    struct shape *nesting = &filling->nesting;
    int64_t siblings = ++filling->siblings;
    if (json_peek(reader) != JSON_KIND_ARRAY)
        return read_scalar(reader, filling);

    int depth = filling->depth;
    if (depth == nesting->rank) {
        if (filling->count > 0)
            return fail_ragged(reader);
        if (depth == MAX_RANK)
            return fail(reader->err, ST_INVALID, "the data nests deeper than the highest rank, %d",
                        MAX_RANK);
        nesting->dims[nesting->rank++] = -1;
    }

    filling->depth++;
    filling->siblings = 0;
    TRY(json_read_array(reader, read_value, filling));
    if (nesting->dims[depth] >= 0 && nesting->dims[depth] != filling->siblings)
        return fail_ragged(reader);

    nesting->dims[depth] = filling->siblings;
    filling->siblings = siblings;
    filling->depth = depth;
    return ST_OK;
}

/* Whether each nested array holds a whole number of the shape's trailing axes. That is not so for
 * a transposed matrix, whose element count is right. */
static bool nesting_fits(const struct shape *nesting, const struct shape *shape)
{
    int64_t nested = 1;
    int64_t trailing = 1;
    int axis = shape->rank;
    for (int depth = nesting->rank - 1; depth > 0; depth--) {
        nested *= nesting->dims[depth];
        while (trailing < nested && axis > 0)
            trailing *= shape->dims[--axis];
        if (trailing != nested)
            return false;
    }
    return true;
}

enum status json_read_tensor(struct json_reader *reader, enum dtype dtype,
                             const struct shape *shape, struct tensor *out)
{
    *out = tensor_dense(NULL, dtype, shape);
    int64_t count = shape_elements(shape);
    struct filling filling = {.dtype = dtype};

    /* An element takes a digit and a comma at least. */
    if (count <= (reader->end - reader->at + 1) / 2) {
        out->data = filling.elements = arena_alloc(reader->arena, out->size_bytes);
        if (!out->data)
            return arena_fail(reader->arena, reader->err);
        filling.capacity = count;
    }
    TRY(read_value(reader, &filling));

    if (filling.count != count)
        return fail(reader->err, ST_INVALID,
                    "shape %s has %" PRId64 " elements, but the data has %" PRId64,
                    shape_text(shape).text, count, filling.count);
    if (count > 0 && !nesting_fits(&filling.nesting, shape))
        return fail(reader->err, ST_INVALID, "the shape is %s, but the data is nested as %s",
                    shape_text(shape).text, shape_text(&filling.nesting).text);
    return ST_OK;
}
