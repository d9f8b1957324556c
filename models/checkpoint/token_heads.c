/* token_heads.c: the heads that score single tokens: as entities, as the ends of an answer, and as
 * what a mask stands for. models/token_tasks/ makes the results of their logits. */
#include "base/log.h"
#include "models/checkpoint/checkpoint.h"
#include "text/tokenizer/decode.h"

static bool finds_answers(const struct checkpoint *checkpoint)
{
    return checkpoint->draft.info.kind == TEXT_QUESTION_ANSWERER;
}

struct value *token_heads_apply(const struct checkpoint *checkpoint, struct network *network,
                                struct value *hidden)
{
    if (network->architecture->classify_tokens)
        return network->architecture->classify_tokens(network, hidden);

    enter_head(network);
    return layer_dense(network, hidden, finds_answers(checkpoint) ? "qa_outputs" : "classifier",
                       WITH_BIAS);
}

void token_heads_read(struct checkpoint *checkpoint)
{
    const struct text_info *info = &checkpoint->draft.info;
    if (finds_answers(checkpoint)) {
        if (info->width != 2)
            graph_fail(checkpoint->graph, ST_INVALID,
                       "%s: its head has %d outputs, and not one for an answer's start and one for "
                       "its end",
                       checkpoint->folder, (int)info->width);
        return;
    }

    struct error cause;
    if (tokenizer_check_decoder(info->tokenizer, &cause) != ST_OK)
        graph_fail(checkpoint->graph, ST_UNSUPPORTED, "%s: to spell its entities it needs %.400s",
                   checkpoint->folder, cause.text);
    task_read_labels(checkpoint);
}

/* Masks */

static bool is_no_masked_head(const void *unused, const char *name)
{
    static const char *const first_layers[] = {"cls.predictions.transform.dense.weight",
                                               "generator_predictions.dense.weight",
                                               "head.dense.weight",
                                               "lm_head.dense.weight",
                                               "lm_predictions.lm_head.dense.weight",
                                               "predictions.dense.weight",
                                               "vocab_transform.weight",
                                               NULL};
    (void)unused;
    return !tensor_name_starts_with_any(name, first_layers);
}

/* Many an embedder still names the class that it was tuned from, and has long lost that head. */
static bool fills_masks(const struct checkpoint *checkpoint)
{
    const struct tokenizer *tokenizer = checkpoint->draft.info.tokenizer;
    struct error ignored;
    return !checkpoint->is_export && !checkpoint->modules.json && checkpoint->hidden_states &&
           strstr(task_class(checkpoint), "ForMaskedLM") &&
           checkpoint->architecture->predict_tokens &&
           weights_find_unused(&checkpoint->weights, is_no_masked_head, NULL) &&
           tokenizer_traits(tokenizer)->mask_id >= 0 &&
           tokenizer_check_decoder(tokenizer, &ignored) == ST_OK;
}

static struct value *build_mask_logits(struct checkpoint *checkpoint)
{
    struct graph *graph = checkpoint->graph;
    struct value *positions = graph_input(graph, "mask_positions", DT_I64,
                                          &(struct dims){1, {graph_symbol(graph, "masks")}});
    struct value *rows = build_gather(graph, &op_gather, checkpoint->hidden_states, positions, 1);
    struct value *logits = checkpoint->architecture->predict_tokens(&checkpoint->network, rows);

    graph->scope = NULL;
    const struct dim *width = dims_from_end(&logits->shape, -1);
    if (width == &dim_zero ||
        !dims_equal(&logits->shape, &(struct dims){3, {&dim_one, positions->shape.at[0], width}}))
        graph_fail(graph, ST_INVALID, "its head gives %s", dims_text(&logits->shape).text);
    return logits;
}

/* The vectors do not depend on the head, so one that is faulty does not fail the load. */
void token_heads_add_masks(struct checkpoint *checkpoint)
{
    if (!fills_masks(checkpoint))
        return;

    struct graph *graph = checkpoint->graph;
    struct graph_mark mark = graph_mark(graph);
    struct value *logits = build_mask_logits(checkpoint);
    if (graph_is_ok(graph)) {
        checkpoint->draft.mask_output = graph->contract->output_count;
        graph_output(graph, "mask_logits", logits);
    } else if (graph->status == ST_INVALID || graph->status == ST_UNSUPPORTED) {
        log_warning("%s embeds, but cannot fill masks: %s", checkpoint->folder, graph->error.text);
        graph_rewind(graph, &mark);
    }
}
