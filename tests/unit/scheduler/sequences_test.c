#include "scheduler/sequences.h"

#include <stdlib.h>

#include "base/macros.h"
#include "tests/unit/harness.h"

#define IDLE_NS 1000
#define STATE_BYTES ((size_t)100)

static const struct stateful models[] = {{.model.name = "a", .max_idle_ns = IDLE_NS},
                                         {.model.name = "b", .max_idle_ns = IDLE_NS}};

enum {
    STARTS = 1,
    ENDS = 2,
    TO_A = 4,
    TO_B = 8,
};

struct visit {
    struct sequence_party party;
    struct sequence_claim claims[COUNT_OF(models)];
    bool has_turn;
};

static struct sequence_store store;
static struct error err;
static uint64_t now_ns;

static void open_store(size_t count, size_t bytes)
{
    store = (struct sequence_store){.limits = {count, bytes}};
    sequence_store_init(&store);
    now_ns = 1;
}

static void on_turn(struct sequence_party *party)
{
    CONTAINER_OF(party, struct visit, party)->has_turn = true;
}

static enum status join(struct visit *visit, uint64_t id, unsigned marks)
{
    *visit = (struct visit){.party = {visit->claims, .on_turn = on_turn}};
    for (size_t i = 0; i < COUNT_OF(models); i++)
        if (marks & (unsigned)TO_A << i)
            visit->claims[visit->party.claim_count++] =
                (struct sequence_claim){&models[i], .max_waiting = 2};

    const struct parameter parameters[] = {
        {"sequence_id", PARAMETER_UINT, .natural = id},
        {"sequence_start", PARAMETER_BOOL, .boolean = marks & STARTS},
        {"sequence_end", PARAMETER_BOOL, .boolean = marks & ENDS},
    };
    struct request request = {.parameters = parameters, .parameter_count = COUNT_OF(parameters)};
    bool must_wait;
    TRY(sequences_join(&store, &visit->party, &request, now_ns, &must_wait, &err));
    visit->has_turn = !must_wait;
    return ST_OK;
}

/* Takes its turn, and makes new states as a model would. */
static enum status run(struct visit *visit, enum status outcome)
{
    ck_assert(visit->has_turn);
    enum status status = sequences_begin(&visit->party, &err);
    for (size_t i = 0; i < visit->party.claim_count && status == ST_OK; i++) {
        struct sequence_turn *turn = &visit->claims[i].turn;
        if (!turn->marks.ends && (turn->next_state = malloc(STATE_BYTES)))
            turn->next_state->size_bytes = STATE_BYTES;
    }
    return sequences_leave(&store, &visit->party, status == ST_OK ? outcome : status, now_ns, &err);
}

static enum status call(uint64_t id, unsigned marks)
{
    struct visit visit;
    TRY(join(&visit, id, marks));
    return run(&visit, ST_OK);
}

static void assert_holds(size_t count)
{
    struct sequence_usage usage = sequences_usage(&store);
    ck_assert_uint_eq(usage.count, count);
    ck_assert_uint_eq(usage.bytes, count * STATE_BYTES);
}

static void close_store(void)
{
    sequence_store_fini(&store);
    ck_assert(!store.groups && store.usage.count == 0 && store.usage.bytes == 0);
}

TEST(a_sequence_expires_once_idle_but_never_during_a_request)
{
    open_store(8, SIZE_MAX);
    ASSERT_OK(call(1, TO_A | STARTS));
    now_ns += IDLE_NS - 1;
    ASSERT_OK(call(2, TO_A | STARTS));
    ck_assert_uint_eq(sequences_expire(&store, now_ns), now_ns + 1);

    struct visit slow;
    ASSERT_OK(join(&slow, 1, TO_A));
    now_ns += (uint64_t)10 * IDLE_NS;
    ck_assert_uint_eq(sequences_expire(&store, now_ns), UINT64_MAX);
    assert_holds(1);
    ASSERT_OK(run(&slow, ST_OK));

    now_ns += IDLE_NS;
    ASSERT_FAILS(call(1, TO_A), ST_INVALID, "sequence 1 of model 'a' has not started");
    assert_holds(0);
    close_store();
}

TEST(evictions_prolong_a_sequence_only_once)
{
    open_store(8, SIZE_MAX);
    ASSERT_OK(call(1, TO_A | TO_B | STARTS));
    uint64_t due_ns = now_ns + IDLE_NS;
    sequences_note_eviction(&store, "a", now_ns);
    sequences_note_eviction(&store, "a", now_ns + EVICTION_GRACE_NS);

    ck_assert_uint_eq(sequences_expire(&store, due_ns), due_ns + EVICTION_GRACE_NS);
    assert_holds(1);
    sequences_expire(&store, due_ns + EVICTION_GRACE_NS);
    assert_holds(0);
    close_store();
}

TEST(a_party_waits_for_all_its_sequences_and_only_so_many_wait)
{
    struct visit a, b, both, last, refused;
    open_store(8, SIZE_MAX);
    ASSERT_OK(join(&a, 1, TO_A | STARTS));
    ASSERT_OK(join(&b, 1, TO_B | STARTS));
    ASSERT_OK(join(&both, 1, TO_A | TO_B));
    ASSERT_OK(join(&last, 1, TO_B | ENDS));
    ASSERT_FAILS(join(&refused, 1, TO_A | TO_B), ST_UNAVAILABLE, "--max-queue-requests");

    ASSERT_OK(run(&b, ST_OK));
    ck_assert(!both.has_turn && !last.has_turn);
    ASSERT_OK(run(&a, ST_OK));
    ck_assert(!last.has_turn);
    ASSERT_OK(run(&both, ST_OK));
    ASSERT_OK(run(&last, ST_OK));
    assert_holds(1);
    close_store();
}

TEST(those_behind_a_cancelled_request_fail_until_one_starts_anew)
{
    struct visit cancelled, behind, fresh;
    open_store(8, SIZE_MAX);
    ASSERT_OK(call(1, TO_A | STARTS));
    ASSERT_OK(join(&cancelled, 1, TO_A));
    ASSERT_OK(join(&behind, 1, TO_A));
    ASSERT_OK(join(&fresh, 1, TO_A | STARTS));

    ck_assert_int_eq(run(&cancelled, ST_CANCELLED), ST_CANCELLED);
    ASSERT_FAILS(run(&behind, ST_OK), ST_INVALID, "been cancelled");
    ASSERT_OK(run(&fresh, ST_OK));
    assert_holds(1);
    close_store();
}

TEST(a_party_that_meets_a_limit_leaves_nothing_behind)
{
    open_store(2, 3 * STATE_BYTES);
    ASSERT_OK(call(1, TO_B | STARTS));
    ASSERT_OK(call(2, TO_B | STARTS));
    ASSERT_FAILS(call(3, TO_A | TO_B | STARTS), ST_UNAVAILABLE, "--max-sequences");
    assert_holds(2);

    ASSERT_OK(call(1, TO_A | STARTS));
    ASSERT_FAILS(call(2, TO_A | STARTS), ST_UNAVAILABLE, "--max-sequence-bytes");
    assert_holds(3);

    /* At the limit, those that live can still go on. */
    ASSERT_OK(call(1, TO_A | TO_B));
    close_store();
}
