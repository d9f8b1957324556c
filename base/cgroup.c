#include "base/cgroup.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

struct cgroup_query {
    const char *mount, *controller;
    cgroup_limit_fn *limit_of;
};

int64_t cgroup_read(const char *folder, const char *name, int field)
{
    char text[PATH_MAX + 32];
    snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return -1;

    char *rest = fgets(text, sizeof text, file);
    fclose(file);

    int64_t number = 0;
    for (int i = 0; rest && i <= field; i++)
        number = strtoll(rest, &rest, 10);
    return number;
}

/* A container may see its own group at the mount's root, which the climb reaches last. */
static int64_t climb(const struct cgroup_query *query, int version, const char *group)
{
    char folder[PATH_MAX];
    const char *hierarchy = version == 1 ? query->controller : ".";
    if (snprintf(folder, sizeof folder, "%s/%s%s", query->mount, hierarchy, group) >= PATH_MAX)
        return INT64_MAX;
    const char *root_end = folder + strlen(folder) - strlen(group);

    for (int64_t tightest = INT64_MAX;;) {
        int64_t limit = query->limit_of(folder, version);
        if (limit > 0)
            tightest = MIN(tightest, limit);

        char *slash = strrchr(folder, '/');
        if (slash < root_end)
            return tightest;
        *slash = '\0';
    }
}

static bool lists(char *controllers, const char *wanted)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), wanted) == 0)
            return true;
    return false;
}

/* A line is "number:controllers:group", with no controllers in version 2. */
static int64_t limit_of_line(const struct cgroup_query *query, char *line)
{
    line[strcspn(line, "\n")] = '\0';
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line)
        return INT64_MAX;

    if (*controllers == '\0')
        return climb(query, 2, line);
    return lists(controllers, query->controller) ? climb(query, 1, line) : INT64_MAX;
}

int64_t cgroup_tightest(const char *membership, const char *mount, const char *controller,
                        cgroup_limit_fn *limit_of)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return INT64_MAX;

    int64_t tightest = INT64_MAX;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        int64_t limit = limit_of_line(&(struct cgroup_query){mount, controller, limit_of}, line);
        tightest = MIN(tightest, limit);
    }
    fclose(file);
    return tightest;
}

static int64_t memory_limit_of(const char *folder, int version)
{
    if (version == 1)
        return cgroup_read(folder, "memory.limit_in_bytes", 0);

    int64_t killed = cgroup_read(folder, "memory.max", 0);
    int64_t throttled = cgroup_read(folder, "memory.high", 0);
    return killed > 0 && throttled > 0 ? MIN(killed, throttled) : MAX(killed, throttled);
}

int64_t cgroup_memory_limit(const char *membership, const char *mount)
{
    return cgroup_tightest(membership, mount, "memory", memory_limit_of);
}

size_t usable_memory_bytes(void)
{
    uint64_t installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t allowed = (uint64_t)cgroup_memory_limit(CGROUP_MEMBERSHIP, CGROUP_MOUNT);
    return (size_t)MIN(MIN(installed, allowed), SIZE_MAX);
}

/* Adds up the numbers of the lines that start with either key. -1 if there is no such line. */
static int64_t sum_lines(const char *folder, const char *name, const char *const keys[2])
{
    char text[PATH_MAX + 32];
    snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return -1;

    int64_t sum = -1;
    while (fgets(text, sizeof text, file))
        for (int i = 0; i < 2; i++)
            if (strncmp(text, keys[i], strlen(keys[i])) == 0)
                sum = MAX(sum, 0) + strtoll(text + strlen(keys[i]), NULL, 10);
    fclose(file);
    return sum;
}

static int64_t memory_headroom_of(const char *folder, int version)
{
    static const char *const cache_keys[][2] = {
        [1] = {"total_inactive_file ", "total_active_file "},
        [2] = {"inactive_file ", "active_file "},
    };

    /* Version 1 has a huge number for no limit. */
    int64_t limit = memory_limit_of(folder, version);
    if (limit <= 0 || limit > INT64_MAX / 2)
        return 0;

    int64_t used =
        cgroup_read(folder, version == 1 ? "memory.usage_in_bytes" : "memory.current", 0);
    int64_t cached = sum_lines(folder, "memory.stat", cache_keys[version]);
    int64_t held = used - MAX(cached, 0);
    return MAX(limit - MAX(held, 0), 1);
}

int64_t cgroup_memory_headroom(const char *membership, const char *mount)
{
    return cgroup_tightest(membership, mount, "memory", memory_headroom_of);
}

size_t free_memory_bytes(void)
{
    int64_t kib = sum_lines("/proc", "meminfo", (const char *[]){"MemAvailable:", "SwapFree:"});
    uint64_t available = kib < 0 ? UINT64_MAX : (uint64_t)kib * KIB;
    uint64_t allowed = (uint64_t)cgroup_memory_headroom(CGROUP_MEMBERSHIP, CGROUP_MOUNT);
    return (size_t)MIN(MIN(available, allowed), SIZE_MAX);
}

size_t held_memory_bytes(void)
{
    int64_t kib = sum_lines("/proc/self", "status", (const char *[]){"RssAnon:", "VmSwap:"});
    return (size_t)MAX(kib, 0) * KIB;
}
