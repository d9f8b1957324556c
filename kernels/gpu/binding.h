/* binding.h: the steps from which describe.h's functions build a task. */
#pragma once

#include "kernels/gpu/task.h"

#define ALL_SLOTS (~0U)

struct shape leading_axes(const struct shape *shape, int dropped);

/* The stride in bytes of an axis counted from the end, where 1 is the last; 0 if it broadcasts. */
int64_t stride_from_end(const struct tensor *tensor, int from_end);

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
