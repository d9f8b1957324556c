/* tls.h: the server's end of TLS on a libuv stream. The loop owns it.
 *
 * Input is decrypted as it comes, so nothing but part of one record waits here, and to stop reading
 * the socket is to stop the input. Output is encrypted a batch at a time, each once the socket has
 * taken the last. Between requests it holds no buffer.
 *
 * Not here: certificates and ciphers (credentials.h). */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>
#include <uv.h>

#include "base/macros.h"

#define TLS_RECORD_BYTES (16 * KIB)

struct tls;

/* Returns NULL if memory is short. */
struct tls *tls_create(SSL_CTX *context, uv_stream_t *stream, bool prefers_http1);

/* Once the stream has closed, or before anything was written. Takes NULL. */
void tls_destroy(struct tls *tls);

bool tls_is_established(const struct tls *tls);

enum tls_input {
    TLS_GOES_ON,
    TLS_ENDED,  /* the client has sent close_notify */
    TLS_BROKEN, /* and the client has been told why */
    TLS_ABSENT, /* the client's first bytes are plain text */
};

/* Takes all of `input`, and answers what belongs to the handshake. `plain` comes with room for
 * TLS_RECORD_BYTES more than the input, and leaves with the length of what was decrypted. */
enum tls_input tls_read(struct tls *tls, uv_buf_t input, uv_buf_t *plain);

/* As uv_try_write(), but the end of what it has taken may be left in the stream's queue. */
int tls_try_write(struct tls *tls, const uv_buf_t *parts, size_t part_count);

/* As uv_write(), one at a time, but any entries of `parts` after the first must last as well.
 * With no bytes, it waits for the stream's queue, which must not be empty. */
int tls_write(struct tls *tls, uv_write_t *write, const uv_buf_t *parts, size_t part_count,
              uv_write_cb done);

/* Of the write under way. */
size_t tls_unencrypted_bytes(const struct tls *tls);

/* Sends close_notify, once, unless that would pass off a part of a write as the whole. */
void tls_say_goodbye(struct tls *tls);

/* The context's callback for ALPN. */
int tls_choose_protocol(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_length,
                        const unsigned char *offers, unsigned offers_length, void *unused);
