/* schema.c: reads the schemas that the root leads to, one after another, so that no chain of
 * references is too long for the stack. Definitions that nothing refers to are not read. */
#include "text/grammar/schema.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/grammar/outline.h"
#include "text/grammar/pattern.h"

#define MAX_PATH_BYTES 256
#define MAX_CHAIN 64
#define STEPS_PER_SCHEMA 64

struct known_pattern {
    struct text text;
    const struct dfa *dfa;
};

static bool has_pattern(const void *entry, const void *key)
{
    return texts_equal(((const struct known_pattern *)entry)->text, *(const struct text *)key);
}

enum status schema_pattern(struct schema_reader *reader, struct text pattern,
                           const struct dfa **out)
{
    struct grammar_work *work = reader->work;
    uint64_t hash = hash_bytes(0, pattern.bytes, pattern.length);
    struct known_pattern *known = table_find(&reader->patterns, hash, has_pattern, &pattern);
    if (!known) {
        TRY(WORK_NEW(work, arena, known, 1));
        known->text = pattern;
        TRY(dfa_from_pattern(work, pattern, &known->dfa));
        if (!table_add(&reader->patterns, &work->arena, hash, known))
            return fail_no_memory(work->err);
    }
    *out = known->dfa;
    return ST_OK;
}

enum status schema_list_add(struct grammar_work *work, struct schema_list *list,
                            struct json_schema *schema)
{
    TRY(work_spend(work, 1));
    return WORK_APPEND(work, arena, list->items, list->count, schema);
}

enum status schema_create(struct schema_reader *reader, unsigned types, struct json_schema **out)
{
    TRY(work_spend(reader->work, STEPS_PER_SCHEMA));
    TRY(WORK_NEW(reader->work, arena, *out, 1));
    **out = (struct json_schema){
        .path = "#",
        .types = types,
        .length.most = NO_LIMIT,
        .item_count.most = NO_LIMIT,
        .least = -INFINITY,
        .most = INFINITY,
    };
    return schema_list_add(reader->work, &reader->schemas, *out);
}

static bool has_tree(const void *entry, const void *key)
{
    return ((const struct json_schema *)entry)->tree == key;
}

static enum status find_at(struct schema_reader *reader, const struct json_tree *tree,
                           const char *path, struct json_schema **out)
{
    struct grammar_work *work = reader->work;
    uintptr_t address = (uintptr_t)tree;
    uint64_t hash = hash_bytes(0, &address, sizeof address);
    *out = table_find(&reader->known, hash, has_tree, tree);
    if (*out)
        return ST_OK;

    TRY(schema_create(reader, TYPE_ANY, out));
    (*out)->tree = tree;
    (*out)->path = arena_strdup(&work->arena, path);
    return (*out)->path && table_add(&reader->known, &work->arena, hash, *out)
               ? ST_OK
               : fail_no_memory(work->err);
}

enum status schema_find(struct schema_reader *reader, const struct json_schema *parent,
                        const struct json_tree *keyword, const struct json_tree *tree,
                        struct json_schema **out)
{
    char path[MAX_PATH_BYTES];
    if (tree == keyword)
        snprintf(path, sizeof path, "%.160s/%.24s", parent->path, keyword->key);
    else if (tree->key)
        snprintf(path, sizeof path, "%.160s/%.24s/%.64s", parent->path, keyword->key, tree->key);
    else
        snprintf(path, sizeof path, "%.160s/%.24s/%td", parent->path, keyword->key,
                 tree - keyword->children);
    return find_at(reader, tree, path, out);
}

enum status schema_follow(struct schema_reader *reader, struct text reference,
                          struct json_schema **out)
{
    char path[MAX_PATH_BYTES];
    snprintf(path, sizeof path, "%.*s", (int)MIN(reference.length, sizeof path - 1),
             reference.bytes);

    size_t steps = 0;
    const struct json_tree *target = schema_resolve(reader->root, reference, &steps);
    TRY(work_spend(reader->work, steps));
    if (!target)
        return fail(reader->work->err, ST_INVALID, "'%s' is no place in this schema", path);
    return find_at(reader, target, path, out);
}

static enum status copy_name(struct grammar_work *work, struct text name, const char **out)
{
    TRY(work_spend(work, 32 + name.length));
    if (memchr(name.bytes, '\0', name.length))
        return fail(work->err, ST_UNSUPPORTED, "a property's name may not hold U+0000");
    *out = arena_strndup(&work->arena, name.bytes, name.length);
    return *out ? ST_OK : fail_no_memory(work->err);
}

