#include "models/onnx/reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

#define MAX_DEPTH 64

/* A length is written before it is known, padded to this many bytes. */
#define LENGTH_BYTES 5

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_8_BYTES = 1,
    WIRE_LENGTH = 2,
    WIRE_4_BYTES = 5,
};

struct walk {
    const struct file *file;
    uint64_t at;
    uint8_t window[16 * KIB]; /* the file's bytes in [window_at, window_end) */
    uint64_t window_at, window_end;

    uint8_t *slim;
    size_t slim_bytes, slim_capacity;
    struct error *err;
};

static enum status damaged(const struct walk *walk, const char *flaw)
{
    return fail(walk->err, ST_INVALID, "%s is not an ONNX file, or is damaged: %s at byte %" PRIu64,
                walk->file->path, flaw, walk->at);
}

/* Reading */

static enum status check_room(const struct walk *walk, uint64_t size_bytes, uint64_t end)
{
    if (size_bytes <= end - walk->at)
        return ST_OK;
    if (end < walk->file->size_bytes)
        return damaged(walk, "a field runs past the end of its message");
    return fail(walk->err, ST_INVALID,
                "%s is truncated, or is not an ONNX file: it has %" PRIu64
                " bytes, but a field of %" PRIu64 " starts at byte %" PRIu64,
                walk->file->path, end, size_bytes, walk->at);
}

/* The bytes have been checked with check_room(). */
static enum status read_bytes(struct walk *walk, void *bytes, size_t size_bytes)
{
    uint64_t at = walk->at;
    walk->at += size_bytes;
    if (size_bytes > sizeof walk->window)
        return file_read(walk->file, at, bytes, size_bytes, walk->err);

    if (walk->at > walk->window_end) {
        walk->window_at = at;
        walk->window_end = MIN(at + sizeof walk->window, walk->file->size_bytes);
        TRY(file_read(walk->file, at, walk->window, walk->window_end - at, walk->err));
    }
    memcpy(bytes, walk->window + (at - walk->window_at), size_bytes);
    return ST_OK;
}

static enum status read_varint(struct walk *walk, uint64_t end, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte;
        TRY(check_room(walk, 1, end));
        TRY(read_bytes(walk, &byte, 1));

        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return ST_OK;
    }
    return damaged(walk, "a number is too long");
}

/* Writing */

static enum status extend(struct walk *walk, uint64_t size_bytes, uint8_t **place)
{
    if (size_bytes > 2 * GIB - walk->slim_bytes)
        return fail(walk->err, ST_TOO_LARGE, "%s holds over 2 GiB besides its raw weights",
                    walk->file->path);

    size_t needed = walk->slim_bytes + size_bytes;
    if (needed > walk->slim_capacity) {
        size_t capacity = MAX(needed + needed / 2, 64 * KIB);
        uint8_t *larger = realloc(walk->slim, capacity);
        if (!larger)
            return fail_no_memory(walk->err);
        walk->slim = larger;
        walk->slim_capacity = capacity;
    }

    *place = walk->slim + walk->slim_bytes;
    walk->slim_bytes = needed;
    return ST_OK;
}

static void encode_varint(uint8_t *place, size_t size_bytes, uint64_t value)
{
    for (size_t i = 0; i < size_bytes; i++, value >>= 7)
        place[i] = (uint8_t)((value & 0x7f) | (i + 1 < size_bytes ? 0x80 : 0));
}

static enum status write_varint(struct walk *walk, uint64_t value)
{
    size_t size_bytes = 1;
    while (size_bytes < 10 && value >> (7 * size_bytes))
        size_bytes++;

    uint8_t *place;
    TRY(extend(walk, size_bytes, &place));
    encode_varint(place, size_bytes, value);
    return ST_OK;
}

/* Walking */

static enum status copy_message(struct walk *walk, const ProtobufCMessageDescriptor *message,
                                uint64_t end, int depth);

static enum status copy_submessage(struct walk *walk, const ProtobufCMessageDescriptor *message,
                                   uint64_t size_bytes, int depth)
{
    if (depth > MAX_DEPTH)
        return fail(walk->err, ST_INVALID, "%s is nested more than %d messages deep",
                    walk->file->path, MAX_DEPTH);

    uint8_t *place;
    TRY(extend(walk, LENGTH_BYTES, &place));
    size_t start = walk->slim_bytes;
    TRY(copy_message(walk, message, walk->at + size_bytes, depth));
    encode_varint(walk->slim + start - LENGTH_BYTES, LENGTH_BYTES, walk->slim_bytes - start);
    return ST_OK;
}

