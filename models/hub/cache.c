#include "models/hub/cache.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "formats/json/file.h"
#include "models/hub/environment.h"

#define NO_COPY "the Hugging Face cache holds no complete copy of %s"
#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

bool hub_is_hex(const char *text, size_t digits)
{
    return strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}

bool hub_is_inner_path(const char *path)
{
    for (const char *next = path; *next; next++)
        if (iscntrl((unsigned char)*next))
            return false;

    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") >= length)
            return false;
        part += length;
        if (*part == '\0')
            return true;
    }
}

/* The hub's rule for an organisation and for a model. */
static bool is_name(const char *text, size_t length)
{
    return length > 0 && strspn(text, WORD_CHARACTERS) == length && !strchr(".-", text[0]) &&
           !strchr(".-", text[length - 1]);
}

bool hub_id_parse(struct hub_id *id, const char *text)
{
    size_t length = strcspn(text, ":@");
    const char *type = text + length + (text[length] == ':');
    size_t type_length = strcspn(type, "@");
    const char *revision = type[type_length] == '@' ? type + type_length + 1 : "main";
    if (length >= sizeof id->name || type_length >= sizeof id->type ||
        strlen(revision) >= sizeof id->revision ||
        (text[length] == ':' && !is_name(type, type_length)))
        return false;
    snprintf(id->type, sizeof id->type, "%.*s", (int)type_length, type);
    snprintf(id->name, sizeof id->name, "%.*s", (int)length, text);
    snprintf(id->revision, sizeof id->revision, "%s", revision);

    /* "--" stands for the slash in the cache, so two ids could share a folder. */
    size_t first = strcspn(id->name, "/");
    return is_name(id->name, first) &&
           (first == length || is_name(id->name + first + 1, length - first - 1)) &&
           !strstr(id->name, "--") && !strstr(id->name, "..") &&
           strspn(revision, WORD_CHARACTERS "/") == strlen(revision) && hub_is_inner_path(revision);
}

enum status hub_path_format(struct hub_path *path, struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path->text, sizeof path->text, format, args);
    va_end(args);

    if ((size_t)length >= sizeof path->text)
        return fail(err, ST_INVALID, "the path %.200s... is over %d bytes", path->text, PATH_MAX);
    return ST_OK;
}

enum status hub_repository_init(struct hub_repository *repository, const char *id,
                                struct error *err)
{
    if (!hub_id_parse(&repository->id, id))
        return fail(err, ST_INVALID,
                    "'%s' is not a model id, which is NAME or ORG/NAME, and then perhaps :TYPE and "
                    "@REVISION",
                    id);

    struct hub_path cache, own;
    TRY(hub_cache_path(&cache, err));

    const char *name = repository->id.name, *slash = strchr(name, '/');
    TRY(slash ? hub_path_format(&own, err, "models--%.*s--%s", (int)(slash - name), name, slash + 1)
              : hub_path_format(&own, err, "models--%s", name));
    TRY(hub_path_format(&repository->folder, err, "%s/%s", cache.text, own.text));
    return hub_path_format(&repository->locks, err, "%s/.locks/%s", cache.text, own.text);
}

enum status hub_path_in(struct hub_path *path, const struct hub_repository *repository,
                        const char *area, const char *commit, const char *name, struct error *err)
{
    return hub_path_format(path, err, "%s/%s/%s/%s", repository->folder.text, area, commit, name);
}

enum status hub_ref_path(struct hub_path *path, const struct hub_repository *repository,
                         bool of_type, struct error *err)
{
    /* No name in Git has a tilde. */
    char suffix[1 + sizeof repository->id.type] = "";
    if (of_type)
        snprintf(suffix, sizeof suffix, "~%s", repository->id.type);
    for (char *letter = suffix; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return hub_path_format(path, err, "%s/refs/%s%s", repository->folder.text,
                           repository->id.revision, suffix);
}

enum status hub_read_commit(const struct hub_repository *repository, bool of_type,
                            char commit[HUB_COMMIT_DIGITS + 1], struct error *err)
{
    const char *revision = repository->id.revision;
    if (hub_is_hex(revision, HUB_COMMIT_DIGITS)) {
        memcpy(commit, revision, HUB_COMMIT_DIGITS + 1);
        return ST_OK;
    }

    struct hub_path path;
    char *text;
    size_t length;
    TRY(hub_ref_path(&path, repository, of_type, err));
    if (access(path.text, F_OK) != 0)
        return fail(err, ST_NOT_FOUND, "there is no %s", path.text);
    TRY(file_read_text(path.text, &text, &length, err));
    snprintf(commit, HUB_COMMIT_DIGITS + 1, "%s", text);
    free(text);

    if (!hub_is_hex(commit, HUB_COMMIT_DIGITS))
        return fail(err, ST_INVALID, "%s holds no commit", path.text);
    return ST_OK;
}

static enum status find_snapshot(const struct hub_repository *repository, bool of_type,
                                 struct hub_copy *copy, struct error *err)
{
    char commit[HUB_COMMIT_DIGITS + 1];
    TRY(hub_read_commit(repository, of_type, commit, err));

    struct hub_path path;
    json_t *tree;
    TRY(hub_path_format(&path, err, "%s/trees/%s.json", repository->folder.text, commit));
    if (json_file_read(path.text, &tree, err) != ST_OK)
        tree = NULL;

    struct hub_snapshot snapshot = {
        .repository = repository,
        .commit = commit,
        .listing = json_object_get(tree, "files"),
    };
    enum status status = hub_snapshot_complete(&snapshot, copy, err);
    json_decref(tree);
    return status;
}

enum status hub_find(const struct hub_repository *repository, struct hub_copy *copy,
                     struct error *err)
{
    /* A GGUF file that the Python library has downloaded has only the revision's ref. */
    if ((*repository->id.type && find_snapshot(repository, true, copy, err) == ST_OK) ||
        find_snapshot(repository, false, copy, err) == ST_OK)
        return ST_OK;

    const char *name = repository->id.name, *offline = hub_offline_variable();
    if (offline)
        error_prefix(err, NO_COPY ", and %s forbids a download", name, offline);
    else
        error_prefix(err, NO_COPY, name);
    return ST_NOT_FOUND;
}
