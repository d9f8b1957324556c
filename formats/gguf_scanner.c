#include "formats/gguf_scanner.h"

#include <inttypes.h>

#include "base/macros.h"
#include "base/utf8.h"

/* The largest vocabularies take a tenth of this. It keeps a wrong count in a file of many gigabytes
 * from taking as many of memory. */
#define MAX_HEADER_MEMORY_BYTES (384 * MIB)

#define ARRAY_TYPE 9
#define LENGTH_BYTES 8

/* By their numbers in the file. */
static const struct gguf_stored_type {
    enum gguf_kind kind;
    size_t size_bytes; /* for a string, of its length */
    bool is_signed;
} stored_types[] = {
    [0] = {GGUF_INTEGER, 1},
    [1] = {GGUF_INTEGER, 1, true},
    [2] = {GGUF_INTEGER, 2},
    [3] = {GGUF_INTEGER, 2, true},
    [4] = {GGUF_INTEGER, 4},
    [5] = {GGUF_INTEGER, 4, true},
    [6] = {GGUF_REAL, 4},
    [7] = {GGUF_BOOL, 1},
    [8] = {GGUF_STRING, LENGTH_BYTES},
    [10] = {GGUF_INTEGER, 8},
    [11] = {GGUF_INTEGER, 8, true},
    [12] = {GGUF_REAL, 8},
};

static uint64_t bytes_left(const struct gguf_scanner *scanner)
{
    return scanner->file->size_bytes - scanner->position;
}

static enum status scan_bytes(struct gguf_scanner *scanner, void *bytes, size_t size_bytes)
{
    if (size_bytes > bytes_left(scanner))
        return fail(scanner->err, ST_INVALID, "the file is truncated: it ends at byte %" PRIu64,
                    scanner->file->size_bytes);

    for (char *next = bytes; size_bytes > 0;) {
        if (scanner->position == scanner->window_end) {
            size_t length = (size_t)MIN(bytes_left(scanner), sizeof scanner->window);
            TRY(file_read(scanner->file, scanner->position, scanner->window, length, scanner->err));
            scanner->window_end += length;
        }

        size_t length = (size_t)MIN(size_bytes, scanner->window_end - scanner->position);
        next = mempcpy(next, scanner->window + scanner->position % sizeof scanner->window, length);
        scanner->position += length;
        size_bytes -= length;
    }
    return ST_OK;
}

enum status gguf_scan_unsigned(struct gguf_scanner *scanner, size_t size_bytes, uint64_t *value)
{
    *value = 0;
    TRY(scan_bytes(scanner, value, size_bytes));
    *value = le64toh(*value);
    return ST_OK;
}

enum status gguf_scan_allocate(struct gguf_scanner *scanner, struct gguf_claim claim, void **items)
{
    if (claim.count > bytes_left(scanner) / claim.least_file_bytes)
        return fail(scanner->err, ST_INVALID,
                    "the file is truncated or corrupt: it claims %" PRIu64 " %s, and only %" PRIu64
                    " bytes follow",
                    claim.count, claim.plural, bytes_left(scanner));

    size_t room_bytes =
        MAX_HEADER_MEMORY_BYTES - MIN(scanner->arena->held_bytes, MAX_HEADER_MEMORY_BYTES);
    if (claim.count > room_bytes / claim.memory_bytes)
        return fail(scanner->err, ST_INVALID,
                    "the file claims %" PRIu64 " %s, which takes its header past %zu MiB",
                    claim.count, claim.plural, MAX_HEADER_MEMORY_BYTES / MIB);

    /* One more, for the NUL after a string. */
    *items = arena_calloc(scanner->arena, (size_t)claim.count + 1, claim.memory_bytes);
    return *items ? ST_OK : arena_fail(scanner->arena, scanner->err);
}

static enum status scan_string(struct gguf_scanner *scanner, struct text *text)
{
    uint64_t length;
    void *bytes;
    TRY(gguf_scan_unsigned(scanner, LENGTH_BYTES, &length));
    TRY(gguf_scan_allocate(scanner, (struct gguf_claim){"bytes of text", length, 1, 1}, &bytes));
    *text = (struct text){bytes, (size_t)length};
    return scan_bytes(scanner, bytes, text->length);
}

enum status gguf_scan_name(struct gguf_scanner *scanner, const char **name)
{
    struct text text;
    TRY(scan_string(scanner, &text));
    if (text.length == 0 || !utf8_is_printable(text.bytes, text.length))
        return fail(scanner->err, ST_INVALID, "its name is empty or is not text");
    *name = text.bytes;
    return ST_OK;
}

static int64_t widen_integer(const struct gguf_stored_type *type, uint64_t bits)
{
    if (!type->is_signed)
        return (int64_t)MIN(bits, (uint64_t)INT64_MAX);

    switch (type->size_bytes) {
    case 1:
        return (int8_t)bits;
    case 2:
        return (int16_t)bits;
    case 4:
        return (int32_t)bits;
    default:
        return (int64_t)bits;
    }
}

static double widen_real(const struct gguf_stored_type *type, uint64_t bits)
{
    union {
        uint32_t bits;
        float value;
    } narrow = {(uint32_t)bits};
    union {
        uint64_t bits;
        double value;
    } wide = {bits};
    return type->size_bytes == sizeof narrow ? (double)narrow.value : wide.value;
}

static enum status scan_item(struct gguf_scanner *scanner, const struct gguf_stored_type *type,
                             void *items, size_t index)
{
    if (type->kind == GGUF_STRING)
        return scan_string(scanner, (struct text *)items + index);

    uint64_t bits;
    TRY(gguf_scan_unsigned(scanner, type->size_bytes, &bits));
    if (type->kind == GGUF_REAL)
        ((double *)items)[index] = widen_real(type, bits);
    else
        ((int64_t *)items)[index] = widen_integer(type, bits);
    return ST_OK;
}

enum status gguf_scan_value(struct gguf_scanner *scanner, struct gguf_value *value)
{
    uint64_t number;
    uint64_t count = 1;
    TRY(gguf_scan_unsigned(scanner, 4, &number));
    value->is_array = number == ARRAY_TYPE;
    if (value->is_array) {
        TRY(gguf_scan_unsigned(scanner, 4, &number));
        TRY(gguf_scan_unsigned(scanner, LENGTH_BYTES, &count));
    }
    if (number == ARRAY_TYPE)
        return fail(scanner->err, ST_UNSUPPORTED, "an array of arrays is not supported");
    if (number >= COUNT_OF(stored_types))
        return fail(scanner->err, ST_INVALID, "its type %" PRIu64 " is unknown", number);

    const struct gguf_stored_type *type = &stored_types[number];
    size_t item_bytes = type->kind == GGUF_STRING ? sizeof(struct text) : sizeof(int64_t);
    void *items;
    TRY(gguf_scan_allocate(
        scanner, (struct gguf_claim){"values", count, type->size_bytes, item_bytes}, &items));
    for (size_t i = 0; i < count; i++)
        TRY(scan_item(scanner, type, items, i));

    value->kind = type->kind;
    value->count = (size_t)count;
    value->integers = items; /* and so the union's other members */
    return ST_OK;
}
