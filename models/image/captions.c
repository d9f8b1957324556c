/* captions.c: a dual encoder's twin embeds the captions, which are then scored against the images.
 */
#include "base/macros.h"
#include "models/image/stages.h"

static bool has_captions(const struct binding *binding)
{
    return tensor_is_present(&binding->inputs[INPUT_CAPTION]);
}

enum status captions_check(struct binding *binding, struct error *err)
{
    for (int port = DUAL_CAPTION_EMBEDDING; port <= DUAL_LOGITS; port++)
        if (binding->is_wanted[port] && !has_captions(binding))
            return fail(err, ST_INVALID, "output '%s' needs the input 'caption'",
                        binding->cursor.model->outputs[port].name);
    return ST_OK;
}

/* The twin's stages replace the binding's state, so ours is found again by their output. */
enum status captions_embed(struct binding *binding, struct error *err)
{
    struct image_state *state = binding->state;
    struct model *twin = binding->cursor.model->twin;
    bool is_needed = binding->is_wanted[DUAL_CAPTION_EMBEDDING] || binding->is_wanted[DUAL_LOGITS];
    state->own_outputs = binding->outputs;
    binding->outputs = &state->twin_output;
    if (!is_needed)
        return ST_OK;

    struct tensor *texts = ARENA_NEW(binding->arena, struct tensor, twin->input_count);
    if (!texts)
        return arena_fail(binding->arena, err);
    texts[0] = binding->inputs[INPUT_CAPTION];
    binding->inputs = texts;
    return stage_call_model(binding, twin, err);
}

enum status captions_return(struct binding *binding, struct error *err)
{
    (void)err;
    struct image_state *state = CONTAINER_OF(binding->outputs, struct image_state, twin_output);
    binding_fini(binding);
    binding->state = state;
    binding->outputs = state->own_outputs;
    state->outputs[DUAL_CAPTION_EMBEDDING] = state->twin_output.tensor;
    return ST_OK;
}

/* One image's logits. */
static void score_row(const struct image_state *state, const float *image, float *logits)
{
    const struct image_info *info = &state->parts->info;
    const struct tensor *captions = &state->outputs[DUAL_CAPTION_EMBEDDING];
    int64_t width = state->dimensions;
    double image_length = vector_length(image, width);

    for (int64_t i = 0; i < captions->shape.dims[0]; i++) {
        const float *caption = (const float *)captions->data + i * width;
        double dot = 0;
        for (int64_t at = 0; at < width; at++)
            dot += (double)image[at] * caption[at];

        double cosine = dot / image_length / vector_length(caption, width);
        logits[i] = (float)(cosine * info->logit_scale + info->logit_bias);
    }
}

/* An image at a time, so that other requests get a turn. */
enum status captions_score(struct binding *binding, struct error *err)
{
    struct image_state *state = binding->state;
    struct tensor *logits = &state->outputs[DUAL_LOGITS];
    int64_t count = state->outputs[DUAL_CAPTION_EMBEDDING].shape.dims[0];
    if (!binding->is_wanted[DUAL_LOGITS])
        return ST_OK;

    TRY(stage_may_spend(binding, (double)(count * state->dimensions) * SCAN_ELEMENT_NS));
    if (state->scored == 0)
        TRY(image_make_output(binding, &(struct shape){2, {(int64_t)state->count, count}}, logits,
                              err));

    int64_t row = (int64_t)state->scored++;
    score_row(state, (const float *)state->outputs[DUAL_EMBEDDING].data + row * state->dimensions,
              (float *)logits->data + row * count);
    binding->repeats = state->scored < state->count;
    return ST_OK;
}
