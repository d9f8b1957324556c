/* rows.h: drops the padding that a client sends, by making each row a task of its own length.
 *
 * A row is cut only where passes/padding.c has proven that this changes no output that is wanted,
 * and only if its mask is ones and then zeros. Any other row is computed whole. */
#pragma once

#include "graph/compiler/program.h"

/* Whether the program's rows may be cut when these of its outputs are wanted. */
bool rows_may_be_cut(const struct program *program, const bool *is_wanted);

/* About how long cutting takes. The inputs need not have been checked. */
double rows_cutting_ns(const struct program *program, const struct tensor *inputs);

/* If the one bound task has padding, replaces it by several that write to the same outputs. Those
 * with a value for each position are left without meaning. On failure the task stays. */
MUST_CHECK enum status rows_cut(struct task_limits limits, struct arena *arena, struct task **tasks,
                                size_t *count, struct error *err);
