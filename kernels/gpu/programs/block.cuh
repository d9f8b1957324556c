/* block.cuh: how threads find their work, and how they combine their results. */
#pragma once

#include "kernels/gpu/programs/vectors.cuh"

/* A task and its program's arguments, laid out as the host writes them. */
template <class Args> struct task_with : gpu_task, Args {
    static_assert(alignof(Args) <= alignof(gpu_task));
};

template <class Task> struct block_of {
    const Task &task;
    int64_t number; /* within the task */

    template <class Base> DEVICE operator block_of<Base>() const
    {
        return {task, number};
    }
};

using block = block_of<gpu_task>;

template <class Task> DEVICE block_of<Task> find_block(const gpu_work &work)
{
    if (!work.live && work.count == 1)
        return {*(const Task *)work.only, blockIdx.x};
    auto list = (const Task *)(work.live ? work.live->list : work.list);
    auto first_block = [&](uint32_t i) { return (uint32_t)list[i].first_block; };

    /* The last task that starts at or before this block. */
    uint32_t low = 0;
    for (auto high = (uint32_t)(work.live ? work.live->count : work.count); high - low > 1;) {
        uint32_t middle = (low + high) / 2;
        if (first_block(middle) <= blockIdx.x)
            low = middle;
        else
            high = middle;
    }
    return {list[low], blockIdx.x - first_block(low)};
}

/* The compiler leaves a multiprocessor the registers for so many `blocks` at once. The numbers come
 * from ptxas, not from a GPU: they are the most at which a program spills little or nothing. */
template <class Task, void program(const block_of<Task> &), int blocks = 1>
__global__ void __launch_bounds__(BLOCK_THREADS, blocks)
    run(const GPU_GRID_CONSTANT gpu_work argument)
{
    static_assert(sizeof(Task) <= MAX_TASK_BYTES);
#ifdef __HIP_DEVICE_COMPILE__
    /* Given the argument's own address, clang would copy all of it for each thread. */
    const gpu_work &work = *(const gpu_work *)__builtin_amdgcn_kernarg_segment_ptr();
    (void)argument;
#else
    const gpu_work &work = argument;
#endif
    if (!work.live || blockIdx.x < work.live->blocks)
        program(find_block<Task>(work));
}

/* After the name come run()'s template arguments. */
#define DEFINE_PROGRAM(name, Task, ...)                   \
    DECLARE_PROGRAM(name)                                 \
    {                                                     \
        void (*entry)(gpu_work) = run<Task, __VA_ARGS__>; \
        return {(const void *)entry, sizeof(Task)};       \
    }

/* Where each whole of a task has `parts` blocks. */
struct block_part {
    uint32_t whole, part;
};

DEVICE block_part find_part(const block &block)
{
    uint32_t number = (uint32_t)block.number, parts = (uint32_t)block.task.parts;
    if (parts == 1)
        return {number, 0};
    return {number / parts, number % parts};
}

