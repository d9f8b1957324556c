/* reply_rig.h: reply parsers with no model behind them, for unit tests, fuzzers and a tool. */
#pragma once

#include "models/generation/reply/parser.h"

#define RIG_END_TOKEN "<|im_end|>"

/* It must not move while it is open. */
struct reply_rig {
    struct decoder_parts parts;
    struct reply_syntax *syntax;
    size_t vocabulary;
    int32_t end_id;
};

/* The rig borrows the tokenizer. The template is read for its markers, and never rendered. */
MUST_CHECK enum status reply_rig_open(struct reply_rig *rig, struct tokenizer *tokenizer,
                                      struct text template, struct error *err);
void reply_rig_close(struct reply_rig *rig);

struct rig_request {
    struct generation_request request;
    struct conversation conversation;
    struct text prompt;
};

/* Reads `schema`, `tools`, `tool_choice` ("none", "required" or a tool's name), `one_call`, `stop`,
 * `prompt`, `continued` (the message's content) and `is_completion`. The result refers to the tree
 * and to itself. */
MUST_CHECK enum status rig_request_read(struct rig_request *out, const struct json_tree *tree,
                                        struct arena *arena, struct error *err);

/* One of the allowed tokens, or -1. Tokens that can close something get more than their share, so
 * that a random walk ends. */
int32_t reply_rig_pick(const struct reply_rig *rig, const uint64_t *mask, uint64_t *seed);

/* Gives the token to the parser as the engine does. */
MUST_CHECK enum status reply_rig_feed(const struct reply_rig *rig, struct reply_parser *parser,
                                      int32_t id, struct error *err);
