/* scopes.c: decides which variable each name means, by jinja2's rules.
 *
 * The template, a macro and each round of a loop are scopes; an `if` is not. A scope has its own
 * copy of each variable that it sets anywhere, which starts as the outer variable of that name. If
 * no outer scope mentions the name, it starts as the caller's input, unless the first that the
 * scope does with it is to set it for certain. */
#include "text/template/syntax.h"

struct scope_chain {
    struct jinja_scope *scope;
    const struct scope_chain *outer;
    bool is_macro;
};

struct scope_resolver {
    struct jinja *jinja;
    struct jinja_program program;
};

static size_t slot_in(struct jinja *jinja, const struct jinja_scope *scope, struct object name)
{
    for (size_t i = 0; i < scope->count; i++)
        if (objects_equal(jinja, scope->variables[i].name, name))
            return scope->variables[i].slot;
    return NO_SLOT;
}

static size_t find_slot(struct jinja *jinja, const struct scope_chain *chain, struct object name)
{
    for (; chain; chain = chain->outer) {
        size_t slot = slot_in(jinja, chain->scope, name);
        if (slot != NO_SLOT)
            return slot;
    }
    return NO_SLOT;
}

static size_t declare(struct scope_resolver *resolver, struct jinja_scope *scope,
                      struct object name, size_t outer_slot)
{
    size_t slot = resolver->program.slot_count++;
    scope->variables =
        jinja_grow(resolver->jinja, scope->variables, scope->count, sizeof *scope->variables);
    scope->variables[scope->count++] = (struct jinja_variable){name, slot, outer_slot};
    return slot;
}

static size_t input_slot(struct scope_resolver *resolver, struct object name)
{
    if (is_among_words(object_text(name), "cycler joiner lipsum self"))
        jinja_refuse(resolver->jinja, "'%.*s'", QUOTED(object_text(name)));

    size_t slot = slot_in(resolver->jinja, &resolver->program.inputs, name);
    return slot != NO_SLOT ? slot : declare(resolver, &resolver->program.inputs, name, NO_SLOT);
}

/* jinja2 gives these to a macro that reads them without having set them. */
static void refuse_implicit_parameter(struct jinja *jinja, const struct scope_chain *chain,
                                      struct object name)
{
    if (!is_among_words(object_text(name), "caller kwargs varargs"))
        return;

    for (; chain && slot_in(jinja, chain->scope, name) == NO_SLOT; chain = chain->outer)
        if (chain->is_macro)
            jinja_refuse(jinja, "'%.*s' in a macro", QUOTED(object_text(name)));
}

static void declare_name(struct scope_resolver *resolver, const struct scope_chain *chain,
                         const struct syntax *node, bool is_certain)
{
    struct jinja *jinja = resolver->jinja;
    if (slot_in(jinja, chain->scope, node->value) != NO_SLOT)
        return;

    size_t outer_slot = find_slot(jinja, chain->outer, node->value);
    if (node->kind == SYNTAX_VARIABLE) {
        refuse_implicit_parameter(jinja, chain, node->value);
        if (outer_slot == NO_SLOT)
            declare(resolver, chain->scope, node->value, input_slot(resolver, node->value));
    } else if (node->kind == SYNTAX_PARAMETER) {
        declare(resolver, chain->scope, node->value, NO_SLOT);
    } else {
        if (outer_slot == NO_SLOT && !is_certain)
            outer_slot = input_slot(resolver, node->value);
        declare(resolver, chain->scope, node->value, outer_slot);
    }
}

static bool is_name(const struct syntax *node)
{
    return node->kind == SYNTAX_VARIABLE || node->kind == SYNTAX_TARGET ||
           node->kind == SYNTAX_PARAMETER;
}

/* The first pass over a scope, which leaves out the scopes inside it. */
static void declare_names(struct scope_resolver *resolver, const struct scope_chain *chain,
                          const struct syntax *parent, bool is_certain)
{
    jinja_descend(resolver->jinja);
    for (size_t i = 0; i < parent->count; i++) {
        const struct syntax *node = parent->children[i];
        if (!node || node->kind == SYNTAX_SCOPE)
            continue;

        resolver->jinja->line = node->line;
        if (is_name(node))
            declare_name(resolver, chain, node, is_certain);
        declare_names(resolver, chain, node, is_certain && node->kind != SYNTAX_IF);
    }
    jinja_ascend(resolver->jinja);
}

static void resolve_scope(struct scope_resolver *resolver, const struct scope_chain *outer,
                          struct syntax *node, bool is_macro);

/* The second pass. */
static void bind_names(struct scope_resolver *resolver, const struct scope_chain *chain,
                       struct syntax *parent)
{
    jinja_descend(resolver->jinja);
    if (is_name(parent))
        parent->slot = find_slot(resolver->jinja, chain, parent->value);
    if (parent->kind == SYNTAX_MACRO)
        parent->is_nested = chain->outer != NULL;

    for (size_t i = 0; i < parent->count; i++) {
        struct syntax *node = parent->children[i];
        if (node && node->kind == SYNTAX_SCOPE)
            resolve_scope(resolver, chain, node, parent->kind == SYNTAX_MACRO);
        else if (node)
            bind_names(resolver, chain, node);
    }
    jinja_ascend(resolver->jinja);
}

static void resolve_scope(struct scope_resolver *resolver, const struct scope_chain *outer,
                          struct syntax *node, bool is_macro)
{
    struct scope_chain chain = {&node->scope, outer, is_macro};
    node->scope.first_slot = resolver->program.slot_count;
    declare_names(resolver, &chain, node, true);
    bind_names(resolver, &chain, node);
    node->scope.end_slot = resolver->program.slot_count;
}

struct jinja_program jinja_resolve(struct jinja *jinja, struct syntax *root)
{
    struct scope_resolver resolver = {jinja, {.root = root}};
    resolve_scope(&resolver, NULL, root, false);
    return resolver.program;
}
