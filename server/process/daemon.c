/* daemon.c: puts a daemon's parts together, and takes them apart again. */
#include "server/process/daemon.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/cpu_count.h"
#include "kernels/cpu/features.h"
#include "models/plugin/plugins.h"
#include "server/catalog/settings.h"
#include "server/net/listener.h"
#include "server/process/lifecycle.h"
#include "server/process/loops.h"

/* For listeners, model files, devices and libuv. */
#define RESERVED_DESCRIPTORS 128

static enum status check_uv(int result, const char *what, struct error *err)
{
    return result < 0 ? fail(err, ST_INTERNAL, "cannot %s: %s", what, uv_strerror(result)) : ST_OK;
}

/* Raises the limit on descriptors, and returns how many of the connections fit under it. */
static size_t make_room_for(size_t connections)
{
    const size_t others = RESERVED_DESCRIPTORS + MAX_EXCESS_CONNECTIONS;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return connections;

    struct rlimit raised = {MIN(connections + others, limit.rlim_max), limit.rlim_max};
    if (raised.rlim_cur > limit.rlim_cur && setrlimit(RLIMIT_NOFILE, &raised) == 0)
        limit = raised;
    if (limit.rlim_cur >= connections + others)
        return connections;

    size_t fitting = limit.rlim_cur > 2 * others ? limit.rlim_cur - others : limit.rlim_cur / 2;
    fitting = MIN(fitting, connections);
    log_info("the limit of %zu open files lowers --max-connections to %zu", (size_t)limit.rlim_cur,
             fitting);
    return fitting;
}

/* libuv's pool tokenizes, and reads and writes large bodies. Its own size, 4, is too little to feed
 * several GPUs. Call this before any other thread starts. */
static void size_thread_pool(void)
{
    int threads = cpu_count() / 2;
    char text[16];
    snprintf(text, sizeof text, "%d", MIN(threads, 32));
    if (threads > 4)
        setenv("UV_THREADPOOL_SIZE", text, false);
}

/* One loop keeps up with what any CPU can compute. */
static size_t count_loops(const struct daemon *daemon)
{
    if (daemon->options->event_loops > 0)
        return daemon->options->event_loops;

    size_t gpus = 0;
    for (size_t i = 0; i < daemon->devices.count; i++)
        gpus += !daemon->devices.serving[i]->is_host;
    size_t spare = gpus > 0 ? (size_t)cpu_count() / 4 : 0;
    return MAX(MIN(2 * gpus, spare), 1);
}

/* Tells the calls that watch the server's health. The loop turns for as long as there are any. */
static void check_devices(uv_check_t *check)
{
    struct daemon *daemon = check->data;
    if (scheduler_has_device(daemon->catalog.serving.scheduler))
        return;

    log_error("every device is lost; only a restart brings one back");
    net_announce(&daemon->net);
    uv_check_stop(check);
}

/* Each stage sets up one thing, runs the next stage, and takes that thing down. */

static enum status run_with_watch(struct daemon *daemon, struct error *err)
{
    uv_check_t check = {.data = daemon};
    uv_check_init(&daemon->loop, &check);
    uv_check_start(&check, check_devices);
    uv_unref((uv_handle_t *)&check);

    enum status status = lifecycle_run(daemon, err);
    uv_close((uv_handle_t *)&check, NULL);
    uv_run(&daemon->loop, UV_RUN_NOWAIT);
    return status;
}

static enum status serve(struct daemon *daemon, struct error *err)
{
    TRY(catalog_enter(&daemon->catalog, &daemon->options->models, err));
    TRY(default_models_check(&daemon->default_models, &daemon->catalog, err));
    TRY(dispatcher_init(&daemon->dispatcher, err));

    enum status status = loops_start(&daemon->api, count_loops(daemon) - 1, err);
    if (status == ST_OK)
        status = run_with_watch(daemon, err);
    loops_stop(&daemon->api);
    dispatcher_fini(&daemon->dispatcher);
    return status;
}

