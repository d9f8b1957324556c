#include <stdio.h>

#include "base/macros.h"
#include "server/telemetry/trace_context.h"
#include "tests/unit/harness.h"

#define TRACE "0af7651916cd43dd8448eb211c80319c"
#define PARENT "b7ad6b7169203331"
#define HEADER(name, value) name "\0" value "\0"

static const struct {
    const char *value;
    int flags; /* or -1 */
} parents[] = {
    {"00-" TRACE "-" PARENT "-01", 1},
    {"00-" TRACE "-" PARENT "-00", 0},
    {"00-" TRACE "-" PARENT "-ff", 3},
    {" \t00-" TRACE "-" PARENT "-01 \t", 1},
    {"cc-" TRACE "-" PARENT "-01", 1},
    {"cc-" TRACE "-" PARENT "-01-more", 1},
    {"cc-" TRACE "-" PARENT "-01.more", -1},
    {"00-" TRACE "-" PARENT "-01-more", -1},
    {"ff-" TRACE "-" PARENT "-01", -1},
    {"00-" TRACE "-" PARENT "-0A", -1},
    {"00-" TRACE "-" PARENT "-1", -1},
    {"00-" TRACE "-" PARENT, -1},
    {"00-" TRACE "0-" PARENT "-01", -1},
    {"00-" TRACE "-0000000000000000-01", -1},
    {"00-00000000000000000000000000000000-" PARENT "-01", -1},
    {"00", -1},
    {"", -1},
};

TEST_EACH(a_traceparent_is_read_as_the_standard_says, COUNT_OF(parents))
{
    char headers[128] = "TraceParent";
    stpcpy(headers + sizeof "TraceParent", parents[_i].value);

    struct trace_context context;
    ck_assert_int_eq(trace_context_read(headers, &context), parents[_i].flags >= 0);
    if (parents[_i].flags < 0)
        return;
    ck_assert_uint_eq(context.trace_high, 0x0af7651916cd43dd);
    ck_assert_uint_eq(context.trace_low, 0x8448eb211c80319c);
    ck_assert_uint_eq(context.parent_id, 0xb7ad6b7169203331);
    ck_assert_int_eq(context.flags, parents[_i].flags);
}

TEST(two_traceparents_count_as_none)
{
#define ONE HEADER("traceparent", "00-" TRACE "-" PARENT "-01")
    struct trace_context context;
    ck_assert(trace_context_read(ONE, &context));
    ck_assert(!trace_context_read(ONE HEADER("a", "b") ONE, &context));
}

#define STATE(value) HEADER("tracestate", value)
static const struct {
    const char *headers, *state;
} states[] = {
    {"", ""},
    {STATE("a=1"), "a=1"},
    {STATE("a=1 ,\t, t@s= x y "), "a=1,t@s= x y"},
    {STATE("a=1") HEADER("other", "c=3") STATE("") STATE("b=2"), "a=1,b=2"},
    {STATE("a=1,B=2"), ""},
    {STATE("a=1,@b=2"), ""},
    {STATE("a=1,b"), ""},
    {STATE("a=1,b="), ""},
    {STATE("a=1=2"), ""},
    {STATE("a=\xff"), ""},
};

TEST_EACH(a_tracestate_is_kept_only_if_it_is_right, COUNT_OF(states))
{
    char state[TRACE_STATE_BYTES + 1];
    trace_state_read(states[_i].headers, state);
    ck_assert_str_eq(state, states[_i].state);
}

TEST(a_long_tracestate_loses_whole_members_from_its_end)
{
    char headers[1024] = "tracestate", state[TRACE_STATE_BYTES + 1];
    char *value = headers + sizeof "tracestate";
    snprintf(value, 1000, "a=%0254d,b=%0253d,c=1", 1, 2);
    trace_state_read(headers, state);
    value[TRACE_STATE_BYTES] = '\0';
    ck_assert_str_eq(state, value);
}
