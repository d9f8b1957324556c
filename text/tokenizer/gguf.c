/* gguf.c: describes the tokenizer of a GGUF file.
 *
 * A file lists its tokens, and only names the rest. Where a name stands for a known tokenizer, the
 * stages are those of its tokenizer.json, with which the model was trained. */
#include "text/tokenizer/gguf.h"

#include <ctype.h>
#include <inttypes.h>

#include "base/macros.h"
#include "text/tokenizer/description.h"
#include "text/tokenizer/pattern.h"
#include "text/tokenizer/stages.h"

#define KEY(name) "tokenizer.ggml." name

enum gguf_token_type {
    TOKEN_TYPE_NORMAL = 1,
    TOKEN_TYPE_UNKNOWN,
    TOKEN_TYPE_CONTROL,
    TOKEN_TYPE_USER_DEFINED, /* it is found whole in a text, but is not special */
    TOKEN_TYPE_UNUSED,
};

#define LLAMA3_EXPRESSION GPT4_EXPRESSION("\\p{N}{1,3}")

/* What the values of tokenizer.ggml.pre stand for. */
static const struct named_split {
    const char *names;
    struct byte_level_split words;
    bool ignores_merges;
    bool adds_bos; /* unless the file says */
} named_splits[] = {
    {.names = "gpt-2 phi-2"},
    /* SmolLM2 and Granite 3 */
    {"smollm refact starcoder", .words.isolates_digits = true},
    {"llama-bpe llama3 llama-v3", .words.expression = LLAMA3_EXPRESSION, .ignores_merges = true,
     .adds_bos = true},
    /* SmolLM3 */
    {"smaug-bpe", .words.expression = LLAMA3_EXPRESSION, .ignores_merges = true},
    /* Phi-4 and Granite 4 */
    {"dbrx", .words.expression = LLAMA3_EXPRESSION},
    {"qwen2 deepseek-r1-qwen", .words = {GPT4_EXPRESSION("\\p{N}"), .composes = true}},
    /* Mistral, since NeMo */
    {"tekken pixtral", .words.expression = TEKKEN_EXPRESSION, .ignores_merges = true,
     .adds_bos = true},
    /* Phi-4-mini */
    {"gpt-4o", .words.expression = GPT4O_EXPRESSION},
};

/* The ids of the tokens that are put around a text, or NO_TOKEN. */
struct gguf_frame {
    int64_t bos_id, eos_id;
};

struct gguf_vocabulary {
    const struct gguf *gguf;
    struct error *err;
    struct arena arena;
    struct text architecture;

    const int64_t *types; /* NULL if the file has none */
    struct bpe_listing listing;
    bool adds_bos; /* unless the file says */
    struct gguf_frame frame;
    struct tokenizer_description description;
};

/* The tokens */

/* An array with a value for each token. `*values` is NULL if there is none. */
static enum status find_by_id(const struct gguf_vocabulary *vocabulary, const char *key,
                              enum gguf_kind kind, const struct gguf_value **values)
{
    *values = NULL;
    TRY(gguf_array(vocabulary->gguf, key, kind, values, vocabulary->err));
    if (!*values || (*values)->count >= vocabulary->listing.token_count)
        return ST_OK;
    return fail(vocabulary->err, ST_INVALID, "%s has %zu values for %zu tokens", key,
                (*values)->count, vocabulary->listing.token_count);
}

static int64_t type_of(const struct gguf_vocabulary *vocabulary, size_t id)
{
    return vocabulary->types ? vocabulary->types[id] : TOKEN_TYPE_NORMAL;
}

/* Unused tokens only pad the vocabulary to the rows of the embedding, so they are left out. */
static enum status read_tokens(struct gguf_vocabulary *vocabulary)
{
    const struct gguf_value *listed = NULL;
    const struct gguf_value *types;
    TRY(gguf_array(vocabulary->gguf, KEY("tokens"), GGUF_STRING, &listed, vocabulary->err));
    if (!listed)
        return fail(vocabulary->err, ST_INVALID, "the key " KEY("tokens") " is missing");
    vocabulary->listing.token_count = listed->count;
    TRY(find_by_id(vocabulary, KEY("token_type"), GGUF_INTEGER, &types));
    vocabulary->types = types ? types->integers : NULL;

    struct text *tokens = ARENA_NEW(&vocabulary->arena, struct text, listed->count);
    if (!tokens)
        return fail_no_memory(vocabulary->err);
    for (size_t id = 0; id < listed->count; id++) {
        struct text token = listed->strings[id];
        if (utf8_valid_length(token.bytes, token.length) < token.length)
            return fail(vocabulary->err, ST_INVALID, "token %zu is not UTF-8", id);
        if (type_of(vocabulary, id) != TOKEN_TYPE_UNUSED)
            tokens[id] = token;
    }
    vocabulary->listing.tokens = tokens;
    return ST_OK;
}

