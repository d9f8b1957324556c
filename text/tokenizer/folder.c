#include "text/tokenizer/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/macros.h"
#include "formats/json/file.h"
#include "text/tokenizer/bare_vocabulary.h"
#include "text/tokenizer/special_tokens.h"
#include "text/tokenizer/stages.h"
#include "text/tokenizer/subword.h"

#define CONFIG_FILE "tokenizer_config.json"

/* Owns all of its JSON. A file that is absent is NULL, which jansson reads as empty. */
struct folder {
    const char *name;
    struct error *err;
    char path[PATH_MAX];
    struct token_sources files;
    json_t *model_config;
    bool is_bare; /* there is no tokenizer.json */
    struct tokenizer_description *description;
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

static enum status read_optional(struct folder *folder, const char *file, json_t **object)
{
    if (!has_file(folder, file))
        return ST_OK;
    TRY(json_file_read(folder->path, object, folder->err));
    if (!json_is_object(*object))
        return fail(folder->err, ST_INVALID, "%s must hold an object, not a list", folder->path);
    return ST_OK;
}

/* Without a file, the message names the folder. */
static enum status in_file(struct folder *folder, const char *file, enum status status)
{
    if (status != ST_OK)
        error_prefix(folder->err, "%s", file ? path_of(folder, file) : folder->name);
    return status;
}

/* Reading the vocabulary */

#define HOW_TO_CONVERT \
    "write one with transformers: AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)"

static enum status check_has_vocabulary(struct folder *folder)
{
    static const char *const sentencepiece_files[] = {
        "sentencepiece.bpe.model", "sentencepiece.model", "spiece.model", "spm.model",
        "tokenizer.model",
    };

    if (!folder->is_bare || has_file(folder, "vocab.txt") || has_file(folder, "vocab.json"))
        return ST_OK;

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

/* A list of some other kind would otherwise pass for a WordPiece vocabulary. */
static enum status check_in_vocabulary(struct folder *folder, enum special_role role)
{
    const char *content = special_token(&folder->files, role);
    if (content && spec_get(spec_get(spec_get(folder->files.spec, "model"), "vocab"), content))
        return ST_OK;
    return fail(folder->err, ST_INVALID, "%s: the %s \"%s\" is not in the vocabulary", folder->name,
                special_role_keys[role], content ? content : "");
}

static enum status read_bare_vocabulary(struct folder *folder)
{
    const struct family *family = folder->files.family;
    bool is_readable = !family->needs_tokenizer_json && spec_lists("WordPiece BPE", family->model);
    bool is_bpe = is_readable && strcmp(family->model, "BPE") == 0;
    folder->description->source = is_bpe ? "vocab.json" : "vocab.txt";
    if (!is_readable || !has_file(folder, folder->description->source))
        return fail(folder->err, ST_UNSUPPORTED,
                    "%s has %s, but no tokenizer_class that is known to read it, and no "
                    "tokenizer.json; " HOW_TO_CONVERT,
                    folder->name, has_file(folder, "vocab.txt") ? "vocab.txt" : "vocab.json");

    folder->files.spec = json_pack("{s{ss}}", "model", "type", family->model);
    if (!folder->files.spec)
        return fail_no_memory(folder->err);

    json_t *model = spec_get(folder->files.spec, "model");
    if (is_bpe)
        return bare_bpe_read(folder->name, model, folder->err);
    TRY(bare_wordpiece_read(folder->name, model, folder->err));
    TRY(check_in_vocabulary(folder, ROLE_CLS));
    return check_in_vocabulary(folder, ROLE_SEP);
}

static enum status check_spec(struct folder *folder)
{
    json_t *spec = folder->files.spec;
    struct tokenizer_loader loader = {.err = folder->err};
    TRY(spec_check_options(&loader, spec,
                           "version truncation padding added_tokens normalizer pre_tokenizer model "
                           "post_processor decoder"));

    int version;
    TRY(spec_choice(&loader, spec, "version", (const char *const[]){"1.0", NULL}, &version));
    if (!spec_get(spec, "added_tokens"))
        TRY(spec_put(spec, "added_tokens", json_array(), folder->err));

