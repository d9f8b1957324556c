/* methods.c: the methods of strings, dicts, lists and loops. */
#include <utf8proc.h>

#include "base/utf8.h"
#include "text/template/builtins.h"
#include "text/template/evaluate.h"
#include "text/template/str.h"

/* Strings. Where a method has a twin that works from the other end, the variant is its side. */

static int64_t limit_of(struct jinja *jinja, struct object argument)
{
    return argument.kind == OBJECT_ABSENT ? -1 : object_need_integer(jinja, argument);
}

static bool has_affix(struct jinja *jinja, struct object string, struct object affix, int side)
{
    if (str_need(jinja, affix).length > string.length)
        return false;

    jinja_spend_bytes(jinja, affix.length);
    size_t begin = side == STR_LEFT ? 0 : string.length - affix.length;
    return memcmp(string.bytes + begin, affix.bytes, affix.length) == 0;
}

static struct object method_has_affix(struct jinja *jinja, const struct jinja_call *call)
{
    struct object affixes =
        call->at[0].kind == OBJECT_TUPLE ? call->at[0] : object_array(OBJECT_TUPLE, call->at, 1);
    for (size_t i = 0; i < affixes.count; i++) {
        jinja_spend(jinja, 1);
        if (has_affix(jinja, call->self, affixes.items[i], call->variant))
            return object_bool(true);
    }
    return object_bool(false);
}

static struct object method_remove_affix(struct jinja *jinja, const struct jinja_call *call)
{
    struct object string = call->self;
    size_t length = has_affix(jinja, string, call->at[0], call->variant) ? call->at[0].length : 0;
    return call->variant == STR_LEFT ? str_part(jinja, string, length, string.length)
                                     : str_part(jinja, string, 0, string.length - length);
}

static struct object method_strip(struct jinja *jinja, const struct jinja_call *call)
{
    return str_strip(jinja, call->self, call->at[0], (enum str_sides)call->variant);
}

static struct object method_recase(struct jinja *jinja, const struct jinja_call *call)
{
    return str_recase(jinja, call->self, (enum str_casing)call->variant);
}

static struct object method_replace(struct jinja *jinja, const struct jinja_call *call)
{
    return str_replace(jinja, call->self, str_need(jinja, call->at[0]),
                       str_need(jinja, call->at[1]), limit_of(jinja, call->at[2]));
}

static struct object method_join(struct jinja *jinja, const struct jinja_call *call)
{
    return str_join_all(jinja, object_items(jinja, call->at[0]), call->self);
}

static struct object method_format(struct jinja *jinja, const struct jinja_call *call)
{
    struct object named = dict_make(jinja, call->rest.named, call->rest.named_count);
    return str_format_braces(jinja, call->self, call->rest.positional, named.dict);
}

static size_t find_from(struct jinja *jinja, struct object string, struct object wanted, int side)
{
    struct text text = object_text(str_need(jinja, wanted));
    return side == STR_LEFT ? str_find(jinja, string, 0, text)
                            : str_find_last(jinja, string, string.length, text);
}

static struct object method_find(struct jinja *jinja, const struct jinja_call *call)
{
    struct object string = call->self;
    struct object start = call->at[1];
    if (object_is_given(start) && object_need_integer(jinja, start) > string.count)
        return object_integer(-1);

    size_t skipped =
        string.count - object_slice(jinja, string, start, object_none(), object_none()).count;
    struct object part = object_slice(jinja, string, start, call->at[2], object_none());
    if (part.length == 0 && str_need(jinja, call->at[0]).length == 0 &&
        object_is_given(call->at[2]))
        jinja_refuse(jinja, "finding %s in an empty slice", "nothing");

    size_t found = find_from(jinja, part, call->at[0], call->variant);
    if (found == STR_NOWHERE)
        return object_integer(-1);
    return object_integer((int64_t)(skipped + str_part(jinja, part, 0, found).count));
}

static struct object method_index(struct jinja *jinja, const struct jinja_call *call)
{
    struct object index = method_find(jinja, call);
    if (index.integer < 0)
        jinja_fail(jinja, "index() did not find '%.*s'", QUOTED(object_text(call->at[0])));
    return index;
}

static struct object method_count(struct jinja *jinja, const struct jinja_call *call)
{
    struct text wanted = object_text(str_need(jinja, call->at[0]));
    if (wanted.length == 0)
        return object_integer((int64_t)call->self.count + 1);

    int64_t count = 0;
    for (size_t at = 0; (at = str_find(jinja, call->self, at, wanted)) != STR_NOWHERE; count++)
        at += wanted.length;
    return object_integer(count);
}

/* Splitting */

/* The bytes [begin, end) that part two pieces. */
struct str_gap {
    size_t begin, end;
};

