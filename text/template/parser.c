/* parser.c: reads a template's statements by recursive descent. */
#include "text/template/parser.h"

#include "text/template/str.h"

/* One level of the source takes about ten calls, so it counts as so many. */
#define DEPTH_PER_LEVEL 10

/* Lexemes */

bool parser_sees(const struct jinja_parser *parser, const char *words)
{
    const struct lexeme *next = parser->next;
    return (next->kind == LEXEME_NAME || next->kind == LEXEME_SYMBOL) &&
           is_among_words(object_text(next->value), words);
}

bool parser_takes(struct jinja_parser *parser, const char *words)
{
    if (!parser_sees(parser, words))
        return false;

    parser->jinja->line = parser->next++->line;
    return true;
}

void parser_reject(struct jinja_parser *parser, const char *expected)
{
    const struct lexeme *next = parser->next;
    parser->jinja->line = next->line;
    if (next->kind == LEXEME_END)
        jinja_fail(parser->jinja, "expected %s, but the template ends", expected);
    jinja_fail(parser->jinja, "expected %s, but found '%.*s'", expected,
               QUOTED(object_text(object_str(parser->jinja, next->value))));
}

void parser_expect(struct jinja_parser *parser, const char *word)
{
    if (!parser_takes(parser, word))
        parser_reject(parser, word);
}

/* Nodes */

struct syntax *syntax_create(struct jinja_parser *parser, enum syntax_kind kind)
{
    struct syntax *node = JINJA_NEW(parser->jinja, struct syntax, 1);
    node->kind = kind;
    node->line = parser->jinja->line;
    return node;
}

void syntax_add(struct jinja_parser *parser, struct syntax *parent, struct syntax *child)
{
    parent->children =
        jinja_grow(parser->jinja, parent->children, parent->count, sizeof(struct syntax *));
    parent->children[parent->count++] = child;
}

struct syntax *syntax_wrap(struct jinja_parser *parser, enum syntax_kind kind, struct syntax *child)
{
    struct syntax *parent = syntax_create(parser, kind);
    syntax_add(parser, parent, child);
    return parent;
}

struct syntax *parse_name(struct jinja_parser *parser, enum syntax_kind kind)
{
    if (parser->next->kind != LEXEME_NAME)
        parser_reject(parser, "a name");

    parser->jinja->line = parser->next->line;
    struct syntax *node = syntax_create(parser, kind);
    node->value = parser->next++->value;
    return node;
}

struct syntax *parse_nested(struct jinja_parser *parser, syntax_parse_fn *parse)
{
    if (parser->jinja->depth + DEPTH_PER_LEVEL > JINJA_MAX_DEPTH)
        jinja_fail(parser->jinja, "it has passed the limit of %d levels of nesting",
                   JINJA_MAX_DEPTH / DEPTH_PER_LEVEL);

    parser->jinja->depth += DEPTH_PER_LEVEL;
    struct syntax *node = parse(parser);
    parser->jinja->depth -= DEPTH_PER_LEVEL;
    return node;
}

/* Targets */

static struct syntax *parse_new_name(struct jinja_parser *parser, enum syntax_kind kind)
{
    if (parser_sees(parser, "true false none True False None") ||
        (parser->is_in_loop && parser_sees(parser, "loop")))
        parser_reject(parser, "a name that can be assigned to");
    return parse_name(parser, kind);
}

static struct syntax *parse_parameter(struct jinja_parser *parser);

static struct syntax *parse_parameters(struct jinja_parser *parser)
{
    return parse_items(parser, parse_parameter);
}

static struct syntax *parse_parameter(struct jinja_parser *parser)
{
    if (!parser_takes(parser, "("))
        return parse_new_name(parser, SYNTAX_PARAMETER);

    struct syntax *parameters = parse_nested(parser, parse_parameters);
    parser_expect(parser, ")");
    return parameters;
}

static struct syntax *parse_target(struct jinja_parser *parser)
{
    struct syntax *target = parse_new_name(parser, SYNTAX_TARGET);
    if (!parser_takes(parser, "."))
        return target;

    target->kind = SYNTAX_VARIABLE;
    struct syntax *attribute = parse_name(parser, SYNTAX_ATTRIBUTE);
    syntax_add(parser, attribute, target);
    return attribute;
}

