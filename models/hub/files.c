/* files.c: which of a repository's files a model needs.
 *
 * A file that is not in a snapshot may be one that the repository lacks, or one that nobody has
 * downloaded yet. Taking the second for the first would, say, pool with the wrong rule and give no
 * error, so the absence of a file that changes results has to be proven.
 *
 * All that can refuse a model comes before the transformer's weights, which are large. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "formats/gguf.h"
#include "formats/json/file.h"
#include "models/checkpoint/buildable.h"
#include "models/hub/gguf.h"

#define GENERATION_CONFIG "generation_config.json"

enum need {
    NEED_NEVER,         /* it is fetched, but a snapshot is complete without it */
    NEED_IF_LISTED,     /* unless the repository is known to have it */
    NEED_UNLESS_ABSENT, /* unless the repository is known to lack it */
    NEED_ALWAYS,
};

/* A folder of the snapshot: its top, or a sentence-transformers module's. */
struct snapshot_folder {
    const struct hub_snapshot *snapshot;
    const char *folder; /* "" for the top */
};

static enum status name_in(struct hub_path *name, const struct snapshot_folder *place,
                           const char *file, struct error *err)
{
    TRY(hub_path_format(name, err, "%s%s%s", place->folder, *place->folder ? "/" : "", file));
    if (!hub_is_inner_path(name->text))
        return fail(err, ST_INVALID, "it names the file '%s', which is not inside its folder",
                    name->text);
    return ST_OK;
}

static bool exists_in(const struct hub_snapshot *snapshot, const char *area, const char *name)
{
    struct hub_path path;
    struct error ignored;
    return hub_path_in(&path, snapshot->repository, area, snapshot->commit, name, &ignored) ==
               ST_OK &&
           access(path.text, F_OK) == 0;
}

/* Of a file that is not in the snapshot. Older libraries keep no listing, but only their download
 * of a whole repository brings .gitattributes. */
static bool is_known_absent(const struct hub_snapshot *snapshot, const char *name)
{
    if (snapshot->listing)
        return !json_object_get(snapshot->listing, name);
    return exists_in(snapshot, ".no_exist", name) ||
           exists_in(snapshot, "snapshots", ".gitattributes");
}

/* Fails if the file is needed and not there. `found` may be NULL. */
static enum status want(const struct snapshot_folder *place, const char *file, enum need need,
                        bool *found, struct error *err)
{
    const struct hub_snapshot *snapshot = place->snapshot;
    struct hub_path name;
    TRY(name_in(&name, place, file, err));
    if (snapshot->fetch)
        TRY(snapshot->fetch(snapshot->context, name.text, err));

    bool present = exists_in(snapshot, "snapshots", name.text);
    if (found)
        *found = present;
    if (present || need == NEED_NEVER)
        return ST_OK;

    if (is_known_absent(snapshot, name.text))
        return need == NEED_ALWAYS ? fail(err, ST_NOT_FOUND, "it has no %s", name.text) : ST_OK;
    if (need == NEED_IF_LISTED && !snapshot->listing)
        return ST_OK;
    return fail(err, ST_NOT_FOUND, "%s has not been downloaded", name.text);
}

/* The files that match a shell pattern, as far as there is a listing. */
static enum status want_matching(const struct snapshot_folder *place, const char *pattern,
                                 enum need need, struct error *err)
{
    size_t length = strlen(place->folder);
    const char *name;
    json_t *entry;
    json_object_foreach((json_t *)place->snapshot->listing, name, entry)
    {
        if (length > 0 && (strncmp(name, place->folder, length) != 0 || name[length] != '/'))
            continue;
        const char *file = name + length + (length > 0);
        if (fnmatch(pattern, file, FNM_PATHNAME | FNM_EXTMATCH) == 0)
            TRY(want(place, file, need, NULL, err));
    }
    return ST_OK;
}

static enum status read_json(const struct snapshot_folder *place, const char *file, json_t **root,
                             struct error *err)
{
    struct hub_path name, path;
    TRY(name_in(&name, place, file, err));
    TRY(hub_path_in(&path, place->snapshot->repository, "snapshots", place->snapshot->commit,
                    name.text, err));
    return json_file_read(path.text, root, err);
}

