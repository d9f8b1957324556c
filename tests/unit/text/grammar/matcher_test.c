/* Masks against trying each token in turn, and the store that keeps grammars and masks. */
#include "text/grammar/matcher.h"

#include <pthread.h>
#include <stdio.h>

#include "base/macros.h"
#include "tests/fuzz/target.h"
#include "tests/unit/harness.h"
#include "text/grammar/rule.h"

#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define VOCABULARY_WORDS 128

struct model_stand_in {
    struct tokenizer *tokenizer;
    struct detokenizer *detokenizer;
    struct grammar_store *store;
    size_t count;
};

/* All bytes, a few odd words, and so many words of letters that their masks are worth saving. */
static void write_tokenizer(FILE *file)
{
    static const char *const odd[] = {"a",     "a\\\"", "\\\",", "\\u00e9a",
                                      "\\\\n", "[1",    "nnn",   (LETTERS LETTERS)};
    unsigned id = 0;
    fputs("{\"decoder\": {\"type\": \"ByteFallback\"}, \"model\": {\"type\": \"BPE\","
          "\"byte_fallback\": true, \"merges\": [], \"vocab\": {",
          file);
    for (; id < 256; id++)
        fprintf(file, "\"<0x%02X>\": %u,", id, id);
    for (unsigned i = 0; i < 7 * 26 * 26; i++)
        fprintf(file, "\"%c%c%c\": %u,", 'a' + i / 676, 'a' + i / 26 % 26, 'a' + i % 26, id++);
    for (size_t i = 0; i < COUNT_OF(odd); i++)
        fprintf(file, "%s\"%s\": %u", i > 0 ? "," : "", odd[i], id++);
    fputs("}}}", file);
}

static struct model_stand_in open_model(void)
{
    struct error err;
    FILE *file = fopen(scratch_path("tokenizer.json").text, "w");
    ck_assert_ptr_nonnull(file);
    write_tokenizer(file);
    ck_assert_int_eq(fclose(file), 0);

    struct model_stand_in model;
    ASSERT_OK(tokenizer_load(scratch_folder(), &model.tokenizer, &err));
    ASSERT_OK(detokenizer_create(model.tokenizer, &model.detokenizer, &err));
    model.count = tokenizer_vocabulary_size(model.tokenizer);
    ck_assert_uint_le(mask_words(model.count), VOCABULARY_WORDS);
    ASSERT_OK(grammar_store_create(
        (struct grammar_vocabulary){model.detokenizer, .count = model.count}, &model.store, &err));
    return model;
}

static void close_model(struct model_stand_in *model)
{
    grammar_store_destroy(model->store);
    detokenizer_destroy(model->detokenizer);
    tokenizer_destroy(model->tokenizer);
}

static enum status build(struct grammar_builder *builder, struct grammar_place *start,
                         const void *schema, struct error *err)
{
    struct json_reader reader =
        json_reader_make(schema, strlen(schema), 64, &builder->work.arena, err);
    struct json_tree tree;
    const struct grammar_value *value;
    struct grammar_place *end;
    TRY(json_read_tree(&reader, &tree));
    TRY(grammar_compile(builder, &tree, false, &value));
    TRY(grammar_add_place(builder, true, &end));
    grammar_add_value(start, value, end);
    return ST_OK;
}

static const char *const schemas[] = {
    "{\"maxLength\": 7}",
    "{\"minLength\": 60}",
    "{\"pattern\": \"^.{1,20}\\\\n?$\"}",
    "{\"pattern\": \"^[a-z\\\\n]+!$\", \"maxLength\": 50}",
    "{\"pattern\": \"abc\", \"minLength\": 5, \"maxLength\": 45}",
    "{\"anyOf\": [{\"pattern\": \"^[a-f]\"}, {\"maxLength\": 4}]}",
    "{\"additionalProperties\": {\"items\": {\"maximum\": 5}}}",
};

/* Returns a token that the mask allows, or -1. */
static int32_t check_mask(struct grammar_matcher *matcher, const struct grammar_match *match,
                          size_t count, uint64_t *seed)
{
    struct error err;
    uint64_t mask[VOCABULARY_WORDS] = {0};
    REQUIRE(matcher_allow(matcher, match, mask, &err) == ST_OK);

    int32_t chosen = -1;
    uint64_t allowed_count = 0;
    for (int32_t id = 0; (size_t)id < count; id++) {
        const struct grammar_match *next = match;
        REQUIRE(matcher_advance(matcher, &next, id, &err) == ST_OK);
        REQUIRE(mask_has(mask, id) == (next != NULL));
        if (next && random_next(seed) % ++allowed_count == 0)
            chosen = id;
    }
    REQUIRE(chosen >= 0 || match_is_whole(match));
    return chosen;
}

static void *walk_all(void *argument)
{
    const struct model_stand_in *model = argument;
    for (uint64_t i = 0, seed = 1; i < COUNT_OF(schemas); i++) {
        struct error err;
        struct arena arena = {0};
        struct grammar *grammar;
        struct grammar_matcher *matcher;
        REQUIRE(grammar_acquire(model->store, text_of(schemas[i]), build, schemas[i], &grammar,
                                &err) == ST_OK);
        REQUIRE(matcher_create(model->store, grammar, &arena, &matcher, &err) == ST_OK);

        const struct grammar_match *match = matcher_start(matcher);
        for (int32_t step = 0, id = 0; step < 22 && id >= 0; step++) {
            id = check_mask(matcher, match, model->count, &seed);
            REQUIRE(id < 0 || matcher_advance(matcher, &match, id, &err) == ST_OK);
        }
        grammar_release(model->store, grammar);
        arena_fini(&arena);
    }
    return NULL;
}

/* The threads take the same walks, so each meets masks that the other has saved. */
TEST(a_mask_has_exactly_the_tokens_that_advance)
{
    struct model_stand_in model = open_model();
    pthread_t other;
    ck_assert_int_eq(pthread_create(&other, NULL, walk_all, &model), 0);
    walk_all(&model);
    ck_assert_int_eq(pthread_join(other, NULL), 0);
    close_model(&model);
}

static struct grammar *acquire(const struct model_stand_in *model, int number)
{
    struct error err;
    struct grammar *grammar;
    char schema[32];
    snprintf(schema, sizeof schema, "{\"const\": %d}", number);
    ASSERT_OK(grammar_acquire(model->store, text_of(schema), build, schema, &grammar, &err));
    return grammar;
}

/* Each compilation has a serial number of its own. */
static uint64_t serial_of(const struct model_stand_in *model, int number)
{
    struct grammar *grammar = acquire(model, number);
    uint64_t serial = grammar->serial;
    grammar_release(model->store, grammar);
    return serial;
}

TEST(the_store_keeps_the_grammars_that_were_used_lately)
{
    struct model_stand_in model = open_model();
    struct grammar *held = acquire(&model, -1);
    uint64_t busy = serial_of(&model, 0);
    for (int number = 1; number < 300; number++) {
        ck_assert_uint_ne(serial_of(&model, number), busy);
        ck_assert_uint_eq(serial_of(&model, 0), busy);
    }

    /* It was dropped, but lives on for its user. */
    ck_assert_uint_ne(serial_of(&model, -1), held->serial);
    grammar_release(model.store, held);
    close_model(&model);
}
