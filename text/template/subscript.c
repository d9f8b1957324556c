/* subscript.c: `a.b`, `a[b]` and `a[b:c:d]`.
 *
 * The first looks for a Python attribute and then for an item, and the second the other way round.
 * So `schema.items` is a method even if the dict has that key, and `schema['items']` is one if it
 * does not. Templates depend on both, so all attributes are listed here, even those we cannot call.
 */
#include "base/utf8.h"
#include "text/template/evaluate.h"
#include "text/template/str.h"

static const struct {
    unsigned kinds;
    const char *methods;
    const char *mutators; /* the sandbox makes these undefined */
    const char *refused;
} attributes[] = {
    {KIND(DICT), "copy fromkeys get items keys values", "clear pop popitem setdefault update", ""},
    {KIND(STRING),
     "capitalize casefold center count encode endswith expandtabs find format format_map index "
     "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace "
     "istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix "
     "replace rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip "
     "swapcase title translate upper zfill",
     "", ""},
    {KIND(LIST), "copy count index", "append clear extend insert pop remove reverse sort", ""},
    {KIND(TUPLE) | KIND(RANGE), "count index", "", "start step stop"},
    {NUMBER_KINDS | KIND(HUGE), "", "",
     "as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag "
     "is_integer numerator real to_bytes"},
    {KIND(LOOP), "changed cycle", "", ""},
    {KIND(NONE) | KIND(NAMESPACE), "", "", ""},
    {KIND(METHOD) | KIND(VIEW) | KIND(GENERATOR), "", "", "close isdisjoint mapping send throw"},
};

static struct object or_undefined(const struct object *found, struct object key)
{
    if (found && found->kind != OBJECT_ABSENT)
        return *found;
    return object_undefined(key.kind == OBJECT_STRING ? object_text(key) : text_of(""));
}

/* Absent if there is none. */
static struct object find_attribute(struct jinja *jinja, struct object object, struct object name)
{
    if (object.kind == OBJECT_NAMESPACE)
        return or_undefined(dict_find(jinja, object.dict, name), name);

    size_t row = 0;
    while (row < COUNT_OF(attributes) && !object_is(object, attributes[row].kinds))
        row++;
    if (row == COUNT_OF(attributes))
        object_reject(jinja, object, "something with attributes or items");

    struct text text = object_text(name);
    jinja_spend(jinja, object.kind == OBJECT_STRING ? 32 : 8);
    if (is_among_words(text, attributes[row].methods))
        return (struct object){.kind = OBJECT_METHOD};
    if (is_among_words(text, attributes[row].mutators))
        return object_undefined(text);
    if (is_among_words(text, attributes[row].refused))
        jinja_refuse(jinja, "the attribute '%.*s' of %s", QUOTED(text), object_kind_name(object));
    if (object.kind == OBJECT_LOOP)
        return loop_attribute(jinja, object.loop, text);
    return (struct object){0};
}

struct object object_attribute(struct jinja *jinja, struct object object, struct object name)
{
    struct object found = find_attribute(jinja, object, name);
    if (found.kind == OBJECT_ABSENT && object.kind == OBJECT_DICT)
        return or_undefined(dict_find(jinja, object.dict, name), name);
    return or_undefined(&found, name);
}

static struct object element_at(struct jinja *jinja, struct object sequence, size_t index)
{
    if (sequence.kind != OBJECT_STRING)
        return object_at(sequence, index);

    size_t begin = str_offset(jinja, sequence, index);
    return str_part(jinja, sequence, begin, begin + utf8_width(sequence.bytes[begin]));
}

struct object object_item(struct jinja *jinja, struct object object, struct object key)
{
    if (object.kind == OBJECT_UNDEFINED)
        object_reject(jinja, object, "something with attributes or items");

    if (object.kind == OBJECT_DICT && object_is(key, KEY_KINDS)) {
        const struct object *value = dict_find(jinja, object.dict, key);
        if (value)
            return *value;
    }
    if (object_is(object, SEQUENCE_KINDS) && object_is(key, WHOLE_KINDS)) {
        int64_t index = key.integer < 0 ? key.integer + object.count : key.integer;
        if (0 <= index && index < object.count)
            return element_at(jinja, object, (size_t)index);
    }

    struct object found = {0};
    if (key.kind == OBJECT_STRING)
        found = find_attribute(jinja, object, key);
    return or_undefined(&found, key);
}

/* Slices */

static int64_t clamp_bound(struct jinja *jinja, struct object bound, int64_t count, int64_t step,
                           int64_t usual)
{
    if (!object_is_given(bound))
        return usual;

    int64_t index = object_need_integer(jinja, bound);
    index += index < 0 ? count : 0;
    return step > 0 ? MIN(MAX(index, 0), count) : MIN(MAX(index, -1), count - 1);
}

static struct object take_run(struct jinja *jinja, struct object sequence, size_t begin, size_t end)
{
    if (sequence.kind == OBJECT_STRING)
        return str_part(jinja, sequence, str_offset(jinja, sequence, begin),
                        str_offset(jinja, sequence, end));

    if (begin > 0)
        sequence.items += begin;
    sequence.count = (uint32_t)(end - begin);
    return sequence;
}

static struct object take_range(struct jinja *jinja, struct object sequence, struct object range)
{
    struct object all = object_items(jinja, sequence);
    struct object *items = JINJA_NEW(jinja, struct object, range.count);
    for (size_t i = 0; i < range.count; i++)
        items[i] = all.items[object_at(range, i).integer];
    if (sequence.kind != OBJECT_STRING)
        return object_array(sequence.kind, items, range.count);

    struct object string =
        str_join_all(jinja, object_array(OBJECT_LIST, items, range.count), str_own(""));
    string.is_markup = sequence.is_markup;
    return string;
}

struct object object_slice(struct jinja *jinja, struct object sequence, struct object start,
                           struct object stop, struct object step)
{
    if (!object_is(sequence, SEQUENCE_KINDS))
        object_reject(jinja, sequence, "a string or a list to slice");

    int64_t count = sequence.count;
    int64_t stride = object_is_given(step) ? object_need_integer(jinja, step) : 1;
    int64_t begin = clamp_bound(jinja, start, count, stride, stride > 0 ? 0 : count - 1);
    int64_t end = clamp_bound(jinja, stop, count, stride, stride > 0 ? count : -1);
    struct object range = object_range(jinja, begin, end, stride);

    if (sequence.kind == OBJECT_RANGE)
        return object_range(jinja, sequence.integer + begin * sequence.step,
                            sequence.integer + end * sequence.step, stride * sequence.step);
    if (stride == 1)
        return take_run(jinja, sequence, (size_t)begin, (size_t)begin + range.count);
    return take_range(jinja, sequence, range);
}