static enum status want_tokenizer(const struct snapshot_folder *place, struct error *err)
{
    TRY(want(place, "tokenizer_config.json", NEED_UNLESS_ABSENT, NULL, err));
    TRY(want(place, "special_tokens_map.json", NEED_IF_LISTED, NULL, err));
    TRY(want(place, "added_tokens.json", NEED_IF_LISTED, NULL, err));

    bool found;
    TRY(want(place, "tokenizer.json", NEED_UNLESS_ABSENT, &found, err));
    if (found)
        return ST_OK;

    TRY(want(place, "vocab.json", NEED_IF_LISTED, &found, err));
    return found ? want(place, "merges.txt", NEED_UNLESS_ABSENT, NULL, err)
                 : want(place, "vocab.txt", NEED_UNLESS_ABSENT, NULL, err);
}

/* How an image or a recording is prepared. */
static enum status want_processor(const struct snapshot_folder *place, struct error *err)
{
    bool found;
    TRY(want(place, "processor_config.json", NEED_IF_LISTED, &found, err));
    return want(place, "preprocessor_config.json", found ? NEED_IF_LISTED : NEED_UNLESS_ABSENT,
                NULL, err);
}

static enum status want_listed_shards(const struct snapshot_folder *place, json_t *map,
                                      struct error *err)
{
    if (json_object_size(map) == 0)
        return fail(err, ST_INVALID, "model.safetensors.index.json has no weight_map");

    const char *weight, *last = "";
    json_t *shard;
    json_object_foreach(map, weight, shard)
    {
        const char *file = json_string_value(shard);
        if (!file)
            return fail(err, ST_INVALID, "model.safetensors.index.json names no file for %s",
                        weight);
        if (strcmp(file, last) != 0)
            TRY(want(place, file, NEED_ALWAYS, NULL, err));
        last = file;
    }
    return ST_OK;
}

static enum status want_safetensors(const struct snapshot_folder *place, bool *found,
                                    struct error *err)
{
    TRY(want(place, "model.safetensors", NEED_IF_LISTED, found, err));
    if (*found)
        return ST_OK;
    TRY(want(place, "model.safetensors.index.json", NEED_IF_LISTED, found, err));
    if (!*found)
        return ST_OK;

    json_t *index;
    TRY(read_json(place, "model.safetensors.index.json", &index, err));
    enum status status = want_listed_shards(place, json_object_get(index, "weight_map"), err);
    json_decref(index);
    return status;
}

/* Exporters call the external data FILE.data, or FILE_data, FILE_data_1 and so on. */
static enum status want_onnx(const struct snapshot_folder *place, const char *file, bool *found,
                             struct error *err)
{
    TRY(want(place, file, NEED_IF_LISTED, found, err));
    if (!*found)
        return ST_OK;

    char data[64];
    snprintf(data, sizeof data, "%s.data", file);
    TRY(want(place, data, NEED_UNLESS_ABSENT, NULL, err));

    snprintf(data, sizeof data, "%s_data", file);
    bool more = true;
    for (int part = 1; more; part++) {
        TRY(want(place, data, NEED_UNLESS_ABSENT, &more, err));
        snprintf(data, sizeof data, "%s_data_%d", file, part);
    }
    return ST_OK;
}

static enum status want_export(const struct snapshot_folder *place, bool *found, struct error *err)
{
    TRY(want_onnx(place, "model.onnx", found, err));
    return *found ? ST_OK : want_onnx(place, "onnx/model.onnx", found, err);
}

static enum status refuse_weights(const struct snapshot_folder *place, struct error *err)
{
    static const char *const pickles[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};

    for (size_t i = 0; i < COUNT_OF(pickles); i++) {
        struct hub_path name;
        TRY(name_in(&name, place, pickles[i], err));
        if (json_object_get(place->snapshot->listing, name.text))
            return fail(err, ST_UNSUPPORTED,
                        "its weights (%s) are a pickle, which only Python can read. Name a "
                        "revision that has safetensors, as in ID@refs/pr/1, or load the model in "
                        "Python, call save_pretrained(FOLDER) and serve that folder",
                        name.text);
    }
    return fail(err, ST_NOT_FOUND, "it has no model.safetensors or model.onnx%s%s",
                *place->folder ? " in " : "", place->folder);
}

