/* credentials.h: the server's certificate and key, the authorities that it trusts for clients, and
 * the versions and ciphers that it speaks.
 *
 * The loop owns them. A reload builds a new context on another thread, and only a complete one
 * replaces the old, which lives on for as long as a connection uses it. */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <uv.h>

#include "base/status.h"

/* Paths, or NULL. */
struct credential_files {
    const char *chain, *key, *client_authorities;
};

/* A zeroed one stands for no TLS. */
struct credentials {
    struct credential_files files;
    SSL_CTX *context;

    bool is_reloading, needs_reload;
    uv_work_t reload;
    SSL_CTX *reloaded; /* or NULL and an error: the other thread's until the reload ends */
    struct error error;
};

/* With no files, there is no TLS. The paths must last. */
MUST_CHECK enum status credentials_init(struct credentials *credentials,
                                        const struct credential_files *files, struct error *err);

/* Once the loop has run out of work. */
void credentials_fini(struct credentials *credentials);

/* Reads the files again, if there are any, and logs the outcome. */
void credentials_reload(struct credentials *credentials, uv_loop_t *loop);
