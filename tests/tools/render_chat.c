/* render_chat.c: renders conversations for the tests.
 *
 *   render-chat < requests
 *
 * A request is a line of JSON. With a "template" (and perhaps "bos_token" and "eos_token") or a
 * "folder", it changes the template. With "messages" (and perhaps "tools", "variables",
 * "omits_generation_prompt", "continues_final_message" and a "quota" in bytes), it gets a line of
 * JSON in reply: {"text", "literals"} or {"error"}. */
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/quota.h"
#include "formats/json/writer.h"
#include "text/template/chat.h"

#define MAX_JSON_DEPTH 2000

static struct text text_member(const struct json_tree *request, const char *key)
{
    const struct json_tree *member = json_tree_member(request, key);
    return member ? member->text : (struct text){0};
}

static bool is_set(const struct json_tree *request, const char *key)
{
    const struct json_tree *member = json_tree_member(request, key);
    return member && member->is_true;
}

static enum status change_template(const struct json_tree *request, struct chat_template **template,
                                   struct arena *arena, struct error *err)
{
    struct text folder = text_member(request, "folder");
    struct chat_template_sources sources = {
        .usual = text_member(request, "template"),
        .bos_token = text_member(request, "bos_token"),
        .eos_token = text_member(request, "eos_token"),
    };
    if (!folder.bytes && !sources.usual.bytes)
        return ST_OK;

    chat_template_destroy(*template);
    *template = NULL;
    if (!folder.bytes)
        return chat_template_create(&sources, template, err);
    const char *path = arena_strndup(arena, folder.bytes, folder.length);
    return path ? chat_template_load(path, template, err) : arena_fail(arena, err);
}

static enum status render(const struct chat_template *template, const struct json_tree *request,
                          struct json_writer *json, struct error *err)
{
    struct conversation conversation = {
        .messages = json_tree_member(request, "messages"),
        .tools = json_tree_member(request, "tools"),
        .variables = json_tree_member(request, "variables"),
        .omits_generation_prompt = is_set(request, "omits_generation_prompt"),
        .continues_final_message = is_set(request, "continues_final_message"),
    };
    if (!template)
        return fail(err, ST_NOT_FOUND, "there is no template");

    const char *limit = text_member(request, "quota").bytes;
    struct quota quota = {limit ? strtoull(limit, NULL, 10) : SIZE_MAX, .flag = "quota"};
    struct arena arena = {.quota = &quota};
    struct chat_prompt prompt;
    enum status status = chat_template_render(template, &conversation, &arena, &prompt, err);
    if (status == ST_OK) {
        json_write_text(json, "text", prompt.text);
        json_write_elements(json, "literals", prompt.literals, DT_U32,
                            2 * (int64_t)prompt.literal_count);
    }
    arena_fini(&arena);
    return status;
}

static enum status answer(struct text line, struct chat_template **template, struct arena *arena,
                          struct error *err)
{
    struct json_reader reader =
        json_reader_make(line.bytes, line.length, MAX_JSON_DEPTH, arena, err);
    struct json_tree request;
    TRY(json_read_tree(&reader, &request));
    TRY(change_template(&request, template, arena, err));
    if (!json_tree_member(&request, "messages"))
        return ST_OK;

    struct buffer reply = {.arena = arena};
    struct json_writer json = {.buffer = &reply};
    json_begin_object(&json, NULL);
    if (render(*template, &request, &json, err) != ST_OK)
        json_write_string(&json, "error", err->text);
    json_end_object(&json);
    buffer_append_text(&reply, "\n");

    for (const struct buffer_piece *piece = reply.first; piece; piece = piece->next)
        fwrite(piece->bytes, 1, piece->size_bytes, stdout);
    return buffer_status(&reply, err);
}

int main(void)
{
    struct chat_template *template = NULL;
    struct error err;
    enum status status = ST_OK;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; status == ST_OK && (length = getline(&line, &capacity, stdin)) > 0;) {
        struct arena arena = {0};
        status = answer((struct text){line, (size_t)length}, &template, &arena, &err);
        arena_fini(&arena);
    }
    if (status != ST_OK)
        fprintf(stderr, "render-chat: %s\n", err.text);

    free(line);
    chat_template_destroy(template);
    return status == ST_OK ? 0 : 1;
}
