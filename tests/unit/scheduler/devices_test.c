/* Several devices, and their faults. */
#include "tests/unit/scheduler/rig.h"

TEST(a_batch_goes_to_the_device_with_the_fewest_busy_streams)
{
    start_devices(2, 3, 1);
    for (int busy = 1; busy <= 3; busy++) {
        submit(1);
        fake_await(&fake, busy);
        submit(1);
        fake_await(&twin, busy);
    }

    struct test_job *last = submit(1);
    ck_assert_uint_eq(scheduler_stats(queue).pending, 1);
    fake_open_gate(&twin);
    ck_assert_int_eq(outcome(last), ST_OK);
    ck_assert_uint_eq(scheduler_device_stats(scheduler, &twin.device).batches, 4);
    finish();
}

TEST(one_request_spreads_over_every_stream_of_every_device)
{
    start_devices(2, 2, 1);
    submit(4 * BATCH_ROWS);
    fake_await(&fake, 2);
    fake_await(&twin, 2);
    ck_assert_uint_eq(scheduler_stats(queue).batch_items.count, 4);
    finish();
}

static enum status fail_call(struct error *error)
{
    return fail(error, ST_INTERNAL, "a passing fault");
}

TEST(a_device_fault_fails_the_job_with_its_reason)
{
    start(1, 1);
    struct test_job *job = submit(3 * BATCH_ROWS);
    fake_await(&fake, 1);
    fake.check_call = fail_call;

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(job), ST_INTERNAL);
    ck_assert_str_eq(job->job.error.text, "a passing fault");
    ck_assert_uint_eq(scheduler_stats(queue).failures, 1);

    fake.check_call = NULL;
    ck_assert_int_eq(outcome(submit(1)), ST_OK);
    finish();
}

TEST(a_shortage_of_device_memory_fails_only_that_batch)
{
    start(2, 1);
    struct test_job *running = occupy_stream(1);
    fake.is_full = true;

    struct test_job *unlucky = submit(BATCH_ROWS);
    ck_assert_int_eq(outcome(unlucky), ST_UNAVAILABLE);
    ck_assert_str_eq(unlucky->job.error.text, "fake: out of memory");
    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(running), ST_OK);

    fake.is_full = false;
    ck_assert_int_eq(outcome(submit(2 * BATCH_ROWS)), ST_OK);
    ck_assert(scheduler_has_device(scheduler));
    finish();
}

TEST(a_lost_device_fails_its_batch_and_leaves_the_rest_to_the_others)
{
    start_devices(2, 1, 1);
    struct test_job *doomed = occupy_stream(1);
    struct test_job *spared = submit(1);
    fake_await(&twin, 1);
    struct test_job *queued = submit(3 * BATCH_ROWS);

    fake.device.is_lost = true;
    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(doomed), ST_UNAVAILABLE);
    ck_assert_str_eq(doomed->job.error.text, "fake is lost");

    fake_open_gate(&twin);
    ck_assert(outcome(spared) == ST_OK && outcome(queued) == ST_OK && outcome(submit(1)) == ST_OK);
    ck_assert_uint_eq(scheduler_device_stats(scheduler, &fake.device).batches, 1);
    ck_assert(scheduler_has_device(scheduler) && queue_has_device(queue));
    finish();
}

TEST(a_queue_whose_device_is_lost_refuses_while_the_others_serve)
{
    start_devices(2, 1, 1);
    struct queue *placed = add_queue((struct queue_policy){.devices = fake.devices});
    fake.device.is_lost = true;
    fake_open_gate(&twin);

    ck_assert_int_eq(outcome(submit_to(placed, program, 1)), ST_UNAVAILABLE);
    ck_assert_int_eq(outcome(submit(1)), ST_OK);
    ck_assert(scheduler_has_device(scheduler) && !queue_has_device(placed));
    finish();
}

TEST(with_no_device_left_every_job_ends)
{
    start_devices(2, 1, 1);
    struct test_job *bulk = submit(5 * BATCH_ROWS);
    fake_await(&fake, 1);
    fake_await(&twin, 1);
    struct test_job *queued = submit(1);

    fake.device.is_lost = twin.device.is_lost = true;
    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(queued), ST_UNAVAILABLE);
    ck_assert_str_eq(queued->job.error.text, "the model has no device left; lost: fake twin");
    ck_assert_int_eq(atomic_load(&bulk->endings), 0);

    fake_open_gate(&twin);
    ck_assert(outcome(bulk) == ST_UNAVAILABLE && outcome(submit(1)) == ST_UNAVAILABLE);
    ck_assert(!scheduler_has_device(scheduler) && scheduler_stats(queue).pending == 0);
    finish();
}
