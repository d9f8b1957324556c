#include "server/daemon.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/cpu_count.h"
#include "models/plugin/plugins.h"
#include "server/api/api.h"

/* For listeners, model files, devices and libuv. */
#define RESERVED_DESCRIPTORS 128

static const int watched_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct daemon {
    const struct options *options;

    /* What all loops would share. */
    struct quota quota;
    struct guard guard;
    struct plugin_set *plugins;
    struct device_set devices;
    struct trace trace;
    struct catalog catalog;

    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(watched_signals)];
    size_t signal_count;
    uv_timer_t poll;
    struct net net;
    struct dispatcher dispatcher;
    struct steward steward;
    struct api api;

    /* The changes that no client asks for. */
    struct change start, rescan;
    bool is_rescanning, needs_rescan;
};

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

/* Following the repositories. */

static void after_rescan(struct change *change);

static void rescan(struct daemon *daemon, change_fn *run)
{
    if (daemon->catalog.serving.is_stopping)
        return;

    /* The one under way may have passed the file that this one is about. */
    daemon->needs_rescan |= daemon->is_rescanning && run == change_rescan;
    if (daemon->is_rescanning)
        return;

    daemon->is_rescanning = true;
    daemon->rescan = (struct change){.run = run, .done = after_rescan, .context = daemon};
    steward_submit(&daemon->steward, &daemon->rescan);
}

static void after_rescan(struct change *change)
{
    struct daemon *daemon = change->context;
    daemon->is_rescanning = false;
    if (daemon->needs_rescan) {
        daemon->needs_rescan = false;
        rescan(daemon, change_rescan);
    }
}

static void on_poll(uv_timer_t *poll)
{
    rescan(CONTAINER_OF(poll, struct daemon, poll), change_poll);
}

/* Signals. */

static void on_signal(uv_signal_t *handle, int number)
{
    struct daemon *daemon = handle->data;
    const char *name = number == SIGINT ? "SIGINT" : "SIGTERM";
    if (number == SIGHUP) {
        rescan(daemon, change_rescan);
    } else if (atomic_exchange(&daemon->catalog.serving.is_stopping, true)) {
        net_abort(&daemon->net);
        log_info("%s again: dropping the remaining requests", name);
    } else {
        net_drain(&daemon->net);
        log_info("%s: finishing the accepted requests", name);
    }
}

static enum status watch_signals(struct daemon *daemon, struct error *err)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file sizes fails only the upload */
    for (size_t i = 0; i < COUNT_OF(watched_signals); i++) {
        uv_signal_t *handle = &daemon->signals[i];
        TRY(check_uv(uv_signal_init(&daemon->loop, handle), "watch for signals", err));
        daemon->signal_count++;

        handle->data = daemon;
        uv_unref((uv_handle_t *)handle);
        TRY(check_uv(uv_signal_start(handle, on_signal, watched_signals[i]), "watch for signals",
                     err));
    }
    return ST_OK;
}

/* Starting. Each stage sets up one thing, runs the next stage, and takes that thing down. */

static void after_start(struct change *change)
{
    struct daemon *daemon = change->context;
    const struct options *options = daemon->options;
    if (change->status != ST_OK) {
        daemon->catalog.serving.is_stopping = true;
        net_abort(&daemon->net);
    }
    if (daemon->catalog.serving.is_stopping)
        return;

    daemon->catalog.has_started = true;
    net_announce(&daemon->net);
    log_info("ready");
    if (options->control_mode == CONTROL_POLL)
        uv_timer_start(&daemon->poll, on_poll, options->poll_ms, options->poll_ms);
}

static enum status serve(struct daemon *daemon, struct error *err)
{
    TRY(catalog_enter(&daemon->catalog, &daemon->options->models, err));
    TRY(dispatcher_init(&daemon->dispatcher, err));

    log_info("loading the models");
    daemon->start = (struct change){.run = change_start, .done = after_start, .context = daemon};
    steward_submit(&daemon->steward, &daemon->start);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    dispatcher_fini(&daemon->dispatcher);
    *err = daemon->start.error;
    return daemon->start.status;
}

