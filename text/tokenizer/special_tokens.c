#include "text/tokenizer/special_tokens.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

#define EXTRA_KEY "extra_special_tokens"
#define OLDER_EXTRA_KEY "additional_special_tokens"
#define OWN_ROLES_KEY "model_specific_special_tokens"

#define USUAL_SENTINELS 100
#define MAX_SENTINELS 100000

/* A token is a string, or an object with flags. */
static const char *content_of(const json_t *token)
{
    return json_string_value(json_is_object(token) ? spec_get(token, "content") : token);
}

static bool is_role(const char *key)
{
    for (enum special_role role = 0; role < ROLE_COUNT; role++)
        if (strcmp(key, special_role_keys[role]) == 0)
            return true;
    return false;
}

/* As "image_token": a role that only this model has. */
static bool is_own_role(const char *key)
{
    const char *suffix = strrchr(key, '_');
    return suffix && strcmp(suffix, "_token") == 0 && !is_role(key);
}

static bool has_numbered_tokens(const json_t *settings)
{
    return spec_get(settings, "added_tokens_decoder") != NULL;
}

/* Merging the settings */

/* Extra tokens that come as an object have roles, and join the others that do. */
static enum status move_extras_with_roles(json_t *settings, json_t *own_roles, struct error *err)
{
    json_t *extras = spec_get(settings, EXTRA_KEY);
    if (!json_is_object(extras))
        return ST_OK;
    if (json_object_update(own_roles, extras) != 0)
        return fail_no_memory(err);
    json_object_del(settings, EXTRA_KEY);
    return ST_OK;
}

static enum status gather_own_roles(json_t *settings, json_t *own_roles, struct error *err)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(settings, next, key, value)
    {
        if (is_own_role(key) && json_is_string(value)) {
            TRY(spec_put(own_roles, key, json_incref(value), err));
            json_object_del(settings, key);
        }
    }
    TRY(move_extras_with_roles(settings, own_roles, err));

    if (json_object_size(own_roles) == 0 && json_is_object(spec_get(settings, OWN_ROLES_KEY)))
        return ST_OK;
    return spec_put(settings, OWN_ROLES_KEY, json_incref(own_roles), err);
}

static enum status mark_special(json_t *token, struct error *err)
{
    return json_is_object(token) ? spec_put(token, "special", json_true(), err) : ST_OK;
}

/* The map's values replace those of the settings, but for extra tokens, which join theirs. */
static enum status merge_map(json_t *settings, json_t *map, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach(map, key, value)
    {
        bool is_extra = strcmp(key, EXTRA_KEY) == 0;
        if (!is_extra)
            TRY(mark_special(value, err));
        for (size_t i = 0; i < json_array_size(value); i++)
            TRY(mark_special(json_array_get(value, i), err));

        json_t *earlier = spec_get(settings, key);
        if (!is_extra || !json_is_array(earlier) || !json_is_array(value))
            TRY(spec_put(settings, key, json_incref(value), err));
        else if (json_array_extend(earlier, value) != 0)
            return fail_no_memory(err);
    }
    return move_extras_with_roles(settings, spec_get(settings, OWN_ROLES_KEY), err);
}

enum status special_tokens_merge(const struct token_sources *sources, struct error *err)
{
    json_t *settings = sources->settings;
    json_t *older = json_object_get(settings, OLDER_EXTRA_KEY);
    const json_t *extras = spec_get(settings, EXTRA_KEY);
    if (older && json_array_size(extras) + json_object_size(extras) == 0) {
        TRY(spec_put(settings, EXTRA_KEY, json_incref(older), err));
        json_object_del(settings, OLDER_EXTRA_KEY);
    }

    json_t *own_roles = json_object();
    if (!own_roles)
        return fail_no_memory(err);
    enum status status = gather_own_roles(settings, own_roles, err);
    json_decref(own_roles);
    TRY(status);
    if (!has_numbered_tokens(settings))
        TRY(merge_map(settings, sources->token_map, err));

    for (enum special_role role = 0; role < ROLE_COUNT; role++) {
        const json_t *token = spec_get(settings, special_role_keys[role]);
        if (token && !content_of(token))
            return fail(err, ST_INVALID, "\"%s\" must be a string, or an object with a \"content\"",
                        special_role_keys[role]);
    }
    return ST_OK;
}

const char *special_token(const struct token_sources *sources, enum special_role role)
{
    const json_t *token = json_object_get(sources->settings, special_role_keys[role]);
    const char *content = token ? content_of(token) : sources->family->tokens[role];
    if (!token && !content && role == ROLE_PAD)
        content = content_of(spec_get(spec_get(sources->spec, "padding"), "pad_token"));
    return content && *content ? content : NULL;
}

/* Listing the tokens */

/* Each object but `by_id` has contents for its keys. */
struct token_listing {
    const struct token_sources *sources;
    struct error *err;
    json_t *list;
    json_t *declared;   /* the tokens with a role, and the extra ones */
    json_t *by_id;      /* the tokens that the files give an id */
    json_t *by_content; /* the same, with any whose id another has taken */
    json_t *numbered;   /* what the list holds once those are in it */
    json_t *bare;       /* the special tokens that were added without flags */
    json_t *named;      /* the tokens with a role */
    json_t *extras;     /* the configured extra tokens */
};

