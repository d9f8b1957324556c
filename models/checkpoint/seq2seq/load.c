/* load.c: an encoder-decoder is two graphs, with the inputs that the engine expects.
 *
 * The decoder's weights are block matrices, as any generator's. The encoder takes many rows at
 * once, and so is built like an embedder. */
#include "models/checkpoint/seq2seq/load.h"

#include "models/checkpoint/buildable.h"
#include "models/checkpoint/decoder/generator.h"
#include "models/checkpoint/decoder/projections.h"
#include "models/checkpoint/seq2seq/layers.h"
#include "models/checkpoint/seq2seq/presets.h"
#include "text/tokenizer/folder.h"

#define LOGIT_BIAS "final_logits_bias"

struct seq2seq_draft {
    const struct checkpoint *checkpoint;
    struct graph *encoder, *decoder; /* each is NULL once it is compiled */
    struct weights weights;
    struct matrix_store matrices;

    struct seq2seq_spec spec;
    const char *base;
    struct token_tables tables;
    struct decoder_parts parts;
};

static bool has_file(const struct checkpoint *checkpoint, const char *name)
{
    return checkpoint_has_file(checkpoint, checkpoint->folder, name);
}

/* An export with no weights beside it is of the encoder alone, which embeds. */
bool checkpoint_is_seq2seq(const struct checkpoint *checkpoint)
{
    bool has_weights = has_file(checkpoint, "model.safetensors") ||
                       has_file(checkpoint, "model.safetensors.index.json");
    return !checkpoint->modules.json && checkpoint_is_encoder_decoder(checkpoint->config.json) &&
           !setting_is(&checkpoint->config, "model_type", "whisper") &&
           (has_weights || !checkpoint_find_export(checkpoint));
}

/* The graphs */

/* `config` must last as long as the result. */
static struct network network_for(struct seq2seq_draft *draft, struct graph *graph,
                                  struct settings *config)
{
    *config = draft->checkpoint->config;
    config->graph = graph;
    return (struct network){.graph = graph,
                            .config = config,
                            .weights = &draft->weights,
                            .matrices = &draft->matrices,
                            .base = draft->base,
                            .prefix = ""};
}

static struct value *add_cache(const struct seq2seq_draft *draft, struct graph *graph)
{
    enum dtype dtype = generator_narrows_cache(draft->matrices.precision) ? DT_F16 : DT_F32;
    return generator_add_cache(graph, &draft->spec.decoder.size, dtype);
}

static struct value *apply_head(const struct seq2seq_draft *draft, struct network *network,
                                struct value *hidden)
{
    struct graph *graph = network->graph;
    int64_t vocabulary = draft->spec.decoder.size.vocabulary;
    enter_head(network);
    struct value *logits =
        project_one(network, (struct projection_set){.at = {{draft->tables.head, vocabulary}}},
                    scaled_by(graph, hidden, draft->spec.output_scale));

    if (!weights_has(network->weights, LOGIT_BIAS) ||
        !weights_take(network->weights, graph, LOGIT_BIAS, &(struct shape){2, {1, vocabulary}},
                      &(struct stored_tensor){0}))
        return logits;
    return sum_of(network, logits,
                  build_cast(graph, weights_load(network->weights, graph, LOGIT_BIAS), DT_F32));
}

static void build_decoder(struct seq2seq_draft *draft)
{
    struct graph *graph = draft->decoder;
    struct settings config;
    struct network network = network_for(draft, graph, &config);
    graph_limit(graph, "tokens", draft->spec.decoder.size.positions);
    network.length = graph_symbol(graph, "tokens");

    struct value *inputs[DECODER_INPUT_COUNT];
    generator_add_inputs(graph, network.length, inputs);
    inputs[DECODER_CACHE] = add_cache(draft, graph);
    inputs[DECODER_SOURCE_PAGES] = graph_input(
        graph, "source_pages", DT_I32, &(struct dims){1, {graph_symbol(graph, "source_pages")}});
    inputs[DECODER_SOURCE_ENDS] =
        graph_input(graph, "source_ends", DT_I32, &(struct dims){2, {&dim_one, network.length}});

    seq2seq_take_leftovers(&network);
    draft->tables = seq2seq_name_tables(&network, &draft->spec);
    struct value *x =
        seq2seq_embed(&network, &draft->spec, draft->tables.decoder, inputs[DECODER_IDS]);
    x = seq2seq_decode(&network, &draft->spec, x, inputs);
    graph_output(graph, "logits", apply_head(draft, &network, x));
}

/* Adds the source as an input, and gives its embeddings. */
static struct value *embed_source(const struct seq2seq_draft *draft, struct network *network)
{
    struct graph *graph = network->graph;
    const struct seq2seq_spec *spec = &draft->spec;
    int64_t positions = spec->encoder.size.positions;
    if (spec->bins > 0) {
        struct shape sizes = {3, {1, FRAMES_PER_POSITION * positions, spec->bins}};
        struct dims shape = dims_from_shape(graph->dims, &sizes);
        network->length = dim_constant(graph->dims, positions);
        return seq2seq_embed_features(network, spec,
                                      graph_input(graph, "features", DT_F32, &shape));
    }

    graph_limit(graph, "tokens", positions);
    network->length = graph_symbol(graph, "tokens");
    struct dims shape = {2, {&dim_one, network->length}};
    return seq2seq_embed(network, spec, draft->tables.encoder,
                         graph_input(graph, "input_ids", DT_I32, &shape));
}

/* An embedder's layers round whole rows of activations to a lower precision. T5 has a few that are
 * far larger than the rest, and beyond FP16, so it needs block matrices, which do not. */
