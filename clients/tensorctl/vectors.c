#include "clients/tensorctl/vectors.h"

#include <inttypes.h>
#include <math.h>
#include <openssl/evp.h>
#include <string.h>
#include <unistd.h>

#include "clients/tensorctl/texts.h"
#include "formats/json/writer.h"

/* Any shape fits, so the rows can be written before they are counted. */
#define NPY_HEADER_BYTES 128
#define NPY_PREFIX_BYTES 10

static enum status write_npy_header(const struct vectors *vectors, struct error *err)
{
    enum {
        TEXT_BYTES = NPY_HEADER_BYTES - NPY_PREFIX_BYTES
    };

    char text[TEXT_BYTES], header[NPY_HEADER_BYTES + 1];
    snprintf(text, sizeof text,
             "{'descr': '<f4', 'fortran_order': False, 'shape': (%" PRIu64 ", %zu), }",
             vectors->rows, vectors->columns);
    snprintf(header, sizeof header, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, TEXT_BYTES, 0, TEXT_BYTES - 1,
             text);

    const struct output *output = &vectors->output;
    if (lseek(output->descriptor, 0, SEEK_SET) != 0)
        return output_fail(output->name, err);
    return output_write(output->descriptor, output->name, header, NPY_HEADER_BYTES, err);
}

enum status vectors_open(struct vectors *vectors, const char *path, struct error *err)
{
    *vectors = (struct vectors){.is_npy = has_extension(path, ".npy")};
    TRY(output_open(&vectors->output, path, err));

    if (vectors->is_npy && vectors->output.is_direct)
        return fail(err, ST_INVALID, "%s must be a regular file", path);
    if (!vectors->is_npy && !vectors->output.is_direct && !has_json_extension(path))
        return fail(err, ST_INVALID, "--output %s must end in .npy or .jsonl", path);
    vectors->header_bytes = vectors->is_npy ? NPY_HEADER_BYTES : 0;
    return ST_OK;
}

static enum status decode(struct bytes *row, const char *base64, struct error *err)
{
    size_t length = strlen(base64);
    row->length = 0;
    TRY(bytes_reserve(row, length, err));

    int count = 0;
    if (length <= INT_MAX)
        count =
            EVP_DecodeBlock((unsigned char *)row->data, (const unsigned char *)base64, (int)length);
    if (count > 0) /* OpenSSL counts the padding */
        count -= (base64[length - 1] == '=') + (base64[length - 2] == '=');
    if (count <= 0 || (size_t)count % sizeof(float) != 0)
        return fail(err, ST_INVALID, "an embedding is not f32 values in base64");

    row->length = (size_t)count;
    return ST_OK;
}

static enum status append_json_row(struct bytes *out, uint64_t line, const float *values,
                                   size_t count, struct error *err)
{
    struct arena arena = {0};
    struct buffer row = {.arena = &arena};
    struct json_writer json = {.buffer = &row};
    json_begin_object(&json, NULL);
    json_write_unsigned(&json, "line", line);
    json_write_elements(&json, "embedding", values, DT_F32, (int64_t)count);
    json_end_object(&json);
    buffer_append_text(&row, "\n");

    enum status status = bytes_append_buffer(out, &row, err);
    arena_fini(&arena);
    return status;
}

enum status vectors_add(struct vectors *vectors, uint64_t line, const char *base64,
                        struct error *err)
{
    TRY(decode(&vectors->row, base64, err));
    const float *values = (const float *)(void *)vectors->row.data;
    size_t count = vectors->row.length / sizeof *values;

    if (vectors->rows > 0 && count != vectors->columns)
        return fail(err, ST_INVALID, "an embedding has %zu values, but those before it have %zu",
                    count, vectors->columns);
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return fail(err, ST_INVALID, "an embedding has a value that is not finite");
    vectors->columns = count;
    vectors->rows++;

    if (vectors->is_npy)
        return bytes_append(&vectors->pending, values, vectors->row.length, err);
    return append_json_row(&vectors->pending, line, values, count, err);
}

enum status vectors_commit(struct vectors *vectors, struct error *err)
{
    if (vectors->is_npy)
        TRY(write_npy_header(vectors, err));
    return output_commit(&vectors->output, err);
}

void vectors_close(struct vectors *vectors)
{
    output_close(&vectors->output);
    bytes_fini(&vectors->pending);
    bytes_fini(&vectors->row);
}
