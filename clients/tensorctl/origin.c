#include "clients/tensorctl/origin.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/macros.h"
#include "models/hub/environment.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define DEFAULT_SILENCE_S 30L
#define LONGEST_SILENCE_S 30000L
#define MAX_REDIRECTS 10L
#define MAX_PAGES 1000 /* of a thousand files each */
#define SHA256_DIGITS 64
#define SPACES " \t\r\n"

static enum status send_token(struct hub_origin *origin, const char *text, struct error *err)
{
    const char *token = text + strspn(text, SPACES);
    size_t length = 0;
    while (isgraph((unsigned char)token[length]))
        length++;

    const char *rest = token + length;
    if (rest[strspn(rest, SPACES)] != '\0')
        return fail(err, ST_INVALID, "the token in HF_TOKEN or the token file is not one word");
    if (length == 0)
        return ST_OK;

    char *line;
    if (asprintf(&line, "Authorization: Bearer %.*s", (int)length, token) < 0)
        return fail_no_memory(err);
    enum status status = http_add_header(&origin->http, line, err);
    free(line);
    origin->has_token = true;
    return status;
}

static enum status find_token(struct hub_origin *origin, struct error *err)
{
    if (hub_switch_is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return ST_OK;

    const char *given = hub_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    if (given && given[strspn(given, SPACES)] != '\0')
        return send_token(origin, given, err);

    /* Public models need none, so a file that is not ours to read is no error. */
    struct hub_path path;
    char *saved;
    size_t length;
    if (hub_token_path(&path, err) != ST_OK ||
        file_read_text(path.text, &saved, &length, err) != ST_OK)
        return ST_OK;

    enum status status = send_token(origin, saved, err);
    free(saved);
    return status;
}

/* An attempt ends after as many seconds of silence as the variable says. */
static void limit_silence(struct hub_origin *origin, const char *variable)
{
    const char *text = hub_variable(variable, NULL);
    long given_s = text ? strtol(text, NULL, 10) : 0;
    long limit_s = given_s > 0 ? MIN(given_s, LONGEST_SILENCE_S) : DEFAULT_SILENCE_S;
    curl_easy_setopt(origin->http.curl, CURLOPT_CONNECTTIMEOUT, limit_s);
    curl_easy_setopt(origin->http.curl, CURLOPT_LOW_SPEED_TIME, limit_s);
}

enum status origin_init(struct hub_origin *origin, const struct hub_id *id, long retries,
                        struct error *err)
{
    *origin = (struct hub_origin){.id = id, .listing = json_object()};
    if (!origin->listing)
        return fail_no_memory(err);

    const char *endpoint = hub_variable("HF_ENDPOINT", NULL);
    if (!endpoint)
        endpoint = DEFAULT_ENDPOINT;
    size_t length = strlen(endpoint);
    while (length > 0 && endpoint[length - 1] == '/')
        length--;

    /* libcurl would take a bare host for plain HTTP, and send the token in the clear. */
    if (!strstr(endpoint, "://") || length >= sizeof origin->endpoint)
        return fail(err, ST_INVALID, "HF_ENDPOINT must be a URL such as " DEFAULT_ENDPOINT);
    memcpy(origin->endpoint, endpoint, length);

    TRY(http_init(&origin->http, origin->endpoint, retries, err));
    origin->http.retries_server_errors = true;
    CURL *curl = origin->http.curl;
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)(256 * KIB));
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    return find_token(origin, err);
}

void origin_fini(struct hub_origin *origin)
{
    http_fini(&origin->http);
    json_decref(origin->listing);
}