static struct str_gap find_space(struct jinja *jinja, struct object string, int side)
{
    size_t at = side == STR_LEFT ? 0 : string.length;
    while (side == STR_LEFT ? at < string.length : at > 0) {
        jinja_spend(jinja, 1);
        size_t before = at;
        if (str_is_space((side == STR_LEFT ? utf8_next : utf8_previous)(string.bytes, &at)))
            return (struct str_gap){MIN(before, at), MAX(before, at)};
    }
    return (struct str_gap){STR_NOWHERE, STR_NOWHERE};
}

static struct str_gap find_separator(struct jinja *jinja, struct object string,
                                     struct object separator, int side)
{
    if (str_need(jinja, separator).length == 0)
        jinja_fail(jinja, "a separator must not be empty");

    size_t found = find_from(jinja, string, separator, side);
    return (struct str_gap){found, found == STR_NOWHERE ? found : found + separator.length};
}

static struct object method_split(struct jinja *jinja, const struct jinja_call *call)
{
    int side = call->variant;
    bool splits_at_spaces = !object_is_given(call->at[0]);
    struct object rest = call->self;
    struct object pieces = object_array(OBJECT_LIST, NULL, 0);
    for (int64_t limit = limit_of(jinja, call->at[1]);; limit -= limit > 0) {
        if (splits_at_spaces)
            rest = str_strip(jinja, rest, object_none(), (enum str_sides)side);
        struct str_gap gap = splits_at_spaces ? find_space(jinja, rest, side)
                                              : find_separator(jinja, rest, call->at[0], side);
        if (limit == 0 || gap.begin == STR_NOWHERE)
            break;

        struct object before = str_part(jinja, rest, 0, gap.begin);
        struct object after = str_part(jinja, rest, gap.end, rest.length);
        list_append(jinja, &pieces, side == STR_LEFT ? before : after);
        rest = side == STR_LEFT ? after : before;
    }

    if (rest.length > 0 || !splits_at_spaces)
        list_append(jinja, &pieces, rest);
    return object_slice(jinja, pieces, object_none(), object_none(),
                        object_integer(side == STR_LEFT ? 1 : -1));
}

static struct object method_partition(struct jinja *jinja, const struct jinja_call *call)
{
    struct object string = call->self;
    struct str_gap gap = find_separator(jinja, string, call->at[0], call->variant);
    if (gap.begin == STR_NOWHERE)
        gap.begin = gap.end = call->variant == STR_LEFT ? string.length : 0;

    struct object parts[] = {
        str_part(jinja, string, 0, gap.begin),
        str_part(jinja, string, gap.begin, gap.end),
        str_part(jinja, string, gap.end, string.length),
    };
    return object_tuple(jinja, parts, COUNT_OF(parts));
}

static struct object method_splitlines(struct jinja *jinja, const struct jinja_call *call)
{
    struct object lines = object_array(OBJECT_LIST, NULL, 0);
    for (size_t begin = 0, next = 0; begin < call->self.length; begin = next) {
        size_t end = str_line_end(jinja, call->self, &next);
        list_append(jinja, &lines,
                    str_part(jinja, call->self, begin, object_is_true(call->at[0]) ? next : end));
    }
    return lines;
}

/* Classes of characters */

enum {
    CLASS_SPACE,
    CLASS_LETTER,
    CLASS_DIGIT,
};

static bool is_in_class(struct jinja *jinja, int32_t character, int class)
{
    utf8proc_category_t category = utf8proc_category(character);
    if (class == CLASS_SPACE)
        return str_is_space(character);
    if (class == CLASS_LETTER)
        return UTF8PROC_CATEGORY_LU <= category && category <= UTF8PROC_CATEGORY_LO;
    if (category == UTF8PROC_CATEGORY_NO) /* some of these are digits, and utf8proc cannot tell */
        jinja_refuse(jinja, "isdigit() of U+%04X", (unsigned)character);
    return category == UTF8PROC_CATEGORY_ND;
}

static struct object method_is_in_class(struct jinja *jinja, const struct jinja_call *call)
{
    for (size_t at = 0; at < call->self.length;) {
        jinja_spend(jinja, 1);
        if (!is_in_class(jinja, utf8_next(call->self.bytes, &at), call->variant))
            return object_bool(false);
    }
    return object_bool(call->self.length > 0);
}

