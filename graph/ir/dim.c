#include "graph/ir/dim.h"

#include <stdio.h>
#include <string.h>

#include "base/macros.h"

#define MAX_TERMS 8

const struct dim dim_zero = {.kind = DIM_CONSTANT};
const struct dim dim_one = {.kind = DIM_CONSTANT, .low = 1, .high = 1};

/* Terms are sorted by their factors, and none has the coefficient 0. */
struct polynomial {
    size_t count;
    struct term terms[MAX_TERMS];
};

struct dim_range {
    int64_t low, high;
};

/* Interning */

static uint64_t hash_dim(const struct dim *dim)
{
    if (dim->kind == DIM_SYMBOL)
        return hash_bytes(0, dim->name, strlen(dim->name));

    const uint64_t key[] = {dim->kind, (uint64_t)dim->low, (uintptr_t)dim->a, (uintptr_t)dim->b};
    return hash_bytes(hash_bytes(0, key, sizeof key), dim->terms,
                      dim->term_count * sizeof *dim->terms);
}

static bool is_same_dim(const void *entry, const void *key)
{
    const struct dim *x = entry;
    const struct dim *y = key;
    if (x->kind != y->kind || x->term_count != y->term_count || x->low != y->low)
        return false;
    if (x->kind == DIM_SYMBOL)
        return strcmp(x->name, y->name) == 0;
    if (x->kind == DIM_POLYNOMIAL)
        return memcmp(x->terms, y->terms, x->term_count * sizeof *x->terms) == 0;
    return x->a == y->a && x->b == y->b;
}

static struct dim *copy_dim(struct arena *arena, const struct dim *draft)
{
    struct dim *dim = ARENA_NEW(arena, struct dim, 1);
    if (!dim)
        return NULL;
    *dim = *draft;

    if (draft->name && !(dim->name = arena_strdup(arena, draft->name)))
        return NULL;
    if (draft->terms) {
        struct term *terms = ARENA_NEW(arena, struct term, draft->term_count);
        if (!terms)
            return NULL;
        dim->terms = memcpy(terms, draft->terms, draft->term_count * sizeof *terms);
    }
    return dim;
}

static bool add_variable(struct dim_table *table, struct dim *dim)
{
    const struct dim **variables =
        arena_grow(table->arena, table->variables, table->count, sizeof *variables);
    if (!variables)
        return false;

    dim->index = table->count++;
    dim->has_first |= dim->index == 0;
    variables[dim->index] = dim;
    table->variables = variables;

    if (dim->segment > 0) {
        struct dim_list *list = &table->late[dim->segment - 1];
        if (list->last)
            list->last->next_in_segment = dim;
        else
            list->first = dim;
        list->last = dim;
    }
    return true;
}

static const struct dim *intern(struct dim_table *table, const struct dim *draft)
{
    uint64_t hash = hash_dim(draft);
    struct dim *dim = table_find(&table->interned, hash, is_same_dim, draft);
    if (dim)
        return dim;

    dim = copy_dim(table->arena, draft);
    if (!dim || (!dim_is_constant(dim) && !add_variable(table, dim)) ||
        !table_add(&table->interned, table->arena, hash, dim)) {
        table->failed = true;
        return &dim_zero;
    }
    return dim;
}

const struct dim *dim_constant(struct dim_table *table, int64_t value)
{
    if (value == 0 || value == 1)
        return value ? &dim_one : &dim_zero;
    return intern(table, &(struct dim){.kind = DIM_CONSTANT, .low = value, .high = value});
}

const struct dim *dim_size_symbol(struct dim_table *table, const char *name, int64_t high)
{
    return intern(table, &(struct dim){.kind = DIM_SYMBOL, .name = name, .high = high});
}

const struct dim *dim_element_symbol(struct dim_table *table, const char *name)
{
    return intern(table, &(struct dim){.kind = DIM_SYMBOL,
                                       .name = name,
                                       .low = INT64_MIN,
                                       .high = INT64_MAX,
                                       .has_elements = true});
}

int dim_table_add_segment(struct dim_table *table)
{
    struct dim_list *late = arena_grow(table->arena, table->late, table->late_count, sizeof *late);
    if (!late) {
        table->failed = true;
        return 0;
    }

    table->late = late;
    return (int)++table->late_count;
}

