#include "graph/ir/graph.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/macros.h"
#include "graph/ir/fold.h"
#include "graph/ir/op.h"
#include "graph/ir/source.h"

struct graph *graph_create(const struct graph *earlier)
{
    struct graph *graph = calloc(1, sizeof *graph);
    if (!graph || !(graph->contract = contract_create())) {
        free(graph);
        return NULL;
    }

    graph->dims = &graph->contract->dims;
    graph->dummy = (struct value){.kind = VALUE_INPUT, .dtype = DT_F32};

    for (size_t i = 0; earlier && i < earlier->limit_count; i++)
        graph_limit(graph, earlier->limits[i].symbol, earlier->limits[i].high);
    graph->has_new_limits = false;
    return graph;
}

void graph_destroy(struct graph *graph)
{
    if (!graph)
        return;

    for (struct graph *inner = graph->subgraphs, *next; inner; inner = next) {
        next = inner->next_sibling;
        graph_destroy(inner);
    }
    for (size_t i = 0; i < graph->source_count; i++)
        blob_release(&graph->sources[i]->blob);
    contract_destroy(graph->contract);
    arena_fini(&graph->arena);
    free(graph);
}

/* Errors and memory */

struct value *graph_fail(struct graph *graph, enum status status, const char *format, ...)
{
    if (!graph_is_ok(graph))
        return &graph->dummy;

    va_list args;
    va_start(args, format);
    vsnprintf(graph->error.text, sizeof graph->error.text, format, args);
    va_end(args);

    if (graph->scope)
        error_prefix(&graph->error, "%s", graph->scope);
    graph->status = status;
    return &graph->dummy;
}

bool graph_is_ok(struct graph *graph)
{
    if (graph->status == ST_OK && graph->dims->failed)
        graph->status = fail_no_memory(&graph->error);
    return graph->status == ST_OK;
}

enum status graph_status(struct graph *graph, struct error *err)
{
    if (!graph_is_ok(graph))
        *err = graph->error;
    return graph->status;
}

/* Passes an allocation through, and fails the graph if there is none. */
static void *checked(struct graph *graph, void *memory)
{
    if (!memory)
        graph_fail(graph, ST_UNAVAILABLE, "out of memory");
    return memory;
}

void *graph_alloc(struct graph *graph, size_t count, size_t element_bytes)
{
    return checked(graph, arena_calloc(&graph->arena, count, element_bytes));
}

const char *graph_text(struct graph *graph, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t size_bytes = (size_t)vsnprintf(NULL, 0, format, args) + 1;
    va_end(args);

    char *text = graph_alloc(graph, size_bytes, 1);
    if (!text)
        return "";

    va_start(args, format);
    vsnprintf(text, size_bytes, format, args);
    va_end(args);
    return text;
}

/* A copy that lasts as long as the contract. */
static const char *keep_text(struct graph *graph, const char *text)
{
    return checked(graph, arena_strdup(&graph->contract->arena, text));
}

static void remember(struct graph *graph, struct table *table, uint64_t hash, void *entry)
{
    checked(graph, table_add(table, &graph->arena, hash, entry) ? entry : NULL);
}

/* The contract */

static struct size_limit *find_limit(const struct graph *graph, const char *symbol)
{
    for (size_t i = 0; i < graph->limit_count; i++)
        if (strcmp(graph->limits[i].symbol, symbol) == 0)
            return &graph->limits[i];
    return NULL;
}

void graph_limit(struct graph *graph, const char *symbol, int64_t high)
{
    struct size_limit *limit = find_limit(graph, symbol);
    if (!limit) {
        const char *name = keep_text(graph, symbol);
        struct size_limit *limits = checked(
            graph, arena_grow(&graph->arena, graph->limits, graph->limit_count, sizeof *limits));
        if (!name || !limits)
            return;

        graph->limits = limits;
        limit = &limits[graph->limit_count++];
        *limit = (struct size_limit){name, INT64_MAX};
    }

    graph->has_new_limits |= high < limit->high;
    limit->high = MIN(limit->high, high);
}