/* For a file that a copy serves without, if it must. */
static void note_if_unknown(const struct hub_snapshot *snapshot, const char *name,
                            struct hub_copy *copy)
{
    if (!copy->unknown_file && !exists_in(snapshot, "snapshots", name) &&
        !is_known_absent(snapshot, name))
        copy->unknown_file = name;
}

/* A copy with an export serves as an embedder, so it is complete without the weights that would
 * have it generate too. */
static bool rests_on_export(const struct hub_snapshot *snapshot)
{
    return !snapshot->fetch && (exists_in(snapshot, "snapshots", "model.onnx") ||
                                exists_in(snapshot, "snapshots", "onnx/model.onnx"));
}

/* Sets `obstacle` to the reason why only an ONNX export can be served, or makes it empty.
 * `generates` is NULL for a model of sentence-transformers, which never does. */
static enum status want_config(const struct snapshot_folder *place, struct error *obstacle,
                               bool *generates, struct error *err)
{
    bool found;
    TRY(want(place, "adapter_config.json", NEED_IF_LISTED, &found, err));
    if (found)
        return fail(err, ST_UNSUPPORTED,
                    "it holds an adapter; merge that into its base model with merge_and_unload(), "
                    "and serve the folder that save_pretrained() writes");

    TRY(want(place, "config.json", NEED_UNLESS_ABSENT, &found, err));
    if (!found) {
        error_set(obstacle, "it has no config.json");
        return ST_OK;
    }

    json_t *config;
    TRY(read_json(place, "config.json", &config, err));
    bool embeds = checkpoint_check_buildable(config, obstacle) == ST_OK;
    if (generates && checkpoint_is_language_model(config) &&
        (embeds || !rests_on_export(place->snapshot)))
        *generates = checkpoint_check_decoder(config, obstacle) == ST_OK;
    if (generates && checkpoint_is_encoder_decoder(config) && !rests_on_export(place->snapshot))
        *generates = checkpoint_check_encoder_decoder(config, obstacle) == ST_OK;
    if (embeds || (generates && *generates))
        obstacle->text[0] = '\0';
    bool takes_sound = json_object_get(config, "num_mel_bins") != NULL;
    json_decref(config);
    return takes_sound ? want_processor(place, err) : ST_OK;
}

static bool holds(const struct snapshot_folder *place, const char *file)
{
    struct hub_path name;
    struct error ignored;
    return name_in(&name, place, file, &ignored) == ST_OK &&
           exists_in(place->snapshot, "snapshots", name.text);
}

/* Such a copy serves as it is, though its architecture could be built from weights. */
static bool has_only_export(const struct snapshot_folder *place)
{
    return !place->snapshot->fetch && !holds(place, "model.safetensors") &&
           !holds(place, "model.safetensors.index.json") &&
           (holds(place, "model.onnx") || holds(place, "onnx/model.onnx"));
}

static enum status want_transformer(const struct snapshot_folder *place, bool *generates,
                                    struct error *err)
{
    struct error obstacle;
    TRY(want_config(place, &obstacle, generates, err));
    TRY(want_tokenizer(place, err));
    if (generates && *generates)
        TRY(want(place, GENERATION_CONFIG, NEED_NEVER, NULL, err));

    bool is_buildable = !obstacle.text[0], found = false;
    if (is_buildable && !has_only_export(place))
        TRY(want_safetensors(place, &found, err));
    if (!found)
        TRY(want_export(place, &found, err));

    if (!found && !json_object_get(place->snapshot->listing, "model.safetensors") &&
        !json_object_get(place->snapshot->listing, "model.safetensors.index.json"))
        TRY(hub_check_no_gguf(place->snapshot, err));
    if (!found && !is_buildable)
        return fail(err, ST_UNSUPPORTED,
                    "%s; an ONNX export could be served, but it has no model.onnx or "
                    "onnx/model.onnx",
                    obstacle.text);
    return found ? ST_OK : refuse_weights(place, err);
}

