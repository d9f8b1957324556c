#include "text/tokenizer/pipeline.h"

#include "base/macros.h"
#include "text/tokenizer/unicode.h"

static bool is_trimmed(int32_t character)
{
    return character == byte_level_character(' ') || unicode_is(character, IS_WHITESPACE);
}

static void count_spaces(struct token *token, struct text spelling)
{
    for (size_t at = 0; at < spelling.length && is_trimmed(utf8_next(spelling.bytes, &at));)
        token->leading_spaces++;
    for (size_t at = spelling.length; at > 0 && is_trimmed(utf8_previous(spelling.bytes, &at));)
        token->trailing_spaces++;
}

/* The token came from the bytes [begin, end) of the piece. */
static inline enum status add_token(struct pipeline *pipeline, int32_t id,
                                    const struct text *spelling, const struct text_piece *piece,
                                    size_t begin, size_t end)
{
    struct token_list *output = pipeline->splitting.output;
    TRY(token_list_add(&pipeline->scratch, output, id));
    if (!pipeline->request->want_offsets)
        return ST_OK;

    struct token *token = (struct token *)output->tokens.items + output->count - 1;
    token->origin =
        (struct text_range){piece_origin(piece, begin).begin, piece_origin(piece, end - 1).end};
    if (pipeline->tokenizer->post_processor.trim_count == 0)
        return ST_OK;

    const struct subword_model *model = &pipeline->tokenizer->model;
    bool is_as_found = id == model->unknown_id && model->spells_unknown_as_found;
    count_spaces(token, is_as_found ? piece_slice(piece, begin, end).text : *spelling);
    return ST_OK;
}

static void join_word(struct token_list *list, size_t token_count)
{
    struct token *word = (struct token *)list->tokens.items + list->count - token_count;
    for (size_t i = 1; i < token_count; i++)
        word[i].continues_word = true;
}

static enum status take_word(struct splitting *splitting, const struct text_piece *word)
{
    struct pipeline *pipeline = CONTAINER_OF(splitting, struct pipeline, splitting);
    const struct subword_model *model = &pipeline->tokenizer->model;
    struct division *division = &pipeline->division;
    division->count = 0;
    TRY(model->divide(model, word->text, division));

    const struct subword *subwords = division->subwords.items;
    for (size_t i = 0; i < division->count; i++) {
        TRY(scratch_spend_turn(&pipeline->scratch, i));
        TRY(add_token(pipeline, subwords[i].id, &model->vocabulary.spellings[subwords[i].id], word,
                      subwords[i].begin, subwords[i].end));
    }
    if (pipeline->request->want_offsets && division->count > 1)
        join_word(splitting->output, division->count);
    return ST_OK;
}

/* Adds the set's tokens, and hands what lies between them to `take_rest`. */
static enum status split_added(struct pipeline *pipeline, const struct added_set *set,
                               const struct text_piece *piece,
                               enum status (*take_rest)(struct pipeline *, struct text_piece))
{
    struct added_search search = {.literals = pipeline->literals};
    size_t position = 0;
    for (; added_set_find(set, piece, &search); position = search.end) {
        TRY(scratch_spend(&pipeline->scratch, search.end - position));
        if (position < search.begin)
            TRY(take_rest(pipeline, piece_slice(piece, position, search.begin)));

        struct text found = piece_slice(piece, search.begin, search.end).text;
        TRY(add_token(pipeline, search.token->id, &found, piece, search.begin, search.end));
    }

    if (position == piece->text.length)
        return ST_OK;
    return take_rest(pipeline, piece_slice(piece, position, piece->text.length));
}

static enum status take_normalized(struct pipeline *pipeline, struct text_piece piece)
{
    return pre_tokenizer_run(&pipeline->splitting, &piece);
}

static enum status take_raw(struct pipeline *pipeline, struct text_piece piece)
{
    const struct normalization *normalization = pipeline->normalization;
    TRY(normalizer_run(&normalization->normalizer, &pipeline->scratch, &pipeline->normalizing,
                       &piece));
    return split_added(pipeline, &normalization->added, &piece, take_normalized);
}

static enum status take_as_is(struct pipeline *pipeline, struct text text, size_t begin, size_t end,
                              struct text_piece *piece)
{
    *piece = (struct text_piece){.text = {text.bytes + begin, end - begin}};
    if (!pipeline->scratch.tracks_origins)
        return ST_OK;

    TRY(scratch_reserve(&pipeline->scratch, &pipeline->origins, end - begin,
                        sizeof(struct text_range)));
    struct text_range *origins = pipeline->origins.items;
    struct text_range origin = {0};
    for (size_t i = begin; i < end; i++) {
        TRY(scratch_spend_turn(&pipeline->scratch, i));
        if (i >= origin.end)
            origin = (struct text_range){(uint32_t)i, (uint32_t)(i + utf8_width(text.bytes[i]))};
        origins[i - begin] = origin;
    }
    piece->origins = origins;
    return ST_OK;
}

enum status pipeline_run(struct pipeline *pipeline, struct text text, struct literals literals,
                         size_t begin, size_t end, struct token_list *output)
{
    struct text_piece piece;
    TRY(take_as_is(pipeline, text, begin, end, &piece));

    pipeline->splitting.output = output;
    pipeline->literals = literals;
    pipeline->division.avoided = literals.count > 0 ? &pipeline->tokenizer->marker_ids : NULL;
    return split_added(pipeline, &pipeline->tokenizer->added.raw, &piece, take_raw);
}