const struct dim *graph_symbol(struct graph *graph, const char *name)
{
    const struct size_limit *limit = find_limit(graph, name);
    return dim_size_symbol(graph->dims, name, limit ? limit->high : MAX_TENSOR_ELEMENTS);
}

static struct terminal *add_terminal(struct graph *graph, struct terminal **list, size_t *count,
                                     const char *name, const struct value *value)
{
    name = keep_text(graph, name);
    struct terminal *larger =
        checked(graph, arena_grow(&graph->contract->arena, *list, *count, sizeof *larger));
    if (!name || !larger)
        return NULL;

    *list = larger;
    larger[*count] = (struct terminal){.name = name, .dtype = value->dtype, .shape = value->shape};
    return &larger[(*count)++];
}

/* A short list of integers could be a Reshape's target, and a flag an If's condition, so shapes
 * and guards may depend on their elements. */
static const struct dim **name_elements(struct graph *graph, const struct value *input)
{
    int64_t count = value_elements(input);
    bool is_index_type = input->dtype == DT_I64 || input->dtype == DT_I32;
    bool is_flag = input->dtype == DT_BOOL && count == 1;
    if (!(is_index_type || is_flag) || input->shape.rank > 1 || count < 0 || count > 2 * MAX_RANK)
        return NULL;

    const struct dim **elements =
        checked(graph, ARENA_NEW(&graph->contract->arena, const struct dim *, (size_t)count));
    for (int64_t i = 0; elements && i < count; i++) {
        const char *name = graph_text(graph, "%s[%" PRId64 "]", input->name, i);
        elements[i] = dim_element_symbol(graph->dims, name);
    }
    return elements;
}

struct value *graph_input(struct graph *graph, const char *name, enum dtype dtype,
                          const struct dims *shape)
{
    struct contract *contract = graph->contract;
    struct value *value = graph_alloc(graph, 1, sizeof *value);
    struct value **sources = checked(
        graph, arena_grow(&graph->arena, graph->sources, graph->source_count, sizeof *sources));
    if (!value || !sources)
        return &graph->dummy;

    *value = (struct value){
        .kind = VALUE_INPUT, .dtype = dtype, .shape = *shape, .input_index = contract->input_count};
    graph->sources = sources;
    sources[graph->source_count++] = value;

    struct terminal *input =
        add_terminal(graph, &contract->inputs, &contract->input_count, name, value);
    if (!input)
        return &graph->dummy;
    value->name = input->name;
    if (!graph->outer)
        value->contents = input->elements = name_elements(graph, value);
    return value;
}

const struct dim *graph_make_optional(struct graph *graph, struct value *input)
{
    if (!graph_is_ok(graph))
        return &dim_zero;

    struct terminal *terminal = &graph->contract->inputs[input->input_index];
    input->contents = terminal->elements = NULL;
    terminal->presence =
        dim_size_symbol(graph->dims, graph_text(graph, "presence of %s", input->name), 1);
    return terminal->presence;
}

struct value *graph_state(struct graph *graph, const char *name, enum dtype dtype,
                          const struct dims *shape)
{
    struct value *value = graph_input(graph, name, dtype, shape);
    value->is_state = graph->has_state = true;
    return value;
}

void graph_output(struct graph *graph, const char *name, struct value *value)
{
    struct contract *contract = graph->contract;
    struct value **outputs = checked(
        graph, arena_grow(&graph->arena, graph->outputs, contract->output_count, sizeof *outputs));
    if (!outputs)
        return;

    graph->outputs = outputs;
    outputs[contract->output_count] = value;
    add_terminal(graph, &contract->outputs, &contract->output_count, name, value);
}

/* A client knows the shape that it sent, not the one that a transpose made of it. */
static struct terminal describe_operand(struct graph *graph, const struct value *value)
{
    if (!value)
        return (struct terminal){0};