/* Leaves `found` false unless it is a model of images, with weights from which to build it. */
static enum status want_image_model(const struct snapshot_folder *top, bool *found,
                                    struct error *err)
{
    TRY(want(top, "config.json", NEED_NEVER, found, err));
    if (!*found)
        return ST_OK;

    json_t *config;
    TRY(read_json(top, "config.json", &config, err));
    struct error obstacle;
    *found = checkpoint_takes_images(config) &&
             checkpoint_check_images(config, &obstacle) == ST_OK &&
             (exists_in(top->snapshot, "snapshots", "model.safetensors") ||
              !rests_on_export(top->snapshot));
    bool takes_texts = checkpoint_is_dual_encoder(config);
    json_decref(config);
    if (!*found)
        return ST_OK;

    TRY(want_processor(top, err));
    if (takes_texts)
        TRY(want_tokenizer(top, err));

    bool has_export = false;
    TRY(want_safetensors(top, found, err));
    if (!*found && takes_texts)
        TRY(want_export(top, &has_export, err));
    return *found || has_export ? ST_OK : refuse_weights(top, err);
}

static enum status want_templates(const struct snapshot_folder *place, enum need need,
                                  struct error *err)
{
    TRY(want(place, "chat_template.jinja", need, NULL, err));
    return want_matching(place, "additional_chat_templates/*.jinja", need, err);
}

/* A module's type is a Python class, whose package differs between versions. */
static bool module_is(const json_t *module, const char *class)
{
    const char *type = json_string_value(json_object_get(module, "type"));
    const char *dot = type ? strrchr(type, '.') : NULL;
    return type && strcmp(dot ? dot + 1 : type, class) == 0;
}

static enum status want_module(const struct snapshot_folder *place, const json_t *module,
                               struct error *err)
{
    bool weighs_queries = module_is(module, "SparseStaticEmbedding"), found;
    if (weighs_queries)
        TRY(want_tokenizer(place, err));

    bool has_weights =
        weighs_queries || module_is(module, "Dense") || module_is(module, "LayerNorm");
    bool configured = has_weights || module_is(module, "Pooling") ||
                      module_is(module, "SpladePooling") || module_is(module, "MultiVectorMask") ||
                      module_is(module, "LogitScore");
    TRY(want(place, "config.json", configured ? NEED_ALWAYS : NEED_IF_LISTED, NULL, err));
    TRY(want(place, "model.safetensors", NEED_IF_LISTED, &found, err));
    return has_weights && !found ? refuse_weights(place, err) : ST_OK;
}

const char *const sentence_config_names[] = {
    "sentence_bert_config.json",       "sentence_roberta_config.json",
    "sentence_distilbert_config.json", "sentence_xlm-roberta_config.json",
    "sentence_camembert_config.json",  "sentence_albert_config.json",
    "sentence_xlnet_config.json",      NULL,
};

static enum status want_static_embedding(const struct snapshot_folder *place, struct error *err)
{
    bool found;
    TRY(want(place, "tokenizer.json", NEED_ALWAYS, NULL, err));
    TRY(want_safetensors(place, &found, err));
    return found ? ST_OK : refuse_weights(place, err);
}

static enum status want_modules(const struct snapshot_folder *top, const json_t *modules,
                                struct error *err)
{
    TRY(want(top, "config_sentence_transformers.json", NEED_UNLESS_ABSENT, NULL, err));

    struct snapshot_folder transformer = *top;
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const json_t *module = json_array_get(modules, i);
        struct snapshot_folder place = {top->snapshot,
                                        json_string_value(json_object_get(module, "path"))};
        if (!place.folder || !*place.folder || strcmp(place.folder, ".") == 0)
            continue;
        if (module_is(module, "Transformer") || module_is(module, "MLMTransformer") ||
            module_is(module, CLIP_MODULE) || module_is(module, "StaticEmbedding"))
            transformer = place;
        else
            TRY(want_module(&place, module, err));
    }
    if (module_is(json_array_get(modules, 0), "StaticEmbedding"))
        return want_static_embedding(&transformer, err);

    bool found = false;
    for (const char *const *name = sentence_config_names; *name && !found; name++)
        TRY(want(&transformer, *name,
                 name == sentence_config_names ? NEED_UNLESS_ABSENT : NEED_IF_LISTED, &found, err));
    TRY(want_templates(&transformer, NEED_NEVER, err));
    TRY(want_image_model(&transformer, &found, err));
    return found ? ST_OK : want_transformer(&transformer, NULL, err);
}

