#include "base/log_queue.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/macros.h"
#include "base/thread.h"

/* About 60,000 lines of the access log: a second's worth at the highest rate of requests. */
#define CAPACITY_BYTES (8 * MIB)

struct log_entry {
    struct log_entry *next;
    size_t length;
    char bytes[];
};

static struct {
    pthread_mutex_t lock; /* guards the rest, and is never held while a line is written */
    pthread_cond_t has_lines, is_drained;
    log_sink *sink;
    struct log_entry *oldest, *newest;
    size_t held_bytes;
    size_t dropped; /* before the oldest */
    bool is_writing;
} queue = {
    .lock = PTHREAD_MUTEX_INITIALIZER,
    .has_lines = PTHREAD_COND_INITIALIZER,
    .is_drained = PTHREAD_COND_INITIALIZER,
};

static struct log_entry *take_oldest(void)
{
    struct log_entry *entry = queue.oldest;
    queue.oldest = entry->next;
    queue.held_bytes -= entry->length;
    return entry;
}

static void *write_lines(void *unused)
{
    pthread_mutex_lock(&queue.lock);
    for (;;) {
        while (!queue.oldest) {
            queue.is_writing = false;
            pthread_cond_broadcast(&queue.is_drained);
            pthread_cond_wait(&queue.has_lines, &queue.lock);
        }

        struct log_entry *entry = take_oldest();
        size_t dropped = queue.dropped;
        queue.dropped = 0;
        queue.is_writing = true;

        pthread_mutex_unlock(&queue.lock);
        queue.sink(entry->bytes, entry->length, dropped);
        free(entry);
        pthread_mutex_lock(&queue.lock);
    }
    return unused;
}

enum status log_queue_start(log_sink *sink, struct error *err)
{
    pthread_t thread;
    queue.sink = sink;
    TRY(thread_start(&thread, "log", write_lines, NULL, err));
    pthread_detach(thread);
    return ST_OK;
}

static void append(struct log_entry *entry)
{
    *(queue.oldest ? &queue.newest->next : &queue.oldest) = entry;
    queue.newest = entry;
    queue.held_bytes += entry->length;
}

size_t log_queue_add(const char *bytes, size_t length)
{
    struct log_entry *entry = malloc(sizeof *entry + length);
    if (entry) {
        *entry = (struct log_entry){.length = length};
        memcpy(entry->bytes, bytes, length);
    }

    pthread_mutex_lock(&queue.lock);
    size_t dropped = entry ? 0 : 1;
    for (; queue.oldest && queue.held_bytes + length > CAPACITY_BYTES; dropped++)
        free(take_oldest());
    if (entry)
        append(entry);
    queue.dropped += dropped;
    pthread_mutex_unlock(&queue.lock);

    pthread_cond_signal(&queue.has_lines);
    return dropped;
}

void log_queue_drain(int patience_seconds)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += patience_seconds;

    pthread_mutex_lock(&queue.lock);
    while ((queue.oldest || queue.is_writing) &&
           pthread_cond_timedwait(&queue.is_drained, &queue.lock, &deadline) == 0)
        continue;
    pthread_mutex_unlock(&queue.lock);
}