enum status schema_add_property(struct grammar_work *work, struct json_schema *schema,
                                struct text name, struct json_schema *value)
{
    struct schema_property property = {.schema = value};
    TRY(copy_name(work, name, &property.name));
    return WORK_APPEND(work, arena, schema->properties, schema->property_count, property);
}

enum status schema_add_required(struct grammar_work *work, struct json_schema *schema,
                                struct text name)
{
    const char *copy;
    TRY(copy_name(work, name, &copy));
    return WORK_APPEND(work, arena, schema->required.items, schema->required.count, copy);
}

/* For elements that start with a name. */
static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static const struct schema_property *find_property(const struct json_schema *schema,
                                                   const char *name)
{
    if (schema->property_count == 0)
        return NULL;
    return bsearch(&name, schema->properties_by_name, schema->property_count,
                   sizeof *schema->properties, compare_names);
}

bool schema_declares(const struct json_schema *schema, const char *name)
{
    return find_property(schema, name);
}

bool schema_requires(const struct json_schema *schema, const char *name)
{
    return schema->required.count > 0 &&
           bsearch(&name, schema->required.items, schema->required.count, sizeof name,
                   compare_names);
}

const struct json_schema *schema_of_member(const struct json_schema *schema, const char *name)
{
    const struct schema_property *property = find_property(schema, name);
    return property ? property->schema : schema->additional;
}

static enum status sort_names(struct grammar_work *work, struct json_schema *schema)
{
    if (schema->required.count > 0)
        qsort(schema->required.items, schema->required.count, sizeof(char *), compare_names);

    size_t count = schema->property_count;
    if (count == 0)
        return ST_OK;
    struct schema_property *sorted;
    TRY(WORK_NEW(work, arena, sorted, count));
    schema->properties_by_name = memcpy(sorted, schema->properties, count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_names);

    for (size_t i = 1; i < count; i++)
        if (strcmp(sorted[i - 1].name, sorted[i].name) == 0)
            return fail(work->err, ST_INVALID, "the property '%.64s' comes twice at %s",
                        sorted[i].name, schema->path);
    return ST_OK;
}

static enum status add_value(struct schema_reader *reader, struct json_schema *schema,
                             const struct json_tree *value)
{
    struct grammar_work *work = reader->work;
    TRY(work_spend(work, 1));
    if (value->kind == JSON_KIND_STRING) {
        schema->types |= TYPE_STRING;
        return WORK_APPEND(work, arena, schema->listed_strings.items, schema->listed_strings.count,
                           value->text);
    }
    if (value->kind != JSON_KIND_OTHER) {
        schema->types |= value->kind == JSON_KIND_NULL ? TYPE_NULL
                         : value->is_true              ? TYPE_TRUE
                                                       : TYPE_FALSE;
        return ST_OK;
    }

    if (!isfinite(strtod(value->text.bytes, NULL)))
        return fail(work->err, ST_INVALID, "%.32s is no finite number", value->text.bytes);
    schema->types |= TYPE_NUMBER;
    return WORK_APPEND(work, arena, schema->listed_numbers.items, schema->listed_numbers.count,
                       value->text);
}

static enum status from_container(struct schema_reader *reader, const struct json_tree *value,
                                  struct json_schema **out)
{
    bool is_array = value->kind == JSON_KIND_ARRAY;
    TRY(schema_create(reader, is_array ? TYPE_ARRAY : TYPE_OBJECT, out));
    TRY(schema_create(reader, 0, is_array ? &(*out)->items : &(*out)->additional));
    (*out)->item_count.least = (uint32_t)value->count;

    for (const struct json_tree *child = value->children;
         child && child < value->children + value->count; child++) {
        struct json_schema *schema;
        TRY(schema_from_values(reader, child, 1, &schema));
        if (is_array) {
            TRY(schema_list_add(reader->work, &(*out)->prefix, schema));
        } else {
            TRY(schema_add_property(reader->work, *out, text_of(child->key), schema));
            TRY(schema_add_required(reader->work, *out, text_of(child->key)));
        }
    }
    return ST_OK;
}

enum status schema_from_values(struct schema_reader *reader, const struct json_tree *values,
                               size_t count, struct json_schema **out)
{
    struct grammar_work *work = reader->work;
    struct json_schema *scalars, *container;
    struct schema_list choices = {0};
    TRY(schema_create(reader, 0, &scalars));
    for (size_t i = 0; i < count; i++) {
        if (values[i].kind == JSON_KIND_ARRAY || values[i].kind == JSON_KIND_OBJECT) {
            TRY(from_container(reader, &values[i], &container));
            TRY(schema_list_add(work, &choices, container));
        } else {
            TRY(add_value(reader, scalars, &values[i]));
        }
    }
    if (scalars->types & TYPE_STRING)
        TRY(dfa_from_words(work, scalars->listed_strings, &scalars->strings));
    if (scalars->types & TYPE_NUMBER)
        TRY(dfa_from_words(work, scalars->listed_numbers, &scalars->numbers));

    *out = scalars;
    if (choices.count == 0)
        return ST_OK;
    TRY(schema_list_add(work, &choices, scalars));
    TRY(schema_create(reader, TYPE_ANY, out));
    (*out)->choices = choices;
    return ST_OK;
}

