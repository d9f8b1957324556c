#include "text/folder.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json_file.h"
#include "base/macros.h"
#include "text/family.h"
#include "text/scratch.h"
#include "text/unicode.h"

#define CONFIG_FILE "tokenizer_config.json"

/* Owns all of its JSON. A file that is absent is NULL, which jansson reads as empty. */
struct folder {
    const char *name;
    struct error *err;
    char path[PATH_MAX];
    json_t *config, *model_config, *special_tokens, *added_tokens;
    json_t *spec;
    const struct family *family;
};

/* Valid until the next call. */
static const char *path_of(struct folder *folder, const char *file)
{
    snprintf(folder->path, sizeof folder->path, "%s/%s", folder->name, file);
    return folder->path;
}

/* A link to nothing counts, so that reading it reports what is wrong. */
static bool has_file(struct folder *folder, const char *file)
{
    return faccessat(AT_FDCWD, path_of(folder, file), F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static enum status read_object(struct folder *folder, const char *file, json_t **object)
{
    TRY(json_file_read(path_of(folder, file), object, folder->err));
    if (!json_is_object(*object))
        return fail(folder->err, ST_INVALID, "%s must hold an object, not a list", folder->path);
    return ST_OK;
}

static enum status read_optional(struct folder *folder, const char *file, json_t **object)
{
    return has_file(folder, file) ? read_object(folder, file, object) : ST_OK;
}

/* These two take over the value, which is NULL if it could not be made. */
static enum status put(struct folder *folder, json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0 ? ST_OK : fail_no_memory(folder->err);
}

static enum status append(struct folder *folder, json_t *list, json_t *value)
{
    return json_array_append_new(list, value) == 0 ? ST_OK : fail_no_memory(folder->err);
}

typedef enum status line_reader(struct folder *folder, struct text line, size_t index,
                                json_t *target);

static enum status split_lines(struct folder *folder, struct text rest, line_reader *take_line,
                               json_t *target)
{
    for (size_t index = 0; rest.length > 0; index++) {
        const char *newline = memchr(rest.bytes, '\n', rest.length);
        struct text line = {rest.bytes, newline ? (size_t)(newline - rest.bytes) : rest.length};
        size_t taken = line.length + (newline != NULL);
        rest = (struct text){rest.bytes + taken, rest.length - taken};

        line.length -= line.length > 0 && line.bytes[line.length - 1] == '\r';
        const char *problem = NULL;
        if (utf8_valid_length(line.bytes, line.length) < line.length ||
            memchr(line.bytes, '\0', line.length))
            problem = "is not UTF-8 text";
        else if (memchr(line.bytes, '\r', line.length))
            problem = "holds a carriage return; lines must end in LF or CRLF";
        if (problem)
            return fail(folder->err, ST_INVALID, "%s, line %zu %s", folder->path, index + 1,
                        problem);
        TRY(take_line(folder, line, index, target));
    }
    return ST_OK;
}

static enum status read_lines(struct folder *folder, const char *file, line_reader *take_line,
                              json_t *target)
{
    char *bytes;
    size_t length;
    TRY(file_read_text(path_of(folder, file), &bytes, &length, folder->err));

    enum status status = split_lines(folder, (struct text){bytes, length}, take_line, target);
    free(bytes);
    return status;
}

/* Every line is a token, whose id is its place, even if it is blank. */
static enum status take_token(struct folder *folder, struct text line, size_t index, json_t *tokens)
{
    line.length = unicode_skip_whitespace_back(line, line.length, 0);
    if (json_object_setn_new(tokens, line.bytes, line.length, json_integer((json_int_t)index)) != 0)
        return fail_no_memory(folder->err);
    return ST_OK;
}

static enum status take_merge(struct folder *folder, struct text line, size_t index, json_t *merges)
{
    if (line.length == 0 || (index == 0 && text_starts_with(line, TEXT("#version"))))
        return ST_OK;
    return append(folder, merges, json_stringn(line.bytes, line.length));
}

/* The configured token: a string, an object with flags, or NULL. As in transformers,
 * special_tokens_map.json counts only beside a configuration of the older kind. */
static json_t *configured(const struct folder *folder, const char *key)
{
    json_t *mapped = spec_get(folder->special_tokens, key);
    return mapped && !spec_get(folder->config, "added_tokens_decoder")
               ? mapped
               : spec_get(folder->config, key);
}

static const char *content_of(const json_t *token)
{
    return json_string_value(json_is_object(token) ? spec_get(token, "content") : token);
}

/* NULL if the tokenizer has no token in this role. */
static const char *special_content(const struct folder *folder, enum special_role role)
{
    const char *key = special_role_keys[role];
    if (!folder->family || configured(folder, key) || json_object_get(folder->config, key))
        return content_of(configured(folder, key));
    return folder->family->special_tokens[role];
}

/* Gives a post-processor its token as [content, id]. */
static enum status put_special(struct folder *folder, const char *key, enum special_role role)
{
    const char *content = special_content(folder, role);
    json_t *id =
        content ? spec_get(spec_get(spec_get(folder->spec, "model"), "vocab"), content) : NULL;
    if (!id)
        return fail(folder->err, ST_INVALID, "%s: the %s \"%s\" is not in the vocabulary",
                    folder->name, special_role_keys[role], content ? content : "");
    return put(folder, spec_get(folder->spec, "post_processor"), key,
               json_pack("[sO]", content, id));
}

static enum status read_wordpiece(struct folder *folder, json_t *model)
{
    const char *unknown = special_content(folder, ROLE_UNK);
    if (unknown)
        TRY(put(folder, model, "unk_token", json_string(unknown)));
    TRY(put(folder, model, "vocab", json_object()));
    return read_lines(folder, "vocab.txt", take_token, spec_get(model, "vocab"));
}

static enum status read_bpe(struct folder *folder, json_t *model)
{
    json_t *tokens = NULL;
    enum status status = read_object(folder, "vocab.json", &tokens);
    if (status == ST_OK)
        status = put(folder, model, "vocab", json_incref(tokens));
    json_decref(tokens);
    TRY(status);

    if (!has_file(folder, "merges.txt"))
        return fail(folder->err, ST_INVALID, "%s has vocab.json, but no merges.txt", folder->name);
    TRY(put(folder, model, "merges", json_array()));
    return read_lines(folder, "merges.txt", take_merge, spec_get(model, "merges"));
}

#define HOW_TO_CONVERT \
    "write one with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"

/* The files say nothing of the other stages, so those come from the family. */
static enum status read_bare_vocabulary(struct folder *folder, const char *file, const char *type,
                                        enum status (*read_model)(struct folder *, json_t *))
{
    if (folder->family) {
        folder->spec = json_loads(folder->family->stages, 0, NULL);
        if (!folder->spec)
            return fail_no_memory(folder->err);
    }

    json_t *model = spec_get(folder->spec, "model");
    if (!spec_has_type(model, type))
        return fail(folder->err, ST_UNSUPPORTED,
                    "%s has %s, but no tokenizer_class that is known to read it, and no "
                    "tokenizer.json; " HOW_TO_CONVERT,
                    folder->name, file);
    TRY(read_model(folder, model));

    if (!spec_get(folder->spec, "post_processor"))
        return ST_OK;
    TRY(put_special(folder, "cls", ROLE_CLS));
    return put_special(folder, "sep", ROLE_SEP);
}

static enum status read_description(struct folder *folder, const char **source)
{
    static const char *const sentencepiece_files[] = {
        "sentencepiece.bpe.model", "sentencepiece.model", "spiece.model", "spm.model",
        "tokenizer.model",
    };

    if (has_file(folder, *source = "tokenizer.json"))
        return read_object(folder, *source, &folder->spec);

    if (has_file(folder, *source = "vocab.txt")) {
        if (!folder->family && !spec_get(folder->config, "tokenizer_class"))
            folder->family = family_find("BertTokenizer", NULL);
        return read_bare_vocabulary(folder, *source, "WordPiece", read_wordpiece);
    }

    if (has_file(folder, *source = "vocab.json"))
        return read_bare_vocabulary(folder, *source, "BPE", read_bpe);

    for (size_t i = 0; i < COUNT_OF(sentencepiece_files); i++)
        if (has_file(folder, sentencepiece_files[i]))
            return fail(
                folder->err, ST_UNSUPPORTED,
                "%s is a SentencePiece model, and a tokenizer.json is needed; " HOW_TO_CONVERT,
                folder->path);

    return fail(
        folder->err, ST_NOT_FOUND,
        "%s has no tokenizer: expected tokenizer.json, vocab.txt, or vocab.json with merges.txt",
        folder->name);
}

static bool is_added(const json_t *list, const char *content)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *other = content_of(json_array_get(list, i));
        if (other && strcmp(other, content) == 0)
            return true;
    }
    return false;
}

