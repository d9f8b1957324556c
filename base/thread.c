#include "base/thread.h"

#include <string.h>

sigset_t thread_block_signals(void)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

enum status thread_start(pthread_t *thread, const char *name, void *(*main)(void *), void *argument,
                         struct error *err)
{
    sigset_t before = thread_block_signals();
    int failure = pthread_create(thread, NULL, main, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    if (failure)
        return fail(err, ST_UNAVAILABLE, "cannot start a %s thread: %s", name, strerror(failure));
    pthread_setname_np(*thread, name);
    return ST_OK;
}
