/* family.h: the tokenizer classes of transformers, and which of them AutoTokenizer picks.
 *
 * Most classes take only the vocabulary from tokenizer.json, and build the other stages themselves
 * from their settings (stages.h). Classes that do the same make one family. */
#pragma once

#include "text/tokenizer/post_processor.h"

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

/* A class's own post-processor. */
struct class_layout {
    enum special_role opening, closing;
    struct layout_pattern pattern;
};

/* When a class uses its layout, by whether tokenizer.json has a post-processor. */
enum layout_use {
    LAYOUT_ALWAYS,
    LAYOUT_IF_FILE_HAS_NONE,
    LAYOUT_IF_FILE_HAS_ONE,
};

/* Some classes add special tokens a second time, which clears flags such as lstrip. */
enum flag_reset {
    RESETS_NONE,
    RESETS_ALL,
    RESETS_UNCONFIGURED, /* but one whose role a file names comes with its flags */
};

/* A role that only one class has, and its default token. */
struct own_role {
    const char *key, *token;
};

struct stage_source;

struct family {
    const char *classes;     /* without "Tokenizer" or "TokenizerFast", a space between two */
    const char *model_types; /* that imply it, if no class is named */

    const char *model; /* the type of model that `build` makes */
    json_t *(*build)(struct stage_source *source);
    bool keeps_file_stages;    /* so it builds only around a bare vocabulary */
    bool needs_tokenizer_json; /* and reads no bare vocabulary */

    const struct class_layout *layout; /* NULL keeps the post-processor */
    enum layout_use layout_use;
    bool lacks_layout; /* it has one that we do not build */

    /* The defaults by role. Only a pad token that is NULL, and not "", may come from the padding
     * in tokenizer.json. */
    const char *tokens[ROLE_COUNT];
    const struct own_role *own_roles; /* optional; ends with zeros */
    const char *const *extra_tokens;  /* the default list, which ends with NULL */
    bool has_sentinels;               /* T5's <extra_id_N> */
    bool mask_strips_left;
    bool wraps_tokens; /* in objects, so that an extra token never counts as a repeat of one */
    enum flag_reset resets;

    bool gives_token_types;
    const char *token_types_key; /* a setting that makes it give them */
};

/* By tokenizer_config.json, config.json and tokenizer.json, of which any may be NULL.
 * ST_UNSUPPORTED names a class that we lack, or one that comes as Python code. */
MUST_CHECK enum status family_choose(const json_t *config, const json_t *model_config,
                                     const json_t *spec, const struct family **family,
                                     struct error *err);
