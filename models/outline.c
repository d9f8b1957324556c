#include "models/outline.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/utf8.h"
#include "graph/compiler/program.h"

int64_t plan_weight_bytes(const struct plan *plan)
{
    int64_t total = 0;
    for (size_t i = 0; i < plan->buffer_count; i++) {
        const struct plan_buffer *buffer = plan->buffers[i];

        /* One that has a copy on the device is no longer on the host, unless that reads it. */
        bool has_moved = buffer->twin && !buffer->on_device && !buffer->data;
        if (buffer->kind == BUFFER_CONSTANT && !has_moved)
            total += buffer->elements->low * (int64_t)dtype_size(buffer->dtype);
    }
    return total;
}

static int64_t program_weight_bytes(const struct program *program, const struct device *device)
{
    int64_t total = 0;
    for (size_t i = 0; i < program->plan_count; i++)
        if (!device || program->plans[i].device == device)
            total += plan_weight_bytes(&program->plans[i]);
    for (size_t i = 0; i < program->subgraph_count; i++)
        total += program_weight_bytes(program->subgraphs[i], device);
    return total;
}

int64_t model_weight_bytes(struct model *model, const struct device *device)
{
    struct program *program = model_program(model);
    int64_t total = program ? program_weight_bytes(program, device) : 0;
    program_release(program);

    /* A dual encoder's twin has weights of its own. */
    return total + (model->image && model->twin ? model_weight_bytes(model->twin, device) : 0);
}

/* A built-in model has no program until its first request, and so has a plan with no steps. */
static const struct plan *plan_on(const struct program *program, const struct device *device)
{
    static const struct plan empty;
    const struct plan *plan = program ? program_plan(program, device) : NULL;
    return plan ? plan : &empty;
}

/* JSON */

static void write_operand(struct json_writer *json, const struct operand *operand)
{
    static const char *const kinds[] = {[BUFFER_INPUT] = "input",
                                        [BUFFER_OUTPUT] = "output",
                                        [BUFFER_CONSTANT] = "weights",
                                        [BUFFER_STATE] = "state"};
    const struct plan_buffer *buffer = operand->buffer;
    struct shape_text shape = dims_text(&operand->view.shape);

    struct error text;
    error_set(&text, "%s%s", dtype_name(buffer->dtype), shape.text);
    if (buffer->kind == BUFFER_SCRATCH)
        error_append(&text, " slot %zu", buffer->index);
    else
        error_append(&text, " %s", kinds[buffer->kind]);
    json_write_string(json, NULL, text.text);
}

static void write_operands(struct json_writer *json, const char *key,
                           const struct operand *operands, size_t count)
{
    json_begin_array(json, key);
    for (size_t i = 0; i < count; i++)
        if (operands[i].buffer)
            write_operand(json, &operands[i]);
    json_end_array(json);
}

static void write_step(struct json_writer *json, const struct step *step)
{
    json_begin_row(json, NULL);
    json_write_string(json, "op", step->label);
    json_write_string(json, "kernel", step_kernel_name(step));
    json_write_string(json, "device", step->device->name);
    json_write_string(json, "layout", step_layout_name(step));
    write_operands(json, "inputs", step->in, (size_t)step->in_count);
    write_operands(json, "outputs", step->out, (size_t)step->out_count);
    json_write_string(json, "node", step->name);
    json_end_object(json);
}

/* A slot is as large as the largest of the sizes that take turns in it. */
static void write_slot(struct json_writer *json, const struct slot *slot)
{
    json_begin_array(json, NULL);
    for (const struct plan_buffer *buffer = slot->buffers; buffer; buffer = buffer->next_in_slot) {
        const struct plan_buffer *first = slot->buffers;
        while (first->elements != buffer->elements || first->dtype != buffer->dtype)
            first = first->next_in_slot;
        if (first != buffer)
            continue;

        struct error text;
        error_set(&text, "%s%s", dtype_name(buffer->dtype),
                  dims_text(&(struct dims){1, {buffer->elements}}).text);
        json_write_string(json, NULL, text.text);
    }
    json_end_array(json);
}