    const json_t *list;
    return spec_require(&loader, spec, "added_tokens", JSON_ARRAY, &list);
}

/* Settings that are refused */

static bool is_set(const json_t *value)
{
    return value && !json_is_false(value) && !(json_is_array(value) && json_array_size(value) == 0);
}

/* transformers replaces the pre-tokenizer only for what may be an older Mistral checkpoint. */
static bool may_fix_mistral_regex(const json_t *model_config)
{
    const char *version = json_string_value(spec_get(model_config, "transformers_version"));
    const char *type = json_string_value(spec_get(model_config, "model_type"));
    return model_config && (!version || strtol(version, NULL, 10) < 5) &&
           (!type || spec_lists("ministral mistral mistral3 pixtral voxtral", type));
}

static enum status check_settings(struct folder *folder)
{
    /* All but the first put something else in the place of tokenizer.json or a part of it. */
    static const char *const refused_keys[] = {
        "split_special_tokens",
        "fast_tokenizer_files",
        "gguf_file",
        "init_inputs",
        "merges",
        "post_processor",
        "tokenizer_object",
        "tokenizer_padding",
        "tokenizer_truncation",
        "vocab",
    };

    const json_t *settings = folder->files.settings;
    for (size_t i = 0; i < COUNT_OF(refused_keys); i++)
        if (is_set(spec_get(settings, refused_keys[i])))
            return fail(folder->err, ST_UNSUPPORTED, "\"%s\" is not supported", refused_keys[i]);
    if (is_set(spec_get(settings, "fix_mistral_regex")) &&
        may_fix_mistral_regex(folder->model_config))
        return fail(folder->err, ST_UNSUPPORTED, "\"fix_mistral_regex\" is not supported");
    return ST_OK;
}

/* The traits */

static const char *const directions[] = {
    [TRUNCATE_RIGHT] = "Right", [TRUNCATE_LEFT] = "Left", NULL};

static enum status read_max_tokens(struct tokenizer_loader *loader, const json_t *settings,
                                   size_t *max_tokens)
{
    const char *key =
        json_object_get(settings, "model_max_length") ? "model_max_length" : "max_len";
    const json_t *limit = spec_get(settings, key);
    if (limit && !json_is_number(limit))
        return fail(loader->err, ST_INVALID, "\"%s\" must be a number", key);

    /* A tokenizer with no limit says 1e30. */
    bool is_limited = limit && json_number_value(limit) < INT32_MAX;
    *max_tokens = is_limited ? (size_t)MAX(json_number_value(limit), 0) : SIZE_MAX;
    return ST_OK;
}

static enum status read_gives_token_types(struct tokenizer_loader *loader,
                                          const struct token_sources *files, bool *gives)
{
    *gives = files->family->gives_token_types;
    if (files->family->token_types_key)
        TRY(spec_bool(loader, files->settings, files->family->token_types_key, gives));
    if (!spec_get(files->settings, "model_input_names"))
        return ST_OK;

    const json_t *names;
    TRY(spec_require(loader, files->settings, "model_input_names", JSON_ARRAY, &names));
    *gives = false;
    for (size_t i = 0; i < json_array_size(names); i++)
        *gives |= text_equals(spec_string(json_array_get(names, i)), "token_type_ids");
    return ST_OK;
}

/* transformers takes the setting of a BPE model for a slip, unless another insists. */
static bool cleans_up_spaces(const struct token_sources *files)
{
    const char *insists = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    return json_is_true(spec_get(files->settings, "clean_up_tokenization_spaces")) &&
           (strcmp(subword_model_type(spec_get(files->spec, "model")), "BPE") != 0 ||
            json_is_true(spec_get(files->settings, insists)));
}

static bool has_named_chat_template(struct folder *folder)
{
    DIR *templates = opendir(path_of(folder, "additional_chat_templates"));
    if (!templates)
        return false;

    bool is_found = false;
    for (const struct dirent *entry; !is_found && (entry = readdir(templates));) {
        const char *extension = strrchr(entry->d_name, '.');
        is_found = extension && strcmp(extension, ".jinja") == 0;
    }
    closedir(templates);
    return is_found;
}

static enum status read_traits(struct folder *folder, struct tokenizer_traits *traits)
{
    static const char *const sides[] = {[TRUNCATE_RIGHT] = "right", [TRUNCATE_LEFT] = "left", NULL};

    struct tokenizer_loader loader = {.err = folder->err};
    const json_t *settings = folder->files.settings;
    const json_t *truncation = spec_get(folder->files.spec, "truncation");
    int side = TRUNCATE_RIGHT;
    TRY(in_file(folder, "tokenizer.json",
                spec_choice(&loader, truncation, "direction", directions, &side)));
    TRY(in_file(folder, CONFIG_FILE,
                spec_choice(&loader, settings, "truncation_side", sides, &side)));
    traits->truncation_side = (enum truncation_side)side;

