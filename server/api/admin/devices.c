/* devices.c: GET /admin/devices. */
#include "formats/json/writer.h"
#include "models/outline.h"
#include "server/api/admin/routes.h"
#include "server/api/control.h"

/* The first usable kernel for the op, from that row of the table on, or NULL. */
static const struct kernel *find_kernel(const struct device *device, const struct kernel *from,
                                        const char *op)
{
    for (; from < device->kernels + device->kernel_count; from++)
        if (strcmp(from->op, op) == 0 && kernel_is_usable(device, from))
            return from;
    return NULL;
}

/* For each op, the kernels that are tried, best first. */
static void write_kernels(struct json_writer *json, const struct device *device)
{
    json_begin_object(json, "kernels");
    for (size_t i = 0; i < device->kernel_count; i++) {
        const struct kernel *kernel = &device->kernels[i];
        if (find_kernel(device, device->kernels, kernel->op) != kernel)
            continue;

        json_begin_array(json, kernel->op);
        for (; kernel; kernel = find_kernel(device, kernel + 1, kernel->op))
            json_write_string(json, NULL, kernel->name);
        json_end_array(json);
    }
    json_end_object(json);
}

static int64_t weight_bytes_on(const struct device *device, const struct survey *survey)
{
    int64_t total = 0;
    for (size_t i = 0; i < survey->count; i++)
        if (survey->rows[i].served)
            total += model_weight_bytes(survey->rows[i].served->model, device);
    return total;
}

static void write_memory(struct json_writer *json, struct device *device,
                         const struct device_stats *stats, const struct survey *survey)
{
    json_begin_row(json, "memory");
    json_write_signed(json, "weight_bytes", weight_bytes_on(device, survey));
    json_write_signed(json, "peak_workspace_bytes", stats->peak_workspace_bytes);

    uint64_t used_bytes, total_bytes;
    if (device->ops->memory_usage && device->ops->memory_usage(device, &used_bytes, &total_bytes)) {
        json_write_unsigned(json, "used_bytes", used_bytes);
        json_write_unsigned(json, "total_bytes", total_bytes);
    }
    json_end_object(json);
}

static void write_device(struct json_writer *json, struct device *device,
                         struct scheduler *scheduler, const struct survey *survey)
{
    struct device_stats stats = scheduler_device_stats(scheduler, device);
    json_begin_object(json, NULL);
    json_write_string(json, "name", device->name);
    json_write_string(json, "description", device->description);
    json_write_bool(json, "lost", device->is_lost);
    json_write_signed(json, "streams", stats.streams);
    json_write_signed(json, "busy_streams", stats.busy_streams);
    json_write_rounded(json, "utilisation", stats.load);
    json_write_rounded(json, "busy_seconds", (double)stats.busy_ns / 1e9);
    json_write_unsigned(json, "batches", stats.batches);
    write_memory(json, device, &stats, survey);
    write_kernels(json, device);
    json_end_object(json);
}

static enum status write_devices(struct control_request *control, struct error *err)
{
    struct catalog *catalog = control->call.api->catalog;
    const struct device_set *set = catalog->serving.config.devices;
    struct survey survey;
    enum status status = catalog_survey(catalog, NULL, control->reply.arena, &survey, err);

    struct json_writer json = {&control->reply, .is_indented = true};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "devices");
    for (size_t i = 0; i < set->count; i++)
        if (set->serving[i] != set->host)
            write_device(&json, set->serving[i], catalog->serving.scheduler, &survey);
    write_device(&json, set->host, catalog->serving.scheduler, &survey);
    json_end_array(&json);
    json_end_object(&json);

    survey_fini(&survey);
    return status;
}

void serve_admin_devices(const struct api_call *call)
{
    control_run_off_loop(call, write_devices);
}
