/* task.h: one request, checked and bound to the program that will compute it. */
#pragma once

#include "base/tensor.h"
#include "kernels/ops.h"

struct arena;
struct program;
struct string_store;

struct task_limits {
    size_t output_bytes;    /* for one request */
    size_t workspace_bytes; /* for one batch */
    int64_t item_cost;      /* with its late sizes; 0: no limit */
    int64_t loop_trips;     /* for one request, in all its loops; 0: no limit */
};

/* All that it points to is in the request's arena, except the program, which it retains. */
struct task {
    struct program *program; /* tasks share a batch only if this is the same */
    struct tensor *inputs;   /* dense host tensors, in the program's order */
    struct tensor *outputs;  /* likewise: allocated when bound, and written by the run */
    int64_t *symbols;        /* this request's values for the program's named dimensions */
    union op_attrs attrs;    /* for a node that takes its attributes from the request */
    struct task_limits limits;
    struct string_store *strings; /* NULL unless the program makes strings */

    /* Optional, set before it is bound: where the run may allocate the outputs whose sizes are
     * late. Nothing else may use it meanwhile. */
    struct arena *arena;

    /* An item is a slice of the leading axis if the slices are independent, else the request. */
    int64_t item_count; /* at least 1 */
    int64_t item_flops;
    int64_t item_cost; /* on the slowest of its plans; see cost.h */
    int64_t item_workspace_bytes;
};

/* How the tasks of one round are to be scheduled. A zeroed one asks for nothing special. */
struct round_traits {
    bool is_ordered; /* a task may share a batch with those before it, but may not overtake them */
    bool keeps_pace; /* it is a step of a running stream */

    /* Its one task computes nothing, and only waits its turn. So a job need not hold what it
     * computes with until it is about to, and this round does not count as its start. */
    bool is_ticket;

    double later_cost; /* of the rounds that are known to follow */
};

/* Releases the program, and leaves its strings to the arena. Safe on a zeroed task, and twice. */
void task_fini(struct task *task);
