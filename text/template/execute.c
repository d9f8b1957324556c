/* execute.c: runs statements: output, assignments, conditions, loops and macros. */
#include "text/template/evaluate.h"
#include "text/template/str.h"

#define FIRST_STACK_CAPACITY 64

/* How a statement ends. */
enum flow {
    FLOW_ON,
    FLOW_BREAK,
    FLOW_CONTINUE,
};

static enum flow execute(struct jinja *jinja, const struct syntax *node);

/* Variables */

void jinja_enter_scope(struct jinja *jinja, const struct syntax *scope)
{
    jinja_spend(jinja, 1 + scope->scope.count);
    for (size_t i = 0; i < scope->scope.count; i++) {
        const struct jinja_variable *variable = &scope->scope.variables[i];
        jinja->slots[variable->slot] = variable->outer_slot == NO_SLOT
                                           ? (struct object){0}
                                           : jinja->slots[variable->outer_slot];
    }
}

static void assign_attribute(struct jinja *jinja, const struct syntax *target, struct object value)
{
    struct object owner = jinja_evaluate(jinja, target->children[0]);
    if (owner.kind != OBJECT_NAMESPACE)
        object_reject(jinja, owner, "a namespace to assign to");
    jinja_check_attribute_name(jinja, target->value);
    dict_set(jinja, owner.dict, target->value, value);
}

static void assign(struct jinja *jinja, const struct syntax *target, struct object value)
{
    jinja_descend(jinja);
    if (target->kind == SYNTAX_ATTRIBUTE) {
        assign_attribute(jinja, target, value);
    } else if (target->kind == SYNTAX_TUPLE) {
        struct object list = object_items(jinja, value);
        if (list.count != target->count)
            jinja_fail(jinja, "expected %zu values to unpack, but found %u", target->count,
                       list.count);
        for (size_t i = 0; i < list.count; i++)
            assign(jinja, target->children[i], list.items[i]);
    } else {
        jinja->slots[target->slot] = value;
    }
    jinja_ascend(jinja);
}

/* Loops */

/* The condition of `for ... if` sees what earlier rounds have put into a namespace. So as in
 * jinja2, an item is tried only when a round or an attribute of the loop needs it. */
struct jinja_loop {
    struct object items; /* those that have passed so far */
    size_t index;

    const struct syntax *filter; /* or NULL, and then all have passed */
    struct object candidates;
    size_t tried_count;
    int macro_depth;
};

static bool loop_has(struct jinja *jinja, struct jinja_loop *loop, size_t index)
{
    while (loop->filter && index >= loop->items.count &&
           loop->tried_count < loop->candidates.count) {
        if (loop->macro_depth != jinja->macro_depth)
            jinja_refuse(jinja, "looking ahead in a filtered loop from %s", "another macro");

        struct object item = object_at(loop->candidates, loop->tried_count++);
        jinja_enter_scope(jinja, loop->filter);
        assign(jinja, loop->filter->children[0], item);
        if (object_is_true(jinja_evaluate(jinja, loop->filter->children[1])))
            list_append(jinja, &loop->items, item);
    }
    return index < loop->items.count;
}

struct object loop_attribute(struct jinja *jinja, struct jinja_loop *loop, struct text name)
{
    size_t index = loop->index;
    if (is_among_words(name, "index0 index"))
        return object_integer((int64_t)index + text_equals(name, "index"));
    if (text_equals(name, "first"))
        return object_bool(index == 0);
    if (text_equals(name, "last"))
        return object_bool(!loop_has(jinja, loop, index + 1));
    if (text_equals(name, "previtem") && index > 0)
        return object_at(loop->items, index - 1);
    if (text_equals(name, "nextitem") && loop_has(jinja, loop, index + 1))
        return object_at(loop->items, index + 1);
    if (is_among_words(name, "depth0 depth"))
        return object_integer(text_equals(name, "depth"));
    if (!is_among_words(name, "length revindex revindex0"))
        return (struct object){0};

    loop_has(jinja, loop, SIZE_MAX);
    int64_t count = loop->items.count;
    if (text_equals(name, "length"))
        return object_integer(count);
    return object_integer(count - (int64_t)index - text_equals(name, "revindex0"));
}

