#include "models/onnx/names.h"

#include <string.h>

enum visit {
    UNSEEN,
    OPEN,
    DONE,
};

/* A depth-first walk with its own stack, since graphs are deeper than a thread's. */
struct walk {
    const Onnx__Graph *graph;
    enum visit *visits; /* for each node */
    struct frame {
        size_t node, next_input;
    } * stack;
    size_t depth;
};

const char *onnx_node_name(const Onnx__Node *node)
{
    return *node->name || node->n_output == 0 ? node->name : node->output[0];
}

static bool has_text(const void *entry, const void *text)
{
    return strcmp(((const struct name *)entry)->text, text) == 0;
}

struct name *names_find(const struct names *names, const char *text)
{
    return table_find(&names->table, hash_bytes(0, text, strlen(text)), has_text, text);
}

static enum status define(struct names *names, struct name draft, struct error *err)
{
    if (names_find(names, draft.text))
        return fail(err, ST_INVALID, "the graph defines '%.200s' twice", draft.text);

    struct name *name = ARENA_NEW(&names->arena, struct name, 1);
    if (!name || !table_add(&names->table, &names->arena,
                            hash_bytes(0, draft.text, strlen(draft.text)), name))
        return fail_no_memory(err);

    *name = draft;
    name->next = names->all;
    names->all = name;
    return ST_OK;
}

static enum status define_all(struct names *names, const Onnx__Graph *graph, struct error *err)
{
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const Onnx__Tensor *tensor = graph->initializer[i];
        TRY(define(names, (struct name){tensor->name, tensor, .producer = NO_NODE}, err));
    }

    /* Old files list their weights as inputs too. */
    for (size_t i = 0; i < graph->n_input; i++) {
        const struct name *known = names_find(names, graph->input[i]->name);
        if (!known || !known->initializer)
            TRY(define(names, (struct name){graph->input[i]->name, .producer = NO_NODE}, err));
    }

    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++)
            if (*graph->node[i]->output[j])
                TRY(define(names, (struct name){graph->node[i]->output[j], .producer = i}, err));
    return ST_OK;
}

static enum status refuse_cycle(const struct walk *walk, size_t node, struct error *err)
{
    size_t first = 0;
    while (walk->stack[first].node != node)
        first++;

    error_set(err, "the graph has a cycle:");
    for (size_t i = first; i < walk->depth; i++)
        error_append(err, " '%.80s' reads", onnx_node_name(walk->graph->node[walk->stack[i].node]));
    error_append(err, " '%.80s'", onnx_node_name(walk->graph->node[node]));
    return ST_INVALID;
}

static enum status enter(const struct names *names, struct walk *walk, const char *text,
                         struct error *err)
{
    const struct name *name = names_find(names, text);
    if (!name)
        return fail(err, ST_INVALID, "the graph uses '%.200s', which nothing defines", text);
    if (name->producer == NO_NODE || walk->visits[name->producer] == DONE)
        return ST_OK;
    if (walk->visits[name->producer] == OPEN)
        return refuse_cycle(walk, name->producer, err);

    walk->visits[name->producer] = OPEN;
    walk->stack[walk->depth++] = (struct frame){name->producer, 0};
    return ST_OK;
}

static enum status visit(struct names *names, struct walk *walk, const char *text,
                         struct error *err)
{
    TRY(enter(names, walk, text, err));
    while (walk->depth > 0) {
        struct frame *frame = &walk->stack[walk->depth - 1];
        const Onnx__Node *node = walk->graph->node[frame->node];

        if (frame->next_input == node->n_input) {
            walk->visits[frame->node] = DONE;
            names->order[names->order_count++] = node;
            walk->depth--;
        } else if (*node->input[frame->next_input++]) {
            TRY(enter(names, walk, node->input[frame->next_input - 1], err));
        }
    }
    return ST_OK;
}

/* Goes back to the file's own order if that is a valid one, as it nearly always is: it keeps the
 * lifetimes short that the exporter kept short. */
static void restore_file_order(struct names *names, const struct walk *walk)
{
    const Onnx__Graph *graph = walk->graph;
    for (size_t i = 0; i < graph->n_node; i++) {
        for (size_t j = 0; walk->visits[i] == DONE && j < graph->node[i]->n_input; j++) {
            const struct name *name = names_find(names, graph->node[i]->input[j]);
            if (name && name->producer != NO_NODE && name->producer > i)
                return;
        }
    }

    names->order_count = 0;
    for (size_t i = 0; i < graph->n_node; i++)
        if (walk->visits[i] == DONE)
            names->order[names->order_count++] = graph->node[i];
}

enum status names_init(struct names *names, const Onnx__Graph *graph, struct error *err)
{
    *names = (struct names){0};
    TRY(define_all(names, graph, err));

    struct walk walk = {.graph = graph};
    walk.visits = ARENA_NEW(&names->arena, enum visit, graph->n_node);
    walk.stack = ARENA_NEW(&names->arena, struct frame, graph->n_node);
    names->order = ARENA_NEW(&names->arena, const Onnx__Node *, graph->n_node);
    if (!walk.visits || !walk.stack || !names->order)
        return fail_no_memory(err);

    for (size_t i = 0; i < graph->n_output; i++)
        TRY(visit(names, &walk, graph->output[i]->name, err));
    restore_file_order(names, &walk);
    return ST_OK;
}

void names_fini(struct names *names)
{
    for (struct name *name = names->all; name; name = name->next)
        blob_release(&name->weight.blob);
    arena_fini(&names->arena);
}
