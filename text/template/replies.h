/* replies.h: gives a model's earlier replies back to it as it wrote them. */
#pragma once

#include "text/template/object.h"

/* The content of an assistant's message, in which the markers of reasoning and of calls are no
 * longer literal. Those of turns and of tools' results still are. */
struct object reply_trust_markers(struct jinja *jinja, struct object content);

/* Whether a template tells its model to write calls as reply_append_calls() does. */
bool reply_knows_calls_of(struct text source);

/* Writes a message's `tool_calls` after its content. */
void reply_append_calls(struct jinja *jinja, struct object *content, struct object calls);
