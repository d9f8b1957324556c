/* disjoint.c: proves that no value satisfies two choices of a oneOf, by their types, their listed
 * values, their bounds, or a required property that tells them apart. What it cannot prove within
 * the limit on work counts as an overlap. */
#include <stdlib.h>

#include "text/grammar/schema.h"

#define MAX_DEPTH 24

struct disjoint_query {
    struct grammar_work *work;
    const struct json_schema *a, *b;
    const struct json_schema *around; /* holds for the value as well, or is NULL */
    int depth;
};

static bool are_disjoint(struct disjoint_query query);

static bool has_steps(struct grammar_work *work, size_t steps)
{
    work->steps += steps;
    return work->steps <= MAX_COMPILE_STEPS;
}

static bool strings_differ(struct disjoint_query query)
{
    struct word_list a = query.a->listed_strings, b = query.b->listed_strings;
    if (a.count == 0 || b.count == 0 || !has_steps(query.work, a.count + b.count))
        return false;

    for (size_t i = 0, j = 0; i < a.count && j < b.count;) {
        int order = compare_words(a.items[i], b.items[j]);
        if (order == 0)
            return false;
        order < 0 ? i++ : j++;
    }
    return true;
}

static bool numbers_differ(struct disjoint_query query)
{
    if (query.a->most < query.b->least || query.b->most < query.a->least)
        return true;

    struct word_list a = query.a->listed_numbers, b = query.b->listed_numbers;
    for (size_t i = 0; i < a.count; i++)
        for (size_t j = 0; j < b.count; j++)
            if (!has_steps(query.work, 8 + a.items[i].length + b.items[j].length) ||
                strtod(a.items[i].bytes, NULL) == strtod(b.items[j].bytes, NULL))
                return false;
    return a.count > 0 && b.count > 0;
}

/* By one of the properties that `by` requires. */
static bool objects_differ(struct disjoint_query query, const struct json_schema *by)
{
    for (size_t i = 0; by && i < by->required.count && has_steps(query.work, 16); i++) {
        const struct json_schema *a = schema_of_member(query.a, by->required.items[i]);
        const struct json_schema *b = schema_of_member(query.b, by->required.items[i]);
        if ((a && !a->types) || (b && !b->types))
            return true;
        if (a && b && are_disjoint((struct disjoint_query){query.work, a, b, NULL, query.depth}))
            return true;
    }
    return false;
}

static bool own_assertions_differ(struct disjoint_query query)
{
    unsigned shared = query.a->types & query.b->types;
    if (query.around)
        shared &= query.around->types;
    if (shared & (TYPE_NULL | TYPE_FALSE | TYPE_TRUE | TYPE_ARRAY))
        return false;

    return (!(shared & TYPE_STRING) || strings_differ(query)) &&
           (!(shared & TYPE_NUMBER) || numbers_differ(query)) &&
           (!(shared & TYPE_OBJECT) || objects_differ(query, query.around) ||
            objects_differ(query, query.a) || objects_differ(query, query.b));
}

/* By one of the first schema's parts, or by each of its choices. */
static bool insides_differ(struct disjoint_query query)
{
    const struct json_schema *whole = query.a;
    for (size_t i = 0; i < whole->parts.count && has_steps(query.work, 1); i++) {
        query.a = whole->parts.items[i];
        if (are_disjoint(query))
            return true;
    }
    for (size_t i = 0; i < whole->choices.count; i++) {
        query.a = whole->choices.items[i];
        if (!are_disjoint(query))
            return false;
    }
    return whole->choices.count > 0;
}

static bool are_disjoint(struct disjoint_query query)
{
    if (++query.depth > MAX_DEPTH || !has_steps(query.work, 2))
        return false;

    struct disjoint_query swapped = query;
    swapped.a = query.b;
    swapped.b = query.a;
    return own_assertions_differ(query) || insides_differ(query) || insides_differ(swapped);
}

enum status schema_check_exclusive(struct grammar_work *work, const struct json_schema *schema)
{
    struct json_schema *const *choices = schema->choices.items;
    for (size_t i = 0; i < schema->choices.count; i++)
        for (size_t j = 0; j < i; j++)
            if (!are_disjoint(
                    (struct disjoint_query){work, choices[j], choices[i], schema->exclusive_in, 0}))
                return fail(work->err, ST_UNSUPPORTED,
                            "'oneOf' at %s: its choices %zu and %zu may overlap; use 'anyOf'",
                            schema->exclusive_in->path, j, i);
    return ST_OK;
}
