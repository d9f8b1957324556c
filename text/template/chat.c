#include "text/template/chat.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "text/template/evaluate.h"
#include "text/template/inputs.h"
#include "text/template/replies.h"
#include "text/template/str.h"

/* The longest real templates have about 20 KB. */
#define MAX_SOURCE_BYTES MIB

struct compiled_template {
    struct text source;
    struct jinja_program program; /* it has no root if the source does not compile */
    struct error problem;         /* and then this is why */
};

struct chat_template {
    struct arena arena;
    struct compiled_template usual, tool_use;
    const struct dict *tokens;
    bool is_named;
};

/* Compiling */

struct template_creation {
    const struct chat_template_sources *sources;
    struct chat_template *template;
};

static struct text copy_text(struct jinja *jinja, struct text text)
{
    if (!text.bytes)
        return text;

    char *copy = JINJA_NEW(jinja, char, text.length + 1);
    return (struct text){memcpy(copy, text.bytes, text.length), text.length};
}

static void add_token(struct jinja *jinja, struct object *pairs, struct named_token token)
{
    if (!token.text.bytes)
        return;
    if (utf8_valid_length(token.text.bytes, token.text.length) < token.text.length)
        jinja_fail(jinja, "the model's %s is not valid UTF-8", token.name);

    list_append(jinja, pairs, str_make(copy_text(jinja, text_of(token.name)), false));
    list_append(jinja, pairs, str_make(copy_text(jinja, token.text), false));
}

static void copy_sources(struct jinja *jinja, void *context)
{
    const struct template_creation *creation = context;
    const struct chat_template_sources *sources = creation->sources;
    jinja_allow(jinja, sources->usual.length + sources->tool_use.length);
    creation->template->is_named = sources->are_named;
    creation->template->usual.source = copy_text(jinja, sources->usual);
    creation->template->tool_use.source = copy_text(jinja, sources->tool_use);

    struct object pairs = object_array(OBJECT_LIST, NULL, 0);
    add_token(jinja, &pairs, (struct named_token){"bos_token", sources->bos_token});
    add_token(jinja, &pairs, (struct named_token){"eos_token", sources->eos_token});
    for (size_t i = 0; i < sources->other_token_count; i++)
        add_token(jinja, &pairs, sources->other_tokens[i]);
    creation->template->tokens = dict_make(jinja, pairs.items, pairs.count / 2).dict;
}

static void compile(struct jinja *jinja, void *context)
{
    struct compiled_template *compiled = context;
    if (!compiled->source.bytes)
        jinja_fail(jinja, "the model has only named ones, and none is the default");
    if (compiled->source.length > MAX_SOURCE_BYTES)
        jinja_fail(jinja, "it has %zu bytes, and the limit is %zu", compiled->source.length,
                   MAX_SOURCE_BYTES);
    compiled->program = jinja_resolve(jinja, jinja_parse(jinja, compiled->source));
}

static enum status try_compiling(struct compiled_template *compiled, struct arena *arena,
                                 struct error *err)
{
    enum status status = jinja_try(compile, compiled, arena, &compiled->problem);
    if (status == ST_OK || status == ST_INVALID)
        return ST_OK;
    return fail(err, status, "%s", compiled->problem.text);
}

static enum status fill(struct template_creation creation, struct error *err)
{
    struct chat_template *template = creation.template;
    TRY(jinja_try(copy_sources, &creation, &template->arena, err));
    TRY(try_compiling(&template->usual, &template->arena, err));
    return try_compiling(&template->tool_use, &template->arena, err);
}

enum status chat_template_create(const struct chat_template_sources *sources,
                                 struct chat_template **out, struct error *err)
{
    struct chat_template *template = calloc(1, sizeof *template);
    if (!template)
        return fail_no_memory(err);

    enum status status = fill((struct template_creation){sources, template}, err);
    if (status == ST_OK)
        *out = template;
    else
        chat_template_destroy(template);
    return status;
}

void chat_template_destroy(struct chat_template *template)
{
    if (template)
        arena_fini(&template->arena);
    free(template);
}

static const struct compiled_template *choose(const struct chat_template *template, bool has_tools)
{
    return has_tools && template->tool_use.source.bytes ? &template->tool_use : &template->usual;
}

struct text chat_template_source(const struct chat_template *template, bool has_tools)
{
    struct text source = choose(template, has_tools)->source;
    return source.bytes ? source : text_of("");
}

bool chat_template_is_named(const struct chat_template *template)
{
    return template->is_named;
}

void chat_template_set_markers(const struct chat_template *template, struct tokenizer *tokenizer)
{
    if (template && template->usual.program.root)
        tokenizer_add_markers(tokenizer, template->usual.source);
    if (template && template->tool_use.program.root)
        tokenizer_add_markers(tokenizer, template->tool_use.source);
}

static enum status check_compiled(const struct compiled_template *compiled, struct error *err)
{
    return compiled->program.root ? ST_OK : fail(err, ST_INVALID, "%s", compiled->problem.text);
}

enum status chat_template_check(const struct chat_template *template, struct error *err)
{
    return check_compiled(&template->usual, err);
}

/* Rendering */

struct chat_rendering {
    const struct jinja_program *program;
    const struct dict *tokens;
    struct conversation conversation;
    enum past_calls past_calls;
    struct object prompt; /* in the working memory */
};

