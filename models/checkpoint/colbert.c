/* colbert.c: the settings of a model that keeps a vector for each token.
 *
 * Three libraries save such models, and sentence-transformers' MultiVectorEncoder reads them all:
 *
 *   its own     everything is a module, or a key of sentence_bert_config.json
 *   PyLate      config_sentence_transformers.json has the markers, the lengths and the skiplist
 *   Stanford's  artifact.metadata has those, and the projection is among the transformer's weights
 *
 * The last two list no modules for dropping tokens and for normalizing, and always do both. */
#include <ctype.h>
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/buildable.h"
#include "models/checkpoint/checkpoint.h"

#define USUAL_QUERY_TOKENS 32

/* What the files ask for, in whichever way. */
struct colbert_recipe {
    const char *query_marker, *document_marker; /* each goes before its prompt; may be empty */
    int64_t query_tokens, document_tokens;      /* limits; 0 is the transformer's own */

    int64_t expanded_tokens;     /* 0 if queries are not expanded */
    const char *expansion_token; /* NULL for the mask token */
    bool is_expansion_attended, is_expansion_a_limit;
};

bool colbert_is_stanfords(const struct checkpoint *checkpoint)
{
    return !checkpoint->modules.json && strcmp(task_class(checkpoint), "HF_ColBERT") == 0;
}

bool colbert_is_pylates(const struct checkpoint *checkpoint)
{
    const struct settings *options = &checkpoint->options;
    if (setting_json(options, "model_type"))
        return checkpoint->modules.json && setting_is(options, "model_type", "ColBERT");

    /* Its first versions named no type. */
    return json_object_get(options->json, "query_prefix") &&
           modules_have_class(&checkpoint->modules, 1, "Dense");
}

/* Tokens that give no vector */

static bool has_skips(struct checkpoint *checkpoint)
{
    struct text_draft *draft = &checkpoint->draft;
    struct multi_vector_parts *parts = &draft->multi_vector;
    size_t count = tokenizer_vocabulary_size(draft->info.tokenizer);
    if (!parts->skips_in_queries) {
        parts->skips_in_queries = ARENA_NEW(&draft->arena, bool, count);
        parts->skips_in_documents = ARENA_NEW(&draft->arena, bool, count);
    }

    if (!parts->skips_in_queries || !parts->skips_in_documents)
        graph_fail(checkpoint->graph, ST_UNAVAILABLE, "out of memory");
    return graph_is_ok(checkpoint->graph);
}

/* A word that is not one token is passed over. */
static void skip_word(const struct checkpoint *checkpoint, struct text word, bool *skips)
{
    int32_t id = tokenizer_find_token(checkpoint->draft.info.tokenizer, word);
    if (id >= 0)
        skips[id] = true;
}

static void skip_punctuation(struct checkpoint *checkpoint)
{
    for (char sign = '!'; sign <= '~' && has_skips(checkpoint); sign++)
        if (ispunct((unsigned char)sign))
            skip_word(checkpoint, (struct text){&sign, 1},
                      checkpoint->draft.multi_vector.skips_in_documents);
}

static const json_t *read_list(const struct settings *file, const char *key, json_type type)
{
    const json_t *list = setting_json(file, key);
    bool fits = !list || json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        fits &= json_typeof(json_array_get(list, i)) == type;

    if (!fits)
        graph_fail(file->graph, ST_INVALID, "%s: '%s' must be a list of %s", file->path, key,
                   type == JSON_STRING ? "strings" : "whole numbers");
    return fits ? list : NULL;
}

static void skip_listed(const struct checkpoint *checkpoint, const struct settings *file,
                        bool *skips)
{
    const json_t *words = read_list(file, "skiplist_words", JSON_STRING);
    for (size_t i = 0; i < json_array_size(words); i++) {
        const json_t *word = json_array_get(words, i);
        skip_word(checkpoint, (struct text){json_string_value(word), json_string_length(word)},
                  skips);
    }
}

static void keep_only_listed(struct checkpoint *checkpoint, const struct settings *config)
{
    const json_t *ids = read_list(config, "keep_only_token_ids", JSON_INTEGER);
    size_t count = tokenizer_vocabulary_size(checkpoint->draft.info.tokenizer);
    bool *is_kept = json_array_size(ids) > 0 ? graph_alloc(config->graph, count, 1) : NULL;
    if (!is_kept)
        return;

    for (size_t i = 0; i < json_array_size(ids); i++) {
        uint64_t id = (uint64_t)json_integer_value(json_array_get(ids, i));
        if (id < count)
            is_kept[id] = true;
    }
    for (size_t id = 0; id < count; id++)
        checkpoint->draft.multi_vector.skips_in_documents[id] |= !is_kept[id];
}

static bool skips_in_task(const struct settings *config, const char *task)
{
    if (!json_is_array(setting_json(config, "skiplist_tasks")))
        return strcmp(setting_string(config, "skiplist_tasks", "document"), task) == 0;

    const json_t *tasks = read_list(config, "skiplist_tasks", JSON_STRING);
    for (size_t i = 0; i < json_array_size(tasks); i++)
        if (strcmp(json_string_value(json_array_get(tasks, i)), task) == 0)
            return true;
    return false;
}