/* Byte-level BPE */

static enum status find_split(const struct gguf_vocabulary *vocabulary,
                              const struct named_split **split)
{
    /* Files from before the key was added have none, and only GPT-2's can then be told. */
    struct text name = TEXT("gpt-2");
    if (!text_equals(vocabulary->architecture, "gpt2"))
        TRY(gguf_require(vocabulary->gguf, KEY("pre"), vocabulary->err));
    TRY(gguf_string(vocabulary->gguf, KEY("pre"), &name, vocabulary->err));

    for (*split = named_splits; *split < named_splits + COUNT_OF(named_splits); ++*split)
        if (spec_lists((*split)->names, name.bytes))
            return ST_OK;

    error_set(vocabulary->err, KEY("pre") " \"%.64s\" is not supported; these are:", name.bytes);
    for (size_t i = 0; i < COUNT_OF(named_splits); i++)
        error_append(vocabulary->err, " %s", named_splits[i].names);
    return ST_UNSUPPORTED;
}

static enum status read_byte_level(struct gguf_vocabulary *vocabulary)
{
    const struct named_split *split;
    const struct gguf_value *merges = NULL;
    TRY(find_split(vocabulary, &split));
    TRY(gguf_array(vocabulary->gguf, KEY("merges"), GGUF_STRING, &merges, vocabulary->err));
    if (!merges)
        return fail(vocabulary->err, ST_INVALID, "the key " KEY("merges") " is missing");

    vocabulary->listing.merges = merges->strings;
    vocabulary->listing.merge_count = merges->count;
    vocabulary->listing.ignores_merges = split->ignores_merges;
    vocabulary->adds_bos = split->adds_bos;
    vocabulary->description.spec = stages_of_byte_level(&split->words);
    return ST_OK;
}

/* SentencePiece's BPE */

static enum status read_scores(struct gguf_vocabulary *vocabulary)
{
    const struct gguf_value *listed = gguf_find(vocabulary->gguf, KEY("scores"));
    bool are_integers = listed && listed->kind == GGUF_INTEGER;
    TRY(find_by_id(vocabulary, KEY("scores"), are_integers ? GGUF_INTEGER : GGUF_REAL, &listed));
    if (!listed)
        return fail(vocabulary->err, ST_INVALID, "the key " KEY("scores") " is missing");

    double *scores = ARENA_NEW(&vocabulary->arena, double, listed->count);
    if (!scores)
        return fail_no_memory(vocabulary->err);
    for (size_t id = 0; id < listed->count; id++)
        scores[id] = are_integers ? (double)listed->integers[id] : listed->reals[id];
    vocabulary->listing.scores = scores;
    return ST_OK;
}

static enum status read_sentencepiece(struct gguf_vocabulary *vocabulary)
{
    bool adds_prefix_space = true;
    TRY(gguf_bool(vocabulary->gguf, KEY("add_space_prefix"), &adds_prefix_space, vocabulary->err));
    TRY(read_scores(vocabulary));

    struct bpe_listing *listing = &vocabulary->listing;
    for (size_t id = listing->token_count; id-- > 0;)
        if (type_of(vocabulary, id) == TOKEN_TYPE_UNKNOWN && listing->tokens[id].length > 0)
            listing->unknown_id = (int32_t)id;

    vocabulary->adds_bos = true;
    vocabulary->frame = (struct gguf_frame){.bos_id = 1, .eos_id = 2};
    vocabulary->description.spec = stages_of_sentencepiece(adds_prefix_space);
    return ST_OK;
}

/* Special tokens */

/* Leaves NO_TOKEN in `*id`, and NULL in `*token`, if that end of a text gets no token. */
static enum status read_end(struct gguf_vocabulary *vocabulary, const char *add_key, bool adds,
                            const char *id_key, int64_t *id, const char **token)
{
    const struct bpe_listing *listing = &vocabulary->listing;
    TRY(gguf_bool(vocabulary->gguf, add_key, &adds, vocabulary->err));
    TRY(gguf_integer(vocabulary->gguf, id_key, id, vocabulary->err));
    if (!adds || *id == NO_TOKEN) {
        *id = NO_TOKEN;
        return ST_OK;
    }

    if ((uint64_t)*id >= listing->token_count || listing->tokens[*id].length == 0)
        return fail(vocabulary->err, ST_INVALID, "%s is %" PRId64 ", and there is no such token",
                    id_key, *id);
    *token = listing->tokens[*id].bytes;
    return ST_OK;
}

static enum status read_frame(struct gguf_vocabulary *vocabulary)
{
    static const struct layout_pattern patterns[2][2] = {
        [false][false] = {"A", "A1B"},
        [false][true] = {"AS", "AS1BS"},
        [true][false] = {"CA", "CA1CB"},
        [true][true] = {"CAS", "CAS1CBS"},
    };

