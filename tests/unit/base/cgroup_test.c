#include <unistd.h>

#include "base/cgroup.h"
#include "tests/fuzz/target.h"
#include "tests/unit/harness.h"

static void put(const char *name, const char *text)
{
    scratch_write(name, (struct text){text, strlen(text)});
}

static int64_t limit_for(const char *membership)
{
    put("membership", membership);
    return cgroup_memory_limit(scratch_path("membership").text, scratch_folder());
}

TEST(the_tightest_limit_on_memory_counts)
{
    /* So that the scratch folder stays flat, and every group is the same one. */
    ck_assert_int_eq(symlink(".", scratch_path("memory").text), 0);

    ck_assert_int_eq(limit_for("0::/\n"), INT64_MAX);
    put("memory.max", "max\n");
    ck_assert_int_eq(limit_for("0::/\n"), INT64_MAX);
    put("memory.high", "3000000000\n");
    ck_assert_int_eq(limit_for("0::/\n"), 3000000000);
    put("memory.max", "2147483648\n");
    ck_assert_int_eq(limit_for("0::/only/the/root/exists\n"), 2147483648);
    put("memory.high", "1000\n");
    ck_assert_int_eq(limit_for("0::/\n"), 1000);

    put("memory.limit_in_bytes", "4096\n");
    ck_assert_int_eq(limit_for("4:memory:/pod\n"), 4096);
    ck_assert_int_eq(limit_for("4:cpu:/pod\nbroken\n"), INT64_MAX);
}
