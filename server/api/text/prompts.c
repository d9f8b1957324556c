/* prompts.c: from what a client says that its texts are, to the model's prompt for them. */
#include "server/api/text/call.h"

#include "base/macros.h"

/* The words of Voyage, NVIDIA, Cohere and Jina. */
static const struct input_type {
    const char *word;
    const char *prompt_name; /* NULL for the model's default prompt */
} input_types[] = {
    {"query", "query"},
    {"search_query", "query"},
    {"retrieval.query", "query"},
    {"document", "document"},
    {"passage", "document"},
    {"search_document", "document"},
    {"retrieval.passage", "document"},
    {"classification", NULL},
    {"clustering", NULL},
    {"separation", NULL},
    {"text-matching", NULL},
};

const struct text *text_prompt_named(const struct text_call *call, const char *name)
{
    const struct text_info *info = call->model->text;
    for (size_t i = 0; i < info->prompt_count; i++)
        if (strcmp(info->prompts[i].name, name) == 0)
            return &info->prompts[i].text;
    return NULL;
}

static enum status fail_unknown(struct text_call *call, struct error *err)
{
    call->faulty_key = call->input_type_key;
    error_set(err, "%s: '%.40s' is unknown; expected", call->faulty_key, call->input_type);
    for (size_t i = 0; i < COUNT_OF(input_types); i++)
        error_append(err, " '%s',", input_types[i].word);
    error_append(err, " or the name of one of the model's prompts");
    return ST_INVALID;
}

/* Gives NULL where the model's default is right. To sentence-transformers, every model has the
 * prompts "query" and "document", which are empty unless its files fill them. So a default prompt
 * never stands in for those two. */
static enum status name_prompt(struct text_call *call, const char **out, struct error *err)
{
    *out = call->input_type;
    if (text_prompt_named(call, *out))
        return ST_OK;

    for (size_t i = 0; i < COUNT_OF(input_types); i++) {
        if (strcmp(input_types[i].word, call->input_type) != 0)
            continue;
        const char *name = input_types[i].prompt_name;
        bool matters = name && (call->model->text->default_prompt || text_prompt_named(call, name));
        *out = matters ? name : NULL;
        return ST_OK;
    }
    return fail_unknown(call, err);
}

enum status text_choose_prompt(struct text_call *call, struct error *err)
{
    const char *name = NULL;
    if (call->input_type)
        TRY(name_prompt(call, &name, err));
    if (call->prompt_name)
        name = call->prompt_name;
    if (!name)
        return ST_OK;

    const struct text *prompt = text_prompt_named(call, name);
    if (call->id_lists && prompt && prompt->length > 0) {
        call->faulty_key = call->prompt_name ? "prompt_name" : call->input_type_key;
        return fail(err, ST_INVALID,
                    "%s: the prompt '%.100s' cannot go before token ids; send text",
                    call->faulty_key, name);
    }
    text_add_parameter(call, (struct parameter){"prompt_name", PARAMETER_STRING, .string = name});
    return ST_OK;
}
