#include "text/tokenizer/pre_tokenizer.h"

#include "text/tokenizer/unicode.h"

/* How many searches of the word table are under way at once. */
#define BATCH_WORDS 32

enum behavior {
    REMOVED,
    ISOLATED,
    MERGED_WITH_PREVIOUS,
    MERGED_WITH_NEXT,
    CONTIGUOUS,
    BEHAVIOR_COUNT,
};

static const char *const behavior_names[BEHAVIOR_COUNT + 1] = {
    "Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous",
};

/* Whether two neighbouring stretches make one piece, by whether each is a delimiter. */
static const bool joins[BEHAVIOR_COUNT][2][2] = {
    [MERGED_WITH_PREVIOUS][false][true] = true,
    [MERGED_WITH_NEXT][true][false] = true,
    [CONTIGUOUS][false][false] = true,
    [CONTIGUOUS][true][true] = true,
};

enum prepend_scheme {
    PREPEND_ALWAYS,
    PREPEND_FIRST,
    PREPEND_NEVER,
};

static const char *const prepend_scheme_names[] = {"always", "first", "never", NULL};

/* Runs the steps from `index` on. */
static enum status run_from(struct splitting *splitting, size_t index,
                            const struct text_piece *piece)
{
    const struct pre_tokenizer *pre_tokenizer = splitting->pre_tokenizer;
    if (index == pre_tokenizer->count)
        return splitting->take_word(splitting, piece);
    return pre_tokenizer->steps[index].run(splitting, index, piece);
}

/* The table in which the parts that a step makes are looked up, or NULL. */
static const struct word_table *words_after(const struct splitting *splitting, size_t index)
{
    return index + 1 == splitting->pre_tokenizer->first_word_step ? splitting->words : NULL;
}

/* Hands on a part that the table lacks, unless the cache knows its tokens. */
__attribute__((noinline)) static enum status pass_unlisted(struct splitting *splitting,
                                                           size_t index, struct text_piece part)
{
    if (!splitting->cache || !words_after(splitting, index))
        return run_from(splitting, index + 1, &part);

    struct token_list *output = splitting->output;
    int32_t ids[WORD_CACHE_MAX_IDS];
    size_t count = word_cache_find(splitting->cache, part.text, ids);
    for (size_t i = 0; i < count; i++)
        TRY(token_list_add(splitting->scratch, output, ids[i]));
    if (count > 0)
        return ST_OK;

    size_t first = output->count;
    TRY(run_from(splitting, index + 1, &part));
    const struct token *tokens = output->tokens.items;
    if (output->count > first)
        word_cache_add(splitting->cache, part.text, tokens + first, output->count - first);
    return ST_OK;
}

/* Hands on a part of the piece that a step splits, unless the search finds its token. */
static inline enum status pass_on(struct splitting *splitting, size_t index,
                                  const struct text_piece *piece, struct match range,
                                  const struct word_search *search)
{
    int32_t id = word_search_finish(search);
    if (id != UNLISTED_WORD)
        return token_list_add(splitting->scratch, splitting->output, id);
    return pass_unlisted(splitting, index, piece_slice(piece, range.begin, range.end));
}

/* A piece being split. The stretches in [begin, end) wait for any that join them. */
struct split {
    struct splitting *splitting;
    size_t index;
    int behavior;
    const struct text_piece *piece;
    size_t begin, end;
    bool ends_in_delimiter;
};

static enum status split_flush(struct split *split)
{
    struct match range = {split->begin, split->end};
    split->begin = split->end;
    if (range.begin == range.end || (split->behavior == REMOVED && split->ends_in_delimiter))
        return ST_OK;

    struct word_search search = word_search_begin(words_after(split->splitting, split->index),
                                                  split->piece->text, range.begin, range.end);
    return pass_on(split->splitting, split->index, split->piece, range, &search);
}

static inline enum status split_extend(struct split *split, size_t end, bool is_delimiter)
{
    if (end == split->end)
        return ST_OK;

    if (!joins[split->behavior][split->ends_in_delimiter][is_delimiter])
        TRY(split_flush(split));
    split->end = end;
    split->ends_in_delimiter = is_delimiter;
    return ST_OK;
}

static enum status run_split(struct splitting *splitting, size_t index,
                             const struct text_piece *piece)
{
    const struct pre_tokenizer_step *step = &splitting->pre_tokenizer->steps[index];
    struct split split = {splitting, index, step->behavior, piece, 0, 0, false};
    while (split.end < piece->text.length) {
        struct match match;
        TRY(pattern_find(&step->pattern, splitting->scratch, piece->text, split.end, &match));
        TRY(scratch_spend(splitting->scratch, match.end - split.end));
        TRY(split_extend(&split, match.begin, step->invert));
        TRY(split_extend(&split, match.end, !step->invert));
    }
    return split_flush(&split);
}

