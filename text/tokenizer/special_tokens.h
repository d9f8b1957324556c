/* special_tokens.h: the tokens that transformers adds to a vocabulary, from the four files that may
 * list them and from the class's defaults. Their order matters, since it gives them their ids. */
#pragma once

#include "text/tokenizer/family.h"

/* A file that is absent is NULL. */
struct token_sources {
    const struct family *family;
    json_t *settings;     /* tokenizer_config.json; never NULL */
    json_t *token_map;    /* special_tokens_map.json */
    json_t *added_tokens; /* added_tokens.json */
    json_t *spec;         /* tokenizer.json, with a list of "added_tokens" */
};

/* Brings what counts of special_tokens_map.json into the settings. Call it before the others. */
MUST_CHECK enum status special_tokens_merge(const struct token_sources *sources, struct error *err);

/* NULL if the tokenizer has no token in this role. */
const char *special_token(const struct token_sources *sources, enum special_role role);

/* Appends all the tokens to `list`, in the form of "added_tokens". One that is listed again keeps
 * its id and takes the later flags. The contents of those that have a role or are extra tokens
 * become keys of `declared`. */
MUST_CHECK enum status special_tokens_list(const struct token_sources *sources, json_t *list,
                                           json_t *declared, struct error *err);
