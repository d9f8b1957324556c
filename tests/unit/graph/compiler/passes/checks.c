#include "tests/unit/graph/compiler/passes/checks.h"

#include <math.h>

#include "base/macros.h"
#include "graph/compiler/program.h"
#include "graph/runtime/runner.h"
#include "tests/unit/graph/compiler/passes/notation.h"

/* Computing */

static bool is_named(const struct dim *dim, const char *name)
{
    return dim->kind == DIM_SYMBOL && strcmp(dim->name, name) == 0;
}

static double make_element(const struct terminal *input, const struct shape *shape, int64_t at,
                           int64_t first_item)
{
    if (strcmp(input->name, "mask") == 0)
        return at % shape->dims[shape->rank - 1] < MASK_ONES;

    uint64_t seed = hash_bytes(0, input->name, strlen(input->name));
    for (int axis = shape->rank - 1; axis >= 0; at /= shape->dims[axis--]) {
        int64_t start = is_named(input->shape.at[axis], "batch") ? first_item : 0;
        ck_assert_int_gt(shape->dims[axis], 0);
        seed = random_next(&seed) + (uint64_t)(start + at % shape->dims[axis]);
    }
    if (dtype_is_float(input->dtype))
        return random_signed(&seed);
    return (double)(random_next(&seed) % (input->dtype == DT_BOOL ? 2 : 3));
}

static struct tensor make_input(struct arena *arena, const struct terminal *input,
                                struct sample sample)
{
    struct shape shape = {.rank = input->shape.rank};
    for (int i = 0; i < shape.rank; i++) {
        const struct dim *dim = input->shape.at[i];
        shape.dims[i] = dim_is_constant(dim)      ? dim->low
                        : is_named(dim, "batch")  ? sample.batch
                        : is_named(dim, "length") ? sample.length
                                                  : 7;
    }

    struct tensor tensor = tensor_dense(NULL, input->dtype, &shape);
    tensor.data = arena_alloc(arena, tensor.size_bytes);
    for (int64_t at = 0; at < shape_elements(&shape); at++)
        element_store_double(tensor.data, tensor.dtype, at,
                             make_element(input, &shape, at, sample.first_item));
    return tensor;
}

static void run_task(struct device *host, const struct task *task)
{
    struct error err;
    struct runner *runner;
    struct piece piece = {.task = task, .item_count = task->item_count};
    ASSERT_OK(runner_create(host, host, &runner, &err));
    runner_run(runner, &piece, 1);
    runner_destroy(runner);
    ck_assert_msg(piece.status == ST_OK, "%s", piece.error.text);
}

struct numbers evaluate(struct graph *graph, struct sample sample)
{
    /* For a host with no kernels of its own, the compiler runs no pass. */
    struct error err;
    struct device *host;
    ASSERT_OK(cpu_open(1, &host, &err));
    host->kernel_count = 0;

    struct program *program;
    ASSERT_OK(program_compile(graph, &(struct device_set){host, {host}, 1}, &program, &err));
    const struct contract *contract = program->contract;

    struct arena arena = {0};
    struct task task = {.inputs = ARENA_NEW(&arena, struct tensor, contract->input_count)};
    for (size_t i = 0; i < contract->input_count; i++)
        task.inputs[i] = make_input(&arena, &contract->inputs[i], sample);
    ASSERT_OK(program_bind(program, (struct task_limits){GIB, .workspace_bytes = GIB}, &arena,
                           &task, &err));
    run_task(host, &task);

    struct numbers numbers = {0};
    for (size_t i = 0; i < contract->output_count; i++) {
        const struct tensor *output = &task.outputs[i];
        int64_t count = shape_elements(&output->shape);
        ck_assert_uint_le(numbers.count + (size_t)count, COUNT_OF(numbers.at));
        for (int64_t at = 0; at < count; at++)
            numbers.at[numbers.count++] = element_load_double(output->data, output->dtype, at);
    }

    task_fini(&task);
    program_release(program);
    arena_fini(&arena);
    host->ops->close(host);
    return numbers;
}

/* Comparing */

static bool is_close(double got, double expected, double tolerance)
{
    if (!isfinite(expected))
        return got == expected || (isnan(got) && isnan(expected));
    return fabs(got - expected) <= tolerance * fmax(1, fabs(expected));
}

bool is_part_of(const struct numbers *part, const struct numbers *whole, size_t start)
{
    for (size_t i = 0; i < part->count; i++)
        if (start + i >= whole->count ||
            !is_close(part->at[i], whole->at[start + i], F32_TOLERANCE))
            return false;
    return true;
}

static void assert_same_numbers(const struct numbers *got, const struct numbers *expected,
                                double tolerance)
{
    bool says_something = false;
    ck_assert_uint_eq(got->count, expected->count);
    for (size_t i = 0; i < got->count; i++) {
        ck_assert_msg(is_close(got->at[i], expected->at[i], tolerance),
                      "element %zu was %.9g before the pass, and is %.9g after it", i,
                      expected->at[i], got->at[i]);
        says_something |= isnormal(expected->at[i]);
    }
    ck_assert_msg(says_something, "the graph computes only zeros and NaN");
}

static void assert_prints(struct graph *graph, const char *expected)
{
    char *text = graph_to_text(graph);
    const char *a = text;
    const char *b = expected;
    do {
        a += strspn(a, " \n");
        b += strspn(b, " \n");
        if (*a != *b)
            ck_abort_msg("the graph is\n%sand should be\n%s", text, expected);
    } while (*a++ && *b++);
    free(text);
}

/* Destroys the graph, which passes have made of `before`. */
static void assert_outcome(struct graph *graph, const char *before, const char *after,
                           double tolerance)
{
    struct error err;
    ASSERT_OK(graph_status(graph, &err));
    assert_prints(graph, after);
    for (size_t i = 0; i < graph->contract->output_count; i++)
        ck_assert_msg(dims_equal(&graph->outputs[i]->shape, &graph->contract->outputs[i].shape),
                      "the shape of %s has changed", graph->contract->outputs[i].name);

    const struct sample sample = {.batch = 2, .length = 5};
    struct numbers expected = evaluate(graph_from_text(before), sample);
    struct numbers got = evaluate(graph, sample);
    assert_same_numbers(&got, &expected, tolerance);
}

void assert_rewrites(rule *tested, const char *before, const char *after)
{
    struct graph *graph = graph_from_text(before);
    graph_rewrite(graph, (rule *const[]){tested, NULL});
    assert_outcome(graph, before, after, F32_TOLERANCE);
}

void assert_passes_give(void (*run)(struct graph *graph), const char *before, const char *after,
                        double tolerance)
{
    struct graph *graph = graph_from_text(before);
    run(graph);
    assert_outcome(graph, before, after, tolerance);
}

void assert_keeps(rule *tested, const char *text)
{
    struct graph *graph = graph_from_text(text);
    char *printed = graph_to_text(graph);
    graph_destroy(graph);

    assert_rewrites(tested, text, printed);
    free(printed);
}
