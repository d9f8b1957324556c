/* gguf.c: opens the parts of a GGUF model, and lists their tensors.
 *
 * A file is "GGUF", a version, the counts of its tensors and of its keys, the keys with their
 * values, the list of tensors, padding, and the tensors' data. Numbers are little-endian. */
#include "formats/gguf.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/macros.h"
#include "formats/gguf_scanner.h"

#define MAGIC 0x46554747 /* "GGUF" */
#define USUAL_ALIGNMENT 32

/* With a name of one byte, and a value of one or no dimensions. */
#define LEAST_KEY_BYTES 14
#define LEAST_TENSOR_BYTES 25

/* One file. The first part holds the tensors of all, once they have been read. */
struct gguf {
    struct arena arena;
    struct file file;
    struct gguf_value *values;
    struct gguf_tensor *tensors;
    size_t value_count, tensor_count;
    struct gguf *next_part;
};

/* Keys */

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const struct gguf_value *)a)->key, ((const struct gguf_value *)b)->key);
}

/* Puts the name of what was being read before the message, or its number if it has none yet. */
static enum status in_entry(enum status status, const char *what, const char *name, size_t index,
                            struct error *err)
{
    if (status != ST_OK && name)
        error_prefix(err, "%s %.200s", what, name);
    else if (status != ST_OK)
        error_prefix(err, "%s number %zu", what, index + 1);
    return status;
}

static enum status read_value(struct gguf_scanner *scanner, struct gguf_value *value)
{
    TRY(gguf_scan_name(scanner, &value->key));
    return gguf_scan_value(scanner, value);
}

static enum status read_values(struct gguf *gguf, struct gguf_scanner *scanner, uint64_t count)
{
    void *items;
    TRY(gguf_scan_allocate(
        scanner, (struct gguf_claim){"keys", count, LEAST_KEY_BYTES, sizeof *gguf->values},
        &items));
    struct gguf_value *values = gguf->values = items;
    gguf->value_count = (size_t)count;
    for (size_t i = 0; i < count; i++) {
        enum status status = read_value(scanner, &values[i]);
        TRY(in_entry(status, "key", values[i].key, i, scanner->err));
    }

    qsort(values, gguf->value_count, sizeof *values, compare_keys);
    for (size_t i = 1; i < count; i++)
        if (compare_keys(&values[i - 1], &values[i]) == 0)
            return fail(scanner->err, ST_INVALID, "key %.200s comes twice", values[i].key);
    return ST_OK;
}

const struct gguf_value *gguf_values(const struct gguf *gguf, size_t *count)
{
    *count = gguf->value_count;
    return gguf->values;
}

/* The tensors of one file */

static enum status find_block_type(uint64_t number, enum block_type *type, struct error *err)
{
    static const char *const other_names[] = {
        [9] = "Q8_1",      [15] = "Q8_K",     [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS",
        [19] = "IQ1_S",    [21] = "IQ3_S",    [22] = "IQ2_S",   [24] = "I8",     [25] = "I16",
        [26] = "I32",      [27] = "I64",      [28] = "F64",     [29] = "IQ1_M",  [31] = "Q4_0_4_4",
        [32] = "Q4_0_4_8", [33] = "Q4_0_8_8", [34] = "TQ1_0",   [35] = "TQ2_0",  [40] = "NVFP4",
        [41] = "Q1_0",
    };

    for (*type = 0; *type < BLOCK_TYPE_COUNT; ++*type)
        if (block_type_table[*type].gguf == number)
            return ST_OK;

    if (number < COUNT_OF(other_names) && other_names[number])
        error_set(err, "the block type %s is not supported; these are:", other_names[number]);
    else
        error_set(err, "the block type %" PRIu64 " is unknown; these are supported:", number);
    for (size_t i = 0; i < BLOCK_TYPE_COUNT; i++)
        error_append(err, " %s", block_type_table[i].name);
    return ST_UNSUPPORTED;
}

static enum status read_dims(struct gguf_scanner *scanner, struct gguf_tensor *tensor)
{
    uint64_t rank;
    TRY(gguf_scan_unsigned(scanner, 4, &rank));
    if (rank > GGUF_MAX_RANK)
        return fail(scanner->err, ST_INVALID, "it has %" PRIu64 " dimensions; the most is %d", rank,
                    GGUF_MAX_RANK);

