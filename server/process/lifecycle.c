#include "server/process/lifecycle.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "server/net/listener.h"
#include "server/process/loops.h"

/* For the last batches to end, and the models and devices to be freed. */
#define TEARDOWN_MS 30000

static struct daemon *of_timer(const uv_timer_t *timer)
{
    return timer->data;
}

static bool is_stopping(const struct daemon *daemon)
{
    return daemon->catalog.serving.is_stopping;
}

static void announce_ready(struct daemon *daemon)
{
    struct arena arena = {0};
    struct survey survey;
    struct error err;
    size_t ready = 0;
    bool is_whole = catalog_survey(&daemon->catalog, NULL, &arena, &survey, &err) == ST_OK;
    for (size_t i = 0; i < survey.count; i++)
        ready += state_for_clients(&survey.rows[i]) == STATE_READY;

    if (is_whole)
        sd_notifyf(false, "READY=1\nSTATUS=Models: %zu ready, %zu unavailable", ready,
                   survey.count - ready);
    else
        sd_notify(false, "READY=1\nSTATUS=Serving");
    survey_fini(&survey);
    arena_fini(&arena);
}

/* Following the config file and the repositories */

static enum status follow_options(struct daemon *daemon, const struct options *read,
                                  struct error *err)
{
    TRY(catalog_reconfigure(&daemon->catalog, &read->models, err));
    options_warn_unapplied(daemon->options, read);

    /* Otherwise a level from the admin API stays. */
    if (read->log_level != daemon->configured_level)
        log_set_level(read->log_level);
    daemon->configured_level = read->log_level;
    return ST_OK;
}

/* On the loader's thread. */
static enum status reread_and_rescan(struct catalog *catalog, struct change_order *order,
                                     struct error *err)
{
    struct daemon *daemon = CONTAINER_OF(catalog, struct daemon, catalog);
    const char *path = daemon->options->config_file;
    if (!path)
        return change_rescan(catalog, order, err);

    struct options read;
    enum status status = options_parse(&read, daemon->options->arguments, environ, err);
    if (status == ST_OK)
        status = follow_options(daemon, &read, err);
    options_fini(&read);
    if (status != ST_OK) {
        log_error("%s; the old settings stay in use", err->text);
        return change_rescan(catalog, order, err);
    }

    log_info("applied %s", path);
    return ST_OK;
}

static void after_rescan(struct change *change);

static void rescan(struct daemon *daemon, change_fn *run)
{
    /* The one under way may have passed the file that this one is about. */
    daemon->needs_rescan |= daemon->is_rescanning && run == reread_and_rescan;
    if (daemon->is_rescanning || is_stopping(daemon))
        return;

    daemon->is_rescanning = true;
    daemon->rescan = (struct change){.run = run, .done = after_rescan, .context = daemon};
    model_loader_submit(&daemon->loader, &daemon->rescan);
}

static void after_rescan(struct change *change)
{
    struct daemon *daemon = change->context;
    daemon->is_rescanning = false;
    if (daemon->needs_rescan) {
        daemon->needs_rescan = false;
        rescan(daemon, reread_and_rescan);
    } else if (!is_stopping(daemon)) {
        announce_ready(daemon);
    }
}

static void on_poll(uv_timer_t *poll)
{
    rescan(of_timer(poll), change_poll);
}

/* Reloading */

static void reread_key_file(struct key_file *file, const char *flag)
{
    struct error err;
    if (!file->path)
        return;

    if (key_file_read(file, &err) == ST_OK)
        log_info("%s: read the keys again", flag);
    else
        log_error("%s: %s; the old keys stay in use", flag, err.text);
}

static void read_keys_off_loop(uv_work_t *key_reading)
{
    struct access_policy *access = &CONTAINER_OF(key_reading, struct daemon, key_reading)->access;
    reread_key_file(&access->api_keys, "--api-key-file");
    reread_key_file(&access->admin_keys, "--admin-key-file");
}

static void after_reading_keys(uv_work_t *key_reading, int result);

/* The keys come first. So a revoked one does not wait for a model to load, and it is gone when the
 * rescan tells systemd that the reload is over. */
