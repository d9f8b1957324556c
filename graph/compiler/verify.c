/* verify.c: the buffer rule.
 *
 * The verifier walks the steps as a run would, and tracks which buffer each slot holds. A view can
 * only reach its own buffer's slot, so two views may share bytes only if they share a slot. That
 * makes the answer hold for all sizes, and for every alias: reshapes, slices and transposes are
 * views of one buffer, and a buffer's copy on a device is another buffer. */
#include "base/macros.h"
#include "graph/compiler/plan.h"

/* A slot, an output, or a state. */
struct storage {
    const struct plan_buffer *holds;
    const struct step *writer;
    const struct step *pending; /* a step on the device that uses it, and has not been waited for */
    size_t pending_epoch;
};

struct verifier {
    const struct plan *plan;
    struct storage *places;
    size_t epoch;   /* counts fences */
    size_t segment; /* the place of the current one among the plan's */
    struct error *err;
};

#define violation(verifier, step, format, ...)                                             \
    fail((verifier)->err, ST_INTERNAL, "the plan breaks the buffer rule: %s '%s' " format, \
         (step)->label, (step)->name, __VA_ARGS__)

static struct storage *place_of(const struct verifier *verifier, const struct plan_buffer *buffer)
{
    const struct plan *plan = verifier->plan;
    if (buffer->kind == BUFFER_SCRATCH && buffer->index < plan->slot_count)
        return &verifier->places[buffer->index];
    if (buffer->kind == BUFFER_OUTPUT && buffer->index < plan->output_count)
        return &verifier->places[plan->slot_count + buffer->index];
    if (buffer->kind == BUFFER_STATE && buffer->index < plan->input_count)
        return &verifier->places[plan->slot_count + plan->output_count + buffer->index];
    return NULL;
}

static bool is_in_its_slot(const struct plan *plan, const struct plan_buffer *buffer)
{
    return buffer->index < plan->slot_count &&
           plan->slots[buffer->index].on_device == buffer->on_device;
}

/* What a subgraph has worked out is gone when it returns, and has a number between two of ours. */
static bool is_known(const struct verifier *verifier, const struct dim *dim)
{
    const struct plan *plan = verifier->plan;
    if (dim->segment <= plan->segments[0].number)
        return true;

    const struct segment *segment = plan_segment(plan, dim->segment);
    return segment->number == dim->segment && segment <= &plan->segments[verifier->segment];
}

static enum status check_sizes(const struct verifier *verifier, const struct step *step,
                               const struct operand *operand)
{
    const struct plan *plan = verifier->plan;
    const struct plan_buffer *buffer = operand->buffer;
    const struct view *view = &operand->view;

    bool are_known = is_known(verifier, buffer->elements) && is_known(verifier, view->offset);
    for (int i = 0; i < view->shape.rank; i++)
        are_known &= is_known(verifier, view->shape.at[i]) && is_known(verifier, view->strides[i]);
    for (int64_t i = 0; step->sizes && i < buffer->elements->low; i++)
        are_known &= is_known(verifier, step->sizes[i]);
    if (!are_known)
        return violation(verifier, step, "uses '%s' before its sizes are known", buffer->name);

    if (buffer->kind == BUFFER_SCRATCH &&
        plan_segment(plan, buffer->elements->segment) !=
            plan_segment(plan, plan->slots[buffer->index].buffers->elements->segment))
        return violation(verifier, step, "uses '%s', whose slot is another segment's",
                         buffer->name);
    return ST_OK;
}

/* What holds for loads and stores alike. */
static enum status check_access(struct verifier *verifier, const struct step *step,
                                const struct operand *operand)
{
    const struct plan_buffer *buffer = operand->buffer;
    if (step->kind != STEP_TRANSFER && buffer->on_device == step->device->is_host)
        return violation(verifier, step, "reaches '%s', which is in another memory", buffer->name);
    if (buffer->kind == BUFFER_SCRATCH && !is_in_its_slot(verifier->plan, buffer))
        return violation(verifier, step, "uses '%s', which has no slot", buffer->name);
    if (operand->layout == LAYOUT_PACKED && step->row_axes == 0)
        return violation(verifier, step, "has no rows, but takes '%s' as packed", buffer->name);
    TRY(check_sizes(verifier, step, operand));

    if (view_is_constant(&operand->view) && dim_is_constant(buffer->elements)) {
        struct tensor view = {.dtype = DT_U8};
        view_evaluate(&operand->view, NULL, &view);
        struct byte_range range = tensor_extent(&view);
        int64_t offset = operand->view.offset->low;
        if (range.end > 0 && (saturating_add(offset, range.begin) < 0 ||
                              saturating_add(offset, range.end) > buffer->elements->low))
            return violation(verifier, step, "reaches outside '%s'", buffer->name);
    }

    struct storage *place = place_of(verifier, buffer);
    if (place && !step->device->is_host) {
        place->pending = step;
        place->pending_epoch = verifier->epoch;
    } else if (place && place->pending && place->pending_epoch == verifier->epoch) {
        return violation(verifier, step, "uses '%s' with no fence after %s '%s' on the device",
                         buffer->name, place->pending->label, place->pending->name);
    }
    return ST_OK;
}

