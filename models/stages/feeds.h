/* feeds.h: fills the inputs of a text model's program, which it knows by their names.
 *
 *   input_ids, token_type_ids, attention_mask, position_ids   [1,S], a number for each token
 *   prompt_tokens                                             a scalar
 *   attended_tokens                                           likewise: the first so many are keys
 *   shown_tokens                                              and so many give their vectors
 *   mask_positions                                            [M], the tokens to predict
 *   past_key_values.*, use_cache_branch                       a decoder's cache, which is empty */
#pragma once

#include "graph/ir/contract.h"
#include "text/tokenizer/tokenizer.h"

/* What one input is fed. */
enum feed_source {
    FROM_IDS,
    FROM_TYPES,
    FROM_MASK,
    FROM_POSITIONS,
    FROM_PROMPT,
    FROM_ATTENDED,
    FROM_SHOWN,
    FROM_MASK_POSITIONS,
    FROM_CACHE,
    FROM_CACHE_SWITCH,
    FEED_SOURCE_COUNT,
};

struct feed {
    enum feed_source source;
    struct shape shape; /* -1 for the number of tokens */
};

struct fed_text {
    const struct encoding *tokens;
    int64_t prompt_tokens;
    int64_t first_position;
    bool has_token_types;      /* else both texts of a pair are of type 0 */
    int64_t unattended_tokens; /* at its end */
    bool shows_tokens;
    const int64_t *mask_positions;
    int64_t mask_count;
};

/* One feed for each input, or a refusal of an input that no text can fill. */
MUST_CHECK enum status feeds_find(const struct contract *contract, struct arena *arena,
                                  const struct feed **feeds, struct error *err);

MUST_CHECK enum status feeds_make_inputs(const struct feed *feeds, const struct contract *contract,
                                         const struct fed_text *text, struct arena *arena,
                                         struct tensor **inputs, struct error *err);
