/* outline.h: what can be told of a JSON Schema without compiling it. Nothing here refuses one. */
#pragma once

#include "formats/json/tree.h"

#define KIND_BIT(kind) (1U << (kind))
#define ALL_KINDS (KIND_BIT(JSON_KIND_OBJECT + 1) - 1)

/* What a reference such as "#/$defs/Point" names, or NULL. Adds its work to `*steps`. */
const struct json_tree *schema_resolve(const struct json_tree *root, struct text reference,
                                       size_t *steps);

/* A bit for each kind of value that an object's member may have. Where the schema is unclear or
 * NULL, there are more bits, and never fewer. Adds its work, which is bounded, to `*steps`. */
unsigned schema_member_kinds(const struct json_tree *root, const char *key, size_t *steps);
