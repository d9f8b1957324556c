/* Each test breaks one clause of the buffer rule in a plan that the compiler made. */
#include "kernels/call_draft.h"
#include "tests/unit/fake_device.h"
#include "tests/unit/harness.h"

static struct fake_device fake;
static struct program *program;
static struct plan *plan;
static struct error err;

/* pack, upload, linear "first", linear "second", softmax "third", add "fourth", download, unpack */
enum {
    PACK,
    UPLOAD,
    FIRST,
    SECOND,
    THIRD,
    FOURTH,
    DOWNLOAD,
    UNPACK,
};

static void start(void)
{
    fake_device_init(&fake, 1);
    struct graph *graph = graph_create(NULL);
    struct dims shape = {2, {graph_symbol(graph, "batch"), dim_constant(graph->dims, 4)}};
    struct value *x = graph_input(graph, "x", DT_F32, &shape);
    struct value *weight = random_constant(graph, (struct shape){2, {4, 4}}, 1);

    graph->scope = "first";
    struct value *first = build_product(graph, &op_matmul, x, weight, NULL, FN_COPY);
    graph->scope = "second";
    struct value *second = build_product(graph, &op_matmul, first, weight, NULL, FN_COPY);
    graph->scope = "third";
    struct value *third = build_softmax(graph, second, 1);
    graph->scope = "fourth";

    program = compile_graph(graph, build_binary(graph, FN_ADD, third, first), &fake.devices);
    plan = &program->plans[0];
    ck_assert_uint_eq(plan->step_count, UNPACK + 1);
    ASSERT_OK(plan_verify(plan, &err));
}

static struct plan_buffer *result_of(int step)
{
    return plan->steps[step]->out[0].buffer;
}

TEST(the_planner_reuses_slots_and_works_in_place)
{
    start();
    ck_assert_uint_eq(result_of(THIRD)->index, result_of(SECOND)->index);
    ck_assert_uint_eq(result_of(SECOND)->index, result_of(UPLOAD)->index);
    ck_assert_uint_eq(plan->slot_count, 3);
}

TEST(a_step_may_not_store_where_it_loads)
{
    start();
    result_of(SECOND)->index = result_of(FIRST)->index;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "linear 'second' loads");
}

TEST(working_in_place_needs_an_op_that_allows_it)
{
    start();
    plan->steps[THIRD]->in_place = false;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "from the bytes where it stores");
}

TEST(working_in_place_needs_identical_views)
{
    start();
    struct view *view = &plan->steps[THIRD]->in[0].view;
    view->strides[0] = &dim_one;
    view->strides[1] = view->shape.at[0];
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "softmax 'third' loads");
}

TEST(a_reader_must_run_before_the_next_writer)
{
    start();
    result_of(THIRD)->index = result_of(FIRST)->index;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "add 'fourth' loads");
    ck_assert_ptr_nonnull(strstr(err.text, "softmax 'third' has stored over it"));
}

TEST(a_reader_must_run_after_its_writer)
{
    start();
    struct step *upload = plan->steps[UPLOAD];
    plan->steps[UPLOAD] = plan->steps[FIRST];
    plan->steps[FIRST] = upload;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "before anything has stored it");
}

TEST(the_host_needs_a_fence_after_the_device)
{
    start();
    plan->steps[UNPACK]->needs_fence = false;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "with no fence after download");
}

TEST(a_step_cannot_read_another_memory)
{
    start();
    plan->steps[FIRST]->in[0].buffer = result_of(PACK);
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "in another memory");
}

TEST(inputs_are_never_stored_to)
{
    start();
    plan->steps[UNPACK]->out[0].buffer = plan->steps[PACK]->in[0].buffer;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "stores to 'x', an input or a weight");
}

TEST(weights_are_never_stored_to)
{
    start();
    plan->steps[SECOND]->out[0] = plan->steps[FIRST]->in[1];
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "an input or a weight");
}

TEST(a_view_stays_inside_its_buffer)
{
    start();
    plan->steps[FIRST]->in[1].view.offset = &dim_one;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "linear 'first' reaches outside");
}

TEST(every_output_is_stored)
{
    start();
    plan->step_count--;
    ASSERT_FAILS(plan_verify(plan, &err), ST_INTERNAL, "never stores output 0");
}

TEST(a_batch_is_checked_by_its_addresses)
{
    start();
    float memory[12];
    struct shape four = {1, {4}};
    struct call_draft drafts[2] = {
        {.in = {tensor_dense(memory, DT_F32, &four)}, .out = {tensor_dense(memory, DT_F32, &four)}},
        {.in = {tensor_dense(memory + 4, DT_F32, &four)},
         .out = {tensor_dense(memory + 8, DT_F32, &four)}},
    };
    struct call calls[] = {call_of(&drafts[0]), call_of(&drafts[1])};
    ASSERT_OK(step_verify_calls(plan->steps[THIRD], calls, 2, &err));
    ASSERT_FAILS(step_verify_calls(plan->steps[FIRST], calls, 2, &err), ST_INTERNAL, "'first'");

    drafts[1].in[0].data = memory + 3;
    ASSERT_FAILS(step_verify_calls(plan->steps[THIRD], calls, 2, &err), ST_INTERNAL, "'third'");
}
