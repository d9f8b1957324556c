#include "server/process/systemd.h"

#include <stdlib.h>
#include <string.h>

enum status systemd_init(struct systemd *systemd, struct error *err)
{
    *systemd = (struct systemd){0};

    uint64_t watchdog_us;
    if (sd_watchdog_enabled(false, &watchdog_us) > 0)
        systemd->watchdog_ms = watchdog_us / 1000;

    int count = sd_listen_fds_with_names(false, &systemd->socket_names);
    if (count < 0)
        return fail(err, ST_INVALID,
                    "cannot take the sockets of LISTEN_PID, LISTEN_FDS and LISTEN_FDNAMES: %s",
                    strerror(-count));
    systemd->socket_count = (size_t)count;
    return ST_OK;
}

void systemd_fini(struct systemd *systemd)
{
    for (size_t i = 0; i < systemd->socket_count; i++)
        free(systemd->socket_names[i]);
    free(systemd->socket_names);
}