/* The common split, whose parts are just a scanner's matches. */
static enum status run_matches(struct splitting *splitting, size_t index,
                               const struct text_piece *piece)
{
    const struct pattern *pattern = &splitting->pre_tokenizer->steps[index].pattern;
    const struct word_table *words = words_after(splitting, index);
    struct text text = piece->text;

    for (size_t position = 0; position < text.length;) {
        struct match matches[BATCH_WORDS];
        struct word_search searches[BATCH_WORDS];
        size_t count = 0;
        size_t start = position;
        while (count < BATCH_WORDS && position < text.length) {
            struct match match = matches[count] = pattern->scan(pattern, text, position);
            if (match.begin < match.end)
                searches[count++] = word_search_begin(words, text, match.begin, match.end);
            position = match.end;
        }

        TRY(scratch_spend(splitting->scratch, position - start));
        for (size_t i = 0; i < count; i++)
            TRY(pass_on(splitting, index, piece, matches[i], &searches[i]));
    }
    return ST_OK;
}

static enum cut_verdict judge_split(const struct pre_tokenizer_step *step, struct cut *cut)
{
    const struct pattern *pattern = &step->pattern;
    if (pattern_is_one_character(pattern)) {
        bool left = pattern_matches_character(pattern, cut->left);
        bool right = pattern_matches_character(pattern, cut->right);
        if (!left && !right)
            return CUT_PASSED_ON;
        return joins[step->behavior][left != step->invert][right != step->invert] ? CUT_REFUSED
                                                                                  : CUT_SPLITS;
    }

    /* A scanner's matches leave gaps only where it is used inverted, to remove them. */
    bool never_joins = step->behavior == REMOVED || step->behavior == ISOLATED;
    return never_joins && pattern->separates && pattern->separates(cut->left, cut->right)
               ? CUT_SPLITS
               : CUT_REFUSED;
}

static bool needs_prefix(const struct pre_tokenizer_step *step, const struct text_piece *piece)
{
    if (piece->text.bytes[0] == ' ' || text_starts_with(piece->text, step->space))
        return false;
    return step->prepend_scheme == PREPEND_ALWAYS ||
           (step->prepend_scheme == PREPEND_FIRST && piece_origin(piece, 0).begin == 0);
}

/* Respells the spaces, and puts one before the piece if the scheme asks for it. */
static enum status run_spaces(struct splitting *splitting, size_t index,
                              const struct text_piece *piece)
{
    const struct pre_tokenizer_step *step = &splitting->pre_tokenizer->steps[index];
    struct scratch *scratch = splitting->scratch;
    struct piece_builder *output = &splitting->outputs[index];
    struct text text = piece->text;

    output->length = 0;
    if (needs_prefix(step, piece))
        TRY(builder_add_text(scratch, output, step->space, piece_origin(piece, 0)));

    for (size_t position = 0, end; position < text.length; position = end + 1) {
        const char *space = memchr(text.bytes + position, ' ', text.length - position);
        end = space ? (size_t)(space - text.bytes) : text.length;
        TRY(scratch_spend(scratch, 1));
        TRY(builder_copy(scratch, output, piece, position, end));
        if (space)
            TRY(builder_add_text(scratch, output, step->space, piece_origin(piece, end)));
    }

    struct text_piece respelled = builder_piece(output);
    return run_from(splitting, index + 1, &respelled);
}

/* Takes off the space that the scheme puts before a word. */
static size_t unspell_spaces(const struct pre_tokenizer_step *step, char *bytes, size_t length)
{
    if (step->prepend_scheme == PREPEND_NEVER)
        return length;
    if (!text_starts_with((struct text){bytes, length}, step->space))
        return 0;

    memmove(bytes, bytes + step->space.length, length - step->space.length);
    return length - step->space.length;
}

static enum cut_verdict judge_spaces(const struct pre_tokenizer_step *step, struct cut *cut)
{
    int32_t space = utf8_at(step->space.bytes, 0);
    cut->left = cut->left == ' ' ? space : cut->left;
    cut->right = cut->right == ' ' ? space : cut->right;
    return cut->right == space || step->prepend_scheme == PREPEND_NEVER ? CUT_PASSED_ON
                                                                        : CUT_REFUSED;
}

