/* family.h: the tokenizer classes of transformers that do more than read tokenizer.json. Each
 * takes some options from tokenizer_config.json, and knows the stages for a bare vocabulary. */
#pragma once

#include "text/spec.h"

enum special_role {
    ROLE_BOS,
    ROLE_EOS,
    ROLE_UNK,
    ROLE_SEP,
    ROLE_PAD,
    ROLE_CLS,
    ROLE_MASK,
    ROLE_COUNT,
};

extern const char *const special_role_keys[ROLE_COUNT];

/* Sets an option of a stage of the given type from the configuration, or else to a default. */
struct override {
    const char *stage, *type, *option;
    const char *key;
    json_type fallback; /* JSON_TRUE, JSON_FALSE or JSON_NULL */
};

struct family {
    const char *classes;     /* without "Tokenizer" or "TokenizerFast", a space between two */
    const char *model_types; /* that imply it, if no class is named */
    const char *stages;      /* tokenizer.json, less the vocabulary and the special tokens */
    const char *const *special_tokens; /* the defaults, by role */
    const struct override *overrides;  /* ends with a zeroed entry */
    bool mask_strips_left;
};

/* By the class, or else the model's type; either may be NULL. NULL if it is none of ours. */
const struct family *family_find(const char *class_name, const char *model_type);

MUST_CHECK enum status family_apply_overrides(const struct family *family, const json_t *config,
                                              json_t *spec, struct error *err);