/* `token` has the flags, if it is an object. */
static enum status add_special(struct folder *folder, json_t *list, const char *content,
                               json_t *token, bool strips_left)
{
    if (!content || is_added(list, content))
        return ST_OK;
    if (json_is_object(token))
        return append(folder, list, json_incref(token));
    return append(
        folder, list,
        json_pack("{sssbsb}", "content", content, "special", true, "lstrip", strips_left));
}

static enum status add_special_tokens(struct folder *folder, json_t *list)
{
    static const char *const list_keys[] = {"additional_special_tokens", "extra_special_tokens"};

    for (enum special_role role = 0; role < ROLE_COUNT; role++) {
        bool strips_left = role == ROLE_MASK && folder->family && folder->family->mask_strips_left;
        TRY(add_special(folder, list, special_content(folder, role),
                        configured(folder, special_role_keys[role]), strips_left));
    }

    for (size_t key = 0; key < COUNT_OF(list_keys); key++) {
        const json_t *tokens = configured(folder, list_keys[key]);
        for (size_t i = 0; i < json_array_size(tokens); i++) {
            json_t *token = json_array_get(tokens, i);
            TRY(add_special(folder, list, content_of(token), token, false));
        }
    }
    return ST_OK;
}

static bool is_named_special(const struct folder *folder, const char *content)
{
    for (enum special_role role = 0; role < ROLE_COUNT; role++) {
        const char *special = special_content(folder, role);
        if (special && strcmp(special, content) == 0)
            return true;
    }
    return is_added(configured(folder, "additional_special_tokens"), content);
}