const struct dim *dim_late_symbol(struct dim_table *table, struct dim draft)
{
    char name[32];
    snprintf(name, sizeof name, "late%zu", ++table->late_symbol_count);
    draft.kind = DIM_SYMBOL;
    draft.name = name;

    struct dim *dim = copy_dim(table->arena, &draft);
    if (dim && add_variable(table, dim))
        return dim;
    table->failed = true;
    return &dim_zero;
}

static const struct dim *operation(struct dim_table *table, enum dim_kind kind, const struct dim *a,
                                   const struct dim *b, struct dim_range bounds)
{
    if (bounds.low == bounds.high)
        return dim_constant(table, bounds.low);

    return intern(table, &(struct dim){.kind = kind,
                                       .low = bounds.low,
                                       .high = bounds.high,
                                       .has_first = a->has_first || b->has_first,
                                       .has_elements = a->has_elements || b->has_elements,
                                       .segment = MAX(a->segment, b->segment),
                                       .a = a,
                                       .b = b});
}

/* Polynomials */

static struct dim_range bounds_of(const struct dim *dim)
{
    return (struct dim_range){dim->low, dim->high};
}

static struct dim_range add_bounds(struct dim_range a, struct dim_range b)
{
    return (struct dim_range){saturating_add(a.low, b.low), saturating_add(a.high, b.high)};
}

static struct dim_range multiply_bounds(struct dim_range a, struct dim_range b)
{
    int64_t p = saturating_mul(a.low, b.low);
    int64_t q = saturating_mul(a.low, b.high);
    int64_t r = saturating_mul(a.high, b.low);
    int64_t s = saturating_mul(a.high, b.high);
    return (struct dim_range){MIN(MIN(p, q), MIN(r, s)), MAX(MAX(p, q), MAX(r, s))};
}

static struct polynomial polynomial_of(const struct dim *dim)
{
    struct polynomial result = {.count = 1, .terms = {{1, {dim}}}};
    if (dim_is_constant(dim)) {
        result.count = dim->low != 0;
        result.terms[0] = (struct term){.coefficient = dim->low};
    } else if (dim->kind == DIM_POLYNOMIAL) {
        result.count = dim->term_count;
        memcpy(result.terms, dim->terms, dim->term_count * sizeof *dim->terms);
    }
    return result;
}

static const struct dim *from_polynomial(struct dim_table *table, const struct polynomial *sum)
{
    const struct term *first = &sum->terms[0];
    if (sum->count == 1 && first->coefficient == 1 && first->factors[0] && !first->factors[1])
        return first->factors[0];

    struct dim draft = {.kind = DIM_POLYNOMIAL, .terms = sum->terms, .term_count = sum->count};
    struct dim_range total = {0, 0};
    for (const struct term *term = first; term < first + sum->count; term++) {
        struct dim_range product = {term->coefficient, term->coefficient};
        for (int i = 0; i < MAX_FACTORS && term->factors[i]; i++) {
            product = multiply_bounds(product, bounds_of(term->factors[i]));
            draft.has_first |= term->factors[i]->has_first;
            draft.has_elements |= term->factors[i]->has_elements;
            draft.segment = MAX(draft.segment, term->factors[i]->segment);
        }
        total = add_bounds(total, product);
    }

    draft.low = total.low;
    draft.high = total.high;
    return total.low == total.high ? dim_constant(table, total.low) : intern(table, &draft);
}

/* False if the sum would have too many terms. */
static bool add_term(struct polynomial *sum, const struct term *term)
{
    size_t at = 0;
    int order = 1;
    while (at < sum->count &&
           (order = memcmp(term->factors, sum->terms[at].factors, sizeof term->factors)) > 0)
        at++;

    struct term *place = &sum->terms[at];
    if (order == 0) {
        place->coefficient = saturating_add(place->coefficient, term->coefficient);
        if (place->coefficient == 0)
            memmove(place, place + 1, (--sum->count - at) * sizeof *place);
        return true;
    }

    if (sum->count == MAX_TERMS)
        return false;
    memmove(place + 1, place, (sum->count++ - at) * sizeof *place);
    *place = *term;
    return true;
}

