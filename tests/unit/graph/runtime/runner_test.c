#include "base/macros.h"
#include "graph/runtime/runner.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

/* linear, then a running sum that the fake device lacks, then softmax, over [batch,length,8]. */
static struct program *compile_mixed(const struct device_set *devices)
{
    struct graph *graph = graph_create(NULL);
    const struct dim *batch = graph_symbol(graph, "batch");
    struct dims shape = {3, {batch, graph_symbol(graph, "length"), dim_constant(graph->dims, 8)}};

    struct value *x = graph_input(graph, "x", DT_F32, &shape);
    struct value *weight = random_constant(graph, (struct shape){2, {8, 5}}, 1);
    x = build_product(graph, &op_matmul, x, weight, NULL, FN_COPY);
    x = build_cumsum(graph, x, (struct cumsum_attrs){.axis = 1});
    return compile_graph(graph, build_softmax(graph, x, 2), devices);
}

static void run(struct device *device, struct device *host, struct piece *pieces, size_t count)
{
    struct error err;
    struct runner *runner;
    ASSERT_OK(runner_create(device, host, &runner, &err));
    runner_run(runner, pieces, count);
    runner_destroy(runner);
}

TEST(a_device_and_the_host_share_a_batch_of_mixed_shapes)
{
    struct fake_device fake;
    fake_device_init(&fake, 1);
    struct device *host = fake.devices.host;
    struct device_set both = {host, {&fake.device, host}, 2};
    struct program *program = compile_mixed(&both);

    const struct shape shapes[] = {{3, {3, 7, 8}}, {3, {1, 0, 8}}, {3, {1, 2, 8}}};
    struct arena arena = {0};
    struct task tasks[3];
    struct task alone[3];
    for (size_t i = 0; i < 3; i++) {
        tasks[i] = random_task(program, &arena, shapes[i], i);
        alone[i] = random_task(program, &arena, shapes[i], i);
        run(host, host, &(struct piece){.task = &alone[i], .item_count = alone[i].item_count}, 1);
    }

    struct piece pieces[] = {
        {.task = &tasks[0], .first_item = 1, .item_count = 2},
        {.task = &tasks[1], .item_count = 1},
        {.task = &tasks[2], .item_count = 1},
        {.task = &tasks[0], .item_count = 1},
    };
    run(&fake.device, host, pieces, COUNT_OF(pieces));

    /* One packed launch for each op that it has, over 23 rows with no padding. */
    ck_assert_uint_eq(fake.launch_count, 2);
    ck_assert_uint_eq(fake.log[0].calls, 1);
    ck_assert_int_eq(fake.log[0].elements, 23 * 5);

    for (size_t i = 0; i < 3; i++) {
        ck_assert_int_eq(pieces[i].status, ST_OK);
        const float *got = tasks[i].outputs[0].data;
        const float *expected = alone[i].outputs[0].data;
        for (int64_t at = 0; at < shape_elements(&alone[i].outputs[0].shape); at++)
            ck_assert_float_eq_tol(got[at], expected[at], 1e-5F);
        task_fini(&tasks[i]);
        task_fini(&alone[i]);
    }

    program_release(program);
    arena_fini(&arena);
    fake_device_fini(&fake);
}

static struct value *keep_rows(struct graph *graph, struct value *x)
{
    return build_softmax(graph, x, 1);
}

static struct value *keep_rows_through_a_reshape(struct graph *graph, struct value *x)
{
    struct dims flat = {1, {dims_elements(graph->dims, &x->shape)}};
    return build_reshape(graph, build_unary(graph, FN_EXP, build_reshape(graph, x, &flat)),
                         &x->shape);
}

static struct value *mix_by_softmax(struct graph *graph, struct value *x)
{
    return build_softmax(graph, x, 0);
}

static struct value *mix_by_mean(struct graph *graph, struct value *x)
{
    struct value *mean = build_reduce(graph, x, (struct reduce_attrs){REDUCE_MEAN, 1});
    return build_binary(graph, FN_SUB, x, mean);
}

static struct value *mix_by_reshape(struct graph *graph, struct value *x)
{
    return build_reshape(graph, build_swap_axes(graph, x, 0, 1), &x->shape);
}

static struct value *mix_by_position(struct graph *graph, struct value *x)
{
    struct value *one = graph_scalar(graph, DT_F32, 1);
    struct value *positions = build_range(graph, one, one, x->shape.at[0]);
    struct dims column = {2, {x->shape.at[0], &dim_one}};
    return build_binary(graph, FN_ADD, x, build_reshape(graph, positions, &column));
}

static struct value *mix_by_count(struct graph *graph, struct value *x)
{
    struct value *count = build_cast(graph, graph_size(graph, x->shape.at[0]), DT_F32);
    return build_binary(graph, FN_DIV, x, count);
}

static struct value *mix_by_reversal(struct graph *graph, struct value *x)
{
    const struct dim *rows = x->shape.at[0];
    return build_slice(graph, x, 0, dim_sub(graph->dims, rows, &dim_one), rows, -1);
}

static const struct {
    struct value *(*build)(struct graph *graph, struct value *x);
    int64_t items;
} splits[] = {
    {keep_rows, 6},      {keep_rows_through_a_reshape, 6},
    {mix_by_softmax, 1}, {mix_by_mean, 1},
    {mix_by_reshape, 1}, {mix_by_position, 1},
    {mix_by_count, 1},   {mix_by_reversal, 1},
};

TEST_EACH(a_request_is_cut_into_items_only_if_its_rows_are_independent, COUNT_OF(splits))
{
    struct fake_device fake;
    fake_device_init(&fake, 1);

    struct graph *graph = graph_create(NULL);
    struct dims shape = {2, {graph_symbol(graph, "batch"), dim_constant(graph->dims, 4)}};
    struct value *y = splits[_i].build(graph, graph_input(graph, "x", DT_F32, &shape));
    struct program *program = compile_graph(graph, y, &fake.devices);

    struct arena arena = {0};
    struct task task = random_task(program, &arena, (struct shape){2, {6, 4}}, 0);
    ck_assert_int_eq(task.item_count, splits[_i].items);

    task_fini(&task);
    program_release(program);
    arena_fini(&arena);
    fake_device_fini(&fake);
}
