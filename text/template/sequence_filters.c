/* sequence_filters.c: the filters that go through the items of their value. */
#include <ctype.h>

#include "text/template/builtins.h"
#include "text/template/str.h"

/* Attributes */

static struct object key_of_part(struct object part)
{
    const size_t max_digits = 18;

    int64_t index = 0;
    for (size_t i = 0; i < part.length; i++) {
        if (!isdigit((unsigned char)part.bytes[i]) || i == max_digits)
            return part;
        index = 10 * index + (part.bytes[i] - '0');
    }
    return part.length > 0 ? object_integer(index) : part;
}

/* Follows a path such as "function.name" or "calls.0". With no path, it is the item itself. */
static struct object follow(struct jinja *jinja, struct object item, struct object path,
                            struct object fallback)
{
    for (size_t begin = 0, end = 0; object_is_given(path) && end != STR_NOWHERE; begin = end + 1) {
        struct object key = path;
        end = STR_NOWHERE;
        if (path.kind == OBJECT_STRING) {
            end = str_find(jinja, path, begin, text_of("."));
            key = key_of_part(str_part(jinja, path, begin, MIN(end, path.length)));
        }

        item = object_item(jinja, item, key);
        if (item.kind == OBJECT_UNDEFINED && object_is_given(fallback))
            item = fallback;
    }
    return item;
}

/* What each item of a list is ordered or told apart by. */
static struct object keys_of(struct jinja *jinja, struct object list, struct object path,
                             bool is_case_sensitive)
{
    struct object *keys = JINJA_NEW(jinja, struct object, list.count);
    for (size_t i = 0; i < list.count; i++) {
        keys[i] = follow(jinja, list.items[i], path, object_none());
        if (!is_case_sensitive && keys[i].kind == OBJECT_STRING)
            keys[i] = str_recase(jinja, keys[i], CASING_LOWER);
    }
    return object_array(OBJECT_LIST, keys, list.count);
}

/* Taking apart */

static struct object filter_length(struct jinja *jinja, const struct jinja_call *call)
{
    return object_integer((int64_t)object_length(jinja, call->self));
}

static struct object filter_list(struct jinja *jinja, const struct jinja_call *call)
{
    return object_items(jinja, call->self);
}

static struct object filter_items(struct jinja *jinja, const struct jinja_call *call)
{
    if (call->self.kind == OBJECT_UNDEFINED)
        return object_generator(jinja, object_items(jinja, call->self));
    if (call->self.kind != OBJECT_DICT)
        object_reject(jinja, call->self, "a dict");
    return object_generator(jinja, dict_pairs(jinja, call->self.dict));
}

/* The variant is the index. */
static struct object filter_end(struct jinja *jinja, const struct jinja_call *call)
{
    struct object sequence = call->self;
    if (sequence.is_markup || (sequence.kind == OBJECT_GENERATOR && call->variant < 0))
        object_reject(jinja, sequence, "a list");
    if (!object_is(sequence, SEQUENCE_KINDS))
        sequence = object_items(jinja, sequence);
    return object_item(jinja, sequence, object_integer(call->variant));
}

static struct object filter_reverse(struct jinja *jinja, const struct jinja_call *call)
{
    bool is_string = call->self.kind == OBJECT_STRING;
    struct object reversed =
        object_slice(jinja, is_string ? call->self : object_items(jinja, call->self), object_none(),
                     object_none(), object_integer(-1));
    return is_string || call->self.kind == OBJECT_GENERATOR ? reversed
                                                            : object_generator(jinja, reversed);
}

/* Summing up */

static struct object filter_join(struct jinja *jinja, const struct jinja_call *call)
{
    struct object values = keys_of(jinja, object_items(jinja, call->self), call->at[1], true);
    struct object joined = str_own("");
    for (size_t i = 0; i < values.count; i++) {
        if (i > 0 && call->at[0].kind != OBJECT_ABSENT)
            str_append(jinja, &joined, object_str(jinja, call->at[0]));
        str_append(jinja, &joined, object_str(jinja, values.items[i]));
    }
    return joined;
}

