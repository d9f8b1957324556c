#include "models/hub/puller.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"

#define STOP_POLL_MS 50

struct pull_report {
    const char *id;
    struct hub_access *access;

    struct error line; /* as much of it as has come, and fits */
    size_t line_bytes;
    struct error said; /* the first line that is no progress */
    bool is_done;
};

/* Listening */

static void note_progress(struct hub_access *access, char *words)
{
    uint64_t done_bytes = strtoull(words, &words, 10);
    uint64_t total_bytes = strtoull(words, &words, 10);
    if (access->on_progress && *words == ' ')
        access->on_progress(access, words + 1, done_bytes, total_bytes);
}

static void end_line(struct pull_report *report)
{
    char *line = report->line.text;
    line[report->line_bytes] = '\0';
    report->line_bytes = 0;

    if (strncmp(line, PULL_PROGRESS, strlen(PULL_PROGRESS)) == 0)
        note_progress(report->access, line + strlen(PULL_PROGRESS));
    else if (strcmp(line, PULL_DONE) == 0)
        report->is_done = true;
    else if (!*report->said.text)
        report->said = report->line;
}

/* So that the log keeps its format. The child writes each line in one piece. */
static void log_messages(int messages)
{
    char bytes[PIPE_BUF + 1];
    for (ssize_t count; (count = read(messages, bytes, PIPE_BUF)) > 0;) {
        bytes[count] = '\0';
        for (char *rest = bytes, *line; (line = strtok_r(rest, "\n", &rest));)
            log_info("%s", line);
    }
}

/* `messages` is a child's standard error, or -1. */
static enum status read_report(struct pull_report *report, int input, int messages,
                               struct error *err)
{
    const atomic_bool *stop = report->access->stop;
    while (!stop || !atomic_load(stop)) {
        struct pollfd readable = {.fd = input, .events = POLLIN};
        int ready = poll(&readable, 1, STOP_POLL_MS);
        if (messages >= 0)
            log_messages(messages);
        if (ready <= 0)
            continue;

        char bytes[512];
        ssize_t count = read(input, bytes, sizeof bytes);
        if (count == 0 || (count < 0 && errno != EINTR)) {
            end_line(report);
            return ST_OK;
        }
        for (ssize_t i = 0; i < count; i++) {
            if (bytes[i] == '\n')
                end_line(report);
            else if (report->line_bytes + 1 < sizeof report->line.text)
                report->line.text[report->line_bytes++] = bytes[i];
        }
    }
    return fail(err, ST_CANCELLED, "the download of %s was stopped", report->id);
}

/* By a child */

/* The client beside the running binary, or else its bare name, for a search of PATH. */
static void find_client(char path[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - sizeof PULL_PROGRAM);
    char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;
    if (slash)
        memcpy(slash + 1, PULL_PROGRAM, sizeof PULL_PROGRAM);
    if (!slash || access(path, X_OK) != 0)
        memcpy(path, PULL_PROGRAM, sizeof PULL_PROGRAM);
}

/* The child must not inherit this thread's blocked signals. Returns 0 or an errno value. */
static int spawn_unblocked(pid_t *child, char *const arguments[],
                           const posix_spawn_file_actions_t *actions)
{
    posix_spawnattr_t attributes;
    int problem = posix_spawnattr_init(&attributes);
    if (problem != 0)
        return problem;

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    problem = posix_spawnp(child, arguments[0], actions, &attributes, arguments, environ);
    posix_spawnattr_destroy(&attributes);
    return problem;
}

