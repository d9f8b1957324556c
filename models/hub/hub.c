#include "models/hub/hub.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "models/hub/environment.h"

#define CLIENT "tensorctl"
#define STOP_POLL_MS 50

bool hub_is_id(const char *source)
{
    struct hub_id id;
    return hub_id_parse(&id, source);
}

/* The client beside the running binary, or else its bare name, for a search of PATH. */
static void find_client(char path[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", path, PATH_MAX - sizeof CLIENT);
    char *slash = length > 0 ? memrchr(path, '/', (size_t)length) : NULL;
    if (slash)
        memcpy(slash + 1, CLIENT, sizeof CLIENT);
    if (!slash || access(path, X_OK) != 0)
        memcpy(path, CLIENT, sizeof CLIENT);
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
static int spawn_pull(pid_t *child, const char *id, bool retries, int output, int progress)
{
    char client[PATH_MAX];
    find_client(client);
    char *const arguments[] = {
        client, "pull", "--errors-to-stdout", (char *)id, retries ? NULL : "--retries=0", NULL};

    posix_spawn_file_actions_t actions;
    int problem = posix_spawn_file_actions_init(&actions);
    if (problem != 0)
        return problem;

    problem = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (problem == 0)
        problem = posix_spawn_file_actions_adddup2(&actions, progress, STDERR_FILENO);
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

/* So that the log keeps its format. The child writes each line in one piece. */
static void log_progress(int progress)
{
    char bytes[PIPE_BUF + 1];
    for (ssize_t count; (count = read(progress, bytes, PIPE_BUF)) > 0;) {
        bytes[count] = '\0';
        for (char *rest = bytes, *line; (line = strtok_r(rest, "\n", &rest));)
            log_info("%s", line);
    }
}

/* Keeps the first line that the child prints. False if `stop` is set before the child ends. */
static bool read_to_end(int input, int progress, const atomic_bool *stop, struct error *said)
{
    while (!stop || !atomic_load(stop)) {
        struct pollfd readable = {.fd = input, .events = POLLIN};
        int ready = poll(&readable, 1, STOP_POLL_MS);
        log_progress(progress);
        if (ready <= 0)
            continue;

        char bytes[512];
        ssize_t count = read(input, bytes, sizeof bytes);
        if (count > 0) {
            error_append(said, "%.*s", (int)count, bytes);
        } else if (count == 0 || errno != EINTR) {
            said->text[strcspn(said->text, "\n")] = '\0';
            return true;
        }
    }
    return false;
}

static enum status await_pull(pid_t child, int input, int progress, const char *id,
                              const atomic_bool *stop, struct error *err)
{
    struct error said = {{0}};
    bool ended = read_to_end(input, progress, stop, &said);
    if (!ended)
        kill(child, SIGKILL); /* a pull can end at any moment: the next one resumes it */

    int outcome = 0;
    while (waitpid(child, &outcome, 0) < 0 && errno == EINTR)
        continue;

    if (!ended)
        return fail(err, ST_CANCELLED, "the download of %s was stopped", id);
    if (WIFSIGNALED(outcome))
        return fail(err, ST_NOT_FOUND, "`" CLIENT " pull %s` was ended by signal %d", id,
                    WTERMSIG(outcome));
    if (WEXITSTATUS(outcome) == 0)
        return ST_OK;
    if (said.text[0] != '\0')
        return fail(err, ST_NOT_FOUND, "%s", said.text);
    return fail(err, ST_NOT_FOUND, "`" CLIENT " pull %s` exited with status %d", id,
                WEXITSTATUS(outcome));
}

static enum status pull(const char *id, bool retries, const atomic_bool *stop, struct error *err)
{
    int ends[2], progress[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail(err, ST_UNAVAILABLE, "cannot make a pipe: %s", strerror(errno));
    if (pipe2(progress, O_CLOEXEC | O_NONBLOCK) != 0) {
        enum status status = fail(err, ST_UNAVAILABLE, "cannot make a pipe: %s", strerror(errno));
        close(ends[0]);
        close(ends[1]);
        return status;
    }

    pid_t child;
    int terminal = open_terminal();
    int problem = spawn_pull(&child, id, retries, ends[1], terminal >= 0 ? terminal : progress[1]);
    if (terminal >= 0)
        close(terminal);
    close(ends[1]);
    close(progress[1]);

    enum status status;
    if (problem == 0)
        status = await_pull(child, ends[0], progress[0], id, stop, err);
    else
        status = fail(err, ST_NOT_FOUND,
                      "%s is not in the Hugging Face cache, and " CLIENT ", which downloads "
                      "models, cannot be run from beside this program or from PATH: %s",
                      id, strerror(problem));
    close(ends[0]);
    close(progress[0]);
    return status;
}

/* Asks the hub, once, about the files of this commit that the cache knows nothing of. They are
 * rare or hold only defaults, so the copy still serves if the hub cannot be asked. */
static enum status settle(struct hub_repository *repository, const atomic_bool *stop,
                          struct hub_copy *copy, struct error *err)
{
    struct hub_id *id = &repository->id;
    char pinned[sizeof id->name + sizeof copy->commit];
    snprintf(pinned, sizeof pinned, "%s@%s", id->name, copy->commit);

    if (!hub_offline_variable()) {
        if (pull(pinned, false, stop, err) == ST_CANCELLED)
            return ST_CANCELLED;
        memcpy(id->revision, copy->commit, sizeof copy->commit);
        TRY(hub_find(repository, copy, err));
    }
    if (copy->unknown_file)
        log_warning("the cache does not tell whether %s has %s, which would change its results; "
                    "run `" CLIENT " pull %s` where the hub can be reached",
                    id->name, copy->unknown_file, pinned);
    return ST_OK;
}

enum status hub_resolve(const char *id, const atomic_bool *stop, char *path, size_t path_bytes,
                        struct error *err)
{
    struct hub_repository repository;
    TRY(hub_repository_init(&repository, id, err));

    struct hub_copy copy;
    enum status status = hub_find(&repository, &copy, err);
    if (status != ST_OK && !hub_offline_variable()) {
        log_info("%s is not in the Hugging Face cache; running `" CLIENT " pull`", id);
        TRY(pull(id, true, stop, err));
        status = hub_find(&repository, &copy, err);
    }
    TRY(status);
    if (copy.unknown_file)
        TRY(settle(&repository, stop, &copy, err));

    if ((size_t)snprintf(path, path_bytes, "%s", copy.path.text) >= path_bytes)
        return fail(err, ST_INVALID, "the path of %s is over %zu bytes", id, path_bytes);
    return ST_OK;
}
