#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cpu_count.h"
#include "tests/unit/harness.h"

static void write_text(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int limit_for(const char *membership)
{
    write_text("membership", membership);
    return cgroup_cpu_limit("membership", ".");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

TEST(the_tightest_quota_of_any_ancestor_counts)
{
    char mount[] = "/tmp/cgroup-XXXXXX";
    ck_assert(mkdtemp(mount) && chdir(mount) == 0);
    ck_assert(mkdir("pod", 0700) == 0 && mkdir("pod/app", 0700) == 0 && mkdir("cpu", 0700) == 0);

    write_text("pod/app/cpu.max", "max 100000\n");
    ck_assert_int_eq(limit_for("0::/pod/app\n"), INT_MAX);
    write_text("pod/cpu.max", "350000 100000\n");
    ck_assert_int_eq(limit_for("0::/pod/app\n"), 3);
    write_text("pod/app/cpu.max", "20000 100000\n");
    ck_assert_int_eq(limit_for("0::/pod/app\n"), 1);

    write_text("cpu/cpu.cfs_period_us", "50000\n");
    write_text("cpu/cpu.cfs_quota_us", "-1\n");
    ck_assert_int_eq(limit_for("2:cpu,cpuacct:/\n"), INT_MAX);
    write_text("cpu/cpu.cfs_quota_us", "200000\n");
    ck_assert_int_eq(limit_for("3:cpuset:/\nbroken\n"), INT_MAX);
    ck_assert_int_eq(limit_for("2:cpuacct,cpu:/seen/only/by/the/host\n0::/\n"), 4);

    ck_assert_int_eq(cgroup_cpu_limit("missing", "."), INT_MAX);
    ck_assert_int_eq(nftw(mount, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

TEST(the_count_follows_the_affinity_mask)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_int_eq(cpu_count(), 1);
}
