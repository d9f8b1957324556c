/* chat.h: turns a conversation into a prompt by a model's chat template, as transformers'
 * apply_chat_template() does.
 *
 * Threads: a template never changes, so any thread may render it. Rendering computes, so it belongs
 * off the event loop. */
#pragma once

#include "formats/json/tree.h"
#include "text/tokenizer/tokenizer.h"

struct chat_template;

/* A special token that a template knows by a name, such as "pad_token". */
struct named_token {
    const char *name;
    struct text text;
};

/* `bytes` is NULL for what the model does not have. */
struct chat_template_sources {
    struct text usual, tool_use;
    struct text bos_token, eos_token;
    const struct named_token *other_tokens;
    size_t other_token_count;
    bool are_named; /* the model has a set of templates, perhaps with more than these two */
};

/* Copies the sources. A template that does not compile fails each rendering instead, with the
 * cause, since the model can still complete plain prompts. */
MUST_CHECK enum status chat_template_create(const struct chat_template_sources *sources,
                                            struct chat_template **out, struct error *err);

/* Likewise from a checkpoint's files. `*out` is NULL if they have no template. */
MUST_CHECK enum status chat_template_load(const char *folder, struct chat_template **out,
                                          struct error *err);

void chat_template_destroy(struct chat_template *template); /* accepts NULL */

/* The Jinja that a conversation with or without tools goes through. It tells how the model writes
 * its replies. */
struct text chat_template_source(const struct chat_template *template, bool has_tools);

bool chat_template_is_named(const struct chat_template *template);

/* Tells the model's tokenizer which of its added tokens are markers. `template` may be NULL. */
void chat_template_set_markers(const struct chat_template *template, struct tokenizer *tokenizer);

/* Fails as each rendering without tools would, if the template for those does not compile. */
MUST_CHECK enum status chat_template_check(const struct chat_template *template, struct error *err);

struct conversation {
    /* An array, as transformers takes it: each has a `role`, and a `content` that is a string or
     * null. A past call's `arguments` is an object. */
    const struct json_tree *messages;

    const struct json_tree *tools;     /* NULL, or an array in the form of OpenAI's chat API */
    const struct json_tree *variables; /* NULL, or an object with more of them for the template */

    bool omits_generation_prompt;
    bool continues_final_message; /* the prompt ends where that message's content does */

    /* What no client wrote, such as an embedder's prompt, counts as the template's own text. */
    size_t trusted_message_count; /* the first so many */
    bool trusts_variables;
};

struct chat_prompt {
    struct text text;

    /* The parts that came from the conversation, for the tokenizer's `literals`. A message's role
     * is not among them if it is a standard one, since some templates spell a special token with
     * it. Nor are the markers of reasoning and of calls in an assistant's content. */
    const struct text_range *literals;
    size_t literal_count;
};

/* The prompt goes into the arena, and working memory is charged to its quota. ST_INVALID if the
 * template raises an exception or passes a limit, if there are tools and it ignores them, if it
 * ignores past calls and we cannot write them into their messages' content, or if a variable has
 * the name of one that we set. The text has a NUL after it. */
MUST_CHECK enum status chat_template_render(const struct chat_template *template,
                                            const struct conversation *conversation,
                                            struct arena *arena, struct chat_prompt *out,
                                            struct error *err);
