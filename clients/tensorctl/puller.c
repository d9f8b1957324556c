/* puller.c: `tensorctl puller` downloads one model for a daemon that has no network of its own.
 *
 * systemd starts it for each connection, as inetd would. models/hub/puller.h has the protocol. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clients/tensorctl/commands.h"
#include "models/hub/cache.h"
#include "models/hub/puller.h"

/* The socket is open to all, since systemd cannot give one to a dynamic user. */
static enum status check_peer(struct error *err)
{
    struct ucred peer;
    socklen_t size_bytes = sizeof peer;
    if (getsockopt(STDIN_FILENO, SOL_SOCKET, SO_PEERCRED, &peer, &size_bytes) != 0)
        return fail(err, ST_INVALID, "standard input is not a Unix socket");
    if (peer.uid != geteuid() && peer.uid != 0)
        return fail(err, ST_FORBIDDEN, "the puller serves only its own user and root");
    return ST_OK;
}

static enum status serve(struct arguments arguments, struct error *err)
{
    TRY(check_peer(err));

    char id[sizeof(struct hub_id) + sizeof PULL_ONCE];
    if (!fgets(id, sizeof id, stdin) || !strchr(id, '\n'))
        return fail(err, ST_INVALID, "expected a line with a model's id");
    if (strstr(id, PULL_ONCE "\n"))
        arguments.numbers[FLAG_RETRIES] = 0;
    id[strcspn(id, " \n")] = '\0';

    arguments.operands = (const char *[]){id};
    arguments.values[FLAG_PROGRESS_TO_STDOUT] = "";
    return command_pull(&arguments, err);
}

/* A failure goes to the daemon, and to the service's own log. */
enum status command_puller(const struct arguments *arguments, struct error *err)
{
    enum status status = serve(*arguments, err);
    if (status == ST_OK)
        puts(PULL_DONE);
    else
        printf("%.*s\n", (int)strcspn(err->text, "\n"), err->text);
    return status;
}
