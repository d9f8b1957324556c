#include "models/hub/environment.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/macros.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

const char *hub_variable(const char *name, const char *older_name)
{
    const char *value = getenv(name);
    if ((!value || !*value) && older_name)
        value = getenv(older_name);
    return value && *value ? value : NULL;
}

bool hub_switch_is_on(const char *name)
{
    static const char *const true_values[] = {"1", "on", "yes", "true"};

    const char *value = getenv(name);
    for (size_t i = 0; value && i < COUNT_OF(true_values); i++)
        if (strcasecmp(value, true_values[i]) == 0)
            return true;
    return false;
}

const char *hub_offline_variable(void)
{
    const char *name =
        hub_variable("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    return hub_switch_is_on(name) ? name : NULL;
}

/* Paths. A service's or a container's variables have passed through no shell, so the library
 * expands them itself. */

static enum status append(struct hub_path *path, const char *text, size_t length, struct error *err)
{
    struct hub_path start = *path;
    return hub_path_format(path, err, "%s%.*s", start.text, (int)length, text);
}

/* Appends the home folder that "~" or "~USER" stands for. */
static enum status append_home(struct hub_path *path, const char *user_name, size_t length,
                               struct error *err)
{
    const char *home = length == 0 ? hub_variable("HOME", NULL) : NULL;
    if (home)
        return append(path, home, strlen(home), err);

    char name[LOGIN_NAME_MAX], strings[4096];
    struct passwd entry, *user = NULL;
    snprintf(name, sizeof name, "%.*s", (int)length, user_name);
    if (length == 0)
        getpwuid_r(getuid(), &entry, strings, sizeof strings, &user);
    else
        getpwnam_r(name, &entry, strings, sizeof strings, &user);

    if (!user)
        return fail(err, ST_NOT_FOUND,
                    "there is no home folder ~%s to hold a Hugging Face cache; set HF_HOME", name);
    return append(path, user->pw_dir, strlen(user->pw_dir), err);
}

/* The value of the $NAME or ${NAME} that starts the text, and in `*length` the length of that
 * reference. NULL if there is none, or if the variable is unset. */
static const char *referred_value(const char *text, size_t *length)
{
    if (text[0] != '$')
        return NULL;

    bool is_braced = text[1] == '{';
    const char *start = text + 1 + is_braced, *end = start + strspn(start, NAME_CHARACTERS);
    if (is_braced && *end != '}')
        return NULL;

    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
    *length = (size_t)(end - text) + is_braced;
    return getenv(name);
}

static enum status expand(struct hub_path *path, const char *text, struct error *err)
{
    path->text[0] = '\0';
    if (text[0] == '~') {
        size_t length = strcspn(text, "/");
        TRY(append_home(path, text + 1, length - 1, err));
        text += length;
    }

    for (size_t length; *text; text += length) {
        const char *value = referred_value(text, &length);
        if (!value)
            length = 1 + strcspn(text + 1, "$");
        TRY(append(path, value ? value : text, value ? strlen(value) : length, err));
    }
    return ST_OK;
}

/* The path `chosen` by a variable of its own, or else `name` in the library's home. */
static enum status locate(struct hub_path *path, const char *chosen, const char *name,
                          struct error *err)
{
    if (chosen)
        return expand(path, chosen, err);

    struct hub_path start;
    const char *own = hub_variable("HF_HOME", NULL);
    const char *caches = hub_variable("XDG_CACHE_HOME", NULL);
    TRY(expand(&start, own ? own : caches ? caches : "~/.cache", err));
    return hub_path_format(path, err, "%s%s/%s", start.text, own ? "" : "/huggingface", name);
}

enum status hub_cache_path(struct hub_path *path, struct error *err)
{
    return locate(path, hub_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), "hub", err);
}

enum status hub_token_path(struct hub_path *path, struct error *err)
{
    return locate(path, hub_variable("HF_TOKEN_PATH", NULL), "token", err);
}
