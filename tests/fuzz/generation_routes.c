/* generation_routes.c: the bodies of the generation routes, which a tiny model then answers. */
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "tests/fuzz/route_rig.h"

/* It writes little, so that a prompt fits the context, but reads every part of a conversation. Its
 * comment has the markers by which calls and reasoning are told. */
static const char chat_template[] =
    "{# <tool_call> \"arguments\" <think> #}"
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for message in messages %}{{ message.reasoning_content }}{{ message.content }}"
    "{% for call in message.tool_calls or [] %}{{ call.function.arguments|tojson }}{% endfor %}."
    "{% endfor %}";

static const char *paths[] = {"/v1/chat/completions",
                              "/v1/completions",
                              "/v1/responses",
                              "/v1/messages",
                              "/v1/messages/count_tokens",
                              "/v2/models/m/generate",
                              "/v2/models/m/generate_stream"};

static struct route_rig rig = {.paths = {paths, COUNT_OF(paths)}};

static void borrow_files(const char *pattern)
{
    glob_t files;
    REQUIRE(glob(source_path(pattern).text, 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        const char *file = files.gl_pathv[i];
        REQUIRE(symlink(file, scratch_path(strrchr(file, '/') + 1).text) == 0);
    }
    globfree(&files);
}

/* The Llama's own tokenizer has no decoder. */
static void start(void)
{
    borrow_files("tests/fixtures/checkpoints/llama-sharded-bf16/config.json");
    borrow_files("tests/fixtures/checkpoints/llama-sharded-bf16/model*");
    borrow_files("tests/fixtures/checkpoints/qwen2-embedder/tokenizer*");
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
