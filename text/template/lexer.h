/* lexer.h: cuts a template into lexemes, with jinja2's trim_blocks and lstrip_blocks on. Comments,
 * raw blocks and white space are dealt with here. */
#pragma once

#include "text/template/object.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_DATA,     /* text outside the tags */
    LEXEME_CONSTANT, /* a string or a number */
    LEXEME_NAME,
    LEXEME_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
};

struct lexeme {
    enum lexeme_kind kind;
    uint32_t line;
    struct object value; /* the spelling of a name or a symbol, as a string */
};

/* They end with a LEXEME_END, and do not refer to the source. */
const struct lexeme *jinja_lex(struct jinja *jinja, struct text source);