/* The limit is for one batch, and the CPU runs one on each of its streams. */
static size_t workspace_limit(const struct daemon *daemon)
{
    const struct options *options = daemon->options;
    const struct device_set *devices = &daemon->devices;
    size_t streams = 1;
    for (size_t i = 0; i < devices->count; i++)
        if (devices->serving[i] == devices->host)
            streams = (size_t)devices->host->stream_count;

    size_t each_bytes = options->workspace_share_bytes / streams;
    if (each_bytes == 0 || each_bytes >= options->max_workspace_bytes)
        return options->max_workspace_bytes;
    log_info("with %zu streams, --max-workspace-bytes is lowered to %zu MiB", streams,
             each_bytes / MIB);
    return each_bytes;
}

static enum status run_with_scheduler(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    struct catalog *catalog = &daemon->catalog;
    size_t workspace_bytes = workspace_limit(daemon);
    struct scheduler_config config = {
        .devices = &daemon->devices,
        .yield_after_ns = options->yield_after_ms * NS_PER_MS,
        .max_workspace_bytes = workspace_bytes,
        .trace = &daemon->trace,
    };
    TRY(scheduler_create(&config, &catalog->serving.scheduler, err));

    catalog->serving.config = (struct model_config){
        .devices = &daemon->devices,
        .plugins = daemon->plugins,
        .limits.workspace_bytes = workspace_bytes,
    };
    catalog->serving.cpu_threads = options->threads ? (int)options->threads : cpu_count();
    catalog->serving.budget_bytes = options->memory_budget_bytes;
    catalog->pinned = options->default_models;
    catalog->allows_pull = options->allows_pull;
    catalog->pull_socket = options->pull_socket;
    catalog->repositories = options->repositories;
    catalog->chosen = options->control_mode == CONTROL_EXPLICIT ? &options->chosen_models : NULL;
    catalog->sequences.limits = (struct sequence_limits){.count = options->max_sequences,
                                                         .bytes = options->max_sequence_bytes};
    catalog_init(catalog);

    enum status status = serve(daemon, err);
    catalog_fini(catalog);
    scheduler_destroy(catalog->serving.scheduler);
    return status;
}

static enum status open_listeners(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    enum listener_kind admin = options->admin_key_file ? LISTENER_ADMIN : LISTENER_LOCAL_ADMIN;
    TRY(lifecycle_adopt_sockets(daemon, admin, err));
    if (daemon->systemd.socket_count > 0 && options->has_usual_listeners)
        return ST_OK;

    for (size_t i = 0; i < options->listeners.count; i++)
        TRY(net_listen(&daemon->net, options->listeners.items[i], LISTENER_ORDINARY, err));
    for (size_t i = 0; i < options->admin_listeners.count; i++)
        TRY(net_listen(&daemon->net, options->admin_listeners.items[i], admin, err));

    for (size_t i = 0; i < options->implied_listeners.count; i++)
        if (net_listen(&daemon->net, options->implied_listeners.items[i], LISTENER_ORDINARY, err) !=
            ST_OK)
            log_warning("%s; going on without that port of Triton's", err->text);
    return ST_OK;
}

static void suggest_precision(const struct daemon *daemon)
{
    const struct device *first = daemon->devices.serving[0];
    if (daemon->options->models.defaults.precision != PRECISION_AUTO || daemon->devices.count > 1 ||
        !first->is_host)
        return;

    const char *faster = cpu_faster_precisions(first->features);
    if (faster)
        log_info("this processor has faster instructions for --precision %s, which is less exact",
                 faster);
}

/* Clients that connect while the devices open wait in the listeners' backlogs. */
static enum status run_with_devices(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    TRY(open_listeners(daemon, err));

    TRY(device_set_open_with(&daemon->devices, options->devices.items, options->devices.count,
                             (int)options->threads, &options->gpu, err));
    suggest_precision(daemon);
    enum status status = run_with_scheduler(daemon, err);
    device_set_close(&daemon->devices);
    return status;
}

static void connect_parts(struct daemon *daemon)
{
    const struct options *options = daemon->options;
    daemon->dispatcher = (struct dispatcher){
        .loop = &daemon->loop,
        .catalog = &daemon->catalog,
        .trace = &daemon->trace,
    };
    daemon->api = (struct api){
        .catalog = &daemon->catalog,
        .loader = &daemon->loader,
        .downloader = &daemon->downloader,
        .dispatcher = &daemon->dispatcher,
        .net = &daemon->net,
        .access = &daemon->access,
        .default_models = &daemon->default_models,
        .access_log = access_log_make(options->has_access_log, daemon->exporter),
        .started_ns = clock_now_ns(),
        .stall_timeout_ms = options->stall_timeout_ms,
        .max_json_depth = (int)options->max_json_depth,
        .max_protobuf_fields = options->max_protobuf_fields,
        .allows_token_ids = options->allows_token_ids,
    };

    struct net *net = &daemon->net;
    net->loop = &daemon->loop;
    net->limits = options->net;
    net->limits.max_connections = make_room_for(options->net.max_connections);
    net->quota = &daemon->quota;
    net->credentials = &daemon->credentials;
    net->handler = api_handler(&daemon->api);
}