/* False if the product would have too many factors. */
static bool multiply_term(struct term *product, const struct term *by)
{
    product->coefficient = saturating_mul(product->coefficient, by->coefficient);
    for (int i = 0; i < MAX_FACTORS && by->factors[i]; i++) {
        if (product->factors[MAX_FACTORS - 1])
            return false;

        int at = MAX_FACTORS - 1;
        for (; at > 0; at--) {
            const struct dim *before = product->factors[at - 1];
            if (before && before->index <= by->factors[i]->index)
                break;
            product->factors[at] = before;
        }
        product->factors[at] = by->factors[i];
    }
    return true;
}

/* False unless it divides exactly. */
static bool divide_term(struct term *quotient, const struct term *by)
{
    if (by->coefficient <= 0 || quotient->coefficient % by->coefficient != 0)
        return false;
    quotient->coefficient /= by->coefficient;

    for (int i = 0; i < MAX_FACTORS && by->factors[i]; i++) {
        int at = 0;
        while (at < MAX_FACTORS && quotient->factors[at] != by->factors[i])
            at++;
        if (at == MAX_FACTORS)
            return false;

        for (; at < MAX_FACTORS - 1; at++)
            quotient->factors[at] = quotient->factors[at + 1];
        quotient->factors[at] = NULL;
    }
    return true;
}

const struct dim *dim_add(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    struct polynomial sum = polynomial_of(a);
    struct polynomial more = polynomial_of(b);
    for (size_t i = 0; i < more.count; i++)
        if (!add_term(&sum, &more.terms[i]))
            return operation(table, DIM_SUM, a, b, add_bounds(bounds_of(a), bounds_of(b)));
    return from_polynomial(table, &sum);
}

const struct dim *dim_mul(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    struct polynomial x = polynomial_of(a);
    struct polynomial y = polynomial_of(b);
    struct polynomial product = {0};
    for (size_t i = 0; i < x.count; i++) {
        for (size_t j = 0; j < y.count; j++) {
            struct term term = x.terms[i];
            if (!multiply_term(&term, &y.terms[j]) || !add_term(&product, &term))
                return operation(table, DIM_PRODUCT, a, b,
                                 multiply_bounds(bounds_of(a), bounds_of(b)));
        }
    }
    return from_polynomial(table, &product);
}

const struct dim *dim_sub(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    if (a == b)
        return &dim_zero;
    return dim_add(table, a, dim_mul(table, b, dim_constant(table, -1)));
}

const struct dim *dim_div_exact(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    struct polynomial dividend = polynomial_of(a);
    struct polynomial divisor = polynomial_of(b);
    if (divisor.count == 0)
        return NULL;

    /* A guess from one term of the divisor, which multiplying back then proves. */
    for (size_t by = 0; by < divisor.count; by++) {
        struct polynomial guess = {0};
        for (size_t i = 0; i < dividend.count; i++) {
            struct term term = dividend.terms[i];
            if (divide_term(&term, &divisor.terms[by]))
                (void)add_term(&guess, &term); /* it has no more terms than the dividend */
        }

        const struct dim *quotient = from_polynomial(table, &guess);
        if (dim_mul(table, quotient, b) == a)
            return quotient;
    }
    return NULL;
}

/* The other operations */

