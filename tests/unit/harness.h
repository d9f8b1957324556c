/* harness.h: libcheck tests that register themselves, so that no list of them is kept by hand.
 *
 * A test's suite is its folder and its case is its file: CK_RUN_SUITE=graph and
 * CK_RUN_CASE=dims_test.c each pick a part. Every test runs in a process of its own. */
#pragma once

#include <stdint.h>
#include <string.h>

/* libcheck has a deprecated macro with the name of ours. */
#pragma push_macro("fail")
#undef fail
#include <check.h>
#undef fail
#pragma pop_macro("fail")

#include "base/status.h"

void harness_register(const char *file, const TTest *test, int runs);

/* A test that runs `runs` times, with `_i` counting from 0. */
#define TEST_EACH(name, runs)                                        \
    static void name(int _i);                                        \
    __attribute__((constructor)) static void register_##name(void)   \
    {                                                                \
        static const TTest test = {#name, name, __FILE__, __LINE__}; \
        harness_register(__FILE__, &test, (int)(runs));              \
    }                                                                \
    static void name(int _i __attribute__((unused)))

#define TEST(name) TEST_EACH(name, 1)

/* Reports something that cannot be tested on this machine. The test should then return. */
void harness_skip(const char *format, ...) PRINTF_LIKE(1, 2);

/* Both need a `struct error err` in scope. */
#define ASSERT_OK(call) ck_assert_msg((call) == ST_OK, "%s: %s", #call, err.text)
#define ASSERT_FAILS(call, status, part)                                                      \
    do {                                                                                      \
        ck_assert_int_eq(call, status);                                                       \
        ck_assert_msg(strstr(err.text, part), "\"%s\" does not hold \"%s\"", err.text, part); \
    } while (0)

/* SplitMix64: the same sequence on every machine. */
uint64_t random_next(uint64_t *state);

/* Uniform in [-1, 1). */
double random_signed(uint64_t *state);
