/* systemd.h: the sockets and the watchdog that systemd passes to a service. Without systemd there
 * are none, and sd_notify() does nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <systemd/sd-daemon.h>

#include "base/status.h"

struct systemd {
    size_t socket_count; /* their descriptors count from SD_LISTEN_FDS_START */
    char **socket_names;
    uint64_t watchdog_ms; /* 0 if there is none */
};

/* Reads the environment. Call it before any child process starts, which must get no socket. Call
 * systemd_fini() even if this fails. */
MUST_CHECK enum status systemd_init(struct systemd *systemd, struct error *err);
void systemd_fini(struct systemd *systemd);
