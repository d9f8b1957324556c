/* tests.c: what can follow `is`. */
#include "text/template/builtins.h"

static struct object test_kind(struct jinja *jinja, const struct jinja_call *call)
{
    (void)jinja;
    return object_bool(object_is(call->self, (unsigned)call->variant));
}

static struct object test_boolean(struct jinja *jinja, const struct jinja_call *call)
{
    (void)jinja;
    return object_bool(call->self.kind == OBJECT_BOOL && call->self.integer == call->variant);
}

static struct object test_comparison(struct jinja *jinja, const struct jinja_call *call)
{
    return object_bool(
        objects_compare(jinja, (enum comparison)call->variant, call->self, call->at[0]));
}

static struct object test_remainder(struct jinja *jinja, const struct jinja_call *call)
{
    struct object divisor = call->at[0].kind == OBJECT_ABSENT ? object_integer(2) : call->at[0];
    struct object rest = objects_combine(jinja, ARITHMETIC_MODULO, call->self, divisor);
    return object_bool(objects_equal(jinja, rest, object_integer(call->variant)));
}

/* Whether other objects that are equal are also the same is up to Python's implementation. */
static struct object test_sameas(struct jinja *jinja, const struct jinja_call *call)
{
    struct object a = call->self;
    struct object b = call->at[0];
    if (a.kind != b.kind || !objects_equal(jinja, a, b))
        return object_bool(false);
    if (object_is(a, KIND(DICT) | KIND(NAMESPACE)))
        return object_bool(a.dict == b.dict);
    if (!object_is(a, KIND(NONE) | KIND(BOOL)))
        jinja_refuse(jinja, "'sameas' for %s", object_kind_name(a));
    return object_bool(true);
}

#define KIND_TEST(name, kinds)                   \
    {                                            \
        name, test_kind, .variant = (int)(kinds) \
    }
#define COMPARISON(name, comparison)                                 \
    {                                                                \
        name, test_comparison, {"other"}, 1, .variant = (comparison) \
    }

const struct jinja_builtin jinja_tests[] = {
    KIND_TEST("defined", ~KIND(UNDEFINED)),
    KIND_TEST("undefined", KIND(UNDEFINED)),
    KIND_TEST("none", KIND(NONE)),
    KIND_TEST("boolean", KIND(BOOL)),
    KIND_TEST("integer", KIND(INTEGER) | KIND(HUGE)),
    KIND_TEST("float", KIND(FLOAT)),
    KIND_TEST("number", NUMBER_KINDS | KIND(HUGE)),
    KIND_TEST("string", KIND(STRING)),
    KIND_TEST("mapping", KIND(DICT)),
    KIND_TEST("sequence", SIZED_KINDS & ~KIND(VIEW)),
    KIND_TEST("iterable", SIZED_KINDS | KIND(GENERATOR) | KIND(LOOP)),
    KIND_TEST("callable",
              KIND(MACRO) | KIND(FUNCTION) | KIND(METHOD) | KIND(LOOP) | KIND(UNDEFINED)),
    {"true", test_boolean, .variant = true},
    {"false", test_boolean, .variant = false},
    {"even", test_remainder, .variant = 0},
    {"odd", test_remainder, .variant = 1},
    {"divisibleby", test_remainder, {"num"}, .required_count = 1},
    {"sameas", test_sameas, {"other"}, .required_count = 1},
    {"in", test_comparison, {"seq"}, 1, .variant = COMPARE_IN},
    COMPARISON("==", COMPARE_EQUAL),
    COMPARISON("eq", COMPARE_EQUAL),
    COMPARISON("equalto", COMPARE_EQUAL),
    COMPARISON("!=", COMPARE_UNEQUAL),
    COMPARISON("ne", COMPARE_UNEQUAL),
    COMPARISON("<", COMPARE_LESS),
    COMPARISON("lt", COMPARE_LESS),
    COMPARISON("lessthan", COMPARE_LESS),
    COMPARISON("<=", COMPARE_LESS_OR_EQUAL),
    COMPARISON("le", COMPARE_LESS_OR_EQUAL),
    COMPARISON(">", COMPARE_GREATER),
    COMPARISON("gt", COMPARE_GREATER),
    COMPARISON("greaterthan", COMPARE_GREATER),
    COMPARISON(">=", COMPARE_GREATER_OR_EQUAL),
    COMPARISON("ge", COMPARE_GREATER_OR_EQUAL),
    {0},
};
