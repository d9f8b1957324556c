/* evaluate.h: renders a compiled template by walking its tree. */
#pragma once

#include "text/template/builtins.h"
#include "text/template/syntax.h"

/* `inputs` has the template's variables by name. */
struct object jinja_render(struct jinja *jinja, const struct jinja_program *program,
                           const struct dict *inputs);

/* evaluate.c: expressions */

struct object jinja_evaluate(struct jinja *jinja, const struct syntax *node);

/* Pointers into the stack can still be read after this, but not written through. */
void jinja_push(struct jinja *jinja, struct object object);

/* execute.c: statements */

void jinja_enter_scope(struct jinja *jinja, const struct syntax *scope);

/* The block's output. */
struct object jinja_capture(struct jinja *jinja, const struct syntax *block);
struct object jinja_call_macro(struct jinja *jinja, const struct syntax *macro,
                               struct jinja_arguments arguments);

/* Absent if a loop has no such attribute. */
struct object loop_attribute(struct jinja *jinja, struct jinja_loop *loop, struct text name);
