#include "server/net/tls/tls.h"

#include <ctype.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "server/net/tls/pem.h"

/* What is encrypted in one turn of the loop, and so the most that waits for a slow reader. */
#define BATCH_BYTES (8 * TLS_RECORD_BYTES)

/* A client that has this much waiting for it provokes alerts without reading them. */
#define MAX_QUEUED_BYTES (4 * BATCH_BYTES)

/* Records on their way to the socket. */
struct record_write {
    uv_write_t write;
    size_t size_bytes;
    char bytes[];
};

/* A place in a list of parts. */
struct part_cursor {
    uv_buf_t part;        /* what is left of the current one */
    const uv_buf_t *next; /* those after it */
    size_t left_bytes;    /* in all of them */
};

struct tls {
    SSL *ssl;
    BIO_METHOD *method;
    uv_stream_t *stream;
    bool prefers_http1;
    bool has_heard;
    int error; /* libuv's code; once it is set, nothing more is encrypted */

    uv_buf_t input;              /* during tls_read() */
    struct record_write *output; /* during any call into OpenSSL */
    size_t queued_count;         /* of batches; never 0 while a write is under way */

    uv_write_t *write; /* the one under way, or NULL */
    uv_write_cb done;
    struct part_cursor unencrypted;
};

/* OpenSSL's view of the socket, on which a write never has to wait. */

static int give_input(BIO *bio, char *bytes, size_t capacity, size_t *size_bytes)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *size_bytes = MIN(capacity, tls->input.len);
    if (*size_bytes == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }

    memcpy(bytes, tls->input.base, *size_bytes);
    tls->input.base += *size_bytes;
    tls->input.len -= *size_bytes;
    return 1;
}

static int take_output(BIO *bio, const char *bytes, size_t size_bytes, size_t *taken_bytes)
{
    struct tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (uv_stream_get_write_queue_size(tls->stream) +
            tls->queued_count * sizeof(struct record_write) >
        MAX_QUEUED_BYTES)
        return 0;

    size_t held_bytes = tls->output ? tls->output->size_bytes : 0;
    struct record_write *batch = realloc(tls->output, sizeof *batch + held_bytes + size_bytes);
    if (!batch)
        return 0;

    memcpy(batch->bytes + held_bytes, bytes, size_bytes);
    batch->size_bytes = held_bytes + size_bytes;
    tls->output = batch;
    *taken_bytes = size_bytes;
    return 1;
}

static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static bool attach_bio(struct tls *tls)
{
    tls->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "libuv");
    if (!tls->method)
        return false;
    BIO_meth_set_read_ex(tls->method, give_input);
    BIO_meth_set_write_ex(tls->method, take_output);
    BIO_meth_set_ctrl(tls->method, control);

    BIO *bio = BIO_new(tls->method);
    if (!bio)
        return false;
    BIO_set_data(bio, tls);
    BIO_set_init(bio, true);
    SSL_set_bio(tls->ssl, bio, bio);
    return true;
}

struct tls *tls_create(SSL_CTX *context, uv_stream_t *stream, bool prefers_http1)
{
    struct tls *tls = malloc(sizeof *tls);
    if (!tls)
        return NULL;

    *tls = (struct tls){.ssl = SSL_new(context), .stream = stream, .prefers_http1 = prefers_http1};
    if (!tls->ssl || !attach_bio(tls)) {
        tls_destroy(tls);
        return NULL;
    }
    SSL_set_accept_state(tls->ssl);
    return tls;
}

void tls_destroy(struct tls *tls)
{
    if (!tls)
        return;
    SSL_free(tls->ssl);
    BIO_meth_free(tls->method);
    free(tls);
}

bool tls_is_established(const struct tls *tls)
{
    return SSL_is_init_finished(tls->ssl);
}

