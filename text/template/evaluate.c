/* evaluate.c: the values of expressions. */
#include "text/template/evaluate.h"

#include "text/template/str.h"

void jinja_push(struct jinja *jinja, struct object object)
{
    if (jinja->stack_count == jinja->stack_capacity) {
        jinja->stack_capacity *= 2;
        struct object *larger = jinja_alloc(jinja, jinja->stack_capacity, sizeof object);
        jinja->stack = memcpy(larger, jinja->stack, jinja->stack_count * sizeof object);
    }
    jinja->stack[jinja->stack_count++] = object;
}

/* Absent if the node has none there. Afterwards, an error is again about the node's own line. */
static struct object evaluate_child(struct jinja *jinja, const struct syntax *node, size_t index)
{
    const struct syntax *child = node->children[index];
    struct object value = child ? jinja_evaluate(jinja, child) : (struct object){0};
    jinja->line = node->line;
    return value;
}

static struct object evaluate_constant(struct jinja *jinja, const struct syntax *node)
{
    (void)jinja;
    return node->value;
}

static struct object read_variable(struct jinja *jinja, const struct syntax *node)
{
    struct object value = jinja->slots[node->slot];
    return value.kind == OBJECT_ABSENT ? object_undefined(object_text(node->value)) : value;
}

/* A scope has one set of slots, so a macro that could outlive its scope would read the wrong ones.
 */
static struct object evaluate_variable(struct jinja *jinja, const struct syntax *node)
{
    struct object value = read_variable(jinja, node);
    if (value.kind == OBJECT_MACRO && value.macro->is_nested)
        jinja_refuse(jinja, "using the inner macro '%.*s' as a value",
                     QUOTED(object_text(node->value)));
    return value;
}

static struct object evaluate_collection(struct jinja *jinja, const struct syntax *node)
{
    struct object *items = jinja_alloc(jinja, node->count, sizeof *items);
    for (size_t i = 0; i < node->count; i++)
        items[i] = evaluate_child(jinja, node, i);
    if (node->kind == SYNTAX_DICT)
        return dict_make(jinja, items, node->count / 2);
    return object_array(node->kind == SYNTAX_LIST ? OBJECT_LIST : OBJECT_TUPLE, items, node->count);
}

static struct object evaluate_attribute(struct jinja *jinja, const struct syntax *node)
{
    return object_attribute(jinja, evaluate_child(jinja, node, 0), node->value);
}

static struct object evaluate_item(struct jinja *jinja, const struct syntax *node)
{
    struct object object = evaluate_child(jinja, node, 0);
    return object_item(jinja, object, evaluate_child(jinja, node, 1));
}

static struct object evaluate_slice(struct jinja *jinja, const struct syntax *node)
{
    struct object parts[4];
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        parts[i] = evaluate_child(jinja, node, i);
    return object_slice(jinja, parts[0], parts[1], parts[2], parts[3]);
}

/* Calls */

/* Pushes names and values by turns. */
static void push_named(struct jinja *jinja, const struct syntax *argument)
{
    struct object value = evaluate_child(jinja, argument, 0);
    if (argument->kind == SYNTAX_KEYWORD) {
        jinja_push(jinja, argument->value);
        jinja_push(jinja, value);
        return;
    }

    if (value.kind != OBJECT_DICT)
        object_reject(jinja, value, "a dict after **");
    jinja_spend(jinja, value.count);
    for (size_t i = 0; i < value.count; i++) {
        jinja_push(jinja, str_need(jinja, value.dict->keys[i]));
        jinja_push(jinja, value.dict->values[i]);
    }
}

/* Evaluates the node's arguments, and calls a macro or else a built-in with them. */
static struct object call(struct jinja *jinja, const struct syntax *node, struct object callee,
                          struct object self)
{
    size_t base = jinja->stack_count;
    size_t count = 0;
    for (size_t i = 1; i < node->count; i++) {
        const struct syntax *argument = node->children[i];
        if (argument->kind == SYNTAX_KEYWORD || argument->kind == SYNTAX_KEYWORDS) {
            push_named(jinja, argument);
        } else {
            jinja_push(jinja, evaluate_child(jinja, node, i));
            count++;
        }
    }

    struct jinja_arguments arguments = {
        .positional = object_array(OBJECT_TUPLE, jinja->stack + base, count),
        .named = jinja->stack + base + count,
        .named_count = (jinja->stack_count - base - count) / 2,
    };
    struct object result = callee.kind == OBJECT_MACRO
                               ? jinja_call_macro(jinja, callee.macro, arguments)
                               : jinja_call_builtin(jinja, callee.function, self, arguments);
    jinja->stack_count = base;
    return result;
}

static struct object function_of(const struct jinja_builtin *builtin)
{
    return (struct object){OBJECT_FUNCTION, .function = builtin};
}

static struct object find_method(struct jinja *jinja, struct object self, struct object name)
{
    const struct jinja_builtin *method = jinja_find_method(jinja, self, object_text(name));
    if (method)
        return function_of(method);

