/* Late sizes and a loop on a device, and the verifier's clause on them. */
#include <string.h>

#include "base/macros.h"
#include "graph/ir/subgraph.h"
#include "graph/ops/select.h"
#include "graph/runtime/runner.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

static struct fake_device fake;
static struct error err;

static struct value *doubled(struct graph *graph, struct value *x, int64_t times)
{
    struct graph *body = subgraph_create(graph);
    graph_output(body, "goes on", loop_carry(body, graph_scalar(graph, DT_BOOL, 1), 0));
    struct value *carried = loop_carry(body, x, 0);
    graph_output(body, "twice", build_binary(body, FN_ADD, carried, carried));

    struct value *results[2];
    build_loop(graph, graph_scalar(graph, DT_I64, (double)times), body, results);
    return results[1];
}

/* The positive elements of x, times -8. */
static struct program *compile(void)
{
    fake_device_init(&fake, 1);
    struct graph *graph = graph_create(NULL);
    struct value *x =
        graph_input(graph, "x", DT_F32, &(struct dims){1, {graph_symbol(graph, "n")}});

    graph->scope = "pick";
    struct value *at =
        build_nonzero(graph, build_binary(graph, FN_LESS, graph_scalar(graph, DT_F32, 0), x));
    at = build_reshape(graph, at, &(struct dims){1, {at->shape.at[1]}});
    x = doubled(graph, build_gather(graph, &op_gather, x, at, 0), 3);
    return compile_graph(graph, build_unary(graph, FN_NEG, x), &fake.devices);
}

static struct task task_for(struct program *program, struct arena *arena, const float *x,
                            int64_t count)
{
    struct task task = {.inputs = ARENA_NEW(arena, struct tensor, 1), .arena = arena};
    *task.inputs = tensor_dense((void *)x, DT_F32, &(struct shape){1, {count}});
    ASSERT_OK(program_bind(program, (struct task_limits){GIB, .workspace_bytes = GIB}, arena, &task,
                           &err));
    ck_assert(!tensor_is_present(task.outputs));
    return task;
}

TEST(a_device_runs_each_segment_and_each_trip_once_for_the_whole_batch)
{
    struct program *program = compile();
    struct arena arena = {0};
    const float x[] = {1, -2, 3, -4, 5};
    struct task tasks[] = {task_for(program, &arena, x, 5), task_for(program, &arena, x + 1, 1),
                           task_for(program, &arena, x + 1, 2)};
    struct piece pieces[COUNT_OF(tasks)];
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        pieces[i] = (struct piece){.task = &tasks[i], .item_count = 1};

    struct runner *runner;
    ASSERT_OK(runner_create(&fake.device, fake.devices.host, &runner, &err));
    runner_run(runner, pieces, COUNT_OF(pieces));
    runner_destroy(runner);

    const int64_t counts[] = {3, 0, 1};
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        ck_assert_int_eq(pieces[i].status, ST_OK);
        ck_assert_int_eq(tasks[i].outputs->shape.dims[0], counts[i]);
        task_fini(&tasks[i]);
    }
    for (size_t i = 0; i < 3; i++)
        ck_assert_float_eq(((float *)tasks[0].outputs->data)[i], -8 * x[2 * i]);
    ck_assert_float_eq(*(float *)tasks[2].outputs->data, -24);

    /* The comparison, three sums and the negation. */
    ck_assert_uint_eq(fake.launch_count, 5);
    ck_assert_uint_eq(fake.log[1].calls, 1);
    ck_assert_int_eq(fake.log[1].elements, 4);

    program_release(program);
    arena_fini(&arena);
    fake_device_fini(&fake);
}

static size_t place_of(const struct plan *plan, const char *label)
{
    size_t at = 0;
    while (strcmp(plan->steps[at]->label, label) != 0)
        at++;
    return at;
}

TEST(a_step_may_not_come_before_its_sizes)
{
    struct program *program = compile();
    struct plan *plan = &program->plans[0];
    struct step **steps = &plan->steps[place_of(plan, "resolve")];
    ck_assert_str_eq(steps[1]->label, "find_true");

    struct step *resolve = steps[0];
    steps[0] = steps[1];
    steps[1] = resolve;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "before its sizes are known");
    program_release(program);
    fake_device_fini(&fake);
}

TEST(a_late_buffer_may_not_lie_in_an_early_slot)
{
    struct program *program = compile();
    struct plan *plan = &program->plans[0];
    plan->steps[place_of(plan, "find_true")]->out[0].buffer->index =
        plan->steps[place_of(plan, "count_true")]->out[0].buffer->index;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "whose slot is another segment's");
    program_release(program);
    fake_device_fini(&fake);
}
