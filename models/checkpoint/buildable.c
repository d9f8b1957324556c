#include "models/checkpoint/buildable.h"

#include <string.h>

#include "base/macros.h"

#define MODEL_CLASS_PREFIX "AutoModel"

/* Some files still name the code that transformers has since taken in, and that it now prefers. */
static const struct {
    const char *model_type, *code;
} adopted_code[] = {
    {"phi3", "modeling_phi3.Phi3"},
    {"nomic_bert", "modeling_hf_nomic_bert.NomicBert"},
    {"new", "modeling.New"},
    {"gte", "modeling.New"},
    {"gte", "modeling_hf_alibaba_nlp_gte.Gte"},
};

/* That code had settings which transformers lacks. Each may be absent, or have one value. */
struct fixed_setting {
    const char *key;
    const char *word; /* if NULL, it is the number; false is 0 */
    double number;
};

static const struct fixed_setting nomic_settings[] = {
    {"moe_every_n_layers", NULL, 0},
    {"activation_function", "swiglu", 0},
    {"causal", NULL, false},
    {"mlp_fc1_bias", NULL, false},
    {"mlp_fc2_bias", NULL, false},
    {"norm_mlp", NULL, false},
    {"parallel_block", NULL, false},
    {"prenorm", NULL, false},
    {"qkv_proj_bias", NULL, false},
    {"rotary_emb_fraction", NULL, 1},
    {"rotary_emb_interleaved", NULL, false},
    {"rotary_emb_scale_base", NULL, 0},
    {"rotary_head_dim", NULL, false},
    {"use_rms_norm", NULL, false},
    {0},
};

static const struct fixed_setting gte_settings[] = {
    {"layer_norm_type", "layer_norm", 0},
    {"logn_attention_scale", NULL, false},
    {"pack_qkv", NULL, true},
    {"position_embedding_type", "rope", 0},
    {0},
};

#define MODEL_TYPE_NAME(model_type, architecture) model_type,
#define DECODER_TYPE_NAME(model_type) #model_type,
static const char *const model_types[] = {MODEL_TYPE_LIST(MODEL_TYPE_NAME) NULL};
static const char *const decoder_types[] = {DECODER_TYPE_LIST(DECODER_TYPE_NAME) NULL};
static const char *const seq2seq_types[] = {SEQ2SEQ_TYPE_LIST(DECODER_TYPE_NAME) NULL};

static enum status check_model_type(const json_t *config, const char *const *known,
                                    const char *what_we_do, struct error *err)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    for (size_t i = 0; type && known[i]; i++)
        if (strcmp(known[i], type) == 0)
            return ST_OK;

    error_set(err, "its model_type is '%.60s', and tensord %s", type ? type : "", what_we_do);
    for (size_t i = 0; known[i]; i++)
        error_append(err, " %s,", known[i]);
    error_append(err, " and no other");
    return ST_UNSUPPORTED;
}

static bool has_model_type(const json_t *config, const char *model_type)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    return type && strcmp(type, model_type) == 0;
}

static bool is_adopted(const json_t *config, const char *code)
{
    for (size_t i = 0; code && i < COUNT_OF(adopted_code); i++)
        if (has_model_type(config, adopted_code[i].model_type) &&
            strstr(code, adopted_code[i].code))
            return true;
    return false;
}

static enum status refuse_own_code(const json_t *config, struct error *err)
{
    const char *class_name;
    json_t *code;
    json_object_foreach(json_object_get(config, "auto_map"), class_name, code)
    {
        if (strncmp(class_name, MODEL_CLASS_PREFIX, strlen(MODEL_CLASS_PREFIX)) == 0 &&
            !json_is_null(code) && !is_adopted(config, json_string_value(code)))
            return fail(err, ST_UNSUPPORTED,
                        "the model comes with Python code of its own, for %.60s in its auto_map",
                        class_name);
    }
    return ST_OK;
}

static enum status check_weights_are_plain(const json_t *config, struct error *err)
{
    TRY(refuse_own_code(config, err));

    const json_t *quantization = json_object_get(config, "quantization_config");
    if (quantization && !json_is_null(quantization))
        return fail(err, ST_UNSUPPORTED,
                    "it has a quantization_config, and tensord reads no quantized safetensors");
    return ST_OK;
}

static bool keeps_to(const json_t *value, const struct fixed_setting *setting)
{
    if (!value || json_is_null(value))
        return true;
    if (setting->word)
        return json_is_string(value) && strcmp(json_string_value(value), setting->word) == 0;
    if (json_is_boolean(value))
        return json_is_true(value) == (setting->number != 0);
    return json_is_number(value) && json_number_value(value) == setting->number;
}

static enum status check_fixed_settings(const json_t *config, const struct fixed_setting *setting,
                                        struct error *err)
{
    for (; setting->key; setting++) {
        const json_t *value = json_object_get(config, setting->key);
        if (keeps_to(value, setting))
            continue;

        char text[64] = "";
        json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_COMPACT);
        return fail(err, ST_UNSUPPORTED, "its '%s' is %s, which needs the model's own Python code",
                    setting->key, text);
    }
    return ST_OK;
}

bool checkpoint_takes_images(const json_t *config)
{
    static const char *const types[] = {IMAGE_TYPE_LIST(DECODER_TYPE_NAME) NULL};
    struct error ignored;
    return check_model_type(config, types, "", &ignored) == ST_OK;
}

bool checkpoint_is_dual_encoder(const json_t *config)
{
    return has_model_type(config, "clip") || has_model_type(config, "siglip");
}

enum status checkpoint_check_images(const json_t *config, struct error *err)
{
    return check_weights_are_plain(config, err);
}

enum status checkpoint_check_buildable(const json_t *config, struct error *err)
{
    TRY(check_model_type(config, model_types, "builds embedders and classifiers of", err));
    if (has_model_type(config, "nomic_bert"))
        TRY(check_fixed_settings(config, nomic_settings, err));
    if (has_model_type(config, "gte") || has_model_type(config, "new"))
        TRY(check_fixed_settings(config, gte_settings, err));
    return check_weights_are_plain(config, err);
}

/* Whether the name of the class that saved it holds one of the words, which end with NULL. */
static bool has_any_head(const json_t *config, const char *const *heads)
{
    const json_t *classes = json_object_get(config, "architectures");
    const char *name = json_string_value(json_array_get(classes, 0));
    for (; name && *heads; heads++)
        if (strstr(name, *heads))
            return true;
    return false;
}

bool checkpoint_is_language_model(const json_t *config)
{
    static const char *const heads[] = {"ForCausalLM", "GPT2LMHeadModel",
                                        "Gemma3ForConditionalGeneration", NULL};
    return has_any_head(config, heads);
}

enum status checkpoint_check_decoder(const json_t *config, struct error *err)
{
    TRY(check_model_type(config, decoder_types, "generates with", err));
    return check_weights_are_plain(config, err);
}

/* Models that see images have a class of the same name, and no encoder of text. */
bool checkpoint_is_encoder_decoder(const json_t *config)
{
    static const char *const heads[] = {"ForConditionalGeneration", "T5WithLMHeadModel",
                                        "MarianMTModel", NULL};
    struct error ignored;
    return has_any_head(config, heads) &&
           (json_is_true(json_object_get(config, "is_encoder_decoder")) ||
            check_model_type(config, seq2seq_types, "", &ignored) == ST_OK);
}

enum status checkpoint_check_encoder_decoder(const json_t *config, struct error *err)
{
    TRY(check_model_type(config, seq2seq_types, "runs the encoder-decoders", err));
    return check_weights_are_plain(config, err);
}
