#include "server/process/options/model_settings.h"

#include "base/table.h"
#include "server/process/options/table.h"

#define FIRST_OPTION_KEY (MODEL_KEY_DEVICE + 1)

const char *const model_keys[MODEL_KEY_COUNT] = {
    [MODEL_KEY_SOURCE] = "source",
    [MODEL_KEY_DEVICE] = "device",
    "precision",
    "load-on-demand",
    "max-context-tokens",
    "kv-cache-bytes",
    "max-draft-tokens",
    "max-request-texts",
    "max-image-pixels",
    "max-audio-seconds",
    "max-output-bytes",
    "max-item-flops",
    "max-loop-trips",
    "max-batch-tokens",
    "max-queue-requests",
    "max-queue-seconds",
};

enum status model_key_find(const char *name, size_t *key, struct error *err)
{
    char usual[64];
    snprintf(usual, sizeof usual, "%s", name);
    option_respell(usual);
    for (*key = 0; *key < MODEL_KEY_COUNT; ++*key)
        if (strcmp(model_keys[*key], usual) == 0)
            return ST_OK;

    if (option_find(usual))
        return fail(err, ST_INVALID,
                    "%s is for the whole daemon; set it above the config file's first section",
                    usual);
    error_set(err, "unknown key '%.60s'; a model has", name);
    for (size_t i = 0; i < MODEL_KEY_COUNT; i++)
        error_append(err, "%s %s", i > 0 ? "," : "", model_keys[i]);
    return ST_INVALID;
}

/* None of these options takes memory from the arena. */
static enum status override(struct options *options, size_t key, const char *value,
                            struct error *err)
{
    const struct option *option = option_find(model_keys[key]);
    enum status status = option->type->set(option, value, options, err);
    if (status != ST_OK)
        error_prefix(err, "%s", option->name);
    return status;
}

enum status model_settings_set(struct model_settings *settings, size_t key, const char *value,
                               struct arena *arena, struct error *err)
{
    if (!*value)
        return fail(err, ST_INVALID, "%s has no value", model_keys[key]);
    if (key >= FIRST_OPTION_KEY)
        TRY(override(&(struct options){0}, key, value, err));

    const char *before = settings->values[key];
    if (before && key != MODEL_KEY_DEVICE)
        return fail(err, ST_INVALID, "%s is set twice", model_keys[key]);

    char *text = arena_alloc(arena, (before ? strlen(before) + 1 : 0) + strlen(value) + 1);
    if (!text)
        return fail_no_memory(err);
    stpcpy(before ? stpcpy(stpcpy(text, before), ",") : text, value);
    settings->values[key] = text;
    return ST_OK;
}

bool model_settings_copy(struct model_settings *copy, const struct model_settings *from,
                         struct arena *arena)
{
    *copy = (struct model_settings){0};
    for (size_t key = 0; key < MODEL_KEY_COUNT; key++)
        if (from->values[key] && !(copy->values[key] = arena_strdup(arena, from->values[key])))
            return false;
    return true;
}

uint64_t model_settings_hash(const struct model_settings *settings)
{
    uint64_t hash = 0;
    for (size_t key = 0; key < MODEL_KEY_COUNT; key++) {
        const char *value = settings->values[key] ? settings->values[key] : "";
        hash = hash_bytes(hash, value, strlen(value) + 1);
    }
    return hash;
}

enum status model_settings_apply(const struct model_settings *settings,
                                 struct model_options *options, struct error *err)
{
    struct options all = {.models.defaults = *options};
    for (size_t key = FIRST_OPTION_KEY; key < MODEL_KEY_COUNT; key++)
        if (settings->values[key])
            TRY(override(&all, key, settings->values[key], err));
    *options = all.models.defaults;
    return ST_OK;
}

bool model_options_equal(const struct model_options *a, const struct model_options *b)
{
    return memcmp(&a->limits, &b->limits, sizeof a->limits) == 0 && a->precision == b->precision &&
           a->loads_on_demand == b->loads_on_demand;
}