/* Blocks */

static struct syntax *parse_statement(struct jinja_parser *parser);

/* Reads statements up to the template's end, or into a tag that starts with one of the words. */
static struct syntax *parse_until(struct jinja_parser *parser, const char *words)
{
    struct syntax *block = syntax_create(parser, SYNTAX_BLOCK);
    while (parser->next->kind != LEXEME_END) {
        struct syntax *statement;
        if (parser->next->kind == LEXEME_DATA) {
            parser->jinja->line = parser->next->line;
            statement = syntax_wrap(parser, SYNTAX_OUTPUT, syntax_create(parser, SYNTAX_CONSTANT));
            statement->children[0]->value = parser->next++->value;
        } else if (parser_takes(parser, "{{")) {
            statement = syntax_wrap(parser, SYNTAX_OUTPUT, parse_items(parser, parse_expression));
            parser_expect(parser, "}}");
        } else {
            parser_expect(parser, "{%");
            if (parser_sees(parser, words))
                break;
            statement = parse_nested(parser, parse_statement);
            parser_expect(parser, "%}");
        }
        syntax_add(parser, block, statement);
    }
    return block;
}

/* Reads the end of the tag that opens a block, and then the block. */
static struct syntax *parse_body(struct jinja_parser *parser, const char *words, bool is_in_loop)
{
    parser_takes(parser, ":");
    parser_expect(parser, "%}");

    bool was_in_loop = parser->is_in_loop;
    parser->is_in_loop = is_in_loop;
    struct syntax *block = parse_until(parser, words);
    parser->is_in_loop = was_in_loop;
    return block;
}

static struct syntax *parse_last_body(struct jinja_parser *parser, const char *word,
                                      bool is_in_loop)
{
    struct syntax *block = parse_body(parser, word, is_in_loop);
    parser_expect(parser, word);
    return block;
}

/* An expression for a block's output, through the filters that its tag names. */
static struct syntax *parse_capture(struct jinja_parser *parser, bool has_filter, const char *word)
{
    struct syntax *capture = syntax_create(parser, SYNTAX_CAPTURE);
    struct syntax *value = capture;
    for (; has_filter; has_filter = parser_takes(parser, "|"))
        value = parse_filter(parser, value);

    syntax_add(parser, capture, parse_last_body(parser, word, false));
    return syntax_wrap(parser, SYNTAX_SCOPE, value);
}

/* Statements. Each starts after its first word, and ends before its last %}. */

static struct syntax *parse_if(struct jinja_parser *parser)
{
    struct syntax *node = syntax_create(parser, SYNTAX_IF);
    do {
        syntax_add(parser, node, parse_items(parser, parse_disjunction));
        syntax_add(parser, node, parse_body(parser, "elif else endif", parser->is_in_loop));
    } while (parser_takes(parser, "elif"));

    if (parser_takes(parser, "else"))
        syntax_add(parser, node, parse_body(parser, "endif", parser->is_in_loop));
    parser_expect(parser, "endif");
    return node;
}

static struct syntax *parse_for(struct jinja_parser *parser)
{
    struct syntax *node = syntax_create(parser, SYNTAX_FOR);
    struct jinja_parser at_target = *parser;
    struct syntax *body = syntax_wrap(parser, SYNTAX_SCOPE, parse_parameters(parser));
    parser_expect(parser, "in");
    syntax_add(parser, node, parse_items(parser, parse_disjunction));

    /* The condition has a scope of its own, and so its own copy of the target. */
    struct syntax *filter = NULL;
    if (parser_takes(parser, "if")) {
        filter = syntax_wrap(parser, SYNTAX_SCOPE, parse_parameters(&at_target));
        syntax_add(parser, filter, parse_expression(parser));
    }
    if (parser_takes(parser, "recursive"))
        jinja_refuse(parser->jinja, "a %s loop", "recursive");

    struct syntax *loop = syntax_create(parser, SYNTAX_PARAMETER);
    loop->value = str_own("loop");
    syntax_add(parser, body, loop);
    syntax_add(parser, body, parse_body(parser, "else endfor", true));

    struct syntax *otherwise = NULL;
    if (parser_takes(parser, "else"))
        otherwise =
            syntax_wrap(parser, SYNTAX_SCOPE, parse_body(parser, "endfor", parser->is_in_loop));
    parser_expect(parser, "endfor");

