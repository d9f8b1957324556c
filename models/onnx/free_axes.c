#include "models/onnx/free_axes.h"

#include <string.h>

#include "base/macros.h"
#include "graph/ir/op.h"

/* For each guard or size. Sizes share their parts, so a walk with no bound could take exponential
 * time. */
#define MAX_VISITS 256

struct free_axis {
    const char *name; /* NULL if it has none */
    const char *input;
    size_t number;              /* among the input's axes */
    bool could_be_mask;         /* the input holds no floats */
    bool is_unused;             /* no output needs the input */
    struct free_axis *namesake; /* the first with its name, which may be itself */
    struct free_axis *tied_to;  /* an earlier one, or NULL */
    const struct dim *symbol;   /* in the latest build */
};

/* Finding the axes */

static bool is_fixed(const Onnx__Dimension *dimension)
{
    return dimension->value_case == ONNX__DIMENSION__VALUE_DIM_VALUE && dimension->dim_value >= 0;
}

static const char *name_of(const Onnx__Dimension *dimension)
{
    /* Converters write these for sizes that have nothing to do with each other. */
    static const char *const blanks[] = {"", "?", "None", "-1"};
    bool is_named = dimension->value_case == ONNX__DIMENSION__VALUE_DIM_PARAM;
    for (size_t i = 0; i < COUNT_OF(blanks) && is_named; i++)
        is_named = strcmp(dimension->dim_param, blanks[i]) != 0;
    return is_named ? dimension->dim_param : NULL;
}

static enum status add_axes(struct free_axes *axes, const Onnx__ValueInfo *input, bool is_unused,
                            struct arena *arena, struct error *err)
{
    const Onnx__TensorType *type = onnx_tensor_type(input);
    for (size_t i = 0; type && type->shape && i < type->shape->n_dim; i++) {
        if (is_fixed(type->shape->dim[i]))
            continue;
        if (!(axes->all = arena_grow(arena, axes->all, axes->count, sizeof *axes->all)))
            return arena_fail(arena, err);
        axes->all[axes->count++] = (struct free_axis){
            name_of(type->shape->dim[i]), input->name, .number = i, .is_unused = is_unused,
            .could_be_mask = !dtype_is_float(dtype_from_onnx(type->elem_type))};
    }
    return ST_OK;
}

static bool has_name(const void *axis, const void *name)
{
    return strcmp(((const struct free_axis *)axis)->name, name) == 0;
}

static enum status find_namesake(struct table *firsts, struct free_axis *axis, struct arena *arena,
                                 struct error *err)
{
    axis->namesake = axis;
    if (!axis->name)
        return ST_OK;

    uint64_t hash = hash_bytes(0, axis->name, strlen(axis->name));
    struct free_axis *first = table_find(firsts, hash, has_name, axis->name);
    if (!first)
        return table_add(firsts, arena, hash, axis) ? ST_OK : arena_fail(arena, err);

    /* No build says anything of an unused input, and its rows are cut along with the others. */
    axis->namesake = first;
    if ((axis->is_unused || first->is_unused) && axis->number == first->number)
        axis->tied_to = first;
    return ST_OK;
}

enum status free_axes_init(struct free_axes *axes, const struct names *names, struct arena *arena,
                           struct error *err)
{
    *axes = (struct free_axes){0};
    for (size_t i = 0; i < names->graph->n_input; i++) {
        const struct name *name = names_find(names, names->graph->input[i]->name);
        if (!name->initializer)
            TRY(add_axes(axes, names->graph->input[i], name->uses == 0, arena, err));
    }

    struct table firsts = {0};
    for (size_t i = 0; i < axes->count; i++)
        TRY(find_namesake(&firsts, &axes->all[i], arena, err));
    return ST_OK;
}

/* Building */

