/* load.c: the reference is transformers' pipeline for the task of the class that saved the model.
 *
 * A dual encoder has two graphs. Both are built before either is compiled, so that every tensor is
 * accounted for first. */
#include "models/checkpoint/images/load.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/buildable.h"
#include "models/checkpoint/images/architecture.h"
#include "models/checkpoint/images/processor.h"
#include "models/loading/precision.h"

struct image_loading {
    struct checkpoint *checkpoint;
    const struct image_architecture *architecture;
    struct image_draft draft;
    struct graph *image_graph, *text_graph; /* each is NULL once it is compiled */
};

static const struct image_architecture *find_architecture(const struct settings *config)
{
#define ROW(model_type) {#model_type, &architecture_##model_type},
    static const struct {
        const char *model_type;
        const struct image_architecture *architecture;
    } rows[] = {IMAGE_TYPE_LIST(ROW)};

    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (setting_is(config, "model_type", rows[i].model_type))
            return rows[i].architecture;
    return NULL;
}

/* A folder with only an ONNX file may hold the export of a text tower. */
bool checkpoint_is_for_images(const struct checkpoint *checkpoint)
{
    const char *folder = checkpoint->transformer_folder;
    return find_architecture(&checkpoint->config) &&
           (!checkpoint_find_export(checkpoint) ||
            checkpoint_has_file(checkpoint, folder, "model.safetensors") ||
            checkpoint_has_file(checkpoint, folder, "model.safetensors.index.json"));
}

/* Settings */

static enum model_task read_task(const struct settings *config,
                                 const struct image_architecture *architecture)
{
    const char *name = json_string_value(json_array_get(setting_json(config, "architectures"), 0));
    const char *classifier = architecture->classifier_class;
    if (name && classifier && strcmp(name, classifier) == 0)
        return TASK_IMAGE_CLASSIFICATION;

    if (name && strcmp(name, architecture->class_name) != 0)
        setting_refuse(config, "architectures");
    return architecture->task;
}

