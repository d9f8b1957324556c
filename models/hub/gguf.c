#include "models/hub/gguf.h"

#include <fnmatch.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>

#include "formats/gguf.h"

#define TYPE_PATTERN "@(?([IT])Q[1-8]*|?(B)F?(P)@(16|32)|MXFP4*)"

/* A model in one file, or in several. */
struct gguf_candidate {
    const char *path;
    char stem[NAME_MAX + 1]; /* with no folder, part number or extension */
    unsigned part_count;
};

/* False if no model can be opened by this file. */
static bool read_candidate(const char *path, struct gguf_candidate *candidate)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    struct gguf_part part = gguf_part_of(name);
    *candidate = (struct gguf_candidate){.path = path, .part_count = part.count};
    snprintf(candidate->stem, sizeof candidate->stem, "%.*s", (int)part.stem_length, name);
    return gguf_is_model(name);
}

/* The last word that looks like a type, or else the whole stem. */
static struct text type_of(const struct gguf_candidate *candidate)
{
    const char *stem = candidate->stem;
    struct text type = text_of(stem);
    for (const char *start = stem; *start; start++) {
        char word[sizeof candidate->stem];
        size_t length = strcspn(start, "-.");
        snprintf(word, sizeof word, "%.*s", (int)length, start);
        if ((start == stem || strchr("-._", start[-1])) &&
            fnmatch(TYPE_PATTERN, word, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            type = (struct text){start, length};
    }
    return type;
}

static bool is_same_word(struct text word, const char *string)
{
    return word.length == strlen(string) && strncasecmp(word.bytes, string, word.length) == 0;
}

/* Listing the types */

static enum status add_type(json_t *types, const char *path, struct error *err)
{
    struct gguf_candidate candidate;
    if (!hub_is_inner_path(path) || !read_candidate(path, &candidate))
        return ST_OK;

    struct text type = type_of(&candidate);
    bool is_added = json_object_setn_new_nocheck(types, type.bytes, type.length, json_true()) == 0;
    return is_added ? ST_OK : fail_no_memory(err);
}

/* Appends them to the message, each once. */
static enum status append_types(const json_t *listing, size_t *count, struct error *err)
{
    json_t *types = json_object();
    if (!types)
        return fail_no_memory(err);

    enum status status = ST_OK;
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)listing, key, value)
    {
        if (status == ST_OK)
            status = add_type(types, key, err);
    }
    json_object_foreach(types, key, value)
    {
        error_append(err, " %s", key);
    }
    *count = json_object_size(types);
    json_decref(types);
    return status;
}

enum status hub_check_no_gguf(const struct hub_snapshot *snapshot, struct error *err)
{
    size_t count;
    error_set(err, "its weights are GGUF files, so name one as %s:TYPE. The types are:",
              snapshot->repository->id.name);
    TRY(append_types(snapshot->listing, &count, err));
    return count > 0 ? ST_INVALID : ST_OK;
}

static enum status refuse_type(const struct hub_snapshot *snapshot, struct error *err)
{
    const char *type = snapshot->repository->id.type;
    if (!snapshot->fetch)
        return fail(err, ST_NOT_FOUND, "no GGUF file of type %s has been downloaded", type);

    size_t count;
    error_set(err, "it has no GGUF file of type %s. The types are:", type);
    TRY(append_types(snapshot->listing, &count, err));
    if (count == 0)
        error_set(err, "it has no GGUF files; leave out the :%s", type);
    return ST_NOT_FOUND;
}

/* Choosing */

struct gguf_choice {
    const char *type;
    struct hub_path best;  /* empty until a file fits */
    struct hub_path rival; /* another model that fits as well, or empty */
    bool is_by_name;
};

/* Some repositories have one model both whole and in parts. */
static bool is_better_copy(const struct gguf_candidate *new, const struct gguf_candidate *old)
{
    if (new->part_count != old->part_count)
        return new->part_count < old->part_count;
    return strcmp(new->path, old->path) < 0;
}

static void consider(struct gguf_choice *choice, const char *path)
{
    struct gguf_candidate new;
    if (!hub_is_inner_path(path) || !read_candidate(path, &new))
        return;

    struct text name = {choice->type, gguf_part_of(choice->type).stem_length};
    bool is_by_name = is_same_word(name, new.stem);
    if (!is_by_name && (choice->is_by_name || !is_same_word(type_of(&new), choice->type)))
        return;
    if (is_by_name && !choice->is_by_name)
        *choice = (struct gguf_choice){.type = choice->type, .is_by_name = true};

    struct gguf_candidate old;
    bool is_first = !read_candidate(choice->best.text, &old);
    if (!is_first && strcmp(new.stem, old.stem) != 0)
        snprintf(choice->rival.text, sizeof choice->rival.text, "%s", new.stem);
    else if (is_first || is_better_copy(&new, &old))
        snprintf(choice->best.text, sizeof choice->best.text, "%s", path);
}

static void consider_listed(struct gguf_choice *choice, const json_t *listing)
{
    const char *path;
    json_t *entry;
    json_object_foreach((json_t *)listing, path, entry)
    {
        consider(choice, path);
    }
}

static enum status consider_cached(struct gguf_choice *choice, const struct hub_snapshot *snapshot,
                                   struct error *err)
{
    struct hub_path top;
    TRY(hub_path_format(&top, err, "%s/snapshots/%s", snapshot->repository->folder.text,
                        snapshot->commit));
    FTS *walk = fts_open((char *[]){top.text, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk)
        return fail_no_memory(err);

    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F && entry->fts_level > 0)
            consider(choice, entry->fts_path + strlen(top.text) + 1);
    fts_close(walk);
    return ST_OK;
}

enum status hub_choose_gguf(const struct hub_snapshot *snapshot, struct hub_path *name,
                            struct error *err)
{
    const struct hub_id *id = &snapshot->repository->id;
    struct gguf_choice choice = {.type = id->type};
    if (snapshot->fetch)
        consider_listed(&choice, snapshot->listing);
    else
        TRY(consider_cached(&choice, snapshot, err));

    struct gguf_candidate best;
    if (!read_candidate(choice.best.text, &best))
        return refuse_type(snapshot, err);
    if (choice.rival.text[0])
        return fail(err, ST_INVALID,
                    "it has more than one file of type %s; name one, as in %s:%s or %s:%s",
                    id->type, id->name, best.stem, id->name, choice.rival.text);
    *name = choice.best;
    return ST_OK;
}
