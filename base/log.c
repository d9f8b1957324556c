#include "base/log.h"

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

#include "base/file.h"
#include "base/macros.h"
#include "base/utf8.h"

/* A pipe takes this much in one piece, so lines from two threads never mix. */
#define LINE_BYTES 4096
#define MESSAGE_BYTES 1536

const char *const log_level_names[LOG_LEVEL_COUNT] = {"error", "warning", "info", "debug"};

static atomic_int threshold = LOG_LEVEL_INFO;
static bool is_json, is_journal;
static atomic_size_t lost_count; /* of lines since the last that was written */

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

/* Writing a line. It is never too long, since the texts in it are cut short. */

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

/* Returns whether all of it was written. */
static bool write_line(const char *start, enum log_level level, const char *message,
                       const struct log_field *fields)
{
    static const int priorities[LOG_LEVEL_COUNT] = {3, 4, 6, 7};
    const size_t field_bytes = 256;

    struct line line = {.length = 0};
    add(&line, "%s", start);
    if (is_journal)
        add(&line, "<%d>", priorities[level]);
    if (is_json || !is_journal) {
        add_time(&line);
        add(&line, is_json ? "\"level\":\"%s\",\"message\":" : "%s: ", log_level_names[level]);
    }
    add_text(&line, message, MESSAGE_BYTES, is_json);

    for (const struct log_field *field = fields; field && field->name; field++) {
        add(&line, is_json ? ",\"%s\":" : " %s=", field->name);
        if (field->text)
            add_text(&line, field->text, field_bytes, is_json || strpbrk(field->text, " \"\\"));
        else
            add(&line, "%.15g", field->number);
    }
    add(&line, "%s\n", is_json ? "}" : "");
    return file_write(STDERR_FILENO, line.bytes, line.length) == 0;
}

/* A full disk costs lines, and the log says so once it can. The first of them may have been cut
 * short, hence the line break. */
static bool report_losses(void)
{
    size_t count = atomic_exchange(&lost_count, 0);
    const struct log_field fields[] = {{"lines", .number = (double)count}, {0}};
    if (count == 0 || write_line("\n", LOG_LEVEL_ERROR, "the log could not be written", fields))
        return true;

    lost_count += count;
    return false;
}

void log_event(enum log_level level, const char *message, const struct log_field *fields)
{
    if ((int)level > atomic_load(&threshold))
        return;
    if (!report_losses() || !write_line("", level, message, fields))
        lost_count++;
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
