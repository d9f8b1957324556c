#include "models/onnx/names.h"

#include <string.h>

enum visit {
    UNSEEN,
    OPEN,
    DONE,
};

/* A depth-first walk with its own stack, since graphs are deeper than a thread's. */
struct name_walk {
    struct names *names;
    struct arena *arena;
    enum visit *visits; /* for each node */
    struct frame {
        size_t node, next_read;
    } * stack;
    size_t depth;
};

const char *onnx_node_name(const Onnx__Node *node)
{
    return *node->name || node->n_output == 0 ? node->name : node->output[0];
}

const Onnx__TensorType *onnx_tensor_type(const Onnx__ValueInfo *info)
{
    const Onnx__Type *type = info->type;
    if (type && type->optional_type)
        type = type->optional_type->elem_type;
    return type ? type->tensor_type : NULL;
}

static bool has_text(const void *entry, const void *text)
{
    return strcmp(((const struct name *)entry)->text, text) == 0;
}

struct name *names_find(const struct names *names, const char *text)
{
    return table_find(&names->table, hash_bytes(0, text, strlen(text)), has_text, text);
}

static enum status define(struct names *names, struct arena *arena, struct name draft,
                          struct error *err)
{
    if (names_find(names, draft.text))
        return fail(err, ST_INVALID, "the graph defines '%.200s' twice", draft.text);

    struct name *name = ARENA_NEW(arena, struct name, 1);
    if (!name ||
        !table_add(&names->table, arena, hash_bytes(0, draft.text, strlen(draft.text)), name))
        return fail_no_memory(err);

    *name = draft;
    name->next = names->all;
    names->all = name;
    return ST_OK;
}

static enum status define_all(struct names *names, struct arena *arena, struct error *err)
{
    const Onnx__Graph *graph = names->graph;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const Onnx__Tensor *tensor = graph->initializer[i];
        TRY(define(names, arena, (struct name){tensor->name, tensor, .producer = NO_NODE}, err));
    }

    /* Old files list their weights as inputs too. */
    for (size_t i = 0; i < graph->n_input; i++) {
        const struct name *known = names_find(names, graph->input[i]->name);
        if (!known || !known->initializer)
            TRY(define(names, arena, (struct name){graph->input[i]->name, .producer = NO_NODE},
                       err));
    }

    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++)
            if (*graph->node[i]->output[j])
                TRY(define(names, arena, (struct name){graph->node[i]->output[j], .producer = i},
                           err));
    return ST_OK;
}

static enum status refuse_cycle(const struct name_walk *walk, size_t node, struct error *err)
{
    size_t first = 0;
    while (walk->stack[first].node != node)
        first++;

    error_set(err, "the graph has a cycle:");
    for (size_t i = first; i < walk->depth; i++)
        error_append(err, " '%.80s' reads",
                     onnx_node_name(walk->names->graph->node[walk->stack[i].node]));
    error_append(err, " '%.80s'", onnx_node_name(walk->names->graph->node[node]));
    return ST_INVALID;
}

static enum status append(struct arena *arena, const char ***list, size_t *count, const char *text,
                          struct error *err)
{
    const char **longer = arena_grow(arena, *list, *count, sizeof *longer);
    if (!longer)
        return fail_no_memory(err);
    longer[(*count)++] = text;
    *list = longer;
    return ST_OK;
}

static enum status enter(struct name_walk *walk, const char *text, struct error *err)
{
    struct names *names = walk->names;
    struct name *name = names_find(names, text);
    if (!name && names->outer)
        return append(walk->arena, &names->captures, &names->capture_count, text, err);
    if (!name)
        return fail(err, ST_INVALID, "the graph uses '%.200s', which nothing defines", text);

    name->uses++;
    if (name->producer == NO_NODE || walk->visits[name->producer] == DONE)
        return ST_OK;
    if (walk->visits[name->producer] == OPEN)
        return refuse_cycle(walk, name->producer, err);

    walk->visits[name->producer] = OPEN;
    walk->stack[walk->depth++] = (struct frame){name->producer, 0};
    return ST_OK;
}

