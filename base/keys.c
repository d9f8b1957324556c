#include "base/keys.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

static enum status add_key(struct key_ring *ring, struct text text, struct error *err)
{
    if (text.length > MAX_KEY_BYTES)
        return fail(err, ST_INVALID, "a key may have %d bytes, not %zu", MAX_KEY_BYTES,
                    text.length);
    for (size_t i = 0; i < text.length; i++)
        if (!isgraph((unsigned char)text.bytes[i]))
            return fail(err, ST_INVALID, "a key must be printable ASCII, with no space");

    struct key *keys = reallocarray(ring->keys, ring->count + 1, sizeof *keys);
    if (!keys)
        return fail_no_memory(err);

    ring->keys = keys;
    keys[ring->count] = (struct key){0};
    memcpy(keys[ring->count++].bytes, text.bytes, text.length);
    return ST_OK;
}

static struct text trim(const char *start, const char *end)
{
    while (start < end && isspace((unsigned char)*start))
        start++;
    while (start < end && isspace((unsigned char)end[-1]))
        end--;
    return (struct text){start, (size_t)(end - start)};
}

/* A line ends at LF, CRLF or CR. */
static const char *after_line(const char *at, const char *end)
{
    while (at < end && *at != '\n' && *at != '\r')
        at++;
    if (at < end && *at == '\r')
        at++;
    return at < end && *at == '\n' ? at + 1 : at;
}

static enum status add_lines(struct key_ring *ring, const char *path, struct text text,
                             struct error *err)
{
    const char *end = text.bytes + text.length;
    size_t number = 1;
    for (const char *at = text.bytes, *next; at < end; at = next, number++) {
        next = after_line(at, end);

        struct text line = trim(at, next);
        bool is_comment = line.length == 0 || *line.bytes == '#';
        if (!is_comment && add_key(ring, line, err) != ST_OK) {
            error_prefix(err, "%s:%zu", path, number);
            return ST_INVALID;
        }
    }
    return ring->count > 0 ? ST_OK : fail(err, ST_INVALID, "%s holds no key", path);
}

enum status secret_check_path(const char *path, struct error *err)
{
    const size_t shortest_secret = 16;
    bool is_plainly_a_path = strlen(path) < shortest_secret || *path == '/' || *path == '.';
    if (is_plainly_a_path || access(path, F_OK) == 0)
        return ST_OK;
    return fail(err, ST_NOT_FOUND,
                "cannot open a file of keys: %s. Its name is not shown, as that may be a key, "
                "given in place of a path",
                strerror(errno));
}

enum status key_ring_read(struct key_ring *ring, const char *path, struct error *err)
{
    if (!path)
        return ST_OK;

    char *text;
    size_t length;
    TRY(secret_check_path(path, err));
    TRY(file_read_text(path, &text, &length, err));
    enum status status = add_lines(ring, path, (struct text){text, length}, err);
    free(text);
    return status;
}

void key_ring_fini(struct key_ring *ring)
{
    free(ring->keys);
    *ring = (struct key_ring){0};
}

bool key_ring_holds(const struct key_ring *ring, const char *token)
{
    struct key given = {0};
    size_t length = token ? strlen(token) : 0;
    if (length == 0 || length > MAX_KEY_BYTES)
        return false;
    memcpy(given.bytes, token, length);

    bool is_found = false;
    for (const struct key *key = ring->keys; key < ring->keys + ring->count; key++) {
        int differences = 0;
        for (size_t i = 0; i < MAX_KEY_BYTES; i++)
            differences |= given.bytes[i] ^ key->bytes[i];
        is_found |= differences == 0;
    }
    return is_found;
}

void key_file_init(struct key_file *file, const char *path)
{
    *file = (struct key_file){.path = path};
    pthread_mutex_init(&file->lock, NULL);
}

void key_file_fini(struct key_file *file)
{
    key_ring_fini(&file->ring);
    pthread_mutex_destroy(&file->lock);
}

static void swap_ring(struct key_file *file, struct key_ring *ring)
{
    pthread_mutex_lock(&file->lock);
    struct key_ring old = file->ring;
    file->ring = *ring;
    pthread_mutex_unlock(&file->lock);
    *ring = old;
}

enum status key_file_read(struct key_file *file, struct error *err)
{
    struct key_ring ring = {0};
    enum status status = key_ring_read(&ring, file->path, err);
    if (status == ST_OK)
        swap_ring(file, &ring);
    key_ring_fini(&ring);
    return status;
}

bool key_file_holds(struct key_file *file, const char *token)
{
    if (!file->path)
        return false;

    pthread_mutex_lock(&file->lock);
    bool is_found = key_ring_holds(&file->ring, token);
    pthread_mutex_unlock(&file->lock);
    return is_found;
}
