/* softmax.cuh: softmax that reads each element once. A position is a row.
 *
 * A row stays in registers between its sum and its division. One that is too long for a block is
 * cut into parts, whose blocks tell each other their summaries through the device's memory. Only
 * if a part is more than one chunk, in rows over 131,072, or if a block is late, are elements read
 * twice.
 *
 * No device promises that a row's blocks run together. So a block waits only so long for another's
 * summary, and then works it out and publishes it itself. The first to publish wins. That also
 * makes working in place safe: a block stores nothing before its summary is out, so whoever may
 * have read its results has lost. No fence is needed for this, since each result is computed from
 * the published word, and that word from all that its publisher read. */
#pragma once

#include "kernels/gpu/ops/softmax.h"
#include "kernels/gpu/programs/block.cuh"

using softmax_task = task_with<gpu_softmax_args>;

/* Each poll is a trip to the L2 cache, so this outlasts many blocks. */
constexpr int summary_polls = 256;

/* Of some elements x. The total is that of exp(x - largest). */
struct summary {
    float largest, total;

    static DEVICE summary of_nothing()
    {
        return {-INFINITY, 0};
    }

    DEVICE float decay_to(float larger) const
    {
        return fast_exp2((largest - origin_for(larger)) * log2_e);
    }
};

DEVICE summary merge(summary a, summary b)
{
    float largest = fmaxf(a.largest, b.largest);
    return {largest, a.total * a.decay_to(largest) + b.total * b.decay_to(largest)};
}

DEVICE summary merge_lanes(summary own, int lanes)
{
    float largest = fold_lanes(own.largest, lanes, by_largest{});
    return {largest, fold_lanes(own.total * own.decay_to(largest), lanes, by_sum{})};
}

/* A summary is published as one word. That is never 0, since a finite largest adds 1 to the total.
 */
using summary_slot = unsigned long long;

DEVICE void publish(summary_slot *slot, summary summary)
{
    atomicCAS(in_global_memory(slot), 0,
              (summary_slot)__float_as_uint(summary.largest) << 32 |
                  __float_as_uint(summary.total));
}

/* False if it is still not there. */
DEVICE bool poll(summary &summary, const volatile summary_slot *slot, int polls)
{
    summary_slot word = 0;
    NO_UNROLL while (word == 0 && polls-- > 0) word = *slot;
    summary = {__uint_as_float((uint32_t)(word >> 32)), __uint_as_float((uint32_t)word)};
    return word != 0;
}

struct tally {
    summary whole;
    int missing_part; /* -1 if there is none, and only then is the summary good */
};

/* Publishes one part's summary, and collects all. Lane p of the block's first wave looks after
 * part p. A barrier must come between two calls. */
DEVICE tally exchange(summary_slot *slots, int parts, int part, summary own, int polls)
{
    static_assert(SOFTMAX_MAX_PARTS <= SMALL_TEAM);
    __shared__ tally result;
    int lane = (int)threadIdx.x;
    if (lane < wave_width()) {
        if (lane == part)
            publish(&slots[part], own);

        summary found = summary::of_nothing();
        bool is_missing = lane < parts && !poll(found, &slots[lane], polls);
        tally all = {merge_lanes(found, SMALL_TEAM),
                     fold_lanes(is_missing ? lane : -1, SMALL_TEAM,
                                [](int a, int b) { return greater(a, b); })};
        if (lane == 0)
            result = all;
    }
    __syncthreads();
    return result;
}

/* In each element of a word. */
DEVICE uint32_t minus_infinity(dtype type)
{
    return type == DT_F32 ? 0xff800000 : type == DT_F16 ? 0xfc00fc00 : 0xff80ff80;
}

/* What one thread has of a row. Part p is the chunks p, p + parts, and so on. Loose ends, the
 * elements before the first vector and after the last, belong to chunk 0: one of each to a thread.
 */
