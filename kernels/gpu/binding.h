/* binding.h: the steps from which a kernel builds a task. This is arithmetic on shapes and
 * strides, and touches no device. */
#pragma once

#include "kernels/gpu/task.h"

#define ALL_SLOTS (~0U)

struct shape leading_axes(const struct shape *shape, int dropped);

/* The stride in bytes of an axis counted from the end, where 1 is the last; 0 if it broadcasts. */
int64_t stride_from_end(const struct tensor *tensor, int from_end);

/* The program's own arguments, which follow the task. */
static inline void *task_arguments(struct gpu_task *task)
{
    return task + 1;
}

void task_begin(struct gpu_task *task, const struct call *call, struct shape outer);

/* The tensor's last `inner_axes`, 0 to 2, are what it has at each position. Its others broadcast
 * to the task's outer shape. */
void task_bind(struct gpu_task *task, enum gpu_slot slot, const struct tensor *tensor,
               int inner_axes);
void task_bind_call(struct gpu_task *task, const struct call *call, int inner_axes);

/* Of an outer axis, with the reciprocal by which the device divides. */
void task_set_size(struct gpu_task *task, int axis, int64_t size);

/* Each outer axis costs the device a division, so those that every operand walks as one are joined.
 * Positions keep their numbers. Every task needs it, since it sets the sizes. */
void task_join_axes(struct gpu_task *task);

/* How many of the output's elements make a vector. */
int vector_width(const struct gpu_task *task);

/* Whether every row starts on a vector, along the first `rank` outer axes. */
bool is_aligned(const struct gpu_operand *operand, int rank);

/* Whether the operand's rows are dense and aligned, or it is absent. */
bool has_rows_of_vectors(const struct gpu_task *task, enum gpu_slot slot);

/* Turns `columns` from elements into units: vectors, if the slots whose bits are set allow it. */
void task_count_units(struct gpu_task *task, unsigned slots);

/* Of the smallest team that covers the units, within the limit. */
int team_shift_for(int64_t units, int per_thread, int largest_team);

/* Each begins a task and binds the call. A position is an element of y, or a row along the axis. */
void task_begin_elements(struct gpu_task *task, const struct call *call);
void task_begin_rows(struct gpu_task *task, const struct call *call, int axis);

/* Whether positions can be vectors along the last axis. The slots whose bits are set must be dense
 * along it. The others may instead repeat one element. The second function makes them so. */
bool has_positions_in_vectors(const struct gpu_task *task, unsigned dense_slots);
void task_group_into_vectors(struct gpu_task *task);

void pick_axis(struct gpu_picks *picks, const struct tensor *tensor, int axis);

/* Whether a vector of the output comes from whole vectors of input 0, wherever it is picked. */
bool picks_vectors(const struct gpu_task *task, const struct gpu_picks *picks);

/* These set `block_count`: for a thread to each position, and for a team to each row. */
void share_among_threads(struct gpu_task *task);
void share_among_teams(struct gpu_task *task, int units_per_thread);