static enum status read_keywords(struct schema_reader *reader, struct json_schema *schema)
{
    const struct json_tree *tree = schema->tree;
    if (tree->kind == JSON_KIND_BOOL) {
        schema->types = tree->is_true ? TYPE_ANY : 0;
        return ST_OK;
    }
    if (tree->kind != JSON_KIND_OBJECT)
        return fail(reader->work->err, ST_INVALID, "%s must be an object or a boolean",
                    schema->path);

    for (size_t i = 0; i < tree->count; i++) {
        enum status status = schema_read_keyword(reader, schema, &tree->children[i]);
        if (status != ST_OK) {
            error_prefix(reader->work->err, "'%.64s' at %s", tree->children[i].key, schema->path);
            return status;
        }
    }
    return ST_OK;
}

/* A schema that is among its own parts or choices has no meaning. */
static enum status check_acyclic(struct grammar_work *work, struct json_schema *schema, int depth)
{
    if (schema->visit == VISITED)
        return ST_OK;
    if (schema->visit == VISITING)
        return fail(work->err, ST_INVALID, "'$ref' leads back to %s before any value",
                    schema->path);
    if (depth > MAX_CHAIN)
        return work_refuse(work);

    schema->visit = VISITING;
    for (size_t i = 0; i < schema->parts.count; i++)
        TRY(check_acyclic(work, schema->parts.items[i], depth + 1));
    for (size_t i = 0; i < schema->choices.count; i++)
        TRY(check_acyclic(work, schema->choices.items[i], depth + 1));
    schema->visit = VISITED;
    return ST_OK;
}

/* A list of names is the same as a part that declares those properties and allows no others. Any
 * other limit could leave a key that can only end as a repetition of an earlier one. */
static enum status apply_names(struct schema_reader *reader, struct json_schema *schema,
                               const struct json_schema *names, int depth)
{
    struct grammar_work *work = reader->work;
    TRY(work_spend(work, 1));
    if (names->choices.count > 0 || names->concerns & TYPE_STRING || depth > MAX_CHAIN)
        return fail(work->err, ST_UNSUPPORTED,
                    "'propertyNames' at %s is supported only with 'enum' or 'const'", schema->path);
    for (size_t i = 0; i < names->parts.count; i++)
        TRY(apply_names(reader, schema, names->parts.items[i], depth + 1));
    if (names->types & TYPE_STRING && !names->strings)
        return ST_OK;

    struct json_schema *part, *anything;
    TRY(schema_create(reader, TYPE_ANY, &part));
    TRY(schema_create(reader, TYPE_ANY, &anything));
    TRY(schema_create(reader, 0, &part->additional));
    part->concerns = TYPE_OBJECT;

    const struct text *words = names->listed_strings.items;
    for (size_t i = 0; i < names->listed_strings.count; i++)
        if (i == 0 || !texts_equal(words[i - 1], words[i]))
            TRY(schema_add_property(work, part, words[i], anything));
    return schema_list_add(work, &schema->parts, part);
}

enum status schema_read(struct schema_reader *reader, const struct json_tree *root,
                        const struct json_schema **out)
{
    struct grammar_work *work = reader->work;
    *reader = (struct schema_reader){.work = work, .patterns = reader->patterns, .root = root};
    const struct schema_list *schemas = &reader->schemas;

    struct json_schema *first;
    TRY(find_at(reader, root, "#", &first));
    for (size_t i = 0; i < schemas->count; i++)
        if (schemas->items[i]->tree)
            TRY(read_keywords(reader, schemas->items[i]));

    for (size_t i = 0; i < schemas->count; i++) {
        struct json_schema *schema = schemas->items[i];
        TRY(check_acyclic(work, schema, 0));
        TRY(sort_names(work, schema));
        if (schema->names)
            TRY(apply_names(reader, schema, schema->names, 0));
    }
    for (size_t i = 0; i < schemas->count; i++)
        if (schemas->items[i]->exclusive_in)
            TRY(schema_check_exclusive(work, schemas->items[i]));

    *out = first;
    return ST_OK;
}