void colbert_read_mask(struct checkpoint *checkpoint, const struct settings *config)
{
    static const char *const known[] = {"skiplist_words", "skiplist_tasks", "keep_only_token_ids",
                                        NULL};
    settings_refuse_others(config, known);
    if (!has_skips(checkpoint))
        return;

    const struct multi_vector_parts *parts = &checkpoint->draft.multi_vector;
    if (skips_in_task(config, "query"))
        skip_listed(checkpoint, config, parts->skips_in_queries);
    if (skips_in_task(config, "document"))
        skip_listed(checkpoint, config, parts->skips_in_documents);
    keep_only_listed(checkpoint, config);
}

/* The three libraries' files */

static void read_own(const struct settings *file, struct colbert_recipe *recipe)
{
    static const char *const known[] = {"strategy", "attend", "token", "length", NULL};
    recipe->query_tokens = setting_size(file, "query_length", recipe->query_tokens);
    recipe->document_tokens = setting_size(file, "document_length", recipe->document_tokens);

    struct settings expansion = settings_child(file, "query_expansion");
    if (!expansion.json)
        return;

    settings_refuse_others(&expansion, known);
    recipe->is_expansion_a_limit = setting_is(&expansion, "strategy", "fixed");
    if (!recipe->is_expansion_a_limit && !setting_is(&expansion, "strategy", "min"))
        setting_refuse(&expansion, "strategy");
    recipe->expanded_tokens = setting_count(&expansion, "length", REQUIRED);
    recipe->expansion_token = setting_string(&expansion, "token", NULL);
    recipe->is_expansion_attended = setting_bool(&expansion, "attend", false);
}

static void read_pylates(struct checkpoint *checkpoint, struct colbert_recipe *recipe)
{
    const struct settings *options = &checkpoint->options;
    recipe->query_marker = setting_string(options, "query_prefix", "");
    recipe->document_marker = setting_string(options, "document_prefix", "");
    read_own(options, recipe);

    if (!json_object_get(options->json, "query_expansion") &&
        setting_bool(options, "do_query_expansion", true)) {
        recipe->expanded_tokens = setting_size(options, "query_length", USUAL_QUERY_TOKENS);
        recipe->is_expansion_a_limit = true;
        recipe->is_expansion_attended =
            setting_bool(options, "attend_to_expansion_tokens",
                         setting_bool(options, "attend_to_mask_tokens", false));
    }

    if (!setting_json(options, "skiplist_words"))
        skip_punctuation(checkpoint);
    else if (has_skips(checkpoint))
        skip_listed(checkpoint, options, checkpoint->draft.multi_vector.skips_in_documents);
}

static void read_stanfords(struct checkpoint *checkpoint, struct colbert_recipe *recipe)
{
    struct graph *graph = checkpoint->graph;
    struct settings file = settings_open(graph, checkpoint->folder, STANFORD_METADATA);
    *recipe = (struct colbert_recipe){
        graph_text(graph, "%s ", setting_string(&file, "query_token_id", "[unused0]")),
        graph_text(graph, "%s ", setting_string(&file, "doc_token_id", "[unused1]")),
        .document_tokens = setting_size(&file, "doc_maxlen", 0),
        .expanded_tokens = setting_size(&file, "query_maxlen", USUAL_QUERY_TOKENS),
        .is_expansion_attended = setting_bool(&file, "attend_to_mask_tokens", false),
        .is_expansion_a_limit = true,
    };

    if (has_skips(checkpoint) && setting_bool(&file, "mask_punctuation", true))
        skip_punctuation(checkpoint);
    settings_close(&file);
}

/* Markers */

/* The token that the marker spells, with or without its space, if a text would not yield it. */
static struct text find_hidden_token(struct checkpoint *checkpoint, const char *marker)
{
    const struct tokenizer *tokenizer = checkpoint->draft.info.tokenizer;
    struct text token = text_of(marker);
    if (tokenizer_find_token(tokenizer, token) < 0)
        token.length = strcspn(marker, " ");
    int32_t id = tokenizer_find_token(tokenizer, token);
    if (id < 0)
        return (struct text){0};

    struct encoding found;
    struct error ignored;
    bool is_yielded = tokenizer_encode(tokenizer, &(struct encode_request){.first = token},
                                       &checkpoint->graph->arena, &found, &ignored) == ST_OK &&
                      found.count == 1 && found.ids[0] == id;
    return is_yielded ? (struct text){0} : token;
}

