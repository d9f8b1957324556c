/* log_queue.h: holds the log's lines for a thread that writes them, so that a reader who has
 * stopped holds up nobody else. Private to the logger.
 *
 * Lines leave in the order in which they came. When the queue is full it drops the oldest, so the
 * last words before an exit are always kept. With no lines, the thread sleeps. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

/* Runs on the queue's thread, and may block. `dropped` counts the lines lost just before this. */
typedef void log_sink(const char *bytes, size_t length, size_t dropped);

/* Once. The thread lasts as long as the process. */
MUST_CHECK enum status log_queue_start(log_sink *sink, struct error *err);

/* Copies a line into the queue, and returns how many lines that has cost. */
size_t log_queue_add(const char *bytes, size_t length);

/* Waits until every line has been written, or for that many seconds. */
void log_queue_drain(int patience_seconds);
