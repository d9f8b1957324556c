/* The scheduler's promises, under seeded loads in simulated time. */
#include <stdlib.h>

#include "base/macros.h"
#include "tests/unit/harness.h"
#include "tests/unit/scheduler/simulation.h"

#define SEEDS 8
#define QUERY_TOKENS 16

static struct request requests[4000];
static size_t count;
static uint64_t seed;

/* From `low` to `high`, both included. */
static int64_t draw(int64_t low, int64_t high)
{
    return low + (int64_t)(random_next(&seed) % (uint64_t)(high - low + 1));
}

/* The clock starts at one second, since 0 stands for "never". */
static struct request *add(uint64_t after_ns, int model, int64_t texts, int64_t tokens)
{
    ck_assert_uint_lt(count, COUNT_OF(requests));
    requests[count] = (struct request){SECONDS(1) + after_ns, model, texts, tokens, .priority = 0};
    return &requests[count++];
}

static int compare_arrivals(const void *a, const void *b)
{
    const struct request *x = a;
    const struct request *y = b;
    return (x->arrival_ns > y->arrival_ns) - (x->arrival_ns < y->arrival_ns);
}

/* Returns how long it took from the first arrival. */
static uint64_t run(uint64_t max_queue_ns)
{
    qsort(requests, count, sizeof *requests, compare_arrivals);
    return simulate(requests, count, max_queue_ns) - requests->arrival_ns;
}

static uint64_t latency_of(const struct request *request)
{
    return request->ended_ns - request->arrival_ns;
}

static void add_queries(uint64_t until_ns, int64_t mean_gap_ms, int models)
{
    for (uint64_t at_ns = MS(100); at_ns < until_ns; at_ns += MS(draw(1, 2 * mean_gap_ms)))
        add(at_ns, (int)draw(0, models - 1), 1, QUERY_TOKENS);
}

static void assert_queries_are_prompt(void)
{
    for (const struct request *request = requests; request < requests + count; request++)
        if (request->texts == 1 && request->tokens == QUERY_TOKENS)
            ck_assert_uint_le(latency_of(request), request_work_ns(request) + MS(50));
}

TEST_EACH(a_query_passes_long_documents_of_any_model, SEEDS)
{
    seed = (uint64_t)_i;
    for (int i = 0; i < 12; i++)
        add(MS(i), 0, 1, draw(6000, 8000));
    add_queries(SECONDS(8), 50, 2);

    run(0);
    assert_queries_are_prompt();
}

TEST_EACH(a_query_passes_bulk_requests, SEEDS)
{
    seed = (uint64_t)_i;
    for (int i = 0; i < 8; i++)
        add(MS(i), (int)draw(0, 1), draw(16, 64), draw(100, 500));
    add_queries(SECONDS(8), 50, 2);

    run(0);
    assert_queries_are_prompt();
}

TEST_EACH(large_jobs_end_in_order_and_not_all_at_the_end, SEEDS)
{
    seed = (uint64_t)_i;
    for (int i = 0; i < 12; i++)
        add(MS(i), 0, draw(40, 80), 64);
    run(0);

    uint64_t work_ns = 0;
    for (size_t i = 0; i < count; i++) {
        work_ns += request_work_ns(&requests[i]);
        ck_assert_uint_le(latency_of(&requests[i]), work_ns / SIMULATED_STREAMS + 512 * TOKEN_NS);
    }
}

TEST_EACH(a_flood_of_short_or_urgent_work_starves_no_large_job, SEEDS)
{
    seed = (uint64_t)_i;
    bool is_urgent = _i % 2 == 1;
    add(0, 0, 16, 512)->priority = is_urgent;

    /* Twice what the streams can do. */
    int64_t tokens = is_urgent ? 512 : 64;
    uint64_t gap_ns = (uint64_t)tokens * TOKEN_NS / SIMULATED_STREAMS / 2;
    for (uint64_t at_ns = 0; count < COUNT_OF(requests); add(at_ns, 0, 1, tokens))
        at_ns += (uint64_t)draw(1, 2 * (int64_t)gap_ns);
    run(0);

    /* One batch in eight, and half of each while it gives way. */
    uint64_t alone_ns = request_work_ns(requests) / SIMULATED_STREAMS;
    ck_assert_uint_le(latency_of(requests), 2 * (MAX_PASSES + 1) * alone_ns);
    ck_assert_uint_lt(requests->ended_ns, requests[count - 1].arrival_ns);
}