static struct jinja_loop *start_loop(struct jinja *jinja, const struct syntax *node)
{
    struct object items = jinja_evaluate(jinja, node->children[0]);
    if (items.kind != OBJECT_RANGE)
        items = object_items(jinja, items);

    struct jinja_loop *loop = JINJA_NEW(jinja, struct jinja_loop, 1);
    loop->filter = node->children[3];
    loop->candidates = items;
    loop->items = loop->filter ? object_array(OBJECT_LIST, NULL, 0) : items;
    loop->macro_depth = jinja->macro_depth;
    return loop;
}

static enum flow execute_for(struct jinja *jinja, const struct syntax *node)
{
    const struct syntax *body = node->children[1];
    const struct syntax *otherwise = node->children[2];
    struct jinja_loop *loop = start_loop(jinja, node);

    /* jinja2 runs the `else` unless some round reaches its end. */
    bool has_ended_round = false;
    enum flow flow = FLOW_ON;
    for (size_t i = 0; flow != FLOW_BREAK && loop_has(jinja, loop, i); i++) {
        jinja->line = node->line;
        loop->index = i;
        jinja_enter_scope(jinja, body);
        assign(jinja, body->children[0], object_at(loop->items, i));
        assign(jinja, body->children[1], (struct object){OBJECT_LOOP, .loop = loop});
        flow = execute(jinja, body->children[2]);
        has_ended_round |= flow == FLOW_ON;
    }
    return otherwise && !has_ended_round ? execute(jinja, otherwise) : FLOW_ON;
}

/* Macros */

struct object jinja_capture(struct jinja *jinja, const struct syntax *block)
{
    struct object *outer = jinja->output;
    struct object output = str_own("");
    jinja->output = &output;
    execute(jinja, block);
    jinja->output = outer;
    return output;
}

static void bind_named(struct jinja *jinja, const struct syntax *macro, const struct object pair[2])
{
    const struct syntax *parameters = macro->children[1]->children[0];
    for (size_t i = 0; i < parameters->count; i++) {
        struct object *slot = &jinja->slots[parameters->children[i]->slot];
        if (objects_equal(jinja, parameters->children[i]->value, pair[0]) &&
            slot->kind == OBJECT_ABSENT) {
            *slot = pair[1];
            return;
        }
    }
    jinja_fail(jinja, "%.*s() got an unexpected argument '%.*s'",
               QUOTED(object_text(macro->children[0]->value)), QUOTED(object_text(pair[0])));
}

static void bind_arguments(struct jinja *jinja, const struct syntax *macro,
                           struct jinja_arguments arguments)
{
    const struct syntax *parameters = macro->children[1]->children[0];
    const struct syntax *defaults = macro->children[1]->children[1];
    if (arguments.positional.count > parameters->count)
        jinja_fail(jinja, "%.*s() takes at most %zu arguments",
                   QUOTED(object_text(macro->children[0]->value)), parameters->count);

    for (size_t i = 0; i < arguments.positional.count; i++)
        assign(jinja, parameters->children[i], arguments.positional.items[i]);
    for (size_t i = 0; i < arguments.named_count; i++)
        bind_named(jinja, macro, &arguments.named[2 * i]);
    for (size_t i = 0; i < parameters->count; i++) {
        const struct syntax *parameter = parameters->children[i];
        jinja_spend(jinja, 1);
        if (defaults->children[i] && jinja->slots[parameter->slot].kind == OBJECT_ABSENT)
            assign(jinja, parameter, jinja_evaluate(jinja, defaults->children[i]));
    }
}

struct object jinja_call_macro(struct jinja *jinja, const struct syntax *macro,
                               struct jinja_arguments arguments)
{
    /* The macro may be running already, so its variables wait on the stack. */
    const struct syntax *body = macro->children[1];
    struct object *slots = jinja->slots + body->scope.first_slot;
    size_t slot_count = body->scope.end_slot - body->scope.first_slot;
    size_t base = jinja->stack_count;
    jinja_spend(jinja, slot_count);
    for (size_t i = 0; i < slot_count; i++)
        jinja_push(jinja, slots[i]);

