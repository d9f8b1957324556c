/* prompts.c: from what a client says that its texts are, to the model's prompt for them. */
#include <string.h>

#include "base/macros.h"
#include "models/text/model.h"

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

const struct prompt *text_find_prompt(const struct text_info *info, const char *name)
{
    for (size_t i = 0; i < info->prompt_count; i++)
        if (strcmp(info->prompts[i].name, name) == 0)
            return &info->prompts[i];
    return NULL;
}

/* To sentence-transformers, every model has the prompts "query" and "document", which are empty
 * unless its files fill them. So a default prompt never stands in for those two. */
static const struct prompt *find_or_empty(const struct text_info *info, const char *name)
{
    static const struct prompt empty = {"", {"", 0}};
    const struct prompt *prompt = text_find_prompt(info, name);
    return prompt ? prompt : &empty;
}

const char *text_task_for(const char *input_type)
{
    for (size_t i = 0; i < COUNT_OF(input_types); i++)
        if (strcmp(input_types[i].word, input_type) == 0)
            return input_types[i].prompt_name;
    return NULL;
}

enum status text_prompt_for(const struct text_info *info, const char *input_type,
                            const struct prompt **out, struct error *err)
{
    if ((*out = text_find_prompt(info, input_type)))
        return ST_OK;

    for (const struct input_type *type = input_types; type < input_types + COUNT_OF(input_types);
         type++) {
        if (strcmp(type->word, input_type) == 0) {
            *out = type->prompt_name ? find_or_empty(info, type->prompt_name) : NULL;
            return ST_OK;
        }
    }

    error_set(err, "'%.40s' is unknown; expected", input_type);
    for (size_t i = 0; i < COUNT_OF(input_types); i++)
        error_append(err, " '%s',", input_types[i].word);
    error_append(err, " or the name of one of the model's prompts");
    return ST_INVALID;
}
