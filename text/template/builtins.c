/* builtins.c: how a built-in is found and called, and the functions that every template has. */
#include "text/template/builtins.h"

#include <time.h>

#include "text/template/str.h"

/* The sandbox's limit. */
#define MAX_RANGE_COUNT 100000

const struct jinja_builtin *jinja_find_builtin(struct jinja *jinja,
                                               const struct jinja_builtin *table, struct text name)
{
    for (; table->name; table++) {
        jinja_spend(jinja, 1);
        if (text_equals(name, table->name))
            return table;
    }
    return NULL;
}

const struct jinja_builtin *jinja_find_filter(struct jinja *jinja, struct text name)
{
    const struct jinja_builtin *filter = jinja_find_builtin(jinja, jinja_scalar_filters, name);
    return filter ? filter : jinja_find_builtin(jinja, jinja_sequence_filters, name);
}

static void bind_named(struct jinja *jinja, const struct jinja_builtin *builtin,
                       const struct object pair[2], struct jinja_call *call)
{
    struct text name = object_text(pair[0]);
    for (size_t i = 0; i < JINJA_MAX_PARAMETERS && builtin->parameters[i]; i++)
        if (text_equals(name, builtin->parameters[i]) && call->at[i].kind == OBJECT_ABSENT) {
            call->at[i] = pair[1];
            return;
        }
    jinja_fail(jinja, "%s() got an unexpected argument '%.*s'", builtin->name, QUOTED(name));
}

struct object jinja_call_builtin(struct jinja *jinja, const struct jinja_builtin *builtin,
                                 struct object self, struct jinja_arguments arguments)
{
    struct jinja_call call = {self, .rest = arguments, .variant = builtin->variant};
    struct object *unbound = &call.rest.positional;
    jinja_spend(jinja, 4);
    for (size_t i = 0; i < JINJA_MAX_PARAMETERS && builtin->parameters[i] && unbound->count > 0;
         i++) {
        call.at[i] = *unbound->items++;
        unbound->count--;
    }

    if (!builtin->takes_rest && unbound->count > 0)
        jinja_refuse(jinja, "%s() with %u arguments", builtin->name, arguments.positional.count);
    for (size_t i = 0; !builtin->takes_rest && i < arguments.named_count; i++)
        bind_named(jinja, builtin, &arguments.named[2 * i], &call);
    for (size_t i = 0; i < builtin->required_count; i++)
        if (call.at[i].kind == OBJECT_ABSENT)
            jinja_fail(jinja, "%s() needs the argument '%s'", builtin->name,
                       builtin->parameters[i]);
    return builtin->call(jinja, &call);
}

/* The functions */

static struct object call_range(struct jinja *jinja, const struct jinja_call *call)
{
    bool has_start = call->at[1].kind != OBJECT_ABSENT;
    int64_t start = has_start ? object_need_integer(jinja, call->at[0]) : 0;
    int64_t stop = object_need_integer(jinja, call->at[has_start]);
    int64_t step = call->at[2].kind == OBJECT_ABSENT ? 1 : object_need_integer(jinja, call->at[2]);

    struct object range = object_range(jinja, start, stop, step);
    if (range.count > MAX_RANGE_COUNT)
        jinja_fail(jinja, "a range of %u numbers is over the limit of %d", range.count,
                   MAX_RANGE_COUNT);
    return range;
}

static struct object call_dict(struct jinja *jinja, const struct jinja_call *call)
{
    if (call->rest.positional.count > 0)
        jinja_fail(jinja, "dict() and namespace() take at most one argument without a name");

    struct object pairs = object_array(OBJECT_LIST, NULL, 0);
    if (call->at[0].kind == OBJECT_DICT)
        pairs = dict_pairs(jinja, call->at[0].dict);
    else if (call->at[0].kind == OBJECT_UNDEFINED)
        object_reject(jinja, call->at[0], "a dict");
    else if (call->at[0].kind != OBJECT_ABSENT)
        pairs = object_items(jinja, call->at[0]);

    struct object flat = object_array(OBJECT_LIST, NULL, 0);
    for (size_t i = 0; i < pairs.count; i++) {
        struct object pair = object_items(jinja, pairs.items[i]);
        if (pair.count != 2)
            jinja_fail(jinja, "expected a key and a value, but found %u items", pair.count);
        flat = list_join(jinja, flat, pair);
    }

    struct object named = object_array(OBJECT_LIST, call->rest.named, 2 * call->rest.named_count);
    flat = flat.count > 0 ? list_join(jinja, flat, named) : named;
    return dict_make(jinja, flat.items, flat.count / 2);
}

void jinja_check_attribute_name(struct jinja *jinja, struct object name)
{
    if (name.kind == OBJECT_STRING && name.length > 0 && name.bytes[0] == '_')
        jinja_fail(jinja, "a namespace cannot have '%.*s', which starts with an underscore",
                   QUOTED(object_text(name)));
}

static struct object call_namespace(struct jinja *jinja, const struct jinja_call *call)
{
    struct dict *dict = call_dict(jinja, call).dict;
    for (size_t i = 0; i < dict->count; i++)
        jinja_check_attribute_name(jinja, dict->keys[i]);
    return (struct object){OBJECT_NAMESPACE, .dict = dict};
}

static struct object call_raise_exception(struct jinja *jinja, const struct jinja_call *call)
{
    struct object message = object_str(jinja, call->at[0]);
    jinja_fail(jinja, "%.*s", (int)MIN(message.length, 800), message.bytes);
}

/* Python has its own meaning for a few conversions, such as %f and %Z, and leaves these to C. */
static void check_time_format(struct jinja *jinja, const char *format)
{
    for (const char *at = format; (at = strchr(at, '%')); at++) {
        at += at[1] == '-' ? 2 : 1;
        if (!*at || !strchr("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%", *at))
            jinja_refuse(jinja, "the time format '%.80s'", format);
    }
}

static struct object call_strftime_now(struct jinja *jinja, const struct jinja_call *call)
{
    const size_t max_growth = 16; /* %c is the longest for its length */

    struct object given = str_need(jinja, call->at[0]);
    char *format = memcpy(JINJA_NEW(jinja, char, given.length + 1), given.bytes, given.length);
    if (strlen(format) < given.length)
        jinja_refuse(jinja, "a time format with %s", "a NUL");
    check_time_format(jinja, format);

    struct tm now;
    localtime_r(&(time_t){time(NULL)}, &now);
    char *text = jinja_alloc(jinja, given.length + 1, max_growth);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t length = strftime(text, (given.length + 1) * max_growth, format, &now);
#pragma GCC diagnostic pop
    return str_make((struct text){text, length}, str_has_literal(given));
}

const struct jinja_builtin jinja_functions[] = {
    {"dict", call_dict, {"pairs"}, .takes_rest = true},
    {"namespace", call_namespace, {"pairs"}, .takes_rest = true},
    {"raise_exception", call_raise_exception, {"message"}, .required_count = 1},
    {"range", call_range, {"start", "stop", "step"}, .required_count = 1},
    {"strftime_now", call_strftime_now, {"format"}, .required_count = 1},
    {0},
};