DEVICE int64_t divide_up(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

/* The number, brought into [0, limit]. */
DEVICE int clamp_to(int64_t number, int limit)
{
    return number < 0 ? 0 : number < limit ? (int)number : limit;
}

DEVICE int lesser(int a, int b)
{
    return a < b ? a : b;
}

DEVICE int greater(int a, int b)
{
    return a > b ? a : b;
}

/* A device has no instruction that divides, and 64 bits take a subroutine. */
DEVICE int64_t divide_by_size(int64_t position, const gpu_task &task, int axis)
{
    int log = 64 - __clzll(task.outer.dims[axis] - 1);
    return (int64_t)(__umul64hi(2 * (uint64_t)position, task.reciprocals[axis]) >> log);
}

/* Some of the task's operands in a row, at one position. That is cheaper to find in 32 bits. */
template <int count, class Position>
DEVICE void locate(gpu_view (&views)[count], const gpu_task &task, Position position,
                   gpu_slot first = SLOT_OUT)
{
    const gpu_operand *operands = &task.operands[first];
    UNROLL for (int i = 0; i < count; i++) views[i] = operands[i].first;
    auto move = [&](int axis, Position index) {
        UNROLL for (int i = 0; i < count; i++) views[i].data += index * operands[i].strides[axis];
    };

    NO_UNROLL for (int axis = task.outer.rank - 1; axis > 0; axis--)
    {
        auto rest = (Position)divide_by_size(position, task, axis);
        move(axis, position - rest * (Position)task.outer.dims[axis]);
        position = rest;
    }
    move(0, position);
    UNROLL for (int i = 0; i < count; i++) views[i].data = settled(views[i].data);
}

template <class Position>
DEVICE gpu_view operand_at(const gpu_task &task, gpu_slot slot, Position position)
{
    gpu_view view[1];
    locate(view, task, position, slot);
    return view[0];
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

/* The neighbouring threads that share one row. One past the last row still takes part in folds: it
 * has the last row's position, and a length of 0. */
struct team {
    int64_t position, length; /* in units */
    int size, member;
    bool has_row;
};

DEVICE team find_team(const gpu_task &task, int64_t block_number, int64_t length)
{
    int size = 1 << task.team_shift;
    int thread = (int)threadIdx.x;
    int64_t position = (block_number * BLOCK_THREADS + thread) >> task.team_shift;
    bool has_row = position < task.positions;
    return {has_row ? position : task.positions - 1, has_row ? length : 0, size,
            thread & (size - 1), has_row};
}

struct by_sum {
    template <class T> DEVICE T operator()(T a, T b) const
    {
        return a + b;
    }
};

/* It passes over NaN. */
struct by_largest {
    DEVICE float operator()(float a, float b) const
    {
        return fmaxf(a, b);
    }
};

/* Folds the values of each aligned group of `lanes`. The whole wave must call it. */
template <class T, class Combiner> DEVICE T fold_lanes(T value, int lanes, Combiner combine)
{
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value = combine(value, gpu_shuffle_xor(value, distance));
    return value;
}

/* Folds a team's values by a function that folds those of so many lanes. The whole block must call
 * it. */
template <class T, class Folder> DEVICE T fold_waves(T value, const team &team, Folder fold)
{
    if (team.size <= wave_width())
        return fold(value, team.size);
    value = fold(value, wave_width());

    __shared__ T of_wave[BLOCK_THREADS / SMALL_TEAM];
    unsigned width = (unsigned)wave_width(), wave = threadIdx.x / width;
    __syncthreads(); /* the last fold's results have been read */
    if (threadIdx.x % width == 0)
        of_wave[wave] = value;
    __syncthreads();

    unsigned waves = (unsigned)team.size / width;
    return fold(of_wave[(wave & ~(waves - 1)) + (threadIdx.x & (waves - 1))], (int)waves);
}

template <class T, class Combiner> DEVICE T fold_team(T value, const team &team, Combiner combine)
{
    return fold_waves(value, team,
                      [&](T own, int lanes) { return fold_lanes(own, lanes, combine); });
}

/* A thread's share of a chunk of its team's row, which it keeps in registers. Its units are a team
 * apart, so that neighbouring threads touch neighbouring bytes. */
template <class Format, int count> struct share {
    static constexpr int size = count;
    typename Format::values units[count];

    static DEVICE int64_t chunks_in(const gpu_task &task, int columns_per_unit = 1)
    {
        return ((task.columns - 1) / (count * columns_per_unit) >> task.team_shift) + 1;
    }

    /* The place in the row of the thread's first unit. */
    static DEVICE int64_t start_of(const team &team, int64_t chunk)
    {
        return chunk * (count * team.size) + team.member;
    }

    /* Calls `visit` with the number of each unit that exists, and how far it is from the first. */
    template <class Visitor>
    static DEVICE void for_each(const team &team, int64_t chunk, Visitor visit)
    {
        int left = clamp_to(team.length - start_of(team, chunk), count * BLOCK_THREADS);
        UNROLL for (int i = 0; i < count; i++)
        {
            if (i * team.size < left)
                visit(i, i * team.size);
        }
    }

    struct fetched {
        typename Format::bits units[count];
    };

    /* Where the row has ended or is absent, each word is the filler. */
    static DEVICE fetched fetch(const gpu_view &row, const team &team, int64_t chunk,
                                uint32_t filler = 0)
    {
        fetched result;
        UNROLL for (auto &unit : result.units) unit = Format::bits_from(filler);
        if (!is_present(row))
            return result;

        gpu_view own = Format::skip(row, start_of(team, chunk));
        for_each(team, chunk, [&](int i, int at) { result.units[i] = Format::fetch(own, at); });
        return result;
    }

    /* Stores what `finish` makes of each unit's number. */
    template <class Finisher>
    static DEVICE void put(const gpu_view &row, const team &team, int64_t chunk, Finisher finish)
    {
        gpu_view own = Format::skip(row, start_of(team, chunk));
        for_each(team, chunk, [&](int i, int at) { Format::put(own, at, finish(i)); });
    }
};