static enum status note(struct token_listing *listing, json_t *set, const char *content)
{
    return content ? spec_put(set, content, json_true(), listing->err) : ST_OK;
}

static enum status note_all(struct token_listing *listing, json_t *set, const json_t *tokens)
{
    for (size_t i = 0; i < json_array_size(tokens); i++)
        TRY(note(listing, set, content_of(json_array_get(tokens, i))));
    return ST_OK;
}

/* At this point transformers has not yet read the objects of tokenizer_config.json as tokens. */
static bool is_known_special(const struct token_listing *listing, const char *content)
{
    for (enum special_role role = 0; role < ROLE_COUNT; role++) {
        const json_t *token = spec_get(listing->sources->settings, special_role_keys[role]);
        if (token && !spec_get(token, "__type") && strcmp(content_of(token), content) == 0)
            return true;
    }
    return spec_get(listing->extras, content) != NULL;
}

static enum status number_token(struct token_listing *listing, const char *id, json_t *token)
{
    if (content_of(token))
        TRY(spec_put(listing->by_content, content_of(token), json_incref(token), listing->err));
    return spec_put(listing->by_id, id, json_incref(token), listing->err);
}

static enum status number_token_by_value(struct token_listing *listing, const json_t *id,
                                         json_t *token)
{
    if (!spec_is_count(id))
        return fail(listing->err, ST_INVALID, "an added token has no id from 0 to %d", INT32_MAX);

    char key[sizeof "-2147483648"];
    snprintf(key, sizeof key, "%d", (int)json_integer_value(id));
    return number_token(listing, key, token);
}

static enum status gather_from_settings(struct token_listing *listing)
{
    const json_t *tokens;
    TRY(spec_require(&(struct tokenizer_loader){.err = listing->err}, listing->sources->settings,
                     "added_tokens_decoder", JSON_OBJECT, &tokens));

    const char *id;
    json_t *token;
    json_object_foreach((json_t *)tokens, id, token)
    {
        TRY(number_token(listing, id, token));
    }
    return ST_OK;
}

static enum status gather_from_other_files(struct token_listing *listing)
{
    const char *content;
    json_t *id;
    json_object_foreach(listing->sources->added_tokens, content, id)
    {
        json_t *token = json_pack("{sssb}", "content", content, "normalized",
                                  !is_known_special(listing, content));
        enum status status = number_token_by_value(listing, id, token);
        json_decref(token);
        TRY(status);
    }

    const json_t *tokens = spec_get(listing->sources->spec, "added_tokens");
    for (size_t i = 0; i < json_array_size(tokens); i++) {
        json_t *token = json_array_get(tokens, i);
        TRY(number_token_by_value(listing, spec_get(token, "id"), token));
    }
    return ST_OK;
}

struct numbered_token {
    long long id;
    json_t *token;
};

