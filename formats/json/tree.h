/* tree.h: a JSON value as a tree in an arena, for documents whose shape is the client's to choose,
 * such as a conversation or a schema. Members keep their order, and numbers their spelling. */
#pragma once

#include "formats/json/reader.h"

struct json_writer;

struct json_tree {
    enum json_kind kind; /* JSON_KIND_OTHER is a number */
    bool is_true;
    const char *key;  /* of an object's member */
    struct text text; /* a string's value; or a number as it was written, and then a NUL follows */

    /* An array's elements, or an object's members. */
    struct json_tree *children;
    size_t count;
};

/* Reads any value into the reader's arena. Its texts may point into the reader's. */
MUST_CHECK enum status json_read_tree(struct json_reader *reader, struct json_tree *out);

/* The last member with that key, as in Python. NULL if it is absent or null, or if `object` is NULL
 * or no object. */
const struct json_tree *json_tree_member(const struct json_tree *object, const char *key);

/* Whether it is that string. Accepts NULL. */
bool json_tree_is(const struct json_tree *tree, const char *string);

/* For building trees. */

struct json_tree json_tree_string(struct text text);

/* Appends a copy of the child, whose key is NULL in an array. The parent's children must have come
 * from this function or from the reader. False if memory runs out. */
MUST_CHECK bool json_tree_add(struct arena *arena, struct json_tree *parent, const char *key,
                              struct json_tree child);

void json_write_tree(struct json_writer *json, const char *key, const struct json_tree *tree);
