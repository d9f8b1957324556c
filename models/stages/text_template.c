/* text_template.c: puts a text or a pair into the model's chat template, as sentence-transformers
 * does.
 *
 * A text is a user's message, and a pair is two with the roles "query" and "document". A prompt
 * goes before them as a system message. The rendering is cut as any text is, and the tokens that
 * the template ends with then take the place of its last ones, since a model may pool just there.
 *
 * Each text is rendered as its turn comes, so a long query is never held once for each document. */
#include <string.h>

#include "base/macros.h"
#include "models/stages/text.h"
#include "text/template/chat.h"

#define MAX_MESSAGES 3

/* Of a query, times its documents. It is enough for 32,000 tokens and the usual most documents. */
#define MAX_REPEATED_BYTES (256 * MIB)

/* `second.bytes` is NULL for a single text. */
struct message_texts {
    struct text prompt, first, second;
};

/* Rendering */

/* What a message's tree points to. */
struct message_nodes {
    struct json_tree members[2], part, part_members[2];
};

static struct json_tree string_member(const char *key, struct text text)
{
    return (struct json_tree){JSON_KIND_STRING, .key = key, .text = text};
}

static struct json_tree make_message(const struct template_use *use, const char *role,
                                     struct text content, struct message_nodes *nodes)
{
    nodes->members[0] = string_member("role", text_of(role));
    nodes->members[1] = string_member("content", content);
    if (use->has_parts) {
        nodes->part_members[0] = string_member("type", text_of("text"));
        nodes->part_members[1] = string_member("text", content);
        nodes->part =
            (struct json_tree){JSON_KIND_OBJECT, .children = nodes->part_members, .count = 2};
        nodes->members[1] = (struct json_tree){JSON_KIND_ARRAY, .key = "content",
                                               .children = &nodes->part, .count = 1};
    }
    return (struct json_tree){JSON_KIND_OBJECT, .children = nodes->members, .count = 2};
}

static enum status render(struct text_state *state, struct message_texts texts,
                          struct chat_prompt *out, struct error *err)
{
    const struct template_use *use = &state->info->template_use;
    const char *const roles[MAX_MESSAGES] = {"system", texts.second.bytes ? "query" : "user",
                                             "document"};
    const struct text contents[MAX_MESSAGES] = {texts.prompt, texts.first, texts.second};
    struct message_nodes nodes[MAX_MESSAGES];
    struct json_tree messages[MAX_MESSAGES];

    bool has_prompt = texts.prompt.length > 0;
    struct json_tree list = {JSON_KIND_ARRAY, .children = messages};
    for (size_t i = has_prompt ? 0 : 1; i < MAX_MESSAGES && contents[i].bytes; i++)
        messages[list.count++] = make_message(use, roles[i], contents[i], &nodes[i]);

    struct json_tree task = string_member("task", text_of(state->task ? state->task : ""));
    struct json_tree variables = {JSON_KIND_OBJECT, .children = &task,
                                  .count = state->task != NULL};
    struct conversation conversation = {
        .messages = &list,
        .variables = &variables,
        .omits_generation_prompt = !use->adds_generation_prompt,
        .trusted_message_count = has_prompt,
        .trusts_variables = true,
    };
    return chat_template_render(use->template, &conversation, &state->scratch, out, err);
}

static void request_prompt(struct encode_request *request, const struct chat_prompt *prompt)
{
    request->first = prompt->text;
    request->second = (struct text){0};
    request->literals = prompt->literals;
    request->literal_count = prompt->literal_count;
    request->add_special_tokens = false;
    request->max_second_tokens = 0;
}

/* Pairs */

/* A template that knows only the roles of a chat would leave the model nothing to score. */
static enum status check_takes_pairs(struct text_state *state, struct error *err)
{
    struct message_texts pair = {.first = text_of("alpha"), .second = text_of("bravo")};
    struct message_texts other_query = {.first = text_of("charlie"), .second = pair.second};
    struct message_texts other_document = {.first = pair.first, .second = text_of("foxtrot")};

    struct chat_prompt usual, by_query, by_document;
    TRY(render(state, pair, &usual, err));
    TRY(render(state, other_query, &by_query, err));
    TRY(render(state, other_document, &by_document, err));
    if (texts_equal(usual.text, by_query.text) || texts_equal(usual.text, by_document.text))
        return fail(err, ST_UNSUPPORTED,
                    "the model's chat template leaves out messages with the role 'query' or "
                    "'document', so it cannot take a pair");
    return ST_OK;
}

