#include "text/family.h"

#include <stdio.h>
#include <string.h>

#include "base/macros.h"

const char *const special_role_keys[ROLE_COUNT] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
};

static const char *const bert_tokens[ROLE_COUNT] = {NULL,    NULL,    "[UNK]", "[SEP]",
                                                    "[PAD]", "[CLS]", "[MASK]"};
static const char *const mpnet_tokens[ROLE_COUNT] = {"<s>",   "</s>", "[UNK]", "</s>",
                                                     "<pad>", "<s>",  "<mask>"};
static const char *const roberta_tokens[ROLE_COUNT] = {"<s>",   "</s>", "<unk>", "</s>",
                                                       "<pad>", "<s>",  "<mask>"};
static const char *const gpt_tokens[ROLE_COUNT] = {[ROLE_EOS] = "<|endoftext|>"};

static const struct override wordpiece_overrides[] = {
    {"normalizer", "BertNormalizer", "lowercase", "do_lower_case", JSON_TRUE},
    {"normalizer", "BertNormalizer", "strip_accents", "strip_accents", JSON_NULL},
    {"normalizer", "BertNormalizer", "handle_chinese_chars", "tokenize_chinese_chars", JSON_TRUE},
    {0},
};

static const struct override byte_level_overrides[] = {
    {"pre_tokenizer", "ByteLevel", "add_prefix_space", "add_prefix_space", JSON_FALSE},
    {"post_processor", "RobertaProcessing", "add_prefix_space", "add_prefix_space", JSON_FALSE},
    {"post_processor", "RobertaProcessing", "trim_offsets", "trim_offsets", JSON_TRUE},
    {0},
};

#define STAGE(key, type) "\"" key "\": {\"type\": \"" type "\"}"
#define WORDPIECE_STAGES                  \
    STAGE("normalizer", "BertNormalizer") \
    "," STAGE("pre_tokenizer", "BertPreTokenizer") "," STAGE("model", "WordPiece")
#define BYTE_LEVEL_STAGES STAGE("pre_tokenizer", "ByteLevel") "," STAGE("model", "BPE")

static const struct family families[] = {
    {
        .classes = "Bert DistilBert Electra MobileBert SqueezeBert ConvBert",
        .model_types = "bert distilbert electra mobilebert squeezebert convbert",
        .stages = "{" WORDPIECE_STAGES "," STAGE("post_processor", "BertProcessing") "}",
        .special_tokens = bert_tokens,
        .overrides = wordpiece_overrides,
    },
    {
        .classes = "MPNet",
        .model_types = "mpnet",
        .stages = "{" WORDPIECE_STAGES ", \"post_processor\": "
                  "{\"type\": \"RobertaProcessing\", \"add_prefix_space\": false}}",
        .special_tokens = mpnet_tokens,
        .overrides = wordpiece_overrides,
        .mask_strips_left = true,
    },
    {
        .classes = "Roberta Bart Longformer",
        .model_types = "roberta bart longformer",
        .stages = "{" BYTE_LEVEL_STAGES "," STAGE("post_processor", "RobertaProcessing") "}",
        .special_tokens = roberta_tokens,
        .overrides = byte_level_overrides,
    },
    {
        .classes = "GPT2",
        .model_types = "gpt2",
        .stages = "{" BYTE_LEVEL_STAGES "}",
        .special_tokens = gpt_tokens,
        .overrides = byte_level_overrides,
    },
};

const struct family *family_find(const char *class_name, const char *model_type)
{
    char stem[64] = "";
    if (class_name) {
        const char *suffix = strstr(class_name, "Tokenizer");
        snprintf(stem, sizeof stem, "%.*s", suffix ? (int)(suffix - class_name) : 0, class_name);
    }

    for (const struct family *family = families; family < families + COUNT_OF(families); family++)
        if (class_name ? spec_lists(family->classes, stem)
                       : model_type && spec_lists(family->model_types, model_type))
            return family;
    return NULL;
}

enum status family_apply_overrides(const struct family *family, const json_t *config, json_t *spec,
                                   struct error *err)
{
    for (const struct override *override = family->overrides; override->stage; override++) {
        json_t *stage = spec_get(spec, override->stage);
        if (!spec_has_type(stage, override->type))
            continue;

        json_t *value = spec_get(config, override->key);
        if (value && !json_is_boolean(value))
            return fail(err, ST_INVALID, "\"%s\" must be true or false", override->key);
        if (!value)
            value = override->fallback == JSON_NULL ? json_null()
                                                    : json_boolean(override->fallback == JSON_TRUE);
        if (json_object_set(stage, override->option, value) != 0)
            return fail_no_memory(err);
    }
    return ST_OK;
}
