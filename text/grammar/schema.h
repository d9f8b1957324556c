/* schema.h: a JSON Schema that has been read and checked, with its references resolved.
 *
 * A value satisfies a schema if it satisfies its own assertions, all of its parts, and one of its
 * choices if it has any. */
#pragma once

#include "base/table.h"
#include "formats/json/tree.h"
#include "text/grammar/dfa.h"

enum schema_type {
    TYPE_NULL = 1 << 0,
    TYPE_FALSE = 1 << 1,
    TYPE_TRUE = 1 << 2,
    TYPE_INTEGER = 1 << 3,
    TYPE_FRACTION = 1 << 4,
    TYPE_STRING = 1 << 5,
    TYPE_ARRAY = 1 << 6,
    TYPE_OBJECT = 1 << 7,

    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = (1 << 8) - 1,
};

#define NO_LIMIT UINT32_MAX

struct count_range {
    uint32_t least, most;
};

struct schema_list {
    struct json_schema **items;
    size_t count;
};

struct schema_property {
    const char *name;
    struct json_schema *schema;
};

struct json_schema {
    const struct json_tree *tree; /* NULL for one that stands for a keyword */
    const char *path;
    enum {
        UNVISITED,
        VISITING,
        VISITED
    } visit;

    struct schema_list parts, choices;
    const struct json_schema *exclusive_in; /* for oneOf: the schema that has the keyword */

    unsigned types;
    unsigned concerns; /* the types that its other assertions are about */

    /* Strings and numbers. An automaton is NULL if it would accept all. */
    const struct dfa *strings, *numbers;
    struct word_list listed_strings, listed_numbers; /* from `enum`, in order; else empty */
    struct count_range length;
    double least, most;

    /* Arrays. */
    struct schema_list prefix;
    struct json_schema *items;
    struct count_range item_count;

    /* Objects. */
    struct schema_property *properties, *properties_by_name;
    size_t property_count;
    bool lists_properties;
    struct string_list required; /* by name */
    struct json_schema *additional, *names;
};

/* What stays between the schemas of one grammar. Zeroed but for its work, it is empty. */
struct schema_reader {
    struct grammar_work *work;
    struct table patterns;

    /* Of the schema that is being read. */
    const struct json_tree *root;
    struct table known;
    struct schema_list schemas;
};

/* The result lies in the work's arena, and refers to the tree. A message names the keyword that it
 * refuses, and its path. */
MUST_CHECK enum status schema_read(struct schema_reader *reader, const struct json_tree *root,
                                   const struct json_schema **out);

/* Compiles each pattern once. The text must outlast the reader. */
MUST_CHECK enum status schema_pattern(struct schema_reader *reader, struct text pattern,
                                      const struct dfa **out);

/* A schema that asserts only its types. */
MUST_CHECK enum status schema_create(struct schema_reader *reader, unsigned types,
                                     struct json_schema **out);

bool schema_declares(const struct json_schema *schema, const char *name);
bool schema_requires(const struct json_schema *schema, const char *name);

/* What the schema itself asks of the member with that name, or NULL. */
const struct json_schema *schema_of_member(const struct json_schema *schema, const char *name);

/* The rest is among the reader's files. */

/* The schema for a tree, which will be read later. Its path is `parent`'s, then `keyword`, and then
 * the tree's key or index if it is a child of `keyword`. */
MUST_CHECK enum status schema_find(struct schema_reader *reader, const struct json_schema *parent,
                                   const struct json_tree *keyword, const struct json_tree *tree,
                                   struct json_schema **out);
MUST_CHECK enum status schema_follow(struct schema_reader *reader, struct text reference,
                                     struct json_schema **out);

MUST_CHECK enum status schema_list_add(struct grammar_work *work, struct schema_list *list,
                                       struct json_schema *schema);
MUST_CHECK enum status schema_add_property(struct grammar_work *work, struct json_schema *schema,
                                           struct text name, struct json_schema *value);
MUST_CHECK enum status schema_add_required(struct grammar_work *work, struct json_schema *schema,
                                           struct text name);

/* The schema that exactly these values satisfy. */
MUST_CHECK enum status schema_from_values(struct schema_reader *reader,
                                          const struct json_tree *values, size_t count,
                                          struct json_schema **out);

MUST_CHECK enum status schema_read_keyword(struct schema_reader *reader, struct json_schema *schema,
                                           const struct json_tree *keyword);

/* Refuses a oneOf unless its choices are seen to be disjoint, so that it means the same as anyOf.
 */
MUST_CHECK enum status schema_check_exclusive(struct grammar_work *work,
                                              const struct json_schema *schema);
