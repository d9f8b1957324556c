/* softmax.cuh: softmax that reads each element once. A position is a row.
 *
 * A row stays in registers between its sum and its division. One that is too long for a block is
 * cut into parts, whose blocks tell each other their summaries through the device's memory. Only
 * if a part is more than one chunk, in rows over 131,072, are elements read twice.
 *
 * No device promises that a row's blocks run together. So a block waits only so long for another's
 * summary, and then works it out and publishes it itself. The first to publish wins. That also
 * makes working in place safe: a block stores nothing before its summary is out, so whoever may
 * have read its results has lost. */
#pragma once

#include "kernels/gpu/programs/block.cuh"

/* Each poll is a trip to the L2 cache, so this outlasts many blocks. */
constexpr int summary_polls = 256;

/* Of some elements x. The total is that of exp(x - largest). */
struct summary {
    float largest = -INFINITY, total = 0;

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

DEVICE summary merge_team(summary own, const team &team)
{
    float largest = fold_team(own.largest, team, by_largest{});
    return {largest, fold_team(own.total * own.decay_to(largest), team, by_sum{})};
}

/* A summary is published as one word. That is never 0, since a finite largest adds 1 to the total.
 */
using summary_slot = unsigned long long;

DEVICE void publish(summary_slot *slot, summary summary)
{
    __threadfence();
    atomicCAS(slot, 0,
              (summary_slot)__float_as_uint(summary.largest) << 32 |
                  __float_as_uint(summary.total));
    __threadfence();
}

/* False if it is still not there. */
DEVICE bool poll(summary &summary, const volatile summary_slot *slot, int polls)
{
    summary_slot word = 0;
    NO_UNROLL while (word == 0 && polls-- > 0) word = *slot;
    summary = {__uint_as_float((uint32_t)(word >> 32)), __uint_as_float((uint32_t)word)};
    return word != 0;
}

/* What one thread has of a row. Part p is the chunks p, p + parts, and so on. */
template <class Format> struct softmax_row {
    using share = ::share<Format, Format::width == 1 ? HELD_ELEMENTS : HELD_VECTORS>;

    gpu_view x, y;
    ::team team;
    int parts, chunks;

    /* The chunk last taken, as exp(x - held_summary.largest). */
    int held_chunk;
    summary held_summary;
    share held;

    DEVICE void take(int chunk)
    {
        auto fetched = share::fetch(x, team, chunk);
        held = {};

        summary own;
        share::for_each(team, chunk, [&](int i, int) {
            held.units[i] = Format::unpack(fetched.units[i], x.dtype);
            UNROLL for (float each : held.units[i].at) own.largest = fmaxf(own.largest, each);
        });

        float origin = origin_for(own.largest);
        share::for_each(team, chunk, [&](int i, int) {
            UNROLL for (float &each : held.units[i].at) own.total += each =
                fast_exp2((each - origin) * log2_e);
        });
        held_chunk = chunk;
        held_summary = own;
    }

    DEVICE summary summarize(int part)
    {
        summary own;
        NO_UNROLL for (int chunk = part; chunk < chunks; chunk += parts)
        {
            take(chunk);
            own = merge(own, held_summary);
        }
        return merge_team(own, team);
    }

    /* Member p of the team looks after the slot of part p. */
    DEVICE summary summarize_all(int part, summary_slot *slots)
    {
        for (int polls = summary_polls;; polls = 1) {
            summary found = summarize(part);
            if (parts == 1)
                return found;
            if (team.member == part)
                publish(&slots[part], found);

            found = {};
            bool is_missing = team.member < parts && !poll(found, &slots[team.member], polls);
            part = (int)fold_team(is_missing ? (float)team.member : -1, team, by_largest{});
            if (part < 0)
                return merge_team(found, team);
        }
    }

    DEVICE void store(int part, summary whole)
    {
        NO_UNROLL for (int chunk = part; chunk < chunks; chunk += parts)
        {
            if (chunk != held_chunk)
                take(chunk);

            float factor = held_summary.decay_to(whole.largest) / whole.total;
            share::put(y, team, chunk, [&](int i) {
                UNROLL for (float &each : held.units[i].at) each *= factor;
                return held.units[i];
            });
        }
    }
};

template <class Format> DEVICE void softmax_as(const block &block)
{
    const gpu_task &task = block.task;
    softmax_row<Format> row;
    row.parts = task.parts;
    row.team = find_team(task, (uint32_t)block.number / (uint32_t)row.parts, task.columns);
    row.chunks = (int)decltype(row.held)::chunks_in(task);

    gpu_view views[2];
    locate(views, task, row.team.position);
    row.y = views[SLOT_OUT];
    row.x = views[SLOT_IN0];

    int part = (int)((uint32_t)block.number % (uint32_t)row.parts);
    auto *slots = row.parts > 1 ? (summary_slot *)task.summaries + (block.number - part) : nullptr;
    row.store(part, row.summarize_all(part, slots));
}

DEVICE void softmax(const block &block)
{
    with_format(block.task, [&](auto format) { softmax_as<decltype(format)>(block); });
}

/* Runs before softmax, if rows have several parts. A position is a summary's slot. */
DEVICE void clear_summaries(const block &block)
{
    for_each_element(block.number, block.task.positions,
                     [&](int64_t position) { block.task.summaries[position] = 0; });
}
