/* pem.h: reads certificates and keys from PEM files. It never asks for a passphrase, and its
 * messages name the file. Any thread may call it. */
#pragma once

#include <openssl/x509.h>

#include "base/status.h"

/* One or more, in the file's order. The caller frees `*out` with pem_free_certificates(). */
MUST_CHECK enum status pem_read_certificates(const char *path, STACK_OF(X509) * *out,
                                             struct error *err);
void pem_free_certificates(STACK_OF(X509) * certificates);

/* The caller frees `*out`. */
MUST_CHECK enum status pem_read_key(const char *path, EVP_PKEY **out, struct error *err);

/* Why OpenSSL failed on this thread. It then forgets. */
const char *openssl_take_reason(void);