    tensor->rank = (int)rank;
    tensor->row_count = 1;
    for (size_t axis = 0; axis < GGUF_MAX_RANK; axis++) {
        uint64_t size = 1;
        if (axis < rank)
            TRY(gguf_scan_unsigned(scanner, 8, &size));
        if (size == 0 || size > INT32_MAX)
            return fail(scanner->err, ST_INVALID,
                        "it has a dimension of %" PRIu64 "; expected 1 to %d", size, INT32_MAX);
        tensor->dims[axis] = (int64_t)size;
        if (axis > 0)
            tensor->row_count = saturating_mul(tensor->row_count, tensor->dims[axis]);
    }
    return ST_OK;
}

/* Its offset still counts from the start of the data. */
static enum status read_tensor(struct gguf_scanner *scanner, struct gguf_tensor *tensor)
{
    uint64_t type_number;
    TRY(gguf_scan_name(scanner, &tensor->name));
    TRY(read_dims(scanner, tensor));
    TRY(gguf_scan_unsigned(scanner, 4, &type_number));
    TRY(find_block_type(type_number, &tensor->type, scanner->err));

    const struct block_type_info *type = &block_type_table[tensor->type];
    if (tensor->dims[0] % type->weights != 0)
        return fail(scanner->err, ST_INVALID,
                    "its rows have %" PRId64 " weights, which is not a multiple of %s's %" PRId64,
                    tensor->dims[0], type->name, type->weights);
    tensor->row_bytes = block_type_bytes(tensor->type, tensor->dims[0]);
    tensor->file = scanner->file;
    return gguf_scan_unsigned(scanner, 8, &tensor->offset);
}

static uint64_t tensor_bytes(const struct gguf_tensor *tensor)
{
    return (uint64_t)saturating_mul(tensor->row_count, (int64_t)tensor->row_bytes);
}

/* `previous` is the one that starts last before it, or NULL. */
static enum status place_tensor(struct gguf_tensor *tensor, const struct gguf_tensor *previous,
                                uint64_t data_start, uint64_t alignment, struct error *err)
{
    uint64_t file_bytes = tensor->file->size_bytes;
    uint64_t data_bytes = file_bytes - MIN(data_start, file_bytes);
    if (tensor->offset % alignment != 0)
        return fail(err, ST_INVALID,
                    "its offset %" PRIu64 " is not a multiple of the alignment, %" PRIu64,
                    tensor->offset, alignment);
    if (tensor->offset > data_bytes || tensor_bytes(tensor) > data_bytes - tensor->offset)
        return fail(err, ST_INVALID,
                    "the file is truncated or corrupt: it has %" PRIu64
                    " bytes of data, and the tensor needs %" PRIu64 " from byte %" PRIu64 " on",
                    data_bytes, tensor_bytes(tensor), tensor->offset);

    tensor->offset += data_start;
    if (previous && previous->offset + tensor_bytes(previous) > tensor->offset)
        return fail(err, ST_INVALID, "its data overlaps that of %.200s", previous->name);
    return ST_OK;
}

static int compare_offsets(const void *left, const void *right)
{
    const struct gguf_tensor *a = left;
    const struct gguf_tensor *b = right;
    return (a->offset > b->offset) - (a->offset < b->offset);
}

static enum status place_tensors(struct gguf *gguf, uint64_t header_bytes, struct error *err)
{
    int64_t claimed = USUAL_ALIGNMENT;
    TRY(gguf_integer(gguf, "general.alignment", &claimed, err));
    if (claimed < 1 || claimed > INT32_MAX || (claimed & (claimed - 1)) != 0)
        return fail(err, ST_INVALID, "general.alignment is %" PRId64 "; expected a power of two",
                    claimed);

