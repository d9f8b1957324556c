/* graph.h: the intermediate form that every model takes: values, and the nodes that compute them.
 *
 * Nodes never change. Adding one infers its shapes, then simplifies it, folds it if its result is
 * known, or finds an equal node that is there already. Nodes therefore stand in an order in which
 * they can run, and no graph has a cycle.
 *
 * Errors are sticky. After the first, every function that makes a value returns a harmless dummy,
 * so a builder writes straight-line code and asks graph_status() at the end.
 *
 * One thread uses a graph. */
#pragma once

#include "graph/ir/blob.h"
#include "graph/ir/contract.h"
#include "kernels/kernel.h"

/* The most elements of a tensor that is followed symbolically because it could be a shape. */
#define MAX_CONTENTS 32

enum value_kind {
    VALUE_COMPUTED,
    VALUE_INPUT,
    VALUE_CONSTANT,
    VALUE_SIZES, /* a few integers that follow from the inputs' shapes */
};

struct use {
    struct node *node;
    struct use *next;
};

struct value {
    enum value_kind kind;
    enum dtype dtype;
    struct dims shape;
    const char *name; /* for messages; may be NULL */

    struct node *producer; /* if computed */
    size_t input_index;    /* if an input, or state */
    bool is_state;         /* see graph_state() */
    struct blob *blob;     /* if a constant, which is `view` of these bytes */
    const struct view *view;
    enum dtype stored_dtype;     /* of the blob: `dtype`, or for an FP32 value also FP16 or BF16 */
    const struct dim **contents; /* its elements, if they are few and can be told before it runs */
    struct value *resolved;      /* or else a value with them as late sizes; see late.h */

    /* As of the last graph_sweep(). Being an output counts as a use, but has no reader. */
    int uses;
    struct use *readers;

    void *note; /* for the pass that is running; cleared by graph_sweep() */
};

union node_attrs {
    union op_attrs kernel;
    int permutation[MAX_RANK];
    struct {
        int64_t axis, step;
    } slice;
    struct late *late; /* if the op starts a segment */
};

/* A node that is not in a graph yet is a draft. Write one as {.op = &op_x, NODE_INPUTS(a, b)}, or
 * copy a node and change it with draft_set_input(). A draft may leave out its last inputs if they
 * are optional. */
struct node {
    const struct op *op;
    struct value *const *in; /* NULL where an optional one is absent */
    int in_count;
    union node_attrs attrs;
    struct dims shape;         /* of the result, for ops that are told it */
    enum dtype dtype;          /* likewise */
    unsigned optional_outputs; /* bit i: output i is wanted */
    bool takes_request_attrs;  /* each request brings its own `attrs.kernel` */

    int out_count; /* a draft sets it only if the op cannot tell */

    /* Filled in by graph_add(). */
    const char *name;
    struct value **out; /* NULL where an optional one is not wanted */
    struct use *uses;   /* one for each input */

    struct value **own_inputs; /* of a draft: `in`, once draft_set_input() has copied it */
};

#define NODE_INPUTS(...)                   \
    .in = (struct value *[]){__VA_ARGS__}, \
    .in_count = (int)(sizeof((struct value *[]){__VA_ARGS__}) / sizeof(struct value *))

/* A bound on a symbol that shape inference came across. */
struct size_limit {
    const char *symbol;
    int64_t high;
};

struct graph {
    struct arena arena;
    struct contract *contract; /* the program that is compiled from the graph takes it */
    struct dim_table *dims;    /* the outermost contract's */
    enum precision precision;  /* what the passes bring it to */
    bool has_state;            /* which is in host memory, so all of its steps run on the host */
    const char *scope;         /* names the nodes that are added, and their errors */

    struct node **nodes;
    size_t node_count;
    size_t fault_count;     /* how often a node that may fault has been asked for */
    struct value **sources; /* the values that are not computed */
    size_t source_count;
    struct value **outputs; /* as many as the contract has */

