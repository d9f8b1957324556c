#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cpu_count.h"
#include "base/macros.h"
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

    ck_assert(mkdir("cpu/pod", 0700) == 0 && mkdir("cpu/pod/app", 0700) == 0);
    write_text("cpu/pod/cpu.cfs_period_us", "100000\n");
    write_text("cpu/pod/cpu.cfs_quota_us", "250000\n");
    write_text("cpu/pod/app/cpu.cfs_period_us", "100000\n");
    write_text("cpu/pod/app/cpu.cfs_quota_us", "-1\n");
    ck_assert_int_eq(limit_for("2:cpu,cpuacct:/pod/app\n"), 2);

    ck_assert_int_eq(cgroup_cpu_limit("missing", "."), INT_MAX);
    ck_assert_int_eq(nftw(mount, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static int cores_under(unsigned mask)
{
    cpu_set_t processors;
    CPU_ZERO(&processors);
    for (size_t i = 0; i < 32; i++)
        if (mask >> i & 1)
            CPU_SET(i, &processors);
    return physical_core_count(&processors, ".");
}

TEST(processors_that_share_a_core_count_once)
{
    static const char *const siblings[] = {"0,2\n", "1,3\n", "0,2\n", "1,3\n",
                                           "4-5\n", "4-5\n", "6\n"};
    char folder[] = "/tmp/processors-XXXXXX";
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    for (size_t i = 0; i < COUNT_OF(siblings); i++) {
        char name[16];
        snprintf(name, sizeof name, "cpu%zu", i);
        ck_assert(mkdir(name, 0700) == 0 && chdir(name) == 0 && mkdir("topology", 0700) == 0);
        write_text("topology/thread_siblings_list", siblings[i]);
        ck_assert_int_eq(chdir(".."), 0);
    }

    ck_assert_int_eq(cores_under(0x7f), 4);
    ck_assert_int_eq(cores_under(0x05), 1);
    ck_assert_int_eq(cores_under(0x2c), 3);  /* each without its core's first */
    ck_assert_int_eq(cores_under(0x181), 3); /* two that are not described */
    ck_assert_int_eq(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

TEST(the_count_follows_the_affinity_mask)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    ck_assert_int_eq(sched_setaffinity(0, sizeof one, &one), 0);
    ck_assert_int_eq(cpu_count(), 1);
}