    traits->cleans_up_spaces = cleans_up_spaces(&folder->files);
    traits->has_chat_template = spec_get(settings, "chat_template") ||
                                has_file(folder, "chat_template.jinja") ||
                                has_named_chat_template(folder);
    TRY(in_file(folder, CONFIG_FILE, read_max_tokens(&loader, settings, &traits->max_tokens)));
    return in_file(folder, CONFIG_FILE,
                   read_gives_token_types(&loader, &folder->files, &traits->gives_token_types));
}

/* What the class does */

/* Only a bare vocabulary takes add_bos_token and add_eos_token: tokenizer.json outranks them. */
static enum status find_configured_layout(struct folder *folder, const struct class_layout **layout)
{
    static const struct class_layout layouts[2][2] = {
        [false][false] = {ROLE_BOS, ROLE_EOS, {"A", "A1B"}},
        [false][true] = {ROLE_BOS, ROLE_EOS, {"AS", "AS1BS"}},
        [true][false] = {ROLE_BOS, ROLE_EOS, {"CA", "CA1CB"}},
        [true][true] = {ROLE_BOS, ROLE_EOS, {"CAS", "CAS1CBS"}},
    };

    struct tokenizer_loader loader = {.err = folder->err};
    bool adds_bos = false;
    bool adds_eos = false;
    TRY(spec_bool(&loader, folder->files.settings, "add_bos_token", &adds_bos));
    TRY(spec_bool(&loader, folder->files.settings, "add_eos_token", &adds_eos));
    *layout = &layouts[adds_bos && special_token(&folder->files, ROLE_BOS)]
                      [adds_eos && special_token(&folder->files, ROLE_EOS)];
    return ST_OK;
}

/* Copies them into the spec, which outlasts the other files. */
static enum status keep_role_tokens(struct folder *folder)
{
    for (enum special_role role = 0; role < ROLE_COUNT; role++) {
        const char *content = special_token(&folder->files, role);
        if (content)
            TRY(spec_put(folder->files.spec, special_role_keys[role], json_string(content),
                         folder->err));
    }
    return ST_OK;
}

/* The token must be there if the layout has a place for it. */
static enum status find_layout_token(struct folder *folder, char place, enum special_role role,
                                     const char **out)
{
    const char *key = special_role_keys[role];
    *out = json_string_value(spec_get(folder->files.spec, key));
    if (!*out && strchr(folder->description->layout->pair, place))
        return fail(folder->err, ST_INVALID, "the tokenizer's class needs a \"%s\"", key);
    return ST_OK;
}

static enum status use_layout(struct folder *folder, const struct class_layout *layout)
{
    struct tokenizer_description *description = folder->description;
    description->layout = &layout->pattern;
    TRY(find_layout_token(folder, 'C', layout->opening, &description->opening));
    return find_layout_token(folder, 'S', layout->closing, &description->closing);
}

static enum status build_stages(struct folder *folder)
{
    const struct family *family = folder->files.family;
    json_t *spec = folder->files.spec;
    const char *type = subword_model_type(spec_get(spec, "model"));
    if (strcmp(type, family->model) != 0)
        return fail(folder->err, ST_UNSUPPORTED,
                    "its tokenizer_class needs a %s model, and tokenizer.json has %.32s",
                    family->model, type);

    struct stage_source source = {folder->files.settings, spec,
                                  special_token(&folder->files, ROLE_UNK), NULL};
    if (json_object_update_new(spec, family->build(&source)) != 0)
        return fail_no_memory(folder->err);
    if (source.invalid_key)
        return fail(folder->err, ST_INVALID, "\"%s\" must be true or false", source.invalid_key);
    folder->description->has_exact_scores = true;
    return ST_OK;
}

/* A class that builds its stages has only the added tokens that it adds itself. */
static enum status add_tokens(struct folder *folder, bool keeps_file_tokens)
{
    json_t *spec = folder->files.spec;
    json_t *list = json_array();
    json_t *declared = folder->description->declared_tokens = json_object();
    enum status status;
    if (!list || !declared ||
        (keeps_file_tokens && json_array_extend(list, spec_get(spec, "added_tokens")) != 0))
        status = fail_no_memory(folder->err);
    else
        status = special_tokens_list(&folder->files, list, declared, folder->err);

