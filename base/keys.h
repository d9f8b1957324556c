/* keys.h: secrets that a client shows as bearer tokens. A ring is constant once it is read. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/status.h"

#define MAX_KEY_BYTES 512

/* Padded with NULs, so that comparing takes the same time for any two. */
struct key {
    char bytes[MAX_KEY_BYTES + 1];
};

/* A zeroed one is empty. */
struct key_ring {
    struct key *keys;
    size_t count;
};

/* Reads a file with a key on each line, but for blank ones and those that start with '#'. With no
 * path, the ring stays empty. */
MUST_CHECK enum status key_ring_read(struct key_ring *ring, const char *path, struct error *err);
void key_ring_fini(struct key_ring *ring);

/* Its time depends on neither the keys nor how much of one is right. The token may be NULL. */
bool key_ring_holds(const struct key_ring *ring, const char *token);

/* The keys that a file held when it was last read well. A zeroed one has no file, and holds none.
 * Any thread may use it. */
struct key_file {
    const char *path;
    pthread_mutex_t lock;
    struct key_ring ring; /* guarded by lock */
};

/* The path may be NULL, and must last. No key is held until the first read. */
void key_file_init(struct key_file *file, const char *path);
void key_file_fini(struct key_file *file);

/* Replaces the keys at one stroke, or fails and keeps them. Blocks. */
MUST_CHECK enum status key_file_read(struct key_file *file, struct error *err);

bool key_file_holds(struct key_file *file, const char *token);

/* People give a secret where its file's path belongs. This fails for such a one, before a message
 * can quote it. */
MUST_CHECK enum status secret_check_path(const char *path, struct error *err);