static void read_keys_and_rescan(struct daemon *daemon)
{
    /* The reading under way may have seen the files before they changed. */
    daemon->needs_key_reading = daemon->is_reading_keys;
    if (daemon->is_reading_keys)
        return;

    daemon->is_reading_keys = true;
    (void)uv_queue_work(&daemon->loop, &daemon->key_reading, read_keys_off_loop,
                        after_reading_keys);
}

static void after_reading_keys(uv_work_t *key_reading, int result)
{
    (void)result;
    struct daemon *daemon = CONTAINER_OF(key_reading, struct daemon, key_reading);
    daemon->is_reading_keys = false;
    if (daemon->needs_key_reading)
        read_keys_and_rescan(daemon);
    else
        rescan(daemon, reread_and_rescan);
}

static void reload(struct daemon *daemon)
{
    if (daemon->catalog.has_started && !is_stopping(daemon))
        sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%llu\nSTATUS=Rescanning",
                   (unsigned long long)(clock_now_ns() / NS_PER_US));
    credentials_reload(&daemon->credentials, &daemon->loop);
    read_keys_and_rescan(daemon);
}

/* The watchdog. That this runs at all shows that the first loop does. */

static void on_watchdog(uv_timer_t *watchdog)
{
    struct daemon *daemon = of_timer(watchdog);
    size_t limit_ms = daemon->options->stall_timeout_ms;
    struct scheduler *scheduler = daemon->catalog.serving.scheduler;
    if (!scheduler_has_device(scheduler))
        return; /* only a restart brings one back */

    bool is_stalled = scheduler_has_stalled(scheduler, limit_ms * NS_PER_MS);
    if (is_stalled && !daemon->has_stalled)
        log_error(
            "a batch has made no progress for %zu ms (--stall-timeout); the watchdog goes unfed",
            limit_ms);
    daemon->has_stalled = is_stalled;

    bool has_stuck_loop = !loops_call_roll(&daemon->api);
    if (has_stuck_loop && !daemon->had_stuck_loop)
        log_error("an event loop does not answer; the watchdog goes unfed");
    daemon->had_stuck_loop = has_stuck_loop;

    if (!is_stalled && !has_stuck_loop)
        sd_notify(false, "WATCHDOG=1");
}

/* Stopping. The loop runs out of work once the connections are gone. */

static void on_shutdown_timeout(uv_timer_t *shutdown)
{
    log_warning("dropping the requests that remain after %zu ms (--shutdown-timeout)",
                of_timer(shutdown)->options->shutdown_timeout_ms);
    net_abort(&of_timer(shutdown)->net);
}

static void stop_accepting(uv_timer_t *shutdown)
{
    struct daemon *daemon = of_timer(shutdown);
    net_drain(&daemon->net);
    log_info("finishing the accepted requests");
    uv_timer_start(shutdown, on_shutdown_timeout, daemon->options->shutdown_timeout_ms, 0);
}

static void stop(struct daemon *daemon, const char *signal_name, size_t grace_ms)
{
    if (atomic_exchange(&daemon->catalog.serving.is_stopping, true)) {
        uv_timer_stop(&daemon->shutdown);
        net_abort(&daemon->net);
        log_info("%s again: dropping the remaining requests", signal_name);
        return;
    }

    /* systemd's own time-out may be shorter than the options allow. */
    size_t longest_ms = grace_ms + daemon->options->shutdown_timeout_ms + TEARDOWN_MS;
    sd_notifyf(false, "STOPPING=1\nSTATUS=Stopping\nEXTEND_TIMEOUT_USEC=%zu000", longest_ms);
    net_announce(&daemon->net);
    if (grace_ms > 0 && daemon->catalog.has_started) {
        log_info("%s: unready, and serving for another %zu ms", signal_name, grace_ms);
        uv_timer_start(&daemon->shutdown, stop_accepting, grace_ms, 0);
    } else {
        log_info("%s: stopping", signal_name);
        stop_accepting(&daemon->shutdown);
    }
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct daemon *daemon = handle->data;
    if (number == SIGHUP)
        reload(daemon);
    else if (number == SIGTERM)
        stop(daemon, "SIGTERM", daemon->options->shutdown_grace_ms);
    else
        stop(daemon, "SIGINT", 0);
}