static bool needs_exact_origins(const struct encode_request *request)
{
    return request->want_offsets || request->literal_count > 0;
}

bool pipeline_may_cut(const struct pipeline *pipeline, struct text text, size_t position)
{
    if (utf8_is_continuation(text.bytes[position]))
        return false;

    size_t begin = position;
    size_t end = position;
    struct cut cut = {.needs_exact_origins = needs_exact_origins(pipeline->request)};
    cut.left = utf8_previous(text.bytes, &begin);
    cut.right = utf8_next(text.bytes, &end);
    cut.before_left = begin > 0 ? utf8_before(text.bytes, begin) : NO_CHARACTER;
    cut.after_right = end < text.length ? utf8_at(text.bytes, end) : NO_CHARACTER;

    /* Hardly any tokenizer splits between two letters of an alphabet, so spare it the question. */
    if (unicode_classes(cut.left) & unicode_classes(cut.right) & IS_LETTER &&
        !unicode_is_ideograph(cut.right))
        return false;

    const struct tokenizer *tokenizer = pipeline->tokenizer;
    return added_set_passes_cut(&tokenizer->added.raw, &cut) &&
           normalizer_passes_cut(&pipeline->normalization->normalizer, &cut) &&
           added_set_passes_cut(&pipeline->normalization->added, &cut) &&
           pre_tokenizer_splits_at(&tokenizer->pre_tokenizer, cut);
}

void pipeline_init(struct pipeline *pipeline, const struct tokenizer *tokenizer,
                   const struct encode_request *request, struct arena *parent, struct error *err)
{
    *pipeline = (struct pipeline){
        .tokenizer = tokenizer,
        .request = request,
        .normalization = request->lowercase ? &tokenizer->lowercasing : &tokenizer->own,
        .scratch = {.arena = arena_child(parent),
                    .err = err,
                    .tracks_origins =
                        needs_exact_origins(request) || tokenizer->pre_tokenizer.needs_origins},
        .splitting = {.pre_tokenizer = &tokenizer->pre_tokenizer,
                      .scratch = &pipeline->scratch,
                      .words = request->want_offsets ? NULL : &tokenizer->words,
                      .cache = needs_exact_origins(request) ? NULL : tokenizer->cache,
                      .take_word = take_word},
        .division.scratch = &pipeline->scratch,
    };
    if (pipeline->splitting.words && tokenizer->pre_tokenizer.first_word_step > 0)
        pipeline->division.listed_bytes = WORD_TABLE_MAX_BYTES;
}

void pipeline_fini(struct pipeline *pipeline)
{
    arena_fini(&pipeline->scratch.arena);
}

/* The word, short enough for the table, that a token is likely to stand for. Empty if none is. */
static struct text guess_word(const struct tokenizer *tokenizer, size_t id,
                              char bytes[MAX_UNSPELLED_BYTES])
{
    struct text word = pre_tokenizer_unspell(&tokenizer->pre_tokenizer,
                                             tokenizer->model.vocabulary.spellings[id], bytes);
    return word.length <= WORD_TABLE_MAX_BYTES ? word : (struct text){0};
}

static enum status list_word(struct pipeline *pipeline, struct word_table *table, struct text word)
{
    struct token_list *output = pipeline->splitting.output;
    output->count = 0;
    enum status status =
        pre_tokenizer_run_word(&pipeline->splitting, &(struct text_piece){word, NULL});

    /* Whether a word is a marker depends on the literals. */
    const struct token *token = output->tokens.items;
    if (status == ST_OK && output->count == 1 &&
        !id_set_holds(&pipeline->tokenizer->possible_marker_ids, token->id))
        word_table_add(table, word, token->id);

    /* A word that cannot be tokenized fails the text that holds it, and not the load. */
    return status == ST_UNAVAILABLE ? status : ST_OK;
}

enum status pipeline_list_words(struct tokenizer *tokenizer, struct error *err)
{
    char bytes[MAX_UNSPELLED_BYTES];
    size_t id_count = tokenizer->model.vocabulary.id_count;
    size_t word_count = 0;
    for (size_t id = 0; id < id_count; id++)
        word_count += guess_word(tokenizer, id, bytes).length > 0;
    TRY(word_table_init(&tokenizer->words, word_count, &tokenizer->arena, err));

    struct encode_request request = {0};
    struct token_list output = {0};
    struct pipeline pipeline;
    pipeline_init(&pipeline, tokenizer, &request, &tokenizer->arena, err);
    pipeline.scratch.tracks_origins = false;
    pipeline.splitting.output = &output;
    pipeline.division.listed_bytes = 0;

    enum status status = ST_OK;
    for (size_t id = 0; id < id_count && status == ST_OK; id++) {
        struct text word = guess_word(tokenizer, id, bytes);
        if (word.length > 0)
            status = list_word(&pipeline, &tokenizer->words, word);
    }
    pipeline_fini(&pipeline);
    TRY(status);

    tokenizer->cache = word_cache_create();
    return tokenizer->cache ? ST_OK : fail_no_memory(err);
}
