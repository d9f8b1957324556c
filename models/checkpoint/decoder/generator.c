/* generator.c: puts a decoder's layers between the inputs and the logits that the engine expects,
 * and accounts for every tensor. */
#include "models/checkpoint/decoder/generator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/decoder/layers.h"

enum status generator_draft_init(struct generator_draft *draft, struct matrix_store *matrices,
                                 struct error *err)
{
    *draft = (struct generator_draft){.graph = graph_create(NULL), .matrices = matrices};
    return draft->graph ? ST_OK : fail_no_memory(err);
}

void generator_draft_fini(struct generator_draft *draft)
{
    graph_destroy(draft->graph);
    weights_close(&draft->weights);
    decoder_parts_fini(&draft->parts);
}

/* Tensors */

/* What the decoder's tensors start with, which depends on the class that saved them. */
static const char *find_base(const struct generator_draft *draft)
{
    static const char *const bases[] = {"model.", "", "transformer.", "language_model.model.",
                                        "model.language_model."};
    for (size_t i = 0; i < COUNT_OF(bases); i++)
        if (weights_has(&draft->weights, graph_text(draft->graph, "%s%s.weight", bases[i],
                                                    draft->spec.names->final_norm)))
            return bases[i];
    return draft->weights.gguf ? "" : bases[0];
}

/* The whole names of the two matrices with a row for each token. They are one if they are tied. */
struct vocabulary_names {
    const char *embedding, *head;
};

/* As in transformers, a file may have either of two tied matrices, and two that differ stay apart.
 */
static struct vocabulary_names name_vocabulary(struct network *network,
                                               const struct decoder_spec *spec)
{
    struct graph *graph = network->graph;
    const char *embedding = graph_text(graph, "%s%s", network->base, spec->names->embedding);
    const char *head = graph_text(graph, "language_model.%s", spec->names->head);
    if (!has_weight(network, head, "weight"))
        head = spec->names->head;

    if (!spec->is_tied)
        return (struct vocabulary_names){embedding, head};
    if (!has_weight(network, head, "weight"))
        return (struct vocabulary_names){embedding, embedding};
    if (!has_weight(network, embedding, "weight") && !network->weights->gguf)
        return (struct vocabulary_names){head, head};

    bool is_copy =
        !has_weight(network, head, "bias") &&
        weights_are_equal(network->weights, graph, graph_text(graph, "%s.weight", embedding),
                          graph_text(graph, "%s.weight", head));
    return (struct vocabulary_names){embedding, is_copy ? embedding : head};
}

/* What checkpoints hold, and transformers does not use for text either: the parts that see images,
 * saved buffers, and layers past those that the config names. */
static bool is_leftover(const void *context, const char *name)
{
    static const char *const vision[] = {"vision_tower.", "multi_modal_projector.",
                                         "model.vision_tower.", "model.multi_modal_projector.",
                                         NULL};
    const struct generator_draft *draft = context;
    if (tensor_name_starts_with_any(name, vision) || strstr(name, "rotary_emb.inv_freq"))
        return true;

    const char *inner = tensor_name_after(name, find_base(draft));
    const char *layer = inner ? tensor_name_after(inner, draft->spec.names->layers) : NULL;
    char *rest;
    return layer && (strtoll(layer, &rest, 10) >= draft->spec.size.layers ||
                     strcmp(rest, ".attn.bias") == 0 || strcmp(rest, ".attn.masked_bias") == 0);
}

static void refuse_unused(const struct generator_draft *draft)
{
    const char *name =
        weights_find_unused(&draft->weights, draft->weights.gguf ? NULL : is_leftover, draft);
    draft->graph->scope = NULL;
    if (name)
        graph_fail(
            draft->graph, ST_UNSUPPORTED,
            "the weights hold '%.200s', which is no part of the model that %s describes, and "
            "an answer without it could be wrong",
            name, draft->spec.settings.path);
}

/* The graph */

void generator_add_inputs(struct graph *graph, const struct dim *length, struct value **inputs)
{
    const struct dims tokens = {2, {&dim_one, length}};
    const struct dims pages = {1, {graph_symbol(graph, "pages")}};
    const struct dims rows = {1, {graph_symbol(graph, "rows")}};
    const struct dims flag = {2, {&dim_one, &dim_one}};

    inputs[DECODER_IDS] = graph_input(graph, "input_ids", DT_I32, &tokens);
    inputs[DECODER_POSITIONS] = graph_input(graph, "positions", DT_I32, &tokens);
    inputs[DECODER_SLOTS] = graph_input(graph, "slots", DT_I32, &tokens);
    inputs[DECODER_PAGES] = graph_input(graph, "pages", DT_I32, &pages);
    inputs[DECODER_ROWS] = graph_input(graph, "rows", DT_I32, &rows);
    inputs[DECODER_IS_LONG] = graph_input(graph, "is_long", DT_I32, &flag);
}

/* Beside quantized weights, rounding the cache to FP16 is lost in the noise. */
bool generator_narrows_cache(enum precision precision)
{
    return precision == PRECISION_F16 || precision == PRECISION_INT8;
}