static struct object filter_sum(struct jinja *jinja, const struct jinja_call *call)
{
    struct object values = keys_of(jinja, object_items(jinja, call->self), call->at[0], true);
    struct object sum = call->at[1].kind == OBJECT_ABSENT ? object_integer(0) : call->at[1];
    for (size_t i = 0; i < values.count; i++)
        sum = objects_combine(jinja, ARITHMETIC_ADD, sum, values.items[i]);
    return sum;
}

/* The variant is the comparison by which a later item wins. */
static struct object filter_extreme(struct jinja *jinja, const struct jinja_call *call)
{
    struct object list = object_items(jinja, call->self);
    struct object keys = keys_of(jinja, list, call->at[1], object_is_true(call->at[0]));
    size_t best = 0;
    for (size_t i = 1; i < keys.count; i++)
        if (objects_compare(jinja, (enum comparison)call->variant, keys.items[i], keys.items[best]))
            best = i;
    return object_item(jinja, list, object_integer((int64_t)best));
}

/* Ordering */

/* Equal objects need no order, as when no item has the attribute that they are sorted by. */
static int ascending(struct jinja *jinja, struct object a, struct object b)
{
    return objects_equal(jinja, a, b) ? 0 : objects_order(jinja, a, b);
}

static int descending(struct jinja *jinja, struct object a, struct object b)
{
    return ascending(jinja, b, a);
}

static struct object sorted(struct jinja *jinja, struct object list, struct object path,
                            struct object is_case_sensitive, struct object is_reversed)
{
    struct object keys = keys_of(jinja, list, path, object_is_true(is_case_sensitive));
    uint32_t *order =
        objects_sort(jinja, keys, object_is_true(is_reversed) ? descending : ascending);
    struct object *items = JINJA_NEW(jinja, struct object, list.count);
    for (size_t i = 0; i < list.count; i++)
        items[i] = list.items[order[i]];
    return object_array(OBJECT_LIST, items, list.count);
}

static struct object filter_sort(struct jinja *jinja, const struct jinja_call *call)
{
    struct object path = call->at[2];
    if (path.kind == OBJECT_STRING && str_find(jinja, path, 0, text_of(",")) != STR_NOWHERE)
        jinja_refuse(jinja, "sorting by '%.*s'", QUOTED(object_text(path)));
    return sorted(jinja, object_items(jinja, call->self), path, call->at[1], call->at[0]);
}

static struct object filter_dictsort(struct jinja *jinja, const struct jinja_call *call)
{
    if (call->self.kind != OBJECT_DICT)
        object_reject(jinja, call->self, "a dict");

    struct object by = call->at[1].kind == OBJECT_ABSENT ? str_own("key") : call->at[1];
    if (!is_among_words(object_text(str_need(jinja, by)), "key value"))
        jinja_fail(jinja, "dictsort sorts by 'key' or by 'value'");
    struct object path = object_integer(text_equals(object_text(by), "value"));
    return sorted(jinja, dict_pairs(jinja, call->self.dict), path, call->at[0], call->at[2]);
}

static struct object filter_unique(struct jinja *jinja, const struct jinja_call *call)
{
    struct object list = object_items(jinja, call->self);
    struct object keys = keys_of(jinja, list, call->at[1], object_is_true(call->at[0]));

    /* Backwards, so that the dict is left with each key's first index. */
    struct object *pairs = JINJA_NEW(jinja, struct object, 2 * (size_t)list.count);
    for (size_t i = 0, index = list.count; index-- > 0; i += 2) {
        pairs[i] = keys.items[index];
        pairs[i + 1] = object_integer((int64_t)index);
    }
    const struct dict *firsts = dict_make(jinja, pairs, list.count).dict;

    struct object unique = object_array(OBJECT_LIST, NULL, 0);
    for (size_t i = 0; i < list.count; i++)
        if (dict_find(jinja, firsts, keys.items[i])->integer == (int64_t)i)
            list_append(jinja, &unique, list.items[i]);
    return object_generator(jinja, unique);
}

/* Filters that call a test or another filter. They take whatever is false for an empty list. */

