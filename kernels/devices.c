/* devices.c: from names to open devices, by way of the GPU back ends' modules.
 *
 * A module and its vendor's libraries are hundreds of megabytes, so none is loaded on a machine
 * that lacks the vendor's driver. Once loaded it stays: GPU runtimes keep threads of their own. */
#include "kernels/devices.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/macros.h"
#include "kernels/module.h"
#include "kernels/selftest.h"

#ifndef PKGLIBDIR
#define PKGLIBDIR "/usr/local/lib/tensord"
#endif

static const struct back_end {
    const char *name;   /* its devices are NAME:N, and its module is tensord-NAME.so */
    const char *vendor; /* for people */
    const char *driver; /* a library or a device file that comes with the vendor's driver */
} back_ends[] = {
    {"cuda", "NVIDIA", "libcuda.so.1"},
    {"rocm", "AMD", "/dev/kfd"},
};

struct module_path {
    char text[PATH_MAX];
};

static bool module_is_in(struct module_path *path, const struct back_end *back_end,
                         const char *folder, const char *subfolder)
{
    int length = snprintf(path->text, sizeof path->text, "%s%s/tensord-%s.so", folder, subfolder,
                          back_end->name);
    return (size_t)length < sizeof path->text && access(path->text, F_OK) == 0;
}

/* In a build tree, libtool keeps the module in .libs. */
static bool module_is_beside_program(struct module_path *path, const struct back_end *back_end)
{
    char folder[PATH_MAX] = "";
    if (readlink("/proc/self/exe", folder, sizeof folder - 1) < 0)
        return false;

    *strrchr(folder, '/') = '\0';
    return module_is_in(path, back_end, folder, "") ||
           module_is_in(path, back_end, folder, "/.libs");
}

/* Why the driver cannot be used, or NULL. */
static const char *driver_flaw(const struct back_end *back_end)
{
    if (back_end->driver[0] == '/')
        return access(back_end->driver, R_OK | W_OK) == 0 ? NULL : strerror(errno);
    return dlopen(back_end->driver, RTLD_LAZY) ? NULL : dlerror();
}

/* ST_NOT_FOUND means that there is no driver. A module that the environment names needs none. */
static enum status module_find(struct module_path *path, const struct back_end *back_end,
                               struct error *err)
{
    const char *chosen = secure_getenv("TENSORD_MODULE_DIR");
    if (chosen && *chosen && module_is_in(path, back_end, chosen, ""))
        return ST_OK;

    const char *flaw = driver_flaw(back_end);
    if (flaw)
        return fail(err, ST_NOT_FOUND, "no %s driver (%s): %s", back_end->vendor, back_end->driver,
                    flaw);
    if (module_is_beside_program(path, back_end) || module_is_in(path, back_end, PKGLIBDIR, ""))
        return ST_OK;
    return fail(err, ST_UNSUPPORTED,
                "tensord-%s.so is not in $TENSORD_MODULE_DIR, beside the program or in %s; it is "
                "built only where configure finds %s's toolkit",
                back_end->name, PKGLIBDIR, back_end->vendor);
}

