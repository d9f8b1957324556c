#include "server/check/describe.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "graph/compiler/program.h"
#include "models/generation/model.h"
#include "models/outline.h"
#include "models/speech/model.h"
#include "models/text/model.h"

struct bytes_text {
    char text[32];
};

static struct bytes_text bytes_text(int64_t size_bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    double amount = (double)size_bytes;
    size_t unit = 0;
    for (; amount >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        amount /= 1024;

    struct bytes_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, amount, units[unit]);
    return out;
}

/* Inputs and outputs */

/* A text model's ports are not its program's, and have no named dimensions. */
static void describe_ports(const char *heading, const struct port *ports, size_t count,
                           const struct terminal *terminals)
{
    int width = 0;
    for (size_t i = 0; i < count; i++)
        width = MAX(width, (int)strlen(ports[i].name));

    printf("\n%s\n", heading);
    for (size_t i = 0; i < count; i++)
        printf("  %-*s  %-6s %s%s\n", width, ports[i].name, dtype_name(ports[i].dtype),
               terminals ? dims_text(&terminals[i].shape).text : shape_text(&ports[i].shape).text,
               ports[i].optional ? ", optional" : "");
}

static void describe_limits(const struct model *model, const struct program *program)
{
    printf("\nRequests\n");
    if (model->text) {
        printf("  each text is an item, of at most %zu tokens\n", model->text->max_tokens);
        return;
    }

    if (model->image) {
        printf("  each image is an item\n");
        return;
    }

    if (model->speech) {
        printf("  a recording is heard in windows of %zu s, in one of %zu languages\n",
               model->speech->window_seconds, model->speech->language_count);
        return;
    }

    if (model->generator && model->generator->source_tokens > 0) {
        printf("  a prompt has at most %" PRId64 " tokens, and its reply %" PRId64 "\n",
               model->generator->source_tokens, model->generator->context_tokens - 1);
        return;
    }

    if (model->generator) {
        printf("  a prompt and its reply have at most %" PRId64 " tokens\n  %s\n",
               model->generator->context_tokens,
               model->generator->has_chat_template
                   ? "a chat goes through the model's template"
                   : "it has no chat template, so it only completes prompts");
        return;
    }

    if (program->item_symbol)
        printf("  each position along '%s' is an item\n", program->item_symbol->name);
    else
        printf("  each request is one item, and is never cut\n");

    const struct dim_table *dims = &program->contract->dims;
    for (size_t i = 0; i < dims->count; i++) {
        const struct dim *dim = dims->variables[i];
        if (dim->kind == DIM_SYMBOL && dim->high < MAX_TENSOR_ELEMENTS)
            printf("  '%s' is at most %" PRId64 "\n", dim->name, dim->high);
    }
}

/* Plans */

enum column {
    COLUMN_OP,
    COLUMN_KERNEL,
    COLUMN_DEVICE,
    COLUMN_LAYOUT,
    COLUMN_SHAPE,
    COLUMN_COUNT,
};

struct table_row {
    const char *cells[COLUMN_COUNT];
    struct shape_text shape;
};

static void fill_row(struct table_row *row, const struct step *step)
{
    row->shape = dims_text(&step->out[0].view.shape);
    row->cells[COLUMN_OP] = step->label;
    row->cells[COLUMN_KERNEL] = step_kernel_name(step);
    row->cells[COLUMN_DEVICE] = step->device->name;
    row->cells[COLUMN_LAYOUT] = step_layout_name(step);
    row->cells[COLUMN_SHAPE] = row->shape.text;
}

static void widen(int *widths, const struct table_row *row)
{
    for (int i = 0; i < COLUMN_COUNT; i++)
        widths[i] = MAX(widths[i], (int)strlen(row->cells[i]));
}

static void print_row(const int *widths, const struct table_row *row, const char *node)
{
    for (int i = 0; i < COLUMN_COUNT; i++)
        printf("  %-*s", widths[i], row->cells[i]);
    printf("  %s\n", node);
}

static void describe_plan(const struct plan *plan, const char *title);

static void describe_bodies(const struct step *step, const struct device *device)
{
    const struct late *late = step->late;
    for (int i = 0; i < late->body_count; i++) {
        const struct plan *plan = program_plan(late->bodies[i].program, device);
        struct error title;
        error_set(&title, "%s of %s",
                  late->trip ? "Body"
                  : i == 0   ? "Then-branch"
                             : "Else-branch",
                  step->name);
        if (plan)
            describe_plan(plan, title.text);
    }
}

static void describe_plan(const struct plan *plan, const char *title)
{
    static const struct table_row heading = {
        .cells = {"op", "kernel", "device", "layout", "shape"}};
    int widths[COLUMN_COUNT] = {0};
    struct table_row row;

    widen(widths, &heading);
    for (size_t i = 0; i < plan->step_count; i++) {
        fill_row(&row, plan->steps[i]);
        widen(widths, &row);
    }

    printf("\n%s on %s, %s: %zu steps, %zu memory slots, %s of weights\n", title,
           plan->device->name, plan->device->description, plan->step_count, plan->slot_count,
           bytes_text(plan_weight_bytes(plan)).text);
    printf("%6s", "step");
    print_row(widths, &heading, "node");
    for (size_t i = 0; i < plan->step_count; i++) {
        fill_row(&row, plan->steps[i]);
        printf("%6zu", i);
        print_row(widths, &row, plan->steps[i]->name);
    }

    for (size_t i = 0; i < plan->step_count; i++)
        if (plan->steps[i]->late)
            describe_bodies(plan->steps[i], plan->device);
}

void describe_model(const struct model *model, const struct program *program)
{
    const struct contract *contract = program->contract;
    bool has_stages = model->task != TASK_NONE;
    describe_ports("Inputs", model->inputs, model->input_count,
                   has_stages ? NULL : contract->inputs);
    describe_ports("Outputs", model->outputs, model->output_count,
                   has_stages ? NULL : contract->outputs);
    describe_limits(model, program);

    for (size_t i = 0; i < program->plan_count; i++)
        describe_plan(&program->plans[i], "Plan");
}

/* What a model writes must not steer the terminal. */
static void print_tamely(struct text text)
{
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.bytes[i];
        if (byte < ' ' || byte == 0x7f)
            printf("\\x%02x", byte);
        else
            putchar(byte);
    }
}

void describe_request(const struct request *request, const struct binding *binding)
{
    for (size_t i = 0; i < request->input_count; i++)
        printf("  %s %s\n", request->inputs[i].name,
               shape_text(&request->inputs[i].tensor.shape).text);

    int64_t output_bytes = 0;
    for (size_t i = 0; i < binding->output_count; i++)
        output_bytes += (int64_t)binding->outputs[i].tensor.size_bytes;

    int64_t workspace_bytes = 0;
    double flops = 0;
    for (const struct task *task = binding->tasks; task < binding->tasks + binding->task_count;
         task++) {
        workspace_bytes = saturating_add(
            workspace_bytes, saturating_mul(task->item_count, task->item_workspace_bytes));
        flops += (double)task->item_count * (double)task->item_flops;
    }
    printf("  needs %s of workspace, %s of outputs and %.3g operations\n",
           bytes_text(workspace_bytes).text, bytes_text(output_bytes).text, flops);
}

void describe_continuation(const struct generation *generation)
{
    const struct generated_choice *choice = generation->choices;
    printf("\nGreedy continuation, of %zu tokens by %zu\n  ", generation->prompt_tokens,
           generation->output_tokens);
    print_tamely(choice->echo);
    for (size_t i = 0; i < choice->segment_count; i++)
        print_tamely(choice->segments[i].text);
    printf("\n");
}