static enum status run_bytes(struct splitting *splitting, size_t index,
                             const struct text_piece *piece)
{
    struct piece_builder *output = &splitting->outputs[index];
    output->length = 0;
    TRY(builder_reserve(splitting->scratch, output, 2 * piece->text.length));

    /* A copy, which the bytes that are written cannot alias. */
    struct piece_builder builder = *output;
    struct text_piece input = *piece;
    for (size_t i = 0; i < input.text.length; i++) {
        TRY(scratch_spend_turn(splitting->scratch, i));
        int32_t character = byte_level_character((uint8_t)input.text.bytes[i]);
        builder_commit(&builder, utf8_encode(character, builder_end(&builder)),
                       piece_origin(&input, i));
    }

    struct text_piece respelled = builder_piece(&builder);
    return run_from(splitting, index + 1, &respelled);
}

static size_t unspell_bytes(const struct pre_tokenizer_step *step, char *bytes, size_t length)
{
    (void)step;
    size_t count = 0;
    for (size_t position = 0; position < length;) {
        int32_t character = utf8_next(bytes, &position);
        uint8_t byte = byte_level_byte(character);
        if (byte_level_character(byte) != character)
            return 0;
        bytes[count++] = (char)byte;
    }
    return utf8_valid_length(bytes, count) == count ? count : 0;
}

/* Takes over the step, also if it fails. */
static enum status add_step(struct tokenizer_loader *loader, struct pre_tokenizer *pre_tokenizer,
                            struct pre_tokenizer_step step)
{
    if (pre_tokenizer->count == MAX_STEPS) {
        pattern_fini(&step.pattern);
        return fail(loader->err, ST_UNSUPPORTED, "more than %d steps", MAX_STEPS);
    }
    pre_tokenizer->steps[pre_tokenizer->count++] = step;
    pre_tokenizer->needs_origins |= step.prepend_scheme == PREPEND_FIRST;

    /* Words are looked up after the last scanner of words, or else after the first split. What a
     * word becomes after that must not depend on where it stands. */
    if (step.prepend_scheme == PREPEND_FIRST)
        pre_tokenizer->first_word_step = 0;
    if (step.run == run_matches || (step.run == run_split && pre_tokenizer->first_word_step == 0))
        pre_tokenizer->first_word_step = pre_tokenizer->count;
    return ST_OK;
}

static struct pre_tokenizer_step split_step(struct pattern pattern, int behavior, bool invert)
{
    bool keeps_matches = behavior == ISOLATED || (behavior == REMOVED && invert);
    bool keeps_gaps = behavior != REMOVED && !pattern.leaves_no_gaps;
    return (struct pre_tokenizer_step){
        .run = pattern.scan && keeps_matches && !keeps_gaps ? run_matches : run_split,
        .judge_cut = judge_split,
        .pattern = pattern,
        .behavior = behavior,
        .invert = invert,
    };
}

static struct pre_tokenizer_step spaces_step(struct text space, int prepend_scheme)
{
    return (struct pre_tokenizer_step){run_spaces, judge_spaces, unspell_spaces, .space = space,
                                       .prepend_scheme = prepend_scheme};
}

static enum status load_bert(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    (void)spec;
    return add_step(loader, target, split_step(pattern_bert_words, REMOVED, true));
}

static enum status load_whitespace(struct tokenizer_loader *loader, const json_t *spec,
                                   void *target)
{
    (void)spec;
    return add_step(loader, target, split_step(pattern_words, REMOVED, true));
}

static enum status load_whitespace_split(struct tokenizer_loader *loader, const json_t *spec,
                                         void *target)
{
    (void)spec;
    return add_step(loader, target, split_step(pattern_nonwhitespace, REMOVED, true));
}

static enum status load_byte_level(struct tokenizer_loader *loader, const json_t *spec,
                                   void *target)
{
    bool adds_prefix_space = true;
    bool uses_regex = true;
    TRY(spec_bool(loader, spec, "add_prefix_space", &adds_prefix_space));
    TRY(spec_bool(loader, spec, "use_regex", &uses_regex));

    if (adds_prefix_space)
        TRY(add_step(loader, target, spaces_step(TEXT(" "), PREPEND_ALWAYS)));
    if (uses_regex)
        TRY(add_step(loader, target, split_step(pattern_gpt2, ISOLATED, false)));
    return add_step(loader, target,
                    (struct pre_tokenizer_step){.run = run_bytes, .unspell = unspell_bytes});
}

static enum status load_metaspace(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    struct text space = {0};
    TRY(spec_text(loader, spec, "replacement", &space));
    if (utf8_count(space.bytes, space.length) != 1)
        return fail(loader->err, ST_INVALID, "\"replacement\" must be one character");

    /* Older files say add_prefix_space where newer ones have a scheme. */
    bool adds_prefix_space = true;
    TRY(spec_bool(loader, spec, "add_prefix_space", &adds_prefix_space));
    int scheme = adds_prefix_space ? PREPEND_ALWAYS : PREPEND_NEVER;
    TRY(spec_choice(loader, spec, "prepend_scheme", prepend_scheme_names, &scheme));
    if (!adds_prefix_space && scheme != PREPEND_NEVER)
        return fail(loader->err, ST_INVALID, "\"add_prefix_space\" contradicts \"prepend_scheme\"");

    bool splits = true;
    TRY(spec_bool(loader, spec, "split", &splits));
    TRY(add_step(loader, target, spaces_step(space, scheme)));
    if (!splits)
        return ST_OK;
    return add_step(loader, target, split_step(pattern_of_literal(space), MERGED_WITH_NEXT, false));
}

