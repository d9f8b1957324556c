#include "config.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/check/check.h"
#include "server/process/daemon.h"
#include "server/process/heap.h"

#define EXIT_USAGE 2

static int run(const struct options *options)
{
    if (options->wants_help) {
        options_print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (options->wants_manual) {
        options_print_manual(stdout);
        return EXIT_SUCCESS;
    }
    if (options->wants_completion) {
        options_print_completion(stdout, options->shell, check_outline());
        return EXIT_SUCCESS;
    }
    if (options->wants_version) {
        puts(PACKAGE_STRING);
        return EXIT_SUCCESS;
    }

    struct error err;
    log_set_level(options->log_level);
    log_set_format(options->log_format);
    if (options->scarce_memory_bytes > 0)
        log_info("with %zu MiB of memory, --max-inflight-bytes is %zu MiB and "
                 "--max-workspace-bytes %zu MiB",
                 options->scarce_memory_bytes / MIB, options->max_inflight_bytes / MIB,
                 options->max_workspace_bytes / MIB);
    if (daemon_run(options, &err) != ST_OK) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    log_info("%s", options->wants_check ? "the configuration is valid" : "stopped");
    return EXIT_SUCCESS;
}

/* Or the first socket or file to be opened would take a closed stream's number, and get the log. */
static bool open_standard_streams(void)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) != stream)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    if (!open_standard_streams()) {
        perror("tensord: cannot open /dev/null for a closed standard stream");
        return EXIT_FAILURE;
    }
    if (argc > 1 && strcmp(argv[1], "check") == 0)
        return check_main(argc - 1, argv + 1);

    struct error err;
    heap_init();

    /* libuv's threads use OpenSSL, and end only after its clean-up at exit would have run. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL);

    if (log_start(&err) != ST_OK) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }

    struct options options;
    int exit_status = EXIT_USAGE;
    if (options_parse(&options, argv + (argc > 0), environ, &err) == ST_OK)
        exit_status = run(&options);
    else
        log_plain("tensord: %s\nTry 'tensord --help'.\n", err.text);

    options_fini(&options);
    log_flush();
    return exit_status;
}