void free_axes_start_build(struct free_axes *axes, struct graph *graph)
{
    axes->next = 0;
    for (size_t i = 0; i < axes->count; i++) {
        struct free_axis *axis = &axes->all[i];
        if (axis->tied_to)
            axis->symbol = axis->tied_to->symbol;
        else if (axis->name && axis->namesake == axis)
            axis->symbol = graph_symbol(graph, axis->name);
        else
            axis->symbol = graph_symbol(
                graph, graph_text(graph, "dimension %zu of %s", axis->number, axis->input));
    }
}

struct dims free_axes_next_shape(struct free_axes *axes, struct graph *graph,
                                 const Onnx__Shape *declared)
{
    struct dims shape = {.rank = (int)declared->n_dim};
    for (int i = 0; i < shape.rank; i++)
        shape.at[i] = is_fixed(declared->dim[i])
                          ? dim_constant(graph->dims, declared->dim[i]->dim_value)
                          : axes->all[axes->next++].symbol;
    return shape;
}

/* Tying */

struct axis_search {
    struct graph *graph;
    struct free_axis **by_symbol; /* the first axis with each, by the symbol's index */
    size_t symbol_count;
    int visits;
    bool has_tied;
};

static struct free_axis *first_tied(struct free_axis *axis)
{
    for (; axis->tied_to; axis = axis->tied_to)
        if (axis->tied_to->tied_to)
            axis->tied_to = axis->tied_to->tied_to;
    return axis;
}

/* Returns whether they were apart. */
static bool tie(struct free_axis *a, struct free_axis *b)
{
    a = first_tied(a);
    b = first_tied(b);
    if (a == b || a->namesake != b->namesake)
        return false;

    MAX(a, b)->tied_to = MIN(a, b);
    return true;
}

static struct free_axis *axis_of(const struct axis_search *search, const struct dim *dim)
{
    bool is_axis = dim->kind == DIM_SYMBOL && dim->index < search->symbol_count;
    return is_axis ? search->by_symbol[dim->index] : NULL;
}

static void align(struct axis_search *search, const struct dim *a, const struct dim *b);

/* The one factor of a that b lacks, or NULL if there are none or several. */
static const struct dim *lone_factor(const struct term *a, const struct term *b)
{
    const struct dim *lone = NULL;
    for (int i = 0; i < MAX_FACTORS && a->factors[i]; i++) {
        bool is_shared = false;
        for (int j = 0; j < MAX_FACTORS; j++)
            is_shared |= b->factors[j] == a->factors[i];
        if (!is_shared && lone)
            return NULL;
        lone = is_shared ? lone : a->factors[i];
    }
    return lone;
}

/* Terms that would cancel in a difference if one factor of each were equal. */
static void align_terms(struct axis_search *search, const struct term *a, const struct term *b)
{
    const struct dim *own = lone_factor(a, b);
    const struct dim *other = lone_factor(b, a);
    if (own && other && a->coefficient == saturating_mul(b->coefficient, -1))
        align(search, own, other);
}

/* Ties the axes that stand in the same places of two sizes, as in past + n and past' + n. */
static void align(struct axis_search *search, const struct dim *a, const struct dim *b)
{
    if (a == b || search->visits++ >= MAX_VISITS)
        return;

    if (axis_of(search, a) && axis_of(search, b)) {
        search->has_tied |= tie(axis_of(search, a), axis_of(search, b));
    } else if (a->kind == DIM_BROADCAST) {
        align(search, b, a->a);
        align(search, b, a->b);
    } else if (b->kind == DIM_BROADCAST) {
        align(search, b, a);
    } else if (a->kind == b->kind && a->a) {
        align(search, a->a, b->a);
        align(search, a->b, b->b);
    } else if (a->kind == DIM_POLYNOMIAL && b->kind == DIM_POLYNOMIAL) {
        const struct dim *difference = dim_sub(search->graph->dims, a, b);
        for (size_t i = 0; i < difference->term_count; i++)
            for (size_t j = 0; j < i; j++)
                align_terms(search, &difference->terms[i], &difference->terms[j]);
    }
}

