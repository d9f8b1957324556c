#include "models/checkpoint/buildable.h"

#include <string.h>

#include "base/macros.h"

#define MODEL_CLASS_PREFIX "AutoModel"

#define MODEL_TYPE_NAME(model_type, architecture) model_type,
static const char *const model_types[] = {MODEL_TYPE_LIST(MODEL_TYPE_NAME)};

static enum status check_model_type(const json_t *config, struct error *err)
{
    const char *type = json_string_value(json_object_get(config, "model_type"));
    for (size_t i = 0; type && i < COUNT_OF(model_types); i++)
        if (strcmp(model_types[i], type) == 0)
            return ST_OK;

    error_set(err, "its model_type is '%.60s', and tensord builds", type ? type : "");
    for (size_t i = 0; i < COUNT_OF(model_types); i++)
        error_append(err, " %s,", model_types[i]);
    error_append(err, " and no other");
    return ST_UNSUPPORTED;
}

static enum status refuse_own_code(json_t *auto_map, struct error *err)
{
    const char *class_name;
    json_t *code;
    json_object_foreach(auto_map, class_name, code)
    {
        if (strncmp(class_name, MODEL_CLASS_PREFIX, strlen(MODEL_CLASS_PREFIX)) == 0 &&
            !json_is_null(code))
            return fail(err, ST_UNSUPPORTED,
                        "the model comes with Python code of its own, for %.60s in its auto_map",
                        class_name);
    }
    return ST_OK;
}

enum status checkpoint_check_buildable(const json_t *config, struct error *err)
{
    TRY(check_model_type(config, err));
    TRY(refuse_own_code(json_object_get(config, "auto_map"), err));

    const json_t *quantization = json_object_get(config, "quantization_config");
    if (quantization && !json_is_null(quantization))
        return fail(err, ST_UNSUPPORTED,
                    "it has a quantization_config, and tensord reads no quantized safetensors");
    return ST_OK;
}
