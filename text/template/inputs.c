#include "text/template/inputs.h"

#include <errno.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "text/template/builtins.h"
#include "text/template/replies.h"
#include "text/template/str.h"

/* Each of these is harmless wherever a template puts it. The last two are a reranker's. */
#define STANDARD_ROLES "system developer user assistant tool function ipython query document"

#define RESERVED_NAMES                                                                        \
    "messages tools add_generation_prompt bos_token eos_token unk_token sep_token pad_token " \
    "cls_token mask_token"

/* What a value counts for beside its text, when the limits are raised for it. */
#define BYTES_PER_VALUE 16

/* Some templates, such as Gemma 4's, go through all the messages again for each one. */
#define STEPS_PER_PAIR_OF_MESSAGES 16
#define MAX_PAIRED_MESSAGES 5000

/* JSON */

static struct object import_string(struct jinja *jinja, struct text text, bool is_literal)
{
    if (text.length >= UINT32_MAX || utf8_valid_length(text.bytes, text.length) < text.length)
        jinja_fail(jinja, "a text of the conversation is not valid UTF-8");
    jinja_allow(jinja, text.length);
    return str_make(text, is_literal);
}

static struct object import_number(struct text spelling)
{
    char *end;
    errno = 0;
    int64_t integer = strtoll(spelling.bytes, &end, 10);
    if (*end)
        return object_float(strtod(spelling.bytes, NULL));
    if (errno != 0)
        return (struct object){OBJECT_HUGE, .bytes = spelling.bytes, .length = spelling.length};
    return object_integer(integer);
}

static struct object import(struct jinja *jinja, const struct json_tree *tree, bool is_literal);

static struct object import_container(struct jinja *jinja, const struct json_tree *tree,
                                      bool is_literal)
{
    bool has_keys = tree->kind == JSON_KIND_OBJECT;
    jinja_allow(jinja, tree->count * BYTES_PER_VALUE);
    struct object *items = jinja_alloc(jinja, tree->count * (has_keys ? 2 : 1), sizeof *items);

    jinja_descend(jinja);
    for (size_t i = 0, count = 0; i < tree->count; i++) {
        if (has_keys)
            items[count++] = import_string(jinja, text_of(tree->children[i].key), is_literal);
        items[count++] = import(jinja, &tree->children[i], is_literal);
    }
    jinja_ascend(jinja);
    return has_keys ? dict_make(jinja, items, tree->count)
                    : object_array(OBJECT_LIST, items, tree->count);
}

static struct object import(struct jinja *jinja, const struct json_tree *tree, bool is_literal)
{
    struct object object = object_none();
    if (tree->kind == JSON_KIND_OBJECT || tree->kind == JSON_KIND_ARRAY)
        object = import_container(jinja, tree, is_literal);
    else if (tree->kind == JSON_KIND_STRING)
        object = import_string(jinja, tree->text, is_literal);
    else if (tree->kind == JSON_KIND_OTHER)
        object = import_number(tree->text);
    else if (tree->kind == JSON_KIND_BOOL)
        object = object_bool(tree->is_true);
    object.is_literal = is_literal;
    return object;
}

/* Messages */

static void add_pair(struct jinja *jinja, struct object *pairs, struct object key,
                     struct object value)
{
    *pairs = list_join(jinja, *pairs, object_array(OBJECT_LIST, (struct object[]){key, value}, 2));
}

static const struct json_tree *find_reasoning(const struct json_tree *message)
{
    static const char *const keys[] = {"reasoning_content", "thinking", "reasoning"};

    const struct json_tree *reasoning = NULL;
    for (size_t i = 0; i < COUNT_OF(keys) && !reasoning; i++)
        reasoning = json_tree_member(message, keys[i]);
    return reasoning;
}

/* Members that are null are left out, and the reasoning gets both names that templates read. */
static struct object import_message(struct jinja *jinja, const struct json_tree *message,
                                    bool is_literal, bool keeps_calls)
{
    if (message->kind != JSON_KIND_OBJECT)
        jinja_fail(jinja, "each message must be an object");
    jinja_allow(jinja, (1 + message->count) * BYTES_PER_VALUE);

    struct object *pairs = jinja_alloc(jinja, 2 * (message->count + 2), sizeof *pairs);
    struct object *next = pairs;
    const struct json_tree *reasoning = find_reasoning(message);
    bool is_reply = json_tree_is(json_tree_member(message, "role"), "assistant");
    if (reasoning) {
        *next++ = str_own("thinking");
        *next++ = import(jinja, reasoning, is_literal);
    }
    for (size_t i = 0; i < message->count; i++) {
        const struct json_tree *member = &message->children[i];
        if (member->kind == JSON_KIND_NULL ||
            (!keeps_calls && strcmp(member->key, "tool_calls") == 0))
            continue;

        next[0] = import_string(jinja, text_of(member->key), is_literal);
        next[1] = import(jinja, member, is_literal);
        if (strcmp(member->key, "role") == 0 && member->kind == JSON_KIND_STRING)
            next[1].is_literal &= !is_among_words(member->text, STANDARD_ROLES);
        if (is_reply && strcmp(member->key, "content") == 0 && member->kind == JSON_KIND_STRING)
            next[1] = reply_trust_markers(jinja, next[1]);
        next += 2;
    }
    if (reasoning) {
        *next++ = str_own("reasoning_content");
        *next++ = pairs[1];
    }

    struct object dict = dict_make(jinja, pairs, (size_t)(next - pairs) / 2);
    dict.is_literal = is_literal;
    return dict;
}