    struct table unique_nodes, unique_sources, unique_guards;
    struct size_limit *limits;
    size_t limit_count;
    bool has_new_limits;
    int64_t weight_elements, folded_elements, folded_flops; /* so far, to bound the folding */
    int64_t packed_elements;                                /* by its subgraphs' plans */

    /* See subgraph.h. The outermost graph keeps the counts above for them all. */
    struct graph *outer, *subgraphs, *next_sibling;
    int first_segment, carried_count;
    const struct dim *trip;
    struct argument **arguments; /* for each input */
    struct table captures;

    enum status status;
    struct error error;
    struct value dummy;
};

/* NULL if memory runs out.
 *
 * A graph may learn limits too late to use them: slicing 512 positions to the length of a sequence
 * gives min(length, 512), and only a later sum shows that the length is at most 512. If it ends
 * with `has_new_limits`, building it again with it as `earlier` gives simpler shapes. */
struct graph *graph_create(const struct graph *earlier);
void graph_destroy(struct graph *graph);

static inline struct graph *graph_outermost(struct graph *graph)
{
    while (graph->outer)
        graph = graph->outer;
    return graph;
}

/* Records a failure, prefixed with the scope, unless there is one already. Returns the dummy. */
struct value *graph_fail(struct graph *graph, enum status status, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool graph_is_ok(struct graph *graph);
MUST_CHECK enum status graph_status(struct graph *graph, struct error *err);

/* Zeroed memory that lasts as long as the graph. On failure: NULL, and the graph has failed. */
void *graph_alloc(struct graph *graph, size_t count, size_t element_bytes);

/* Formatted text that lasts as long as the graph, for names and scopes. Never NULL. */
const char *graph_text(struct graph *graph, const char *format, ...) PRINTF_LIKE(2, 3);

/* A named dimension of the inputs. Equal names are equal sizes. */
const struct dim *graph_symbol(struct graph *graph, const char *name);

struct value *graph_input(struct graph *graph, const char *name, enum dtype dtype,
                          const struct dims *shape);

/* Lets a request leave the input out, which then holds zeros. Returns 1 or 0: whether it came. */
const struct dim *graph_make_optional(struct graph *graph, struct value *input);

/* An input that outlives its batch, and that all tasks may share, such as a key/value cache. Only
 * an op that `updates_state` stores to it. That op's result is the state from then on, and the
 * verifier refuses a step that still reads the earlier value. */
struct value *graph_state(struct graph *graph, const char *name, enum dtype dtype,
                          const struct dims *shape);

void graph_output(struct graph *graph, const char *name, struct value *value);

/* Adds a node like the draft, and returns its first output. build.h has a function for each op. */
struct value *graph_add(struct graph *graph, const struct node *draft);

/* Replaces one input of a draft, and leaves alone the node that it is a copy of. */
void draft_set_input(struct graph *graph, struct node *draft, int input, struct value *value);

/* Makes `holds` a condition for every request, or fails now if it can never hold. The message
 * shows the shapes of `a` and `b`, which may be NULL. The rule is a string literal. */
void graph_require(struct graph *graph, const struct dim *holds, const struct value *a,
                   const struct value *b, const char *rule);

/* Notes that no request can run with the symbol of that name above `high`. */
void graph_limit(struct graph *graph, const char *symbol, int64_t high);

/* For trying a part of a graph that may not be used. Rewinding forgets the failure, the guards and
 * the limits since the mark. The values made meanwhile may be used only if there were none. */
struct graph_mark {
    size_t guard_count, fault_count, limit_count;
    struct size_limit *limits;
    bool has_new_limits;
};
struct graph_mark graph_mark(struct graph *graph);
void graph_rewind(struct graph *graph, const struct graph_mark *mark);

/* Drops what no output needs, and counts the uses of the rest. */
void graph_sweep(struct graph *graph);

/* The node that computes the value, if it is one of `op`; else NULL. */
static inline const struct node *value_producer(const struct value *value, const struct op *op)
{
    return value->producer && value->producer->op == op ? value->producer : NULL;
}
