/* expressions.c: reads expressions, from the operators that bind most tightly to the loosest. */
#include "text/template/builtins.h"
#include "text/template/parser.h"
#include "text/template/str.h"

static struct syntax *make_pair(struct jinja_parser *parser, enum syntax_kind kind,
                                struct syntax *left, syntax_parse_fn *parse_right)
{
    struct syntax *node = syntax_wrap(parser, kind, left);
    syntax_add(parser, node, parse_right(parser));
    return node;
}

struct syntax *parse_items(struct jinja_parser *parser, syntax_parse_fn *parse_item)
{
    struct syntax *first = parse_item(parser);
    if (!parser_sees(parser, ","))
        return first;

    struct syntax *tuple = syntax_wrap(parser, SYNTAX_TUPLE, first);
    while (parser_takes(parser, ",") && !parser_sees(parser, "}} %} )"))
        syntax_add(parser, tuple, parse_item(parser));
    return tuple;
}

/* Whether another item follows within brackets. Takes the comma, or the closing bracket. */
static bool has_more(struct jinja_parser *parser, bool is_first, const char *closing)
{
    if (!is_first && !parser_sees(parser, closing))
        parser_expect(parser, ",");
    return !parser_takes(parser, closing);
}

/* Primaries */

static struct syntax *make_constant(struct jinja_parser *parser, struct object value)
{
    struct syntax *node = syntax_create(parser, SYNTAX_CONSTANT);
    node->value = value;
    return node;
}

static bool sees_constant(const struct jinja_parser *parser, enum object_kind kind)
{
    return parser->next->kind == LEXEME_CONSTANT && parser->next->value.kind == kind;
}

static struct syntax *parse_constant(struct jinja_parser *parser)
{
    struct object value = parser->next++->value;
    while (value.kind == OBJECT_STRING && sees_constant(parser, OBJECT_STRING))
        str_append(parser->jinja, &value, parser->next++->value);

    value.store = NULL; /* threads share a constant, so nothing may be joined to it in place */
    return make_constant(parser, value);
}

static struct syntax *parse_collection(struct jinja_parser *parser, enum syntax_kind kind,
                                       const char *closing)
{
    struct syntax *node = syntax_create(parser, kind);
    while (has_more(parser, node->count == 0, closing)) {
        syntax_add(parser, node, parse_expression(parser));
        if (kind == SYNTAX_DICT) {
            parser_expect(parser, ":");
            syntax_add(parser, node, parse_expression(parser));
        }
    }
    return node;
}

static struct syntax *parse_primary(struct jinja_parser *parser)
{
    if (parser->next->kind == LEXEME_CONSTANT)
        return parse_constant(parser);
    if (parser_takes(parser, "true True"))
        return make_constant(parser, object_bool(true));
    if (parser_takes(parser, "false False"))
        return make_constant(parser, object_bool(false));
    if (parser_takes(parser, "none None"))
        return make_constant(parser, object_none());
    if (parser->next->kind == LEXEME_NAME)
        return parse_name(parser, SYNTAX_VARIABLE);
    if (parser_takes(parser, "["))
        return parse_collection(parser, SYNTAX_LIST, "]");
    if (parser_takes(parser, "{"))
        return parse_collection(parser, SYNTAX_DICT, "}");
    if (!parser_takes(parser, "("))
        parser_reject(parser, "an expression");

    struct syntax *node = parser_sees(parser, ")") ? syntax_create(parser, SYNTAX_TUPLE)
                                                   : parse_items(parser, parse_expression);
    parser_expect(parser, ")");
    return node;
}

/* Subscripts, calls, filters and tests */

static struct syntax *parse_attribute(struct jinja_parser *parser, struct syntax *object)
{
    if (sees_constant(parser, OBJECT_INTEGER))
        return make_pair(parser, SYNTAX_ITEM, object, parse_constant);

    struct syntax *node = parse_name(parser, SYNTAX_ATTRIBUTE);
    if (node->value.length > 2 && memcmp(node->value.bytes, "__", 2) == 0)
        jinja_refuse(parser->jinja, "the attribute '%.*s'", QUOTED(object_text(node->value)));
    syntax_add(parser, node, object);
    return node;
}