    const struct node *transpose = value_producer(value, &op_transpose);
    if (transpose && transpose->in[0]->kind == VALUE_INPUT)
        value = transpose->in[0];
    return (struct terminal){.name = keep_text(graph, value_name(value)), .shape = value->shape};
}

static uint64_t hash_pointer(const void *pointer)
{
    return hash_bytes(0, &pointer, sizeof pointer);
}

static bool is_same_pointer(const void *entry, const void *key)
{
    return entry == key;
}

void graph_require(struct graph *graph, const struct dim *holds, const struct value *a,
                   const struct value *b, const char *rule)
{
    struct contract *contract = graph->contract;
    uint64_t hash = hash_pointer(holds);
    if (holds == &dim_one || table_find(&graph->unique_guards, hash, is_same_pointer, holds))
        return;

    struct guard guard = {
        .holds = holds,
        .node = keep_text(graph, graph->scope ? graph->scope : "the model"),
        .operands = {describe_operand(graph, a), describe_operand(graph, b)},
        .rule = rule,
    };
    struct guard *guards = checked(graph, arena_grow(&contract->arena, contract->guards,
                                                     contract->guard_count, sizeof *guards));
    if (!guards || !graph_is_ok(graph))
        return;

    if (holds == &dim_zero) {
        graph->status = guard_fail(&guard, NULL, &graph->error);
        return;
    }
    contract->guards = guards;
    guards[contract->guard_count++] = guard;
    remember(graph, &graph->unique_guards, hash, (void *)holds);
}

struct graph_mark graph_mark(struct graph *graph)
{
    struct graph_mark mark = {
        .guard_count = graph->contract->guard_count,
        .fault_count = graph->fault_count,
        .limit_count = graph->limit_count,
        .limits = graph_alloc(graph, graph->limit_count, sizeof *mark.limits),
        .has_new_limits = graph->has_new_limits,
    };
    for (size_t i = 0; mark.limits && i < mark.limit_count; i++)
        mark.limits[i] = graph->limits[i];
    return mark;
}

void graph_rewind(struct graph *graph, const struct graph_mark *mark)
{
    struct contract *contract = graph->contract;
    graph->status = ST_OK;
    graph->fault_count = mark->fault_count;
    graph->has_new_limits = mark->has_new_limits;
    graph->limit_count = mark->limit_count;
    for (size_t i = 0; i < mark->limit_count; i++)
        graph->limits[i] = mark->limits[i];

    if (contract->guard_count == mark->guard_count)
        return;
    contract->guard_count = mark->guard_count;
    table_clear(&graph->unique_guards);
    for (size_t i = 0; i < contract->guard_count; i++)
        remember(graph, &graph->unique_guards, hash_pointer(contract->guards[i].holds),
                 (void *)contract->guards[i].holds);
}

/* Nodes */

static size_t inputs_bytes(const struct node *node)
{
    return (size_t)node->in_count * sizeof(struct value *);
}

static uint64_t hash_node(const struct node *node)
{
    uint64_t hash = hash_bytes(0, &node->op, sizeof node->op);
    hash = hash_bytes(hash, node->in, inputs_bytes(node));
    return hash_bytes(hash, &node->attrs, node->op->attrs_bytes);
}

static bool is_same_node(const void *entry, const void *key)
{
    const struct node *a = entry;
    const struct node *b = key;
    return a->op == b->op && a->in_count == b->in_count &&
           memcmp(a->in, b->in, inputs_bytes(a)) == 0 &&
           memcmp(&a->attrs, &b->attrs, a->op->attrs_bytes) == 0 &&
           a->optional_outputs == b->optional_outputs &&
           a->takes_request_attrs == b->takes_request_attrs &&
           a->out[0]->dtype == b->out[0]->dtype && dims_equal(&a->out[0]->shape, &b->out[0]->shape);
}

/* The draft's inputs, in a new list with room for `count`. */
static struct value **copy_inputs(struct graph *graph, const struct node *draft, int count)
{
    struct value **inputs = graph_alloc(graph, (size_t)count, sizeof *inputs);
    return inputs ? memcpy(inputs, draft->in, inputs_bytes(draft)) : NULL;
}