/* If the template has trimmed the space after the mark, it would have trimmed the content too. */
static struct object cut_at_continuation(struct jinja *jinja, struct object prompt)
{
    struct text mark = text_of(CONTINUATION_MARK);
    size_t position = str_find_last(jinja, prompt, prompt.length, mark);
    if (position == STR_NOWHERE)
        jinja_fail(jinja, "it leaves out the final message, which therefore cannot be continued");

    size_t after = position + mark.length;
    struct object kept = str_part(jinja, prompt, 0, position);
    bool is_trimmed = after == prompt.length || prompt.bytes[after] != ' ';
    return is_trimmed ? str_strip(jinja, kept, object_none(), STR_RIGHT) : kept;
}

static void render(struct jinja *jinja, void *context)
{
    struct chat_rendering *rendering = context;
    struct object inputs =
        chat_inputs(jinja, &rendering->conversation, rendering->tokens, rendering->past_calls);
    rendering->prompt = jinja_render(jinja, rendering->program, inputs.dict);
    if (rendering->conversation.continues_final_message)
        rendering->prompt = cut_at_continuation(jinja, rendering->prompt);
}

/* Returns how many there are. `literals` may be NULL. */
static size_t list_literals(struct stored_span span, struct text_range *literals)
{
    size_t count = 0;
    for (size_t begin = 0, end; begin < span.text.length; begin = end) {
        end = store_origin_end(span, begin);
        if (store_is_literal(span, begin) && literals)
            literals[count] = (struct text_range){(uint32_t)begin, (uint32_t)end};
        count += store_is_literal(span, begin);
    }
    return count;
}

static enum status keep_prompt(struct object prompt, struct arena *arena, struct chat_prompt *out,
                               struct error *err)
{
    size_t count = list_literals(str_span(prompt), NULL);
    struct text_range *literals = ARENA_NEW(arena, struct text_range, count);
    const char *bytes = arena_strndup(arena, prompt.bytes, prompt.length);
    if (!literals || !bytes)
        return arena_fail(arena, err);

    list_literals(str_span(prompt), literals);
    *out = (struct chat_prompt){{bytes, prompt.length}, literals, count};
    return ST_OK;
}

static enum status make_prompt(struct chat_rendering rendering, struct arena *arena,
                               struct chat_prompt *out, struct error *err)
{
    struct arena work = arena_child(arena);
    enum status status = jinja_try(render, &rendering, &work, err);
    if (status == ST_OK)
        status = keep_prompt(rendering.prompt, arena, out, err);
    arena_fini(&work);
    return status;
}

/* A template ignores a part of a conversation if it gives the same prompt without it. */
static enum status compare_without(struct chat_rendering without, struct text prompt,
                                   struct arena *arena, bool *is_same, struct error *err)
{
    struct arena work = arena_child(arena);
    enum status status = jinja_try(render, &without, &work, err);
    *is_same = status == ST_OK && texts_equal(object_text(without.prompt), prompt);
    arena_fini(&work);
    return status == ST_INVALID ? ST_OK : status;
}

static enum status check_uses_tools(struct chat_rendering rendering, struct text prompt,
                                    struct arena *arena, struct error *err)
{
    bool is_same;
    rendering.conversation.tools = NULL;
    TRY(compare_without(rendering, prompt, arena, &is_same, err));
    if (is_same)
        return fail(err, ST_INVALID, "the model's chat template does not support tools");
    return ST_OK;
}

/* Those of a message that is continued come after the end of the prompt, and do not count. */
static bool has_past_calls(const struct conversation *conversation)
{
    const struct json_tree *messages = conversation->messages;
    for (size_t i = 0; i + conversation->continues_final_message < messages->count; i++) {
        const struct json_tree *calls = json_tree_member(&messages->children[i], "tool_calls");
        if (calls && calls->count > 0)
            return true;
    }
    return false;
}

/* A template such as SmolLM3's expects a reply's calls to be still in its content. */
static enum status restore_calls(struct chat_rendering rendering, struct text source,
                                 struct arena *arena, struct chat_prompt *prompt, struct error *err)
{
    bool is_same;
    rendering.past_calls = PAST_CALLS_LEFT_OUT;
    TRY(compare_without(rendering, prompt->text, arena, &is_same, err));
    if (!is_same)
        return ST_OK;
    if (!reply_knows_calls_of(source))
        return fail(err, ST_INVALID,
                    "the model's chat template leaves out the tool calls of earlier messages");

    rendering.past_calls = PAST_CALLS_IN_CONTENT;
    return make_prompt(rendering, arena, prompt, err);
}

enum status chat_template_render(const struct chat_template *template,
                                 const struct conversation *conversation, struct arena *arena,
                                 struct chat_prompt *out, struct error *err)
{
    const struct json_tree *tools = conversation->tools;
    const struct compiled_template *compiled = choose(template, tools != NULL);
    TRY(check_compiled(compiled, err));

    struct chat_rendering rendering = {&compiled->program, template->tokens,
                                       .conversation = *conversation};
    TRY(make_prompt(rendering, arena, out, err));
    if (tools && tools->count > 0)
        TRY(check_uses_tools(rendering, out->text, arena, err));
    if (has_past_calls(conversation))
        TRY(restore_calls(rendering, compiled->source, arena, out, err));
    return ST_OK;
}
