/* grammar.h: describes a text that is made of fixed words and of JSON values that follow schemas.
 * store.h compiles such a description, and matcher.h turns it into masks of tokens.
 *
 * The text leads from place to place, and may end at a final one. Of the words that leave one
 * place, none may be the start of another. All that a builder gives out lasts as long as it does.
 */
#pragma once

#include "formats/json/tree.h"

struct grammar;
struct grammar_builder;
struct grammar_place;
struct grammar_value;

/* Describes a grammar. The functions below leave their messages in the same `err`. */
typedef enum status grammar_build_fn(struct grammar_builder *builder, struct grammar_place *start,
                                     const void *context, struct error *err);

/* Refuses a schema that has a keyword which cannot be enforced, that no value satisfies, or that
 * takes the grammar past its limits on time and memory. The tree must outlast the builder. */
MUST_CHECK enum status grammar_compile(struct grammar_builder *builder,
                                       const struct json_tree *schema, bool must_be_object,
                                       const struct grammar_value **out);

MUST_CHECK enum status grammar_add_place(struct grammar_builder *builder, bool is_final,
                                         struct grammar_place **out);

/* These lead to `*to`. If that is NULL, they set it, and a later word may share their way. */
MUST_CHECK enum status grammar_add_word(struct grammar_builder *builder, struct grammar_place *from,
                                        struct text word, struct grammar_place **to);
MUST_CHECK enum status grammar_add_special_token(struct grammar_builder *builder,
                                                 struct grammar_place *from, int32_t id,
                                                 struct grammar_place **to);

/* A place has one value at most. A byte that starts one of its words starts no value. */
void grammar_add_value(struct grammar_place *from, const struct grammar_value *value,
                       struct grammar_place *to);

/* A member's value whose strings have no quotes or escapes, and then a line break and the closer.
 * Such a string never holds the closer, nor looks like JSON of another kind that
 * schema_member_kinds() gives the member. Nothing else may leave the place. */
struct bare_value {
    const struct json_tree *schema; /* of the object */
    const char *name;
    const struct grammar_value *value;
    const char *closer; /* a constant, with no character that is special in a pattern */
};
MUST_CHECK enum status grammar_add_bare_value(struct grammar_builder *builder,
                                              struct grammar_place *from, struct bare_value bare,
                                              struct grammar_place *to);

struct grammar_member {
    const char *name;
    const struct grammar_value *value;
    bool is_required;
};

/* The named properties that an object may have, in order. It refuses a choice of objects. */
MUST_CHECK enum status grammar_list_members(struct grammar_builder *builder,
                                            const struct grammar_value *object,
                                            const struct grammar_member **out, size_t *count);