static enum status run_with_loaders(struct daemon *daemon, struct error *err)
{
    TRY(model_loader_init(&daemon->loader, &daemon->loop, &daemon->catalog, err));
    enum status status =
        model_loader_init(&daemon->downloader, &daemon->loop, &daemon->catalog, err);
    if (status == ST_OK) {
        status = run_with_devices(daemon, err);
        model_loader_fini(&daemon->downloader);
    }
    model_loader_fini(&daemon->loader);
    return status;
}

static enum status run_with_loop(struct daemon *daemon, struct error *err)
{
    TRY(check_uv(uv_loop_init(&daemon->loop), "start the event loop", err));
    connect_parts(daemon);
    net_init(&daemon->net);

    enum status status = lifecycle_init(daemon, err);
    if (status == ST_OK)
        status = run_with_loaders(daemon, err);

    net_drain(&daemon->net);
    net_fini(&daemon->net);
    lifecycle_fini(daemon);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    int result = uv_loop_close(&daemon->loop);
    return status != ST_OK ? status : check_uv(result, "close the event loop", err);
}

static void init_access(struct access_policy *access, const struct options *options)
{
    key_file_init(&access->api_keys, options->api_key_file);
    key_file_init(&access->admin_keys, options->admin_key_file);
    access->clients_have_control = options->control_mode == CONTROL_EXPLICIT;
    access->origins = options->allowed_origins;
    access->hosts = options->allowed_hosts;
}

static enum status read_files(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    TRY(key_file_read(&daemon->access.api_keys, err));
    TRY(key_file_read(&daemon->access.admin_keys, err));
    TRY(credentials_init(&daemon->credentials, &options->tls, err));
    return plugins_open(options->op_plugins.items, options->op_plugins.count, &daemon->plugins,
                        err);
}

static enum status check_models(const struct options *options, struct error *err)
{
    struct manifest manifest;
    enum status status = manifest_init(&manifest, &options->models, NULL, NULL, err);
    if (status == ST_OK)
        status = manifest_check_sections(
            &manifest, &(struct catalog){.repositories = options->repositories}, err);
    manifest_fini(&manifest);

    struct arena arena = {0};
    struct string_list models;
    for (size_t i = 0; i < options->repositories.count && status == ST_OK; i++)
        status = repository_list(options->repositories.items[i], true, &arena, &models, err);
    arena_fini(&arena);
    return status;
}

enum status daemon_run(const struct options *options, struct error *err)
{
    struct daemon *daemon = calloc(1, sizeof *daemon);
    if (!daemon)
        return fail_no_memory(err);

    daemon->options = options;
    daemon->quota.limit_bytes = options->max_inflight_bytes;
    daemon->quota.flag = "--max-inflight-bytes";
    daemon->default_models.names = options->default_models;
    init_access(&daemon->access, options);
    daemon->trace = (struct trace)TRACE_INITIALIZER;
    size_thread_pool();

    enum status status = systemd_init(&daemon->systemd, err);
    if (status == ST_OK)
        status = read_files(daemon, err);
    if (status == ST_OK)
        status = exporter_create(environ, &daemon->exporter, err);
    if (status == ST_OK)
        status = options->wants_check ? check_models(options, err) : run_with_loop(daemon, err);
    if (status != ST_OK)
        sd_notifyf(false, "STATUS=%.*s", (int)strcspn(err->text, "\n"), err->text);

    exporter_destroy(daemon->exporter);
    systemd_fini(&daemon->systemd);
    plugins_close(daemon->plugins);
    credentials_fini(&daemon->credentials);
    key_file_fini(&daemon->access.api_keys);
    key_file_fini(&daemon->access.admin_keys);
    free(daemon);
    return status;
}