/* Starting */

enum status lifecycle_adopt_sockets(struct daemon *daemon, enum listener_kind kind,
                                    struct error *err)
{
    for (size_t i = 0; i < daemon->systemd.socket_count; i++) {
        bool is_admin = strcmp(daemon->systemd.socket_names[i], "admin") == 0;
        if (is_admin == (kind == LISTENER_ORDINARY))
            continue;

        enum status status = listener_adopt(&daemon->net, SD_LISTEN_FDS_START + (int)i, kind, err);
        if (status != ST_OK) {
            error_prefix(err, "cannot use socket %zu of those passed in", i + 1);
            return status;
        }
    }
    return ST_OK;
}

static void after_start(struct change *change)
{
    struct daemon *daemon = change->context;
    const struct options *options = daemon->options;
    if (change->status == ST_OK && !is_stopping(daemon))
        change->status =
            default_models_settle(&daemon->default_models, &daemon->catalog, &change->error);
    if (change->status == ST_OK && !is_stopping(daemon))
        change->status = lifecycle_adopt_sockets(daemon, LISTENER_ORDINARY, &change->error);
    if (change->status != ST_OK) {
        daemon->catalog.serving.is_stopping = true;
        net_abort(&daemon->net);
    }
    if (is_stopping(daemon))
        return;

    daemon->catalog.has_started = true;
    net_announce(&daemon->net);
    announce_ready(daemon);
    log_info("ready");
    if (options->control_mode == CONTROL_POLL)
        uv_timer_start(&daemon->poll, on_poll, options->poll_ms, options->poll_ms);
}

enum status lifecycle_run(struct daemon *daemon, struct error *err)
{
    /* Three meals for each time-out, so that one may be late. */
    uint64_t feeding_ms = DIV_CEIL(daemon->systemd.watchdog_ms, 3);
    if (feeding_ms > 0)
        uv_timer_start(&daemon->watchdog, on_watchdog, 0, feeding_ms);

    daemon->configured_level = daemon->options->log_level;
    log_info("loading the models");
    sd_notify(false, "STATUS=Loading the models");
    daemon->start = (struct change){.run = change_start, .done = after_start, .context = daemon};
    model_loader_submit(&daemon->loader, &daemon->start);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);

    *err = daemon->start.error;
    return daemon->start.status;
}

static void init_timer(struct daemon *daemon, uv_timer_t *timer)
{
    uv_timer_init(&daemon->loop, timer);
    uv_unref((uv_handle_t *)timer);
    timer->data = daemon;
}

enum status lifecycle_init(struct daemon *daemon, struct error *err)
{
    static const int numbers[SIGNAL_COUNT] = {SIGTERM, SIGINT, SIGHUP};
    init_timer(daemon, &daemon->poll);
    init_timer(daemon, &daemon->watchdog);
    init_timer(daemon, &daemon->shutdown);

    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* so that a limit on file sizes fails only the upload */
    int result = 0;
    while (daemon->signal_count < SIGNAL_COUNT && result == 0) {
        uv_signal_t *handle = &daemon->signals[daemon->signal_count];
        if ((result = uv_signal_init(&daemon->loop, handle)) < 0)
            break;

        handle->data = daemon;
        uv_unref((uv_handle_t *)handle);
        result = uv_signal_start(handle, on_signal, numbers[daemon->signal_count++]);
    }
    return result < 0 ? fail(err, ST_INTERNAL, "cannot watch for signals: %s", uv_strerror(result))
                      : ST_OK;
}

void lifecycle_fini(struct daemon *daemon)
{
    /* Without its handler, a late signal would turn a clean stop into a failure. SIGINT is left
     * as the way out of a teardown that hangs. */
    sigset_t late;
    sigemptyset(&late);
    sigaddset(&late, SIGTERM);
    sigaddset(&late, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &late, NULL);

    uv_close((uv_handle_t *)&daemon->poll, NULL);
    uv_close((uv_handle_t *)&daemon->watchdog, NULL);
    uv_close((uv_handle_t *)&daemon->shutdown, NULL);
    for (size_t i = 0; i < daemon->signal_count; i++)
        uv_close((uv_handle_t *)&daemon->signals[i], NULL);
}