    uint64_t alignment = (uint64_t)claimed;
    struct gguf_tensor *tensors = gguf->tensors;
    qsort(tensors, gguf->tensor_count, sizeof *tensors, compare_offsets);
    for (size_t i = 0; i < gguf->tensor_count; i++) {
        enum status status = place_tensor(&tensors[i], i > 0 ? &tensors[i - 1] : NULL,
                                          ROUND_UP(header_bytes, alignment), alignment, err);
        TRY(in_entry(status, "tensor", tensors[i].name, i, err));
    }
    return ST_OK;
}

static enum status read_tensors(struct gguf *gguf, struct gguf_scanner *scanner, uint64_t count)
{
    void *items;
    struct gguf_claim claim = {"tensors", count, LEAST_TENSOR_BYTES, sizeof *gguf->tensors};
    TRY(gguf_scan_allocate(scanner, claim, &items));
    gguf->tensors = items;
    gguf->tensor_count = (size_t)count;
    for (size_t i = 0; i < count; i++) {
        enum status status = read_tensor(scanner, &gguf->tensors[i]);
        TRY(in_entry(status, "tensor", gguf->tensors[i].name, i, scanner->err));
    }
    return place_tensors(gguf, scanner->position, scanner->err);
}

/* One file */

static enum status check_version(struct gguf_scanner *scanner)
{
    uint64_t magic;
    TRY(gguf_scan_unsigned(scanner, 4, &magic));
    if (magic != MAGIC)
        return fail(scanner->err, ST_INVALID, "it is not a GGUF file, which starts with \"GGUF\"");

    uint64_t version;
    TRY(gguf_scan_unsigned(scanner, 4, &version));
    if (version == 2 || version == 3)
        return ST_OK;
    if (version == 3 << 24)
        return fail(scanner->err, ST_UNSUPPORTED, "it is big-endian, which is not supported");
    return fail(scanner->err, ST_UNSUPPORTED,
                "GGUF version %" PRIu64 " is not supported; 2 and 3 are", version);
}

static enum status read_header(struct gguf *gguf, struct error *err)
{
    struct gguf_scanner scanner = {.file = &gguf->file, .arena = &gguf->arena, .err = err};
    uint64_t tensor_count;
    uint64_t value_count;
    TRY(check_version(&scanner));
    TRY(gguf_scan_unsigned(&scanner, 8, &tensor_count));
    TRY(gguf_scan_unsigned(&scanner, 8, &value_count));
    TRY(read_values(gguf, &scanner, value_count));
    return read_tensors(gguf, &scanner, tensor_count);
}

static enum status in_file(const struct gguf *gguf, enum status status, struct error *err)
{
    if (status != ST_OK)
        error_prefix(err, "%s", gguf->file.path);
    return status;
}

/* `*out` needs closing even after a failure. */
static enum status open_part(const char *path, struct gguf **out, struct error *err)
{
    struct gguf *gguf = *out = calloc(1, sizeof *gguf);
    if (!gguf)
        return fail_no_memory(err);

    gguf->file.descriptor = -1;
    if (!(path = arena_strdup(&gguf->arena, path)))
        return fail_no_memory(err);
    TRY(file_open(&gguf->file, path, err));
    TRY(file_refuse_lookalikes(&gguf->file, "a GGUF file", err));
    return in_file(gguf, read_header(gguf, err), err);
}

/* The parts together */

/* Which part the file says that it is. If it is one of several, its name must agree. */
static enum status identify_part(const struct gguf *gguf, struct gguf_part *part, struct error *err)
{
    int64_t index = 0;
    int64_t count = 1;
    TRY(gguf_integer(gguf, "split.no", &index, err));
    TRY(gguf_integer(gguf, "split.count", &count, err));

    *part = gguf_part_of(gguf->file.path);
    if (count <= 1) {
        part->number = part->count = 1;
        return ST_OK;
    }
    if (count == part->count && saturating_add(index, 1) == part->number)
        return ST_OK;
    return fail(err, ST_INVALID,
                "it is a part of a split model, so its name must end in -%05" PRId64
                "-of-%05" PRId64 ".gguf",
                saturating_add(index, 1), count);
}

static enum status open_later_part(const struct gguf *first, struct gguf_part part,
                                   struct gguf **out, struct error *err)
{
    char path[PATH_MAX];
    gguf_part_path(path, sizeof path, first->file.path, part);
    enum status status = open_part(path, out, err);
    if (status == ST_NOT_FOUND)
        return fail(err, ST_INVALID, "part %u of %u is missing: %s", part.number, part.count, path);
    TRY(status);

