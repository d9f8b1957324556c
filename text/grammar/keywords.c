/* keywords.c: what each keyword of JSON Schema asserts. One that is not here is refused. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/grammar/numbers.h"
#include "text/grammar/outline.h"
#include "text/grammar/schema.h"
#include "text/grammar/string_formats.h"

#define A_BOOL KIND_BIT(JSON_KIND_BOOL)
#define A_NUMBER KIND_BIT(JSON_KIND_OTHER)
#define A_STRING KIND_BIT(JSON_KIND_STRING)
#define AN_ARRAY KIND_BIT(JSON_KIND_ARRAY)
#define AN_OBJECT KIND_BIT(JSON_KIND_OBJECT)
#define A_SCHEMA (AN_OBJECT | A_BOOL)

/* One keyword in one schema. */
struct keyword_use {
    struct schema_reader *reader;
    struct grammar_work *work;
    struct json_schema *schema;
    const struct json_tree *value;
};

static enum status refuse(const struct keyword_use *use, const char *why)
{
    return fail(use->work->err, ST_INVALID, "%s", why);
}

static bool is_named(const struct keyword_use *use, const char *name)
{
    return strcmp(use->value->key, name) == 0;
}

static const struct json_tree *sibling(const struct keyword_use *use, const char *name)
{
    use->work->steps += use->schema->tree->count;
    return json_tree_member(use->schema->tree, name);
}

static enum status find(const struct keyword_use *use, const struct json_tree *tree,
                        struct json_schema **out)
{
    return schema_find(use->reader, use->schema, use->value, tree, out);
}

static enum status find_all(const struct keyword_use *use, struct schema_list *list)
{
    for (size_t i = 0; i < use->value->count; i++) {
        struct json_schema *schema;
        TRY(find(use, &use->value->children[i], &schema));
        TRY(schema_list_add(use->work, list, schema));
    }
    return ST_OK;
}

static enum status add_part(const struct keyword_use *use, struct json_schema *part)
{
    return schema_list_add(use->work, &use->schema->parts, part);
}

