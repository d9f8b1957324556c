/* openai.h: what OpenAI's chat, completions and responses have in common. */
#pragma once

#include "server/api/generation/call.h"
#include "server/api/text/routes.h"

/* clang-format off */
#define OPENAI_FIELDS                                                          \
    {"model", field_read_string, IN_CALL(model_name)},                         \
    {"stream", field_read_bool, IN_CALL(request.streams)},                     \
    {"stream_options", openai_read_stream_options, IN_CALL(wants_usage)},      \
    {"return_tokens_as_token_ids", field_read_bool, IN_CALL(shows_token_ids)}, \
    HARMLESS_FIELD("cache_control"),                                           \
    HARMLESS_FIELD("metadata"),                                                \
    HARMLESS_FIELD("prediction"),                                              \
    HARMLESS_FIELD("prompt_cache_key"),                                        \
    HARMLESS_FIELD("prompt_cache_options"),                                    \
    HARMLESS_FIELD("prompt_cache_retention"),                                  \
    HARMLESS_FIELD("safety_identifier"),                                       \
    HARMLESS_FIELD("service_tier"),                                            \
    HARMLESS_FIELD("store"),                                                   \
    HARMLESS_FIELD("user")
/* clang-format on */

/* The only kind of tool. */
extern const char *const openai_tool_types[];

field_fn openai_read_stream_options;

/* A role, as the `const char *` that templates know it by. */
field_fn openai_read_role;

/* The place of these two is the `generation_request`. Each takes chat's form, in which the details
 * lie in an object that is named after the type, and the flat one of responses. */
field_fn openai_read_tool_choice, openai_read_format;

/* Chat and completions */

struct completion_kind {
    const char *object, *id_prefix;
};

/* A reply in one piece. `write_choice` gives each choice the members that are the route's own. */
typedef void choice_writer(struct generation_call *call, struct json_writer *json, size_t index);
void openai_write_whole(struct generation_call *call, struct json_writer *json,
                        struct completion_kind kind, choice_writer *write_choice);

/* A chunk with one choice, whose object is open between these two. */
struct json_writer openai_begin_chunk(const struct generation_call *call, struct buffer *out,
                                      struct completion_kind kind, size_t index);
void openai_end_chunk(const struct generation_call *call, struct json_writer *json,
                      enum finish_reason finish);

/* Has `write_chunks` write what is new of each choice that has not ended. */
typedef void chunks_writer(struct generation_call *call, struct buffer *out, size_t index);
void openai_write_news(struct generation_call *call, struct buffer *out,
                       chunks_writer *write_chunks);

/* The two ends of a stream. */
void openai_write_end(const struct generation_call *call, struct buffer *out,
                      struct completion_kind kind);
void openai_write_failure(struct generation_call *call, const struct refusal *refusal,
                          struct buffer *out);
