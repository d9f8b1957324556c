/* manager.c: the protocols of sd_notify(3) and sd_listen_fds(3), which are too small for a library.
 */
#include "server/manager.h"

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

static void find_listener(struct manager *manager)
{
    const char *path = getenv("NOTIFY_SOCKET");
    size_t length = path ? strlen(path) : 0;
    if (length < 2 || length >= sizeof manager->address.sun_path || !strchr("/@", *path))
        return;

    manager->address.sun_family = AF_UNIX;
    memcpy(manager->address.sun_path, path, length);
    if (*path == '@')
        manager->address.sun_path[0] = '\0';
    manager->address_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);

    /* A manager that is behind must not hold up the loop for long, but should not miss a message.
     */
    manager->descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (manager->descriptor >= 0)
        setsockopt(manager->descriptor, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = 1},
                   sizeof(struct timeval));
}

void manager_init(struct manager *manager)
{
    /* These variables may be a parent's, and then say so. */
    uint64_t self = (uint64_t)getpid();
    const char *names = getenv("LISTEN_FDNAMES");
    *manager = (struct manager){.socket_names = names ? names : "", .descriptor = -1};
    if (number_in("LISTEN_PID", 0) == self)
        manager->socket_count = (size_t)MIN(number_in("LISTEN_FDS", 0), MAX_PASSED_SOCKETS);
    if (number_in("WATCHDOG_PID", self) == self)
        manager->watchdog_ms = number_in("WATCHDOG_USEC", 0) / 1000;

    for (size_t i = 0; i < manager->socket_count; i++)
        fcntl(FIRST_PASSED_SOCKET + (int)i, F_SETFD, FD_CLOEXEC);
    find_listener(manager);
}

void manager_fini(struct manager *manager)
{
    if (manager->descriptor >= 0)
        close(manager->descriptor);
}

bool manager_socket_is_named(const struct manager *manager, size_t index, const char *name)
{
    const char *at = manager->socket_names;
    for (; index > 0; index--) {
        at += strcspn(at, ":");
        at += *at == ':';
    }
    return strcspn(at, ":") == strlen(name) && strncmp(at, name, strlen(name)) == 0;
}

void manager_tell(const struct manager *manager, const char *format, ...)
{
    if (manager->descriptor < 0)
        return;

    char message[sizeof(struct error) + 64];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    sendto(manager->descriptor, message, strlen(message), MSG_NOSIGNAL,
           (const struct sockaddr *)&manager->address, manager->address_bytes);
}
