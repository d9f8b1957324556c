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

static int64_t headroom_for(const char *membership)
{
    put("membership", membership);
    return cgroup_memory_headroom(scratch_path("membership").text, scratch_folder());
}

TEST(cached_files_count_as_free_and_shared_memory_does_not)
{
    ck_assert_int_eq(symlink(".", scratch_path("memory").text), 0);
    put("memory.stat", "file 500\nshmem 200\ninactive_file 100\nactive_file 200\n"
                       "total_inactive_file 10\ntotal_active_file 20\n");

    put("memory.current", "900\n");
    ck_assert_int_eq(headroom_for("0::/\n"), INT64_MAX);
    put("memory.max", "1000\n");
    ck_assert_int_eq(headroom_for("0::/\n"), 400);
    put("memory.high", "500\n");
    ck_assert_int_eq(headroom_for("0::/\n"), 1);

    put("memory.usage_in_bytes", "900\n");
    put("memory.limit_in_bytes", "9223372036854771712\n");
    ck_assert_int_eq(headroom_for("4:memory:/pod\n"), INT64_MAX);
    put("memory.limit_in_bytes", "1000\n");
    ck_assert_int_eq(headroom_for("4:memory:/pod\n"), 130);
}
