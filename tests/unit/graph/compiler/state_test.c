/* State: an input that steps update in place, here a key/value cache of one page. */
#include "base/macros.h"
#include "graph/ops/paged.h"
#include "graph/runtime/runner.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

#define HEAD_SIZE 4

enum {
    INPUT_X,
    INPUT_POSITION,
    INPUT_PAGES,
    INPUT_CACHE,
    INPUT_COUNT,
};

static const struct shape shapes[INPUT_COUNT] = {
    [INPUT_X] = {4, {1, 1, 1, HEAD_SIZE}},
    [INPUT_POSITION] = {2, {1, 1}},
    [INPUT_PAGES] = {1, {1}},
    [INPUT_CACHE] = {5, {1, 1, 1, 2, (int64_t)PAGE_TOKENS *HEAD_SIZE}},
};

static struct fake_device fake;
static struct graph *graph;
static struct value *inputs[INPUT_COUNT];
static struct error err;

static void start(enum dtype cache_type)
{
    fake_device_init(&fake, 1);
    graph = graph_create(NULL);

    struct dims dims[INPUT_COUNT];
    for (int i = 0; i < INPUT_COUNT; i++)
        dims[i] = dims_from_shape(graph->dims, &shapes[i]);
    inputs[INPUT_X] = graph_input(graph, "x", DT_F32, &dims[INPUT_X]);
    inputs[INPUT_POSITION] = graph_input(graph, "position", DT_I32, &dims[INPUT_POSITION]);
    inputs[INPUT_PAGES] = graph_input(graph, "pages", DT_I32, &dims[INPUT_PAGES]);
    inputs[INPUT_CACHE] = graph_state(graph, "cache", cache_type, &dims[INPUT_CACHE]);
}

/* Stores -x as the token's value. The fake device has a kernel for that negation. */
static struct value *update(struct value *cache)
{
    struct value *x = inputs[INPUT_X];
    graph->scope = "value";
    struct value *value = build_unary(graph, FN_NEG, x);
    graph->scope = "update";
    return build_cache_write(graph, cache, x, value, inputs[INPUT_POSITION], 0);
}

/* With a scale of 0, it is the mean of the values so far. */
static struct value *attend(const char *name, struct value *cache)
{
    graph->scope = name;
    return build_paged_attention(graph, inputs[INPUT_X], cache, inputs[INPUT_PAGES],
                                 inputs[INPUT_POSITION], NULL, (struct paged_attrs){0});
}

static struct step *step_named(const struct program *program, const char *name)
{
    const struct plan *plan = &program->plans[0];
    for (size_t i = 0; i < plan->step_count; i++)
        if (strcmp(plan->steps[i]->name, name) == 0)
            return plan->steps[i];
    ck_abort_msg("no step is named %s", name);
    return NULL;
}

static void finish(struct program *program)
{
    program_release(program);
    fake_device_fini(&fake);
}

TEST(a_state_may_be_read_before_its_update)
{
    start(DT_F32);
    struct value *before = attend("before", inputs[INPUT_CACHE]);
    struct value *after = attend("after", update(inputs[INPUT_CACHE]));
    finish(compile_graph(graph, build_binary(graph, FN_ADD, before, after), &fake.devices));
}

TEST(the_earlier_value_of_a_state_may_not_be_read_after_its_update)
{
    start(DT_F32);
    struct value *after = attend("after", update(inputs[INPUT_CACHE]));
    struct value *stale = attend("stale", inputs[INPUT_CACHE]);
    graph_output(graph, "y", build_binary(graph, FN_ADD, after, stale));

    struct program *program;
    ASSERT_FAILS(program_compile(graph, &fake.devices, &program, &err), ST_INTERNAL,
                 "paged_attention 'stale' loads 'cache', but cache_write 'update' has stored over");
    fake_device_fini(&fake);
}

/* The second step even reads the state first, and may work in place. */
TEST_EACH(only_a_step_that_updates_a_state_may_store_to_it, 2)
{
    start(DT_F32);
    graph->scope = "reader";
    graph_output(graph, "negated", build_unary(graph, FN_NEG, inputs[INPUT_CACHE]));
    struct program *program =
        compile_graph(graph, attend("after", update(inputs[INPUT_CACHE])), &fake.devices);

    step_named(program, _i ? "reader" : "value")->out[0] = step_named(program, "update")->out[0];
    ASSERT_FAILS(plan_verify(&program->plans[0], &err), ST_INTERNAL,
                 "a state that it does not update");
    finish(program);
}

/* Gives the first element of y, for a token whose x is all `number`. */
static float run_token(struct program *program, struct runner *runner, struct tensor cache,
                       int32_t position, float number)
{
    float x[HEAD_SIZE] = {number, number, number, number};
    struct tensor tensors[INPUT_COUNT] = {
        tensor_dense(x, DT_F32, &shapes[INPUT_X]),
        tensor_dense(&position, DT_I32, &shapes[INPUT_POSITION]),
        tensor_dense(&(int32_t){0}, DT_I32, &shapes[INPUT_PAGES]),
        cache,
    };
    struct arena arena = {0};
    struct task task = {.inputs = tensors};
    ASSERT_OK(program_bind(program, (struct task_limits){GIB, .workspace_bytes = GIB}, &arena,
                           &task, &err));

    struct piece piece = {.task = &task, .item_count = 1};
    runner_run(runner, &piece, 1);
    ck_assert_msg(piece.status == ST_OK, "%s", piece.error.text);

    float result = *(const float *)task.outputs[0].data;
    task_fini(&task);
    arena_fini(&arena);
    return result;
}

/* The cache keeps its own type, whatever the graph's precision. */
TEST_EACH(a_graph_with_state_runs_on_the_host_and_remembers_between_batches, 3)
{
    static const enum precision precisions[] = {PRECISION_AUTO, PRECISION_F32, PRECISION_BF16};
    start(DT_F16);
    graph->precision = precisions[_i];
    struct program *program =
        compile_graph(graph, attend("after", update(inputs[INPUT_CACHE])), &fake.devices);
    ck_assert_ptr_eq(program->plans[0].device, &fake.device);

    struct runner *runner;
    uint16_t page[2 * PAGE_TOKENS * HEAD_SIZE] = {0};
    struct tensor cache = tensor_dense(page, DT_F16, &shapes[INPUT_CACHE]);
    ASSERT_OK(runner_create(&fake.device, fake.devices.host, &runner, &err));
    ck_assert_float_eq_tol(run_token(program, runner, cache, 0, 2), -2, 1e-6F);
    ck_assert_float_eq_tol(run_token(program, runner, cache, 1, 6), -4, 1e-6F);
    ck_assert_uint_eq(fake.launch_count, 0);

    runner_destroy(runner);
    finish(program);
}