static enum status run_with_scheduler(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    struct catalog *catalog = &daemon->catalog;
    struct scheduler_config config = {
        .devices = &daemon->devices,
        .max_queue_requests = options->max_queue_requests,
        .max_batch_tokens = (int64_t)options->max_batch_tokens,
        .max_workspace_bytes = options->max_workspace_bytes,
        .trace = &daemon->trace,
    };
    TRY(scheduler_create(&config, &catalog->serving.scheduler, err));

    catalog->serving.config = (struct model_config){
        .devices = &daemon->devices,
        .plugins = daemon->plugins,
        .limits = {options->max_output_bytes, options->max_workspace_bytes},
    };
    catalog->serving.cpu_threads = options->threads ? (int)options->threads : cpu_count();
    catalog->repositories = options->repositories;
    catalog->chosen = options->control_mode == CONTROL_EXPLICIT ? &options->chosen_models : NULL;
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

/* Clients that connect while the devices open wait in the listeners' backlogs. */
static enum status run_with_devices(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    TRY(watch_signals(daemon, err));
    TRY(open_listeners(daemon, err));

    TRY(device_set_open(&daemon->devices, options->devices.items, options->devices.count,
                        (int)options->threads, err));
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
        .max_request_texts = options->max_request_texts,
    };
    daemon->api = (struct api){
        .catalog = &daemon->catalog,
        .steward = &daemon->steward,
        .dispatcher = &daemon->dispatcher,
        .net = &daemon->net,
        .guard = &daemon->guard,
        .started_ns = clock_now_ns(),
        .max_json_depth = (int)options->max_json_depth,
        .max_protobuf_fields = options->max_protobuf_fields,
        .allows_token_ids = options->allows_token_ids,
    };

    struct net *net = &daemon->net;
    net->loop = &daemon->loop;
    net->limits = options->net;
    net->limits.max_connections = make_room_for(options->net.max_connections);
    net->quota = &daemon->quota;
    net->handler = api_handler(&daemon->api);
}

static enum status run_with_loop(struct daemon *daemon, struct error *err)
{
    TRY(check_uv(uv_loop_init(&daemon->loop), "start the event loop", err));
    connect_parts(daemon);
    net_init(&daemon->net);
    uv_timer_init(&daemon->loop, &daemon->poll);
    uv_unref((uv_handle_t *)&daemon->poll);

    enum status status = steward_init(&daemon->steward, &daemon->loop, &daemon->catalog, err);
    if (status == ST_OK) {
        status = run_with_devices(daemon, err);
        steward_fini(&daemon->steward);
    }

    net_drain(&daemon->net);
    net_fini(&daemon->net);
    uv_close((uv_handle_t *)&daemon->poll, NULL);
    for (size_t i = 0; i < daemon->signal_count; i++)
        uv_close((uv_handle_t *)&daemon->signals[i], NULL);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    int result = uv_loop_close(&daemon->loop);
    return status != ST_OK ? status : check_uv(result, "close the event loop", err);
}

static enum status read_files(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    TRY(key_ring_read(&daemon->guard.api_keys, options->api_key_file, err));
    TRY(key_ring_read(&daemon->guard.admin_keys, options->admin_key_file, err));
    return plugins_open(options->op_plugins.items, options->op_plugins.count, &daemon->plugins,
                        err);
}

enum status daemon_run(const struct options *options, struct error *err)
{
    struct daemon *daemon = calloc(1, sizeof *daemon);
    if (!daemon)
        return fail_no_memory(err);

    daemon->options = options;
    daemon->quota.limit_bytes = options->max_inflight_bytes;
    daemon->quota.flag = "--max-inflight-bytes";
    daemon->guard.clients_have_control = options->control_mode == CONTROL_EXPLICIT;
    daemon->trace = (struct trace)TRACE_INITIALIZER;

    enum status status = read_files(daemon, err);
    if (status == ST_OK)
        status = run_with_loop(daemon, err);

    plugins_close(daemon->plugins);
    key_ring_fini(&daemon->guard.api_keys);
    key_ring_fini(&daemon->guard.admin_keys);
    free(daemon);
    return status;
}