static const struct jinja_builtin string_methods[] = {
    {"split", method_split, {"sep", "maxsplit"}, .variant = STR_LEFT},
    {"rsplit", method_split, {"sep", "maxsplit"}, .variant = STR_RIGHT},
    {"strip", method_strip, {"chars"}, .variant = STR_BOTH},
    {"lstrip", method_strip, {"chars"}, .variant = STR_LEFT},
    {"rstrip", method_strip, {"chars"}, .variant = STR_RIGHT},
    {"startswith", method_has_affix, {"prefix"}, 1, .variant = STR_LEFT},
    {"endswith", method_has_affix, {"suffix"}, 1, .variant = STR_RIGHT},
    {"removeprefix", method_remove_affix, {"prefix"}, 1, .variant = STR_LEFT},
    {"removesuffix", method_remove_affix, {"suffix"}, 1, .variant = STR_RIGHT},
    {"replace", method_replace, {"old", "new", "count"}, .required_count = 2},
    {"find", method_find, {"sub", "start", "end"}, 1, .variant = STR_LEFT},
    {"rfind", method_find, {"sub", "start", "end"}, 1, .variant = STR_RIGHT},
    {"index", method_index, {"sub", "start", "end"}, 1, .variant = STR_LEFT},
    {"rindex", method_index, {"sub", "start", "end"}, 1, .variant = STR_RIGHT},
    {"count", method_count, {"sub"}, .required_count = 1},
    {"partition", method_partition, {"sep"}, 1, .variant = STR_LEFT},
    {"rpartition", method_partition, {"sep"}, 1, .variant = STR_RIGHT},
    {"splitlines", method_splitlines, .parameters = {"keepends"}},
    {"join", method_join, {"iterable"}, .required_count = 1},
    {"format", method_format, .takes_rest = true},
    {"lower", method_recase, .variant = CASING_LOWER},
    {"upper", method_recase, .variant = CASING_UPPER},
    {"capitalize", method_recase, .variant = CASING_CAPITALIZE},
    {"title", method_recase, .variant = CASING_TITLE},
    {"isspace", method_is_in_class, .variant = CLASS_SPACE},
    {"isalpha", method_is_in_class, .variant = CLASS_LETTER},
    {"isdigit", method_is_in_class, .variant = CLASS_DIGIT},
    {0},
};

/* Dicts, lists and loops */

static struct object method_get(struct jinja *jinja, const struct jinja_call *call)
{
    const struct object *value = dict_find(jinja, call->self.dict, call->at[0]);
    if (value)
        return *value;
    return call->at[1].kind == OBJECT_ABSENT ? object_none() : call->at[1];
}

static struct object method_items(struct jinja *jinja, const struct jinja_call *call)
{
    return object_array(OBJECT_VIEW, dict_pairs(jinja, call->self.dict).items, call->self.count);
}

/* The variant tells the values from the keys. */
static struct object method_view(struct jinja *jinja, const struct jinja_call *call)
{
    (void)jinja;
    const struct dict *dict = call->self.dict;
    return object_array(OBJECT_VIEW, call->variant ? dict->values : dict->keys, dict->count);
}

static const struct jinja_builtin dict_methods[] = {
    {"get", method_get, {"key", "default"}, .required_count = 1},
    {"items", .call = method_items},
    {"keys", method_view, .variant = false},
    {"values", method_view, .variant = true},
    {0},
};

static struct object method_count_items(struct jinja *jinja, const struct jinja_call *call)
{
    int64_t count = 0;
    for (size_t i = 0; i < call->self.count; i++)
        count += objects_equal(jinja, call->self.items[i], call->at[0]);
    return object_integer(count);
}

static struct object method_index_item(struct jinja *jinja, const struct jinja_call *call)
{
    for (size_t i = 0; i < call->self.count; i++)
        if (objects_equal(jinja, call->self.items[i], call->at[0]))
            return object_integer((int64_t)i);
    jinja_fail(jinja, "index() did not find the item");
}

static const struct jinja_builtin array_methods[] = {
    {"count", method_count_items, {"value"}, .required_count = 1},
    {"index", method_index_item, {"value"}, .required_count = 1},
    {0},
};

static struct object method_cycle(struct jinja *jinja, const struct jinja_call *call)
{
    struct object choices = call->rest.positional;
    if (choices.count == 0)
        jinja_fail(jinja, "cycle() needs something to cycle through");
    int64_t index = loop_attribute(jinja, call->self.loop, text_of("index0")).integer;
    return choices.items[index % choices.count];
}

static const struct jinja_builtin loop_methods[] = {
    {"cycle", method_cycle, .takes_rest = true},
    {0},
};

const struct jinja_builtin *jinja_find_method(struct jinja *jinja, struct object self,
                                              struct text name)
{
    static const struct jinja_builtin *const tables[] = {
        [OBJECT_STRING] = string_methods, [OBJECT_LIST] = array_methods,
        [OBJECT_TUPLE] = array_methods,   [OBJECT_DICT] = dict_methods,
        [OBJECT_LOOP] = loop_methods,
    };

    /* The methods of markup escape their arguments, and keep their results marked. */
    if (self.kind >= COUNT_OF(tables) || !tables[self.kind] || self.is_markup)
        return NULL;
    return jinja_find_builtin(jinja, tables[self.kind], name);
}