static enum status copy_range(struct walk *walk, uint64_t size_bytes)
{
    struct file_range range = {walk->at, size_bytes};
    walk->at += size_bytes;

    uint8_t *place;
    TRY(write_varint(walk, sizeof range));
    TRY(extend(walk, sizeof range, &place));
    memcpy(place, &range, sizeof range);
    return ST_OK;
}

/* Copies the value after a tag, or skips it if `field` is NULL. */
static enum status copy_value(struct walk *walk, const ProtobufCFieldDescriptor *field,
                              uint64_t wire_type, uint64_t end, int depth)
{
    uint64_t number = wire_type == WIRE_8_BYTES ? 8 : 4;
    if (wire_type == WIRE_VARINT || wire_type == WIRE_LENGTH)
        TRY(read_varint(walk, end, &number));
    else if (wire_type != WIRE_8_BYTES && wire_type != WIRE_4_BYTES)
        return damaged(walk, "a field has no known encoding");

    if (wire_type == WIRE_VARINT)
        return field ? write_varint(walk, number) : ST_OK;

    TRY(check_room(walk, number, end));
    if (!field) {
        walk->at += number;
        return ST_OK;
    }

    if (wire_type == WIRE_LENGTH && field->type == PROTOBUF_C_TYPE_MESSAGE)
        return copy_submessage(walk, field->descriptor, number, depth + 1);
    if (wire_type == WIRE_LENGTH && field->type == PROTOBUF_C_TYPE_BYTES)
        return copy_range(walk, number); /* raw_data is the only such field */
    if (wire_type == WIRE_LENGTH)
        TRY(write_varint(walk, number));

    uint8_t *place;
    TRY(extend(walk, number, &place));
    return read_bytes(walk, place, number);
}

static enum status copy_message(struct walk *walk, const ProtobufCMessageDescriptor *message,
                                uint64_t end, int depth)
{
    while (walk->at < end) {
        uint64_t tag;
        TRY(read_varint(walk, end, &tag));
        if (tag >> 3 == 0 || tag > UINT32_MAX)
            return damaged(walk, "a field has no valid number");

        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(message, (unsigned)(tag >> 3));
        if (field)
            TRY(write_varint(walk, tag));
        TRY(copy_value(walk, field, tag & 7, end, depth));
    }
    return ST_OK;
}

/* Parsing */

/* protobuf-c does not say why it has failed. */
struct supply {
    struct arena *arena;
    bool has_failed;
};

static void *allocate(void *context, size_t size_bytes)
{
    struct supply *supply = context;
    void *memory = arena_alloc(supply->arena, size_bytes);
    supply->has_failed |= !memory;
    return memory;
}

static void keep(void *context, void *memory)
{
    (void)context, (void)memory;
}

static enum status parse(struct onnx_file *onnx, const struct walk *walk, struct error *err)
{
    /* Real graphs grow about fivefold when parsed, and a file of empty messages far more. */
    onnx->quota = (struct quota){.limit_bytes = 64 * MIB + 16 * walk->slim_bytes};
    onnx->arena = (struct arena){.quota = &onnx->quota};

    struct supply supply = {.arena = &onnx->arena};
    ProtobufCAllocator allocator = {allocate, keep, &supply};
    onnx->model = onnx__model__unpack(&allocator, walk->slim_bytes, walk->slim);
    if (onnx->model && onnx->model->graph)
        return ST_OK;
    if (supply.has_failed && onnx->arena.refused_bytes == 0)
        return fail_no_memory(err);

    const char *flaw = onnx->model                 ? "it holds no graph"
                       : onnx->arena.refused_bytes ? "it has far too many fields for its size"
                                                   : "a field has the wrong type";
    return fail(err, ST_INVALID, "%s is not an ONNX file, or is damaged: %s", onnx->file.path,
                flaw);
}

enum status onnx_file_open(struct onnx_file *onnx, const char *path, struct error *err)
{
    *onnx = (struct onnx_file){0};
    TRY(file_open(&onnx->file, path, err));

    struct walk walk = {.file = &onnx->file, .err = err};
    enum status status = file_refuse_lookalikes(&onnx->file, "ONNX", err);
    if (status == ST_OK)
        status = copy_message(&walk, &onnx__model__descriptor, onnx->file.size_bytes, 0);
    if (status == ST_OK)
        status = parse(onnx, &walk, err);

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
