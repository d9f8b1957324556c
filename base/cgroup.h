/* cgroup.h: the limits that a process's control groups (v1 or v2) and their ancestors set. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define CGROUP_MEMBERSHIP "/proc/self/cgroup"
#define CGROUP_MOUNT "/sys/fs/cgroup"

/* The limit that the group in `folder` sets by itself, or at most 0 if it sets none. */
typedef int64_t cgroup_limit_fn(const char *folder, int version);

/* The least such limit, or INT64_MAX. The paths are like the two above. */
int64_t cgroup_tightest(const char *membership, const char *mount, const char *controller,
                        cgroup_limit_fn *limit_of);

/* One of the numbers on a file's first line. 0 if it is the word "max", and -1 with no file. */
int64_t cgroup_read(const char *folder, const char *name, int field);

/* The memory at which the process would be killed or throttled, or INT64_MAX. */
int64_t cgroup_memory_limit(const char *membership, const char *mount);

/* How much more the groups may take until then, once their caches of files are dropped. */
int64_t cgroup_memory_headroom(const char *membership, const char *mount);

/* That, or what the machine has available if it is less, with its swap. */
size_t free_memory_bytes(void);

/* What the process holds in memory or in swap, without its mapped files. 0 if that is unknown. */
size_t held_memory_bytes(void);

/* The limit, or the machine's memory if it is less. */
size_t usable_memory_bytes(void);
