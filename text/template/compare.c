/* compare.c: equality, order, membership and sorting, as in Python. */
#include <math.h>

#include "text/template/str.h"

/* It holds every 64-bit integer exactly, which a double does not. */
static long double exactly(struct object number)
{
    return number.kind == OBJECT_FLOAT ? (long double)number.real : (long double)number.integer;
}

static noreturn void refuse_pair(struct jinja *jinja, struct object a, struct object b)
{
    jinja_fail(jinja, "cannot compare %s with %s", object_kind_name(a), object_kind_name(b));
}

/* How many leading items are equal. */
static size_t count_common(struct jinja *jinja, struct object a, struct object b)
{
    size_t count = 0;
    jinja_descend(jinja);
    while (count < MIN(a.count, b.count) &&
           objects_equal(jinja, object_at(a, count), object_at(b, count)))
        count++;
    jinja_ascend(jinja);
    return count;
}

static bool dicts_equal(struct jinja *jinja, const struct dict *a, const struct dict *b)
{
    bool is_equal = a->count == b->count;
    jinja_descend(jinja);
    for (size_t i = 0; is_equal && i < a->count; i++) {
        const struct object *other = dict_find(jinja, b, a->keys[i]);
        is_equal = other && objects_equal(jinja, a->values[i], *other);
    }
    jinja_ascend(jinja);
    return is_equal;
}

bool objects_equal(struct jinja *jinja, struct object a, struct object b)
{
    jinja_spend(jinja, 1);
    if (object_is(a, NUMBER_KINDS) && object_is(b, NUMBER_KINDS))
        return exactly(a) == exactly(b);
    if ((1U << a.kind | 1U << b.kind) == (KIND(HUGE) | KIND(FLOAT)))
        refuse_pair(jinja, a, b);
    if (a.kind != b.kind)
        return false;

    switch (a.kind) {
    case OBJECT_UNDEFINED:
    case OBJECT_NONE:
        return true;
    case OBJECT_STRING:
    case OBJECT_HUGE:
        jinja_spend(jinja, a.length == b.length ? a.length / JINJA_BYTES_PER_STEP : 0);
        return texts_equal(object_text(a), object_text(b));
    case OBJECT_LIST:
    case OBJECT_TUPLE:
    case OBJECT_RANGE:
        return a.count == b.count && count_common(jinja, a, b) == a.count;
    case OBJECT_DICT:
        return a.dict == b.dict || dicts_equal(jinja, a.dict, b.dict);
    case OBJECT_NAMESPACE:
        return a.dict == b.dict;
    default:
        refuse_pair(jinja, a, b);
    }
}

/* UTF-8 sorts as its code points do. */
static int order_strings(struct jinja *jinja, struct object a, struct object b)
{
    size_t length = MIN(a.length, b.length);
    jinja_spend_bytes(jinja, length);
    int order = memcmp(a.bytes, b.bytes, length);
    return order != 0 ? order : (a.length > b.length) - (a.length < b.length);
}

int objects_order(struct jinja *jinja, struct object a, struct object b)
{
    if (a.kind == OBJECT_STRING && b.kind == OBJECT_STRING)
        return order_strings(jinja, a, b);

    if (object_is(a, NUMBER_KINDS) && object_is(b, NUMBER_KINDS)) {
        jinja_spend(jinja, 1);
        if (isunordered(exactly(a), exactly(b)))
            jinja_refuse(jinja, "the order of %s", "NaN");
        return (exactly(a) > exactly(b)) - (exactly(a) < exactly(b));
    }

    if (a.kind != b.kind || !object_is(a, ARRAY_KINDS))
        refuse_pair(jinja, a, b);
    size_t common = count_common(jinja, a, b);
    if (common == MIN(a.count, b.count))
        return (a.count > b.count) - (a.count < b.count);

    jinja_descend(jinja);
    int order = objects_order(jinja, a.items[common], b.items[common]);
    jinja_ascend(jinja);
    return order;
}

static bool contains(struct jinja *jinja, struct object container, struct object item)
{
    if (container.kind == OBJECT_DICT)
        return dict_find(jinja, container.dict, item) != NULL;
    if (container.kind == OBJECT_STRING) {
        item.is_markup = false;
        return str_find(jinja, container, 0, object_text(str_need(jinja, item))) != STR_NOWHERE;
    }

    struct object list = object_items(jinja, container);
    for (size_t i = 0; i < list.count; i++)
        if (objects_equal(jinja, list.items[i], item))
            return true;
    return false;
}

bool objects_compare(struct jinja *jinja, enum comparison comparison, struct object a,
                     struct object b)
{
    switch (comparison) {
    case COMPARE_EQUAL:
        return objects_equal(jinja, a, b);
    case COMPARE_UNEQUAL:
        return !objects_equal(jinja, a, b);
    case COMPARE_LESS:
        return objects_order(jinja, a, b) < 0;
    case COMPARE_LESS_OR_EQUAL:
        return objects_order(jinja, a, b) <= 0;
    case COMPARE_GREATER:
        return objects_order(jinja, a, b) > 0;
    case COMPARE_GREATER_OR_EQUAL:
        return objects_order(jinja, a, b) >= 0;
    case COMPARE_IN:
        return contains(jinja, b, a);
    default:
        return !contains(jinja, b, a);
    }
}

/* A merge sort, because qsort() is not stable, and a failing comparison could not jump out of it.
 */
uint32_t *objects_sort(struct jinja *jinja, struct object list, object_order_fn *order)
{
    size_t count = list.count;
    uint32_t *from = jinja_alloc(jinja, 2 * count, sizeof *from);
    uint32_t *to = from + count;
    for (uint32_t i = 0; i < count; i++)
        from[i] = i;

    for (size_t width = 1; width < count; width *= 2) {
        for (size_t begin = 0; begin < count; begin += 2 * width) {
            size_t middle = MIN(begin + width, count);
            size_t end = MIN(middle + width, count);
            for (size_t i = begin, left = begin, right = middle; i < end; i++) {
                bool takes_left =
                    right == end || (left < middle && order(jinja, list.items[from[left]],
                                                            list.items[from[right]]) <= 0);
                to[i] = from[takes_left ? left++ : right++];
            }
        }
        uint32_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}