static enum dtype cache_dtype(const struct generator_draft *draft)
{
    enum precision precision = draft->matrices->precision;
    if (generator_narrows_cache(precision))
        return DT_F16;

    size_t count = 0;
    const struct gguf *gguf = draft->weights.gguf;
    const struct gguf_tensor *tensors = gguf ? gguf_tensors(gguf, &count) : NULL;
    for (size_t i = 0; i < count && precision == PRECISION_AUTO; i++)
        if (block_type_is_quantized(tensors[i].type))
            return DT_F16;
    return DT_F32;
}

struct value *generator_add_cache(struct graph *graph, const struct decoder_sizes *size,
                                  enum dtype dtype)
{
    struct shape sizes = {5, {0, size->layers, size->key_heads, 2, PAGE_TOKENS * size->head_size}};
    struct dims shape = dims_from_shape(graph->dims, &sizes);
    shape.at[0] = graph_symbol(graph, "cache_pages");
    return graph_state(graph, "cache", dtype, &shape);
}

static struct value *embed(struct network *network, const struct decoder_spec *spec,
                           const char *name, struct value *const *inputs)
{
    const struct decoder_sizes *size = &spec->size;
    struct projection words = {name, size->vocabulary};
    struct value *x = look_up(network, words, size->width, inputs[DECODER_IDS]);
    if (!spec->is_gpt2)
        return x;

    enter_encoder(network, "");
    struct projection places = {spec->names->positions, size->positions};
    return sum_of(network, x, look_up(network, places, size->width, inputs[DECODER_POSITIONS]));
}

static struct value *apply_head(struct network *network, const struct decoder_spec *spec,
                                const char *name, struct value *hidden)
{
    struct graph *graph = network->graph;
    struct projection_set head = {.at = {{name, spec->size.vocabulary}},
                                  .has_bias = spec->has_head_bias};
    enter_head(network);
    struct value *logits = scaled_by(graph, project_one(network, head, hidden), spec->logit_scale);
    if (spec->logit_cap == 0)
        return logits;

    logits = build_unary(graph, FN_TANH, scaled_by(graph, logits, 1 / spec->logit_cap));
    return scaled_by(graph, logits, spec->logit_cap);
}

static void build_graph(struct generator_draft *draft)
{
    struct graph *graph = draft->graph;
    const struct decoder_spec *spec = &draft->spec;
    graph_limit(graph, "tokens", draft->parts.context_tokens);
    struct network network = {
        .graph = graph,
        .config = &spec->settings,
        .weights = &draft->weights,
        .matrices = draft->matrices,
        .base = find_base(draft),
        .prefix = "",
        .length = graph_symbol(graph, "tokens"),
    };

    struct value *inputs[DECODER_INPUT_COUNT];
    generator_add_inputs(graph, network.length, inputs);
    inputs[DECODER_CACHE] = generator_add_cache(graph, &spec->size, cache_dtype(draft));

    struct vocabulary_names names = name_vocabulary(&network, spec);
    struct value *x = embed(&network, spec, names.embedding, inputs);
    x = decoder_run(&network, spec, x, inputs);
    graph_output(graph, "logits", apply_head(&network, spec, names.head, x));
    refuse_unused(draft);
}

/* The context */

static int64_t whole_tokens(double count)
{
    return (int64_t)fmax(1, fmin(count, INT32_MAX));
}

/* People switch YaRN on to get its longer context, and leave the number of positions as it was. */
static void set_context(const struct decoder_spec *spec, struct decoder_parts *parts)
{
    const struct rope *rope = &spec->ropes[ROPE_USUAL];
    parts->context_tokens = spec->size.positions;
    if (spec->is_gpt2)
        return;

    double stretched = rope->trained_positions * setting_real(&rope->parameters, "factor", 1);
    if (strcmp(rope->type, "yarn") == 0)
        parts->context_tokens = MAX(parts->context_tokens, whole_tokens(stretched));
    if (rope->long_divisors)
        parts->short_tokens = whole_tokens(rope->trained_positions);
}

enum status generator_draft_finish(struct generator_draft *draft, const char *name,
                                   const struct model_config *config, struct model **out,
                                   struct error *err)
{
    setting_forbid(&draft->spec.settings, "use_bidirectional_attention");
    if (!draft->spec.is_causal)
        setting_refuse(&draft->spec.settings, "is_causal");
    set_context(&draft->spec, &draft->parts);
    TRY(graph_status(draft->graph, err));

    build_graph(draft);
    TRY(graph_status(draft->graph, err));
    TRY(matrix_store_fill(draft->matrices, err));
    weights_close(&draft->weights);

    struct graph *graph = draft->graph;
    draft->graph = NULL;
    TRY(program_compile(graph, config->devices, &draft->parts.program, err));
    TRY(model_from_decoder(name, &draft->parts, config, out, err));
    draft->parts = (struct decoder_parts){0};
    return ST_OK;
}