    syntax_add(parser, node, body);
    syntax_add(parser, node, otherwise);
    syntax_add(parser, node, filter);
    return node;
}

static struct syntax *parse_set(struct jinja_parser *parser)
{
    struct syntax *node = syntax_create(parser, SYNTAX_SET);
    struct syntax *target = parse_items(parser, parse_target);
    if (parser_takes(parser, "="))
        syntax_add(parser, node, parse_items(parser, parse_expression));
    else
        syntax_add(parser, node, parse_capture(parser, parser_takes(parser, "|"), "endset"));
    syntax_add(parser, node, target);
    return node;
}

static struct syntax *parse_with(struct jinja_parser *parser)
{
    struct syntax *values = syntax_create(parser, SYNTAX_TUPLE);
    struct syntax *parameters = syntax_create(parser, SYNTAX_TUPLE);
    while (!parser_sees(parser, "%}")) {
        if (values->count > 0)
            parser_expect(parser, ",");
        syntax_add(parser, parameters, parse_parameter(parser));
        parser_expect(parser, "=");
        syntax_add(parser, values, parse_expression(parser));
    }

    struct syntax *node = syntax_wrap(parser, SYNTAX_WITH, values);
    struct syntax *scope = syntax_wrap(parser, SYNTAX_SCOPE, parameters);
    syntax_add(parser, scope, parse_last_body(parser, "endwith", parser->is_in_loop));
    syntax_add(parser, node, scope);
    return node;
}

static struct syntax *parse_macro(struct jinja_parser *parser)
{
    struct syntax *node = syntax_wrap(parser, SYNTAX_MACRO, parse_new_name(parser, SYNTAX_TARGET));
    struct syntax *parameters = syntax_create(parser, SYNTAX_TUPLE);
    struct syntax *defaults = syntax_create(parser, SYNTAX_TUPLE);
    parser_expect(parser, "(");
    while (!parser_takes(parser, ")")) {
        if (parameters->count > 0)
            parser_expect(parser, ",");
        syntax_add(parser, parameters, parse_new_name(parser, SYNTAX_PARAMETER));
        syntax_add(parser, defaults, parser_takes(parser, "=") ? parse_expression(parser) : NULL);
    }

    struct syntax *scope = syntax_wrap(parser, SYNTAX_SCOPE, parameters);
    syntax_add(parser, scope, defaults);
    syntax_add(parser, scope, parse_last_body(parser, "endmacro", false));
    syntax_add(parser, node, scope);
    return node;
}

static struct syntax *parse_filter_block(struct jinja_parser *parser)
{
    return syntax_wrap(parser, SYNTAX_OUTPUT, parse_capture(parser, true, "endfilter"));
}

/* transformers marks the assistant's text with it, for training. */
static struct syntax *parse_generation(struct jinja_parser *parser)
{
    return syntax_wrap(parser, SYNTAX_SCOPE, parse_last_body(parser, "endgeneration", false));
}

static struct syntax *parse_statement(struct jinja_parser *parser)
{
    static const struct {
        const char *word;
        syntax_parse_fn *parse;
    } statements[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"with", parse_with},
        {"macro", parse_macro},
        {"filter", parse_filter_block},
        {"generation", parse_generation},
    };

    for (size_t i = 0; i < COUNT_OF(statements); i++)
        if (parser_takes(parser, statements[i].word))
            return statements[i].parse(parser);
    if (parser->is_in_loop && parser_takes(parser, "break"))
        return syntax_create(parser, SYNTAX_BREAK);
    if (parser->is_in_loop && parser_takes(parser, "continue"))
        return syntax_create(parser, SYNTAX_CONTINUE);

    if (parser_sees(parser, "autoescape block call extends from import include print"))
        jinja_refuse(parser->jinja, "the tag '%.*s'", QUOTED(object_text(parser->next->value)));
    parser_reject(parser, "a statement");
}

struct syntax *jinja_parse(struct jinja *jinja, struct text source)
{
    struct jinja_parser parser = {jinja, .next = jinja_lex(jinja, source)};
    jinja->line = 1;
    return syntax_wrap(&parser, SYNTAX_SCOPE, parse_until(&parser, ""));
}
