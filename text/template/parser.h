/* parser.h: what the parsers of statements and of expressions share. */
#pragma once

#include "text/template/lexer.h"
#include "text/template/syntax.h"

struct jinja_parser {
    struct jinja *jinja;
    const struct lexeme *next;
    bool is_in_loop;
};

/* A word here is the spelling of a name or of a symbol. Any one of several will do. */
bool parser_sees(const struct jinja_parser *parser, const char *words);
bool parser_takes(struct jinja_parser *parser, const char *words);
void parser_expect(struct jinja_parser *parser, const char *word);
noreturn void parser_reject(struct jinja_parser *parser, const char *expected);

/* Takes a name, and makes a node that has it. */
struct syntax *parse_name(struct jinja_parser *parser, enum syntax_kind kind);

struct syntax *syntax_create(struct jinja_parser *parser, enum syntax_kind kind);
void syntax_add(struct jinja_parser *parser, struct syntax *parent, struct syntax *child);
struct syntax *syntax_wrap(struct jinja_parser *parser, enum syntax_kind kind,
                           struct syntax *child);

typedef struct syntax *syntax_parse_fn(struct jinja_parser *parser);

/* Each level of the source's nesting passes through this. */
struct syntax *parse_nested(struct jinja_parser *parser, syntax_parse_fn *parse);

/* expressions.c */

syntax_parse_fn parse_expression;
syntax_parse_fn parse_disjunction; /* an expression with no `if` */

/* One item, or a tuple of them if there is a comma. */
struct syntax *parse_items(struct jinja_parser *parser, syntax_parse_fn *parse_item);

/* What follows a `|`. */
struct syntax *parse_filter(struct jinja_parser *parser, struct syntax *value);
