/* gguf_values.c: typed access to a GGUF file's metadata. */
#include "formats/gguf.h"

#include <stdlib.h>

static int compare_with_key(const void *key, const void *value)
{
    return strcmp(key, ((const struct gguf_value *)value)->key);
}

const struct gguf_value *gguf_find(const struct gguf *gguf, const char *key)
{
    size_t count;
    const struct gguf_value *values = gguf_values(gguf, &count);
    return bsearch(key, values, count, sizeof *values, compare_with_key);
}

enum status gguf_require(const struct gguf *gguf, const char *key, struct error *err)
{
    return gguf_find(gguf, key) ? ST_OK : fail(err, ST_INVALID, "the key %s is missing", key);
}

static enum status check_kind(const struct gguf_value *value, enum gguf_kind kind, bool is_array,
                              struct error *err)
{
    static const char *const names[][2] = {
        [GGUF_INTEGER] = {"an integer", "an array of integers"},
        [GGUF_REAL] = {"a real number", "an array of real numbers"},
        [GGUF_BOOL] = {"a boolean", "an array of booleans"},
        [GGUF_STRING] = {"a string", "an array of strings"},
    };

    if (!value || (value->kind == kind && value->is_array == is_array))
        return ST_OK;
    return fail(err, ST_INVALID, "%s must be %s, and is %s", value->key, names[kind][is_array],
                names[value->kind][value->is_array]);
}

enum status gguf_integer(const struct gguf *gguf, const char *key, int64_t *value,
                         struct error *err)
{
    const struct gguf_value *found = gguf_find(gguf, key);
    TRY(check_kind(found, GGUF_INTEGER, false, err));
    if (found)
        *value = found->integers[0];
    return ST_OK;
}

enum status gguf_real(const struct gguf *gguf, const char *key, double *value, struct error *err)
{
    const struct gguf_value *found = gguf_find(gguf, key);
    bool is_integer = found && found->kind == GGUF_INTEGER;
    TRY(check_kind(found, is_integer && !found->is_array ? GGUF_INTEGER : GGUF_REAL, false, err));
    if (found)
        *value = is_integer ? (double)found->integers[0] : found->reals[0];
    return ST_OK;
}

enum status gguf_bool(const struct gguf *gguf, const char *key, bool *value, struct error *err)
{
    const struct gguf_value *found = gguf_find(gguf, key);
    TRY(check_kind(found, GGUF_BOOL, false, err));
    if (found)
        *value = found->integers[0] != 0;
    return ST_OK;
}

enum status gguf_string(const struct gguf *gguf, const char *key, struct text *value,
                        struct error *err)
{
    const struct gguf_value *found = gguf_find(gguf, key);
    TRY(check_kind(found, GGUF_STRING, false, err));
    if (found)
        *value = found->strings[0];
    return ST_OK;
}

enum status gguf_array(const struct gguf *gguf, const char *key, enum gguf_kind kind,
                       const struct gguf_value **value, struct error *err)
{
    const struct gguf_value *found = gguf_find(gguf, key);
    TRY(check_kind(found, kind, true, err));
    if (found)
        *value = found;
    return ST_OK;
}
