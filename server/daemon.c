#include "server/daemon.h"

#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "server/api/api.h"

/* For listeners, model files, devices and libuv. */
#define RESERVED_DESCRIPTORS 128

static const int stop_signals[] = {SIGTERM, SIGINT};

struct daemon {
    const struct options *options;

    /* What all loops would share. */
    struct quota quota;
    struct device_set devices;
    struct catalog catalog;

    uv_loop_t loop;
    uv_signal_t signals[COUNT_OF(stop_signals)];
    size_t signal_count;
    struct net net;
    struct dispatcher dispatcher;
    struct api api;

    /* Loading. The status and the error are the loading thread's until its work is done. */
    uv_work_t loader;
    atomic_bool is_stopping;
    enum status load_status;
    struct error *err;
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

/* Stopping. */

static void on_signal(uv_signal_t *handle, int number)
{
    struct daemon *daemon = handle->data;
    const char *name = number == SIGINT ? "SIGINT" : "SIGTERM";
    if (atomic_exchange(&daemon->is_stopping, true)) {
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
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_t *handle = &daemon->signals[i];
        TRY(check_uv(uv_signal_init(&daemon->loop, handle), "watch for signals", err));
        daemon->signal_count++;

        handle->data = daemon;
        uv_unref((uv_handle_t *)handle);
        TRY(check_uv(uv_signal_start(handle, on_signal, stop_signals[i]), "watch for signals",
                     err));
    }
    return ST_OK;
}

/* Loading. */

/* Returns what loading has freed, and from then on keeps what requests free. Left to itself, glibc
 * shrinks the heap after each round of replies, and a small request pays three page faults. */
static void settle_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
    mallopt(M_MMAP_THRESHOLD, 16 * MIB);
    mallopt(M_TRIM_THRESHOLD, 32 * MIB);
#endif
}

/* Off the loop. A stop takes effect between two models. */
static void load_models(uv_work_t *loader)
{
    struct daemon *daemon = CONTAINER_OF(loader, struct daemon, loader);
    for (struct served_model *served = daemon->catalog.models;
         served && daemon->load_status == ST_OK && !daemon->is_stopping; served = served->next)
        daemon->load_status =
            catalog_load(&daemon->catalog, served, &daemon->is_stopping, daemon->err);
    settle_heap();
}

static void after_loading(uv_work_t *loader, int result)
{
    (void)result;
    struct daemon *daemon = CONTAINER_OF(loader, struct daemon, loader);
    if (daemon->load_status != ST_OK)
        net_abort(&daemon->net);
    else if (!daemon->is_stopping)
        log_info("ready");
}

/* Starting. Each stage sets up one thing, runs the next stage, and takes that thing down. */

static enum status serve(struct daemon *daemon, struct error *err)
{
    const struct string_list *sources = &daemon->options->models;
    TRY(catalog_add_builtins(&daemon->catalog, err));
    for (size_t i = 0; i < sources->count; i++)
        TRY(catalog_add_source(&daemon->catalog, sources->items[i], err));
    TRY(dispatcher_init(&daemon->dispatcher, &daemon->loop, daemon->catalog.scheduler,
                        daemon->options->max_request_texts, err));

    log_info("loading %zu model%s besides the built-ins", sources->count,
             sources->count == 1 ? "" : "s");
    (void)uv_queue_work(&daemon->loop, &daemon->loader, load_models, after_loading);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    dispatcher_fini(&daemon->dispatcher);
    return daemon->load_status;
}

static enum status run_with_scheduler(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    struct scheduler_config config = {
        .devices = &daemon->devices,
        .max_queue_requests = options->max_queue_requests,
        .max_batch_tokens = (int64_t)options->max_batch_tokens,
        .max_workspace_bytes = options->max_workspace_bytes,
    };
    TRY(scheduler_create(&config, &daemon->catalog.scheduler, err));
    daemon->catalog.config = (struct model_config){
        .devices = &daemon->devices,
        .limits = {options->max_output_bytes, options->max_workspace_bytes},
    };

    enum status status = serve(daemon, err);
    scheduler_destroy(daemon->catalog.scheduler);
    catalog_fini(&daemon->catalog);
    return status;
}

/* Clients that connect while the devices open wait in the listeners' backlogs. */
static enum status run_with_devices(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    TRY(watch_signals(daemon, err));
    for (size_t i = 0; i < options->listeners.count; i++)
        TRY(net_listen(&daemon->net, options->listeners.items[i], err));

    TRY(device_set_open(&daemon->devices, options->devices.items, options->devices.count,
                        (int)options->threads, err));
    enum status status = run_with_scheduler(daemon, err);
    device_set_close(&daemon->devices);
    return status;
}

static enum status run_with_loop(struct daemon *daemon, struct error *err)
{
    const struct options *options = daemon->options;
    TRY(check_uv(uv_loop_init(&daemon->loop), "start the event loop", err));

    daemon->api = (struct api){
        .catalog = &daemon->catalog,
        .dispatcher = &daemon->dispatcher,
        .max_json_depth = (int)options->max_json_depth,
        .max_protobuf_fields = options->max_protobuf_fields,
        .max_body_bytes = options->net.max_body_bytes,
        .allows_token_ids = options->allows_token_ids,
        .quota = &daemon->quota,
        .connection_count = &daemon->net.connection_count,
    };

    struct net *net = &daemon->net;
    net->loop = &daemon->loop;
    net->limits = options->net;
    net->limits.max_connections = make_room_for(options->net.max_connections);
    net->quota = &daemon->quota;
    net->handler = api_handler(&daemon->api);
    net_init(net);

    enum status status = run_with_devices(daemon, err);

    net_drain(net);
    net_fini(net);
    for (size_t i = 0; i < daemon->signal_count; i++)
        uv_close((uv_handle_t *)&daemon->signals[i], NULL);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    int result = uv_loop_close(&daemon->loop);
    return status != ST_OK ? status : check_uv(result, "close the event loop", err);
}

enum status daemon_run(const struct options *options, struct error *err)
{
    struct daemon *daemon = calloc(1, sizeof *daemon);
    if (!daemon)
        return fail_no_memory(err);

    daemon->options = options;
    daemon->err = err;
    daemon->quota.limit_bytes = options->max_inflight_bytes;
    daemon->quota.flag = "--max-inflight-bytes";

    enum status status = run_with_loop(daemon, err);
    free(daemon);
    return status;
}
