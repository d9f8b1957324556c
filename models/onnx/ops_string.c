/* ops_string.c: the ops on strings, and which of the others take them. */
#include <inttypes.h>

#include "base/macros.h"
#include "base/utf8.h"
#include "graph/ir/late.h"
#include "graph/ops/select.h"
#include "graph/ops/strings.h"
#include "kernels/strings/strings.h"
#include "models/onnx/lists.h"

/* Each cuts what the one before it has left, by recursion. */
#define MAX_SEPARATORS 256

/* Other ops */

void refuse_strings(struct import *import, const char *op)
{
    /* These only move elements, or have a form for strings. */
    static const struct {
        const char *op;
        unsigned inputs;
    } takers[] = {
        {"ArrayFeatureExtractor", 1},
        {"Cast", 1},
        {"CastLike", 1 | 2},
        {"CategoryMapper", 1},
        {"CenterCropPad", 1},
        {"Compress", 1},
        {"Concat", ALL_OPERANDS},
        {"DepthToSpace", 1},
        {"Equal", 1 | 2},
        {"Expand", 1},
        {"Flatten", 1},
        {"Gather", 1},
        {"GatherElements", 1},
        {"GatherND", 1},
        {"Identity", 1},
        {"LabelEncoder", 1},
        {"Loop", ALL_OPERANDS << 2},
        {"OneHot", 4},
        {"OneHotEncoder", 1},
        {"Optional", 1},
        {"OptionalGetElement", 1},
        {"OptionalHasElement", 1},
        {"Pad", 1 | 4},
        {"RegexFullMatch", 1},
        {"Reshape", 1},
        {"ReverseSequence", 1},
        {"Scan", ALL_OPERANDS},
        {"Scatter", 1 | 4},
        {"ScatterElements", 1 | 4},
        {"ScatterND", 1 | 4},
        {"SequenceConstruct", ALL_OPERANDS},
        {"SequenceInsert", 2},
        {"SequenceMap", ALL_OPERANDS << 1},
        {"Shape", 1},
        {"Size", 1},
        {"Slice", 1},
        {"SpaceToDepth", 1},
        {"Split", 1},
        {"SplitToSequence", 1},
        {"Squeeze", 1},
        {"StringConcat", 1 | 2},
        {"StringNormalizer", 1},
        {"StringSplit", 1},
        {"TfIdfVectorizer", 1},
        {"Tile", 1},
        {"Tokenizer", 1},
        {"Transpose", 1},
        {"Trilu", 1},
        {"Unique", 1},
        {"Unsqueeze", 1},
        {"Where", 2 | 4},
    };

    for (size_t i = 0; i < import->in_count; i++) {
        if (!import->in[i] || import->in[i]->dtype != DT_BYTES)
            continue;

        unsigned taken = 0;
        for (size_t j = 0; j < COUNT_OF(takers); j++)
            if (strcmp(takers[j].op, op) == 0)
                taken = takers[j].inputs;
        if (!has_operand(taken, (int)MIN(i, INT32_MAX)))
            graph_fail(import->graph, ST_UNSUPPORTED,
                       "%s holds strings, which are not supported there",
                       value_name(import->in[i]));
    }
}

/* Functions */

static void import_string_concat(struct import *import)
{
    import->out[0] =
        build_map_strings(import->graph, (struct string_attrs){.function = STRING_CONCAT},
                          import->in[0], import->in[1]);
}

static void import_regex_full_match(struct import *import)
{
    struct graph *graph = import->graph;
    struct value *pattern = graph_string(graph, text_of(attribute_string(import, "pattern", "")));
    import->out[0] = build_map_strings(graph, (struct string_attrs){.function = STRING_MATCHES},
                                       import->in[0], pattern);
}

/* Whether only ASCII letters have a case. Unicode's mapping serves all other locales, but for the
 * two with a dotless i. */
static bool read_locale(struct import *import)
{
    const char *locale = attribute_string(import, "locale", "");
    if (strcspn(locale, "_-.") == 2 &&
        (strncmp(locale, "tr", 2) == 0 || strncmp(locale, "az", 2) == 0))
        graph_fail(import->graph, ST_UNSUPPORTED, "the locale '%.40s' is not supported", locale);
    return strcmp(locale, "C") == 0 || strcmp(locale, "POSIX") == 0;
}

/* Stop words in lower case, as the kernel would make it. */
static struct list lower_words(struct graph *graph, struct list words, struct string_attrs lower)
{
    struct text *lowered = graph_alloc(graph, (size_t)words.count, sizeof *lowered);
    for (int64_t i = 0; lowered && i < words.count && graph_is_ok(graph); i++) {
        struct text word = list_text(words, i);
        if (utf8_valid_length(word.bytes, word.length) < word.length) {
            graph_fail(graph, ST_INVALID, "stop word %" PRId64 " is not valid UTF-8", i);
            break;
        }

        char *bytes = graph_alloc(graph, string_recase(&lower, word, NULL), 1);
        lowered[i] = (struct text){bytes, string_recase(&lower, word, bytes)};
    }
    return (struct list){words.name, lowered, DT_BYTES, lowered ? words.count : 0};
}

/* If no string is left, an empty one takes their place. */
static struct value *drop_stop_words(struct import *import, struct value *x, struct value *compared,
                                     struct list words)
{
    static const uint8_t is_kept = true;
    struct graph *graph = import->graph;
    int axis = x->shape.rank - 1;
    const struct dim *is_row = axis == 1 ? dim_equal(import->dims, x->shape.at[0], &dim_one)
                                         : dim_constant(import->dims, axis == 0);
    graph_require(graph, is_row, x, NULL, "it must be a vector, or a matrix of one row");

