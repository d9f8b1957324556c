/* generation_routes.c: the bodies of the generation routes, which a tiny model then answers. */
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/fuzz/route_rig.h"

/* It writes little, so that a prompt fits the context, but reads every part of a conversation. */
static const char chat_template[] =
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for message in messages %}{{ message.content }}"
    "{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}"
    "{% for call in message.tool_calls or [] %}"
    "<tool_call>{{ call.function[\"arguments\"]|tojson }}</tool_call>{% endfor %};{% endfor %}";

static const char *paths[] = {"/v1/chat/completions",
                              "/v1/completions",
                              "/v1/responses",
                              "/v1/messages",
                              "/v1/messages/count_tokens",
                              "/v2/models/m/generate",
                              "/v2/models/m/generate_stream"};

static struct route_rig rig = {.paths = {paths, COUNT_OF(paths)}};

/* Serves a fixture's files, and the template beside them. */
static void start(void)
{
    glob_t files;
    struct path pattern = source_path("tests/fixtures/checkpoints/llama-sharded-bf16/*");
    REQUIRE(glob(pattern.text, 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *file = files.gl_pathv[i];
        REQUIRE(symlink(file, scratch_path(strrchr(file, '/') + 1).text) == 0);
    }
    globfree(&files);
    scratch_write("chat_template.jinja", text_of(chat_template));

    char flag[PATH_MAX + 2];
    snprintf(flag, sizeof flag, "m=%s", scratch_folder());
    const char *source = arena_strdup(&rig.arena, flag);
    REQUIRE(source);
    route_rig_start(&rig, (struct string_list){&source, 1});
}

bool fuzz_generation(struct text input)
{
    if (!rig.api.catalog)
        start();
    return route_rig_post(&rig, input);
}
