/* pipeline.h: a tokenizer's stages, and the way of a stretch of text through them.
 *
 *   raw added tokens -> normalizer -> normalized added tokens -> pre-tokenizer -> model
 */
#pragma once

#include "text/tokenizer/added.h"
#include "text/tokenizer/decoding.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/subword.h"

/* A normalizer, and the added tokens that are looked for in what it gives. */
struct normalization {
    struct normalizer normalizer;
    struct added_set added;
};

struct tokenizer {
    struct arena arena;
    struct added_tokens added;
    struct id_set special_ids;
    struct id_set marker_ids;          /* the special tokens, and a chat template's other markers */
    struct id_set possible_marker_ids; /* whatever the template is */
    struct normalization own, lowercasing;
    struct pre_tokenizer pre_tokenizer;
    struct subword_model model;
    struct word_table words;
    struct word_cache *cache;
    struct post_processor post_processor;
    struct decoding decoding;
    size_t vocabulary_size;
    struct tokenizer_traits traits;
};

/* The state of one call. Nothing in it grows with a text, only with the longest stretch. */
struct pipeline {
    const struct tokenizer *tokenizer;
    const struct encode_request *request;
    const struct normalization *normalization;
    struct literals literals; /* of the text that is being read */
    struct scratch scratch;
    struct scratch_array origins;
    struct normalizer_state normalizing;
    struct splitting splitting;
    struct division division;
};

/* The scratch memory is charged to `quota`, which may be NULL, until pipeline_fini(). */
void pipeline_init(struct pipeline *pipeline, const struct tokenizer *tokenizer,
                   const struct encode_request *request, struct arena *parent, struct error *err);
void pipeline_fini(struct pipeline *pipeline);

/* Fills the word table of a tokenizer that has all its stages, and gives it an empty cache. */
MUST_CHECK enum status pipeline_list_words(struct tokenizer *tokenizer, struct error *err);

/* Whether the text may be cut before this byte, which is inside it. */
bool pipeline_may_cut(const struct pipeline *pipeline, struct text text, size_t position);

/* Adds the tokens of the bytes [begin, end), each end of which is a cut or an end of the text. */
MUST_CHECK enum status pipeline_run(struct pipeline *pipeline, struct text text,
                                    struct literals literals, size_t begin, size_t end,
                                    struct token_list *output);
