/* parser.h: turns sampled tokens into the segments of a reply, and says which tokens may come next.
 * Private to models/.
 *
 * A model has a syntax, a request has rules, and each of its choices has a parser.
 *
 * Threads: any may use a syntax. One at a time uses a request's rules and parsers. */
#pragma once

#include "models/generation/decoder.h"
#include "models/generation/output.h"

/* How a model marks its reasoning and its tool calls, and the grammars compiled for it lately. */
struct reply_syntax;

/* The parts must outlast it, and must not move. `vocabulary` counts the model's logits. */
MUST_CHECK enum status reply_syntax_create(const struct decoder_parts *parts, size_t vocabulary,
                                           struct reply_syntax **out, struct error *err);
void reply_syntax_destroy(struct reply_syntax *syntax); /* accepts NULL */

/* A request's stop strings, tools and schema, made ready. */
struct reply_rules;

/* May block, and refuses what cannot be enforced. `prompt` is the rendered conversation, if there
 * is one. The rules and their parsers lie in the arena. On success, end with reply_rules_fini(). */
MUST_CHECK enum status reply_rules_create(struct reply_syntax *syntax,
                                          const struct generation_request *request,
                                          struct text prompt, struct arena *arena,
                                          struct reply_rules **out, struct error *err);
void reply_rules_fini(struct reply_rules *rules); /* accepts NULL */

struct reply_parser;

/* It keeps the choice's `segments`, `finish` and `stop_string` up to date. */
MUST_CHECK enum status reply_parser_create(struct reply_rules *rules,
                                           struct generated_choice *choice,
                                           struct reply_parser **out, struct error *err);

/* Bit `id % 64` of word `id / 64` is set if that token may come next, and at least one is. NULL if
 * any may. The mask lasts until the next call for any of the request's parsers. */
MUST_CHECK enum status reply_parser_mask(struct reply_parser *parser, const uint64_t **out,
                                         struct error *err);

/* Takes the next token, unless that ends the choice as an end token. This may finish the choice. */
MUST_CHECK enum status reply_parser_add(struct reply_parser *parser, int32_t id, struct error *err);

/* For FINISH_END_TOKEN and FINISH_LENGTH. It releases the text that was held back. */
MUST_CHECK enum status reply_parser_finish(struct reply_parser *parser, enum finish_reason reason,
                                           struct error *err);

/* How many of its tokens were reasoning. */
size_t reply_parser_reasoning_tokens(const struct reply_parser *parser);
