/* syntax.h: a compiled template, which is a tree of statements and expressions. It never changes.
 */
#pragma once

#include "text/template/object.h"

/* Beside each kind are its children, in the order in which jinja2 looks for variables in them. One
 * in brackets may be NULL. */
enum syntax_kind {
    SYNTAX_CONSTANT,
    SYNTAX_VARIABLE,
    SYNTAX_LIST,       /* items */
    SYNTAX_TUPLE,      /* items, or targets */
    SYNTAX_DICT,       /* keys and values by turns */
    SYNTAX_ATTRIBUTE,  /* object */
    SYNTAX_ITEM,       /* object, key */
    SYNTAX_SLICE,      /* object, [start], [stop], [step] */
    SYNTAX_CALL,       /* callee, arguments */
    SYNTAX_FILTER,     /* value, arguments */
    SYNTAX_TEST,       /* value, arguments */
    SYNTAX_KEYWORD,    /* the value of an argument that has a name */
    SYNTAX_KEYWORDS,   /* a dict of such arguments, after ** */
    SYNTAX_NOT,        /* operand */
    SYNTAX_SIGN,       /* operand; the variant is 1 or -1 */
    SYNTAX_ARITHMETIC, /* left, right */
    SYNTAX_AND,        /* left, right */
    SYNTAX_OR,         /* left, right */
    SYNTAX_COMPARE,    /* first operand, a SYNTAX_COMPARAND for each other */
    SYNTAX_COMPARAND,  /* operand */
    SYNTAX_CHOICE,     /* value, condition, [other value] */
    SYNTAX_CAPTURE,    /* the block whose output is the value */

    /* What is assigned to: these, a tuple of them, or an attribute of a namespace. */
    SYNTAX_TARGET,
    SYNTAX_PARAMETER, /* is set as its scope begins */

    SYNTAX_SCOPE, /* as its parent says; alone, an expression or a block */

    SYNTAX_BLOCK,  /* statements */
    SYNTAX_OUTPUT, /* value */
    SYNTAX_IF,     /* conditions and blocks by turns, and perhaps a last block */
    SYNTAX_FOR,   /* iterable, scope (target, `loop`, block), [else], [scope (target, condition)] */
    SYNTAX_SET,   /* value, target */
    SYNTAX_WITH,  /* tuple of values, scope (tuple of parameters, block) */
    SYNTAX_MACRO, /* target, scope (tuple of parameters, tuple of [defaults], block) */
    SYNTAX_BREAK,
    SYNTAX_CONTINUE,
};

#define NO_SLOT SIZE_MAX

/* Each scope has slots of its own for the variables that it sets. */
struct jinja_variable {
    struct object name;
    size_t slot;
    size_t outer_slot; /* where it takes its first value from, or NO_SLOT */
};

struct jinja_scope {
    struct jinja_variable *variables;
    size_t count;
    size_t first_slot, end_slot; /* these span the scopes inside it too */
};

struct syntax {
    enum syntax_kind kind;
    uint32_t line;
    struct syntax **children;
    size_t count;
    struct object value; /* a constant; or a name, as a string */
    union {
        int variant;                         /* which sign, arithmetic or comparison */
        size_t slot;                         /* of a variable, a target or a parameter */
        const struct jinja_builtin *builtin; /* NULL for a filter or a test that we lack */
        bool is_nested;                      /* a macro that is not in the outermost scope */
        struct jinja_scope scope;
    };
};

struct jinja_program {
    struct syntax *root;       /* a scope */
    struct jinja_scope inputs; /* the variables that it may take from its caller */
    size_t slot_count;
};

/* parser.c */
struct syntax *jinja_parse(struct jinja *jinja, struct text source);

/* scopes.c: gives each variable its slot. */
struct jinja_program jinja_resolve(struct jinja *jinja, struct syntax *root);