static enum status check_load(struct verifier *verifier, const struct step *step,
                              const struct operand *operand)
{
    TRY(check_access(verifier, step, operand));

    const struct plan_buffer *buffer = operand->buffer;
    const struct storage *place = place_of(verifier, buffer);
    if (!place || place->holds == buffer)
        return ST_OK;
    if (!place->writer && buffer->kind == BUFFER_STATE && buffer->holds_input)
        return ST_OK;
    if (!place->writer)
        return violation(verifier, step, "loads '%s' before anything has stored it", buffer->name);
    return violation(verifier, step, "loads '%s', but %s '%s' has stored over it", buffer->name,
                     place->writer->label, place->writer->name);
}

static bool is_identical(const struct operand *a, const struct operand *b)
{
    return view_equal(&a->view, &b->view) && a->buffer->elements == b->buffer->elements &&
           dtype_size(a->buffer->dtype) == dtype_size(b->buffer->dtype);
}

static enum status check_store(struct verifier *verifier, const struct step *step,
                               const struct operand *operand)
{
    const struct plan_buffer *buffer = operand->buffer;
    if (buffer->kind == BUFFER_INPUT || buffer->kind == BUFFER_CONSTANT)
        return violation(verifier, step, "stores to '%s', an input or a weight", buffer->name);
    TRY(check_access(verifier, step, operand));

    struct storage *place = place_of(verifier, buffer);
    if (!place)
        return violation(verifier, step, "stores to '%s', which is no output", buffer->name);
    const struct plan_buffer *updated = step->updates_state ? step->in[0].buffer : NULL;
    if (buffer->kind == BUFFER_STATE && (!updated || place != place_of(verifier, updated)))
        return violation(verifier, step, "stores to '%s', a state that it does not update",
                         buffer->name);
    if (place->writer == step || (place->writer && buffer->kind == BUFFER_OUTPUT))
        return violation(verifier, step, "stores to '%s' where %s '%s' does too", buffer->name,
                         place->writer->label, place->writer->name);

    for (int i = 0; i < step->in_count; i++) {
        const struct operand *input = &step->in[i];
        if (input->buffer && place_of(verifier, input->buffer) == place &&
            !(step->in_place && is_identical(input, operand)))
            return violation(verifier, step, "loads '%s' from the bytes where it stores '%s'",
                             input->buffer->name, buffer->name);
    }

    place->holds = buffer;
    place->writer = step;
    return ST_OK;
}

static enum status check_steps(struct verifier *verifier)
{
    const struct plan *plan = verifier->plan;
    for (size_t i = 0; i < plan->step_count; i++) {
        const struct step *step = plan->steps[i];
        verifier->epoch += step->needs_fence;

        for (int j = 0; j < step->in_count; j++)
            if (step->in[j].buffer)
                TRY(check_load(verifier, step, &step->in[j]));

        if (step->late && (++verifier->segment == plan->segment_count ||
                           plan->segments[verifier->segment].number != step->late->segment))
            return violation(verifier, step, "starts segment %d out of turn", step->late->segment);
        for (int j = 0; j < step->out_count; j++)
            if (step->out[j].buffer)
                TRY(check_store(verifier, step, &step->out[j]));
    }

    for (size_t i = 0; i < plan->output_count; i++)
        if (!verifier->places[plan->slot_count + i].writer)
            return fail(verifier->err, ST_INTERNAL, "the plan never stores output %zu", i);
    return ST_OK;
}

enum status plan_verify(const struct plan *plan, struct error *err)
{
    size_t place_count = plan->slot_count + plan->output_count + plan->input_count;
    struct verifier verifier = {
        .plan = plan,
        .places = calloc(place_count + 1, sizeof *verifier.places),
        .err = err,
    };
    if (!verifier.places)
        return fail_no_memory(err);

    enum status status = check_steps(&verifier);
    free(verifier.places);
    return status;
}

/* One batch */

static bool share_bytes(const struct tensor *a, const struct tensor *b)
{
    if (!a->data || !b->data)
        return false;

    struct byte_range x = tensor_extent(a);
    struct byte_range y = tensor_extent(b);
    intptr_t distance = (intptr_t)b->data - (intptr_t)a->data;
    return MAX(x.begin, distance + y.begin) < MIN(x.end, distance + y.end);
}

static bool is_same_view(const struct tensor *a, const struct tensor *b)
{
    for (int i = 0; i < a->shape.rank; i++)
        if (a->strides[i] != b->strides[i])
            return false;
    return a->data == b->data && shape_equal(&a->shape, &b->shape);
}

static bool clashes(const struct step *step, const struct call *writer, const struct tensor *out,
                    const struct call *other)
{
    for (int i = 0; i < step->in_count; i++) {
        bool is_allowed = step->in_place && other == writer && is_same_view(out, &other->in[i]);
        if (!is_allowed && share_bytes(out, &other->in[i]))
            return true;
    }
    for (int i = 0; i < step->out_count; i++)
        if (out != &other->out[i] && share_bytes(out, &other->out[i]))
            return true;
    return false;
}

enum status step_verify_calls(const struct step *step, const struct call *calls, size_t count,
                              struct error *err)
{
    /* All calls share a state, and their data says which part of it is whose. */
    if (step->out[0].buffer->kind == BUFFER_STATE)
        return ST_OK;

    for (const struct call *writer = calls; writer < calls + count; writer++)
        for (const struct call *other = calls; other < calls + count; other++)
            for (int i = 0; i < step->out_count; i++)
                if (clashes(step, writer, &writer->out[i], other))
                    return fail(err, ST_INTERNAL,
                                "a batch breaks the buffer rule: %s '%s' stores bytes that it also "
                                "uses otherwise",
                                step->label, step->name);
    return ST_OK;
}
