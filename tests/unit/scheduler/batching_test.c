/* Which rows share a batch, and what cancelling a job does to it. */
#include "base/macros.h"
#include "tests/unit/scheduler/rig.h"

TEST(jobs_that_queue_behind_a_busy_stream_share_a_batch)
{
    start(1, 1);
    occupy_stream(1);
    submit(2);
    submit(1);
    struct test_job *last = submit(3);
    ck_assert_uint_eq(scheduler_stats(queue).pending, 3);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(last), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 6);

    struct queue_stats stats = scheduler_stats(queue);
    ck_assert(stats.batch_items.count == 2 && stats.successes == 4 && stats.items == 7 &&
              stats.pending == 0);
    finish();
}

TEST(two_streams_work_at_once_on_one_request)
{
    start(2, 1);
    struct test_job *halves = submit(2 * BATCH_ROWS);
    fake_await(&fake, 2);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(halves), ST_OK);
    ck_assert_int_eq(rows_of_launch(0), BATCH_ROWS);

    /* Its first rows are those of any job, since all have one seed. */
    struct test_job *whole = submit(BATCH_ROWS);
    ck_assert_int_eq(outcome(whole), ST_OK);
    ck_assert_mem_eq(halves->task.outputs[0].data, whole->task.outputs[0].data,
                     whole->task.outputs[0].size_bytes);
    finish();
}

TEST(a_short_query_leads_the_next_batch_of_a_bulk_request)
{
    start(1, 1);
    struct test_job *bulk = submit(10 * BATCH_ROWS);
    fake_await(&fake, 1);
    struct test_job *query = submit(1);

    fake_pass(&fake);
    fake_pass(&fake);
    ck_assert_int_eq(outcome(query), ST_OK);
    ck_assert_int_eq(atomic_load(&bulk->endings), 0);
    finish();
}

TEST(a_short_query_shares_no_batch_with_a_long_item)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *bulk = prepare(program, 3);
    bulk->task.item_cost = INT64_C(1) << 40;
    enqueue(queue, bulk);
    struct test_job *query = submit(1);

    fake_pass(&fake);
    fake_pass(&fake);
    ck_assert_int_eq(rows_of_launch(1), 1);
    ck_assert_int_eq(outcome(query), ST_OK);
    finish();
}

TEST(a_job_of_many_tasks_fills_batches_and_ends_once)
{
    start(1, 1);
    struct task tasks[5];
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        tasks[i] = random_task(program, &arena, (struct shape){2, {3, WIDTH}}, 7);

    struct test_job *texts = prepare(program, 1);
    texts->job.tasks = tasks;
    texts->job.task_count = COUNT_OF(tasks);
    enqueue(queue, texts);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(texts), ST_OK);
    ck_assert_int_eq(rows_of_launch(0), BATCH_ROWS);
    ck_assert_int_eq(rows_of_launch(1), 15 - BATCH_ROWS);
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        ck_assert_mem_eq(tasks[i].outputs->data, tasks[0].outputs->data,
                         tasks[0].outputs->size_bytes);
        task_fini(&tasks[i]);
    }
    finish();
}

TEST(only_equal_programs_share_a_batch)
{
    start(1, 1);
    struct program *other = compile_layers(1);
    occupy_stream(1);
    submit(1);
    struct test_job *odd = submit_to(queue, other, 4);
    submit(2);
    program_release(other);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(odd), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 3);
    ck_assert_int_eq(rows_of_launch(2), 4);
    finish();
}

TEST(a_job_cancelled_in_the_queue_is_never_computed)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *unwanted = submit(3);
    struct test_job *wanted = submit(2);

    scheduler_cancel(&unwanted->job);
    scheduler_cancel(&unwanted->job);
    ck_assert_int_eq(outcome(unwanted), ST_CANCELLED);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(wanted), ST_OK);
    scheduler_cancel(&wanted->job);
    ck_assert_int_eq(rows_of_launch(1), 2);

    struct queue_stats stats = scheduler_stats(queue);
    ck_assert(stats.cancellations == 1 && stats.successes == 2 && stats.pending == 0);
    finish();
}

