#include "clients/tensorctl/lines.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/utf8.h"

#define MAX_LINE_BYTES (64 * MIB) /* a server's default limit for a whole request */
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* Takes what has come, and waits only for a mark's two bytes, since a pipe may be slow. The stream
 * meets any error again. */
static void read_ahead(struct lines *lines)
{
    ssize_t count = 1;
    while (lines->ahead_bytes < 2 && count > 0) {
        count = read(fileno(lines->stream), lines->ahead + lines->ahead_bytes,
                     sizeof lines->ahead - lines->ahead_bytes);
        lines->ahead_bytes += count > 0 ? (size_t)count : 0;
    }
}

/* Without a mark, UTF-16 shows by the zero half of its line ends, or if it is one line, of all its
 * characters but a few. Anything else is read as UTF-8, where a zero is refused. */
static void tell_encoding(struct lines *lines)
{
    size_t ends[2] = {0}; /* by which byte of a pair is the zero */
    size_t zeros[2] = {0};
    for (size_t i = 0; i + 1 < lines->ahead_bytes; i += 2) {
        for (size_t half = 0; half < 2; half++) {
            int other = lines->ahead[i + 1 - half];
            zeros[half] += lines->ahead[i + half] == 0 && other != 0;
            ends[half] += lines->ahead[i + half] == 0 && (other == '\n' || other == '\r');
        }
    }

    size_t most = lines->ahead_bytes * 3 / 8;
    int mark = lines->ahead_bytes >= 2 ? lines->ahead[0] << 8 | lines->ahead[1] : 0;
    bool has_zeros = zeros[0] + zeros[1] > 1 || lines->ahead_bytes == 2;
    if (mark == 0xFFFE || (mark != 0xFEFF && has_zeros && (ends[1] > ends[0] || zeros[1] > most)))
        lines->encoding = LINES_UTF16_LITTLE;
    else if (mark == 0xFEFF || (has_zeros && (ends[0] > ends[1] || zeros[0] > most)))
        lines->encoding = LINES_UTF16_BIG;
}

enum status lines_open(struct lines *lines, const char *path, struct error *err)
{
    if (strcmp(path, "-") == 0)
        *lines = (struct lines){.name = "standard input", .stream = stdin};
    else
        *lines = (struct lines){.name = path, .stream = fopen(path, "r")};
    if (!lines->stream)
        return fail(err, ST_NOT_FOUND, "cannot open %s: %s", path, strerror(errno));

    read_ahead(lines);
    tell_encoding(lines);
    return ST_OK;
}

void lines_close(struct lines *lines)
{
    if (lines->stream && lines->stream != stdin)
        fclose(lines->stream);
    bytes_fini(&lines->line);
    *lines = (struct lines){0};
}

static int next_byte(struct lines *lines)
{
    if (lines->ahead_used < lines->ahead_bytes)
        return lines->ahead[lines->ahead_used++];
    return getc_unlocked(lines->stream);
}

#define HIGH_SURROGATE 0xD800
#define LOW_SURROGATE 0xDC00

static bool is_surrogate(int unit, int kind)
{
    return (unit & ~0x3FF) == kind;
}

/* A byte of UTF-8, a unit of UTF-16, or EOF. Half a unit reads as half a character. */
static int next_unit(struct lines *lines)
{
    int first = next_byte(lines);
    if (lines->encoding == LINES_UTF8 || first == EOF)
        return first;

    int second = next_byte(lines);
    if (second == EOF)
        return HIGH_SURROGATE;
    return lines->encoding == LINES_UTF16_BIG ? first << 8 | second : second << 8 | first;
}

static enum status append_utf16(struct lines *lines, int unit, struct error *err)
{
    int low = is_surrogate(unit, HIGH_SURROGATE) ? next_unit(lines) : EOF;
    if (is_surrogate(low, LOW_SURROGATE))
        unit = 0x10000 + ((unit - HIGH_SURROGATE) << 10) + (low - LOW_SURROGATE);
    if (is_surrogate(unit, HIGH_SURROGATE) || is_surrogate(unit, LOW_SURROGATE))
        return fail(err, ST_INVALID, "it has half a UTF-16 character; is the file cut short?");

    char encoded[UTF8_MAX_BYTES];
    return bytes_append(&lines->line, encoded, utf8_encode(unit, encoded), err);
}

static enum status append(struct lines *lines, int unit, struct error *err)
{
    if (unit == 0)
        return fail(err, ST_INVALID, "it has a NUL, so this is not UTF-8 or UTF-16 text");
    if (lines->line.length >= MAX_LINE_BYTES)
        return fail(err, ST_TOO_LARGE, "it is longer than %zu MiB", MAX_LINE_BYTES / MIB);

    unsigned char byte = (unsigned char)unit;
    return lines->encoding == LINES_UTF8 ? bytes_append(&lines->line, &byte, 1, err)
                                         : append_utf16(lines, unit, err);
}

static enum status check_utf8(const struct bytes *line, struct error *err)
{
    size_t at = utf8_valid_length(line->data, line->length);
    if (at == line->length)
        return ST_OK;
    return fail(err, ST_INVALID,
                "byte %zu (0x%02X) is not UTF-8; save the file as UTF-8, or convert it, "
                "as with `iconv -f WINDOWS-1252 -t UTF-8`",
                at + 1, (unsigned char)line->data[at]);
}

static enum status read_line(struct lines *lines, bool *found, struct error *err)
{
    struct bytes *line = &lines->line;
    line->length = 0;
    TRY(bytes_append(line, "", 0, err));

    int unit = next_unit(lines);
    if (unit == '\n' && lines->is_after_cr)
        unit = next_unit(lines);
    for (; unit != EOF && unit != '\n' && unit != '\r'; unit = next_unit(lines))
        TRY(append(lines, unit, err));
    lines->is_after_cr = unit == '\r';
    if (ferror(lines->stream))
        return fail(err, ST_INVALID, "cannot read it: %s", strerror(errno));

    size_t marks = 0, mark_bytes = strlen(BYTE_ORDER_MARK);
    while (strncmp(line->data + marks, BYTE_ORDER_MARK, mark_bytes) == 0)
        marks += mark_bytes;
    line->length -= marks;
    memmove(line->data, line->data + marks, line->length + 1);

    *found = unit != EOF || line->length > 0;
    return check_utf8(line, err);
}

enum status lines_next(struct lines *lines, bool *found, struct error *err)
{
    lines->number++;
    enum status status = read_line(lines, found, err);
    if (status != ST_OK)
        error_prefix(err, "%s, line %" PRIu64, lines->name, lines->number);
    return status;
}
