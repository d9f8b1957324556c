/* spec.h: reads the components of tokenizer.json.
 *
 * Nothing is skipped: a type or an option that no table lists is ST_UNSUPPORTED. An option that is
 * null counts as absent. */
#pragma once

#include <jansson.h>

#include "text/tokenizer/tokenizer.h"

/* The most steps that a Sequence may come to. Real tokenizers have fewer than ten. */
#define MAX_STEPS 32

struct tokenizer_loader {
    struct arena *arena; /* the tokenizer's */
    struct error *err;
    bool has_exact_scores; /* Python reads them for the library, which would misread a few */
};

struct component_type {
    const char *name;
    const char *options; /* all its keys but "type", with a space between two */
    enum status (*load)(struct tokenizer_loader *loader, const json_t *spec, void *target);
};

/* Loads `spec` into `target` by the entry for its "type". The table ends with a zeroed entry. A
 * spec that is absent loads nothing. */
MUST_CHECK enum status spec_load(struct tokenizer_loader *loader,
                                 const struct component_type *types, const json_t *spec,
                                 void *target);

/* The same for each element of the list under `key`. */
MUST_CHECK enum status spec_load_each(struct tokenizer_loader *loader,
                                      const struct component_type *types, const json_t *spec,
                                      const char *key, void *target);

MUST_CHECK enum status spec_check_options(struct tokenizer_loader *loader, const json_t *spec,
                                          const char *options);

/* Whether the word is one of the list's, which has a space between two. */
bool spec_lists(const char *list, const char *word);

bool spec_has_type(const json_t *spec, const char *type);

/* The stage if it has this type, or else the first such step in its list under `key`, or NULL. */
json_t *spec_find_step(const json_t *stage, const char *key, const char *type);

/* NULL if the option is absent. */
json_t *spec_get(const json_t *spec, const char *key);

/* These two take over the value, which is NULL if it could not be made. */
MUST_CHECK enum status spec_put(json_t *object, const char *key, json_t *value, struct error *err);
MUST_CHECK enum status spec_append(json_t *list, json_t *value, struct error *err);

/* The option must be there, with this type. */
MUST_CHECK enum status spec_require(struct tokenizer_loader *loader, const json_t *spec,
                                    const char *key, json_type type, const json_t **value);

/* These leave `*value` as it is if the option is absent. spec_text() copies into the arena, and
 * spec_choice() gives an index into `names`, which ends with NULL. */
MUST_CHECK enum status spec_bool(struct tokenizer_loader *loader, const json_t *spec,
                                 const char *key, bool *value);
MUST_CHECK enum status spec_count(struct tokenizer_loader *loader, const json_t *spec,
                                  const char *key, int32_t *value);
MUST_CHECK enum status spec_choice(struct tokenizer_loader *loader, const json_t *spec,
                                   const char *key, const char *const *names, int *value);

/* The option may be absent only if `*value` holds a default. */
MUST_CHECK enum status spec_text(struct tokenizer_loader *loader, const json_t *spec,
                                 const char *key, struct text *value);

/* Whether the value is a whole number from 0 to INT32_MAX. */
bool spec_is_count(const json_t *value);

/* A string's bytes, which the JSON tree owns. */
static inline struct text spec_string(const json_t *string)
{
    return (struct text){json_string_value(string), json_string_length(string)};
}

#define TEXT(literal) ((struct text){literal, sizeof(literal) - 1})

/* For "%.*s" in a message: a token, or the start of a long one. */
#define TEXT_ARGUMENTS(text) (int)((text).length < 200 ? (text).length : 200), (text).bytes
