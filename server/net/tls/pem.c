#include "server/net/tls/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/keys.h"
#include "base/macros.h"

/* A bundle of every public authority has a quarter of a MiB. */
#define MAX_PEM_BYTES (16 * MIB)

#define PEM_START "-----BEGIN "
#define DER_SEQUENCE 0x30

struct pem {
    char *bytes;
    size_t size_bytes;
    BIO *reader;
};

const char *openssl_take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "OpenSSL gives no reason";
}

static enum status read_whole(struct pem *pem, const struct file *file, struct error *err)
{
    if (file->size_bytes > MAX_PEM_BYTES)
        return fail(err, ST_INVALID, "%s is too large to be a PEM file", file->path);

    pem->size_bytes = (size_t)file->size_bytes;
    pem->bytes = OPENSSL_zalloc(pem->size_bytes + 1);
    if (!pem->bytes)
        return fail_no_memory(err);
    return file_read(file, 0, pem->bytes, pem->size_bytes, err);
}

/* `pem` starts zeroed, and needs pem_close() even if this fails. */
static enum status pem_open(struct pem *pem, const char *path, const char *converter,
                            struct error *err)
{
    struct file file;
    TRY(secret_check_path(path, err));
    TRY(file_open(&file, path, err));
    enum status status = read_whole(pem, &file, err);
    file_close(&file);
    TRY(status);

    if (*pem->bytes == DER_SEQUENCE && !strstr(pem->bytes, PEM_START))
        return fail(err, ST_INVALID, "%s is DER, not PEM; convert it with `openssl %s -inform der`",
                    path, converter);

    ERR_clear_error();
    pem->reader = BIO_new_mem_buf(pem->bytes, (int)pem->size_bytes);
    return pem->reader ? ST_OK : fail_no_memory(err);
}

static void pem_close(struct pem *pem)
{
    BIO_free(pem->reader);
    OPENSSL_clear_free(pem->bytes, pem->size_bytes);
    ERR_clear_error();
}

/* Without this, OpenSSL would ask at the terminal. */
static int refuse_passphrase(char *passphrase, int capacity, int is_writing, void *was_asked)
{
    (void)passphrase, (void)capacity, (void)is_writing;
    *(bool *)was_asked = true;
    return -1;
}

static enum status parse_certificates(const struct pem *pem, const char *path,
                                      STACK_OF(X509) * certificates, struct error *err)
{
    for (X509 *next;
         (next = PEM_read_bio_X509_AUX(pem->reader, NULL, refuse_passphrase, &(bool){false}));) {
        if (!sk_X509_push(certificates, next)) {
            X509_free(next);
            return fail_no_memory(err);
        }
    }

    int count = sk_X509_num(certificates);
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return fail(err, ST_INVALID, "certificate %d of %s is damaged: %s", count + 1, path,
                    openssl_take_reason());
    if (count == 0)
        return fail(err, ST_INVALID, "%s holds no PEM certificate (" PEM_START "CERTIFICATE-----)",
                    path);
    return ST_OK;
}

enum status pem_read_certificates(const char *path, STACK_OF(X509) * *out, struct error *err)
{
    STACK_OF(X509) *certificates = sk_X509_new_null();
    if (!certificates)
        return fail_no_memory(err);

    struct pem pem = {0};
    enum status status = pem_open(&pem, path, "x509", err);
    if (status == ST_OK)
        status = parse_certificates(&pem, path, certificates, err);
    pem_close(&pem);

    if (status == ST_OK)
        *out = certificates;
    else
        pem_free_certificates(certificates);
    return status;
}

void pem_free_certificates(STACK_OF(X509) * certificates)
{
    sk_X509_pop_free(certificates, X509_free);
}

static enum status parse_key(const struct pem *pem, const char *path, EVP_PKEY **out,
                             struct error *err)
{
    bool is_encrypted = false;
    *out = PEM_read_bio_PrivateKey(pem->reader, NULL, refuse_passphrase, &is_encrypted);
    if (*out)
        return ST_OK;

    if (is_encrypted)
        return fail(err, ST_INVALID, "%s is encrypted; remove its passphrase with `openssl pkey`",
                    path);
    if (strstr(pem->bytes, "PRIVATE KEY-----"))
        return fail(err, ST_INVALID, "the key in %s is damaged: %s", path, openssl_take_reason());
    return fail(err, ST_INVALID, "%s holds no PEM private key (" PEM_START "PRIVATE KEY-----)",
                path);
}

enum status pem_read_key(const char *path, EVP_PKEY **out, struct error *err)
{
    struct pem pem = {0};
    enum status status = pem_open(&pem, path, "pkey", err);
    if (status == ST_OK)
        status = parse_key(&pem, path, out, err);
    pem_close(&pem);
    return status;
}