/* A request holds its query once, but it is rendered and read again with each document. */
static enum status check_repeated_query(const struct text_state *state, struct error *err)
{
    struct text query = state->texts[0];
    bool is_repeated = state->count > 1 && state->texts[1].bytes == query.bytes;
    if (!is_repeated || query.length <= MAX_REPEATED_BYTES / state->count)
        return ST_OK;
    return fail(err, ST_TOO_LARGE,
                "the model's chat template repeats the query's %zu bytes for each of %zu "
                "documents, and the limit is %zu bytes in all",
                query.length, state->count, MAX_REPEATED_BYTES);
}

/* Cuts one of the request's texts to a document's limit, before it is lost in the rendering. */
static enum status cut_document(struct text_state *state, const struct encode_request *request,
                                struct text *document, struct error *err)
{
    struct encode_request alone = {
        .first = *document,
        .lowercase = request->lowercase,
        .want_offsets = true,
        .max_tokens = request->max_second_tokens,
        .side = request->side,
        .literals = &(struct text_range){0, (uint32_t)document->length},
        .literal_count = document->length > 0,
    };
    struct encoding tokens;
    TRY(tokenizer_encode(state->info->tokenizer, &alone, &state->scratch, &tokens, err));
    if (!tokens.truncated)
        return ST_OK;

    bool keeps_start = request->side == TRUNCATE_RIGHT;
    size_t begin = keeps_start ? 0 : tokens.offsets[0].begin;
    size_t end = keeps_start ? tokens.offsets[tokens.count - 1].end : document->length;
    *document = (struct text){document->bytes + begin, end - begin};
    state->has_cut_document = true;
    return ST_OK;
}

enum status text_apply_template(struct text_state *state, struct encode_request *request,
                                struct error *err)
{
    state->has_cut_document = false;
    if (request->second.bytes && state->next == 0) {
        TRY(check_takes_pairs(state, err));
        TRY(check_repeated_query(state, err));
    }

    struct text *document = state->query_vectors ? &request->first : &request->second;
    if (document->bytes && request->max_second_tokens > 0)
        TRY(cut_document(state, request, document, err));

    struct chat_prompt prompt;
    TRY(render(state, (struct message_texts){state->prompt, request->first, request->second},
               &prompt, err));
    request_prompt(request, &prompt);
    return ST_OK;
}

/* The template's last tokens */

static enum status encode_filler(struct text_state *state, const char *filler, struct encoding *out,
                                 struct error *err)
{
    struct message_texts texts = {state->prompt, .first = text_of(filler)};
    if (state->second_texts)
        texts.second = texts.first;

    struct chat_prompt prompt;
    struct encode_request request = {.lowercase = state->info->lowercases};
    TRY(render(state, texts, &prompt, err));
    request_prompt(&request, &prompt);
    return tokenizer_encode(state->info->tokenizer, &request, &state->scratch, out, err);
}

/* They are those that two renderings of different texts both end with. */
static enum status find_suffix(struct text_state *state, struct error *err)
{
    struct encoding a = {0}, b = {0};
    enum status status = encode_filler(state, "0", &a, err);
    if (status == ST_OK)
        status = encode_filler(state, "1 2 3 4", &b, err);
    if (status != ST_OK && status != ST_INVALID)
        return status;

    size_t count = 0;
    while (count < MIN(a.count, b.count) &&
           a.ids[a.count - 1 - count] == b.ids[b.count - 1 - count])
        count++;
    if (count == MIN(a.count, b.count))
        count = 0;

    int32_t *suffix = ARENA_NEW(state->binding->arena, int32_t, count);
    if (!suffix)
        return arena_fail(state->binding->arena, err);
    for (size_t i = 0; i < count; i++)
        suffix[i] = a.ids[a.count - count + i];
    state->suffix = suffix;
    state->suffix_count = count;
    return ST_OK;
}

enum status text_finish_template(struct text_state *state, struct encoding *tokens,
                                 struct error *err)
{
    tokens->truncated |= state->has_cut_document;
    if (!state->info->template_use.restores_suffix || tokens->count < state->max_tokens)
        return ST_OK;
    if (!state->suffix)
        TRY(find_suffix(state, err));

    size_t count = MIN(state->suffix_count, tokens->count);
    memcpy(tokens->ids + tokens->count - count, state->suffix + state->suffix_count - count,
           count * sizeof *tokens->ids);
    return ST_OK;
}
