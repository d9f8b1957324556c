/* outline.c: follows a schema's references, and gathers the types that it names. */
#include "text/grammar/outline.h"

#include <stdlib.h>

#include "base/macros.h"

#define MAX_SEGMENT_BYTES 1024
#define MAX_DEPTH 32
#define MAX_STEPS 100000

/* A reference is a JSON Pointer inside a URI, so it has the escapes of both. */
static char take_unescaped(const char **at, const char *end)
{
    const char *from = *at;
    if (from[0] == '~' && end - from >= 2) {
        *at += 2;
        return from[1] == '1' ? '/' : '~';
    }
    if (from[0] == '%' && end - from >= 3 && number_hex_digit(from[1]) >= 0 &&
        number_hex_digit(from[2]) >= 0) {
        *at += 3;
        return (char)(number_hex_digit(from[1]) * 16 + number_hex_digit(from[2]));
    }
    return *(*at)++;
}

static const struct json_tree *find_child(const struct json_tree *parent, const char *segment)
{
    if (parent->kind != JSON_KIND_ARRAY)
        return json_tree_member(parent, segment);

    char *end;
    unsigned long index = strtoul(segment, &end, 10);
    return end > segment && !*end && index < parent->count ? &parent->children[index] : NULL;
}

const struct json_tree *schema_resolve(const struct json_tree *root, struct text reference,
                                       size_t *steps)
{
    if (reference.length == 0 || reference.bytes[0] != '#')
        return NULL;

    const struct json_tree *tree = root;
    for (const char *at = reference.bytes + 1, *end = at + reference.length - 1;
         tree && at < end;) {
        if (*at++ != '/')
            return NULL;

        char segment[MAX_SEGMENT_BYTES + 1];
        size_t length = 0;
        while (at < end && *at != '/' && length < MAX_SEGMENT_BYTES)
            segment[length++] = take_unescaped(&at, end);
        segment[length] = '\0';

        *steps += tree->count + length;
        tree = find_child(tree, segment);
    }
    return tree;
}

struct kind_search {
    const struct json_tree *root;
    size_t steps;
};

static unsigned kinds_of_type(const struct json_tree *type)
{
    static const struct {
        const char *name;
        enum json_kind kind;
    } types[] = {
        {"null", JSON_KIND_NULL},     {"boolean", JSON_KIND_BOOL},  {"integer", JSON_KIND_OTHER},
        {"number", JSON_KIND_OTHER},  {"string", JSON_KIND_STRING}, {"array", JSON_KIND_ARRAY},
        {"object", JSON_KIND_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (json_tree_is(type, types[i].name))
            return KIND_BIT(types[i].kind);
    return ALL_KINDS;
}

/* What one keyword says of the value itself. */
static unsigned kinds_of_keyword(const struct json_tree *keyword)
{
    bool is_type = strcmp(keyword->key, "type") == 0;
    if (strcmp(keyword->key, "const") == 0)
        return KIND_BIT(keyword->kind);
    if (!is_type && strcmp(keyword->key, "enum") != 0)
        return ALL_KINDS;
    if (keyword->kind != JSON_KIND_ARRAY)
        return kinds_of_type(keyword);

    unsigned kinds = 0;
    for (size_t i = 0; i < keyword->count; i++)
        kinds |=
            is_type ? kinds_of_type(&keyword->children[i]) : KIND_BIT(keyword->children[i].kind);
    return kinds;
}

/* The kinds of the member with that key, or of the value itself if `key` is NULL. */
static unsigned find_kinds(struct kind_search *search, const struct json_tree *schema,
                           const char *key, int depth)
{
    if (!schema || schema->kind != JSON_KIND_OBJECT || depth > MAX_DEPTH)
        return ALL_KINDS;

    unsigned kinds = ALL_KINDS;
    for (size_t i = 0; i < schema->count && search->steps < MAX_STEPS; i++) {
        const struct json_tree *keyword = &schema->children[i];
        search->steps += 1 + keyword->count;

        if (strcmp(keyword->key, "$ref") == 0) {
            const struct json_tree *target =
                schema_resolve(search->root, keyword->text, &search->steps);
            kinds &= find_kinds(search, target, key, depth + 1);
        } else if (strcmp(keyword->key, "allOf") == 0) {
            for (size_t j = 0; j < keyword->count; j++)
                kinds &= find_kinds(search, &keyword->children[j], key, depth + 1);
        } else if (strcmp(keyword->key, "anyOf") == 0 || strcmp(keyword->key, "oneOf") == 0) {
            unsigned any = 0;
            for (size_t j = 0; j < keyword->count; j++)
                any |= find_kinds(search, &keyword->children[j], key, depth + 1);
            kinds &= any;
        } else if (!key) {
            kinds &= kinds_of_keyword(keyword);
        } else if (strcmp(keyword->key, "properties") == 0) {
            kinds &= find_kinds(search, json_tree_member(keyword, key), NULL, depth + 1);
        }
    }

    if (search->steps >= MAX_STEPS)
        return ALL_KINDS;

    const struct json_tree *nullable = json_tree_member(schema, "nullable");
    return kinds | (!key && nullable && nullable->is_true ? KIND_BIT(JSON_KIND_NULL) : 0);
}

unsigned schema_member_kinds(const struct json_tree *root, const char *key, size_t *steps)
{
    struct kind_search search = {.root = root};
    unsigned kinds = find_kinds(&search, root, key, 0);
    *steps += search.steps;
    return kinds;
}