static enum status visit(struct name_walk *walk, const char *text, struct error *err)
{
    struct names *names = walk->names;
    TRY(enter(walk, text, err));
    while (walk->depth > 0) {
        struct frame *frame = &walk->stack[walk->depth - 1];
        const struct listed_node *listed = &names->nodes[frame->node];

        if (frame->next_read < listed->read_count) {
            TRY(enter(walk, listed->reads[frame->next_read++], err));
        } else {
            walk->visits[frame->node] = DONE;
            names->order[names->order_count++] = listed;
            walk->depth--;
        }
    }
    return ST_OK;
}

/* Goes back to the file's own order if that is a valid one, as it nearly always is: it keeps the
 * lifetimes short that the exporter kept short. */
static void restore_file_order(struct names *names, const struct name_walk *walk)
{
    for (size_t i = 0; i < names->graph->n_node; i++) {
        for (size_t j = 0; walk->visits[i] == DONE && j < names->nodes[i].read_count; j++) {
            const struct name *name = names_find(names, names->nodes[i].reads[j]);
            if (name && name->producer != NO_NODE && name->producer > i)
                return;
        }
    }

    names->order_count = 0;
    for (size_t i = 0; i < names->graph->n_node; i++)
        if (walk->visits[i] == DONE)
            names->order[names->order_count++] = &names->nodes[i];
}

static enum status list_graph(struct names *names, struct arena *arena, struct error *err);

/* The reader has bounded the depth. */
static enum status list_node(const struct names *names, struct listed_node *listed,
                             struct arena *arena, struct error *err)
{
    const Onnx__Node *node = listed->node;
    for (size_t i = 0; i < node->n_input; i++)
        if (*node->input[i])
            TRY(append(arena, &listed->reads, &listed->read_count, node->input[i], err));

    for (size_t i = 0; i < node->n_attribute; i++) {
        if (!node->attribute[i]->g)
            continue;

        struct names *branch = ARENA_NEW(arena, struct names, 1);
        if (!branch)
            return fail_no_memory(err);
        *branch = (struct names){
            .graph = node->attribute[i]->g, .outer = names, .next = listed->branches};
        listed->branches = branch;

        TRY(list_graph(branch, arena, err));
        for (size_t j = 0; j < branch->capture_count; j++)
            TRY(append(arena, &listed->reads, &listed->read_count, branch->captures[j], err));
    }
    return ST_OK;
}

static enum status list_graph(struct names *names, struct arena *arena, struct error *err)
{
    const Onnx__Graph *graph = names->graph;
    TRY(define_all(names, arena, err));

    struct name_walk walk = {.names = names, .arena = arena};
    walk.visits = ARENA_NEW(arena, enum visit, graph->n_node);
    walk.stack = ARENA_NEW(arena, struct frame, graph->n_node);
    names->nodes = ARENA_NEW(arena, struct listed_node, graph->n_node);
    names->order = ARENA_NEW(arena, const struct listed_node *, graph->n_node);
    if (!walk.visits || !walk.stack || !names->nodes || !names->order)
        return fail_no_memory(err);

    for (size_t i = 0; i < graph->n_node; i++) {
        names->nodes[i].node = graph->node[i];
        TRY(list_node(names, &names->nodes[i], arena, err));
    }
    for (size_t i = 0; i < graph->n_output; i++)
        TRY(visit(&walk, graph->output[i]->name, err));
    restore_file_order(names, &walk);
    return ST_OK;
}

enum status names_init(struct names *names, const Onnx__Graph *graph, struct arena *arena,
                       struct error *err)
{
    *names = (struct names){.graph = graph};
    return list_graph(names, arena, err);
}

void names_fini(struct names *names)
{
    for (struct name *name = names->all; name; name = name->next)
        blob_release(&name->weight.blob);
    for (size_t i = 0; names->nodes && i < names->graph->n_node; i++)
        for (struct names *branch = names->nodes[i].branches; branch; branch = branch->next)
            names_fini(branch);
}
