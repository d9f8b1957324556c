/* pretty.h: JSON for people at a terminal, from jansson's trees. */
#pragma once

#include "base/buffer.h"
#include "base/json_tree.h"

/* Takes the tree, and fails the buffer if that is NULL. A plain list or a small object is
 * one line, unless it is the outermost, and the text ends with a line break. */
void json_write_pretty(struct buffer *buffer, json_t *root);
