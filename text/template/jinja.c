#include "text/template/jinja.h"

#include <stdarg.h>
#include <stdio.h>

/* The steps take up to about a second. */
#define BASE_STEPS 50000000
#define BASE_BYTES (64 * MIB)

/* Enough for a template that goes through its input one character at a time. */
#define STEPS_PER_INPUT_BYTE 16
#define BYTES_PER_INPUT_BYTE 64

/* It keeps every length and count within 32 bits. */
#define MAX_BYTES (2 * GIB)

/* A function of its own, so that nothing local to setjmp()'s caller changes before the jump. */
static enum status catch_failure(struct jinja *jinja, jinja_work_fn *work, void *context)
{
    if (setjmp(jinja->escape) == 0)
        work(jinja, context);
    return jinja->status;
}

enum status jinja_try(jinja_work_fn *work, void *context, struct arena *arena, struct error *err)
{
    struct jinja jinja = {arena, err, .max_steps = BASE_STEPS, .max_bytes = BASE_BYTES};
    return catch_failure(&jinja, work, context);
}

static noreturn void escape(struct jinja *jinja, enum status status)
{
    jinja->status = status;
    longjmp(jinja->escape, 1);
}

void jinja_fail(struct jinja *jinja, const char *format, ...)
{
    char cause[sizeof jinja->err->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);

    if (jinja->line > 0)
        error_set(jinja->err, "the chat template, line %u: %s", jinja->line, cause);
    else
        error_set(jinja->err, "the chat template: %s", cause);
    escape(jinja, ST_INVALID);
}

void jinja_allow(struct jinja *jinja, size_t input_bytes)
{
    jinja->max_steps += STEPS_PER_INPUT_BYTE * input_bytes;
    jinja->max_bytes = MIN(jinja->max_bytes + BYTES_PER_INPUT_BYTE * input_bytes, MAX_BYTES);
}

static void charge(struct jinja *jinja, size_t count, size_t element_bytes)
{
    if (count > (jinja->max_bytes - jinja->used_bytes) / element_bytes)
        jinja_fail(jinja, "it has passed the limit of %zu bytes of memory", jinja->max_bytes);
    jinja->used_bytes += count * element_bytes;
}

static void *allocated(struct jinja *jinja, void *memory)
{
    if (!memory)
        escape(jinja, arena_fail(jinja->arena, jinja->err));
    return memory;
}

void *jinja_alloc(struct jinja *jinja, size_t count, size_t element_bytes)
{
    charge(jinja, count, element_bytes);
    charge(jinja, 1, sizeof(max_align_t)); /* what the arena may round it up by */
    return allocated(jinja, arena_alloc(jinja->arena, count * element_bytes));
}

void *jinja_calloc(struct jinja *jinja, size_t count, size_t element_bytes)
{
    void *memory = jinja_alloc(jinja, count, element_bytes);
    return memset(memory, 0, count * element_bytes);
}

void *jinja_grow(struct jinja *jinja, void *array, size_t count, size_t element_bytes)
{
    charge(jinja, 4, element_bytes); /* the most that doubling takes for one element */
    return allocated(jinja, arena_grow(jinja->arena, array, count, element_bytes));
}

bool is_among_words(struct text word, const char *words)
{
    while (*words) {
        size_t length = (size_t)(strchrnul(words, ' ') - words);
        if (texts_equal(word, (struct text){words, length}))
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}
