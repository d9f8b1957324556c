/* folder.c: reads a repository. */
#include "models/repository/folder.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/log.h"
#include "base/macros.h"
#include "base/table.h"
#include "base/utf8.h"
#include "formats/gguf.h"

/* A checkpoint's modules are two folders below its version's. A loop of links ends here too. */
#define FINGERPRINT_DEPTH 3

/* Names */

enum status model_name_check(const char *name, struct error *err)
{
    size_t length = strlen(name);
    if (length == 0 || length > MAX_NAME_BYTES)
        return fail(err, ST_INVALID, "a model's name must have 1 to %d bytes", MAX_NAME_BYTES);

    if (!utf8_is_printable(name, length))
        return fail(err, ST_INVALID, "the name '%s' is not printable UTF-8", name);
    return ST_OK;
}

enum status repository_name_check(const char *name, struct error *err)
{
    TRY(model_name_check(name, err));
    if (*name == '.' || strchr(name, '/'))
        return fail(err, ST_INVALID,
                    "the name '%s' cannot be a folder's: it may not hold '/' or start with '.'",
                    name);
    return ST_OK;
}

bool version_parse(const char *text, int64_t *out)
{
    size_t length = strspn(text, "0123456789");
    if (length == 0 || text[length] || (*text == '0' && length > 1))
        return false;

    /* The largest is left out, so that each version has a next. */
    int64_t number = strtoll(text, NULL, 10);
    if (number == INT64_MAX)
        return false;
    *out = number;
    return true;
}

/* Listing */