static int compare_ids(const void *left, const void *right)
{
    const struct numbered_token *a = left;
    const struct numbered_token *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

static enum status add_numbered(struct token_listing *listing)
{
    struct numbered_token *sorted = calloc(json_object_size(listing->by_id) + 1, sizeof *sorted);
    if (!sorted)
        return fail_no_memory(listing->err);

    size_t count = 0;
    const char *key;
    json_t *token;
    json_object_foreach(listing->by_id, key, token)
    {
        sorted[count++] = (struct numbered_token){strtoll(key, NULL, 10), token};
    }
    qsort(sorted, count, sizeof *sorted, compare_ids);

    enum status status = ST_OK;
    for (size_t i = 0; i < count && status == ST_OK; i++)
        status = spec_append(listing->list, json_incref(sorted[i].token), listing->err);
    free(sorted);
    return status;
}

/* `token` has the flags if it is an object. A token that the files have numbered keeps its own,
 * unless the class adds it again. */
static enum status add_special(struct token_listing *listing, const char *content, json_t *token,
                               bool strips_left)
{
    enum flag_reset resets = listing->sources->family->resets;
    bool is_reset = resets != RESETS_NONE;
    TRY(note(listing, listing->declared, content));
    if (!content || (spec_get(listing->numbered, content) && !is_reset))
        return ST_OK;

    if (json_is_object(token) && resets != RESETS_ALL)
        return spec_append(listing->list, json_incref(token), listing->err);

    if (!strips_left && !is_reset) {
        if (spec_get(listing->bare, content))
            return ST_OK;
        TRY(note(listing, listing->bare, content));
    }
    return spec_append(
        listing->list,
        json_pack("{sssbsb}", "content", content, "special", true, "lstrip", strips_left),
        listing->err);
}

static enum status add_roles(struct token_listing *listing)
{
    const struct token_sources *sources = listing->sources;
    for (enum special_role role = 0; role < ROLE_COUNT; role++) {
        const char *content = special_token(sources, role);
        json_t *token = spec_get(sources->settings, special_role_keys[role]);
        if (token && spec_get(listing->by_content, content))
            token = spec_get(listing->by_content, content);

        bool strips_left = role == ROLE_MASK && sources->family->mask_strips_left;
        TRY(note(listing, listing->named, content));
        TRY(add_special(listing, content, token, strips_left));
    }
    return ST_OK;
}

static enum status add_own_role(struct token_listing *listing, json_t *token)
{
    TRY(note(listing, listing->named, content_of(token)));
    return add_special(listing, content_of(token), token, false);
}

static enum status add_class_roles(struct token_listing *listing)
{
    const json_t *settings = listing->sources->settings;
    for (const struct own_role *role = listing->sources->family->own_roles; role && role->key;
         role++) {
        json_t *token = spec_get(spec_get(settings, OWN_ROLES_KEY), role->key);
        if (!token)
            token = json_object_get(settings, role->key);

        const char *content = token ? content_of(token) : role->token;
        TRY(note(listing, listing->named, content));
        TRY(add_special(listing, content, token, false));
    }
    return ST_OK;
}

/* Those that were gathered come after any others, but outrank one of the same name. */
static enum status add_own_roles(struct token_listing *listing)
{
    json_t *settings = listing->sources->settings;
    json_t *gathered = spec_get(settings, OWN_ROLES_KEY);
    const char *key;
    json_t *token;
    json_object_foreach(settings, key, token)
    {
        if (is_own_role(key) && content_of(token))
            TRY(add_own_role(listing, spec_get(gathered, key) ? spec_get(gathered, key) : token));
    }
    json_object_foreach(gathered, key, token)
    {
        TRY(add_own_role(listing, token));
    }
    return ST_OK;
}

static enum status add_sentinels(struct token_listing *listing, const json_t *extras)
{
    for (size_t i = 0; i < json_array_size(extras); i++) {
        const char *content = content_of(json_array_get(extras, i));
        if (content && strstr(content, "<extra_id_"))
            return ST_OK;
    }

    int32_t count = USUAL_SENTINELS;
    TRY(spec_count(&(struct tokenizer_loader){.err = listing->err}, listing->sources->settings,
                   "extra_ids", &count));
    if (count > MAX_SENTINELS)
        return fail(listing->err, ST_UNSUPPORTED, "\"extra_ids\" is %d; the most is %d", count,
                    MAX_SENTINELS);

    for (int32_t i = 0; i < count; i++) {
        char content[sizeof "<extra_id_2147483647>"];
        snprintf(content, sizeof content, "<extra_id_%d>", i);
        TRY(add_special(listing, content, NULL, false));
    }
    return ST_OK;
}

/* The newer key outranks the older one, and both outrank the class's defaults. */
static enum status add_extras(struct token_listing *listing)
{
    const struct family *family = listing->sources->family;
    const json_t *newer = json_object_get(listing->sources->settings, EXTRA_KEY);
    const json_t *extras = newer ? newer : spec_get(listing->sources->settings, OLDER_EXTRA_KEY);
    for (size_t i = 0; i < json_array_size(extras); i++) {
        json_t *token = json_array_get(extras, i);
        TRY(add_special(listing, content_of(token), token, false));
    }

    for (const char *const *content = family->extra_tokens; !extras && content && *content;
         content++)
        TRY(add_special(listing, *content, NULL, false));
    return family->has_sentinels && !newer ? add_sentinels(listing, extras) : ST_OK;
}

static enum status add_all(struct token_listing *listing)
{
    TRY(note_all(listing, listing->extras, spec_get(listing->sources->settings, EXTRA_KEY)));
    TRY(has_numbered_tokens(listing->sources->settings) ? gather_from_settings(listing)
                                                        : gather_from_other_files(listing));
    TRY(add_numbered(listing));
    TRY(note_all(listing, listing->numbered, listing->list));
    TRY(add_roles(listing));
    if (listing->sources->family->wraps_tokens)
        json_object_clear(listing->bare);
    TRY(add_class_roles(listing));
    TRY(add_own_roles(listing));
    TRY(add_extras(listing));

    /* A token with a role is special, and so not normalized unless it says that it is. */
    for (size_t i = 0; i < json_array_size(listing->list); i++) {
        json_t *token = json_array_get(listing->list, i);
        if (content_of(token) && spec_get(listing->named, content_of(token)))
            TRY(mark_special(token, listing->err));
    }
    return ST_OK;
}

enum status special_tokens_list(const struct token_sources *sources, json_t *list, json_t *declared,
                                struct error *err)
{
    struct token_listing listing = {
        .sources = sources, .err = err, .list = list, .declared = declared};
    json_t **objects[] = {&listing.by_id, &listing.by_content, &listing.numbered,
                          &listing.bare,  &listing.named,      &listing.extras};

    enum status status = ST_OK;
    for (size_t i = 0; i < COUNT_OF(objects); i++)
        if (!(*objects[i] = json_object()))
            status = fail_no_memory(err);
    if (status == ST_OK)
        status = add_all(&listing);

    for (size_t i = 0; i < COUNT_OF(objects); i++)
        json_decref(*objects[i]);
    return status;
}
