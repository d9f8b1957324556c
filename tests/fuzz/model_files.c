/* model_files.c: the files that a model comes in. */
#include <stdlib.h>

#include "base/buffer.h"
#include "base/macros.h"
#include "formats/json/message.h"
#include "formats/safetensors.h"
#include "models/ensemble/ensemble.h"
#include "models/repository/config.h"
#include "tests/fuzz/target.h"

/* Protobuf's text format, or JSON. */
bool fuzz_pbtxt(struct text input)
{
    struct arena arena = {0};
    struct config_text source = {
        .origin = CONFIG_FILE,
        .text = {arena_strndup(&arena, input.bytes, input.length), input.length},
    };
    REQUIRE(source.text.bytes);

    struct error err = {""};
    struct config config = {0};
    bool is_valid = is_accepted(config_read(&config, "m", &source, true, &err), &err);

    /* An ensemble is all in its configuration. */
    struct model *model = NULL;
    if (is_valid && config.message.ensemble_scheduling)
        is_valid =
            is_accepted(ensemble_create("m", &config, &(struct model_config){0}, &model, &err),
                        &err) &&
            is_accepted(config_apply(&config, &model, &err), &err);
    if (is_valid) {
        json_write_message(&(struct json_writer){.buffer = &(struct buffer){.arena = &arena}}, NULL,
                           &config.message.base);
        REQUIRE(!path_leaves_folder(config_model_file(&config)));
    }

    model_destroy(model);
    config_fini(&config);
    arena_fini(&arena);
    return is_valid;
}

/* Imports and compiles. Beside the model lies one file for external data to name. */
bool fuzz_onnx(struct text input)
{
    static bool has_weights;
    static const char weights[KIB];
    if (!has_weights)
        scratch_write("weights", (struct text){weights, sizeof weights});
    has_weights = true;

    struct path path = scratch_write("model.onnx", input);
    struct model_config config = {.devices = the_cpu(), .limits = {GIB, .workspace_bytes = GIB}};
    struct error err = {""};
    struct model *model;
    if (!is_accepted(model_load_onnx("m", path.text, &config, &model, &err), &err))
        return false;

    REQUIRE(model->output_count > 0);
    model_destroy(model);
    return true;
}

/* The input is one file, of which the tensors "a" to "d" are read. */
bool fuzz_safetensors(struct text input)
{
    scratch_write("model.safetensors", input);

    struct error err = {""};
    struct safetensors weights;
    bool is_valid = is_accepted(safetensors_open(&weights, scratch_folder(), &err), &err);
    for (char name[] = "a"; is_valid && *name <= 'd'; ++*name) {
        const struct safetensors_tensor *tensor = safetensors_take(&weights, name);
        if (!tensor || tensor->dtype == DT_NONE)
            continue;

        int64_t count = shape_elements(&tensor->shape);
        REQUIRE(tensor->size_bytes <= input.length);
        void *elements = malloc(tensor->size_bytes + 1);
        REQUIRE(elements && safetensors_read(tensor, 0, count, elements, &err) == ST_OK);
        free(elements);
    }
    safetensors_close(&weights);
    return is_valid;
}