void model_write_outline(struct json_writer *json, struct model *model, const struct device *device)
{
    struct program *program = model_program(model);
    const struct plan *plan = plan_on(program, device);

    json_begin_array(json, "steps");
    for (size_t i = 0; i < plan->step_count; i++)
        write_step(json, plan->steps[i]);
    json_end_array(json);

    json_begin_object(json, "memory");
    json_write_signed(json, "weight_bytes", plan_weight_bytes(plan));
    json_begin_array(json, "slots");
    for (size_t i = 0; i < plan->slot_count; i++)
        write_slot(json, &plan->slots[i]);
    json_end_array(json);
    json_end_object(json);

    program_release(program);
}

/* Graphviz */

/* Inside quotes, where a name must neither end the string nor read as an escape. */
static void draw_text(FILE *out, const char *text)
{
    for (const char *end = text + strlen(text); text < end;) {
        const char *valid_end = text + utf8_valid_length(text, (size_t)(end - text));
        for (; text < valid_end; text++) {
            if (*text == '\\')
                fputs("\\\\", out);
            else if (strchr("\"&<>", *text))
                fprintf(out, "&#%d;", *text);
            else
                fputc((unsigned char)*text < ' ' ? '?' : *text, out);
        }
        if (text++ < end)
            fputc('?', out);
    }
}

/* The lines end with NULL. */
static void draw_label(FILE *out, const char *const *lines)
{
    fputs(" [label=\"", out);
    for (; *lines; lines++) {
        draw_text(out, *lines);
        fputs(lines[1] ? "\\n" : "\"", out);
    }
}

static void draw_terminals(FILE *out, const struct plan *plan)
{
    for (size_t i = 0; i < plan->buffer_count; i++) {
        const struct plan_buffer *buffer = plan->buffers[i];
        if (buffer->kind == BUFFER_INPUT || buffer->kind == BUFFER_OUTPUT) {
            fprintf(out, "  port%zu", buffer->id);
            draw_label(out, (const char *[]){buffer->name, dtype_name(buffer->dtype), NULL});
            fputs(", shape=ellipse];\n", out);
        }
    }
}

/* `writers` has, for each buffer, the number of the last step that stored to it, plus 1. */
static void draw_step(FILE *out, const struct step *step, size_t number, size_t *writers)
{
    struct error how;
    error_set(&how, "%s on %s, %s", step_kernel_name(step), step->device->name,
              step_layout_name(step));
    fprintf(out, "  step%zu", number);
    draw_label(out, (const char *[]){step->label, how.text, step->name, NULL});
    fputs("];\n", out);

    for (const struct operand *in = step->in; in < step->in + step->in_count; in++) {
        if (!in->buffer || in->buffer->kind == BUFFER_CONSTANT)
            continue;
        size_t writer = writers[in->buffer->id];
        fprintf(out, "  %s%zu -> step%zu", writer ? "step" : "port",
                writer ? writer - 1 : in->buffer->id, number);
        draw_label(out, (const char *[]){dims_text(&in->view.shape).text, NULL});
        fputs("];\n", out);
    }

    for (const struct operand *made = step->out; made < step->out + step->out_count; made++) {
        if (made->buffer)
            writers[made->buffer->id] = number + 1;
        if (made->buffer && made->buffer->kind == BUFFER_OUTPUT)
            fprintf(out, "  step%zu -> port%zu;\n", number, made->buffer->id);
    }
}

static bool draw(FILE *out, const char *name, const struct plan *plan)
{
    size_t *writers = calloc(plan->buffer_count + 1, sizeof *writers);
    if (!writers)
        return false;

    fputs("digraph plan {\n  graph", out);
    draw_label(out, (const char *[]){name, NULL});
    fputs(", labelloc=t];\n  node [shape=box];\n", out);
    draw_terminals(out, plan);
    for (size_t i = 0; i < plan->step_count; i++)
        draw_step(out, plan->steps[i], i, writers);
    fputs("}\n", out);

    free(writers);
    return !ferror(out);
}

char *model_drawing(struct model *model, const struct device *device)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;

    struct program *program = model_program(model);
    bool is_whole = draw(out, model->name, plan_on(program, device));
    program_release(program);
    if (fclose(out) == 0 && is_whole)
        return text;
    free(text);
    return NULL;
}