static void write_calls_into_content(struct jinja *jinja, struct object message)
{
    const struct object *calls = dict_find(jinja, message.dict, str_own("tool_calls"));
    const struct object *given = dict_find(jinja, message.dict, str_own("content"));
    if (!calls)
        return;

    struct object content = given ? *given : str_own("");
    reply_append_calls(jinja, &content, *calls);
    dict_set(jinja, message.dict, str_own("content"), content);
}

static void mark_continuation(struct jinja *jinja, struct object message)
{
    struct object *content = dict_find(jinja, message.dict, str_own("content"));
    if (!content || content->kind != OBJECT_STRING)
        jinja_fail(jinja, "the final message has no text to continue");
    str_append(jinja, content, str_own(CONTINUATION_MARK " "));
}

static struct object import_messages(struct jinja *jinja, const struct conversation *conversation,
                                     enum past_calls past_calls)
{
    const struct json_tree *tree = conversation->messages;
    if (!tree || tree->kind != JSON_KIND_ARRAY || tree->count == 0)
        jinja_fail(jinja, "a conversation needs at least one message");

    uint64_t paired_count = MIN(tree->count, MAX_PAIRED_MESSAGES);
    jinja->max_steps += STEPS_PER_PAIR_OF_MESSAGES * paired_count * paired_count;
    jinja_allow(jinja, tree->count * BYTES_PER_VALUE);

    struct object *messages = jinja_alloc(jinja, tree->count, sizeof *messages);
    for (size_t i = 0; i < tree->count; i++) {
        messages[i] =
            import_message(jinja, &tree->children[i], i >= conversation->trusted_message_count,
                           past_calls != PAST_CALLS_LEFT_OUT);
        if (past_calls == PAST_CALLS_IN_CONTENT)
            write_calls_into_content(jinja, messages[i]);
    }
    if (conversation->continues_final_message)
        mark_continuation(jinja, messages[tree->count - 1]);

    struct object list = object_array(OBJECT_LIST, messages, tree->count);
    list.is_literal = true;
    return list;
}

/* Variables */

static void add_variables(struct jinja *jinja, struct object *pairs,
                          const struct conversation *conversation, const struct dict *tokens)
{
    const struct json_tree *tree = conversation->variables;
    if (tree->kind != JSON_KIND_OBJECT)
        jinja_fail(jinja, "its variables must be an object");

    const struct dict *variables = import(jinja, tree, !conversation->trusts_variables).dict;
    for (size_t i = 0; i < variables->count; i++) {
        struct text name = object_text(variables->keys[i]);
        if (is_among_words(name, RESERVED_NAMES) || dict_find(jinja, tokens, variables->keys[i]) ||
            jinja_find_builtin(jinja, jinja_functions, name))
            jinja_fail(jinja, "a request cannot set the variable '%.*s'", QUOTED(name));
        add_pair(jinja, pairs, variables->keys[i], variables->values[i]);
    }
}

struct object chat_inputs(struct jinja *jinja, const struct conversation *conversation,
                          const struct dict *tokens, enum past_calls past_calls)
{
    bool adds_prompt =
        !conversation->omits_generation_prompt && !conversation->continues_final_message;

    struct object pairs = object_array(OBJECT_LIST, NULL, 0);
    add_pair(jinja, &pairs, str_own("messages"), import_messages(jinja, conversation, past_calls));
    add_pair(jinja, &pairs, str_own("tools"),
             conversation->tools ? import(jinja, conversation->tools, true) : object_none());
    add_pair(jinja, &pairs, str_own("documents"), object_none());
    add_pair(jinja, &pairs, str_own("add_generation_prompt"), object_bool(adds_prompt));
    for (size_t i = 0; i < tokens->count; i++)
        add_pair(jinja, &pairs, tokens->keys[i], tokens->values[i]);
    if (conversation->variables)
        add_variables(jinja, &pairs, conversation, tokens);
    return dict_make(jinja, pairs.items, pairs.count / 2);
}