static unsigned find_type(const struct json_tree *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } types[] = {
        {"null", TYPE_NULL},       {"boolean", TYPE_FALSE | TYPE_TRUE},
        {"integer", TYPE_INTEGER}, {"number", TYPE_NUMBER},
        {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
        {"object", TYPE_OBJECT},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (json_tree_is(name, types[i].name))
            return types[i].types;
    return 0;
}

static enum status read_type(const struct keyword_use *use)
{
    const struct json_tree *nullable = sibling(use, "nullable");
    bool is_list = use->value->kind == JSON_KIND_ARRAY;
    unsigned types = nullable && nullable->is_true ? TYPE_NULL : 0;
    for (size_t i = 0; i < (is_list ? use->value->count : 1); i++) {
        unsigned type = find_type(is_list ? &use->value->children[i] : use->value);
        if (!type)
            return refuse(use, "a type is null, boolean, integer, number, string, array or object");
        types |= type;
    }
    use->schema->types &= types;
    return ST_OK;
}

static enum status read_values(const struct keyword_use *use)
{
    struct json_schema *part;
    if (is_named(use, "const"))
        TRY(schema_from_values(use->reader, use->value, 1, &part));
    else
        TRY(schema_from_values(use->reader, use->value->children, use->value->count, &part));
    return add_part(use, part);
}

static enum status read_reference(const struct keyword_use *use)
{
    struct json_schema *part;
    TRY(schema_follow(use->reader, use->value->text, &part));
    return add_part(use, part);
}

static enum status read_all_of(const struct keyword_use *use)
{
    return find_all(use, &use->schema->parts);
}

static enum status read_choices(const struct keyword_use *use)
{
    struct json_schema *part;
    TRY(schema_create(use->reader, use->value->count > 0 ? TYPE_ANY : 0, &part));
    TRY(find_all(use, &part->choices));
    part->exclusive_in = is_named(use, "oneOf") ? use->schema : NULL;
    return add_part(use, part);
}

/* pydantic leaves out a tag that has a default from `required`, but cannot do without it. */
static enum status read_discriminator(const struct keyword_use *use)
{
    const struct json_tree *name = json_tree_member(use->value, "propertyName");
    return name && name->kind == JSON_KIND_STRING
               ? schema_add_required(use->work, use->schema, name->text)
               : refuse(use, "it needs a 'propertyName'");
}

static enum status refuse_unknown(const struct keyword_use *use)
{
    return fail(use->work->err, ST_UNSUPPORTED, "this keyword is not supported");
}

/* zod writes {"not": {}} for a value that must be absent. */
static enum status read_not(const struct keyword_use *use)
{
    use->schema->types = 0;
    return use->value->kind == JSON_KIND_OBJECT && use->value->count == 0 ? ST_OK
                                                                          : refuse_unknown(use);
}

static enum status read_unique_items(const struct keyword_use *use)
{
    return use->value->is_true ? refuse_unknown(use) : ST_OK;
}

static enum status read_count(const struct keyword_use *use)
{
    double count = strtod(use->value->text.bytes, NULL);
    if (!(count >= 0 && count == floor(count)))
        return refuse(use, "it must be a whole number from 0");

    bool is_length = strstr(use->value->key, "Length");
    struct count_range *range = is_length ? &use->schema->length : &use->schema->item_count;
    uint32_t limit = count < NO_LIMIT ? (uint32_t)count : NO_LIMIT;
    if (strstr(use->value->key, "min"))
        range->least = MAX(range->least, limit);
    else
        range->most = MIN(range->most, limit);
    return ST_OK;
}

static enum status add_pattern(const struct keyword_use *use, struct text pattern)
{
    const struct dfa *dfa;
    TRY(schema_pattern(use->reader, pattern, &dfa));
    return dfa_intersect(use->work, &use->schema->strings, dfa);
}

static enum status read_pattern(const struct keyword_use *use)
{
    return add_pattern(use, use->value->text);
}

/* A name that we lack asserts nothing about numbers, and zod gives a pattern beside its own. */
static enum status read_format(const struct keyword_use *use)
{
    struct text name = use->value->text;
    const struct string_format *format = string_format_find(name);
    if (!format) {
        unsigned type = find_type(sibling(use, "type"));
        static const char *const widths[] = {"int32", "int64", "float", "double"};
        bool is_harmless = (type && type != TYPE_STRING) || sibling(use, "pattern");
        for (size_t i = 0; i < COUNT_OF(widths); i++)
            is_harmless |= text_equals(name, widths[i]);
        return is_harmless ? ST_OK
                           : fail(use->work->err, ST_UNSUPPORTED, "'%.*s' is not supported",
                                  (int)MIN(name.length, 64), name.bytes);
    }

    if (format->max_length)
        use->schema->length.most = MIN(use->schema->length.most, format->max_length);
    if (!format->pattern)
        return ST_OK;
    use->schema->concerns |= TYPE_STRING;
    return add_pattern(use, text_of(format->pattern));
}

/* Clients read numbers as doubles, so an exclusive bound becomes the next double within it. */
static enum status read_bound(const struct keyword_use *use)
{
    if (use->value->kind == JSON_KIND_BOOL)
        return ST_OK;

    /* Draft 4 has a flag beside the bound. */
    bool is_upper = strstr(use->value->key, "aximum");
    const struct json_tree *flag = sibling(use, is_upper ? "exclusiveMaximum" : "exclusiveMinimum");
    bool is_exclusive = strstr(use->value->key, "exclusive") || (flag && flag->is_true);

    char next[NUMBER_MAX_BYTES];
    double bound = strtod(use->value->text.bytes, NULL);
    if (is_exclusive)
        bound = nextafter(bound, is_upper ? -INFINITY : INFINITY);
    if (!isfinite(bound))
        return refuse(use, "it must be finite");
    snprintf(next, sizeof next, "%.17g", bound);

    if (is_upper)
        use->schema->most = fmin(use->schema->most, bound);
    else
        use->schema->least = fmax(use->schema->least, bound);

    const struct dfa *dfa;
    TRY(dfa_from_bound(use->work, is_exclusive ? next : use->value->text.bytes,
                       is_upper ? BOUND_ABOVE : BOUND_BELOW, &dfa));
    return dfa_intersect(use->work, &use->schema->numbers, dfa);
}

/* Validators divide doubles, and so disagree on whether 0.07 is a multiple of 0.01. */
static enum status read_multiple_of(const struct keyword_use *use)
{
    double divisor = strtod(use->value->text.bytes, NULL);
    if (!(divisor >= 1 && divisor <= UINT32_MAX && divisor == floor(divisor)))
        return fail(use->work->err, ST_UNSUPPORTED, "only a whole number from 1 is supported");

    const struct dfa *dfa;
    TRY(dfa_from_divisor(use->work, (uint32_t)divisor, &dfa));
    return dfa_intersect(use->work, &use->schema->numbers, dfa);
}

/* Until draft 2020, a list of `items` was the prefix, and `additionalItems` the rest. */
static enum status read_items(const struct keyword_use *use)
{
    if (use->value->kind == JSON_KIND_ARRAY)
        return use->schema->prefix.count == 0 ? find_all(use, &use->schema->prefix)
                                              : refuse(use, "the prefix is given twice");

    const struct json_tree *items = sibling(use, "items");
    if (is_named(use, "additionalItems") && !(items && items->kind == JSON_KIND_ARRAY))
        return ST_OK;
    return find(use, use->value, &use->schema->items);
}

static enum status read_properties(const struct keyword_use *use)
{
    use->schema->lists_properties = true;
    for (size_t i = 0; i < use->value->count; i++) {
        const struct json_tree *property = &use->value->children[i];
        struct json_schema *value;
        TRY(find(use, property, &value));
        TRY(schema_add_property(use->work, use->schema, text_of(property->key), value));
    }
    return ST_OK;
}

static enum status read_required(const struct keyword_use *use)
{
    for (size_t i = 0; i < use->value->count; i++) {
        if (use->value->children[i].kind != JSON_KIND_STRING)
            return refuse(use, "it must be an array of strings");
        TRY(schema_add_required(use->work, use->schema, use->value->children[i].text));
    }
    return ST_OK;
}

static enum status read_additional(const struct keyword_use *use)
{
    return find(use, use->value, &use->schema->additional);
}

static enum status read_names(const struct keyword_use *use)
{
    return find(use, use->value, &use->schema->names);
}

static const struct {
    const char *name;
    enum status (*read)(const struct keyword_use *use);
    unsigned kinds;    /* that its value may have */
    unsigned concerns; /* the types of which it asserts something */
} keywords[] = {
    {"type", read_type, A_STRING | AN_ARRAY, 0},
    {"enum", read_values, AN_ARRAY, 0},
    {"const", read_values, ALL_KINDS, 0},
    {"$ref", read_reference, A_STRING, 0},
    {"allOf", read_all_of, AN_ARRAY, 0},
    {"anyOf", read_choices, AN_ARRAY, 0},
    {"oneOf", read_choices, AN_ARRAY, 0},
    {"not", read_not, A_SCHEMA, 0},

    {"minLength", read_count, A_NUMBER, TYPE_STRING},
    {"maxLength", read_count, A_NUMBER, TYPE_STRING},
    {"pattern", read_pattern, A_STRING, TYPE_STRING},
    {"format", read_format, A_STRING, 0},

    {"minimum", read_bound, A_NUMBER, TYPE_NUMBER},
    {"maximum", read_bound, A_NUMBER, TYPE_NUMBER},
    {"exclusiveMinimum", read_bound, A_NUMBER | A_BOOL, TYPE_NUMBER},
    {"exclusiveMaximum", read_bound, A_NUMBER | A_BOOL, TYPE_NUMBER},
    {"multipleOf", read_multiple_of, A_NUMBER, TYPE_NUMBER},

    {"items", read_items, A_SCHEMA | AN_ARRAY, TYPE_ARRAY},
    {"prefixItems", read_items, AN_ARRAY, TYPE_ARRAY},
    {"additionalItems", read_items, A_SCHEMA, TYPE_ARRAY},
    {"minItems", read_count, A_NUMBER, TYPE_ARRAY},
    {"maxItems", read_count, A_NUMBER, TYPE_ARRAY},
    {"uniqueItems", read_unique_items, A_BOOL, 0},

    {"properties", read_properties, AN_OBJECT, TYPE_OBJECT},
    {"required", read_required, AN_ARRAY, TYPE_OBJECT},
    {"additionalProperties", read_additional, A_SCHEMA, TYPE_OBJECT},
    {"propertyNames", read_names, A_SCHEMA, TYPE_OBJECT},
    {"discriminator", read_discriminator, AN_OBJECT, TYPE_OBJECT},
};

static bool is_annotation(const char *key)
{
    static const char *const annotations[] = {
        "$anchor",         "$comment",         "$defs",         "$id",       "$schema",
        "contentEncoding", "contentMediaType", "contentSchema", "default",   "definitions",
        "deprecated",      "description",      "example",       "examples",  "id",
        "nullable",        "readOnly",         "title",         "writeOnly",
    };
    for (size_t i = 0; i < COUNT_OF(annotations); i++)
        if (strcmp(key, annotations[i]) == 0)
            return true;
    return strncmp(key, "x-", 2) == 0;
}

static enum status refuse_kind(const struct keyword_use *use, unsigned kinds)
{
    static const char *const names[] = {
        [JSON_KIND_OTHER] = "a number",   [JSON_KIND_BOOL] = "a boolean",
        [JSON_KIND_STRING] = "a string",  [JSON_KIND_ARRAY] = "an array",
        [JSON_KIND_OBJECT] = "an object",
    };
    const char *joint = "it must be";
    *use->work->err->text = '\0';
    for (size_t kind = 0; kind < COUNT_OF(names); kind++) {
        if (kinds & KIND_BIT(kind)) {
            error_append(use->work->err, "%s %s", joint, names[kind]);
            joint = " or";
        }
    }
    return ST_INVALID;
}

enum status schema_read_keyword(struct schema_reader *reader, struct json_schema *schema,
                                const struct json_tree *keyword)
{
    const struct keyword_use use = {reader, reader->work, schema, keyword};
    TRY(work_spend(reader->work, COUNT_OF(keywords) + keyword->count + keyword->text.length / 8));
    if (is_annotation(keyword->key) ||
        (keyword->kind == JSON_KIND_NULL && !is_named(&use, "const")))
        return ST_OK;

    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        if (!is_named(&use, keywords[i].name))
            continue;
        if (!(keywords[i].kinds & KIND_BIT(keyword->kind)))
            return refuse_kind(&use, keywords[i].kinds);
        schema->concerns |= keywords[i].concerns;
        return keywords[i].read(&use);
    }
    return refuse_unknown(&use);
}
