/* store.h: where the bytes of joined strings and lists lie, with a mark on each literal one.
 *
 * A byte is literal if it came from the conversation, and not from the template.
 *
 * A store's bytes never change, but it has room to spare at its ends. Joining something to a span
 * that reaches an end uses that room, and copies only the new part. So a template that says
 * `ns.text = ns.text + more` in a loop takes linear time and memory. */
#pragma once

#include "text/template/jinja.h"

struct store;

struct stored_span {
    struct text text;
    struct store *store; /* NULL if the bytes lie elsewhere */
    bool is_literal;     /* all of them, if there is no store */
};

/* The result is always in a store. */
struct stored_span store_join(struct jinja *jinja, struct stored_span left,
                              struct stored_span right);

bool store_is_literal(struct stored_span span, size_t position);

/* Where the bytes that have the origin of the one at `position` end. */
size_t store_origin_end(struct stored_span span, size_t position);
