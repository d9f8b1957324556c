/* fields.h: reads the JSON fields that several text routes have. Each target is a `text_call`. */
#pragma once

#include "server/api/text/call.h"

/* Options. */
json_value_fn text_read_model, text_read_truncate, text_read_direction, text_read_prompt_name,
    text_read_input_type, text_read_task, text_read_normalize, text_read_dimensions,
    text_read_top_count, text_read_max_pair_tokens, text_read_raw_scores;

/* For fields that would change the answer, and that we cannot apply. They refuse any value; `true`;
 * `false`; anything but "float"; and an object that has a member. */
json_value_fn text_refuse, text_refuse_true, text_refuse_false, text_require_float,
    text_refuse_members;

/* The entries that tables of fields share. Proxies mix the APIs' spellings, so each route knows all
 * of them. Only keys that no known API gives a meaning to are passed over. */

/* clang-format off */
#define TEXT_OPTION_FIELDS                                 \
    {"model", text_read_model, false},                     \
    {"truncate", text_read_truncate, false},               \
    {"truncation", text_read_truncate, false},             \
    {"truncation_direction", text_read_direction, false},  \
    {"prompt_name", text_read_prompt_name, false},         \
    {"instruction", text_refuse, false},                   \
    {"truncate_prompt_tokens", text_refuse, false},        \
    {"add_special_tokens", text_refuse_false, false}

#define TEXT_MODEL_FIELDS                                  \
    TEXT_OPTION_FIELDS,                                    \
    {"parameters", text_refuse_members, false}

#define TEXT_EMBEDDER_FIELDS                               \
    TEXT_MODEL_FIELDS,                                     \
    {"input_type", text_read_input_type, false},           \
    {"task", text_read_task, false},                       \
    {"normalize", text_read_normalize, false},             \
    {"normalized", text_read_normalize, false},            \
    {"dimensions", text_read_dimensions, false},           \
    {"output_dimension", text_read_dimensions, false},     \
    {"output_dtype", text_require_float, false},           \
    {"embedding_types", text_require_float, false},        \
    {"late_chunking", text_refuse_true, false},            \
    {"return_multivector", text_refuse_true, false},       \
    {"return_tokenized_input", text_refuse_true, false}

#define TEXT_RERANKER_FIELDS                               \
    TEXT_MODEL_FIELDS,                                     \
    {"top_n", text_read_top_count, false},                 \
    {"top_k", text_read_top_count, false},                 \
    {"raw_scores", text_read_raw_scores, false},           \
    {"max_tokens_per_doc", text_read_max_pair_tokens, false}, \
    {"return_embeddings", text_refuse_true, false}
/* clang-format on */

/* A string, or a list that holds just that string. */
MUST_CHECK enum status text_read_word(struct json_reader *reader, const char **out);

/* A string, as one more input. */
json_value_fn text_read_input;

/* The same, or {"text": STRING}, or {"image": FILE}. */
json_value_fn text_read_text_or_image;

/* A string, a list of strings, a list of token ids, or a list of such lists. */
json_value_fn text_read_texts_or_ids;

/* Only the last two. */
json_value_fn text_read_ids;

/* A list, of which `read` makes each element one more input. */
MUST_CHECK enum status text_read_list(struct json_reader *reader, json_value_fn *read,
                                      struct text_call *call);

/* Counts one more input. `second.bytes` is NULL unless it is a pair. */
MUST_CHECK enum status text_add_input(struct text_call *call, struct text first, struct text second,
                                      struct error *err);

/* A whole number from 1 up. */
MUST_CHECK enum status text_read_count(struct json_reader *reader, uint64_t *out);
