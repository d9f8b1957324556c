/* templates.c: arbitrary chat templates, on a fixed conversation. */
#include "base/macros.h"
#include "base/quota.h"
#include "base/utf8.h"
#include "tests/fuzz/target.h"
#include "text/template/chat.h"

#define QUOTA_BYTES (4 * MIB)

/* Only the conversation has this, unless the template spells it. */
#define SIGN "\xC2\xA7"

static const char request[] =
    "{\"messages\": ["
    "  {\"role\": \"system\", \"content\": \" Be brief." SIGN "\\n\"},"
    "  {\"role\": \"user\", \"content\": \"\\u00dfa,\\u03a3 'b' <\\ud83d\\ude00>\\u0000" SIGN "\"},"
    "  {\"role\": \"assistant\", \"content\": null, \"reasoning\": \"\", \"tool_calls\": ["
    "    {\"function\": {\"name\": \"f\", \"arguments\": {\"" SIGN "\": [1, -2.5, true, null]}}}]},"
    "  {\"role\": \"tool\", \"content\": \"12\"}],"
    " \"tools\": [{\"function\": {\"name\": \"f\", \"parameters\": {\"type\": \"object\"}}}],"
    " \"variables\": {\"n\": -9223372036854775808, \"h\": 99999999999999999999, \"x\": NaN}}";

static void check_prompt(const struct chat_prompt *prompt, bool may_spell_sign)
{
    const char *bytes = prompt->text.bytes;
    REQUIRE(utf8_valid_length(bytes, prompt->text.length) == prompt->text.length);

    size_t own_begin = 0;
    for (size_t i = 0; i <= prompt->literal_count; i++) {
        size_t own_end =
            i < prompt->literal_count ? prompt->literals[i].begin : prompt->text.length;
        REQUIRE(own_begin <= own_end && own_end <= prompt->text.length);
        REQUIRE(!utf8_is_continuation(bytes[own_begin]) && !utf8_is_continuation(bytes[own_end]));
        REQUIRE(may_spell_sign || !memmem(bytes + own_begin, own_end - own_begin, SIGN, 2));
        if (i < prompt->literal_count) {
            REQUIRE(prompt->literals[i].end > own_end);
            own_begin = prompt->literals[i].end;
        }
    }
}

static bool render(const struct chat_template *template, struct text source)
{
    struct quota quota = {.limit_bytes = QUOTA_BYTES, .flag = "--quota"};
    struct arena arena = {.quota = &quota};
    struct error err = {""};
    struct json_reader reader = json_reader_make(request, sizeof request - 1, 16, &arena, &err);
    struct json_tree tree;
    REQUIRE(json_read_tree(&reader, &tree) == ST_OK);

    /* A template is refused for the tools and the calls that it leaves out. */
    bool reads_calls = memmem(source.bytes, source.length, "tool_calls", strlen("tool_calls"));
    struct json_tree *assistant = &json_tree_member(&tree, "messages")->children[2];
    assistant->count -= !reads_calls;

    bool reads_tools = memmem(source.bytes, source.length, "tools", strlen("tools"));
    struct conversation conversation = {
        .messages = json_tree_member(&tree, "messages"),
        .tools = reads_tools ? json_tree_member(&tree, "tools") : NULL,
        .variables = json_tree_member(&tree, "variables"),
        .continues_final_message = source.length > 0 && source.bytes[0] == '~',
    };
    struct chat_prompt prompt;
    bool is_valid =
        is_accepted(chat_template_render(template, &conversation, &arena, &prompt, &err), &err);
    if (is_valid)
        check_prompt(&prompt, memchr(source.bytes, SIGN[1], source.length) ||
                                  memchr(source.bytes, '\\', source.length));

    arena_fini(&arena);
    REQUIRE(quota.used_bytes == 0);
    return is_valid;
}

/* The input is the template. If it starts with a ~, the final message is continued. */
bool fuzz_template(struct text input)
{
    struct chat_template_sources sources = {input, .bos_token = text_of("<s>")};
    struct chat_template *template;
    struct error err = {""};
    REQUIRE(chat_template_create(&sources, &template, &err) == ST_OK);

    bool is_valid = render(template, input);
    chat_template_destroy(template);
    return is_valid;
}