    struct tokenizer_description *description = &vocabulary->description;
    TRY(read_end(vocabulary, KEY("add_bos_token"), vocabulary->adds_bos, KEY("bos_token_id"),
                 &vocabulary->frame.bos_id, &description->opening));
    TRY(read_end(vocabulary, KEY("add_eos_token"), false, KEY("eos_token_id"),
                 &vocabulary->frame.eos_id, &description->closing));
    description->layout = &patterns[description->opening != NULL][description->closing != NULL];
    return ST_OK;
}

/* Many published files give the marks of a turn another type than that of a control token. */
static bool looks_special(struct text token)
{
    if (text_equals(token, "<start_of_turn>") || text_equals(token, "<end_of_turn>"))
        return true;
    return token.length > strlen("<||>") && text_starts_with(token, TEXT("<|")) &&
           isalpha((uint8_t)token.bytes[2]) && memcmp(token.bytes + token.length - 2, "|>", 2) == 0;
}

static bool is_special(const struct gguf_vocabulary *vocabulary, size_t id)
{
    int64_t type = type_of(vocabulary, id);
    return type == TOKEN_TYPE_CONTROL || type == TOKEN_TYPE_UNKNOWN ||
           (int64_t)id == vocabulary->frame.bos_id || (int64_t)id == vocabulary->frame.eos_id ||
           looks_special(vocabulary->listing.tokens[id]);
}

/* Phi-3's marks take the whitespace after them, which GGUF has no way to say. */
static bool strips_right(const struct gguf_vocabulary *vocabulary, struct text token)
{
    return vocabulary->listing.scores && text_equals(vocabulary->architecture, "phi3") &&
           !spec_lists("<unk> <s> <|endoftext|>", token.bytes);
}

static enum status list_added_tokens(struct gguf_vocabulary *vocabulary)
{
    struct tokenizer_description *description = &vocabulary->description;
    struct error *err = vocabulary->err;
    TRY(spec_put(description->spec, "added_tokens", json_array(), err));
    if (!(description->declared_tokens = json_object()))
        return fail_no_memory(err);

    json_t *list = spec_get(description->spec, "added_tokens");
    for (size_t id = 0; id < vocabulary->listing.token_count; id++) {
        struct text token = vocabulary->listing.tokens[id];
        bool special = is_special(vocabulary, id);
        if (token.length == 0 || (!special && type_of(vocabulary, id) != TOKEN_TYPE_USER_DEFINED))
            continue;

        TRY(spec_append(list,
                        json_pack("{ss%sbsbsb}", "content", token.bytes, token.length, "special",
                                  special, "normalized", false, "rstrip",
                                  strips_right(vocabulary, token)),
                        err));
        if (special)
            TRY(spec_put(description->declared_tokens, token.bytes, json_true(), err));
    }
    return ST_OK;
}

static enum status describe(struct gguf_vocabulary *vocabulary)
{
    const struct gguf *gguf = vocabulary->gguf;
    struct error *err = vocabulary->err;
    struct text model = TEXT("");
    TRY(gguf_string(gguf, "general.architecture", &vocabulary->architecture, err));
    TRY(gguf_require(gguf, KEY("model"), err));
    TRY(gguf_string(gguf, KEY("model"), &model, err));
    if (!spec_lists("gpt2 llama", model.bytes))
        return fail(err, ST_UNSUPPORTED,
                    KEY("model") " \"%.64s\" is not supported; these are: gpt2 llama", model.bytes);

    TRY(read_tokens(vocabulary));
    TRY(text_equals(model, "gpt2") ? read_byte_level(vocabulary) : read_sentencepiece(vocabulary));
    if (!vocabulary->description.spec)
        return fail_no_memory(err);

    vocabulary->description.model = &vocabulary->listing;
    vocabulary->description.traits = (struct tokenizer_traits){
        .max_tokens = SIZE_MAX,
        .has_chat_template = gguf_find(gguf, "tokenizer.chat_template") != NULL,
    };
    TRY(read_frame(vocabulary));
    return list_added_tokens(vocabulary);
}

enum status tokenizer_load_gguf(const struct gguf *gguf, struct tokenizer **tokenizer,
                                struct error *err)
{
    struct gguf_vocabulary vocabulary = {
        .gguf = gguf, .err = err, .listing.unknown_id = NO_TOKEN, .frame = {NO_TOKEN, NO_TOKEN}};
    enum status status = describe(&vocabulary);
    if (status == ST_OK) {
        status = tokenizer_build(&vocabulary.description, tokenizer, err);
    } else {
        json_decref(vocabulary.description.spec);
        json_decref(vocabulary.description.declared_tokens);
    }

    arena_fini(&vocabulary.arena);
    if (status != ST_OK)
        error_prefix(err, "%s: the tokenizer", gguf_path(gguf));
    return status;
}
