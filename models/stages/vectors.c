/* vectors.c: embedders and classifiers, which have one vector for each text. */
#include <math.h>

#include "base/macros.h"
#include "models/loading/precision.h"
#include "models/stages/text.h"

static enum status fail_not_finite(const struct binding *binding, size_t index, struct error *err)
{
    bool is_narrow = binding->cursor.model->config.precision == PRECISION_F16;
    return fail(err, ST_INTERNAL, "input %zu: the model's result is not finite%s", index,
                is_narrow ? ": " F16_ADVICE : "");
}

enum status text_require_finite(const struct binding *binding, size_t index, const float *result,
                                int64_t count, struct error *err)
{
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(result[i]))
            return fail_not_finite(binding, index, err);
    return ST_OK;
}

enum status text_finish_vectors(struct binding *binding, struct error *err)
{
    const struct text_state *state = binding->state;
    struct tensor *output = &binding->outputs[0].tensor;
    int64_t count = output->shape.dims[0];
    int64_t kept = state->kept_dimensions;
    TRY(stage_may_spend(binding, (double)shape_elements(&output->shape) * SCAN_ELEMENT_NS));

    for (int64_t i = 0; i < count; i++) {
        const float *from = (const float *)output->data + i * output->shape.dims[1];
        float *to = (float *)output->data + i * kept;

        double squares = 0;
        for (int64_t at = 0; at < MAX(kept, state->normalized_dimensions); at++)
            squares += (double)from[at] * from[at];
        if (!isfinite(squares))
            return fail_not_finite(binding, (size_t)i, err);

        double norm = state->normalized_dimensions > 0 ? fmax(sqrt(squares), SHORTEST_LENGTH) : 1;
        for (int64_t at = 0; at < kept; at++)
            to[at] = (float)(from[at] / norm);
    }

    *output = tensor_dense(output->data, DT_F32, &(struct shape){2, {count, kept}});
    return ST_OK;
}

static const struct stage stages[] = {
    {.run = text_read_request},
    {text_tokenize, .name = "tokenize"},
    {.is_graph = true},
    {.run = text_finish_vectors},
    {0},
};

static const struct port embedding[] = {{"embedding", DT_F32, {2, {-1, MODEL_WIDTH}}, false}};
static const struct port logits[] = {{"logits", DT_F32, {2, {-1, MODEL_WIDTH}}, false}};

const struct text_form embedder_form = {
    TASK_FEATURE_EXTRACTION,
    stages,
    FORM_TAKES_PAIRS,
    FORM_OUTPUTS(embedding),
    .token_embedder = &token_embedder_form,
};

const struct text_form classifier_form = {
    TASK_TEXT_CLASSIFICATION,
    stages,
    FORM_TAKES_PAIRS,
    FORM_OUTPUTS(logits),
};
