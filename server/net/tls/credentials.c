#include "server/net/tls/credentials.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <time.h>

#include "base/log.h"
#include "base/macros.h"
#include "server/net/tls/pem.h"
#include "server/net/tls/tls.h"

/* For TLS 1.2, those that HTTP/2 allows. All of TLS 1.3's are like them. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

static enum status check_openssl(bool has_worked, const char *what, struct error *err)
{
    if (has_worked)
        return ST_OK;
    return fail(err, ST_INVALID, "cannot use %s: %s", what, openssl_take_reason());
}

static enum status set_policy(SSL_CTX *context, struct error *err)
{
    /* Sessions are not resumed: clients keep their connections, and a ticket's key would be one
     * more secret to rotate. */
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);

    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_alpn_select_cb(context, tls_choose_protocol, NULL);

    /* The system's configuration may ask for more. */
    bool is_recent = SSL_CTX_get_min_proto_version(context) >= TLS1_2_VERSION ||
                     SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    return check_openssl(is_recent && SSL_CTX_set_cipher_list(context, CIPHERS), "TLS 1.2", err);
}

static enum status use_chain(SSL_CTX *context, const char *path, struct error *err)
{
    STACK_OF(X509) * chain;
    TRY(pem_read_certificates(path, &chain, err));

    bool has_worked = SSL_CTX_use_certificate(context, sk_X509_value(chain, 0));
    for (int i = 1; has_worked && i < sk_X509_num(chain); i++)
        has_worked = SSL_CTX_add1_chain_cert(context, sk_X509_value(chain, i));
    pem_free_certificates(chain);
    return check_openssl(has_worked, path, err);
}

static enum status use_key(SSL_CTX *context, const struct credential_files *files,
                           struct error *err)
{
    EVP_PKEY *key;
    TRY(pem_read_key(files->key, &key, err));

    enum status status;
    if (X509_check_private_key(SSL_CTX_get0_certificate(context), key))
        status = check_openssl(SSL_CTX_use_PrivateKey(context, key), files->key, err);
    else
        status = fail(err, ST_INVALID, "the key in %s does not match the first certificate in %s",
                      files->key, files->chain);
    EVP_PKEY_free(key);
    return status;
}

static enum status require_clients_of(SSL_CTX *context, const char *path, struct error *err)
{
    STACK_OF(X509) * authorities;
    TRY(pem_read_certificates(path, &authorities, err));

    /* An intermediate authority can be trusted without all else that its root has signed. */
    X509_STORE *store = SSL_CTX_get_cert_store(context);
    bool has_worked = X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    for (int i = 0; has_worked && i < sk_X509_num(authorities); i++)
        has_worked = X509_STORE_add_cert(store, sk_X509_value(authorities, i)) &&
                     SSL_CTX_add_client_CA(context, sk_X509_value(authorities, i));
    pem_free_certificates(authorities);

    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return check_openssl(has_worked, path, err);
}

static enum status blame(const char *flag, enum status status, struct error *err)
{
    if (status != ST_OK)
        error_prefix(err, "%s", flag);
    return status;
}

static enum status configure(SSL_CTX *context, const struct credential_files *files,
                             struct error *err)
{
    TRY(check_openssl(context != NULL, "TLS", err));
    TRY(set_policy(context, err));
    TRY(blame("--tls-cert", use_chain(context, files->chain, err), err));
    TRY(blame("--tls-key", use_key(context, files, err), err));
    if (!files->client_authorities)
        return ST_OK;
    return blame("--tls-client-ca", require_clients_of(context, files->client_authorities, err),
                 err);
}

/* Returns NULL if it fails. */
static SSL_CTX *create_context(const struct credential_files *files, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    if (configure(context, files, err) == ST_OK)
        return context;

    SSL_CTX_free(context);
    ERR_clear_error();
    return NULL;
}

static void log_certificate(const SSL_CTX *context)
{
    const X509 *certificate = SSL_CTX_get0_certificate(context);
    const ASN1_TIME *end = X509_get0_notAfter(certificate);

    char subject[256] = "", date[32] = "an unknown time";
    struct tm fields;
    X509_NAME_oneline(X509_get_subject_name(certificate), subject, sizeof subject);
    if (ASN1_TIME_to_tm(end, &fields))
        strftime(date, sizeof date, "%F %T UTC", &fields);

    if (X509_cmp_current_time(end) < 0)
        log_warning("TLS uses the certificate '%s', which expired at %s", subject, date);
    else if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0)
        log_warning("TLS uses the certificate '%s', which by this clock is not valid yet", subject);
    else
        log_info("TLS uses the certificate '%s', valid until %s", subject, date);
}

enum status credentials_init(struct credentials *credentials, const struct credential_files *files,
                             struct error *err)
{
    *credentials = (struct credentials){.files = *files};
    if (!files->chain && !files->key && !files->client_authorities)
        return ST_OK;
    if (!files->chain)
        return fail(err, ST_INVALID, "%s needs --tls-cert",
                    files->key ? "--tls-key" : "--tls-client-ca");
    if (!files->key)
        return fail(err, ST_INVALID, "--tls-cert needs --tls-key, which may name the same file");

    credentials->context = create_context(files, err);
    if (!credentials->context)
        return ST_INVALID;
    log_certificate(credentials->context);
    return ST_OK;
}

void credentials_fini(struct credentials *credentials)
{
    SSL_CTX_free(credentials->context);
}

static void reload_off_loop(uv_work_t *reload)
{
    struct credentials *credentials = CONTAINER_OF(reload, struct credentials, reload);
    credentials->reloaded = create_context(&credentials->files, &credentials->error);

    /* libuv's threads end only after OpenSSL has shut down, too late to free what it keeps. */
    OPENSSL_thread_stop();
}

static void after_reload(uv_work_t *reload, int result)
{
    (void)result;
    struct credentials *credentials = CONTAINER_OF(reload, struct credentials, reload);
    if (credentials->reloaded) {
        SSL_CTX_free(credentials->context);
        credentials->context = credentials->reloaded;
        log_certificate(credentials->context);
    } else {
        log_error("%s; TLS goes on with the files as they were", credentials->error.text);
    }

    credentials->is_reloading = false;
    if (credentials->needs_reload)
        credentials_reload(credentials, reload->loop);
}

void credentials_reload(struct credentials *credentials, uv_loop_t *loop)
{
    /* The one under way may have read the files before they changed. */
    credentials->needs_reload = credentials->is_reloading;
    if (!credentials->context || credentials->is_reloading)
        return;

    credentials->is_reloading = true;
    (void)uv_queue_work(loop, &credentials->reload, reload_off_loop, after_reload);
}
