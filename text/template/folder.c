/* folder.c: finds a checkpoint's chat templates and special tokens, where transformers looks. */
#include <dirent.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/macros.h"
#include "formats/json/file.h"
#include "text/template/chat.h"
#include "text/tokenizer/spec.h"
#include "text/tokenizer/special_tokens.h"

#define NAMED_FOLDER "additional_chat_templates"

struct template_folder {
    const char *name;
    struct arena arena;
    struct token_sources files;
    json_t *model_config;

    struct chat_template_sources sources;
    struct named_token *tokens;
    bool has_template;
};

static enum status read_optional_json(struct template_folder *folder, const char *file,
                                      json_t **root, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_write(path, folder->name, file, err));
    enum status status = json_file_read(path, root, err);
    return status == ST_NOT_FOUND ? ST_OK : status;
}

/* Templates */

static enum status read_template_file(struct template_folder *folder, const char *file,
                                      struct text *source, struct error *err)
{
    char path[PATH_MAX];
    char *text;
    size_t length;
    TRY(path_write(path, folder->name, file, err));
    enum status status = file_read_text(path, &text, &length, err);
    if (status != ST_OK)
        return status == ST_NOT_FOUND ? ST_OK : status;

    *source = (struct text){arena_strndup(&folder->arena, text, length), length};
    free(text);
    folder->has_template = true;
    return source->bytes ? ST_OK : arena_fail(&folder->arena, err);
}

static enum status look_for_named_files(struct template_folder *folder, struct error *err)
{
    char path[PATH_MAX];
    TRY(path_write(path, folder->name, NAMED_FOLDER, err));
    DIR *files = opendir(path);
    if (!files)
        return ST_OK;

    for (const struct dirent *entry; (entry = readdir(files));) {
        const char *extension = strrchr(entry->d_name, '.');
        if (extension && strcmp(extension, ".jinja") == 0) {
            folder->has_template = true;
            folder->sources.are_named |= strcmp(entry->d_name, "default.jinja") != 0;
        }
    }
    closedir(files);
    return ST_OK;
}

/* The setting is a template, a list of {name, template}, or an object of templates by name. */
static struct text find_named(const json_t *setting, const char *name)
{
    const json_t *found = spec_get(setting, name);
    for (size_t i = 0; i < json_array_size(setting); i++)
        if (text_equals(spec_string(spec_get(json_array_get(setting, i), "name")), name))
            found = spec_get(json_array_get(setting, i), "template");
    return spec_string(found);
}

static enum status find_templates(struct template_folder *folder, struct error *err)
{
    struct chat_template_sources *sources = &folder->sources;
    TRY(look_for_named_files(folder, err));
    TRY(read_template_file(folder, "chat_template.jinja", &sources->usual, err));
    TRY(read_template_file(folder, NAMED_FOLDER "/default.jinja", &sources->usual, err));
    TRY(read_template_file(folder, NAMED_FOLDER "/tool_use.jinja", &sources->tool_use, err));

    const json_t *setting = spec_get(folder->files.settings, "chat_template");
    if (folder->has_template || !setting)
        return ST_OK;

    folder->has_template = true;
    sources->usual =
        json_is_string(setting) ? spec_string(setting) : find_named(setting, "default");
    sources->are_named = !json_is_string(setting);
    sources->tool_use = find_named(setting, "tool_use");
    return ST_OK;
}

/* Special tokens */

static enum status add_token(struct template_folder *folder, const char *name, const char *text,
                             struct error *err)
{
    if (!text)
        return ST_OK;

    size_t *count = &folder->sources.other_token_count;
    folder->tokens = arena_grow(&folder->arena, folder->tokens, *count, sizeof *folder->tokens);
    if (!folder->tokens)
        return arena_fail(&folder->arena, err);
    folder->tokens[(*count)++] = (struct named_token){name, text_of(text)};
    folder->sources.other_tokens = folder->tokens;
    return ST_OK;
}

static enum status add_named_tokens(struct template_folder *folder, json_t *object,
                                    const char *suffix, struct error *err)
{
    const char *name;
    const json_t *token;
    json_object_foreach(object, name, token)
    {
        const char *last_word = strrchr(name, '_');
        const json_t *content = json_is_object(token) ? spec_get(token, "content") : token;
        if (!suffix || (last_word && strcmp(last_word, suffix) == 0))
            TRY(add_token(folder, name, json_string_value(content), err));
    }
    return ST_OK;
}

static enum status find_tokens(struct template_folder *folder, struct error *err)
{
    struct token_sources *files = &folder->files;
    TRY(read_optional_json(folder, "config.json", &folder->model_config, err));
    TRY(read_optional_json(folder, "special_tokens_map.json", &files->token_map, err));
    TRY(family_choose(files->settings, folder->model_config, files->spec, &files->family, err));
    TRY(special_tokens_merge(files, err));

    for (enum special_role role = 0; role < ROLE_COUNT; role++)
        TRY(add_token(folder, special_role_keys[role], special_token(files, role), err));
    TRY(add_named_tokens(folder, files->settings, "_token", err));
    return add_named_tokens(folder, spec_get(files->settings, "model_specific_special_tokens"),
                            NULL, err);
}

static enum status load(struct template_folder *folder, struct chat_template **out,
                        struct error *err)
{
    struct token_sources *files = &folder->files;
    TRY(read_optional_json(folder, "tokenizer_config.json", &files->settings, err));
    if (!files->settings)
        files->settings = json_object();
    files->spec = json_object(); /* tokenizer.json is large, and names no token but for padding */
    if (!files->settings || !files->spec)
        return fail_no_memory(err);

    TRY(find_templates(folder, err));
    if (!folder->has_template)
        return ST_OK;
    TRY(find_tokens(folder, err));
    return chat_template_create(&folder->sources, out, err);
}

enum status chat_template_load(const char *folder, struct chat_template **out, struct error *err)
{
    struct template_folder reading = {.name = folder};
    *out = NULL;
    enum status status = load(&reading, out, err);

    json_decref(reading.files.settings);
    json_decref(reading.files.token_map);
    json_decref(reading.files.spec);
    json_decref(reading.model_config);
    arena_fini(&reading.arena);
    return status;
}
