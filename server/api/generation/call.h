/* call.h: what the generation APIs share. A route reads its JSON into a `generation_call`, which
 * picks the model and runs it as an inference. The route then words the reply, whole or as events.
 *
 * Threads: a route's functions run on any thread, one at a time, and use only the call. Those that
 * write take memory from their buffer's arena alone. */
#pragma once

#include "models/generation/model.h"
#include "models/generation/output_cursor.h"
#include "server/api/api.h"
#include "server/api/event_stream.h"
#include "server/api/generation/conversation.h"
#include "server/api/reply.h"

struct generation_call;

struct generation_route {
    const struct request_field *fields; /* their target is the call */
    const char *prompt_key;             /* the field that holds the prompt */
    size_t default_max_tokens;          /* 0 leaves it to the context */
    bool only_counts;

    /* Optional: completes the call, once it has its fields. */
    enum status (*prepare)(struct generation_call *call, struct error *err);

    error_writer *write_error;
    void (*write_whole)(struct generation_call *call, struct json_writer *json);

    /* A stream is the events for what is new, many times, and then those of one of the two ends. */
    void (*write_news)(struct generation_call *call, struct buffer *out);
    void (*write_end)(struct generation_call *call, struct buffer *out);
    void (*write_failure)(struct generation_call *call, const struct refusal *refusal,
                          struct buffer *out);
};

/* How much of a choice has been worded. */
struct choice_progress {
    struct output_cursor cursor;
    size_t tool_calls, tokens;
    size_t text_bytes, text_characters; /* that those tokens stand for */
    bool has_begun, has_ended;
};

struct generation_call {
    struct inference inference;
    const struct generation_route *route;
    const struct api *api;
    struct exchange *exchange;

    /* The request. */
    struct json_tree body;
    struct field_reader reader;
    const char *model_name; /* or NULL */
    struct generation_request request;
    struct conversation_builder chat;
    bool wants_usage;     /* at the end of a stream */
    bool shows_token_ids; /* in place of the tokens' texts, among log-probabilities */

    /* The reply. */
    const struct generator_info *generator;
    char id[17];
    int64_t created_s;
    struct choice_progress progress[MAX_CHOICES];
    uint64_t event_count;
    struct event_stream stream;
    struct buffer reply; /* all of it, or a stream's last events */

    const char *faulty_key; /* for a refusal */
};

/* For a row of a route's fields. */
#define IN_CALL(member) .offset = offsetof(struct generation_call, member)

/* Sees to it that the exchange gets its reply. */
void generation_serve(const struct api_call *routed, const struct generation_route *route);

static inline const struct generation *call_output(const struct generation_call *call)
{
    return call->inference.binding.generation;
}

/* The reply's id, after the API's prefix for it. */
void call_write_id(const struct generation_call *call, struct json_writer *json, const char *key,
                   const char *prefix);

/* output_cursor_take(), with the buffer's arena. A failure sticks to the buffer. */
struct text call_take_text(struct output_cursor *cursor, const struct generated_choice *choice,
                           enum segment_kind kind, struct buffer *buffer);
