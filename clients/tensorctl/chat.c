/* chat.c: `tensorctl chat` answers one prompt, or at a terminal holds a conversation. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/utf8.h"
#include "clients/tensorctl/chat_reply.h"
#include "clients/tensorctl/commands.h"
#include "clients/tensorctl/lines.h"

#define MAX_PROMPT_BYTES (64 * MIB) /* a server's default limit for a whole request */

struct chat_session {
    struct server_call call;
    const struct arguments *arguments;
    json_t *turns; /* strings: the user's and the assistant's, by turns */
    struct bytes prompt;
    struct lines input;
};

static bool is_utf8(struct text text)
{
    return utf8_valid_length(text.bytes, text.length) == text.length;
}

static void write_message(struct json_writer *json, const char *role, struct text content)
{
    json_begin_object(json, NULL);
    json_write_string(json, "role", role);
    json_write_text(json, "content", content);
    json_end_object(json);
}

static enum status write_request(struct chat_session *chat, struct text prompt, struct error *err)
{
    const char *const *values = chat->arguments->values;
    struct json_writer json = call_begin_json(&chat->call);
    json_begin_array(&json, "messages");
    if (values[FLAG_SYSTEM])
        write_message(&json, "system", text_of(values[FLAG_SYSTEM]));
    for (size_t i = 0; i < json_array_size(chat->turns); i++) {
        const json_t *turn = json_array_get(chat->turns, i);
        write_message(&json, i % 2 == 0 ? "user" : "assistant",
                      (struct text){json_string_value(turn), json_string_length(turn)});
    }
    write_message(&json, "user", prompt);
    json_end_array(&json);

    json_write_bool(&json, "stream", true);
    if (values[FLAG_MAX_TOKENS])
        json_write_signed(&json, "max_tokens", chat->arguments->numbers[FLAG_MAX_TOKENS]);
    if (values[FLAG_TEMPERATURE])
        json_write_float(&json, "temperature", strtof(values[FLAG_TEMPERATURE], NULL));
    return call_end_json(&chat->call, &json, err);
}

static enum status remember(struct chat_session *chat, struct text text, struct error *err)
{
    json_t *turn = json_stringn(text.length > 0 ? text.bytes : "", text.length);
    return json_array_append_new(chat->turns, turn) == 0 ? ST_OK : fail_no_memory(err);
}

/* A prompt that gets no answer is forgotten. */
static enum status ask(struct chat_session *chat, struct text prompt, bool is_interactive,
                       struct error *err)
{
    if (!is_utf8(prompt))
        return fail(err, ST_INVALID, "the prompt is not UTF-8");
    TRY(write_request(chat, prompt, err));

    struct bytes answer = {0};
    enum status status = chat_reply_show(&chat->call, is_interactive, &answer, err);
    if (status == ST_OK)
        status = remember(chat, prompt, err);
    if (status == ST_OK)
        status = remember(chat, (struct text){answer.data, answer.length}, err);
    bytes_fini(&answer);
    return status;
}

/* A conversation */

/* A request that the server refuses does not end it, since the history would be lost. */
static void take_line(struct chat_session *chat, struct text line)
{
    struct error err;
    if (text_equals(line, "/clear")) {
        json_array_clear(chat->turns);
    } else if (line.length > 0 && ask(chat, line, true, &err) != ST_OK) {
        fputs("tensorctl: ", stderr);
        chat_print(stderr, text_of(err.text));
        fputc('\n', stderr);
    }
}

static enum status converse(struct chat_session *chat, struct error *err)
{
    fputs("Ctrl-C stops a reply, /clear starts over, and Ctrl-D ends.\n", stderr);
    char *line = NULL;
    size_t capacity = 0;
    for (;;) {
        fputs("> ", stderr);
        ssize_t length = getline(&line, &capacity, stdin);
        if (length <= 0)
            break;
        take_line(chat, (struct text){line, (size_t)length - (line[length - 1] == '\n')});
    }

    enum status status = ST_OK;
    if (ferror(stdin))
        status = fail(err, ST_INVALID, "cannot read standard input: %s", strerror(errno));
    fputc('\n', stderr);
    free(line);
    return status;
}

/* One prompt */

static enum status append_input(struct chat_session *chat, struct error *err)
{
    struct lines *input = &chat->input;
    if (input->stream)
        return fail(err, ST_INVALID, "- stands for standard input, and may come only once");

    TRY(lines_open(input, "-", err));
    for (;;) {
        bool found;
        TRY(lines_next(input, &found, err));
        if (!found)
            return ST_OK;
        if (chat->prompt.length + input->line.length > MAX_PROMPT_BYTES)
            return fail(err, ST_INVALID, "the prompt is over %zu bytes", MAX_PROMPT_BYTES);

        TRY(bytes_append(&chat->prompt, "\n", input->number > 1, err));
        TRY(bytes_append(&chat->prompt, input->line.data, input->line.length, err));
    }
}

/* Words are joined by spaces, and standard input stands apart from them. */
static enum status gather_prompt(struct chat_session *chat, struct error *err)
{
    const struct arguments *arguments = chat->arguments;
    if (arguments->operand_count == 0)
        return append_input(chat, err);

    for (int i = 0; i < arguments->operand_count; i++) {
        const char *word = arguments->operands[i];
        bool is_input = strcmp(word, "-") == 0;
        if (i > 0) {
            const char *gap =
                is_input || strcmp(arguments->operands[i - 1], "-") == 0 ? "\n\n" : " ";
            TRY(bytes_append(&chat->prompt, gap, strlen(gap), err));
        }
        TRY(is_input ? append_input(chat, err)
                     : bytes_append(&chat->prompt, word, strlen(word), err));
    }
    return ST_OK;
}

static enum status check_options(const char *const *values, struct error *err)
{
    if (values[FLAG_SYSTEM] && !is_utf8(text_of(values[FLAG_SYSTEM])))
        return fail(err, ST_INVALID, "--system is not UTF-8");

    const char *temperature = values[FLAG_TEMPERATURE];
    char *end;
    if (temperature && (!(strtof(temperature, &end) >= 0) || *end))
        return fail(err, ST_INVALID, "--temperature takes a number from 0 up, not '%s'",
                    temperature);
    return ST_OK;
}

static enum status run(struct chat_session *chat, struct error *err)
{
    TRY(check_options(chat->arguments->values, err));
    TRY(call_init(&chat->call, chat->arguments, "/v1/chat/completions", err));
    if (chat->arguments->operand_count == 0 && isatty(STDIN_FILENO))
        return converse(chat, err);

    TRY(gather_prompt(chat, err));
    if (chat->prompt.length == 0)
        return fail(err, ST_INVALID, "the prompt is empty");
    return ask(chat, (struct text){chat->prompt.data, chat->prompt.length}, false, err);
}

enum status command_chat(const struct arguments *arguments, struct error *err)
{
    struct chat_session chat = {.arguments = arguments, .turns = json_array()};
    enum status status = run(&chat, err);

    call_fini(&chat.call);
    json_decref(chat.turns);
    bytes_fini(&chat.prompt);
    lines_close(&chat.input);
    return status;
}