static struct object items_if_true(struct jinja *jinja, struct object iterable)
{
    return object_is_true(iterable) ? object_items(jinja, iterable)
                                    : object_array(OBJECT_LIST, NULL, 0);
}

static struct object apply(struct jinja *jinja, bool is_test, struct object name,
                           struct object item, struct jinja_arguments arguments)
{
    struct text text = object_text(str_need(jinja, name));
    const struct jinja_builtin *builtin =
        is_test ? jinja_find_builtin(jinja, jinja_tests, text) : jinja_find_filter(jinja, text);
    if (!builtin)
        jinja_refuse(jinja, "the %s '%.*s'", is_test ? "test" : "filter", QUOTED(text));

    jinja_descend(jinja);
    struct object result = jinja_call_builtin(jinja, builtin, item, arguments);
    jinja_ascend(jinja);
    return result;
}

static struct object choose(struct jinja *jinja, const struct jinja_call *call, struct object path,
                            struct object test)
{
    struct object list = items_if_true(jinja, call->self);
    struct object chosen = object_array(OBJECT_LIST, NULL, 0);
    for (size_t i = 0; i < list.count; i++) {
        jinja_spend(jinja, 1);
        struct object value = follow(jinja, list.items[i], path, object_none());
        if (test.kind != OBJECT_ABSENT)
            value = apply(jinja, true, test, value, call->rest);
        if (object_is_true(value) == call->variant)
            list_append(jinja, &chosen, list.items[i]);
    }
    return object_generator(jinja, chosen);
}

/* For these two, the variant is the outcome that keeps an item. */
static struct object filter_select(struct jinja *jinja, const struct jinja_call *call)
{
    return choose(jinja, call, object_none(), call->at[0]);
}

static struct object filter_selectattr(struct jinja *jinja, const struct jinja_call *call)
{
    return choose(jinja, call, call->at[0], call->at[1]);
}

static struct object map_attribute(struct jinja *jinja, const struct jinja_call *call)
{
    return follow(jinja, call->self, call->at[0], call->at[1]);
}

static struct object filter_map(struct jinja *jinja, const struct jinja_call *call)
{
    static const struct jinja_builtin by_attribute = {
        "map", map_attribute, {"attribute", "default"}, .required_count = 1};

    struct object list = items_if_true(jinja, call->self);
    struct object *items = JINJA_NEW(jinja, struct object, list.count);
    for (size_t i = 0; i < list.count; i++)
        items[i] = call->at[0].kind == OBJECT_ABSENT
                       ? jinja_call_builtin(jinja, &by_attribute, list.items[i], call->rest)
                       : apply(jinja, false, call->at[0], list.items[i], call->rest);
    return object_generator(jinja, object_array(OBJECT_LIST, items, list.count));
}

const struct jinja_builtin jinja_sequence_filters[] = {
    {"count", .call = filter_length},
    {"dictsort", filter_dictsort, .parameters = {"case_sensitive", "by", "reverse"}},
    {"first", filter_end, .variant = 0},
    {"items", .call = filter_items},
    {"join", filter_join, .parameters = {"d", "attribute"}},
    {"last", filter_end, .variant = -1},
    {"length", .call = filter_length},
    {"list", .call = filter_list},
    {"map", filter_map, {"filter"}, .takes_rest = true},
    {"max", filter_extreme, {"case_sensitive", "attribute"}, .variant = COMPARE_GREATER},
    {"min", filter_extreme, {"case_sensitive", "attribute"}, .variant = COMPARE_LESS},
    {"reject", filter_select, {"test"}, .variant = false, .takes_rest = true},
    {"rejectattr", filter_selectattr, {"attribute", "test"}, 1, false, .takes_rest = true},
    {"reverse", .call = filter_reverse},
    {"select", filter_select, {"test"}, .variant = true, .takes_rest = true},
    {"selectattr", filter_selectattr, {"attribute", "test"}, 1, true, .takes_rest = true},
    {"sort", filter_sort, .parameters = {"reverse", "case_sensitive", "attribute"}},
    {"sum", filter_sum, .parameters = {"attribute", "start"}},
    {"unique", filter_unique, .parameters = {"case_sensitive", "attribute"}},
    {0},
};
