/* cpu_count.h: how many threads this process can keep running. */
#pragma once

#include <sched.h>

/* The physical cores in the affinity mask, or the cgroup's quota if that is less. At least 1. Two
 * threads on one core would share its arithmetic units and halve each other's cache. */
int cpu_count(void);

/* How many cores these processors are on. `folder` is like /sys/devices/system/cpu; a processor
 * that it does not describe counts as a core. */
int physical_core_count(const cpu_set_t *processors, const char *folder);

/* The tightest CPU quota of a process's cgroups (v1 or v2) and their ancestors, or INT_MAX if there
 * is none. It is rounded down, to at least 1: threads that outrun a quota are all stopped for the
 * rest of its period. `membership` is a file like /proc/self/cgroup, and `mount` a folder like
 * /sys/fs/cgroup. */
int cgroup_cpu_limit(const char *membership, const char *mount);
