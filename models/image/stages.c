/* stages.c: from a request's files to a task for each, and from their results to its outputs. */
#include "models/image/stages.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/macros.h"
#include "models/loading/precision.h"
#include "models/stages/parameters.h"

/* The request */

static enum status count_images(const struct binding *binding, size_t *count, struct error *err)
{
    /* Triton's clients send a batch as [N,1]. */
    const struct tensor *files = &binding->inputs[INPUT_IMAGE];
    const struct shape *shape = &files->shape;
    bool is_list = shape->rank == 1 || (shape->rank == 2 && shape->dims[1] == 1);
    if (files->dtype != DT_BYTES || !is_list)
        return fail(err, ST_INVALID,
                    "input 'image' is %s %s, but the model takes BYTES [-1], each a whole file",
                    dtype_name(files->dtype), shape_text(shape).text);

    size_t limit = binding->cursor.model->config.max_request_texts;
    *count = (size_t)shape->dims[0];
    if (*count == 0)
        return fail(err, ST_INVALID, "the request has no images");
    if (limit > 0 && *count > limit)
        return fail(err, ST_TOO_LARGE,
                    "the request has more images than the limit of %zu (--max-request-texts)",
                    limit);
    return ST_OK;
}

static enum status read_vector_options(const struct request *request, struct image_state *state,
                                       struct error *err)
{
    const struct image_info *info = &state->parts->info;
    state->normalizes = info->normalizes;
    state->dimensions = info->width;
    TRY(parameter_bool(request, "normalize", &state->normalizes, err));
    TRY(parameter_int(request, "dimensions", &state->dimensions, err));

    if (state->dimensions < 1 || state->dimensions > info->width)
        return fail(err, ST_INVALID, "'dimensions' is %" PRId64 ", but must be 1 to %" PRId64,
                    state->dimensions, info->width);
    return ST_OK;
}

enum status image_read_request(struct binding *binding, struct error *err)
{
    struct image_state *state = binding->state = ARENA_NEW(binding->arena, struct image_state, 1);
    if (!state)
        return arena_fail(binding->arena, err);
    state->parts = &CONTAINER_OF(binding->cursor.model, struct image_model, model)->parts;

    TRY(count_images(binding, &state->count, err));
    return state->parts->info.width > 0 ? read_vector_options(binding->request, state, err) : ST_OK;
}

/* Tasks */

enum status image_make_output(struct binding *binding, const struct shape *shape,
                              struct tensor *out, struct error *err)
{
    const struct image_state *state = binding->state;
    *out = tensor_dense(NULL, DT_F32, shape);

    size_t total_bytes = 0, limit_bytes = binding->cursor.model->config.limits.output_bytes;
    for (size_t i = 0; i < MAX_IMAGE_OUTPUTS; i++)
        total_bytes += state->outputs[i].size_bytes;
    if (total_bytes > limit_bytes)
        return fail(err, ST_TOO_LARGE,
                    "%zu images give %zu bytes of output; the limit is %zu (--max-output-bytes)",
                    state->count, total_bytes, limit_bytes);

    out->data = arena_alloc(binding->arena, out->size_bytes);
    return out->data ? ST_OK : arena_fail(binding->arena, err);
}

static size_t graph_output_count(const struct image_state *state)
{
    return state->parts->program->contract->output_count;
}

/* The part of an output that is one image's. */
static struct tensor row_of(const struct tensor *output, size_t index)
{
    struct shape shape = output->shape;
    shape.dims[0] = 1;
    return tensor_dense((float *)output->data + (int64_t)index * shape_elements(&shape), DT_F32,
                        &shape);
}

static enum status begin_tasks(struct binding *binding, struct error *err)
{
    struct image_state *state = binding->state;
    for (size_t i = 0; i < graph_output_count(state); i++) {
        struct shape shape = binding->cursor.model->outputs[i].shape;
        shape.dims[0] = (int64_t)state->count;
        TRY(image_make_output(binding, &shape, &state->outputs[i], err));
    }

    state->sizes = ARENA_NEW(binding->arena, struct image_size, state->count);
    binding->tasks = ARENA_NEW(binding->arena, struct task, state->count);
    if (!state->sizes || !binding->tasks)
        return arena_fail(binding->arena, err);
    binding->task_count = state->count;
    return ST_OK;
}

static enum status make_task(struct binding *binding, size_t index, struct arena *scratch,
                             struct error *err)
{
    struct image_state *state = binding->state;
    const struct model_config *config = &binding->cursor.model->config;
    struct task *task = &binding->tasks[index];
    task->inputs = ARENA_NEW(binding->arena, struct tensor, 1);
    task->outputs = ARENA_NEW(binding->arena, struct tensor, graph_output_count(state));
    if (!task->inputs || !task->outputs)
        return arena_fail(binding->arena, err);
    for (size_t i = 0; i < graph_output_count(state); i++)
        task->outputs[i] = row_of(&state->outputs[i], index);

