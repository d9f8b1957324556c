/* fields.h: reads the JSON fields that several text routes have. Each target is a `text_call`. */
#pragma once

#include "server/api/text/call.h"

/* Options. */
json_value_fn text_read_model, text_read_truncate, text_read_direction, text_read_prompt_name,
    text_read_normalize, text_read_dimensions;

/* The entries that every table of fields has, if its route runs a model. */
#define TEXT_MODEL_FIELDS                                                       \
    {"model", text_read_model, false}, {"truncate", text_read_truncate, false}, \
        {"truncation_direction", text_read_direction, false},                   \
    {                                                                           \
        "prompt_name", text_read_prompt_name, false                             \
    }

#define TEXT_EMBEDDER_FIELDS                                      \
    TEXT_MODEL_FIELDS, {"normalize", text_read_normalize, false}, \
    {                                                             \
        "dimensions", text_read_dimensions, false                 \
    }

/* A string, as one more input. */
json_value_fn text_read_input;

/* A string, a list of strings, a list of token ids, or a list of such lists. */
json_value_fn text_read_texts_or_ids;

/* A list, of which `read` makes each element one more input. */
MUST_CHECK enum status text_read_list(struct json_reader *reader, json_value_fn *read,
                                      struct text_call *call);

/* Counts one more input. `second.bytes` is NULL unless it is a pair. */
MUST_CHECK enum status text_add_input(struct text_call *call, struct text first, struct text second,
                                      struct error *err);

/* A whole number from 1 up. */
MUST_CHECK enum status text_read_count(struct json_reader *reader, uint64_t *out);
