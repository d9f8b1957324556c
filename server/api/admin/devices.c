/* devices.c: GET /admin/devices. */
#include "formats/json/pretty.h"
#include "models/outline.h"
#include "server/api/admin/routes.h"
#include "server/api/errand.h"

/* For each op, the kernels that are tried, best first. */
static json_t *describe_kernels(const struct device *device)
{
    json_t *ops = json_object();
    for (const struct kernel *kernel = device->kernels;
         ops && kernel < device->kernels + device->kernel_count; kernel++) {
        if (!kernel_is_usable(device, kernel))
            continue;
        if (!json_object_get(ops, kernel->op))
            json_put(&ops, kernel->op, json_array());
        json_array_append_new(json_object_get(ops, kernel->op), json_string(kernel->name));
    }
    return ops;
}

static int64_t weight_bytes_on(const struct device *device, const struct survey *survey)
{
    int64_t total = 0;
    for (size_t i = 0; i < survey->count; i++)
        if (survey->rows[i].served)
            total += model_weight_bytes(survey->rows[i].served->model, device);
    return total;
}

static json_t *describe_memory(struct device *device, const struct device_stats *stats,
                               const struct survey *survey)
{
    json_t *memory = json_object();
    json_put(&memory, "weight_bytes", json_integer(weight_bytes_on(device, survey)));
    json_put(&memory, "peak_workspace_bytes", json_integer(stats->peak_workspace_bytes));

    uint64_t used_bytes, total_bytes;
    if (device->ops->memory_usage && device->ops->memory_usage(device, &used_bytes, &total_bytes)) {
        json_put(&memory, "used_bytes", json_count(used_bytes));
        json_put(&memory, "total_bytes", json_count(total_bytes));
    }
    return memory;
}

static json_t *describe_device(struct device *device, struct scheduler *scheduler,
                               const struct survey *survey)
{
    struct device_stats stats = scheduler_device_stats(scheduler, device);
    json_t *out = json_object();
    json_put(&out, "name", json_string(device->name));
    json_put(&out, "description", json_any_string(device->description));
    json_put(&out, "lost", json_boolean(device->is_lost));
    json_put(&out, "streams", json_integer(stats.streams));
    json_put(&out, "busy_streams", json_integer(stats.busy_streams));
    json_put(&out, "utilisation", json_real(stats.load));
    json_put(&out, "busy_seconds", json_real((double)stats.busy_ns / 1e9));
    json_put(&out, "batches", json_count(stats.batches));
    json_put(&out, "memory", describe_memory(device, &stats, survey));
    json_put(&out, "kernels", describe_kernels(device));
    return out;
}

static enum status write_devices(struct errand *errand, struct error *err)
{
    struct catalog *catalog = errand->call.api->catalog;
    const struct device_set *set = catalog->serving.config.devices;
    struct survey survey;
    enum status status = catalog_survey(catalog, NULL, errand->reply.arena, &survey, err);

    json_t *devices = json_array();
    for (size_t i = 0; i < set->count; i++)
        if (set->serving[i] != set->host)
            json_push(&devices,
                      describe_device(set->serving[i], catalog->serving.scheduler, &survey));
    json_push(&devices, describe_device(set->host, catalog->serving.scheduler, &survey));
    survey_fini(&survey);

    json_write_pretty(&errand->reply, json_pack("{so}", "devices", devices));
    return status;
}

void serve_admin_devices(const struct api_call *call)
{
    errand_run_off_loop(call, write_devices);
}
