/* vectors.c: gives a text model's results the form that the request asks for. */
#include <inttypes.h>
#include <math.h>

#include "base/macros.h"
#include "models/loading/precision.h"
#include "models/stages/text.h"

enum status text_finish_vectors(struct binding *binding, struct error *err)
{
    const struct model *model = binding->cursor.model;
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
            return fail(err, ST_INTERNAL, "input %" PRId64 ": the model's result is not finite%s",
                        i, model->config.precision == PRECISION_F16 ? ": " F16_ADVICE : "");

        double norm = state->normalized_dimensions > 0 ? fmax(sqrt(squares), SHORTEST_LENGTH) : 1;
        for (int64_t at = 0; at < kept; at++)
            to[at] = (float)(from[at] / norm);
    }

    *output = tensor_dense(output->data, DT_F32, &(struct shape){2, {count, kept}});
    return ST_OK;
}