static bool has(const char *folder, const char *name, mode_t kind)
{
    char path[PATH_MAX];
    struct error ignored;
    struct stat facts;
    return path_write(path, folder, name, &ignored) == ST_OK && stat(path, &facts) == 0 &&
           (facts.st_mode & S_IFMT) == kind;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static enum status read_names(DIR *folder, struct arena *arena, struct string_list *out,
                              struct error *err)
{
    for (const struct dirent *entry; errno = 0, entry = readdir(folder);) {
        if (entry->d_name[0] == '.')
            continue;
        out->items = arena_grow(arena, out->items, out->count, sizeof *out->items);
        if (!out->items || !(out->items[out->count++] = arena_strdup(arena, entry->d_name)))
            return arena_fail(arena, err);
    }
    if (errno != 0)
        return fail(err, ST_UNAVAILABLE, "%s", strerror(errno));

    if (out->count > 0)
        qsort(out->items, out->count, sizeof *out->items, compare_names);
    return ST_OK;
}

static enum status list(const char *path, struct arena *arena, struct string_list *out,
                        struct error *err)
{
    *out = (struct string_list){0};
    DIR *folder = opendir(path);
    enum status status = file_open_status(errno);
    if (folder) {
        status = read_names(folder, arena, out, err);
        closedir(folder);
    } else {
        error_set(err, "%s", strerror(errno));
    }

    if (status != ST_OK)
        error_prefix(err, "cannot read the folder %s", path);
    return status;
}

bool repository_holds(const char *repository, const char *name)
{
    struct error ignored;
    return repository_name_check(name, &ignored) == ST_OK && has(repository, name, S_IFDIR);
}

enum status repository_list(const char *repository, bool warns, struct arena *arena,
                            struct string_list *out, struct error *err)
{
    TRY(list(repository, arena, out, err));

    size_t kept = 0;
    for (size_t i = 0; i < out->count; i++) {
        const char *name = out->items[i];
        struct error problem;
        if (!has(repository, name, S_IFDIR) || strcmp(name, "lost+found") == 0)
            continue;

        if (repository_name_check(name, &problem) == ST_OK)
            out->items[kept++] = name;
        else if (warns)
            log_warning("skipping a folder of %s: %s", repository, problem.text);
    }
    out->count = kept;
    return ST_OK;
}

/* One model's folder */

static enum status join(struct arena *arena, const char *folder, const char *name, const char **out,
                        struct error *err)
{
    *out = path_join(arena, folder, name);
    return *out ? ST_OK : arena_fail(arena, err);
}

static enum status read_config(struct model_folder *folder, struct arena *arena, struct error *err)
{
    const char *path;
    char *text;
    size_t length;
    TRY(join(arena, folder->path, CONFIG_FILE, &path, err));
    folder->config.folder = folder->path;

    enum status status = file_read_text(path, &text, &length, err);
    if (status != ST_OK)
        return status == ST_NOT_FOUND ? ST_OK : status;

    folder->config.origin = path;
    folder->config.text = (struct text){arena_strndup(arena, text, length), length};
    free(text);
    return folder->config.text.bytes ? ST_OK : arena_fail(arena, err);
}

static int compare_versions(const void *a, const void *b)
{
    int64_t x = ((const struct folder_version *)a)->number;
    int64_t y = ((const struct folder_version *)b)->number;
    return (x < y) - (x > y);
}

enum status folder_read(const char *repository, const char *name, struct arena *arena,
                        struct model_folder *out, struct error *err)
{
    *out = (struct model_folder){0};
    TRY(join(arena, repository, name, &out->path, err));

    struct string_list entries;
    enum status status = list(out->path, arena, &entries, err);
    if (status != ST_OK)
        return status == ST_NOT_FOUND ? ST_OK : status;
    if (!(out->versions = ARENA_NEW(arena, struct folder_version, entries.count + 1)))
        return arena_fail(arena, err);

    for (size_t i = 0; i < entries.count; i++) {
        struct folder_version *version = &out->versions[out->version_count];
        if (version_parse(entries.items[i], &version->number) &&
            has(out->path, entries.items[i], S_IFDIR)) {
            TRY(join(arena, out->path, entries.items[i], &version->path, err));
            out->version_count++;
        }
    }
    qsort(out->versions, out->version_count, sizeof *out->versions, compare_versions);

    if (out->version_count == 0 &&
        (has(out->path, "config.json", S_IFREG) || has(out->path, "modules.json", S_IFREG)))
        out->versions[out->version_count++] = (struct folder_version){1, out->path, true};
    return read_config(out, arena, err);
}

/* A config.json often lies beside a GGUF file too, but then with no weights of its own. */
static bool has_checkpoint_weights(const char *folder)
{
    static const char *const files[] = {"model.safetensors", "model.safetensors.index.json",
                                        USUAL_MODEL_FILE, "onnx/model.onnx", "modules.json"};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (has(folder, files[i], S_IFREG))
            return true;
    return false;
}

/* The one GGUF file among the entries, or the first of its parts. NULL if there is none. */
static enum status find_gguf(const char *folder, const struct string_list *entries,
                             const char **found, struct error *err)
{
    *found = NULL;
    for (size_t i = 0; i < entries->count; i++) {
        const char *name = entries->items[i];
        if (!gguf_is_model(name) || !has(folder, name, S_IFREG))
            continue;
        if (*found)
            return fail(
                err, ST_INVALID,
                "%s has both %s and %s; choose one with default_model_filename in " CONFIG_FILE,
                folder, *found, name);
        *found = name;
    }
    return ST_OK;
}

/* For a folder without the file `name`: its GGUF file, or else the folder itself. */
static enum status find_other_source(const char *folder, const char *name, struct arena *arena,
                                     char source[PATH_MAX], struct error *err)
{
    bool has_config = has(folder, "config.json", S_IFREG) || has(folder, "modules.json", S_IFREG);
    const char *gguf = NULL;
    if (strcmp(name, USUAL_MODEL_FILE) == 0 && !(has_config && has_checkpoint_weights(folder))) {
        struct string_list entries;
        TRY(list(folder, arena, &entries, err));
        TRY(find_gguf(folder, &entries, &gguf, err));
    }

    if (!gguf && !has_config)
        return fail(err, ST_INVALID, "%s has no %s, and no checkpoint or GGUF file", folder, name);
    return path_write(source, folder, gguf ? gguf : "", err);
}

/* A folder that Triton would serve as tensors stays so, even with a tokenizer beside the file. */
enum status folder_source(const struct folder_version *version, const struct config *config,
                          char source[PATH_MAX], struct error *err)
{
    const char *name = config_model_file(config);
    if (!version->is_checkpoint && has(version->path, name, S_IFREG))
        return path_write(source, version->path, name, err);

    /* Triton's way to keep a file together with its external data. */
    char inner[PATH_MAX];
    if (!version->is_checkpoint && has(version->path, name, S_IFDIR) &&
        !has(version->path, "config.json", S_IFREG)) {
        TRY(path_write(inner, version->path, name, err));
        return path_write(source, inner, USUAL_MODEL_FILE, err);
    }

    struct arena arena = {0};
    enum status status = find_other_source(version->path, name, &arena, source, err);
    arena_fini(&arena);
    return status;
}

/* Fingerprints */

static uint64_t hash_folder(uint64_t hash, const char *folder, int depth)
{
    struct arena arena = {0};
    struct string_list entries;
    struct error ignored;
    if (list(folder, &arena, &entries, &ignored) != ST_OK)
        entries.count = 0;

    for (size_t i = 0; i < entries.count; i++) {
        char path[PATH_MAX];
        struct stat facts;
        if (path_write(path, folder, entries.items[i], &ignored) != ST_OK ||
            stat(path, &facts) != 0)
            continue;

        if (S_ISDIR(facts.st_mode)) {
            hash = depth > 0 ? hash_folder(hash, path, depth - 1) : hash;
            continue;
        }
        int64_t marks[] = {(int64_t)facts.st_ino, facts.st_size, facts.st_ctim.tv_sec,
                           facts.st_ctim.tv_nsec};
        hash = hash_bytes(hash_bytes(hash, path, strlen(path)), marks, sizeof marks);
    }
    arena_fini(&arena);
    return hash;
}

uint64_t folder_fingerprint(const struct model_folder *folder, const struct folder_version *version)
{
    uint64_t hash = hash_folder(0, folder->path, version ? 0 : FINGERPRINT_DEPTH);
    return (version ? hash_folder(hash, version->path, FINGERPRINT_DEPTH - 1) : hash) | 1;
}
