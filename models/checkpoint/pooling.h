/* pooling.h: sentence-transformers' Pooling module, which makes one vector [B,width] of a text's
 * hidden states [B,S,width]. `config` is the module's own. Failures go to the graph. */
#pragma once

#include "models/checkpoint/settings.h"

struct value *pooling_apply(const struct settings *config, struct value *hidden);

/* With no module: by one of its modes, such as "mean" or "lasttoken", over all tokens. */
struct value *pooling_apply_mode(struct graph *graph, const char *mode, struct value *hidden);

/* Whether the module does just what pooling_apply_mode() does. */
bool pooling_is_only(const struct settings *config, const char *mode);

/* TEI's name for the module's first mode, or for the given one. */
const char *pooling_name(const struct settings *config);
const char *pooling_mode_name(const char *mode);
