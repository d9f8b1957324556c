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

#include "base/macros.h"

/* A pipe takes this much in one piece, so lines from two threads never mix. */
#define LINE_BYTES 4096
#define MESSAGE_BYTES 1536

const char *const log_level_names[LOG_LEVEL_COUNT] = {"error", "warning", "info", "debug"};

static atomic_int threshold = LOG_LEVEL_INFO;
static bool is_json, is_journal;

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

/* Of the printable character that starts here, or 0. */
static size_t printable_length(const unsigned char *at)
{
    if (*at < 0x80)
        return *at >= ' ' && *at != 0x7F;

    size_t length = *at < 0xC2 || *at > 0xF4 ? 0 : *at < 0xE0 ? 2 : *at < 0xF0 ? 3 : 4;
    unsigned least = *at == 0xC2 || *at == 0xE0 ? 0xA0 : *at == 0xF0 ? 0x90 : 0x80;
    unsigned most = *at == 0xED ? 0x9F : *at == 0xF4 ? 0x8F : 0xBF;
    for (size_t i = 1; i < length; i++, least = 0x80, most = 0xBF)
        if (at[i] < least || at[i] > most)
            return 0;
    return length;
}

static void add_text(struct line *line, const char *text, size_t most_bytes, bool is_quoted)
{
    size_t end = line->length + most_bytes;
    add(line, "%s", is_quoted ? "\"" : "");
    while (*text && line->length < end) {
        size_t length = printable_length((const unsigned char *)text);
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

void log_event(enum log_level level, const char *message, const struct log_field *fields)
{
    static const int priorities[LOG_LEVEL_COUNT] = {3, 4, 6, 7};
    const size_t field_bytes = 256;
    if ((int)level > atomic_load(&threshold))
        return;

    struct line line = {.length = 0};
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
    fputs(line.bytes, stderr);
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