/* "[unused0]" is in BERT's vocabulary, but its tokenizer takes that spelling apart. */
static void make_markers_special(struct checkpoint *checkpoint, const struct colbert_recipe *recipe)
{
    const char *const markers[] = {recipe->query_marker, recipe->document_marker};
    struct text tokens[COUNT_OF(markers)];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(markers); i++)
        if ((tokens[count] = find_hidden_token(checkpoint, markers[i])).length > 0)
            count++;
    if (count == 0)
        return;

    struct error err;
    struct tokenizer *tokenizer;
    enum status status =
        tokenizer_load_with(checkpoint->transformer_folder, tokens, count, &tokenizer, &err);
    if (status != ST_OK) {
        graph_fail(checkpoint->graph, status, "%s", err.text);
        return;
    }
    tokenizer_destroy(checkpoint->draft.info.tokenizer);
    checkpoint->draft.info.tokenizer = tokenizer;
}

/* Lengths */

static int32_t find_expansion_token(const struct checkpoint *checkpoint, const char *token)
{
    const struct tokenizer *tokenizer = checkpoint->draft.info.tokenizer;
    int32_t id = token ? tokenizer_find_token(tokenizer, text_of(token))
                       : tokenizer_traits(tokenizer)->mask_id;
    if (id < 0)
        graph_fail(checkpoint->graph, ST_INVALID,
                   "%s: it expands queries with %.60s, which its tokenizer lacks",
                   checkpoint->folder, token ? token : "the mask token");
    return id;
}

/* The reference expands a query by padding it, on the side that the tokenizer pads. */
static void require_right_padding(const struct checkpoint *checkpoint)
{
    struct settings file =
        settings_open(checkpoint->graph, checkpoint->transformer_folder, "tokenizer_config.json");
    setting_require(&file, "padding_side", "right");
    settings_close(&file);
}

static void set_lengths(struct checkpoint *checkpoint, const struct colbert_recipe *recipe,
                        int64_t most_tokens)
{
    struct text_info *info = &checkpoint->draft.info;
    struct multi_vector_parts *parts = &checkpoint->draft.multi_vector;
    int64_t usual = (int64_t)info->max_tokens, expanded = recipe->expanded_tokens;
    int64_t query = recipe->query_tokens > 0 ? recipe->query_tokens : usual;
    int64_t document = recipe->document_tokens > 0 ? recipe->document_tokens : usual;
    query = recipe->is_expansion_a_limit ? expanded : MAX(query, expanded);

    info->max_tokens = (size_t)MIN(document, most_tokens);
    parts->query_tokens = (size_t)MIN(query, most_tokens);
    if (expanded == 0)
        return;

    if (expanded > MIN(most_tokens, MOST_TOKENS))
        graph_fail(checkpoint->graph, ST_INVALID,
                   "%s: it expands queries to %lld tokens, which is more than it has positions",
                   checkpoint->folder, (long long)expanded);
    require_right_padding(checkpoint);
    parts->expansion = (struct query_expansion){
        (size_t)expanded, find_expansion_token(checkpoint, recipe->expansion_token),
        recipe->is_expansion_attended};
}

void colbert_read(struct checkpoint *checkpoint, int64_t most_tokens)
{
    struct colbert_recipe recipe = {.query_marker = "", .document_marker = ""};
    if (colbert_is_stanfords(checkpoint))
        read_stanfords(checkpoint, &recipe);
    else if (colbert_is_pylates(checkpoint))
        read_pylates(checkpoint, &recipe);
    if (checkpoint->modules.json)
        read_own(&checkpoint->sentence, &recipe);

    make_markers_special(checkpoint, &recipe);
    set_lengths(checkpoint, &recipe, most_tokens);

    struct text_draft *draft = &checkpoint->draft;
    task_mark_prompt(checkpoint, "query", recipe.query_marker);
    task_mark_prompt(checkpoint, "document", recipe.document_marker);
    draft->info.default_task = "document";
    if (!draft->info.default_prompt)
        draft->info.default_prompt = text_find_prompt(&draft->info, "document");
    draft->multi_vector.averages =
        setting_is(&checkpoint->options, "similarity_fn_name", "meanmaxsim");
}

/* The vectors */

struct value *colbert_finish(struct checkpoint *checkpoint, struct value *vectors)
{
    struct graph *graph = checkpoint->graph;
    const struct text_info *info = &checkpoint->draft.info;
    const struct multi_vector_parts *parts = &checkpoint->draft.multi_vector;
    if (parts->expansion.length > 0 && (info->template_use.template || !parts->skips_in_queries))
        graph_fail(graph, ST_UNSUPPORTED, "%s: it expands queries, but %s", checkpoint->folder,
                   parts->skips_in_queries ? "puts them into a chat template"
                                           : "has no MultiVectorMask that keeps the new tokens");

    if (colbert_is_stanfords(checkpoint) || colbert_is_pylates(checkpoint))
        vectors = normalize_rows(graph, vectors);
    if (info->kept_width == 0 || !require_axis(graph, vectors, 2))
        return vectors;

    const struct dim *kept =
        dim_min(graph->dims, dim_constant(graph->dims, info->kept_width), vectors->shape.at[2]);
    return normalize_rows(graph, build_slice(graph, vectors, 2, &dim_zero, kept, 1));
}