    struct image image;
    const struct text *files = binding->inputs[INPUT_IMAGE].data;
    TRY(image_decode(files[index], config->max_image_pixels, scratch, &image, err));
    state->sizes[index] = image.size;

    TRY(image_prepare(&image, &state->parts->info.recipe, scratch, binding->arena, task->inputs,
                      err));
    return program_bind(state->parts->program, config->limits, binding->arena, task, err);
}

/* Only one image at a time has all of its pixels in memory. */
enum status image_make_tasks(struct binding *binding, struct error *err)
{
    struct image_state *state = binding->state;
    TRY(stage_may_spend(binding, UNBOUNDED_NS));
    if (state->next == 0)
        TRY(begin_tasks(binding, err));

    uint64_t end_ns = clock_now_ns() + STAGE_SLICE_NS;
    do {
        struct arena scratch = arena_child(binding->arena);
        enum status status = make_task(binding, state->next, &scratch, err);
        arena_fini(&scratch);
        if (status != ST_OK && state->count > 1)
            error_prefix(err, "image %zu", state->next);
        TRY(status);
        binding->repeats = ++state->next < state->count;
    } while (binding->repeats && clock_now_ns() < end_ns);
    return ST_OK;
}

/* Results */

static enum status may_scan(const struct binding *binding)
{
    const struct image_state *state = binding->state;
    size_t size_bytes = 0;
    for (size_t i = 0; i < graph_output_count(state); i++)
        size_bytes += state->outputs[i].size_bytes;
    return stage_may_spend(binding, (double)size_bytes / sizeof(float) * SCAN_ELEMENT_NS);
}

enum status image_require_finite(struct binding *binding, struct error *err)
{
    const struct image_state *state = binding->state;
    bool is_narrow = binding->cursor.model->config.precision == PRECISION_F16;
    TRY(may_scan(binding));

    for (size_t i = 0; i < graph_output_count(state); i++) {
        const float *elements = state->outputs[i].data;
        size_t count = state->outputs[i].size_bytes / sizeof(float);
        for (size_t at = 0; at < count; at++)
            if (!isfinite(elements[at]))
                return fail(err, ST_INTERNAL, "image %zu: the model's result is not finite%s",
                            at / (count / state->count), is_narrow ? ": " F16_ADVICE : "");
    }
    return ST_OK;
}

double vector_length(const float *vector, int64_t count)
{
    double squares = 0;
    for (int64_t at = 0; at < count; at++)
        squares += (double)vector[at] * vector[at];
    return fmax(sqrt(squares), SHORTEST_LENGTH);
}

/* The embedding is the graph's last output, and so are a detector's boxes. */
static struct tensor *last_output(struct image_state *state)
{
    return &state->outputs[graph_output_count(state) - 1];
}

enum status image_finish_vectors(struct binding *binding, struct error *err)
{
    (void)err;
    struct image_state *state = binding->state;
    struct tensor *output = last_output(state);
    int64_t kept = state->dimensions;
    TRY(may_scan(binding));

    for (size_t i = 0; i < state->count; i++) {
        const float *from = row_of(output, i).data;
        float *to = (float *)output->data + (int64_t)i * kept;
        double length = state->normalizes ? vector_length(from, kept) : 1;
        for (int64_t at = 0; at < kept; at++)
            to[at] = (float)(from[at] / length);
    }

    *output = tensor_dense(output->data, DT_F32, &(struct shape){2, {(int64_t)state->count, kept}});
    return ST_OK;
}

enum status image_place_boxes(struct binding *binding, struct error *err)
{
    (void)err;
    struct image_state *state = binding->state;
    const struct tensor *output = last_output(state);
    TRY(may_scan(binding));

    float *box = output->data;
    for (size_t i = 0; i < state->count; i++) {
        float sides[] = {(float)state->sizes[i].width, (float)state->sizes[i].height};
        for (int64_t object = 0; object < output->shape.dims[1]; object++, box += BOX_SIDES) {
            for (int axis = 0; axis < 2; axis++) {
                float centre = box[axis], reach = box[2 + axis] / 2;
                box[axis] = (centre - reach) * sides[axis];
                box[2 + axis] = (centre + reach) * sides[axis];
            }
        }
    }
    return ST_OK;
}

enum status image_give_outputs(struct binding *binding, struct error *err)
{
    (void)err;
    const struct image_state *state = binding->state;
    for (size_t i = 0; i < binding->cursor.model->output_count; i++)
        if (binding->results[i])
            *binding->results[i] = state->outputs[i];
    return ST_OK;
}