TEST(a_batch_stops_between_steps_once_all_its_jobs_are_cancelled)
{
    start(1, 5);
    struct test_job *bulk = submit(3 * BATCH_ROWS);
    fake_await(&fake, 1);

    scheduler_cancel(&bulk->job);
    ck_assert_int_eq(atomic_load(&bulk->endings), 0);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(bulk), ST_CANCELLED);
    ck_assert_uint_eq(fake.launch_count, 1);
    finish();
}

TEST(a_batch_goes_on_while_one_of_its_jobs_is_wanted)
{
    start(1, 2);
    struct test_job *alone = occupy_stream(1);
    struct test_job *unwanted = submit(1);
    struct test_job *wanted = submit(1);
    fake_pass(&fake);
    fake_pass(&fake);
    fake_await(&fake, 1);

    scheduler_cancel(&unwanted->job);
    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(unwanted), ST_CANCELLED);
    ck_assert_int_eq(outcome(wanted), ST_OK);
    ck_assert_mem_eq(wanted->task.outputs[0].data, alone->task.outputs[0].data,
                     wanted->task.outputs[0].size_bytes);
    finish();
}

static struct test_job *submit_round(int64_t rows, bool keeps_pace)
{
    struct test_job *job = prepare(program, rows);
    job->job.round = (struct round_traits){.is_ordered = true, .keeps_pace = keeps_pace};
    return enqueue(queue, job);
}

TEST(jobs_that_keep_pace_share_one_batch_with_a_little_of_a_prompt)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *prompt = submit_round(2 * BATCH_ROWS, false);
    for (int i = 0; i < 3; i++)
        submit_round(1, true);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(prompt), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 3 + 1);
    ck_assert_int_eq(rows_of_launch(2), BATCH_ROWS / 4);
    finish();
}

TEST(many_prompts_together_fill_only_a_quarter_of_a_batch)
{
    start(1, 1);
    occupy_stream(1);
    struct test_job *last = NULL;
    for (int i = 0; i < BATCH_ROWS; i++)
        last = submit_round(1, false);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(last), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), BATCH_ROWS / 4);
    finish();
}

TEST(a_free_stream_does_not_overtake_an_ordered_job)
{
    start(2, 1);
    struct test_job *ordered = submit_round(2 * BATCH_ROWS, false);
    fake_await(&fake, 1);
    submit(2);
    fake_await(&fake, 2);
    ck_assert_uint_eq(scheduler_stats(queue).pending, 0);

    fake_open_gate(&fake);
    ck_assert_int_eq(outcome(ordered), ST_OK);
    finish();
}

static struct gate gate;
static struct job *gated;
static sem_t has_closed;

static void on_open(struct gate *opened)
{
    (void)opened;
    scheduler_reconsider(gated);
}

/* The same task is the second round. */
static enum status close_once(struct job *job, struct error *err)
{
    (void)err;
    if (gated) {
        job->task_count = 0;
        return ST_OK;
    }

    gated = job;
    gate_close(&gate);
    sem_post(&has_closed);
    return ST_OK;
}

TEST_EACH(a_job_behind_a_closed_gate_lets_others_by_until_it_opens_or_is_cancelled, 2)
{
    start(1, 1);
    sem_init(&has_closed, 0, 0);
    gate.on_open = on_open;
    struct test_job *job = prepare(program, 3);
    job->job.gate = &gate;
    job->job.advance = close_once;

    fake_open_gate(&fake);
    enqueue(queue, job);
    sem_wait(&has_closed);
    ck_assert_int_eq(outcome(submit(1)), ST_OK);
    ck_assert_int_eq(rows_of_launch(1), 1);
    ck_assert_int_eq(atomic_load(&job->endings), 0);

    if (_i == 0)
        gate_open(&gate);
    else
        scheduler_cancel(&job->job);
    ck_assert_int_eq(outcome(job), _i == 0 ? ST_OK : ST_CANCELLED);
    finish();
}