    struct gguf_part found;
    TRY(in_file(*out, identify_part(*out, &found, err), err));
    if (found.count != part.count)
        return fail(err, ST_INVALID, "%s is a whole model, and not a part of one", path);
    return ST_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const struct gguf_tensor *)a)->name, ((const struct gguf_tensor *)b)->name);
}

static enum status gather_tensors(struct gguf *first, struct error *err)
{
    size_t count = 0;
    for (const struct gguf *part = first; part; part = part->next_part)
        count += part->tensor_count;

    int64_t claimed = (int64_t)count;
    if (first->next_part)
        TRY(gguf_integer(first, "split.tensors.count", &claimed, err));
    if (claimed != (int64_t)count)
        return fail(err, ST_INVALID, "split.tensors.count is %" PRId64 ", and the parts have %zu",
                    claimed, count);

    struct gguf_tensor *tensors = ARENA_NEW(&first->arena, struct gguf_tensor, count);
    if (!tensors)
        return fail_no_memory(err);
    struct gguf_tensor *next = tensors;
    for (const struct gguf *part = first; part; part = part->next_part)
        next = mempcpy(next, part->tensors, part->tensor_count * sizeof *next);
    first->tensors = tensors;
    first->tensor_count = count;

    qsort(tensors, count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&tensors[i - 1], &tensors[i]) == 0)
            return fail(err, ST_INVALID, "tensor %.200s comes twice", tensors[i].name);
    return ST_OK;
}

static enum status open_parts(const char *path, struct gguf **out, struct error *err)
{
    TRY(open_part(path, out, err));

    struct gguf *first = *out;
    struct gguf_part part;
    TRY(in_file(first, identify_part(first, &part, err), err));
    if (part.number != 1)
        return fail(err, ST_INVALID, "%s is part %u of %u; give the first part", path, part.number,
                    part.count);

    for (struct gguf *last = first; part.number++ < part.count; last = last->next_part)
        TRY(open_later_part(first, part, &last->next_part, err));
    return in_file(first, gather_tensors(first, err), err);
}

enum status gguf_open(const char *path, struct gguf **out, struct error *err)
{
    struct gguf *gguf = NULL;
    enum status status = open_parts(path, &gguf, err);
    if (status == ST_OK)
        *out = gguf;
    else
        gguf_close(gguf);
    return status;
}

void gguf_close(struct gguf *gguf)
{
    while (gguf) {
        struct gguf *next = gguf->next_part;
        if (gguf->file.descriptor >= 0)
            file_close(&gguf->file);
        arena_fini(&gguf->arena);
        free(gguf);
        gguf = next;
    }
}

const char *gguf_path(const struct gguf *gguf)
{
    return gguf->file.path;
}

/* Using the tensors */

const struct gguf_tensor *gguf_tensors(const struct gguf *gguf, size_t *count)
{
    *count = gguf->tensor_count;
    return gguf->tensors;
}

const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name)
{
    return bsearch(&(struct gguf_tensor){.name = name}, gguf->tensors, gguf->tensor_count,
                   sizeof *gguf->tensors, compare_names);
}

const struct gguf_tensor *gguf_take_tensor(struct gguf *gguf, const char *name)
{
    const struct gguf_tensor *tensor = gguf_find_tensor(gguf, name);
    if (tensor)
        gguf->tensors[tensor - gguf->tensors].is_taken = true;
    return tensor;
}

enum status gguf_read_rows(const struct gguf_tensor *tensor, int64_t first_row, int64_t row_count,
                           void *bytes, struct error *err)
{
    assert(first_row >= 0 && row_count >= 0 && row_count <= tensor->row_count - first_row);
    return file_read(tensor->file, tensor->offset + (uint64_t)first_row * tensor->row_bytes, bytes,
                     (size_t)row_count * tensor->row_bytes, err);
}