/* The choice only informs the client: it is HTTP/2's preface that switches a connection over. */
int tls_choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                        const unsigned char *offers, unsigned offers_length, void *unused)
{
    (void)unused;
    const struct tls *tls = BIO_get_data(SSL_get_rbio(ssl));
    const char *ours = tls->prefers_http1 ? "\10http/1.1\2h2" : "\2h2\10http/1.1";
    int result =
        SSL_select_next_proto((unsigned char **)chosen, chosen_length, (const unsigned char *)ours,
                              (unsigned)strlen(ours), offers, offers_length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

/* Writing. */

static void on_batch_written(uv_write_t *write, int result);

/* Gives the output, from `offset` on, to libuv, which calls back in a later turn of the loop. */
static void queue_output(struct tls *tls, size_t offset)
{
    struct record_write *batch = tls->output;
    if (!batch)
        return;
    tls->output = NULL;

    uv_buf_t rest = {.base = batch->bytes + offset, .len = batch->size_bytes - offset};
    batch->write.data = tls;
    int result = uv_write(&batch->write, tls->stream, &rest, 1, on_batch_written);
    if (result == 0) {
        tls->queued_count++;
    } else {
        tls->error = result;
        free(batch);
    }
}

static void send_output(struct tls *tls)
{
    if (!tls->output)
        return;

    /* An error here comes again. */
    uv_buf_t all = {.base = tls->output->bytes, .len = tls->output->size_bytes};
    int result = uv_try_write(tls->stream, &all, 1);
    if (result != (int)all.len) {
        queue_output(tls, (size_t)MAX(result, 0));
        return;
    }
    free(tls->output);
    tls->output = NULL;
}

static struct part_cursor cursor_at(const uv_buf_t *parts, size_t part_count)
{
    if (part_count == 0)
        return (struct part_cursor){0};

    struct part_cursor cursor = {.part = *parts, .next = parts + 1};
    for (size_t i = 0; i < part_count; i++)
        cursor.left_bytes += parts[i].len;
    return cursor;
}

/* Moves past as many as lie together, up to `most_bytes`. There must be some left. */
static uv_buf_t cursor_take(struct part_cursor *cursor, size_t most_bytes)
{
    while (cursor->part.len == 0)
        cursor->part = *cursor->next++;

    uv_buf_t taken = {.base = cursor->part.base, .len = MIN(cursor->part.len, most_bytes)};
    cursor->part.base += taken.len;
    cursor->part.len -= taken.len;
    cursor->left_bytes -= taken.len;
    return taken;
}

/* Small parts, such as a reply's head and body, share a record. */
static void encrypt_record(struct tls *tls, struct part_cursor *cursor)
{
    char gathered[TLS_RECORD_BYTES];
    size_t size_bytes = MIN(cursor->left_bytes, sizeof gathered);
    uv_buf_t record = cursor_take(cursor, size_bytes);
    if (record.len < size_bytes)
        record.base = memcpy(gathered, record.base, record.len);
    while (record.len < size_bytes) {
        uv_buf_t more = cursor_take(cursor, size_bytes - record.len);
        memcpy(gathered + record.len, more.base, more.len);
        record.len += more.len;
    }

    if (SSL_write(tls->ssl, record.base, (int)record.len) <= 0)
        tls->error = UV_EPROTO;
}

/* Returns how many bytes that was. */
static size_t encrypt_batch(struct tls *tls, struct part_cursor *cursor)
{
    size_t before = cursor->left_bytes;
    while (!tls->error && cursor->left_bytes > 0 && before - cursor->left_bytes < BATCH_BYTES)
        encrypt_record(tls, cursor);
    return before - cursor->left_bytes;
}

int tls_try_write(struct tls *tls, const uv_buf_t *parts, size_t part_count)
{
    if (uv_stream_get_write_queue_size(tls->stream) > 0)
        return UV_EAGAIN;

    struct part_cursor cursor = cursor_at(parts, part_count);
    size_t taken_bytes = encrypt_batch(tls, &cursor);
    send_output(tls);
    return tls->error ? tls->error : (int)taken_bytes;
}

/* Returns whether the write is still under way. */
static bool keep_writing(struct tls *tls)
{
    if (tls->queued_count == 0) {
        encrypt_batch(tls, &tls->unencrypted);
        queue_output(tls, 0);
    }
    return tls->queued_count > 0;
}

static void on_batch_written(uv_write_t *write, int result)
{
    struct tls *tls = write->data;
    free(CONTAINER_OF(write, struct record_write, write));
    tls->queued_count--;
    if (result < 0)
        tls->error = result;
    if (!tls->write || keep_writing(tls))
        return;

    uv_write_t *finished = tls->write;
    tls->write = NULL;
    tls->done(finished, tls->error);
}

int tls_write(struct tls *tls, uv_write_t *write, const uv_buf_t *parts, size_t part_count,
              uv_write_cb done)
{
    tls->unencrypted = cursor_at(parts, part_count);
    if (!keep_writing(tls))
        return tls->error ? tls->error : UV_EINVAL;

    tls->write = write;
    tls->done = done;
    return 0;
}

size_t tls_unencrypted_bytes(const struct tls *tls)
{
    return tls->unencrypted.left_bytes;
}

void tls_say_goodbye(struct tls *tls)
{
    if (!tls->error && !tls->write && tls_is_established(tls)) {
        SSL_shutdown(tls->ssl);
        send_output(tls);
    }
    tls->error = UV_EPIPE;
}

/* Reading. */

static enum tls_input decrypt(struct tls *tls, uv_buf_t *plain, size_t capacity)
{
    ERR_clear_error();
    for (size_t size_bytes;
         SSL_read_ex(tls->ssl, plain->base + plain->len, capacity - plain->len, &size_bytes);)
        plain->len += size_bytes;

    int cause = SSL_get_error(tls->ssl, 0);
    if (cause == SSL_ERROR_WANT_READ)
        return TLS_GOES_ON;
    if (cause == SSL_ERROR_ZERO_RETURN)
        return TLS_ENDED;

    long verdict = SSL_get_verify_result(tls->ssl);
    const char *reason = openssl_take_reason();
    log_debug("TLS with a client failed: %s",
              verdict == X509_V_OK ? reason : X509_verify_cert_error_string(verdict));
    tls->error = UV_EPROTO;
    return TLS_BROKEN;
}

enum tls_input tls_read(struct tls *tls, uv_buf_t input, uv_buf_t *plain)
{
    size_t capacity = plain->len;
    plain->len = 0;

    /* Every method of HTTP starts with a letter, and no record does. */
    if (!tls->has_heard && input.len > 0 && isalpha((unsigned char)*input.base))
        return TLS_ABSENT;
    tls->has_heard |= input.len > 0;

    tls->input = input;
    enum tls_input outcome = decrypt(tls, plain, capacity);
    tls->input.len = 0;
    send_output(tls);
    return outcome;
}
