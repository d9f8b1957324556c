#include "models/token_tasks/token_task.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "models/stages/parameters.h"

/* The request */

enum status token_task_strings(const struct binding *binding, size_t port,
                               const struct text **strings, size_t *count, struct error *err)
{
    const struct model *model = binding->cursor.model;
    const struct tensor *input = &binding->inputs[port];
    *strings = input->data;
    *count = 0;
    if (!tensor_is_present(input))
        return ST_OK;

    /* Triton's clients send a batch of texts as [N,1]. */
    const struct shape *shape = &input->shape;
    bool is_list = shape->rank == 1 || (shape->rank == 2 && shape->dims[1] == 1);
    if (input->dtype != DT_BYTES || !is_list)
        return fail(err, ST_INVALID, "input '%s' is %s %s, but the model takes BYTES [-1]",
                    model->inputs[port].name, dtype_name(input->dtype), shape_text(shape).text);

    *count = (size_t)shape->dims[0];
    return text_check_count(&model->config, *count, err);
}

enum status token_task_number(const struct binding *binding, const char *name, int64_t least,
                              size_t *out, struct error *err)
{
    int64_t number = (int64_t)*out;
    TRY(parameter_int(binding->request, name, &number, err));
    if (number < least)
        return fail(err, ST_INVALID, "'%s' is %" PRId64 ", but must be %" PRId64 " or more", name,
                    number, least);

    *out = (size_t)number;
    return ST_OK;
}

static void release(void *state)
{
    struct token_task *task = state;
    if (task->encoder)
        encoder_fini(task->encoder);
    arena_fini(&task->scratch);
}

enum status token_task_create(struct binding *binding, size_t size_bytes, size_t port,
                              struct error *err)
{
    TRY(stage_may_spend(binding, UNBOUNDED_NS));
    if (binding->request->id_lists)
        return fail(err, ST_INVALID, "the model takes texts, not token ids");

    const struct text *strings;
    size_t count;
    TRY(token_task_strings(binding, port, &strings, &count, err));
    if (count == 0)
        return fail(err, ST_INVALID, "the request has no texts");

    struct token_task *task = arena_calloc(binding->arena, 1, size_bytes);
    struct windowed_text *texts = ARENA_NEW(binding->arena, struct windowed_text, count);
    if (!task || !texts)
        return arena_fail(binding->arena, err);

    /* An empty text may come with no bytes, which the tokenizer would take for no text. */
    for (size_t i = 0; i < count; i++)
        texts[i].text = strings[i].bytes ? strings[i] : text_of("");

    const struct text_info *info = binding->cursor.model->text;
    *task =
        (struct token_task){binding,        info,           .max_tokens = info->max_tokens,
                            .texts = texts, .count = count, .scratch = arena_child(binding->arena)};
    binding->state = task;
    binding->release_state = release;
    return ST_OK;
}

/* Steps */

enum status token_task_work(struct binding *binding, token_step *step, struct error *err)
{
    TRY(stage_may_spend(binding, UNBOUNDED_NS));

    struct token_task *task = binding->state;
    uint64_t end_ns = clock_now_ns() + STAGE_SLICE_NS;
    do {
        bool is_done = false;
        enum status status = step(task, &is_done, err);
        if (status == ST_INVALID || status == ST_TOO_LARGE)
            error_prefix(err, "input %zu", task->next);
        TRY(status);

        if (!task->encoder)
            arena_fini(&task->scratch);
        if (is_done) {
            task->next++;
            task->next_part = 0;
        }
    } while (task->next < task->count && clock_now_ns() < end_ns);

    binding->repeats = task->next < task->count;
    if (!binding->repeats)
        task->next = 0;
    return ST_OK;
}

void token_task_softmax(float *logits, size_t count, size_t step)
{
    float best = -INFINITY;
    for (size_t i = 0; i < count; i++)
        best = MAX(best, logits[i * step]);

    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        logits[i * step] = expf(logits[i * step] - best);
        sum += logits[i * step];
    }
    for (size_t i = 0; i < count; i++)
        logits[i * step] = (float)(logits[i * step] / sum);
}

/* Results */

static enum status count_bytes(struct token_task *task, size_t size_bytes, struct error *err)
{
    size_t limit_bytes = task->binding->cursor.model->config.limits.output_bytes;
    task->result_bytes += size_bytes;
    if (task->result_bytes <= limit_bytes)
        return ST_OK;
    return fail(err, ST_TOO_LARGE,
                "the results take more than the limit of %zu bytes (--max-output-bytes)",
                limit_bytes);
}

enum status token_task_add_task(struct token_task *task, struct task **out, struct error *err)
{
    struct binding *binding = task->binding;
    struct task *tasks = arena_grow(binding->arena, binding->task_count > 0 ? binding->tasks : NULL,
                                    binding->task_count, sizeof *tasks);
    if (!tasks)
        return arena_fail(binding->arena, err);

    binding->tasks = tasks;
    *out = &tasks[binding->task_count++];
    **out = (struct task){0};
    return ST_OK;
}

enum status token_task_count_outputs(struct token_task *task, const struct task *bound,
                                     struct error *err)
{
    for (size_t i = 0; i < bound->program->contract->output_count; i++)
        TRY(count_bytes(task, bound->outputs[i].size_bytes, err));
    return ST_OK;
}

enum status token_task_add(struct token_task *task, struct finding finding, struct error *err)
{
    TRY(count_bytes(task, sizeof finding + finding.label.length + finding.text.length, err));

    struct arena *arena = task->binding->arena;
    task->findings = arena_grow(arena, task->findings, task->finding_count, sizeof finding);
    if (!task->findings)
        return arena_fail(arena, err);

    finding.text_index = (int64_t)task->next;
    task->findings[task->finding_count++] = finding;
    return ST_OK;
}

enum status token_task_publish(struct binding *binding, const size_t *columns, struct error *err)
{
    const struct token_task *task = binding->state;
    TRY(stage_may_spend(binding,
                        (double)(task->finding_count * binding->output_count) * SCAN_ELEMENT_NS));

    for (size_t i = 0; i < binding->output_count; i++) {
        size_t port = binding->output_ports[i];
        enum dtype dtype = binding->cursor.model->outputs[port].dtype;
        size_t cell_bytes = dtype_size(dtype);
        char *cells = arena_alloc(binding->arena, task->finding_count * cell_bytes);
        if (!cells)
            return arena_fail(binding->arena, err);

        for (size_t row = 0; row < task->finding_count; row++)
            memcpy(cells + row * cell_bytes, (const char *)&task->findings[row] + columns[port],
                   cell_bytes);
        binding->outputs[i].tensor =
            tensor_dense(cells, dtype, &(struct shape){1, {(int64_t)task->finding_count}});
    }
    return ST_OK;
}