    jinja->macro_depth++;
    jinja_enter_scope(jinja, body);
    bind_arguments(jinja, macro, arguments);
    struct object output = jinja_capture(jinja, body->children[2]);
    jinja->macro_depth--;

    memcpy(slots, jinja->stack + base, slot_count * sizeof *slots);
    jinja->stack_count = base;
    return output;
}

static enum flow execute_macro(struct jinja *jinja, const struct syntax *node)
{
    assign(jinja, node->children[0], (struct object){OBJECT_MACRO, .macro = node});
    return FLOW_ON;
}

/* The other statements */

static enum flow execute_block(struct jinja *jinja, const struct syntax *node)
{
    enum flow flow = FLOW_ON;
    for (size_t i = 0; i < node->count && flow == FLOW_ON; i++)
        flow = execute(jinja, node->children[i]);
    return flow;
}

static enum flow execute_scope(struct jinja *jinja, const struct syntax *node)
{
    jinja_enter_scope(jinja, node);
    return execute(jinja, node->children[0]);
}

static enum flow execute_output(struct jinja *jinja, const struct syntax *node)
{
    struct object string = object_str(jinja, jinja_evaluate(jinja, node->children[0]));
    str_append(jinja, jinja->output, string);
    return FLOW_ON;
}

static enum flow execute_if(struct jinja *jinja, const struct syntax *node)
{
    size_t i = 0;
    for (; i + 1 < node->count; i += 2)
        if (object_is_true(jinja_evaluate(jinja, node->children[i])))
            return execute(jinja, node->children[i + 1]);
    return i < node->count ? execute(jinja, node->children[i]) : FLOW_ON;
}

static enum flow execute_set(struct jinja *jinja, const struct syntax *node)
{
    assign(jinja, node->children[1], jinja_evaluate(jinja, node->children[0]));
    return FLOW_ON;
}

static enum flow execute_with(struct jinja *jinja, const struct syntax *node)
{
    const struct syntax *body = node->children[1];
    struct object values = jinja_evaluate(jinja, node->children[0]);
    jinja_enter_scope(jinja, body);
    assign(jinja, body->children[0], values);
    return execute(jinja, body->children[1]);
}

static enum flow execute_jump(struct jinja *jinja, const struct syntax *node)
{
    (void)jinja;
    return node->kind == SYNTAX_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
}

static enum flow execute(struct jinja *jinja, const struct syntax *node)
{
    static enum flow (*const executors[])(struct jinja *, const struct syntax *) = {
        [SYNTAX_SCOPE] = execute_scope,   [SYNTAX_BLOCK] = execute_block,
        [SYNTAX_OUTPUT] = execute_output, [SYNTAX_IF] = execute_if,
        [SYNTAX_FOR] = execute_for,       [SYNTAX_SET] = execute_set,
        [SYNTAX_WITH] = execute_with,     [SYNTAX_MACRO] = execute_macro,
        [SYNTAX_BREAK] = execute_jump,    [SYNTAX_CONTINUE] = execute_jump,
    };

    jinja->line = node->line;
    jinja_descend(jinja);
    enum flow flow = executors[node->kind](jinja, node);
    jinja_ascend(jinja);
    return flow;
}

struct object jinja_render(struct jinja *jinja, const struct jinja_program *program,
                           const struct dict *inputs)
{
    jinja->stack_capacity = FIRST_STACK_CAPACITY;
    jinja->stack = JINJA_NEW(jinja, struct object, jinja->stack_capacity);
    jinja->slots = JINJA_NEW(jinja, struct object, program->slot_count);
    for (size_t i = 0; i < program->inputs.count; i++) {
        const struct jinja_variable *variable = &program->inputs.variables[i];
        const struct object *input = dict_find(jinja, inputs, variable->name);
        const struct jinja_builtin *function =
            jinja_find_builtin(jinja, jinja_functions, object_text(variable->name));
        if (input)
            jinja->slots[variable->slot] = *input;
        else if (function)
            jinja->slots[variable->slot] = (struct object){OBJECT_FUNCTION, .function = function};
    }

    struct object output = jinja_capture(jinja, program->root);
    jinja->line = 0;
    return output;
}