static enum status load_split(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    const json_t *behavior;
    TRY(spec_require(loader, spec, "behavior", JSON_STRING, &behavior));

    int choice = REMOVED;
    bool invert = false;
    struct pattern pattern = {0};
    TRY(spec_choice(loader, spec, "behavior", behavior_names, &choice));
    TRY(spec_bool(loader, spec, "invert", &invert));
    TRY(pattern_load(loader, spec, &pattern));
    return add_step(loader, target, split_step(pattern, choice, invert));
}

static enum status load_digits(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    bool one_by_one = false;
    TRY(spec_bool(loader, spec, "individual_digits", &one_by_one));
    return add_step(
        loader, target,
        split_step(pattern_of_classes(IS_NUMBER), one_by_one ? ISOLATED : CONTIGUOUS, false));
}

static enum status load_punctuation(struct tokenizer_loader *loader, const json_t *spec,
                                    void *target)
{
    int behavior = ISOLATED;
    TRY(spec_choice(loader, spec, "behavior", behavior_names, &behavior));
    return add_step(loader, target,
                    split_step(pattern_of_classes(IS_PUNCTUATION), behavior, false));
}

static enum status load_sequence(struct tokenizer_loader *loader, const json_t *spec, void *target);

/* ByteLevel's trim_offsets acts only in a post-processor, and str_rep repeats the replacement. */
static const struct component_type pre_tokenizer_types[] = {
    {"BertPreTokenizer", "", load_bert},
    {"ByteLevel", "add_prefix_space trim_offsets use_regex", load_byte_level},
    {"Metaspace", "replacement str_rep add_prefix_space prepend_scheme split", load_metaspace},
    {"Whitespace", "", load_whitespace},
    {"WhitespaceSplit", "", load_whitespace_split},
    {"Split", "pattern behavior invert", load_split},
    {"Digits", "individual_digits", load_digits},
    {"Punctuation", "behavior", load_punctuation},
    {"Sequence", "pretokenizers", load_sequence},
    {0},
};

static enum status load_sequence(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    return spec_load_each(loader, pre_tokenizer_types, spec, "pretokenizers", target);
}

enum status pre_tokenizer_load(struct tokenizer_loader *loader, const json_t *spec,
                               struct pre_tokenizer *pre_tokenizer)
{
    return spec_load(loader, pre_tokenizer_types, spec, pre_tokenizer);
}

void pre_tokenizer_fini(struct pre_tokenizer *pre_tokenizer)
{
    for (size_t i = 0; i < pre_tokenizer->count; i++)
        pattern_fini(&pre_tokenizer->steps[i].pattern);
}

enum status pre_tokenizer_run(struct splitting *splitting, const struct text_piece *piece)
{
    return run_from(splitting, 0, piece);
}

enum status pre_tokenizer_run_word(struct splitting *splitting, const struct text_piece *word)
{
    return run_from(splitting, splitting->pre_tokenizer->first_word_step, word);
}

struct text pre_tokenizer_unspell(const struct pre_tokenizer *pre_tokenizer, struct text spelling,
                                  char bytes[MAX_UNSPELLED_BYTES])
{
    size_t length = spelling.length;
    if (pre_tokenizer->first_word_step == 0 || length == 0 || length > MAX_UNSPELLED_BYTES)
        return (struct text){0};

    memcpy(bytes, spelling.bytes, length);
    for (size_t i = pre_tokenizer->count; i > pre_tokenizer->first_word_step; i--) {
        const struct pre_tokenizer_step *step = &pre_tokenizer->steps[i - 1];
        if (step->unspell)
            length = step->unspell(step, bytes, length);
    }
    return (struct text){bytes, length};
}

bool pre_tokenizer_splits_at(const struct pre_tokenizer *pre_tokenizer, struct cut cut)
{
    enum cut_verdict verdict = CUT_PASSED_ON;
    for (size_t i = 0; i < pre_tokenizer->count && verdict == CUT_PASSED_ON; i++) {
        const struct pre_tokenizer_step *step = &pre_tokenizer->steps[i];
        verdict = step->judge_cut ? step->judge_cut(step, &cut) : CUT_REFUSED;
    }
    return verdict == CUT_SPLITS;
}
