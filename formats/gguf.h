/* gguf.h: reads a GGUF file: its metadata, which is keys with typed values, and its tensors.
 *
 * Opening reads all the metadata, and checks that every tensor lies within its file and apart from
 * the others. It takes memory in proportion to the bytes that the file really has, whatever it
 * claims. A tensor's bytes are read only when they are asked for, and nothing is mapped.
 *
 * Threads: the one that opened it. */
#pragma once

#include "base/block_type.h"
#include "base/status.h"
#include "base/text.h"

#define GGUF_MAX_RANK 4

struct gguf;

/* A model that is split is opened by its first part, NAME-00001-of-00003.gguf, and the tensors of
 * all its parts count. Messages name the file. */
MUST_CHECK enum status gguf_open(const char *path, struct gguf **out, struct error *err);

/* Frees all that was handed out, texts and arrays included. Accepts NULL. */
void gguf_close(struct gguf *gguf);

const char *gguf_path(const struct gguf *gguf);

/* Metadata */

/* The file's many types of number are widened. */
enum gguf_kind {
    GGUF_INTEGER,
    GGUF_REAL,
    GGUF_BOOL,
    GGUF_STRING,
};

/* A single value is read as an array of one. */
struct gguf_value {
    const char *key;
    enum gguf_kind kind;
    bool is_array;
    size_t count;
    union {
        const int64_t *integers; /* also for GGUF_BOOL. One above INT64_MAX reads as that. */
        const double *reals;
        const struct text *strings; /* a NUL follows each; they need not be UTF-8 */
    };
};

/* All of them, in the order of their keys. */
const struct gguf_value *gguf_values(const struct gguf *gguf, size_t *count);

/* NULL if there is no such key. */
const struct gguf_value *gguf_find(const struct gguf *gguf, const char *key);

/* ST_INVALID, naming the key, if it is absent. */
MUST_CHECK enum status gguf_require(const struct gguf *gguf, const char *key, struct error *err);

/* These leave `*value` as it is if the key is absent, and are ST_INVALID if it holds something
 * else. An integer serves as a real too. Their messages name the key, and not the file. */
MUST_CHECK enum status gguf_integer(const struct gguf *gguf, const char *key, int64_t *value,
                                    struct error *err);
MUST_CHECK enum status gguf_real(const struct gguf *gguf, const char *key, double *value,
                                 struct error *err);
MUST_CHECK enum status gguf_bool(const struct gguf *gguf, const char *key, bool *value,
                                 struct error *err);
MUST_CHECK enum status gguf_string(const struct gguf *gguf, const char *key, struct text *value,
                                   struct error *err);
MUST_CHECK enum status gguf_array(const struct gguf *gguf, const char *key, enum gguf_kind kind,
                                  const struct gguf_value **value, struct error *err);

/* Tensors */

struct gguf_tensor {
    const char *name;
    enum block_type type;
    int rank;
    int64_t dims[GGUF_MAX_RANK]; /* innermost first, so dims[0] is a row's weights; 1 past `rank` */
    int64_t row_count;           /* the product of all the others */
    size_t row_bytes;
    bool is_taken;

    const struct file *file;
    uint64_t offset; /* in that file */
};

/* NULL if there is no such tensor. Only taking one marks it as used. */
const struct gguf_tensor *gguf_find_tensor(const struct gguf *gguf, const char *name);
const struct gguf_tensor *gguf_take_tensor(struct gguf *gguf, const char *name);

/* All of them, in the order of their names: to find those that were never taken. */
const struct gguf_tensor *gguf_tensors(const struct gguf *gguf, size_t *count);

/* Copies rows that the tensor has, as they are stored: row_count * row_bytes bytes. */
MUST_CHECK enum status gguf_read_rows(const struct gguf_tensor *tensor, int64_t first_row,
                                      int64_t row_count, void *bytes, struct error *err);

/* Names of files */

/* Whether it ends in ".gguf", in either case. */
bool gguf_is_path(const char *path);

/* Whether a model can be opened by a file of this name. A later part of one cannot, nor can the
 * vision projector and the matrix of importances that are often published beside it. */
bool gguf_is_model(const char *name);

/* What a name such as NAME-00002-of-00003.gguf says. Any other file is part 1 of 1. */
struct gguf_part {
    size_t stem_length; /* of the path up to the end of NAME */
    unsigned number, count;
};
struct gguf_part gguf_part_of(const char *path);

/* Writes the path of the part with that number, given that of the first. */
void gguf_part_path(char *path, size_t size_bytes, const char *first, struct gguf_part part);
