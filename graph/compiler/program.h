/* program.h: a compiled graph: its contract, and a plan for each device that it is placed on.
 *
 * A program is constant. Any thread may use, retain and release it. */
#pragma once

#include <stdatomic.h>

#include "graph/compiler/plan.h"
#include "graph/runtime/task.h"
#include "kernels/devices.h"

struct program {
    atomic_size_t references;
    struct contract *contract;

    const struct dim *item_symbol; /* NULL if a request is one item */
    const struct dim *flops;       /* of a request */
    int64_t token_flops;           /* of one row's way through all the weights */
    bool makes_strings;

    /* If the graph is proven to ignore what a mask's zeros pad its rows with; see rows.h. */
    const struct dim *padded_length; /* else NULL */
    size_t mask_index;

    struct plan plans[MAX_DEVICES];
    size_t plan_count;

    /* The programs of its subgraphs, at any depth, which it owns. They are never bound. */
    struct program **subgraphs;
    size_t subgraph_count;
    bool is_subgraph;
    bool has_loop; /* so nothing tells how long a request takes */
};

/* Optimises and compiles the graph, and destroys it whether or not that works. */
MUST_CHECK enum status program_compile(struct graph *graph, const struct device_set *devices,
                                       struct program **out, struct error *err);

struct program *program_retain(struct program *program);
void program_release(struct program *program); /* accepts NULL */

/* NULL if it is not placed there, or the device was lost before it was compiled. */
const struct plan *program_plan(const struct program *program, const struct device *device);

/* Logs the steps of each plan, a line each, at LOG_LEVEL_DEBUG. */
void program_log_plans(const struct program *program, const char *model);

/* Checks the task's `inputs`, and fills in the rest of it but for its `attrs`. It allocates the
 * outputs unless the task has them already. On success the task must end with
 * task_fini().
 *
 * An output with a late size stays absent, and the run allocates it in the task's `arena`. */
MUST_CHECK enum status program_bind(struct program *program, struct task_limits limits,
                                    struct arena *arena, struct task *task, struct error *err);

/* The values of the program's dims for a piece of `item_count` of the task's items. */
void task_evaluate_piece(const struct task *task, int64_t item_count, int64_t *values);

/* For the runner too, which does these for late sizes. */

MUST_CHECK enum status workspace_check(int64_t size_bytes, size_t limit_bytes, struct error *err);

/* Checks the outputs whose shapes are known in that segment. */
MUST_CHECK enum status outputs_check(const struct contract *contract, const int64_t *values,
                                     int segment, size_t limit_bytes, struct error *err);

MUST_CHECK enum status terminal_allocate(const struct terminal *terminal, const int64_t *values,
                                         struct arena *arena, struct tensor *out,
                                         struct error *err);