    if (status == ST_OK)
        status = spec_put(spec, "added_tokens", json_incref(list), folder->err);
    json_decref(list);
    return status;
}

static enum status apply_class(struct folder *folder)
{
    const struct family *family = folder->files.family;
    json_t *spec = folder->files.spec;

    enum layout_use other_use =
        spec_get(spec, "post_processor") ? LAYOUT_IF_FILE_HAS_NONE : LAYOUT_IF_FILE_HAS_ONE;
    const struct class_layout *layout = family->layout_use == other_use ? NULL : family->layout;
    if (layout)
        json_object_del(spec, "post_processor");

    bool builds = folder->is_bare || !family->keeps_file_stages;
    if (builds)
        TRY(build_stages(folder));
    TRY(add_tokens(folder, !builds));
    TRY(keep_role_tokens(folder));

    if (folder->is_bare && !layout && !spec_get(spec, "post_processor"))
        TRY(find_configured_layout(folder, &layout));
    return layout ? use_layout(folder, layout) : ST_OK;
}

static enum status describe(struct folder *folder)
{
    struct token_sources *files = &folder->files;
    TRY(read_optional(folder, CONFIG_FILE, &files->settings));
    TRY(read_optional(folder, "config.json", &folder->model_config));
    TRY(read_optional(folder, "special_tokens_map.json", &files->token_map));
    TRY(read_optional(folder, "added_tokens.json", &files->added_tokens));
    TRY(read_optional(folder, "tokenizer.json", &files->spec));
    if (!files->settings && !(files->settings = json_object()))
        return fail_no_memory(folder->err);

    folder->is_bare = !files->spec;
    TRY(check_has_vocabulary(folder));
    TRY(in_file(folder, NULL,
                family_choose(files->settings, folder->model_config, files->spec, &files->family,
                              folder->err)));
    folder->description->lacks_layout = files->family->lacks_layout;
    TRY(in_file(folder, NULL, special_tokens_merge(files, folder->err)));
    TRY(in_file(folder, CONFIG_FILE, check_settings(folder)));

    if (folder->is_bare)
        TRY(read_bare_vocabulary(folder));
    TRY(in_file(folder, folder->description->source, check_spec(folder)));
    TRY(read_traits(folder, &folder->description->traits));
    return in_file(folder, NULL, apply_class(folder));
}

enum status folder_describe(const char *folder, struct tokenizer_description *description,
                            struct error *err)
{
    *description = (struct tokenizer_description){.source = "tokenizer.json"};
    struct folder reading = {.name = folder, .err = err, .description = description};
    enum status status = describe(&reading);
    if (status == ST_OK)
        description->spec = json_incref(reading.files.spec);
    else
        json_decref(description->declared_tokens);

    json_decref(reading.files.spec);
    json_decref(reading.files.settings);
    json_decref(reading.files.token_map);
    json_decref(reading.files.added_tokens);
    json_decref(reading.model_config);
    return status;
}

static enum status read_file_truncation(struct folder *folder, struct tokenizer_traits *traits)
{
    struct tokenizer_loader loader = {.err = folder->err};
    const json_t *truncation = spec_get(folder->files.spec, "truncation");
    int side = TRUNCATE_RIGHT;
    int32_t length = INT32_MAX;
    TRY(spec_choice(&loader, truncation, "direction", directions, &side));
    TRY(spec_count(&loader, truncation, "max_length", &length));
    if (length == 0)
        return fail(folder->err, ST_INVALID, "its truncation has a \"max_length\" of 0");

    traits->truncation_side = (enum truncation_side)side;
    traits->max_tokens = truncation ? (size_t)length : SIZE_MAX;
    return ST_OK;
}

static enum status describe_file(struct folder *folder)
{
    const char *file = folder->description->source;
    TRY(read_optional(folder, file, &folder->files.spec));
    if (!folder->files.spec)
        return fail(folder->err, ST_NOT_FOUND, "%s has no %s", folder->name, file);

    TRY(in_file(folder, file, check_spec(folder)));
    return in_file(folder, file, read_file_truncation(folder, &folder->description->traits));
}

enum status folder_describe_file(const char *folder, struct tokenizer_description *description,
                                 struct error *err)
{
    *description = (struct tokenizer_description){.source = "tokenizer.json"};
    struct folder reading = {.name = folder, .err = err, .description = description};
    enum status status = describe_file(&reading);
    if (status == ST_OK)
        description->spec = reading.files.spec;
    else
        json_decref(reading.files.spec);
    return status;
}
