/* cpu_count.h: how many threads this process can keep running. */
#pragma once

/* The processors in the affinity mask, or the cgroup's quota if that is less. At least 1. */
int cpu_count(void);

/* The tightest CPU quota of a process's cgroups (v1 or v2) and their ancestors, or INT_MAX if there
 * is none. It is rounded down, to at least 1: threads that outrun a quota are all stopped for the
 * rest of its period. `membership` is a file like /proc/self/cgroup, and `mount` a folder like
 * /sys/fs/cgroup. */
int cgroup_cpu_limit(const char *membership, const char *mount);
