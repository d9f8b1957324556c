/* work.h: the memory and the time that compiling one grammar takes. Both are bounded, since a few
 * bytes of a schema can describe an automaton of any size. */
#pragma once

#include "base/arena.h"
#include "base/macros.h"

#define MAX_COMPILE_BYTES (32 * MIB)

/* A step is about ten nanoseconds' work. */
#define MAX_COMPILE_STEPS ((size_t)30000000)

struct grammar_work {
    struct arena arena;   /* becomes the grammar's */
    struct arena scratch; /* emptied after each automaton */
    size_t steps;
    struct error *err;
};

static inline enum status work_refuse(struct grammar_work *work)
{
    return fail(work->err, ST_INVALID, "it is too large or too complex to enforce");
}

/* Every loop that a schema can lengthen calls this, and so does every large allocation, first. */
MUST_CHECK static inline enum status work_spend(struct grammar_work *work, size_t steps)
{
    work->steps += steps;
    size_t held_bytes = work->arena.held_bytes + work->scratch.held_bytes;
    return work->steps <= MAX_COMPILE_STEPS && held_bytes <= MAX_COMPILE_BYTES ? ST_OK
                                                                               : work_refuse(work);
}

/* Both yield a status. `where` is `arena` or `scratch`. */
#define WORK_NEW(work, where, pointer, count)                             \
    (((pointer) = arena_calloc(&(work)->where, count, sizeof *(pointer))) \
         ? ST_OK                                                          \
         : fail_no_memory((work)->err))
#define WORK_APPEND(work, where, array, count, element)                    \
    (((array) = arena_grow(&(work)->where, array, count, sizeof *(array))) \
         ? ((array)[(count)++] = (element), ST_OK)                         \
         : fail_no_memory((work)->err))