static void refuse_sentence_options(const struct settings *options)
{
    static const char *const keys[] = {"default_prompt_name", "truncate_dim"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (setting_has_content(options, keys[i]))
            setting_refuse(options, keys[i]);
}

static enum status read_settings(struct image_loading *loading, struct error *err)
{
    struct checkpoint *checkpoint = loading->checkpoint;
    const char *folder = checkpoint->transformer_folder;
    if (checkpoint_check_images(checkpoint->config.json, err) != ST_OK) {
        error_prefix(err, "%s", checkpoint->config.path);
        return ST_UNSUPPORTED;
    }
    if (checkpoint->modules.json && !modules_are_only_clip(checkpoint))
        return fail(err, ST_UNSUPPORTED,
                    "%s: of the modules for images, tensord has only a " CLIP_MODULE
                    " by itself; remove that file to "
                    "serve the model as transformers runs it",
                    checkpoint->modules.path);

    config_refuse_common(&checkpoint->config);
    if (checkpoint->modules.json)
        refuse_sentence_options(&checkpoint->options);
    loading->draft.task = read_task(&checkpoint->config, loading->architecture);
    loading->draft.info.recipe =
        processor_read(checkpoint->graph, folder, loading->architecture->processor);
    checkpoint->model_config.precision = checkpoint_precision(&checkpoint->model_config);
    TRY(graph_status(checkpoint->graph, err));

    enum status status = safetensors_open(&checkpoint->weights.safetensors, folder, err);
    return status == ST_NOT_FOUND ? checkpoint_refuse_weights(checkpoint, err) : status;
}

/* Graphs */

/* The whole config, or that of the tower under `key`, with errors that go to the graph. */
static struct settings settings_for(const struct image_loading *loading, struct graph *graph,
                                    const char *key)
{
    struct settings config = loading->checkpoint->config;
    config.graph = graph;
    return loading->architecture->text_tower ? tower_settings(&config, key) : config;
}

static struct network network_for(const struct image_loading *loading,
                                  const struct settings *config)
{
    const char *base =
        loading->draft.task == TASK_IMAGE_CLASSIFICATION ? loading->architecture->base : "";
    return (struct network){config->graph, .config = config,
                            .weights = &loading->checkpoint->weights, .base = base, .prefix = base};
}

static struct value *add_pixels(struct graph *graph, const struct image_recipe *recipe)
{
    struct dim_table *dims = graph->dims;
    struct image_size size = image_recipe_size(recipe);
    struct dims shape = {4, {&dim_one, [3] = dim_constant(dims, IMAGE_CHANNELS)}};
    shape.at[1] = size.height ? dim_constant(dims, size.height) : graph_symbol(graph, "height");
    shape.at[2] = size.width ? dim_constant(dims, size.width) : graph_symbol(graph, "width");
    return graph_input(graph, "pixels", DT_F32, &shape);
}

/* Returns the size of its last axis. */
static int64_t add_output(struct graph *graph, const char *name, struct value *value, int rank)
{
    if (!value)
        return 0;
    if (value->shape.rank != rank || value->shape.at[0] != &dim_one || value_elements(value) < 1)
        graph_fail(graph, ST_INVALID, "its weights give %s as an image's %s",
                   dims_text(&value->shape).text, name);
    graph_output(graph, name, value);
    return dims_from_end(&value->shape, -1)->low;
}

static enum status build_image_graph(struct image_loading *loading, struct error *err)
{
    struct graph *graph = loading->image_graph = graph_create(NULL);
    if (!graph)
        return fail_no_memory(err);

    struct image_info *info = &loading->draft.info;
    struct settings config = settings_for(loading, graph, "vision_config");
    struct network network = network_for(loading, &config);
    setting_require_real(&config, "num_channels", IMAGE_CHANNELS);
    struct image_results results =
        loading->architecture->build(&network, add_pixels(graph, &info->recipe),
                                     loading->draft.task == TASK_IMAGE_CLASSIFICATION);

    graph->scope = NULL;
    bool detects = results.boxes != NULL;
    info->label_count = add_output(graph, "logits", results.logits, 2 + detects) - detects;
    info->width = add_output(graph, "embedding", results.embedding, 2);
    info->pooling = results.pooling;
    if (detects &&
        (add_output(graph, "boxes", results.boxes, 3) != BOX_SIDES || info->label_count < 1))
        graph_fail(graph, ST_INVALID, "its weights do not give each object a label and a box");

    if (results.logits && graph_is_ok(graph)) {
        info->labels = config_read_labels(&config, info->label_count, &loading->draft.arena);
        info->scores = config_read_score_function(&config, info->label_count);
    }
    return graph_status(graph, err);
}

/* A tensor of one element. */
static double read_scalar(struct network *network, const char *name)
{
    struct graph *graph = network->graph;
    double number = 0;
    if (!value_is_scalar(weights_load(network->weights, graph, name), &number))
        graph_fail(graph, ST_INVALID, "tensor '%s' must be one number", name);
    return number;
}

static enum status build_text_graph(struct image_loading *loading, struct error *err)
{
    struct graph *graph = loading->text_graph = graph_create(NULL);
    if (!graph)
        return fail_no_memory(err);

    struct checkpoint *checkpoint = loading->checkpoint;
    const struct text_tower *tower = loading->architecture->text_tower;
    struct settings config = settings_for(loading, graph, "text_config");
    struct network network = network_for(loading, &config);
    text_tower_build(tower, &network, checkpoint->transformer_folder, &checkpoint->draft);

    /* transformers scales both kinds of vector to length 1, and sentence-transformers does not. */
    struct image_info *info = &loading->draft.info;
    info->normalizes = checkpoint->draft.info.normalizes = !checkpoint->modules.json;

    graph->scope = NULL;
    info->scores = tower->scores;
    info->logit_scale = exp(read_scalar(&network, "logit_scale"));
    if (tower->scores == SCORE_SIGMOID)
        info->logit_bias = read_scalar(&network, "logit_bias");
    if (!(info->logit_scale + fabs(info->logit_bias) < FLT_MAX))
        graph_fail(graph, ST_INVALID, "its logit_scale or logit_bias gives no finite logits");
    if (checkpoint->draft.info.width != info->width)
        graph_fail(graph, ST_INVALID, "its vectors for texts and for images differ in width");
    return graph_status(graph, err);
}

/* Buffers, and parts that only training uses. A classifier also does without its pooler. */
static bool is_leftover(const void *context, const char *name)
{
    (void)context;
    return strstr(name, ".num_batches_tracked") || strstr(name, "embeddings.position_ids") ||
           strstr(name, "embeddings.mask_token") || strstr(name, "vit.pooler.");
}

static enum status build_graphs(struct image_loading *loading, struct error *err)
{
    const struct checkpoint *checkpoint = loading->checkpoint;
    TRY(read_settings(loading, err));
    TRY(build_image_graph(loading, err));
    if (loading->architecture->text_tower)
        TRY(build_text_graph(loading, err));

    const char *unused = weights_find_unused(&checkpoint->weights, is_leftover, NULL);
    if (unused)
        return fail(err, ST_UNSUPPORTED,
                    "%s: the weights hold '%.200s', which is no part of the model that config.json "
                    "describes",
                    checkpoint->transformer_folder, unused);
    return ST_OK;
}

/* Models */

static enum status compile(struct graph **graph, const struct model_config *config,
                           struct program **out, struct error *err)
{
    struct graph *taken = *graph;
    *graph = NULL;
    return compile_in_precision(taken, config, out, err);
}

static enum status make_models(struct image_loading *loading, const char *name, struct model **out,
                               struct error *err)
{
    const struct model_config *config = &loading->checkpoint->model_config;
    struct text_draft *text = &loading->checkpoint->draft;
    if (loading->text_graph) {
        TRY(compile(&loading->text_graph, config, &text->program, err));
        TRY(model_from_text_draft(name, text, config, &loading->draft.text_model, err));
        *text = (struct text_draft){0};
    }

    TRY(compile(&loading->image_graph, config, &loading->draft.program, err));
    return model_from_image_draft(name, &loading->draft, config, out, err);
}

enum status checkpoint_load_images(struct checkpoint *checkpoint, const char *name,
                                   struct model **out, struct error *err)
{
    struct image_loading loading = {checkpoint,
                                    .architecture = find_architecture(&checkpoint->config)};
    enum status status = build_graphs(&loading, err);
    weights_close(&checkpoint->weights);
    if (status == ST_OK)
        status = make_models(&loading, name, out, err);

    if (status != ST_OK) {
        text_draft_fini(&checkpoint->draft);
        image_draft_fini(&loading.draft);
    }
    graph_destroy(loading.image_graph);
    graph_destroy(loading.text_graph);
    return status;
}