template <class Format, bool has_loose_ends> struct softmax_row {
    using share = ::share<Format, Format::width == 1 ? HELD_ELEMENTS : HELD_VECTORS>;
    static constexpr int element_bytes = VECTOR_BYTES / Format::width; /* if it has vectors */

    gpu_view x, y; /* from the first unit on */
    ::team team;
    int parts, part, chunks;
    summary_slot *slots;
    int loose_before = 0, loose_after = 0;

    /* The chunk last taken, as exp(x - held_summary.largest). */
    summary held_summary;
    share held;
    floats<2> held_ends;

    DEVICE softmax_row(const block &block)
    {
        const gpu_task &task = block.task;
        block_part place = find_part(block);
        team = find_team(task, place.whole, task.columns);
        parts = task.parts;
        part = (int)place.part;
        chunks = (int)share::chunks_in(task, has_loose_ends ? Format::width : 1);
        slots = parts > 1 ? (summary_slot *)task.scratch + (block.number - part) : nullptr;

        gpu_view views[2];
        locate(views, task, team.position);
        y = views[SLOT_OUT];
        x = views[SLOT_IN0];
        y.dtype = x.dtype = Format::type_of(x);
        if (has_loose_ends && team.has_row)
            split_off_ends();
    }

    DEVICE void split_off_ends()
    {
        loose_before = (int)(-(uintptr_t)x.data % VECTOR_BYTES / element_bytes);
        x.data += loose_before * element_bytes;
        y.data += loose_before * element_bytes;

        auto rest = (uint64_t)(team.length - loose_before);
        loose_after = (int)(rest % Format::width);
        team.length = (int64_t)(rest / Format::width);
    }

    /* Calls `visit` with each held end that exists, and the element of the row that it is. */
    template <class Visitor> DEVICE void for_each_end(gpu_view row, int chunk, Visitor visit)
    {
        if (!has_loose_ends || chunk != 0)
            return;

        row.column_stride = row.element_bytes = element_bytes;
        if (team.member < loose_before)
            visit(held_ends[0], at(row, team.member - loose_before));
        if (team.member < loose_after)
            visit(held_ends[1], at(row, team.length * Format::width + team.member));
    }

    template <class Visitor> DEVICE void for_each_held(Visitor visit)
    {
        UNROLL for (int n = 0; n < share::size * Format::width; n++)
            visit(held.units[n / Format::width][n % Format::width]);
        if (has_loose_ends) {
            visit(held_ends[0]);
            visit(held_ends[1]);
        }
    }

    DEVICE void take(int chunk)
    {
        auto fetched = share::fetch(x, team, chunk, minus_infinity(x.dtype));
        held_ends = floats<2>::all(-INFINITY);
        for_each_end(x, chunk, [](float &end, const gpu_view &view) { end = load<float>(view); });
        UNROLL for (int i = 0; i < share::size; i++) held.units[i] =
            Format::unpack(fetched.units[i], x.dtype);

        summary own = summary::of_nothing();
        for_each_held([&](float each) { own.largest = fmaxf(own.largest, each); });
        float origin = origin_for(own.largest);
        for_each_held(
            [&](float &each) { own.total += each = fast_exp2((each - origin) * log2_e); });
        held_summary = own;
    }

    DEVICE summary merge_team(summary own) const
    {
        return fold_waves(own, team, [](summary a, int lanes) { return merge_lanes(a, lanes); });
    }

    DEVICE void put(int chunk, summary whole)
    {
        float factor = __fdividef(held_summary.decay_to(whole.largest), whole.total);
        for_each_held([&](float &each) { each *= factor; });
        share::put(y, team, chunk, [&](int i) { return held.units[i]; });
        for_each_end(y, chunk, [](float end, const gpu_view &view) { store(view, end); });
    }

    /* False, with nothing stored, if a part is several chunks or if another is late. */
    DEVICE bool run_in_one_pass()
    {
        if (chunks > parts)
            return false;

        take(part);
        tally tally = {merge_team(held_summary), -1};
        if (parts > 1)
            tally = exchange(slots, parts, part, tally.whole, summary_polls);
        if (tally.missing_part >= 0)
            return false;

        put(part, tally.whole);
        return true;
    }

    DEVICE void run_in_two_passes()
    {
        tally tally = {summary::of_nothing(), part};
        NO_UNROLL for (int polls = summary_polls; tally.missing_part >= 0; polls = 1)
        {
            summary own = summary::of_nothing();
            NO_UNROLL for (int chunk = tally.missing_part; chunk < chunks; chunk += parts)
            {
                take(chunk);
                own = merge(own, held_summary);
            }
            tally = exchange(slots, parts, tally.missing_part, merge_team(own), polls);
        }

        NO_UNROLL for (int chunk = part; chunk < chunks; chunk += parts)
        {
            take(chunk);
            put(chunk, tally.whole);
        }
    }
};

/* Inlined, its loops would take registers from the usual case. */
template <class Row> OUT_OF_LINE void softmax_in_two_passes(const gpu_task &task, int64_t number)
{
    Row(block{task, number}).run_in_two_passes();
}

template <class Format, bool has_loose_ends> DEVICE void softmax_as(const block &block)
{
    using row = softmax_row<Format, has_loose_ends>;
    if (!row(block).run_in_one_pass())
        softmax_in_two_passes<row>(block.task, block.number);
}

DEVICE void softmax(const block_of<softmax_task> &block)
{
    const softmax_task &task = block.task;
    if (task.has_loose_ends)
        with_vector_format(task, [&](auto format) { softmax_as<decltype(format), true>(block); });
    else
        with_format(task, [&](auto format) { softmax_as<decltype(format), false>(block); });
}

/* Runs before softmax, if rows have several parts. A position is a summary's slot. */
DEVICE void clear_summaries(const block &block)
{
    for_each_element(block.number, block.task.positions,
                     [&](int64_t position) { ((summary_slot *)block.task.scratch)[position] = 0; });
}

DEFINE_PROGRAM(softmax_program, softmax_task, softmax, 3)
DEFINE_PROGRAM(clear_summaries_program, gpu_task, clear_summaries)
