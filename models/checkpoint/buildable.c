#include "models/checkpoint/buildable.h"

#include <string.h>

#include "base/macros.h"

#define MODEL_CLASS_PREFIX "AutoModel"

/* Phi-3's files still name the code that transformers has since taken in, and that it now prefers.
 */
#define ADOPTED_CODE "modeling_phi3.Phi3"

#define MODEL_TYPE_NAME(model_type, architecture) model_type,
#define DECODER_TYPE_NAME(model_type) #model_type,
static const char *const model_types[] = {MODEL_TYPE_LIST(MODEL_TYPE_NAME) NULL};
static const char *const decoder_types[] = {DECODER_TYPE_LIST(DECODER_TYPE_NAME) NULL};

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

static enum status refuse_own_code(json_t *auto_map, struct error *err)
{
    const char *class_name;
    json_t *code;
    json_object_foreach(auto_map, class_name, code)
    {
        bool is_adopted = json_is_string(code) && strstr(json_string_value(code), ADOPTED_CODE);
        if (strncmp(class_name, MODEL_CLASS_PREFIX, strlen(MODEL_CLASS_PREFIX)) == 0 &&
            !json_is_null(code) && !is_adopted)
            return fail(err, ST_UNSUPPORTED,
                        "the model comes with Python code of its own, for %.60s in its auto_map",
                        class_name);
    }
    return ST_OK;
}

static enum status check_weights_are_plain(const json_t *config, struct error *err)
{
    TRY(refuse_own_code(json_object_get(config, "auto_map"), err));

    const json_t *quantization = json_object_get(config, "quantization_config");
    if (quantization && !json_is_null(quantization))
        return fail(err, ST_UNSUPPORTED,
                    "it has a quantization_config, and tensord reads no quantized safetensors");
    return ST_OK;
}

enum status checkpoint_check_buildable(const json_t *config, struct error *err)
{
    TRY(check_model_type(config, model_types, "builds embedders and classifiers of", err));
    return check_weights_are_plain(config, err);
}

bool checkpoint_is_language_model(const json_t *config)
{
    static const char *const heads[] = {"ForCausalLM", "GPT2LMHeadModel",
                                        "Gemma3ForConditionalGeneration"};
    const json_t *classes = json_object_get(config, "architectures");
    const char *name = json_string_value(json_array_get(classes, 0));
    for (size_t i = 0; name && i < COUNT_OF(heads); i++)
        if (strstr(name, heads[i]))
            return true;
    return false;
}

enum status checkpoint_check_decoder(const json_t *config, struct error *err)
{
    TRY(check_model_type(config, decoder_types, "generates with", err));
    return check_weights_are_plain(config, err);
}
