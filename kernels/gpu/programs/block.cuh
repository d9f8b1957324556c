/* block.cuh: how threads find their work, and how they combine their results. */
#pragma once

#include "kernels/gpu/programs/functions.cuh"

struct block {
    const gpu_task &task;
    int64_t number; /* within the task */
};

DEVICE block find_block(const gpu_work &work)
{
    if (!work.live && work.count == 1)
        return {work.only, blockIdx.x};
    const gpu_task *list = work.live ? work.live->list : work.list;

    /* The last task that starts at or before this block. */
    int64_t low = 0;
    for (int64_t high = work.live ? work.live->count : work.count; high - low > 1;) {
        int64_t middle = (low + high) / 2;
        if (list[middle].first_block <= blockIdx.x)
            low = middle;
        else
            high = middle;
    }
    return {list[low], blockIdx.x - list[low].first_block};
}

DEVICE int64_t divide_up(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

/* The task's first operands, at one position. */
template <int count>
DEVICE void locate(gpu_view (&views)[count], const gpu_task &task, int64_t position)
{
    UNROLL for (int i = 0; i < count; i++) views[i] = task.operands[i].first;

    for (int axis = task.outer.rank - 1; axis >= 0; axis--) {
        int64_t rest = axis == 0 ? 0 : position / task.outer.dims[axis];
        int64_t index = position - rest * task.outer.dims[axis];
        position = rest;

        UNROLL for (int i = 0; i < count; i++) views[i].data +=
            index * task.operands[i].strides[axis];
    }
}

/* Calls `visit` with this thread's share of [0, count), where a block has BLOCK_ELEMENTS. */
template <class Visitor>
DEVICE void for_each_element(int64_t block_number, int64_t count, Visitor visit)
{
    int64_t begin = block_number * BLOCK_ELEMENTS;
    int64_t end = begin + BLOCK_ELEMENTS < count ? begin + BLOCK_ELEMENTS : count;
    for (int64_t i = begin + threadIdx.x; i < end; i += BLOCK_THREADS)
        visit(i);
}

/* The threads that share one row. A team with no row leaves. */
struct team {
    int64_t position;
    int size, member;
};

DEVICE team find_team(const block &block)
{
    int size = block.task.team_size;
    int thread = (int)threadIdx.x;
    return {block.number * (BLOCK_THREADS / size) + thread / size, size, thread % size};
}

/* Folds the values of each aligned group of `lanes`. All of a group must call it. */
template <class T> DEVICE T fold_lanes(function function, T value, int lanes)
{
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value = apply(function, value, gpu_shuffle_xor(value, distance));
    return value;
}

template <class T> DEVICE T fold_team(function function, T value, const team &team)
{
    if (team.size == SMALL_TEAM)
        return fold_lanes(function, value, SMALL_TEAM);
    value = fold_lanes(function, value, warpSize);

    __shared__ T of_wave[BLOCK_THREADS / SMALL_TEAM];
    __syncthreads(); /* the last fold's results have been read */
    if (team.member % warpSize == 0)
        of_wave[team.member / warpSize] = value;
    __syncthreads();

    value = of_wave[0];
    for (int wave = 1; wave < BLOCK_THREADS / warpSize; wave++)
        value = apply(function, value, of_wave[wave]);
    return value;
}

/* The whole block copies the part of a [rows,columns] matrix that starts at (top, left), with zeros
 * beyond its edges. A tile has one spare column, so that a column's elements are in different banks
 * of shared memory. Neighbouring threads follow whichever axis is dense. */
template <int height, int padded_width>
DEVICE void load_tile(float (&tile)[height][padded_width], const gpu_view &matrix, int64_t rows,
                      int64_t columns, int64_t top, int64_t left)
{
    constexpr int width = padded_width - 1;
    bool is_by_columns = matrix.row_stride == matrix.element_bytes;

    for (int n = (int)threadIdx.x; n < height * width; n += BLOCK_THREADS) {
        int i = is_by_columns ? n % height : n / width;
        int j = is_by_columns ? n / height : n % width;
        bool is_inside = top + i < rows && left + j < columns;
        tile[i][j] = is_inside ? load<float>(at(matrix, top + i, left + j)) : 0;
    }
}