static struct syntax *parse_bound(struct jinja_parser *parser)
{
    return parser_sees(parser, ": ]") ? NULL : parse_expression(parser);
}

static struct syntax *parse_subscript(struct jinja_parser *parser, struct syntax *object)
{
    struct syntax *node = make_pair(parser, SYNTAX_ITEM, object, parse_bound);
    if (!node->children[1] || parser_sees(parser, ":")) {
        node->kind = SYNTAX_SLICE;
        parser_expect(parser, ":");
        syntax_add(parser, node, parse_bound(parser));
        syntax_add(parser, node, parser_takes(parser, ":") ? parse_bound(parser) : NULL);
    }
    parser_expect(parser, "]");
    return node;
}

static bool sees_keyword(const struct jinja_parser *parser)
{
    struct jinja_parser ahead = {.next = parser->next + 1};
    return parser_sees(parser, "**") ||
           (parser->next->kind == LEXEME_NAME && parser_sees(&ahead, "="));
}

static struct syntax *parse_keyword(struct jinja_parser *parser)
{
    if (parser_takes(parser, "**"))
        return syntax_wrap(parser, SYNTAX_KEYWORDS, parse_expression(parser));

    struct syntax *keyword = parse_name(parser, SYNTAX_KEYWORD);
    parser_expect(parser, "=");
    syntax_add(parser, keyword, parse_expression(parser));
    return keyword;
}

/* Reads what follows a `(`, into a node that has one child so far. */
static struct syntax *parse_arguments(struct jinja_parser *parser, struct syntax *node)
{
    for (bool has_keyword = false; has_more(parser, node->count == 1, ")");) {
        if (parser_sees(parser, "*"))
            jinja_refuse(parser->jinja, "unpacking a list with %s", "*");
        has_keyword |= sees_keyword(parser);
        syntax_add(parser, node, has_keyword ? parse_keyword(parser) : parse_expression(parser));
    }
    return node;
}

static struct syntax *parse_postfix(struct jinja_parser *parser)
{
    for (struct syntax *node = parse_primary(parser);;) {
        if (parser_takes(parser, "."))
            node = parse_attribute(parser, node);
        else if (parser_takes(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_takes(parser, "("))
            node = parse_arguments(parser, syntax_wrap(parser, SYNTAX_CALL, node));
        else
            return node;
    }
}

static struct syntax *parse_signed(struct jinja_parser *parser)
{
    int sign = parser_sees(parser, "-") ? -1 : 1;
    if (!parser_takes(parser, "- +"))
        return parse_postfix(parser);

    struct syntax *node = syntax_wrap(parser, SYNTAX_SIGN, parse_nested(parser, parse_signed));
    node->variant = sign;
    return node;
}

struct syntax *parse_filter(struct jinja_parser *parser, struct syntax *value)
{
    struct syntax *node = parse_name(parser, SYNTAX_FILTER);
    node->builtin = jinja_find_filter(parser->jinja, object_text(node->value));
    syntax_add(parser, node, value);
    return parser_takes(parser, "(") ? parse_arguments(parser, node) : node;
}

static struct syntax *parse_test(struct jinja_parser *parser, struct syntax *value)
{
    bool is_negated = parser_takes(parser, "not");
    struct syntax *node = parse_name(parser, SYNTAX_TEST);
    node->builtin = jinja_find_builtin(parser->jinja, jinja_tests, object_text(node->value));
    syntax_add(parser, node, value);

