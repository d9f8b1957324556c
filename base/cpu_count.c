#include "base/cpu_count.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/macros.h"

/* Both versions keep a quota and its period in microseconds. */
static int64_t cpu_limit_of(const char *folder, int version)
{
    int64_t quota = cgroup_read(folder, version == 1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
    int64_t period = version == 1 ? cgroup_read(folder, "cpu.cfs_period_us", 0)
                                  : cgroup_read(folder, "cpu.max", 1);
    return quota > 0 && period > 0 ? MAX(quota / period, 1) : 0;
}

int cgroup_cpu_limit(const char *membership, const char *mount)
{
    int64_t limit = cgroup_tightest(membership, mount, "cpu", cpu_limit_of);
    return (int)MIN(limit, INT_MAX);
}

/* A core is known by the first of its processors. */
int physical_core_count(const cpu_set_t *processors, const char *folder)
{
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (size_t processor = 0; processor < CPU_SETSIZE; processor++) {
        if (!CPU_ISSET(processor, processors))
            continue;

        char name[64];
        snprintf(name, sizeof name, "cpu%zu/topology/thread_siblings_list", processor);
        int64_t first = cgroup_read(folder, name, 0);
        CPU_SET(first >= 0 && first < CPU_SETSIZE ? (size_t)first : processor, &cores);
    }
    return CPU_COUNT(&cores);
}

int cpu_count(void)
{
    cpu_set_t allowed;
    bool has_mask = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    long cores = has_mask ? physical_core_count(&allowed, "/sys/devices/system/cpu")
                          : sysconf(_SC_NPROCESSORS_ONLN);

    int limit = cgroup_cpu_limit(CGROUP_MEMBERSHIP, CGROUP_MOUNT);
    return (int)MAX(MIN(cores, limit), 1);
}