TEST_EACH(under_overload_what_is_accepted_starts_in_time_and_the_rest_is_refused, SEEDS)
{
    seed = (uint64_t)_i;
    const uint64_t bound_ns = SECONDS(2);
    const int models = 1 + _i % SIMULATED_MODELS;
    uint64_t at_ns = 0;
    for (int i = 0; i < 1000; i++) {
        struct request *request = add(at_ns, (int)draw(0, models - 1), draw(16, 32), 64);
        at_ns += request_work_ns(request) / SIMULATED_STREAMS / 10;
    }
    uint64_t taken_ns = run(bound_ns);

    uint64_t done_ns = 0;
    for (const struct request *request = requests; request < requests + count; request++) {
        if (request->was_admitted) {
            done_ns += request_work_ns(request);
            ck_assert_int_eq(request->job.status, ST_OK);
            ck_assert_uint_le(request->job.started_ns - request->arrival_ns, 2 * bound_ns);
        } else {
            ck_assert_int_eq(request->job.status, ST_UNAVAILABLE);
            ck_assert(strstr(request->job.error.text, "--max-queue-seconds"));
        }
    }
    ck_assert_uint_ge(done_ns, taken_ns * SIMULATED_STREAMS / 100 * 95);
    ck_assert_uint_lt(taken_ns, at_ns + 2 * bound_ns);
}

TEST(an_empty_queue_admits_any_job_and_a_full_one_still_admits_a_query)
{
    add(0, 0, 2048, 512);
    struct request *second = add(MS(500), 0, 2048, 512);
    struct request *query = add(MS(501), 0, 1, QUERY_TOKENS);
    struct request *elsewhere = add(MS(502), 1, 2048, 512);
    run(SECONDS(1));

    ck_assert(requests->was_admitted && query->was_admitted && elsewhere->was_admitted);
    ck_assert(!second->was_admitted);
}

TEST(a_job_that_cannot_start_by_its_deadline_is_refused_at_once)
{
    add(0, 0, 64, 512);
    struct request *hasty = add(MS(500), 0, 64, 512);
    struct request *patient = add(MS(501), 0, 64, 512);
    hasty->patience_ns = SECONDS(1);
    patient->patience_ns = SECONDS(10);
    run(0);

    ck_assert(!hasty->was_admitted && hasty->job.status == ST_EXPIRED);
    ck_assert(patient->was_admitted && patient->job.status == ST_OK);
}

TEST_EACH(every_job_of_a_random_load_ends_once, SEEDS)
{
    seed = (uint64_t)_i;
    for (uint64_t at_ns = 0; count < 1500; at_ns += MS(draw(0, 60))) {
        struct request *request = add(at_ns, (int)draw(0, SIMULATED_MODELS - 1),
                                      INT64_C(1) << draw(0, 4), INT64_C(1) << draw(1, 8));
        request->priority = (uint64_t)draw(0, 2);
        request->patience_ns = draw(0, 3) == 0 ? MS(draw(1, 500)) : 0;
    }
    run(SECONDS(5));

    for (const struct request *request = requests; request < requests + count; request++)
        if (request->job.started_ns != 0 && request->patience_ns != 0)
            ck_assert_uint_le(request->job.started_ns, request->arrival_ns + request->patience_ns);
}

TEST_EACH(a_slow_reader_holds_a_queue_up_only_for_so_long_once_that_is_in_a_hurry, 2)
{
    struct scheduler scheduler = {.config.max_queue_requests = 1};
    struct queue queue = {&scheduler, .policy.devices.count = 1};
    struct job job = {&(struct task){.item_count = 1}, .task_count = 1};
    queue.hurried_since_ns = _i == 0 ? 0 : SECONDS(95);

    struct error err;
    ASSERT_OK(queue_admit(&queue, &job, SECONDS(1), &err));

    /* Each round's output takes ten seconds to be read. */
    uint64_t now_ns = SECONDS(90);
    for (; now_ns < SECONDS(1000); job_unpause(&job, now_ns += SECONDS(10))) {
        batcher_remove(&queue.waiting, &job);
        job.unread_bytes = MAX_UNREAD_BYTES;
        if (job_resume(&job, ST_OK, &err, now_ns))
            break;
        job.unread_bytes = 0;
    }
    ck_assert_uint_eq(now_ns, _i == 0 ? SECONDS(1000) : SECONDS(130));
    ck_assert_int_eq(job.status, _i == 0 ? ST_OK : ST_UNAVAILABLE);
}