void draft_set_input(struct graph *graph, struct node *draft, int input, struct value *value)
{
    if (draft->in[input] == value)
        return;
    if (!draft->own_inputs && !(draft->own_inputs = copy_inputs(graph, draft, draft->in_count)))
        return;

    draft->in = draft->own_inputs;
    draft->own_inputs[input] = value;
}

/* A node like the draft, with lists of its own and no outputs yet. NULL if the graph has failed. */
static struct node *node_create(struct graph *graph, const struct node *draft)
{
    struct node *node = graph_alloc(graph, 1, sizeof *node);
    if (!node)
        return NULL;

    *node = *draft;
    node->name = graph->scope;
    node->in_count = MAX(draft->in_count, draft->op->most_inputs);
    node->out_count = MAX(draft->out_count, MAX(draft->op->most_outputs, 1));
    node->in = copy_inputs(graph, draft, node->in_count);
    node->out = graph_alloc(graph, (size_t)node->out_count, sizeof *node->out);
    node->uses = graph_alloc(graph, (size_t)node->in_count, sizeof *node->uses);
    node->own_inputs = NULL;
    return graph_is_ok(graph) ? node : NULL;
}

struct value *graph_add(struct graph *graph, const struct node *draft)
{
    struct node *node = node_create(graph, draft);
    if (!node)
        return &graph->dummy;

    node->op->infer(graph, node);
    if (!graph_is_ok(graph))
        return &graph->dummy;

    struct value *known = node->op->simplify ? node->op->simplify(graph, node) : NULL;
    if (!known && graph_is_ok(graph))
        known = fold(graph, node);
    if (known)
        return known;
    graph->fault_count += node->op->may_fault;

    uint64_t hash = hash_node(node);
    const struct node *twin = table_find(&graph->unique_nodes, hash, is_same_node, node);
    if (twin)
        return twin->out[0];

    struct node **nodes =
        checked(graph, arena_grow(&graph->arena, graph->nodes, graph->node_count, sizeof *nodes));
    if (!nodes)
        return &graph->dummy;
    graph->nodes = nodes;
    nodes[graph->node_count++] = node;
    remember(graph, &graph->unique_nodes, hash, node);
    return node->out[0];
}

static void forget_uses(struct value *value)
{
    if (value) {
        value->uses = 0;
        value->readers = NULL;
        value->note = NULL;
    }
}

static bool is_needed(const struct node *node)
{
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i] && node->out[i]->uses > 0)
            return true;
    return node->op->updates_state || node->op->starts_segment;
}

static void count_uses(struct graph *graph)
{
    for (size_t i = 0; i < graph->source_count; i++)
        forget_uses(graph->sources[i]);
    for (size_t i = 0; i < graph->node_count; i++)
        for (int j = 0; j < graph->nodes[i]->out_count; j++)
            forget_uses(graph->nodes[i]->out[j]);

    for (size_t i = 0; i < graph->contract->output_count; i++)
        graph->outputs[i]->uses++;

    for (size_t i = graph->node_count; i-- > 0;) {
        struct node *node = graph->nodes[i];
        if (!is_needed(node))
            continue;

        for (int j = 0; j < node->in_count; j++) {
            struct value *input = node->in[j];
            if (input) {
                node->uses[j] = (struct use){node, input->readers};
                input->readers = &node->uses[j];
                input->uses++;
            }
        }
    }
}

void graph_sweep(struct graph *graph)
{
    if (!graph_is_ok(graph))
        return;

    count_uses(graph);
    graph_sweep_sources(graph);
    table_clear(&graph->unique_nodes);

    size_t kept = 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        struct node *node = graph->nodes[i];
        if (is_needed(node)) {
            graph->nodes[kept++] = node;
            remember(graph, &graph->unique_nodes, hash_node(node), node);
        }
    }
    graph->node_count = kept;
}