struct numbered_token {
    long long id;
    const char *key;
    json_t *value;
};

static int compare_ids(const void *left, const void *right)
{
    const struct numbered_token *a = left;
    const struct numbered_token *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

/* Adds {"id": {token}, ...} or {"content": id, ...} in the order of the ids. The first form
 * overrides the flags of tokens that are listed already. */
static enum status add_numbered_tokens(struct folder *folder, json_t *list, json_t *tokens)
{
    struct numbered_token *sorted = calloc(json_object_size(tokens) + 1, sizeof *sorted);
    if (!sorted)
        return fail_no_memory(folder->err);

    size_t count = 0;
    const char *key;
    json_t *value;
    json_object_foreach(tokens, key, value)
    {
        long long id = json_is_integer(value) ? json_integer_value(value) : strtoll(key, NULL, 10);
        sorted[count++] = (struct numbered_token){id, key, value};
    }
    qsort(sorted, count, sizeof *sorted, compare_ids);

    enum status status = ST_OK;
    for (const struct numbered_token *token = sorted; token < sorted + count && status == ST_OK;
         token++) {
        if (!json_is_integer(token->value))
            status = append(folder, list, json_incref(token->value));
        else if (!is_added(list, token->key))
            status = append(folder, list,
                            json_pack("{sssb}", "content", token->key, "special",
                                      is_named_special(folder, token->key)));
    }
    free(sorted);
    return status;
}

static enum status check_description(struct folder *folder)
{
    struct loader loader = {.err = folder->err};
    TRY(spec_check_options(&loader, folder->spec,
                           "version truncation padding added_tokens normalizer pre_tokenizer model "
                           "post_processor decoder"));

    int version;
    TRY(spec_choice(&loader, folder->spec, "version", (const char *const[]){"1.0", NULL},
                    &version));
    if (!spec_get(folder->spec, "added_tokens"))
        TRY(put(folder, folder->spec, "added_tokens", json_array()));

    const json_t *list;
    return spec_require(&loader, folder->spec, "added_tokens", JSON_ARRAY, &list);
}

static enum status apply_config(struct folder *folder)
{
    if (json_is_true(spec_get(folder->config, "split_special_tokens")))
        return fail(folder->err, ST_UNSUPPORTED, "\"split_special_tokens\" is not supported");
    if (folder->family)
        TRY(family_apply_overrides(folder->family, folder->config, folder->spec, folder->err));

    json_t *list = spec_get(folder->spec, "added_tokens");
    json_t *numbered = spec_get(folder->config, "added_tokens_decoder");
    TRY(add_numbered_tokens(folder, list, numbered ? numbered : folder->added_tokens));
    return add_special_tokens(folder, list);
}

static enum status in_file(struct folder *folder, const char *file, enum status status)
{
    if (status != ST_OK)
        error_prefix(folder->err, "%s", path_of(folder, file));
    return status;
}

static enum status describe(struct folder *folder, const char **source)
{
    TRY(read_optional(folder, CONFIG_FILE, &folder->config));
    TRY(read_optional(folder, "config.json", &folder->model_config));
    TRY(read_optional(folder, "special_tokens_map.json", &folder->special_tokens));
    TRY(read_optional(folder, "added_tokens.json", &folder->added_tokens));

    const json_t *class_name = spec_get(folder->config, "tokenizer_class");
    if (!class_name)
        class_name = spec_get(folder->model_config, "tokenizer_class");
    folder->family = family_find(json_string_value(class_name),
                                 json_string_value(spec_get(folder->model_config, "model_type")));

    TRY(read_description(folder, source));
    TRY(in_file(folder, *source, check_description(folder)));
    return in_file(folder, CONFIG_FILE, apply_config(folder));
}

static struct tokenizer_traits read_traits(struct folder *folder)
{
    const json_t *limit = spec_get(folder->config, "model_max_length");
    const json_t *names = spec_get(folder->config, "model_input_names");
    const char *side = json_string_value(spec_get(folder->config, "truncation_side"));
    bool is_limited = json_is_number(limit) && json_number_value(limit) < INT32_MAX;
    return (struct tokenizer_traits){
        .max_tokens = is_limited ? (size_t)MAX(json_number_value(limit), 0) : SIZE_MAX,
        .truncation_side = side && strcmp(side, "left") == 0 ? TRUNCATE_LEFT : TRUNCATE_RIGHT,
        .gives_token_types = !names || is_added(names, "token_type_ids"),
        .has_chat_template =
            spec_get(folder->config, "chat_template") || has_file(folder, "chat_template.jinja"),
    };
}

enum status folder_describe(const char *folder, json_t **spec, const char **source,
                            struct tokenizer_traits *traits, struct error *err)
{
    struct folder files = {.name = folder, .err = err};
    enum status status = describe(&files, source);
    if (status == ST_OK) {
        *spec = json_incref(files.spec);
        *traits = read_traits(&files);
    }

    json_decref(files.spec);
    json_decref(files.config);
    json_decref(files.model_config);
    json_decref(files.special_tokens);
    json_decref(files.added_tokens);
    return status;
}