    /* One argument needs no parentheses. */
    if (parser_takes(parser, "("))
        parse_arguments(parser, node);
    else if (parser->next->kind == LEXEME_CONSTANT || parser_sees(parser, "[ {") ||
             (parser->next->kind == LEXEME_NAME && !parser_sees(parser, "else or and")))
        syntax_add(parser, node, parse_postfix(parser));
    return is_negated ? syntax_wrap(parser, SYNTAX_NOT, node) : node;
}

static struct syntax *parse_filtered(struct jinja_parser *parser)
{
    for (struct syntax *node = parse_signed(parser);;) {
        if (parser_takes(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_takes(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

/* Operators */

/* Reads operators of at least this precedence. In Jinja, even ** groups from the left. */
static struct syntax *parse_arithmetic(struct jinja_parser *parser, int precedence)
{
    static const struct {
        const char *symbol;
        int precedence;
    } operators[] = {
        [ARITHMETIC_ADD] = {"+", 1},         [ARITHMETIC_SUBTRACT] = {"-", 1},
        [ARITHMETIC_CONCATENATE] = {"~", 2}, [ARITHMETIC_MULTIPLY] = {"*", 3},
        [ARITHMETIC_DIVIDE] = {"/", 3},      [ARITHMETIC_FLOOR_DIVIDE] = {"//", 3},
        [ARITHMETIC_MODULO] = {"%", 3},      [ARITHMETIC_POWER] = {"**", 4},
    };

    for (struct syntax *node = parse_filtered(parser);;) {
        size_t i = 0;
        while (i < COUNT_OF(operators) &&
               (operators[i].precedence < precedence || !parser_takes(parser, operators[i].symbol)))
            i++;
        if (i == COUNT_OF(operators))
            return node;

        node = syntax_wrap(parser, SYNTAX_ARITHMETIC, node);
        node->variant = (int)i;
        syntax_add(parser, node, parse_arithmetic(parser, operators[i].precedence + 1));
    }
}

/* NULL if no comparison follows. */
static struct syntax *parse_comparand(struct jinja_parser *parser)
{
    static const char *const words[] = {
        [COMPARE_EQUAL] = "==",  [COMPARE_UNEQUAL] = "!=",
        [COMPARE_LESS] = "<",    [COMPARE_LESS_OR_EQUAL] = "<=",
        [COMPARE_GREATER] = ">", [COMPARE_GREATER_OR_EQUAL] = ">=",
        [COMPARE_IN] = "in",     [COMPARE_NOT_IN] = "not",
    };

    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (!parser_takes(parser, words[i]))
            continue;
        if (i == COMPARE_NOT_IN)
            parser_expect(parser, "in");

        struct syntax *node = syntax_wrap(parser, SYNTAX_COMPARAND, parse_arithmetic(parser, 0));
        node->variant = (int)i;
        return node;
    }
    return NULL;
}

static struct syntax *parse_comparison(struct jinja_parser *parser)
{
    struct syntax *first = parse_arithmetic(parser, 0);
    struct syntax *comparand = parse_comparand(parser);
    if (!comparand)
        return first;

    struct syntax *node = syntax_wrap(parser, SYNTAX_COMPARE, first);
    for (; comparand; comparand = parse_comparand(parser))
        syntax_add(parser, node, comparand);
    return node;
}

static struct syntax *parse_negation(struct jinja_parser *parser)
{
    if (parser_takes(parser, "not"))
        return syntax_wrap(parser, SYNTAX_NOT, parse_nested(parser, parse_negation));
    return parse_comparison(parser);
}

static struct syntax *parse_conjunction(struct jinja_parser *parser)
{
    struct syntax *node = parse_negation(parser);
    while (parser_takes(parser, "and"))
        node = make_pair(parser, SYNTAX_AND, node, parse_negation);
    return node;
}

struct syntax *parse_disjunction(struct jinja_parser *parser)
{
    struct syntax *node = parse_conjunction(parser);
    while (parser_takes(parser, "or"))
        node = make_pair(parser, SYNTAX_OR, node, parse_conjunction);
    return node;
}

static struct syntax *parse_choice(struct jinja_parser *parser)
{
    struct syntax *node = parse_disjunction(parser);
    while (parser_takes(parser, "if")) {
        node = make_pair(parser, SYNTAX_CHOICE, node, parse_disjunction);
        syntax_add(parser, node, parser_takes(parser, "else") ? parse_expression(parser) : NULL);
    }
    return node;
}

struct syntax *parse_expression(struct jinja_parser *parser)
{
    return parse_nested(parser, parse_choice);
}
