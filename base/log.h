/* log.h: one line on standard error for each event. Any thread may log. */
#pragma once

#include <stddef.h>

#include "base/status.h"

enum log_level {
    LOG_LEVEL_ERROR,
    LOG_LEVEL_WARNING,
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG,
    LOG_LEVEL_COUNT,
};

enum log_format {
    LOG_FORMAT_TEXT,
    LOG_FORMAT_JSON,
};

extern const char *const log_level_names[LOG_LEVEL_COUNT];

/* The default is LOG_LEVEL_INFO. */
void log_set_level(enum log_level level);
enum log_level log_get_level(void);

/* Before the first event. If standard error is the journal, each line gets its priority,
 * and one of text no time. */
void log_set_format(enum log_format format);

/* Before any other thread starts. From here on, logging never waits for a reader: unless standard
 * error is a file, lines go through a bounded queue to a thread that writes them. */
MUST_CHECK enum status log_start(struct error *err);

/* Before the exit. Waits for the queued lines, but only a few seconds. */
void log_flush(void);

/* How many lines have been dropped, or could not be written. */
size_t log_lost_lines(void);

/* Text for a person, with no time or level, in order with the lines. */
void log_plain(const char *format, ...) PRINTF_LIKE(1, 2);

/* From its name, in any case. */
MUST_CHECK enum status log_level_parse(const char *name, enum log_level *out, struct error *err);

/* Control characters and broken UTF-8 become '?', so that no input can forge a line. */
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2, 3);

struct log_field {
    const char *name; /* NULL ends a list */
    const char *text; /* NULL for a number */
    double number;
};

/* An event with up to eight fields, which are members in JSON, and else NAME=VALUE. */
void log_event(enum log_level level, const char *message, const struct log_field *fields);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LOG_LEVEL_DEBUG, __VA_ARGS__)