/* Loads the module and counts its devices. */
static enum status module_load(const struct back_end *back_end, const struct device_module **module,
                               int *count, struct error *err)
{
    struct module_path path;
    TRY(module_find(&path, back_end, err));

    void *library = dlopen(path.text, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fail(err, ST_UNSUPPORTED, "%s", dlerror());

    *module = dlsym(library, DEVICE_MODULE_SYMBOL);
    if (!*module) {
        dlclose(library);
        return fail(err, ST_UNSUPPORTED, "%s is not a module for this version: it lacks %s",
                    path.text, DEVICE_MODULE_SYMBOL);
    }
    return (*module)->count(count, err);
}

static enum status add_gpu(struct device_set *set, const struct device_module *module, int index,
                           const struct gpu_options *options, struct error *err)
{
    struct device *device;
    TRY(module->open(index, options, log_write, &device, err));

    enum status status = device_self_test(device, err);
    if (status == ST_OK)
        set->serving[set->count++] = device;
    else
        device->ops->close(device);
    return status;
}

static void add_working_gpus(struct device_set *set, const struct back_end *back_end,
                             const struct gpu_options *options)
{
    struct error err;
    const struct device_module *module;
    int count;
    enum status status = module_load(back_end, &module, &count, &err);
    if (status != ST_OK) {
        log_write(status == ST_NOT_FOUND ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING,
                  "not using %s devices: %s", back_end->name, err.text);
        return;
    }

    for (int i = 0; i < count && set->count < MAX_DEVICES; i++)
        if (add_gpu(set, module, i, options, &err) != ST_OK)
            log_warning("not using %s:%d: %s", back_end->name, i, err.text);
}

/* NULL unless the name is NAME:N. A device has one spelling, so equal devices have equal names. */
static const struct back_end *parse_gpu_name(const char *name, int *index)
{
    const char *colon = strchr(name, ':');
    long number = colon ? strtol(colon + 1, NULL, 10) : -1;
    if (number < 0 || number > INT_MAX)
        return NULL;

    *index = (int)number;
    for (size_t i = 0; i < COUNT_OF(back_ends); i++) {
        char spelling[32];
        snprintf(spelling, sizeof spelling, "%s:%d", back_ends[i].name, *index);
        if (strcmp(name, spelling) == 0)
            return &back_ends[i];
    }
    return NULL;
}

static enum status check_names(const char *const *names, size_t count, struct error *err)
{
    if (count > MAX_DEVICES)
        return fail(err, ST_INVALID, "%zu devices are named; the most is %d", count, MAX_DEVICES);

    for (size_t i = 0; i < count; i++) {
        int index;
        if (strcmp(names[i], "auto") == 0)
            return fail(err, ST_INVALID, "device \"auto\" cannot be combined with other devices");
        if (strcmp(names[i], "cpu") != 0 && !parse_gpu_name(names[i], &index))
            return fail(err, ST_INVALID,
                        "unknown device \"%s\"; expected auto, cpu, cuda:N or rocm:N", names[i]);

        for (size_t j = 0; j < i; j++)
            if (strcmp(names[i], names[j]) == 0)
                return fail(err, ST_INVALID, "device \"%s\" is named twice", names[i]);
    }
    return ST_OK;
}

static enum status add_named(struct device_set *set, const char *name,
                             const struct gpu_options *options, struct error *err)
{
    int index;
    const struct back_end *back_end = parse_gpu_name(name, &index);
    if (!back_end) {
        set->serving[set->count++] = set->host;
        return ST_OK;
    }

    const struct device_module *module;
    int count;
    TRY(module_load(back_end, &module, &count, err));
    if (index >= count)
        return fail(err, ST_NOT_FOUND, "the number of visible %s GPUs is %d", back_end->vendor,
                    count);
    return add_gpu(set, module, index, options, err);
}

static enum status open_auto(struct device_set *set, int cpu_threads,
                             const struct gpu_options *options, struct error *err)
{
    TRY(cpu_open(cpu_threads, &set->host, err));

    for (size_t i = 0; i < COUNT_OF(back_ends); i++)
        add_working_gpus(set, &back_ends[i], options);
    if (set->count == 0)
        set->serving[set->count++] = set->host;
    return ST_OK;
}

enum status device_set_open_with(struct device_set *set, const char *const *names,
                                 size_t name_count, int cpu_threads,
                                 const struct gpu_options *options, struct error *err)
{
    *set = (struct device_set){0};
    if (name_count == 0 || (name_count == 1 && strcmp(names[0], "auto") == 0))
        return open_auto(set, cpu_threads, options, err);

    TRY(check_names(names, name_count, err));
    TRY(cpu_open(cpu_threads, &set->host, err));

    for (size_t i = 0; i < name_count; i++) {
        enum status status = add_named(set, names[i], options, err);
        if (status != ST_OK) {
            error_prefix(err, "cannot open %s", names[i]);
            device_set_close(set);
            return status;
        }
    }
    return ST_OK;
}

enum status device_set_open(struct device_set *set, const char *const *names, size_t name_count,
                            int cpu_threads, struct error *err)
{
    return device_set_open_with(set, names, name_count, cpu_threads, &(struct gpu_options){0}, err);
}

void device_set_close(struct device_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->serving[i] != set->host)
            set->serving[i]->ops->close(set->serving[i]);
    if (set->host)
        set->host->ops->close(set->host);
    *set = (struct device_set){0};
}
