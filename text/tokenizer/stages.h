/* stages.h: the stages that each tokenizer class of transformers builds for itself. */
#pragma once

#include "text/tokenizer/spec.h"

/* What a class builds from. */
struct stage_source {
    const json_t *settings;
    const json_t *spec; /* tokenizer.json, of which only the vocabulary and a charsmap count */
    const char *unknown_token; /* NULL if there is none */
    const char *invalid_key;   /* is set to a setting that is not true or false, as it must be */
};

/* Each returns an object with the parts of tokenizer.json that the class replaces, or NULL if there
 * is no memory. The special tokens around a text are the family's layout. */
json_t *stages_bert(struct stage_source *source);
json_t *stages_dpr(struct stage_source *source);
json_t *stages_funnel(struct stage_source *source);
json_t *stages_mpnet(struct stage_source *source);
json_t *stages_gpt2(struct stage_source *source);
json_t *stages_roberta(struct stage_source *source);
json_t *stages_gpt_neox(struct stage_source *source);
json_t *stages_blenderbot(struct stage_source *source);
json_t *stages_qwen2(struct stage_source *source);
json_t *stages_qwen3_5(struct stage_source *source);
json_t *stages_cohere(struct stage_source *source);
json_t *stages_clip(struct stage_source *source);
json_t *stages_openai_gpt(struct stage_source *source);
json_t *stages_herbert(struct stage_source *source);
json_t *stages_llama(struct stage_source *source);
json_t *stages_code_llama(struct stage_source *source);
json_t *stages_gemma(struct stage_source *source);
json_t *stages_xlm_roberta(struct stage_source *source);
json_t *stages_camembert(struct stage_source *source);
json_t *stages_barthez(struct stage_source *source);
json_t *stages_albert(struct stage_source *source);
json_t *stages_rembert(struct stage_source *source);
json_t *stages_big_bird(struct stage_source *source);
json_t *stages_deberta_v2(struct stage_source *source);
json_t *stages_xlnet(struct stage_source *source);
json_t *stages_t5(struct stage_source *source);
json_t *stages_siglip(struct stage_source *source);

/* How a byte-level vocabulary splits a text into words. */
struct byte_level_split {
    const char *expression; /* NULL for GPT-2's */
    bool isolates_digits;   /* before GPT-2's */
    bool composes;          /* it puts the text into NFC first */
};

/* Likewise for the two kinds of vocabulary that GGUF files have, but with no model. */
json_t *stages_of_byte_level(const struct byte_level_split *words);
json_t *stages_of_sentencepiece(bool adds_prefix_space);