static const char *advice(const struct hub_origin *origin)
{
    const char *kind = http_header(&origin->http, "X-Error-Code");
    long code = origin->http.code;

    if (strcmp(kind, "RevisionNotFound") == 0)
        return "the model has no such revision";
    if (strcmp(kind, "EntryNotFound") == 0)
        return "the model has no such file";
    if (code >= 401 && code <= 403 && hub_switch_is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
        return "there is no such model, or it needs a token, which HF_HUB_DISABLE_IMPLICIT_TOKEN "
               "withholds";
    if (strcmp(kind, "GatedRepo") == 0)
        return "the model is gated; accept its terms on its page, and set HF_TOKEN to a token of "
               "that account";
    if (code == 401 && origin->has_token)
        return "the token (HF_TOKEN, or the token file) is not valid, or there is no such model";
    if (code == 401)
        return "there is no such model, or it is private or gated and needs HF_TOKEN";
    if (code == 403)
        return "access is denied; a private or gated model needs an HF_TOKEN that may read it";
    if (code == 404)
        return "there is no such model; check the spelling, which is usually ORG/NAME";
    return code == 429 || code >= 500 ? "try again later" : "is HF_ENDPOINT a model hub?";
}

enum status origin_check(const struct hub_origin *origin, struct error *err)
{
    const struct http *http = &origin->http;
    if (http->result != CURLE_OK)
        return fail(err, ST_UNAVAILABLE, "%s: %s", origin->endpoint, http_problem(http));
    if (http->code == 200 || http->code == 206)
        return ST_OK;

    error_set(err, "%s answered %ld: %s", origin->endpoint, http->code, advice(origin));
    return http->code == 429 || http->code >= 500 ? ST_UNAVAILABLE : ST_NOT_FOUND;
}

static enum status get_json(struct hub_origin *origin, json_t **reply, struct error *err)
{
    http_perform(&origin->http);
    TRY(origin_check(origin, err));

    *reply = json_loadb(origin->http.reply.data, origin->http.reply.length, 0, NULL);
    if (!*reply)
        return fail(err, ST_UNAVAILABLE, "%s did not answer in JSON; is it a model hub?",
                    origin->endpoint);
    return ST_OK;
}

static enum status find_commit(struct hub_origin *origin, struct error *err)
{
    struct bytes revision = {0};
    enum status status = http_escape(&revision, origin->id->revision, "", err);
    if (status == ST_OK)
        status = http_set_url(&origin->http, err, "%s/api/models/%s/revision/%s", origin->endpoint,
                              origin->id->name, revision.data);
    bytes_fini(&revision);
    TRY(status);

    json_t *model;
    TRY(get_json(origin, &model, err));
    const char *commit = json_string_value(json_object_get(model, "sha"));
    if (commit && hub_is_hex(commit, HUB_COMMIT_DIGITS))
        memcpy(origin->commit, commit, sizeof origin->commit);
    else
        status = fail(err, ST_INVALID, "%s names no valid commit for it", origin->endpoint);
    json_decref(model);
    return status;
}

static enum status add_files(struct hub_origin *origin, const json_t *page, struct error *err)
{
    if (!json_is_array(page))
        return fail(err, ST_INVALID, "%s sent no list of its files", origin->endpoint);

    for (size_t i = 0; i < json_array_size(page); i++) {
        json_t *entry = json_array_get(page, i);
        const char *type, *path;
        if (json_unpack(entry, "{s:s, s:s}", "type", &type, "path", &path) != 0)
            return fail(err, ST_INVALID, "%s lists a file with no name", origin->endpoint);
        if (strcmp(type, "file") == 0 && json_object_set(origin->listing, path, entry) != 0)
            return fail_no_memory(err);
    }
    return ST_OK;
}

/* The query of the link to the next page, up to its '>', or NULL. The link's host is ignored, so
 * that the token stays with the endpoint, and a mirror's pages with the mirror. */
static const char *next_query(const struct hub_origin *origin)
{
    const char *links = http_header(&origin->http, "Link");
    const char *next = strstr(links, "rel=\"next\"");
    const char *mark = next ? memrchr(links, '?', (size_t)(next - links)) : NULL;
    return mark ? mark + 1 : NULL;
}

enum status origin_describe(struct hub_origin *origin, struct error *err)
{
    limit_silence(origin, "HF_HUB_ETAG_TIMEOUT");
    TRY(find_commit(origin, err));

    const char *query = "recursive=true";
    for (int pages = 0; query; pages++) {
        if (pages == MAX_PAGES)
            return fail(err, ST_TOO_LARGE, "its list of files has over %d pages", MAX_PAGES);
        TRY(http_set_url(&origin->http, err, "%s/api/models/%s/tree/%s?%.*s", origin->endpoint,
                         origin->id->name, origin->commit, (int)strcspn(query, ">"), query));

        json_t *page;
        TRY(get_json(origin, &page, err));
        enum status status = add_files(origin, page, err);
        json_decref(page);
        TRY(status);
        query = next_query(origin);
    }
    return ST_OK;
}

enum status origin_file(const struct hub_origin *origin, const char *name, struct origin_file *file,
                        struct error *err)
{
    json_t *entry = json_object_get(origin->listing, name), *lfs = json_object_get(entry, "lfs");
    *file = (struct origin_file){.name = name, .is_lfs = json_is_object(lfs)};

    json_int_t size_bytes;
    if (json_unpack(file->is_lfs ? lfs : entry, "{s:s, s:I}", "oid", &file->checksum, "size",
                    &size_bytes) != 0 ||
        size_bytes < 0 ||
        !hub_is_hex(file->checksum, file->is_lfs ? SHA256_DIGITS : HUB_COMMIT_DIGITS))
        return fail(err, ST_INVALID,
                    "%s lists no valid size and checksum; a gated model shows them only to an "
                    "HF_TOKEN that may read it",
                    origin->endpoint);
    file->size_bytes = (uint64_t)size_bytes;
    return ST_OK;
}

enum status origin_aim(struct hub_origin *origin, const char *name, struct error *err)
{
    limit_silence(origin, "HF_HUB_DOWNLOAD_TIMEOUT");
    struct bytes path = {0};
    enum status status = http_escape(&path, name, "/", err);
    if (status == ST_OK)
        status = http_set_url(&origin->http, err, "%s/%s/resolve/%s/%s", origin->endpoint,
                              origin->id->name, origin->commit, path.data);
    bytes_fini(&path);
    return status;
}
