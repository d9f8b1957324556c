#include "base/cpu_count.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

/* Where each version of cgroups keeps a quota and its period, in microseconds. */
static const struct hierarchy {
    const char *folder, *quota_file, *period_file;
    int period_field;
} version_1 = {"/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us", 0},
  version_2 = {"", "cpu.max", "cpu.max", 1};

/* One of the numbers on a file's first line. 0 if it is the word "max", and -1 with no file. */
static long read_field(const char *folder, const char *name, int field)
{
    char text[PATH_MAX + 32];
    snprintf(text, sizeof text, "%s/%s", folder, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return -1;

    char *rest = fgets(text, sizeof text, file);
    fclose(file);

    long number = 0;
    for (int i = 0; rest && i <= field; i++)
        number = strtol(rest, &rest, 10);
    return number;
}

/* A container may see its own group at the mount's root, which the climb reaches last. */
static int limit_in(const struct hierarchy *hierarchy, const char *mount, const char *group)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%s", mount, hierarchy->folder, group);
    const char *root_end = folder + strlen(mount) + strlen(hierarchy->folder);

    long limit = INT_MAX;
    for (;;) {
        long quota = read_field(folder, hierarchy->quota_file, 0);
        long period = read_field(folder, hierarchy->period_file, hierarchy->period_field);
        if (quota > 0 && period > 0)
            limit = MIN(limit, MAX(quota / period, 1));

        char *slash = strrchr(folder, '/');
        if (!slash || slash < root_end)
            return (int)limit;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return true;
    return false;
}

/* A line is "number:controllers:group", with no controllers in version 2. */
static int limit_of_line(char *line, const char *mount)
{
    line[strcspn(line, "\n")] = '\0';
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line)
        return INT_MAX;

    if (*controllers == '\0')
        return limit_in(&version_2, mount, line);
    return lists_cpu(controllers) ? limit_in(&version_1, mount, line) : INT_MAX;
}

int cgroup_cpu_limit(const char *membership, const char *mount)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return INT_MAX;

    int limit = INT_MAX;
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        int own = limit_of_line(line, mount);
        limit = MIN(limit, own);
    }
    fclose(file);
    return limit;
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
        long first = read_field(folder, name, 0);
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

    int limit = cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup");
    return (int)MAX(MIN(cores, limit), 1);
}
