/* dim.h: whole numbers that are known only once a request is: sizes, strides and offsets.
 *
 * A dim is a polynomial over symbols, such as "batch", and over the few operations that
 * polynomials cannot express. Dims are normalised and interned, so two that can be proven equal
 * are the same pointer: batch * sequence * 384 / (batch * sequence * 32) is the constant 12.
 *
 * Arithmetic saturates. If memory runs out, the result is 0 and the table's `failed` is set. */
#pragma once

#include "base/table.h"

#define MAX_FACTORS 10

enum dim_kind {
    DIM_CONSTANT,
    DIM_SYMBOL,
    DIM_POLYNOMIAL,
    DIM_SUM,     /* of two dims whose polynomial would be too long */
    DIM_PRODUCT, /* likewise, or a branch of a selection */
    DIM_QUOTIENT,
    DIM_MIN,
    DIM_MAX,
    DIM_LESS,
    DIM_BROADCAST,
};

struct term {
    int64_t coefficient;
    const struct dim *factors[MAX_FACTORS]; /* in order of index, then NULLs */
};

struct dim {
    enum dim_kind kind;
    int64_t low, high; /* its bounds; a constant's value is both */
    size_t index;      /* its place among the table's variables, unless it is a constant */
    bool has_first;    /* depends on the table's first symbol */
    bool has_elements; /* depends on an element of a tensor, and not only on shapes */
    int segment;       /* the last whose late sizes it depends on, or 0; see late.h */
    const struct dim *next_in_segment;
    const char *name; /* of a symbol */
    const struct dim *a, *b;
    const struct term *terms;
    size_t term_count;
};

/* The variables of one segment, in the table's order. */
struct dim_list {
    struct dim *first, *last;
};

struct dim_table {
    struct arena *arena;
    struct table interned;
    const struct dim **variables; /* each comes after those that it depends on */
    size_t count;
    struct dim_list *late; /* for segment 1 and each after it */
    size_t late_count, late_symbol_count;
    bool failed;
};

extern const struct dim dim_zero, dim_one;

static inline bool dim_is_constant(const struct dim *dim)
{
    return dim->kind == DIM_CONSTANT;
}

const struct dim *dim_constant(struct dim_table *table, int64_t value);

/* The symbol with this name, made if it is new: a size from 0 to `high`, or any int64_t that an
 * input holds as an element. */
const struct dim *dim_size_symbol(struct dim_table *table, const char *name, int64_t high);
const struct dim *dim_element_symbol(struct dim_table *table, const char *name);

/* Returns the number of a new segment. */
int dim_table_add_segment(struct dim_table *table);

/* A symbol unlike any other, with the draft's segment, bounds and `has_elements`. */
const struct dim *dim_late_symbol(struct dim_table *table, struct dim draft);

typedef const struct dim *dim_operation(struct dim_table *table, const struct dim *a,
                                        const struct dim *b);

dim_operation dim_add, dim_sub, dim_mul, dim_min, dim_max;
dim_operation dim_div;       /* rounds down; 0 where b is 0 */
dim_operation dim_div_exact; /* NULL unless b divides a for all values of the symbols */
dim_operation dim_less, dim_less_equal, dim_equal; /* 1 or 0 */
dim_operation dim_broadcast;                       /* b where a is 1, else a */

/* `condition` is 1 or 0. */
const struct dim *dim_select(struct dim_table *table, const struct dim *condition,
                             const struct dim *then, const struct dim *otherwise);

/* `values` has an entry for each variable. Given those of the symbols, this fills in the rest. */
void dim_table_evaluate(const struct dim_table *table, int64_t *values);

/* The same for the dims of one segment, from 1 on. The second makes them all 0. */
void dim_table_evaluate_segment(const struct dim_table *table, int segment, int64_t *values);
void dim_table_clear_segment(const struct dim_table *table, int segment, int64_t *values);

static inline int64_t dim_value(const struct dim *dim, const int64_t *values)
{
    return dim_is_constant(dim) ? dim->low : values[dim->index];
}
