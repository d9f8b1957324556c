#include "server/api/generation/logprobs.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/utf8.h"

/* OpenAI's stand-in for a probability of 0, since JSON has no infinity. */
#define LEAST_LOGPROB (-9999.0F)

static struct text bytes_of(const struct generation_call *call, int32_t id)
{
    return detokenizer_bytes(call->generator->detokenizer, id);
}

/* A token's text. If that is not whole characters, or has a NUL, it is spelled "bytes:\xe2\x80", so
 * that such tokens can be told apart. A failure sticks to the buffer. */
static const char *name_of(const struct generation_call *call, int32_t id, struct buffer *buffer)
{
    struct text text = bytes_of(call, id);
    size_t size_bytes = sizeof "token_id:-2147483648" + text.length * strlen("\\x00");
    char *name = ARENA_NEW(buffer->arena, char, size_bytes);
    buffer->has_failed |= !name;
    if (!name)
        return "";

    if (call->shows_token_ids || text.length == 0) {
        snprintf(name, size_bytes, "token_id:%" PRId32, id);
    } else if (utf8_valid_length(text.bytes, text.length) == text.length &&
               !memchr(text.bytes, '\0', text.length)) {
        memcpy(name, text.bytes, text.length);
    } else {
        char *end = stpcpy(name, "bytes:");
        for (size_t i = 0; i < text.length; i++)
            end += snprintf(end, sizeof "\\x00", "\\x%02x", (unsigned char)text.bytes[i]);
    }
    return name;
}

static void write_logprob(struct json_writer *json, const char *key, float logprob)
{
    if (isnan(logprob))
        json_write_null(json, key);
    else
        json_write_float(json, key, fmaxf(logprob, LEAST_LOGPROB));
}

/* The list */

size_t logprobs_listed_count(const struct generation_call *call,
                             const struct generated_choice *choice)
{
    size_t count = choice->token_count;
    if (count == 0)
        return 0;

    bool is_special =
        detokenizer_is_special(call->generator->detokenizer, choice->tokens[count - 1].token.id);
    return count - (choice->finish == FINISH_END_TOKEN ||
                    (choice->finish == FINISH_TOOL_CALLS && is_special));
}

/* Leaves the object open. */
static void begin_token(const struct generation_call *call, struct json_writer *json,
                        struct token_logprob token)
{
    struct text text = bytes_of(call, token.id);
    json_begin_object(json, NULL);
    json_write_string(json, "token", name_of(call, token.id, json->buffer));
    write_logprob(json, "logprob", token.logprob);
    json_write_elements(json, "bytes", text.bytes, DT_U8, (int64_t)text.length);
}

void logprobs_write_list(const struct generation_call *call, struct json_writer *json,
                         const char *key, const struct generated_choice *choice, size_t first)
{
    json_begin_array(json, key);
    for (size_t i = first, end = logprobs_listed_count(call, choice); i < end; i++) {
        const struct scored_token *scored = &choice->tokens[i];
        begin_token(call, json, scored->token);
        json_begin_array(json, "top_logprobs");
        for (size_t rank = 0; rank < scored->top_count; rank++) {
            begin_token(call, json, scored->top[rank]);
            json_end_object(json);
        }
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
}

/* The columns */

/* The likeliest tokens, and then the one that came. Of two with one name, the likelier counts. */
static void write_top(const struct generation_call *call, struct json_writer *json,
                      const struct scored_token *scored)
{
    if (isnan(scored->token.logprob)) {
        json_write_null(json, NULL);
        return;
    }

    const char *names[MAX_TOP_LOGPROBS + 1];
    json_begin_object(json, NULL);
    for (size_t rank = 0; rank <= scored->top_count; rank++) {
        struct token_logprob token = rank < scored->top_count ? scored->top[rank] : scored->token;
        names[rank] = name_of(call, token.id, json->buffer);

        size_t first = 0;
        while (strcmp(names[first], names[rank]) != 0)
            first++;
        if (first == rank)
            write_logprob(json, names[rank], token.logprob);
    }
    json_end_object(json);
}

/* What a token stands for in the choice's text, at that place. A special token is there only if the
 * prompt spelled it out, and a tokenizer may have put a space before the prompt. */
static struct text spelling_at(const struct generation_call *call, int32_t id, struct text echo,
                               size_t position)
{
    struct text text = bytes_of(call, id);
    if (position + text.length <= echo.length && text.length > 0 &&
        memcmp(echo.bytes + position, text.bytes, text.length) == 0)
        return text;
    if (text.length == 0 || detokenizer_is_special(call->generator->detokenizer, id))
        return text_of("");

    size_t added = position == 0 && echo.length > 0 && *text.bytes == ' ';
    return (struct text){text.bytes + added, text.length - added};
}

void logprobs_write_columns(const struct generation_call *call, struct json_writer *json,
                            const char *key, const struct generated_choice *choice,
                            struct choice_progress *progress)
{
    const struct scored_token *tokens = choice->tokens;
    size_t first = progress->tokens, end = choice->token_count;
    json_begin_object(json, key);

    json_begin_array(json, "tokens");
    for (size_t i = first; i < end; i++)
        json_write_string(json, NULL, name_of(call, tokens[i].token.id, json->buffer));
    json_end_array(json);

    json_begin_array(json, "token_logprobs");
    for (size_t i = first; i < end; i++)
        write_logprob(json, NULL, tokens[i].token.logprob);
    json_end_array(json);

    json_begin_array(json, "top_logprobs");
    for (size_t i = first; i < end; i++)
        write_top(call, json, &tokens[i]);
    json_end_array(json);

    json_begin_array(json, "text_offset");
    for (size_t i = first; i < end; i++) {
        struct text text =
            spelling_at(call, tokens[i].token.id, choice->echo, progress->text_bytes);
        json_write_unsigned(json, NULL, progress->text_characters);
        progress->text_bytes += text.length;
        progress->text_characters += utf8_count(text.bytes, text.length);
    }
    json_end_array(json);

    json_end_object(json);
    progress->tokens = end;
}
