#include "base/arena.h"
#include "base/macros.h"
#include "base/quota.h"
#include "tests/unit/harness.h"

TEST(a_grown_array_keeps_its_elements)
{
    struct arena arena = {0};
    int *numbers = NULL;
    for (int i = 0; i < 5000; i++) {
        numbers = arena_grow(&arena, numbers, (size_t)i, sizeof *numbers);
        numbers[i] = i;
        ck_assert_str_eq(arena_strndup(&arena, "between", 3), "bet");
    }

    for (int i = 0; i < 5000; i++)
        ck_assert_int_eq(numbers[i], i);
    arena_fini(&arena);
}

TEST(an_overflowing_size_is_refused)
{
    struct error err;
    struct arena arena = {0};
    ck_assert_ptr_null(arena_calloc(&arena, SIZE_MAX / 2 + 2, 2));
    ASSERT_FAILS(arena_fail(&arena, &err), ST_UNAVAILABLE, "out of memory");
}

TEST(what_a_child_holds_counts_against_its_parent_and_its_siblings)
{
    struct error err;
    struct quota quota = {.limit_bytes = MIB, .flag = "--cap"};
    for (int asks_sibling = 0; asks_sibling < 2; asks_sibling++) {
        struct arena parent = {.quota = &quota};
        struct arena child = arena_child(&parent);
        struct arena sibling = arena_child(&parent);
        struct arena *asker = asks_sibling ? &sibling : &parent;
        ck_assert_ptr_nonnull(arena_alloc(&child, 700 * KIB));
        ck_assert_ptr_null(arena_alloc(asker, 700 * KIB));

        /* The verdict outlasts the child, and an allocation that works. */
        arena_fini(&child);
        ck_assert_ptr_nonnull(arena_alloc(asker, 100 * KIB));
        ASSERT_FAILS(arena_fail(asker, &err), ST_TOO_LARGE, "--cap");
        arena_fini(asker);
    }
}

TEST(what_a_child_has_freed_no_longer_counts)
{
    struct error err;
    struct quota quota = {.limit_bytes = MIB, .flag = "--cap"};
    struct arena parent = {.quota = &quota};
    struct arena child = arena_child(&parent);
    ck_assert_ptr_nonnull(arena_alloc(&child, 700 * KIB));
    arena_fini(&child);

    ck_assert(quota_take(&quota, 700 * KIB));
    ck_assert_ptr_null(arena_alloc(&parent, 700 * KIB));
    ASSERT_FAILS(arena_fail(&parent, &err), ST_UNAVAILABLE, "other work");
}

TEST(a_refusal_tells_a_busy_quota_from_a_hopeless_size)
{
    struct error err;
    struct quota quota = {.limit_bytes = MIB, .flag = "--cap"};
    struct arena first = {.quota = &quota};
    struct arena second = {.quota = &quota};
    ck_assert_ptr_nonnull(arena_alloc(&first, 700 * KIB));

    ck_assert_ptr_null(arena_alloc(&second, 700 * KIB));
    ASSERT_FAILS(arena_fail(&second, &err), ST_UNAVAILABLE, "1048576 bytes (--cap)");
    ck_assert_ptr_null(arena_alloc(&first, 700 * KIB));
    ASSERT_FAILS(arena_fail(&first, &err), ST_TOO_LARGE, "1048576 bytes (--cap)");

    struct arena child = arena_child(&first);
    ck_assert_ptr_null(arena_alloc(&child, 700 * KIB));
    ASSERT_FAILS(arena_fail(&child, &err), ST_TOO_LARGE, "1048576 bytes (--cap)");

    arena_fini(&first);
    ck_assert_ptr_nonnull(arena_alloc(&second, 700 * KIB));
    arena_fini(&second);
    ck_assert_uint_eq(atomic_load(&quota.used_bytes), 0);
}
