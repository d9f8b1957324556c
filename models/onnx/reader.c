#include "models/onnx/reader.h"

#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "formats/protobuf.h"

#define NOT_ONNX "%s is not an ONNX file, or is damaged"

/* A message's length is written before it is known, padded to this many bytes. */
#define LENGTH_BYTES 5

struct field_walk {
    struct protobuf_scanner scanner;
    const struct file *file;
    char window[16 * KIB];

    uint8_t *slim;
    size_t slim_bytes, slim_capacity;

    /* The list of numbers that the copy ends with, if any, and where its bytes start. */
    const ProtobufCFieldDescriptor *open_list;
    size_t list_start;
};

/* Reading the file */

static enum status refill(struct protobuf_scanner *scanner)
{
    struct field_walk *walk = CONTAINER_OF(scanner, struct field_walk, scanner);
    size_t size_bytes = MIN(sizeof walk->window, walk->file->size_bytes - scanner->at);
    scanner->window = (struct text){walk->window, size_bytes};
    scanner->window_at = scanner->at;
    return file_read(walk->file, scanner->at, walk->window, size_bytes, scanner->err);
}

static enum status read_value(struct field_walk *walk, void *bytes, size_t size_bytes)
{
    struct protobuf_scanner *scanner = &walk->scanner;
    if (size_bytes > sizeof walk->window)
        return file_read(walk->file, scanner->at, bytes, size_bytes, scanner->err);

    if (scanner->at + size_bytes > scanner->window_at + scanner->window.length)
        TRY(refill(scanner));
    memcpy(bytes, walk->window + (scanner->at - scanner->window_at), size_bytes);
    return ST_OK;
}

/* Writing the slim copy */

static enum status extend(struct field_walk *walk, uint64_t size_bytes, uint8_t **place)
{
    if (size_bytes > 2 * GIB - walk->slim_bytes)
        return fail(walk->scanner.err, ST_TOO_LARGE, "%s holds over 2 GiB besides its raw weights",
                    walk->file->path);

    size_t needed = walk->slim_bytes + size_bytes;
    if (needed > walk->slim_capacity) {
        size_t capacity = MAX(needed + needed / 2, 64 * KIB);
        uint8_t *larger = realloc(walk->slim, capacity);
        if (!larger)
            return fail_no_memory(walk->scanner.err);
        walk->slim = larger;
        walk->slim_capacity = capacity;
    }

    *place = walk->slim + walk->slim_bytes;
    walk->slim_bytes = needed;
    return ST_OK;
}

static enum status append(struct field_walk *walk, const void *bytes, size_t size_bytes)
{
    uint8_t *place;
    TRY(extend(walk, size_bytes, &place));
    memcpy(place, bytes, size_bytes);
    return ST_OK;
}

static enum status append_varint(struct field_walk *walk, uint64_t value)
{
    uint8_t bytes[PROTOBUF_MAX_VARINT_BYTES];
    return append(walk, bytes, protobuf_format_varint(bytes, value));
}

/* Writes the tag of a field whose length is not known yet, and says where its bytes start. */
static enum status begin_field(struct field_walk *walk, uint32_t number, size_t *start)
{
    uint8_t *place;
    TRY(append_varint(walk, (uint64_t)number << 3 | WIRE_LENGTH));
    TRY(extend(walk, LENGTH_BYTES, &place));
    *start = walk->slim_bytes;
    return ST_OK;
}

static void set_length(struct field_walk *walk, size_t start)
{
    size_t length = walk->slim_bytes - start;
    uint8_t *place = walk->slim + start - LENGTH_BYTES;
    for (size_t i = 0; i < LENGTH_BYTES; i++, length >>= 7)
        place[i] = (uint8_t)((length & 0x7f) | (i + 1 < LENGTH_BYTES ? 0x80 : 0));
}

static enum status copy_message(struct field_walk *walk, const struct protobuf_head *head)
{
    size_t start;
    TRY(begin_field(walk, head->number, &start));
    TRY(protobuf_scan_inside(&walk->scanner, head));
    set_length(walk, start);
    walk->open_list = NULL;
    return ST_OK;
}

static enum status copy_value(struct field_walk *walk, const struct protobuf_head *head)
{
    if (head->wire_type == WIRE_VARINT)
        return append_varint(walk, head->varint);

