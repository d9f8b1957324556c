/* jinja.h: one run of the Jinja interpreter, which compiles a template or renders one.
 *
 * The interpreter follows jinja2's immutable sandbox. Whatever it cannot do exactly as that does is
 * an error.
 *
 * A run holds nothing but memory in one arena. So a failure simply jumps back to jinja_try(), as an
 * exception would, and no other function of the interpreter returns a status.
 *
 * A template is a stranger's program. Each function charges the run for its work, by jinja_spend()
 * and jinja_alloc(), and each recursion passes through jinja_descend(). */
#pragma once

#include <setjmp.h>
#include <stdnoreturn.h>

#include "base/arena.h"
#include "base/macros.h"
#include "base/text.h"

/* A level takes up to a kilobyte of the C stack, of which a thread has 8 MiB. */
#define JINJA_MAX_DEPTH 1000

/* How many bytes can be copied, compared or searched in the time of one step. */
#define JINJA_BYTES_PER_STEP 32

struct jinja {
    struct arena *arena;
    struct error *err;
    jmp_buf escape;
    enum status status;
    uint32_t line; /* of the template, for messages; 0 outside it */

    uint64_t steps, max_steps;
    size_t used_bytes, max_bytes;
    int depth;

    /* While rendering. */
    struct object *slots;  /* the variables */
    struct object *output; /* the string that statements write to */
    struct object *stack;  /* arguments, and the variables of macros that wait for a call */
    size_t stack_count, stack_capacity;
    int macro_depth;
};

typedef void jinja_work_fn(struct jinja *jinja, void *context);

MUST_CHECK enum status jinja_try(jinja_work_fn *work, void *context, struct arena *arena,
                                 struct error *err);

/* Ends the run with ST_INVALID. The message gets the line. */
noreturn void jinja_fail(struct jinja *jinja, const char *format, ...) PRINTF_LIKE(2, 3);

/* Likewise, for what jinja2 can do and we cannot. */
#define jinja_refuse(jinja, format, ...) jinja_fail(jinja, format " is not supported", __VA_ARGS__)

/* The arguments of "%.*s" for a text in a message. */
#define QUOTED(text) (int)MIN((text).length, 80), (text).bytes

/* Raises the limits for so many bytes of input. */
void jinja_allow(struct jinja *jinja, size_t input_bytes);

static inline void jinja_spend(struct jinja *jinja, uint64_t steps)
{
    jinja->steps += steps;
    if (jinja->steps > jinja->max_steps)
        jinja_fail(jinja, "it has passed the limit of %llu steps",
                   (unsigned long long)jinja->max_steps);
}

static inline void jinja_spend_bytes(struct jinja *jinja, size_t size_bytes)
{
    jinja_spend(jinja, 1 + size_bytes / JINJA_BYTES_PER_STEP);
}

static inline void jinja_descend(struct jinja *jinja)
{
    jinja_spend(jinja, 1);
    if (++jinja->depth > JINJA_MAX_DEPTH)
        jinja_fail(jinja, "it has passed the limit of %d levels of nesting", JINJA_MAX_DEPTH);
}

static inline void jinja_ascend(struct jinja *jinja)
{
    jinja->depth--;
}

/* Uninitialised memory. */
void *jinja_alloc(struct jinja *jinja, size_t count, size_t element_bytes);

/* Zeroed memory. */
void *jinja_calloc(struct jinja *jinja, size_t count, size_t element_bytes);
#define JINJA_NEW(jinja, type, count) ((type *)jinja_calloc(jinja, count, sizeof(type)))

/* As arena_grow(). */
void *jinja_grow(struct jinja *jinja, void *array, size_t count, size_t element_bytes);

/* Whether it is one of the words, which have single spaces between them. */
bool is_among_words(struct text word, const char *words);