static bool encodes_with_blocks(const struct seq2seq_draft *draft)
{
    enum precision precision = draft->matrices.precision;
    return precision == PRECISION_F16 || precision == PRECISION_BF16 ||
           (precision == PRECISION_INT8 && draft->spec.is_t5);
}

static void build_encoder(struct seq2seq_draft *draft)
{
    struct graph *graph = draft->encoder;
    struct settings config;
    struct network network = network_for(draft, graph, &config);
    struct value *x = embed_source(draft, &network), *inputs[ENCODER_INPUT_COUNT] = {0};

    const struct dim *rows = graph_symbol(graph, "rows");
    inputs[ENCODER_ROWS] = graph_input(graph, "rows", DT_I32, &(struct dims){1, {rows}});
    inputs[ENCODER_SLOTS] =
        graph_input(graph, "slots", DT_I32, &(struct dims){2, {&dim_one, rows}});
    inputs[ENCODER_CACHE] = add_cache(draft, graph);

    if (!encodes_with_blocks(draft)) {
        network.matrices = NULL;
        if (draft->matrices.precision == PRECISION_INT8)
            graph->precision = PRECISION_INT8;
    }
    seq2seq_store_source(&network, &draft->spec, seq2seq_encode(&network, &draft->spec, x), inputs);
}

static enum status build_graphs(struct seq2seq_draft *draft, struct error *err)
{
    bool has_base = weights_has(&draft->weights, "model.decoder.embed_positions.weight");
    draft->base = has_base ? "model." : "";
    build_decoder(draft);
    TRY(graph_status(draft->decoder, err));
    build_encoder(draft);
    TRY(graph_status(draft->encoder, err));

    const char *name = weights_find_unused(&draft->weights, NULL, NULL);
    if (name)
        return fail(err, ST_UNSUPPORTED,
                    "the weights hold '%.200s', which is no part of the model that %s describes, "
                    "and an answer without it could be wrong",
                    name, draft->checkpoint->config.path);
    return ST_OK;
}

static enum status compile(const struct seq2seq_draft *draft, struct graph **graph,
                           struct program **out, struct error *err)
{
    struct graph *taken = *graph;
    *graph = NULL;
    return program_compile(taken, draft->checkpoint->model_config.devices, out, err);
}

/* The folder */

static enum status read_settings(struct seq2seq_draft *draft, struct error *err)
{
    const struct checkpoint *checkpoint = draft->checkpoint;
    enum status status = checkpoint_check_encoder_decoder(checkpoint->config.json, err);
    if (status != ST_OK) {
        error_prefix(err, "%s", checkpoint->config.path);
        return status;
    }

    config_refuse_common(&checkpoint->config);
    seq2seq_spec_from_config(&checkpoint->config, &draft->spec);
    TRY(graph_status(checkpoint->graph, err));

    struct decoder_parts *parts = &draft->parts;
    parts->context_tokens = draft->spec.decoder.size.positions;
    parts->encoder.positions = draft->spec.encoder.size.positions;
    parts->encoder.takes_features = draft->spec.bins > 0;
    presets_from_folder(checkpoint->folder, &checkpoint->config, &draft->spec, parts);
    return graph_status(checkpoint->graph, err);
}

/* Whisper puts its own tokens around a text, and so needs no layout. */
static enum status load_tokenizer(struct seq2seq_draft *draft, struct error *err)
{
    const char *folder = draft->checkpoint->folder;
    if (draft->spec.bins == 0)
        return tokenizer_load(folder, &draft->parts.tokenizer, err);

    struct tokenizer_description description;
    TRY(folder_describe(folder, &description, err));
    enum status status = tokenizer_build(&description, &draft->parts.tokenizer, err);
    if (status != ST_OK)
        error_prefix(err, "%s/%s", folder, description.source);
    return status;
}

static enum status load(struct seq2seq_draft *draft, const char *name, struct model **out,
                        struct error *err)
{
    const struct checkpoint *checkpoint = draft->checkpoint;
    struct decoder_parts *parts = &draft->parts;
    if (!draft->encoder || !draft->decoder)
        return fail_no_memory(err);
    TRY(read_settings(draft, err));

    enum status status = safetensors_open(&draft->weights.safetensors, checkpoint->folder, err);
    TRY(status == ST_NOT_FOUND ? checkpoint_refuse_weights(checkpoint, err) : status);
    TRY(load_tokenizer(draft, err));
    TRY(detokenizer_create(parts->tokenizer, &parts->detokenizer, err));

    TRY(build_graphs(draft, err));
    TRY(matrix_store_fill(&draft->matrices, err));
    weights_close(&draft->weights);

    TRY(compile(draft, &draft->encoder, &parts->encoder.program, err));
    program_log_plans(parts->encoder.program, graph_text(checkpoint->graph, "%s's encoder", name));
    TRY(compile(draft, &draft->decoder, &parts->program, err));
    TRY(model_from_decoder(name, parts, &checkpoint->model_config, out, err));
    *parts = (struct decoder_parts){0};
    return ST_OK;
}

enum status checkpoint_load_seq2seq(struct checkpoint *checkpoint, const char *name,
                                    struct model **out, struct error *err)
{
    struct seq2seq_draft draft = {
        .checkpoint = checkpoint,
        .encoder = graph_create(NULL),
        .decoder = graph_create(NULL),

        /* Whisper was trained in FP16, and is published as FP32. */
        .matrices = {checkpoint->model_config.precision, .undoes_widening = true},
    };
    enum status status = load(&draft, name, out, err);

    graph_destroy(draft.encoder);
    graph_destroy(draft.decoder);
    weights_close(&draft.weights);
    matrix_store_fini(&draft.matrices);
    decoder_parts_fini(&draft.parts);
    return status;
}
