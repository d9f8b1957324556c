/* hub_resolve.c: calls hub_resolve() as the daemon does, on a thread that blocks signals, so that
 * test_hub.py needs no model that loads. SIGUSR1 sets the stop flag. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>

#include "base/thread.h"
#include "models/hub/hub.h"

static atomic_bool stop;

static void on_signal(int number)
{
    (void)number;
    stop = true;
}

static void *resolve(void *id)
{
    char folder[PATH_MAX];
    struct error err;
    enum status status =
        hub_resolve(id, &(struct hub_access){.stop = &stop}, folder, sizeof folder, &err);
    printf("%d %s", status_http(status), status == ST_OK ? folder : err.text);
    return NULL;
}

int main(int argc, char **argv)
{
    signal(SIGUSR1, on_signal);
    signal(SIGPIPE, SIG_IGN);

    pthread_t thread;
    struct error err;
    if (argc != 2 || thread_start(&thread, "resolve", resolve, argv[1], &err) != ST_OK)
        return 1;
    return pthread_join(thread, NULL);
}