    struct list are_dropped = {"stop words", graph_alloc(graph, (size_t)words.count, 1), DT_BOOL,
                               words.count};
    struct value *keeps = map_through(import, join_axes(graph, compared, 0, axis + 1), words,
                                      are_dropped, (struct list){"others", &is_kept, DT_BOOL, 1});
    x = build_gather(graph, &op_gather, x, take_at(graph, build_nonzero(graph, keeps), 0, 0), axis);
    if (!graph_is_ok(graph))
        return x;

    struct dims shape = x->shape, before = dims_filled(shape.rank, &dim_zero);
    shape.at[axis] = dim_max(import->dims, shape.at[axis], &dim_one);
    return build_pad(graph, x, PAD_CONSTANT, graph_string(graph, text_of("")), &before, &shape);
}

static void import_string_normalizer(struct import *import)
{
    enum {
        KEEP_CASE,
        LOWER_CASE,
        UPPER_CASE
    };
    static const char *const actions[] = {"NONE", "LOWER", "UPPER", NULL};
    struct graph *graph = import->graph;
    int action = attribute_choice(import, "case_change_action", actions);
    bool is_case_sensitive = attribute_int(import, "is_case_sensitive", 0);
    struct list words = attribute_strings(import, "stopwords");
    struct string_attrs lower = {STRING_LOWER, read_locale(import)},
                        upper = {STRING_UPPER, lower.is_ascii};

    struct value *x = import->in[0];
    struct value *y = action == KEEP_CASE
                          ? x
                          : build_map_strings(graph, action == LOWER_CASE ? lower : upper, x, NULL);
    if (words.count > 0 && is_case_sensitive)
        y = drop_stop_words(import, y, x, words);
    else if (words.count > 0)
        y = drop_stop_words(import, y, build_map_strings(graph, lower, x, NULL),
                            lower_words(graph, words, lower));
    import->out[0] = y;
}

/* Splitting */

/* The result has an axis more, which is as long as the longest list. */
static struct value *import_split_strings(struct import *import, struct list patterns,
                                          struct split_attrs attrs, const char *fill)
{
    struct graph *graph = import->graph;
    struct string_lists split =
        build_split_strings(graph, import->in[0], list_constant(graph, patterns), attrs);
    struct value *longest = reduce_axes(
        graph, join_axes(graph, split.lengths, 0, split.lengths->shape.rank), REDUCE_MAX, 1);
    const struct dim *width = build_late_size(graph, with_number(graph, FN_MAX, longest, 0),
                                              dim_constant(import->dims, MAX_TENSOR_ELEMENTS));
    import->out[0] =
        build_spread_lists(graph, split.lists, graph_string(graph, text_of(fill)), width);
    return split.lengths;
}

static void import_string_split(struct import *import)
{
    struct text delimiter = text_of(attribute_string(import, "delimiter", ""));
    int64_t most_cuts = attribute_int(import, "maxsplit", -1);
    struct split_attrs attrs = {.method =
                                    delimiter.length > 0 ? SPLIT_AT_DELIMITER : SPLIT_AT_SPACES,
                                .most_cuts = most_cuts < 0 ? INT64_MAX : most_cuts};
    import->out[1] = import_split_strings(
        import, (struct list){"delimiter", &delimiter, DT_BYTES, 1}, attrs, "");
}

/* Either attribute has its own way to ask for single characters. */
static void import_tokenizer(struct import *import)
{
    struct graph *graph = import->graph;
    struct text token = text_of(attribute_string(import, "tokenexp", ""));
    struct list separators = attribute_strings(import, "separators");
    struct list patterns = either_list(
        import, separators, (struct list){"tokenexp", &token, DT_BYTES, token.length > 0});
    struct split_attrs attrs = {.method = separators.count > 0 ? SPLIT_AT_MATCHES : SPLIT_MATCHES,
                                .least_characters = attribute_int(import, "mincharnum", 1),
                                .has_marks = attribute_int(import, "mark", 0)};
    if (patterns.count == 1 && text_equals(list_text(patterns, 0), separators.count > 0 ? "" : "."))
        attrs.method = SPLIT_CHARACTERS;

    if (attrs.least_characters < 1 ||
        (attrs.method == SPLIT_CHARACTERS && attrs.least_characters > 1))
        graph_fail(graph, ST_INVALID, "attribute 'mincharnum' cannot be %" PRId64,
                   attrs.least_characters);
    if (patterns.count > MAX_SEPARATORS)
        graph_fail(graph, ST_UNSUPPORTED, "over %d separators are not supported", MAX_SEPARATORS);
    if (require_given(import, patterns))
        import_split_strings(import, patterns, attrs, attribute_string(import, "pad_value", ""));
}

const struct onnx_op onnx_string_ops[] = {
    {"RegexFullMatch", 1, 1, import_regex_full_match, 0},
    {"StringConcat", 2, 2, import_string_concat, 0},
    {"StringNormalizer", 1, 1, import_string_normalizer, 0},
    {"StringSplit", 1, 1, import_string_split, 0},
    {"TfIdfVectorizer", 1, 1, import_tf_idf, 0},
    {0},
};

const struct onnx_op onnx_tokenizer_ops[] = {
    {"Tokenizer", 1, 1, import_tokenizer, 0},
    {0},
};
