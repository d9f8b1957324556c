/* sizes.c: guesses each dimension from its name, then moves one at a time until the guards hold. */
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "server/check/generate.h"

#define BATCH_SIZE 2  /* the least that shows items being mixed up */
#define USUAL_SIZE 19 /* past one vector of 16 floats, and no multiple of a tile */
#define LARGEST_SIZE_TRIED 4096

struct size_search {
    const struct contract *contract;
    int64_t *values; /* [dim] */
    bool *is_free;   /* [dim]: a symbol that nobody has given a value */
};

static int64_t guess_size(const char *name, int axis)
{
    static const struct {
        const char *word;
        int64_t size;
    } hints[] = {{"batch", BATCH_SIZE}, {"channel", 3}, {"height", 224}, {"width", 224}};

    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (strcasestr(name, hints[i].word))
            return hints[i].size;
    return axis == 0 ? BATCH_SIZE : USUAL_SIZE;
}

static void set_symbol(struct size_search *search, const struct dim *dim, int64_t value,
                       bool is_free)
{
    if (dim->kind == DIM_SYMBOL) {
        search->values[dim->index] = MIN(value, is_free ? dim->high : INT64_MAX);
        search->is_free[dim->index] = is_free;
    }
}

/* An input that could be a shape has a symbol for each element. */
static int64_t symbolic_elements(const struct terminal *input)
{
    if (!input->elements)
        return 0;
    return input->shape.rank == 0 ? 1 : input->shape.at[0]->low;
}

static void guess_input(struct size_search *search, const struct terminal *input)
{
    for (int axis = 0; axis < input->shape.rank; axis++)
        if (input->shape.at[axis]->kind == DIM_SYMBOL)
            set_symbol(search, input->shape.at[axis], guess_size(input->shape.at[axis]->name, axis),
                       true);
    for (int64_t i = 0; i < symbolic_elements(input); i++)
        set_symbol(search, input->elements[i], 1, true);
}

/* A tensor that does not fit the input is left for binding to refuse. */
static void learn_from_input(struct size_search *search, const struct terminal *input,
                             const struct tensor *given)
{
    for (int axis = 0; axis < MIN(input->shape.rank, given->shape.rank); axis++)
        set_symbol(search, input->shape.at[axis], given->shape.dims[axis], false);
    for (int64_t i = 0; i < MIN(symbolic_elements(input), shape_elements(&given->shape)); i++)
        set_symbol(search, input->elements[i], element_load_int(given->data, given->dtype, i),
                   false);
}

static bool is_named_size(const struct dim *dim)
{
    return dim->kind == DIM_SYMBOL && !dim->has_elements && dim->segment == 0;
}

static enum status assign(struct size_search *search, const char *word, struct error *err)
{
    const struct dim_table *dims = &search->contract->dims;
    for (size_t i = 0; i < dims->count; i++) {
        const struct dim *dim = dims->variables[i];
        const char *size = is_named_size(dim) ? assigned_to(word, dim->name) : NULL;
        if (size) {
            set_symbol(search, dim, (int64_t)strtod(size, NULL), false);
            return ST_OK;
        }
    }

    size_t listed = 0;
    error_set(err, "--dim %s: the model has no such dimension; it has", word);
    for (size_t i = 0; i < dims->count; i++)
        if (is_named_size(dims->variables[i]))
            error_append(err, "%s '%s'", listed++ > 0 ? "," : "", dims->variables[i]->name);
    error_append(err, "%s", listed == 0 ? " none with a name" : "");
    return ST_INVALID;
}

/* The length of the first input that has the word in its name: its last axis that may vary, but
 * for the leading one. NULL if there is none. */
static const struct dim *length_of(const struct contract *contract, const char *word)
{
    for (size_t i = 0; i < contract->input_count; i++) {
        const struct terminal *input = &contract->inputs[i];
        for (int axis = input->shape.rank - 1; axis > 0 && strcasestr(input->name, word); axis--)
            if (input->shape.at[axis]->kind == DIM_SYMBOL)
                return input->shape.at[axis];
    }
    return NULL;
}

/* A decoder's mask covers its past keys and its new tokens. No guard says so where the model only
 * looks positions up in it. */
static void guess_mask_length(struct size_search *search)
{
    const struct dim *mask = length_of(search->contract, "mask");
    const struct dim *past = length_of(search->contract, "past");
    const struct dim *tokens = length_of(search->contract, "input");
    if (!mask || !past || mask == past || mask == tokens || !search->is_free[mask->index])
        return;

    int64_t new_count = tokens ? search->values[tokens->index] : 1;
    set_symbol(search, mask, search->values[past->index] + new_count, true);
}

/* Also brings the values that follow from the symbols up to date. */
static size_t count_broken_guards(struct size_search *search)
{
    const struct contract *contract = search->contract;
    dim_table_evaluate(&contract->dims, search->values);

    size_t broken = 0;
    for (size_t i = 0; i < contract->guard_count; i++)
        broken += contract->guards[i].holds->segment == 0 &&
                  dim_value(contract->guards[i].holds, search->values) == 0;
    return broken;
}

/* Moves one symbol to where the fewest guards are broken, and returns how many those are. A size of
 * 1 broadcasts, and so mends guards while it shows little: it is tried last. */
static size_t improve(struct size_search *search, const struct dim *symbol, size_t broken)
{
    int64_t *value = &search->values[symbol->index];
    int64_t best = *value;
    int64_t largest = MIN(symbol->high, LARGEST_SIZE_TRIED);

    for (int64_t i = 1; i <= largest && broken > 0; i++) {
        *value = i % largest + 1;
        size_t now = count_broken_guards(search);
        if (now < broken) {
            broken = now;
            best = *value;
        }
    }
    *value = best;
    return broken;
}

/* Later symbols move first, so that the batch keeps its size if it can. */
static void satisfy_guards(struct size_search *search)
{
    const struct dim_table *dims = &search->contract->dims;
    size_t broken = count_broken_guards(search);

    for (size_t before = SIZE_MAX; broken > 0 && broken < before;) {
        before = broken;
        for (size_t i = dims->count; i-- > 0;)
            if (search->is_free[i])
                broken = improve(search, dims->variables[i], broken);
    }
    dim_table_evaluate(dims, search->values);
}

enum status choose_sizes(const struct contract *contract, const struct tensor *inputs,
                         struct words assignments, struct arena *arena, int64_t **out,
                         struct error *err)
{
    struct size_search search = {contract, ARENA_NEW(arena, int64_t, contract->dims.count),
                                 ARENA_NEW(arena, bool, contract->dims.count)};
    if (!search.values || !search.is_free)
        return fail_no_memory(err);

    for (size_t i = 0; i < contract->input_count; i++)
        guess_input(&search, &contract->inputs[i]);
    for (size_t i = 0; i < assignments.count; i++)
        TRY(assign(&search, assignments.at[i], err));
    for (size_t i = 0; i < contract->input_count; i++)
        if (tensor_is_present(&inputs[i]))
            learn_from_input(&search, &contract->inputs[i], &inputs[i]);

    for (size_t i = 0; i < contract->input_count; i++)
        if (contract->inputs[i].presence)
            set_symbol(&search, contract->inputs[i].presence, 1, false);

    guess_mask_length(&search);
    satisfy_guards(&search);
    *out = search.values;
    return ST_OK;
}