/* Its file gives each folder the type of its module. */
static enum status want_router(const struct snapshot_folder *top, struct error *err)
{
    json_t *router;
    TRY(want(top, ROUTER_CONFIG, NEED_ALWAYS, NULL, err));
    TRY(read_json(top, ROUTER_CONFIG, &router, err));

    json_t *modules = json_array(), *type;
    bool has_memory = modules != NULL;
    const char *path;
    json_object_foreach(json_object_get(router, "types"), path, type)
    {
        json_t *module = json_pack("{sssO}", "path", path, "type", type);
        has_memory &= json_array_append_new(modules, module) == 0;
    }

    enum status status;
    if (has_memory)
        status = want_modules(top, modules, err);
    else
        status = fail_no_memory(err);
    json_decref(modules);
    json_decref(router);
    return status;
}

/* With no modules.json, it is the other files that tell how to pool, and whether texts belong in a
 * chat template. */
static enum status want_plain(const struct snapshot_folder *top, struct hub_copy *copy,
                              struct error *err)
{
    static const char *const telling[] = {"1_Pooling/config.json", "2_Dense/config.json",
                                          "chat_template.jinja"};

    bool takes_images;
    TRY(want_image_model(top, &takes_images, err));
    if (takes_images)
        return ST_OK;

    for (size_t i = 0; i < COUNT_OF(telling); i++) {
        TRY(want(top, telling[i], NEED_IF_LISTED, NULL, err));
        note_if_unknown(top->snapshot, telling[i], copy);
    }

    TRY(want(top, "config_sentence_transformers.json", NEED_IF_LISTED, NULL, err));
    TRY(want(top, "sentence_bert_config.json", NEED_IF_LISTED, NULL, err));
    TRY(want(top, STANFORD_METADATA, NEED_IF_LISTED, NULL, err));
    TRY(want_templates(top, NEED_IF_LISTED, err));

    bool generates = false;
    TRY(want_transformer(top, &generates, err));
    if (generates)
        note_if_unknown(top->snapshot, GENERATION_CONFIG, copy);
    return ST_OK;
}

/* A GGUF file holds all that its model needs. */
static enum status want_gguf(const struct snapshot_folder *top, struct hub_copy *copy,
                             struct error *err)
{
    const struct hub_snapshot *snapshot = top->snapshot;
    struct hub_path first;
    TRY(hub_choose_gguf(snapshot, &first, err));

    struct gguf_part part = gguf_part_of(first.text);
    for (; part.number <= part.count; part.number++) {
        struct hub_path name;
        gguf_part_path(name.text, sizeof name.text, first.text, part);
        TRY(want(top, name.text, NEED_ALWAYS, NULL, err));
    }
    return hub_path_in(&copy->path, snapshot->repository, "snapshots", snapshot->commit, first.text,
                       err);
}

enum status hub_snapshot_complete(const struct hub_snapshot *snapshot, struct hub_copy *copy,
                                  struct error *err)
{
    *copy = (struct hub_copy){0};
    snprintf(copy->commit, sizeof copy->commit, "%s", snapshot->commit);
    TRY(hub_path_format(&copy->path, err, "%s/snapshots/%s", snapshot->repository->folder.text,
                        snapshot->commit));

    struct snapshot_folder top = {snapshot, ""};
    if (*snapshot->repository->id.type)
        return want_gguf(&top, copy, err);

    bool found;
    TRY(want(&top, "modules.json", NEED_UNLESS_ABSENT, &found, err));
    if (!found)
        return want_plain(&top, copy, err);

    json_t *modules;
    TRY(read_json(&top, "modules.json", &modules, err));
    enum status status = module_is(json_array_get(modules, 0), "Router")
                             ? want_router(&top, err)
                             : want_modules(&top, modules, err);
    json_decref(modules);
    return status;
}
