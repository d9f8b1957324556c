/* systemd.h: what systemd passes to a service, and what the service tells it. Without it,
 * there are no sockets and no watchdog, and telling does nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/status.h"

/* The others follow it. */
#define FIRST_PASSED_SOCKET 3

struct systemd {
    size_t socket_count;
    const char *socket_names; /* with colons between them */
    uint64_t watchdog_ms;     /* 0 if there is none */

    int descriptor; /* -1 if nobody listens */
    struct sockaddr_un address;
    socklen_t address_bytes;
};

/* Reads the environment. Call it before any child process starts, which must get no socket. */
void systemd_init(struct systemd *systemd);
void systemd_fini(struct systemd *systemd);

bool systemd_socket_is_named(const struct systemd *systemd, size_t index, const char *name);

/* Sends lines such as "READY=1". */
void systemd_tell(const struct systemd *systemd, const char *format, ...) PRINTF_LIKE(2, 3);