static int64_t divide_down(int64_t a, int64_t b)
{
    if (b == 0 || b == -1)
        return saturating_mul(a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

const struct dim *dim_div(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    const struct dim *exact = dim_div_exact(table, a, b);
    if (exact)
        return exact;

    struct dim_range bounds = {INT64_MIN, INT64_MAX};
    if (dim_is_constant(b) && (b->low > 0 || dim_is_constant(a)))
        bounds = (struct dim_range){divide_down(a->low, b->low), divide_down(a->high, b->low)};
    else if (a->low >= 0 && b->low >= 0)
        bounds = (struct dim_range){0, a->high};
    return operation(table, DIM_QUOTIENT, a, b, bounds);
}

static bool is_at_most(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    if (a->high <= b->low)
        return true;
    return !dim_is_constant(a) && !dim_is_constant(b) && dim_sub(table, b, a)->low >= 0;
}

const struct dim *dim_min(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    if (is_at_most(table, a, b))
        return a;
    if (is_at_most(table, b, a))
        return b;
    return operation(table, DIM_MIN, a, b,
                     (struct dim_range){MIN(a->low, b->low), MIN(a->high, b->high)});
}

const struct dim *dim_max(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    if (is_at_most(table, a, b))
        return b;
    if (is_at_most(table, b, a))
        return a;
    return operation(table, DIM_MAX, a, b,
                     (struct dim_range){MAX(a->low, b->low), MAX(a->high, b->high)});
}

const struct dim *dim_less(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    if (is_at_most(table, b, a))
        return &dim_zero;
    if (a->high < b->low || (!dim_is_constant(a) && dim_sub(table, b, a)->low > 0))
        return &dim_one;
    return operation(table, DIM_LESS, a, b, (struct dim_range){0, 1});
}

const struct dim *dim_less_equal(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    return dim_sub(table, &dim_one, dim_less(table, b, a));
}

const struct dim *dim_equal(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    return dim_mul(table, dim_less_equal(table, a, b), dim_less_equal(table, b, a));
}

const struct dim *dim_broadcast(struct dim_table *table, const struct dim *a, const struct dim *b)
{
    if (a == b || b == &dim_one || a->low > 1 || a->high < 1)
        return a;
    if (a == &dim_one)
        return b;
    return operation(table, DIM_BROADCAST, a, b,
                     (struct dim_range){MIN(a->low, b->low), MAX(a->high, b->high)});
}

const struct dim *dim_select(struct dim_table *table, const struct dim *condition,
                             const struct dim *then, const struct dim *otherwise)
{
    if (then == otherwise || dim_is_constant(condition))
        return condition == &dim_zero ? otherwise : then;

    /* Multiplied out, the terms of a branch near INT64_MAX would saturate before they cancel. */
    const struct dim *opposite = dim_sub(table, &dim_one, condition);
    const struct dim_range either = {0, 1};
    return dim_add(
        table,
        operation(table, DIM_PRODUCT, condition, then, multiply_bounds(either, bounds_of(then))),
        operation(table, DIM_PRODUCT, opposite, otherwise,
                  multiply_bounds(either, bounds_of(otherwise))));
}

/* Evaluation */

static int64_t evaluate_polynomial(const struct dim *dim, const int64_t *values)
{
    int64_t sum = 0;
    for (const struct term *term = dim->terms; term < dim->terms + dim->term_count; term++) {
        int64_t product = term->coefficient;
        for (int i = 0; i < MAX_FACTORS && term->factors[i]; i++)
            product = saturating_mul(product, values[term->factors[i]->index]);
        sum = saturating_add(sum, product);
    }
    return sum;
}

static int64_t evaluate_operation(enum dim_kind kind, int64_t a, int64_t b)
{
    switch (kind) {
    case DIM_SUM:
        return saturating_add(a, b);
    case DIM_PRODUCT:
        return saturating_mul(a, b);
    case DIM_QUOTIENT:
        return divide_down(a, b);
    case DIM_MIN:
        return MIN(a, b);
    case DIM_MAX:
        return MAX(a, b);
    case DIM_LESS:
        return a < b;
    default:
        return a == 1 ? b : a;
    }
}

static inline void evaluate(const struct dim *dim, int64_t *values)
{
    if (dim->kind == DIM_POLYNOMIAL)
        values[dim->index] = evaluate_polynomial(dim, values);
    else if (dim->kind != DIM_SYMBOL)
        values[dim->index] =
            evaluate_operation(dim->kind, dim_value(dim->a, values), dim_value(dim->b, values));
}

void dim_table_evaluate(const struct dim_table *table, int64_t *values)
{
    for (size_t i = 0; i < table->count; i++)
        evaluate(table->variables[i], values);
}

void dim_table_evaluate_segment(const struct dim_table *table, int segment, int64_t *values)
{
    for (const struct dim *dim = table->late[segment - 1].first; dim; dim = dim->next_in_segment)
        evaluate(dim, values);
}

void dim_table_clear_segment(const struct dim_table *table, int segment, int64_t *values)
{
    for (const struct dim *dim = table->late[segment - 1].first; dim; dim = dim->next_in_segment)
        values[dim->index] = 0;
}
