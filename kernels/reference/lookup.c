/* lookup.c: finds keys and n-grams in sorted tables, where no choice of input makes a search slow.
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/macros.h"
#include "base/text.h"
#include "base/utf8.h"
#include "kernels/classic.h"
#include "kernels/reference/reference.h"

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

/* Of a key in a message. */
#define SHOWN_BYTES 60

union key {
    int64_t integer;
    double real;
    struct text text;
};

int compare_keys(enum dtype dtype, const void *a, const void *b)
{
    if (dtype == DT_I64)
        return ORDER(*(const int64_t *)a, *(const int64_t *)b);
    if (dtype == DT_F64) {
        double x = *(const double *)a, y = *(const double *)b;
        return isnan(x) || isnan(y) ? !isnan(y) - !isnan(x) : ORDER(x, y);
    }

    const struct text *x = a, *y = b;
    if (x->length != y->length || x->length == 0)
        return ORDER(x->length, y->length);
    return memcmp(x->bytes, y->bytes, x->length);
}

static union key load_key(const struct row *x, int64_t i)
{
    if (x->dtype == DT_BYTES)
        return (union key){.text = *(const struct text *)row_address(x, i)};
    if (dtype_is_float(x->dtype))
        return (union key){.real = row_load(x, i)};
    return (union key){.integer = row_load_int(x, i)};
}

/* Its place, or else the number of keys. */
static int64_t find_key(const struct tensor *keys, const union key *key)
{
    struct row row = row_at(keys, 0);
    for (int64_t low = 0, end = keys->shape.dims[0]; low < end;) {
        int64_t middle = low + (end - low) / 2;
        int order = compare_keys(keys->dtype, key, row_address(&row, middle));
        if (order == 0)
            return middle;
        if (order < 0)
            end = middle;
        else
            low = middle + 1;
    }
    return keys->shape.dims[0];
}

static void refuse_key(struct fault *fault, enum dtype dtype, const union key *key)
{
    struct error shown;
    if (dtype == DT_I64)
        error_set(&shown, "%" PRId64, key->integer);
    else if (dtype == DT_F64)
        error_set(&shown, "%g", key->real);
    else
        error_set(&shown, "'%.*s'",
                  (int)utf8_valid_length(key->text.bytes, MIN(key->text.length, SHOWN_BYTES)),
                  key->text.bytes);

    fault->raised = true;
    snprintf(fault->reason, sizeof fault->reason, "%.100s is not one of its categories",
             shown.text);
}

void reference_lookup(const struct call *call)
{
    const struct tensor *keys = &call->in[1], *values = &call->in[2];
    struct tensor views[] = {call->out[0], call->in[0]};

    struct walk walk;
    for (walk_elements(&walk, views, 2); walk.left > 0; walk_next(&walk)) {
        struct row y = walk.row[0];
        for (int64_t i = 0; i < walk.length; i++, y.offset += y.stride) {
            union key key = load_key(&walk.row[1], i);
            struct row value = row_at(values, find_key(keys, &key));
            if (value.offset == values->shape.dims[0]) {
                refuse_key(call->fault, keys->dtype, &key);
                return;
            }
            row_move(&y, &value, 1);
        }
    }
}

int compare_grams(const int32_t *a, const int32_t *b, int64_t length)
{
    for (int64_t i = 0; i < length; i++)
        if (a[i] != b[i])
            return ORDER(a[i], b[i]);
    return 0;
}

/* The first row that starts with these tokens, or NULL. If they are an n-gram, it is theirs. */
static const int32_t *find_prefix(const struct tensor *grams, const int32_t *prefix, int64_t length)
{
    const int32_t *rows = grams->data;
    int64_t count = grams->shape.dims[0], width = grams->shape.dims[1];

    int64_t low = 0;
    for (int64_t end = count; low < end;) {
        int64_t middle = low + (end - low) / 2;
        if (compare_grams(&rows[middle * width], prefix, length) < 0)
            low = middle + 1;
        else
            end = middle;
    }

    const int32_t *row = &rows[low * width];
    return low < count && compare_grams(row, prefix, length) == 0 ? row : NULL;
}

/* Counts the n-grams that the tokens start with. A single token is the same at every spacing. */
static void count_from(const struct tensor *grams, const struct row *tokens, int64_t token_count,
                       bool counts_single, const struct row *y)
{
    int64_t longest = grams->shape.dims[1] - 1;
    int32_t prefix[NGRAM_MAX_LENGTH];
    for (int64_t length = 1; length <= MIN(longest, token_count); length++) {
        prefix[length - 1] = *(const int32_t *)row_address(tokens, length - 1);
        const int32_t *gram = prefix[length - 1] < 0 ? NULL : find_prefix(grams, prefix, length);
        if (!gram)
            return;
        if ((length == longest || gram[length] == NO_TOKEN) && (length > 1 || counts_single))
            *(float *)row_address(y, gram[longest]) += 1;
    }
}

void reference_count_ngrams(const struct call *call)
{
    int64_t count = call->in[0].shape.dims[call->in[0].shape.rank - 1];
    int64_t most_spacing = MIN(call->attrs->ngrams.most_spacing, count);

    struct walk walk;
    for (walk_rows(&walk, call); walk.left > 0; walk_next(&walk)) {
        const struct row *y = &walk.row[0], *x = &walk.row[1];
        if (y->stride == 1)
            memset(row_address(y, 0), 0, (size_t)walk.length * sizeof(float));
        for (int64_t i = 0; i < walk.length && y->stride != 1; i++)
            row_store(y, i, 0);

        for (int64_t spacing = 1; spacing <= most_spacing; spacing++) {
            for (int64_t i = 0; i < count; i++) {
                struct row tokens = {x->array, x->dtype, x->offset + i * x->stride,
                                     x->stride * spacing};
                count_from(&call->in[1], &tokens, DIV_CEIL(count - i, spacing), spacing == 1, y);
            }
        }
    }
}