    uint8_t *place;
    TRY(extend(walk, head->size_bytes, &place));
    return read_value(walk, place, head->size_bytes);
}

/* An attribute has a field for each of its numbers, and a forest has millions. protobuf-c would
 * spend ten times their size on that, so the copy packs them. */
static bool is_listed_number(const struct protobuf_head *head)
{
    ProtobufCType type = head->field->type;
    return head->parent == &onnx__attribute__descriptor &&
           head->field->label == PROTOBUF_C_LABEL_REPEATED &&
           (head->wire_type == WIRE_VARINT
                ? type == PROTOBUF_C_TYPE_INT64
                : head->wire_type == WIRE_4_BYTES && type == PROTOBUF_C_TYPE_FLOAT);
}

static enum status copy_listed_number(struct field_walk *walk, const struct protobuf_head *head)
{
    if (walk->open_list != head->field)
        TRY(begin_field(walk, head->number, &walk->list_start));
    walk->open_list = head->field;

    TRY(copy_value(walk, head));
    set_length(walk, walk->list_start);
    return ST_OK;
}

static enum status copy_field(struct protobuf_scanner *scanner, const struct protobuf_head *head)
{
    struct field_walk *walk = CONTAINER_OF(scanner, struct field_walk, scanner);
    if (is_listed_number(head))
        return copy_listed_number(walk, head);

    walk->open_list = NULL;
    if (head->wire_type == WIRE_LENGTH && head->field->type == PROTOBUF_C_TYPE_MESSAGE)
        return copy_message(walk, head);

    TRY(append_varint(walk, (uint64_t)head->number << 3 | head->wire_type));
    if (head->wire_type != WIRE_LENGTH)
        return copy_value(walk, head);

    /* raw_data is the only such field. */
    if (head->field->type == PROTOBUF_C_TYPE_BYTES &&
        head->field->label != PROTOBUF_C_LABEL_REPEATED) {
        struct file_range range = {scanner->at, head->size_bytes};
        TRY(append_varint(walk, sizeof range));
        return append(walk, &range, sizeof range);
    }
    TRY(append_varint(walk, head->size_bytes));
    return copy_value(walk, head);
}

static enum status copy_file(struct field_walk *walk, struct error *err)
{
    struct protobuf_scanner *scanner = &walk->scanner;
    *scanner = (struct protobuf_scanner){
        .refill = refill, .visit = copy_field, .max_fields = SIZE_MAX, .err = err};
    enum status status =
        protobuf_scan_fields(scanner, &onnx__model__descriptor, walk->file->size_bytes);

    /* Wherever a file is cut, it is one of the outermost fields that lacks its end. */
    if (scanner->is_malformed && scanner->depth == 0)
        error_prefix(err, "%s is truncated, or is not an ONNX file", walk->file->path);
    else if (scanner->is_malformed)
        error_prefix(err, NOT_ONNX, walk->file->path);
    return status;
}

/* Parsing */

static enum status parse(struct onnx_file *onnx, struct text slim, struct error *err)
{
    /* Real graphs grow about fivefold when parsed, and a file of empty messages far more. */
    size_t budget_bytes = 64 * MIB + 16 * slim.length;
    void *model;
    enum status status = protobuf_unpack_within(&onnx__model__descriptor, slim, budget_bytes,
                                                &onnx->arena, &model, err);
    onnx->model = model;

    if (status == ST_OK && !onnx->model->graph)
        status = fail(err, ST_INVALID, "it holds no graph");
    if (status == ST_INVALID)
        error_prefix(err, NOT_ONNX, onnx->file.path);
    return status;
}

enum status onnx_file_open(struct onnx_file *onnx, const char *path, struct error *err)
{
    *onnx = (struct onnx_file){0};
    TRY(file_open(&onnx->file, path, err));

    struct field_walk walk = {.file = &onnx->file};
    enum status status = file_refuse_lookalikes(&onnx->file, "ONNX", err);
    if (status == ST_OK)
        status = copy_file(&walk, err);
    if (status == ST_OK)
        status = parse(onnx, (struct text){(const char *)walk.slim, walk.slim_bytes}, err);

    free(walk.slim);
    if (status != ST_OK)
        onnx_file_close(onnx);
    return status;
}

void onnx_file_close(struct onnx_file *onnx)
{
    arena_fini(&onnx->arena);
    file_close(&onnx->file);
}
