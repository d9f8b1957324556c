/* ngrams.c: TfIdfVectorizer. Each word of its pool gets a number, and its n-grams are counted as
 * rows of those. */
#include <inttypes.h>
#include <math.h>

#include "base/macros.h"
#include "graph/ops/classic.h"
#include "models/onnx/lists.h"

/* How much wider the result may be than its n-grams are many. Exporters leave no gaps. */
#define MOST_GAPS (1 << 20)

struct ngram_pool {
    struct list words;         /* the n-grams end to end, shortest first */
    struct list starts;        /* where those of each length begin */
    struct list places;        /* in the result, for each n-gram */
    int64_t shortest, longest; /* that count */
};

static int64_t end_of_length(const struct ngram_pool *pool, int64_t length)
{
    return length < pool->starts.count ? list_int(pool->starts, length) : pool->words.count;
}

/* Returns the width of the result. */
static int64_t check_pool(struct import *import, const struct ngram_pool *pool)
{
    struct graph *graph = import->graph;
    if (pool->shortest < 1 || pool->shortest > pool->longest || pool->longest > pool->starts.count)
        graph_fail(graph, ST_INVALID,
                   "it counts n-grams of %" PRId64 " to %" PRId64
                   " words, and its pool has 1 to %" PRId64,
                   pool->shortest, pool->longest, pool->starts.count);
    if (pool->longest > NGRAM_MAX_LENGTH)
        graph_fail(graph, ST_UNSUPPORTED, "n-grams of over %d words are not supported",
                   NGRAM_MAX_LENGTH);

    int64_t count = 0;
    for (int64_t length = 1; length <= pool->starts.count; length++) {
        int64_t start = list_int(pool->starts, length - 1), end = end_of_length(pool, length);
        if (start < 0 || start > end || end > pool->words.count || (end - start) % length != 0) {
            graph_fail(graph, ST_INVALID, "attribute '%s' does not cut the pool into whole n-grams",
                       pool->starts.name);
            return 0;
        }
        count += (end - start) / length;
    }
    require_count(import, pool->places, count);

    int64_t width = 0;
    for (int64_t i = 0; i < pool->places.count; i++) {
        int64_t place = list_int(pool->places, i);
        if (place < 0 || place >= pool->places.count + MOST_GAPS)
            graph_fail(graph, ST_INVALID, "attribute '%s' has %" PRId64 ", which is out of range",
                       pool->places.name, place);
        else
            width = MAX(width, place + 1);
    }
    return width;
}

/* A word's number is its last place in the pool. */
static struct value *number_words(struct import *import, const struct ngram_pool *pool,
                                  struct value *words)
{
    static const int32_t unknown = NO_TOKEN;
    return map_through(import, words, pool->words,
                       list_of_positions(import->graph, pool->words.count),
                       (struct list){"unknown", &unknown, DT_I32, 1});
}

static int compare_rows(const void *a, const void *b, void *length)
{
    return compare_grams(a, b, *(const int64_t *)length);
}

static struct value *build_grams(struct import *import, const struct ngram_pool *pool)
{
    struct graph *graph = import->graph;
    int64_t longest = pool->longest, width = longest + 1;
    const int32_t *numbers = last_places(graph, pool->words);
    int32_t *grams = graph_alloc(graph, (size_t)pool->places.count, (size_t)width * sizeof *grams);
    if (!numbers || !grams)
        return &graph->dummy;

    int64_t count = 0, index = 0;
    for (int64_t length = 1; length <= longest; length++) {
        int64_t end = end_of_length(pool, length);
        for (int64_t at = list_int(pool->starts, length - 1); at < end; at += length, index++) {
            if (length < pool->shortest)
                continue;

            int32_t *row = &grams[width * count++];
            for (int64_t i = 0; i < longest; i++)
                row[i] = i < length ? numbers[at + i] : NO_TOKEN;
            row[longest] = (int32_t)list_int(pool->places, index);
        }
    }

    qsort_r(grams, (size_t)count, (size_t)width * sizeof *grams, compare_rows, &longest);
    for (int64_t i = 1; i < count; i++)
        if (compare_grams(&grams[width * (i - 1)], &grams[width * i], longest) == 0)
            return graph_fail(graph, ST_INVALID, "its pool has an n-gram twice");
    return copy_numbers(graph, DT_I32, grams, (struct shape){2, {count, width}});
}

/* The file has a weight for each n-gram, and this is one for each place. */
static struct value *place_weights(struct import *import, const struct ngram_pool *pool,
                                   struct list weights, int64_t width)
{
    struct graph *graph = import->graph;
    float *placed = graph_alloc(graph, (size_t)width, sizeof *placed);
    if (!require_count(import, weights, pool->places.count) || !placed)
        return &graph->dummy;

    for (int64_t i = 0; i < weights.count; i++)
        placed[list_int(pool->places, i)] = (float)list_number(weights, i);
    for (int64_t i = 0; i < weights.count; i++)
        if (islessgreater(placed[list_int(pool->places, i)], list_number(weights, i)))
            return graph_fail(graph, ST_UNSUPPORTED,
                              "n-grams with one index and different weights are not supported");
    return copy_numbers(graph, DT_F32, placed, (struct shape){1, {width}});
}

static struct value *weigh_counts(struct import *import, const struct ngram_pool *pool,
                                  struct value *counts, int64_t width)
{
    enum {
        TF,
        IDF,
        TF_IDF
    };
    static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
    struct graph *graph = import->graph;
    int mode = attribute_choice(import, "mode", modes);
    struct list weights = attribute_floats(import, "weights");

    if (mode == IDF)
        counts = with_number(graph, FN_MIN, counts, 1);
    if (mode == TF || weights.count == 0)
        return counts;
    return build_binary(graph, FN_MUL, counts, place_weights(import, pool, weights, width));
}

void import_tf_idf(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *x = import->in[0];
    struct ngram_pool pool = {
        .words = either_list(import, attribute_strings(import, "pool_strings"),
                             attribute_ints(import, "pool_int64s")),
        .starts = attribute_ints(import, "ngram_counts"),
        .places = attribute_ints(import, "ngram_indexes"),
        .shortest = attribute_int(import, "min_gram_length", 0),
        .longest = attribute_int(import, "max_gram_length", 0),
    };
    int64_t most_skipped = attribute_int(import, "max_skip_count", 0);
    if (most_skipped < 0)
        graph_fail(graph, ST_INVALID, "attribute 'max_skip_count' is negative");

    int64_t width = require_given(import, pool.words) ? check_pool(import, &pool) : 0;
    if (!graph_is_ok(graph))
        return;

    struct value *tokens =
        number_words(import, &pool, x->shape.rank > 0 ? x : insert_axis(graph, x, 0));
    int64_t most_spacing = pool.longest > 1 ? saturating_add(most_skipped, 1) : 1;
    struct value *counts =
        build_count_ngrams(graph, tokens, build_grams(import, &pool), width, most_spacing);
    import->out[0] = weigh_counts(import, &pool, counts, width);
}
