/* export.c: finds a transformer's results among the outputs of its ONNX export. */
#include <string.h>

#include "base/macros.h"
#include "models/checkpoint/checkpoint.h"

int64_t export_most_tokens(const struct checkpoint *checkpoint)
{
    const struct contract *contract = checkpoint->graph->contract;
    int64_t most = INT32_MAX;
    for (size_t i = 0; i < contract->input_count; i++)
        if (contract->inputs[i].shape.rank == 2)
            most = MIN(most, contract->inputs[i].shape.at[1]->high);
    return most;
}

enum dtype export_dtype(const struct checkpoint *checkpoint)
{
    const struct graph *graph = checkpoint->graph;
    size_t elements[DT_COUNT] = {0};
    enum dtype commonest = DT_F32;
    for (size_t i = 0; i < graph->source_count; i++) {
        const struct value *source = graph->sources[i];
        if (!source->blob)
            continue;

        elements[source->dtype] += source->blob->size_bytes / dtype_size(source->dtype);
        if (elements[source->dtype] > elements[commonest])
            commonest = source->dtype;
    }
    return commonest;
}

static struct value *find_named(const struct graph *graph, const char *name)
{
    for (size_t i = 0; i < graph->contract->output_count; i++)
        if (strcmp(graph->contract->outputs[i].name, name) == 0)
            return graph->outputs[i];
    return NULL;
}

bool export_has_modules(const struct checkpoint *checkpoint)
{
    return find_named(checkpoint->graph, feature_names[FEATURE_SENTENCE]) != NULL;
}

/* The width tells hidden states from the token vectors of a head, and the name from its logits. */
static bool has_form(const struct checkpoint *checkpoint, const struct value *output,
                     enum feature_kind kind)
{
    struct graph *graph = checkpoint->graph;
    if (!output || !dtype_is_float(output->dtype))
        return false;
    if (kind != FEATURE_TOKENS)
        return output->shape.rank == 2;

    int64_t width = setting_count(&checkpoint->config, "dim", 0);
    width = setting_count(&checkpoint->config, "hidden_size", width);
    return output->shape.rank == 3 &&
           output != find_named(graph, transformer_outputs[FEATURE_SCORES]) &&
           (width == 0 || output->shape.at[2] == dim_constant(graph->dims, width));
}

/* By its usual name, or else the first that has the right form and is not known to be another. */
static struct value *find_output(const struct checkpoint *checkpoint, enum feature_kind kind)
{
    const struct graph *graph = checkpoint->graph;
    struct value *output = find_named(graph, feature_names[kind]);
    if (!output)
        output = find_named(graph, transformer_outputs[kind]);
    if (output || kind == FEATURE_SENTENCE)
        return has_form(checkpoint, output, kind) ? output : NULL;

    for (size_t i = 0; i < graph->contract->output_count; i++) {
        output = graph->outputs[i];
        if (has_form(checkpoint, output, kind) &&
            output != find_named(graph, transformer_outputs[FEATURE_SENTENCE]) &&
            output != find_named(graph, feature_names[FEATURE_SENTENCE]))
            return output;
    }
    return NULL;
}

struct value *export_take_output(struct checkpoint *checkpoint, enum feature_kind wanted)
{
    static const char *const descriptions[FEATURE_COUNT] = {
        "hidden states, as [batch,tokens,width]",
        "a sentence_embedding or a pooler_output, as [batch,width]",
        "logits, as [batch,labels]",
    };

    struct graph *graph = checkpoint->graph;
    struct value *output = find_output(checkpoint, wanted);
    graph->contract->output_count = 0;
    if (!output)
        return graph_fail(graph, ST_UNSUPPORTED, "its ONNX file has no output of %s",
                          descriptions[wanted]);
    return build_cast(graph, output, DT_F32);
}

static struct value *require_logits(struct graph *graph, const char *name, int rank)
{
    struct value *output = find_named(graph, name);
    if (!output || !dtype_is_float(output->dtype) || output->shape.rank != rank)
        return graph_fail(graph, ST_UNSUPPORTED,
                          "its ONNX file has no output %s, as [batch,tokens%s]", name,
                          rank == 3 ? ",labels" : "");
    return build_cast(graph, output, DT_F32);
}

static struct value *as_column(struct graph *graph, struct value *x)
{
    return build_reshape(graph, x, &(struct dims){3, {x->shape.at[0], x->shape.at[1], &dim_one}});
}

struct value *export_take_token_scores(struct checkpoint *checkpoint)
{
    struct graph *graph = checkpoint->graph;
    bool finds_answers = checkpoint->draft.info.kind == TEXT_QUESTION_ANSWERER;
    struct value *first = finds_answers ? require_logits(graph, "start_logits", 2)
                                        : require_logits(graph, "logits", 3);
    struct value *ends = finds_answers ? require_logits(graph, "end_logits", 2) : NULL;
    graph->contract->output_count = 0;
    if (!ends || !graph_is_ok(graph))
        return first;

    struct value *columns[] = {as_column(graph, first), as_column(graph, ends)};
    return build_concat(graph, columns, COUNT_OF(columns), 2);
}