/* Returns 0 or an errno value. */
static int spawn_pull(pid_t *child, const char *id, bool retries, int output, int messages)
{
    char client[PATH_MAX];
    find_client(client);
    char *const arguments[] = {client,
                               "pull",
                               "--errors-to-stdout",
                               "--progress-to-stdout",
                               (char *)id,
                               retries ? NULL : "--retries=0",
                               NULL};

    posix_spawn_file_actions_t actions;
    int problem = posix_spawn_file_actions_init(&actions);
    if (problem != 0)
        return problem;

    problem = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (problem == 0)
        problem = posix_spawn_file_actions_adddup2(&actions, messages, STDERR_FILENO);
    if (problem == 0)
        problem = spawn_unblocked(child, arguments, &actions);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

/* For the child's progress bar, or -1. A terminal that is stopped must not hold up the download, so
 * it is opened anew: making our own descriptor non-blocking would affect the shell too. */
static int open_terminal(void)
{
    if (!isatty(STDERR_FILENO))
        return -1;
    return open("/proc/self/fd/2", O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
}

static enum status await_child(struct pull_report *report, pid_t child, int input, int messages,
                               struct error *err)
{
    enum status status = read_report(report, input, messages, err);
    if (status != ST_OK)
        kill(child, SIGKILL); /* a pull can end at any moment: the next one resumes it */

    int outcome = 0;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR)
        continue;

    TRY(status);
    if (WIFSIGNALED(outcome))
        return fail(err, ST_NOT_FOUND, "`" PULL_PROGRAM " pull %s` was ended by signal %d",
                    report->id, WTERMSIG(outcome));
    if (WEXITSTATUS(outcome) == 0)
        return ST_OK;
    if (*report->said.text)
        return fail(err, ST_NOT_FOUND, "%s", report->said.text);
    return fail(err, ST_NOT_FOUND, "`" PULL_PROGRAM " pull %s` exited with status %d", report->id,
                WEXITSTATUS(outcome));
}

static enum status pull_by_child(struct pull_report *report, bool retries, struct error *err)
{
    int ends[2], messages[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(err, ST_UNAVAILABLE, "cannot make a pipe: %s", strerror(errno));
    if (pipe2(messages, O_CLOEXEC | O_NONBLOCK) != 0) {
        enum status status = fail(err, ST_UNAVAILABLE, "cannot make a pipe: %s", strerror(errno));
        close(ends[0]);
        close(ends[1]);
        return status;
    }

    pid_t child;
    int terminal = open_terminal();
    int problem =
        spawn_pull(&child, report->id, retries, ends[1], terminal >= 0 ? terminal : messages[1]);
    if (terminal >= 0)
        close(terminal);
    close(ends[1]);
    close(messages[1]);

    enum status status;
    if (problem == 0)
        status = await_child(report, child, ends[0], messages[0], err);
    else
        status = fail(err, ST_NOT_FOUND,
                      "%s is not in the Hugging Face cache, and " PULL_PROGRAM ", which downloads "
                      "models, cannot be run from beside this program or from PATH: %s",
                      report->id, strerror(problem));
    close(ends[0]);
    close(messages[0]);
    return status;
}

/* By a service. Closing the connection ends it, at its next report. */

static enum status ask_service(struct pull_report *report, int connection, bool retries,
                               struct error *err)
{
    const char *path = report->access->socket;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return fail(err, ST_INVALID, "--pull-socket: the path is too long for a socket");
    memcpy(address.sun_path, path, strlen(path));

    struct error request;
    error_set(&request, "%s%s\n", report->id, retries ? "" : PULL_ONCE);
    if (connect(connection, (struct sockaddr *)&address, sizeof address) != 0 ||
        send(connection, request.text, strlen(request.text), MSG_NOSIGNAL) < 0)
        return fail(err, ST_UNAVAILABLE, "cannot ask %s to download %s: %s (--pull-socket)", path,
                    report->id, strerror(errno));

    TRY(read_report(report, connection, -1, err));
    if (report->is_done)
        return ST_OK;
    if (*report->said.text)
        return fail(err, ST_NOT_FOUND, "%s", report->said.text);
    return fail(err, ST_UNAVAILABLE, "the service at %s ended while it downloaded %s", path,
                report->id);
}

enum status puller_run(const char *id, bool retries, struct hub_access *access, struct error *err)
{
    struct pull_report report = {.id = id, .access = access};
    if (!access->socket)
        return pull_by_child(&report, retries, err);

    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection < 0)
        return fail(err, ST_UNAVAILABLE, "cannot make a socket: %s", strerror(errno));
    enum status status = ask_service(&report, connection, retries, err);
    close(connection);
    return status;
}
