/* lifecycle.h: the parts of a daemon, and its life once they are put together (daemon.c):
 *
 *     loading -> ready <-> reloading -> unready but serving -> finishing -> stopped
 *
 * Threads: all of it runs on the first loop. */
#pragma once

#include "server/api/api.h"
#include "server/api/text/choose.h"
#include "server/process/options/options.h"
#include "server/process/systemd.h"

#define SIGNAL_COUNT 3

struct daemon {
    const struct options *options;

    /* What all loops share. */
    struct quota quota;
    struct access_policy access;
    struct credentials credentials;
    struct plugin_set *plugins;
    struct device_set devices;
    struct trace trace;
    struct exporter *exporter; /* NULL if tracing is off */
    struct catalog catalog;
    struct default_models default_models;

    uv_loop_t loop;
    struct net net;
    struct dispatcher dispatcher;
    struct model_loader loader, downloader;
    struct api api;

    /* lifecycle.c's. */
    struct systemd systemd;
    uv_signal_t signals[SIGNAL_COUNT];
    size_t signal_count;
    uv_timer_t poll, watchdog, shutdown;
    struct change start, rescan;
    enum log_level configured_level; /* as the options last had it */
    uv_work_t key_reading;
    bool is_reading_keys, needs_key_reading;
    bool is_rescanning, needs_rescan, has_stalled, had_stuck_loop;
};

/* Signals wait from now on until the loop runs. Call lifecycle_fini() even if this fails. */
MUST_CHECK enum status lifecycle_init(struct daemon *daemon, struct error *err);

/* Starts accepting on systemd's sockets of one kind. lifecycle_run() does so for the ordinary
 * ones once the models have loaded: until then their clients wait, and so a restart refuses none.
 */
MUST_CHECK enum status lifecycle_adopt_sockets(struct daemon *daemon, enum listener_kind kind,
                                               struct error *err);

/* Loads the models and serves, until a signal or a model that cannot load. */
MUST_CHECK enum status lifecycle_run(struct daemon *daemon, struct error *err);

/* The loop must then run once more. */
void lifecycle_fini(struct daemon *daemon);