/* dim_equal() gives (1 - [a < b]) (1 - [b < a]), which has the product of the two as a term. */
static void align_compared_sizes(struct axis_search *search, const struct dim *holds)
{
    if ((holds->kind == DIM_MIN || holds->kind == DIM_MAX) && search->visits++ < MAX_VISITS) {
        align_compared_sizes(search, holds->a);
        align_compared_sizes(search, holds->b);
    }

    for (size_t i = 0; i < holds->term_count; i++) {
        const struct dim *less = holds->terms[i].factors[0];
        const struct dim *greater = holds->terms[i].factors[1];
        if (greater && less->kind == DIM_LESS && greater->kind == DIM_LESS &&
            less->a == greater->b && less->b == greater->a)
            align(search, less->a, less->b);
    }
}

/* Those that a shape depends on, or as many as fit. */
struct axis_set {
    struct free_axis *at[2 * MAX_RANK];
    size_t count;
};

static bool set_holds(const struct axis_set *set, const struct free_axis *axis)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->at[i] == axis)
            return true;
    return false;
}

static void collect_axes(struct axis_search *search, const struct dim *dim, struct axis_set *set)
{
    if (!dim || search->visits++ >= MAX_VISITS)
        return;

    struct free_axis *axis = axis_of(search, dim);
    if (axis && !set_holds(set, axis) && set->count < COUNT_OF(set->at))
        set->at[set->count++] = axis;

    collect_axes(search, dim->a, set);
    collect_axes(search, dim->b, set);
    for (size_t i = 0; i < dim->term_count; i++)
        for (int j = 0; j < MAX_FACTORS; j++)
            collect_axes(search, dim->terms[i].factors[j], set);
}

static struct axis_set axes_of(struct axis_search *search, const struct value *value)
{
    struct axis_set set = {0};
    for (int i = 0; i < value->shape.rank; i++) {
        search->visits = 0;
        collect_axes(search, value->shape.at[i], &set);
    }
    return set;
}

/* Exports often bring a mask to the size of its tokens by other means than broadcasting, and then
 * no guard compares the two. */
static void align_resized_mask(struct axis_search *search, const struct node *node)
{
    const struct op *op = node->op;
    if (op != &op_reshape && op != &op_slice && op != &op_pad && op != &op_gather &&
        op != &op_gather_nd)
        return;

    struct axis_set before = axes_of(search, node->in[0]);
    struct axis_set after = axes_of(search, node->out[0]);
    for (size_t i = 0; i < before.count; i++)
        for (size_t j = 0; j < after.count && before.at[i]->could_be_mask; j++)
            if (before.at[i]->number == after.at[j]->number && !set_holds(&before, after.at[j]))
                search->has_tied |= tie(before.at[i], after.at[j]);
}

static void align_in_graph(struct axis_search *search, const struct graph *graph)
{
    for (size_t i = 0; i < graph->contract->guard_count; i++) {
        search->visits = 0;
        align_compared_sizes(search, graph->contract->guards[i].holds);
    }
    for (size_t i = 0; i < graph->node_count; i++)
        align_resized_mask(search, graph->nodes[i]);
    for (const struct graph *inner = graph->subgraphs; inner; inner = inner->next_sibling)
        align_in_graph(search, inner);
}

bool free_axes_tie_aligned(struct free_axes *axes, struct graph *graph)
{
    struct axis_search search = {graph, graph_alloc(graph, axes->count, sizeof *search.by_symbol),
                                 .symbol_count = axes->count};
    if (!search.by_symbol || graph->dims->failed)
        return false;
    for (size_t i = axes->count; i-- > 0;)
        search.by_symbol[axes->all[i].symbol->index] = &axes->all[i];

    align_in_graph(&search, graph);
    return search.has_tied;
}

bool free_axes_tie_all(struct free_axes *axes)
{
    bool has_tied = false;
    for (size_t i = 0; i < axes->count; i++)
        has_tied |= tie(axes->all[i].namesake, &axes->all[i]);
    return has_tied;
}
