/* systemd.c: the protocols of sd_notify(3) and sd_listen_fds(3), which are too small for a library.
 */
#include "server/systemd.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"

#define MAX_PASSED_SOCKETS 64

static uint64_t number_in(const char *variable, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, NULL, 10) : otherwise;
}

static void find_listener(struct systemd *systemd)
{
    const char *path = getenv("NOTIFY_SOCKET");
    size_t length = path ? strlen(path) : 0;
    if (length < 2 || length >= sizeof systemd->address.sun_path || !strchr("/@", *path))
        return;

    systemd->address.sun_family = AF_UNIX;
    memcpy(systemd->address.sun_path, path, length);
    if (*path == '@')
        systemd->address.sun_path[0] = '\0';
    systemd->address_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);

    /* A systemd that is behind must not hold up the loop for long, but should not miss a message.
     */
    systemd->descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (systemd->descriptor >= 0)
        setsockopt(systemd->descriptor, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1},
                   sizeof(struct timeval));
}

void systemd_init(struct systemd *systemd)
{
    /* These variables may be a parent's, and then say so. */
    uint64_t self = (uint64_t)getpid();
    const char *names = getenv("LISTEN_FDNAMES");
    *systemd = (struct systemd){.socket_names = names ? names : "", .descriptor = -1};
    if (number_in("LISTEN_PID", 0) == self)
        systemd->socket_count = (size_t)MIN(number_in("LISTEN_FDS", 0), MAX_PASSED_SOCKETS);
    if (number_in("WATCHDOG_PID", self) == self)
        systemd->watchdog_ms = number_in("WATCHDOG_USEC", 0) / 1000;

    for (size_t i = 0; i < systemd->socket_count; i++)
        fcntl(FIRST_PASSED_SOCKET + (int)i, F_SETFD, FD_CLOEXEC);
    find_listener(systemd);
}

void systemd_fini(struct systemd *systemd)
{
    if (systemd->descriptor >= 0)
        close(systemd->descriptor);
}

bool systemd_socket_is_named(const struct systemd *systemd, size_t index, const char *name)
{
    const char *at = systemd->socket_names;
    for (; index > 0; index--) {
        at += strcspn(at, ":");
        at += *at == ':';
    }
    return strcspn(at, ":") == strlen(name) && strncmp(at, name, strlen(name)) == 0;
}

void systemd_tell(const struct systemd *systemd, const char *format, ...)
{
    if (systemd->descriptor < 0)
        return;

    char message[sizeof(struct error) + 64];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    sendto(systemd->descriptor, message, strlen(message), MSG_NOSIGNAL,
           (const struct sockaddr *)&systemd->address, systemd->address_bytes);
}
