/* origin.h: the hub that models come from, at HF_ENDPOINT.
 *
 * The token goes only to the endpoint's own scheme, host and port: libcurl drops it when a redirect
 * leads anywhere else. No message quotes it, or any text of the server's that could echo it. */
#pragma once

#include "clients/tensorctl/http.h"
#include "models/hub/cache.h"

struct hub_origin {
    struct http http;
    const struct hub_id *id;
    char endpoint[1024];
    bool has_token;

    /* Set by origin_describe(). */
    char commit[HUB_COMMIT_DIGITS + 1];
    json_t *listing; /* each file's name, with the hub's entry for it */
};

struct origin_file {
    const char *name;
    uint64_t size_bytes;
    const char *checksum; /* in hexadecimal, which also names the blob */
    bool is_lfs;          /* then the checksum is SHA-256, and otherwise Git's SHA-1 */
};

/* Call origin_fini() even if it fails. */
MUST_CHECK enum status origin_init(struct hub_origin *origin, const struct hub_id *id, long retries,
                                   struct error *err);
void origin_fini(struct hub_origin *origin);

/* Asks for the revision's commit and its files. */
MUST_CHECK enum status origin_describe(struct hub_origin *origin, struct error *err);

/* Of a file in the listing. */
MUST_CHECK enum status origin_file(const struct hub_origin *origin, const char *name,
                                   struct origin_file *file, struct error *err);

/* Points the handle at a file's bytes. */
MUST_CHECK enum status origin_aim(struct hub_origin *origin, const char *name, struct error *err);

/* Words the last attempt's failure, if any. ST_UNAVAILABLE if the hub is away or busy. */
MUST_CHECK enum status origin_check(const struct hub_origin *origin, struct error *err);
