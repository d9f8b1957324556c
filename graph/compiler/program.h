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

    /* If the graph is proven to ignore what a mask's zeros pad its rows with; see rows.h. */
    const struct dim *padded_length; /* else NULL */
    size_t mask_index;

    struct plan plans[MAX_DEVICES];
    size_t plan_count;
};

/* Optimises and compiles the graph, and destroys it whether or not that works. */
MUST_CHECK enum status program_compile(struct graph *graph, const struct device_set *devices,
                                       struct program **out, struct error *err);

struct program *program_retain(struct program *program);
void program_release(struct program *program); /* accepts NULL */

/* Logs the steps of each plan, a line each, at LOG_LEVEL_DEBUG. */
void program_log_plans(const struct program *program, const char *model);

/* Checks the task's `inputs`, and fills in the rest of it but for its `attrs`. It allocates the
 * outputs unless the task has them already. On success the task must end with
 * task_fini(). */
MUST_CHECK enum status program_bind(struct program *program, struct task_limits limits,
                                    struct arena *arena, struct task *task, struct error *err);

/* The values of the program's dims for a piece of `item_count` of the task's items. */
void task_evaluate_piece(const struct task *task, int64_t item_count, int64_t *values);
