#include "clients/tensorctl/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "models/hub/puller.h"

#define BAR_INTERVAL_NS UINT64_C(100000000)
#define LINE_INTERVAL_NS UINT64_C(5000000000)
#define BAR_CELLS 16
#define ERASE_LINE "\r\033[K"

struct amount_text progress_bytes_text(uint64_t size_bytes)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};

    double size = (double)size_bytes;
    size_t unit = 0;
    for (; size >= 1000; unit++)
        size /= 1000;

    struct amount_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, size, units[unit]);
    return out;
}

static struct amount_text amount_text(const struct progress *progress, uint64_t amount)
{
    if (!progress->unit)
        return progress_bytes_text(amount);

    struct amount_text out;
    snprintf(out.text, sizeof out.text, "%" PRIu64 " %s%s", amount, progress->unit,
             amount == 1 ? "" : "s");
    return out;
}

static double elapsed_s(const struct progress *progress)
{
    return (double)(clock_now_ns() - progress->started_ns + 1) * 1e-9;
}

static void describe(const struct progress *progress, char *line, size_t line_bytes)
{
    uint64_t moved = progress->done - MIN(progress->done, progress->done_at_start);
    double rate = (double)moved / elapsed_s(progress);
    struct amount_text speed = amount_text(progress, (uint64_t)rate);
    if (progress->total == 0) {
        snprintf(line, line_bytes, "%s: %s, %s/s", progress->label,
                 amount_text(progress, progress->done).text, speed.text);
        return;
    }

    double share = MIN((double)progress->done / (double)progress->total, 1.0);
    char bar[BAR_CELLS + 4] = "", left[40] = "";
    if (progress->is_terminal)
        snprintf(bar, sizeof bar, "[%-*.*s] ", BAR_CELLS, (int)(share * BAR_CELLS),
                 "################");
    if (moved > 0)
        snprintf(left, sizeof left, ", %.0f s left", (1 - share) * (double)progress->total / rate);
    snprintf(line, line_bytes, "%s: %s%d%% of %s, %s/s%s", progress->label, bar, (int)(share * 100),
             amount_text(progress, progress->total).text, speed.text, left);
}

static void show(struct progress *progress)
{
    char line[512];
    describe(progress, line, sizeof line);
    progress->shown_ns = clock_now_ns();
    if (!progress->is_terminal) {
        fprintf(stderr, "%s\n", line);
        return;
    }

    /* A line that wraps cannot be redrawn. */
    struct winsize size = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
    fprintf(stderr, ERASE_LINE "%.*s", size.ws_col > 0 ? size.ws_col - 1 : 79, line);
    progress->is_drawn = true;
}

static void report(struct progress *progress)
{
    bool is_due = progress->done == progress->total ||
                  clock_now_ns() - progress->reported_ns >= BAR_INTERVAL_NS;
    if (!progress->is_reported || !is_due)
        return;

    printf(PULL_PROGRESS "%" PRIu64 " %" PRIu64 " %s\n", progress->done, progress->total,
           progress->label);
    fflush(stdout);
    progress->reported_ns = clock_now_ns();
}

void progress_start(struct progress *progress)
{
    progress->done_at_start = progress->done;
    progress->started_ns = progress->shown_ns = clock_now_ns();
    progress->is_terminal = isatty(STDERR_FILENO);
    report(progress);
    if (progress->is_terminal && !progress->is_quiet)
        show(progress);
}

void progress_update(struct progress *progress, uint64_t done)
{
    progress->done = done;
    report(progress);
    uint64_t interval_ns = progress->is_terminal ? BAR_INTERVAL_NS : LINE_INTERVAL_NS;
    if (!progress->is_quiet && clock_now_ns() - progress->shown_ns >= interval_ns)
        show(progress);
}

void progress_clear(struct progress *progress)
{
    if (progress->is_drawn)
        fputs(ERASE_LINE, stderr);
    progress->is_drawn = false;
}

void progress_finish(struct progress *progress)
{
    progress_clear(progress);
    if (!progress->is_quiet)
        fprintf(stderr, "%s: %s in %.1f s\n", progress->label,
                amount_text(progress, progress->done).text, elapsed_s(progress));
}