    struct object attribute = object_attribute(jinja, self, name);
    if (attribute.kind == OBJECT_METHOD)
        jinja_refuse(jinja, "the method %.*s() of %s", QUOTED(object_text(name)),
                     object_kind_name(self));
    if (attribute.kind == OBJECT_UNDEFINED)
        jinja_fail(jinja, "%s has no method %.*s() that a template may call",
                   object_kind_name(self), QUOTED(object_text(name)));
    return attribute;
}

static struct object evaluate_call(struct jinja *jinja, const struct syntax *node)
{
    const struct syntax *named = node->children[0];
    struct object self = {0};
    struct object callee;
    if (named->kind == SYNTAX_ATTRIBUTE) {
        self = evaluate_child(jinja, named, 0);
        callee = find_method(jinja, self, named->value);
    } else if (named->kind == SYNTAX_VARIABLE) {
        callee = read_variable(jinja, named);
    } else {
        callee = evaluate_child(jinja, node, 0);
    }

    if (!object_is(callee, KIND(MACRO) | KIND(FUNCTION)))
        object_reject(jinja, callee, "a macro or a function");
    return call(jinja, node, callee, self);
}

static struct object evaluate_filter_or_test(struct jinja *jinja, const struct syntax *node)
{
    if (!node->builtin)
        jinja_refuse(jinja, "the %s '%.*s'", node->kind == SYNTAX_TEST ? "test" : "filter",
                     QUOTED(object_text(node->value)));
    return call(jinja, node, function_of(node->builtin), evaluate_child(jinja, node, 0));
}

/* Operators */

static struct object evaluate_not(struct jinja *jinja, const struct syntax *node)
{
    return object_bool(!object_is_true(evaluate_child(jinja, node, 0)));
}

static struct object evaluate_sign(struct jinja *jinja, const struct syntax *node)
{
    return object_signed(jinja, evaluate_child(jinja, node, 0), node->variant);
}

static struct object evaluate_arithmetic(struct jinja *jinja, const struct syntax *node)
{
    struct object left = evaluate_child(jinja, node, 0);
    struct object right = evaluate_child(jinja, node, 1);
    return objects_combine(jinja, (enum arithmetic)node->variant, left, right);
}

static struct object evaluate_logic(struct jinja *jinja, const struct syntax *node)
{
    struct object left = evaluate_child(jinja, node, 0);
    bool is_decided = object_is_true(left) == (node->kind == SYNTAX_OR);
    return is_decided ? left : evaluate_child(jinja, node, 1);
}

static struct object evaluate_compare(struct jinja *jinja, const struct syntax *node)
{
    struct object left = evaluate_child(jinja, node, 0);
    for (size_t i = 1; i < node->count; i++) {
        const struct syntax *comparand = node->children[i];
        struct object right = evaluate_child(jinja, comparand, 0);
        if (!objects_compare(jinja, (enum comparison)comparand->variant, left, right))
            return object_bool(false);
        left = right;
    }
    return object_bool(true);
}

static struct object evaluate_choice(struct jinja *jinja, const struct syntax *node)
{
    if (object_is_true(evaluate_child(jinja, node, 1)))
        return evaluate_child(jinja, node, 0);
    return node->children[2] ? evaluate_child(jinja, node, 2) : object_undefined(text_of(""));
}

static struct object evaluate_capture(struct jinja *jinja, const struct syntax *node)
{
    return jinja_capture(jinja, node->children[0]);
}

static struct object evaluate_scope(struct jinja *jinja, const struct syntax *node)
{
    jinja_enter_scope(jinja, node);
    return evaluate_child(jinja, node, 0);
}

struct object jinja_evaluate(struct jinja *jinja, const struct syntax *node)
{
    static struct object (*const evaluators[])(struct jinja *, const struct syntax *) = {
        [SYNTAX_CONSTANT] = evaluate_constant,   [SYNTAX_VARIABLE] = evaluate_variable,
        [SYNTAX_LIST] = evaluate_collection,     [SYNTAX_TUPLE] = evaluate_collection,
        [SYNTAX_DICT] = evaluate_collection,     [SYNTAX_ATTRIBUTE] = evaluate_attribute,
        [SYNTAX_ITEM] = evaluate_item,           [SYNTAX_SLICE] = evaluate_slice,
        [SYNTAX_CALL] = evaluate_call,           [SYNTAX_FILTER] = evaluate_filter_or_test,
        [SYNTAX_TEST] = evaluate_filter_or_test, [SYNTAX_NOT] = evaluate_not,
        [SYNTAX_SIGN] = evaluate_sign,           [SYNTAX_ARITHMETIC] = evaluate_arithmetic,
        [SYNTAX_AND] = evaluate_logic,           [SYNTAX_OR] = evaluate_logic,
        [SYNTAX_COMPARE] = evaluate_compare,     [SYNTAX_CHOICE] = evaluate_choice,
        [SYNTAX_CAPTURE] = evaluate_capture,     [SYNTAX_SCOPE] = evaluate_scope,
    };

    jinja->line = node->line;
    jinja_descend(jinja);
    struct object value = evaluators[node->kind](jinja, node);
    jinja_ascend(jinja);
    return value;
}
