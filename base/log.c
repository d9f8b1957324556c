#include "base/log.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/log_queue.h"
#include "base/macros.h"
#include "base/utf8.h"

/* A pipe takes this much in one piece, so lines from two threads never mix. */
#define LINE_BYTES 4096
#define MESSAGE_BYTES 1536

/* A reader that lags gets the last lines, and one that has stopped does not hold up a restart. */
#define FLUSH_PATIENCE_SECONDS 3

const char *const log_level_names[LOG_LEVEL_COUNT] = {"error", "warning", "info", "debug"};

static atomic_int threshold = LOG_LEVEL_INFO;
static bool is_json, is_journal, is_queued;
static atomic_size_t lost_count, unreported_count; /* of lines */
static atomic_bool is_mid_line;                    /* a write has failed partway */

void log_set_level(enum log_level level)
{
    atomic_store(&threshold, (int)level);
}

enum log_level log_get_level(void)
{
    return (enum log_level)atomic_load(&threshold);
}

enum status log_level_parse(const char *name, enum log_level *out, struct error *err)
{
    for (*out = 0; *out < LOG_LEVEL_COUNT; ++*out)
        if (strcasecmp(name, log_level_names[*out]) == 0)
            return ST_OK;
    return fail(err, ST_INVALID, "expected error, warning, info or debug, found '%.40s'", name);
}

void log_set_format(enum log_format format)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat facts;
    char ours[48] = "";
    if (fstat(STDERR_FILENO, &facts) == 0)
        snprintf(ours, sizeof ours, "%llu:%llu", (unsigned long long)facts.st_dev,
                 (unsigned long long)facts.st_ino);

    is_json = format == LOG_FORMAT_JSON;
    is_journal = journal && strcmp(journal, ours) == 0;
}

/* Wording a line. It is never too long, since the texts in it are cut short. */

struct line {
    char bytes[LINE_BYTES];
    size_t length;
};

static void PRINTF_LIKE(2, 3) add(struct line *line, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    size_t room = sizeof line->bytes - line->length;
    size_t length = (size_t)vsnprintf(line->bytes + line->length, room, format, args);
    line->length += MIN(length, room - 1);
    va_end(args);
}

static void add_text(struct line *line, const char *text, size_t most_bytes, bool is_quoted)
{
    const char *text_end = text + strlen(text);
    size_t end = line->length + most_bytes;
    add(line, "%s", is_quoted ? "\"" : "");
    while (*text && line->length < end) {
        size_t length = utf8_printable_width(text, text_end);
        bool needs_escape = is_quoted && (*text == '"' || *text == '\\');
        add(line, "%s%.*s", needs_escape ? "\\" : "", (int)MAX(length, 1), length ? text : "?");
        text += MAX(length, 1);
    }
    add(line, "%s", is_quoted ? "\"" : "");
}

static void add_time(struct line *line)
{
    struct timespec now;
    struct tm utc;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    add(line, is_json ? "{\"time\":\"%s.%03ldZ\"," : "%s.%03ldZ ", stamp, now.tv_nsec / 1000000);
}

static void word_line(struct line *line, enum log_level level, const char *message,
                      const struct log_field *fields)
{
    static const int priorities[LOG_LEVEL_COUNT] = {3, 4, 6, 7};
    const size_t field_bytes = 256;

    line->length = 0;
    if (is_journal)
        add(line, "<%d>", priorities[level]);
    if (is_json || !is_journal) {
        add_time(line);
        add(line, is_json ? "\"level\":\"%s\",\"message\":" : "%s: ", log_level_names[level]);
    }
    add_text(line, message, MESSAGE_BYTES, is_json);

    for (const struct log_field *field = fields; field && field->name; field++) {
        add(line, is_json ? ",\"%s\":" : " %s=", field->name);
        if (field->text)
            add_text(line, field->text, field_bytes, is_json || strpbrk(field->text, " \"\\"));
        else
            add(line, "%.15g", field->number);
    }
    add(line, "%s\n", is_json ? "}" : "");
}

/* Writing it */

/* Returns whether all of it was written. Another process may have made standard error
 * non-blocking, which is no reason to lose a line. */
static bool write_all(const char *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t count = write(STDERR_FILENO, bytes + done, length - done);
        if (count > 0) {
            done += (size_t)count;
            is_mid_line = done < length;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){STDERR_FILENO, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

/* A full disk or a full queue costs lines, and the log says so once it can. */
static bool report_losses(void)
{
    size_t count = atomic_exchange(&unreported_count, 0);
    if (count == 0)
        return true;

    struct line line;
    const struct log_field fields[] = {{"lines", .number = (double)count}, {0}};
    word_line(&line, LOG_LEVEL_ERROR, "the log could not be written", fields);
    if ((!is_mid_line || write_all("\n", 1)) && write_all(line.bytes, line.length))
        return true;

    unreported_count += count;
    return false;
}

static void write_line(const char *bytes, size_t length, size_t dropped)
{
    unreported_count += dropped;
    if (!report_losses() || !write_all(bytes, length)) {
        unreported_count++;
        lost_count++;
    }
}

static void send_line(const struct line *line)
{
    if (is_queued)
        lost_count += log_queue_add(line->bytes, line->length);
    else
        write_line(line->bytes, line->length, 0);
}

/* A file has no reader to wait for, and has its lines at once, even if a crash follows. */
enum status log_start(struct error *err)
{
    struct stat facts;
    if (fstat(STDERR_FILENO, &facts) == 0 && S_ISREG(facts.st_mode))
        return ST_OK;

    TRY(log_queue_start(write_line, err));
    is_queued = true;
    return ST_OK;
}

void log_flush(void)
{
    log_queue_drain(FLUSH_PATIENCE_SECONDS);
}

size_t log_lost_lines(void)
{
    return lost_count;
}

void log_plain(const char *format, ...)
{
    struct line line;
    va_list args;
    va_start(args, format);
    vsnprintf(line.bytes, sizeof line.bytes, format, args);
    va_end(args);

    line.length = strlen(line.bytes);
    send_line(&line);
}

void log_event(enum log_level level, const char *message, const struct log_field *fields)
{
    if ((int)level > atomic_load(&threshold))
        return;

    struct line line;
    word_line(&line, level, message, fields);
    send_line(&line);
}

void log_write(enum log_level level, const char *format, ...)
{
    if ((int)level > atomic_load(&threshold))
        return;

    char message[MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    log_event(level, message, NULL);
}
