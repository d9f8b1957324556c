/* Fairness, limits, priorities, deadlines, delays, and a queue's own streams and devices. */
#include "base/clock.h"
#include "tests/unit/scheduler/rig.h"

#define HOUR_NS UINT64_C(3600000000000)

TEST(a_busy_model_does_not_starve_another)
{
    start(1, 1);
    struct queue *other = add_queue((struct queue_policy){0});

    struct test_job *busy = submit(10 * BATCH_ROWS);
    fake_await(&fake, 1);
    struct test_job *newcomer = submit_to(other, program, 3);

    fake_pass(&fake);
    fake_pass(&fake);
    ck_assert_int_eq(rows_of_launch(1), 3);
    ck_assert_int_eq(outcome(newcomer), ST_OK);
    ck_assert_int_eq(atomic_load(&busy->endings), 0);
    finish();
}

TEST(a_full_queue_refuses_and_recovers)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *last = NULL;
    for (int i = 0; i < 20; i++)
        last = submit(1);

    struct error err;
    struct test_job *extra = prepare(program, 1);
    ASSERT_FAILS(scheduler_submit(queue, &extra->job, &err), ST_UNAVAILABLE,
                 "20 requests are waiting (--max-queue-requests)");
    task_fini(&extra->task);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(last), ST_OK);
    ck_assert_int_eq(outcome(submit(1)), ST_OK);
    finish();
}

TEST(a_full_queue_takes_the_next_job_of_a_request_that_has_begun)
{
    start(1, 1);
    occupy_stream(1);
    for (int i = 0; i < 20; i++)
        submit(1);

    struct test_job *next = prepare(program, 1);
    next->job.is_continuation = true;
    enqueue(queue, next);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(next), ST_OK);
    finish();
}

TEST(an_urgent_job_goes_first_and_shares_no_batch_with_the_others)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *humble = submit_ranked(1, 3);
    submit_ranked(2, 2);
    submit_ranked(3, 1);
    submit_ranked(4, 1);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(humble), ST_OK);
    ck_assert(rows_of_launch(1) == 7 && rows_of_launch(2) == 2 && rows_of_launch(3) == 1);
    finish();
}

TEST(a_flood_of_urgent_work_starves_nobody)
{
    start(1, 1);
    occupy_stream(1);
    submit_ranked(3, 9);
    struct test_job *flood = submit_ranked(3 * MAX_PASSES * BATCH_ROWS, 1);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(flood), ST_OK);
    ck_assert_int_eq(rows_of_launch(MAX_PASSES), BATCH_ROWS);
    ck_assert_int_eq(rows_of_launch(MAX_PASSES + 1), 3);
    finish();
}

TEST(a_late_job_is_never_computed)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *late = prepare(program, 3);
    late->job.deadline_ns = clock_now_ns();
    enqueue(queue, late);
    struct test_job *timely = prepare(program, 2);
    timely->job.deadline_ns = clock_now_ns() + HOUR_NS;
    enqueue(queue, timely);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(late), ST_EXPIRED);
    ck_assert_int_eq(outcome(timely), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 2);
    finish();
}

TEST(a_job_can_expire_while_every_stream_is_busy)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *late = prepare(program, 1);
    late->job.deadline_ns = clock_now_ns();
    enqueue(queue, late);
    struct test_job *timely = prepare(program, 1);
    timely->job.deadline_ns = clock_now_ns() + HOUR_NS;
    enqueue(queue, timely);

    ck_assert_uint_eq(scheduler_expire(scheduler), timely->job.deadline_ns);
    ck_assert_int_eq(outcome(late), ST_EXPIRED);
    ck_assert_uint_eq(scheduler_stats(queue).pending, 1);
    finish();
}

TEST(each_priority_has_its_own_limit)
{
    start(1, 1);
    occupy_stream(1);
    submit_ranked(1, 2);

    struct error err;
    struct test_job *job = prepare(program, 1);
    job->job.priority = 2;
    job->job.max_peers = 1;
    ASSERT_FAILS(scheduler_submit(queue, &job->job, &err), ST_UNAVAILABLE, "max_queue_size");
    job->job.priority = 1;
    enqueue(queue, job);
    finish();
}

TEST(a_delay_holds_jobs_until_they_are_enough)
{
    start(1, 1);
    struct queue *slow =
        add_queue((struct queue_policy){.max_delay_ns = HOUR_NS, .enough_items = 3});
    fake_open_gate(&fake);
    struct test_job *first = submit_to(slow, program, 2);
    ck_assert_int_eq(outcome(submit(5)), ST_OK);
    ck_assert_uint_eq(scheduler_stats(slow).pending, 1);

    submit_to(slow, program, 1);
    ck_assert_int_eq(outcome(first), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 3);
    finish();
}

TEST(a_delay_ends)
{
    const uint64_t delay_ns = 2000000;
    start(1, 1);
    fake_open_gate(&fake);

    struct test_job *job =
        submit_to(add_queue((struct queue_policy){.max_delay_ns = delay_ns}), program, 1);
    ck_assert_int_eq(outcome(job), ST_OK);
    ck_assert_uint_ge(job->job.started_ns, job->job.submitted_ns + delay_ns);
    finish();
}

TEST(a_batch_keeps_to_its_limit_on_items)
{
    start(1, 1);
    struct queue *small = add_queue((struct queue_policy){.max_batch_items = 3});
    occupy_stream(1);
    submit_to(small, program, 2);
    submit_to(small, program, 2);

    finish();
    ck_assert(rows_of_launch(1) == 3 && rows_of_launch(2) == 1);
}

TEST(a_queue_gets_more_streams_than_the_device_would_choose)
{
    start(1, 1);
    submit_to(add_queue((struct queue_policy){.streams = {3}}), program, 5 * BATCH_ROWS);
    fake_await(&fake, 3);

    struct device_stats stats = scheduler_device_stats(scheduler, &fake.device);
    ck_assert(stats.streams == 3 && stats.busy_streams == 3);
    finish();
}

TEST(a_queue_with_one_stream_leaves_the_other_free)
{
    start(2, 1);
    struct queue *narrow = add_queue((struct queue_policy){.streams = {1}});
    submit_to(narrow, program, 5 * BATCH_ROWS);
    fake_await(&fake, 1);
    occupy_stream(2);

    ck_assert_uint_eq(scheduler_stats(narrow).batch_items.count, 1);
    finish();
}

TEST(a_queue_placed_on_the_host_needs_no_stream_of_the_accelerator)
{
    start(1, 1);
    struct device *host = fake.devices.host;
    struct queue_policy policy = {.devices = {host, {host}, 1}};
    struct graph *graph = graph_create(NULL);
    struct dims shape = {2, {graph_symbol(graph, "batch"), dim_constant(graph->dims, WIDTH)}};
    struct value *x = graph_input(graph, "x", DT_F32, &shape);
    struct program *on_host =
        compile_graph(graph, build_binary(graph, FN_ADD, x, x), &policy.devices);
    struct queue *placed = add_queue(policy);
    occupy_stream(1);

    ck_assert_int_eq(outcome(submit_to(placed, on_host, 2)), ST_OK);
    ck_assert_uint_eq(scheduler_device_stats(scheduler, host).batches, 1);
    scheduler_remove_queue(placed);
    program_release(on_host);
    finish();
}
