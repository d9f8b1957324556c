/* object.c: what all objects have in common: truth, length and iteration. */
#include "text/template/object.h"

#include "base/utf8.h"
#include "text/template/store.h"
#include "text/template/str.h"

const char *object_kind_name(struct object object)
{
#define OBJECT_KIND_WORDS(name, words) words,
    static const char *const names[] = {OBJECT_KINDS(OBJECT_KIND_WORDS)};
    return object.is_markup ? "a string that is marked safe" : names[object.kind];
}

void object_reject(struct jinja *jinja, struct object object, const char *what)
{
    if (object.kind == OBJECT_UNDEFINED && object.length > 0)
        jinja_fail(jinja, "expected %s, but '%.*s' is undefined", what,
                   QUOTED(object_text(object)));
    jinja_fail(jinja, "expected %s, but found %s", what, object_kind_name(object));
}

int64_t object_need_integer(struct jinja *jinja, struct object object)
{
    if (!object_is(object, WHOLE_KINDS))
        object_reject(jinja, object, "an integer");
    return object.integer;
}

double object_need_real(struct jinja *jinja, struct object object)
{
    if (!object_is(object, NUMBER_KINDS))
        object_reject(jinja, object, "a number");
    return object.kind == OBJECT_FLOAT ? object.real : (double)object.integer;
}

bool object_is_true(struct object object)
{
    if (object_is(object, WHOLE_KINDS))
        return object.integer != 0;
    if (object.kind == OBJECT_FLOAT)
        return object.real != 0;
    if (object_is(object, SIZED_KINDS))
        return object.count > 0;
    return object_is_given(object);
}

size_t object_length(struct jinja *jinja, struct object object)
{
    if (!object_is(object, SIZED_KINDS))
        object_reject(jinja, object, "something with a length");
    return object.count;
}

static struct object characters_of(struct jinja *jinja, struct object string)
{
    struct object *items = JINJA_NEW(jinja, struct object, string.count);
    string.is_markup = false;
    for (size_t i = 0, begin = 0; i < string.count; begin += items[i++].length)
        items[i] = str_part(jinja, string, begin, begin + utf8_width(string.bytes[begin]));
    return object_array(OBJECT_LIST, items, string.count);
}

static struct object numbers_of(struct jinja *jinja, struct object range)
{
    struct object *items = JINJA_NEW(jinja, struct object, range.count);
    for (size_t i = 0; i < range.count; i++)
        items[i] = object_at(range, i);
    return object_array(OBJECT_LIST, items, range.count);
}

struct object object_items(struct jinja *jinja, struct object iterable)
{
    switch (iterable.kind) {
    case OBJECT_LIST:
        return iterable;
    case OBJECT_GENERATOR:
        if (*iterable.is_spent)
            jinja_refuse(jinja, "using %s twice", object_kind_name(iterable));
        *iterable.is_spent = true;
        return object_array(OBJECT_LIST, iterable.items, iterable.count);
    case OBJECT_TUPLE:
    case OBJECT_VIEW:
        return object_array(OBJECT_LIST, iterable.items, iterable.count);
    case OBJECT_DICT:
        return object_array(OBJECT_LIST, iterable.dict->keys, iterable.count);
    case OBJECT_STRING:
        return characters_of(jinja, iterable);
    case OBJECT_RANGE:
        return numbers_of(jinja, iterable);
    case OBJECT_UNDEFINED:
        return object_array(OBJECT_LIST, NULL, 0);
    default:
        object_reject(jinja, iterable, "something to iterate over");
    }
}

struct object object_generator(struct jinja *jinja, struct object list)
{
    struct object generator = object_array(OBJECT_GENERATOR, list.items, list.count);
    generator.is_spent = JINJA_NEW(jinja, bool, 1);
    return generator;
}

struct object object_range(struct jinja *jinja, int64_t start, int64_t stop, int64_t step)
{
    /* With these bounds, no arithmetic on a range or its slices can overflow. */
    if (MIN(MIN(start, stop), step) < -INT32_MAX || MAX(MAX(start, stop), step) > INT32_MAX)
        jinja_refuse(jinja, "a range or a step beyond %d bits", 32);
    if (step == 0)
        jinja_fail(jinja, "a step must not be zero");

    int64_t span = MAX(step > 0 ? stop - start : start - stop, 0);
    int64_t count = DIV_CEIL(span, step > 0 ? step : -step);
    return (struct object){OBJECT_RANGE, .count = (uint32_t)count, .integer = start, .step = step};
}

struct object object_tuple(struct jinja *jinja, const struct object *items, size_t count)
{
    struct object *copy = jinja_alloc(jinja, count, sizeof *copy);
    return object_array(OBJECT_TUPLE, memcpy(copy, items, count * sizeof *copy), count);
}

static struct stored_span span_of(struct object list)
{
    struct text bytes = {(const char *)list.items, list.count * sizeof *list.items};
    return (struct stored_span){bytes, .store = list.store};
}

struct object list_join(struct jinja *jinja, struct object left, struct object right)
{
    struct stored_span span = store_join(jinja, span_of(left), span_of(right));
    struct object joined =
        object_array(left.kind, (const void *)span.text.bytes, left.count + right.count);
    joined.store = span.store;
    return joined;
}

void list_append(struct jinja *jinja, struct object *list, struct object item)
{
    *list = list_join(jinja, *list, object_array(OBJECT_LIST, &item, 1));
}
