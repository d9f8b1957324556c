#include "server/catalog/recipe.h"

static struct device *find_device(const struct device_set *set, struct text name)
{
    for (size_t i = 0; i < set->count; i++)
        if (text_equals(name, set->serving[i]->name))
            return set->serving[i];
    return NULL;
}

static enum status choose_device(struct text name, const struct device_set *open,
                                 struct device_set *chosen, struct error *err)
{
    struct device *device =
        text_equals(name, open->host->name) ? open->host : find_device(open, name);
    if (device && !find_device(chosen, name) && chosen->count < MAX_DEVICES)
        chosen->serving[chosen->count++] = device;
    if (device)
        return ST_OK;

    error_set(err, "device: expected auto alone, or of those that the daemon has opened: %s",
              open->host->name);
    for (size_t i = 0; i < open->count; i++)
        if (open->serving[i] != open->host)
            error_append(err, ", %s", open->serving[i]->name);
    error_append(err, " (--device); found '%.*s'", (int)name.length, name.bytes);
    return ST_INVALID;
}

enum status settings_choose_devices(const struct model_settings *settings,
                                    const struct device_set *open, struct device_set *chosen,
                                    struct error *err)
{
    *chosen = (struct device_set){.host = open->host};
    const char *names = settings->values[MODEL_KEY_DEVICE];
    if (!names || strcmp(names, "auto") == 0)
        return ST_OK;

    do {
        struct text name = {names, strcspn(names, ", ")};
        TRY(choose_device(name, open, chosen, err));
        names += name.length + strspn(names + name.length, ", ");
    } while (*names);
    return ST_OK;
}

enum status recipe_init(struct recipe *recipe, const struct model_settings *settings,
                        const struct model_options *defaults, const struct device_set *devices,
                        struct error *err)
{
    *recipe = (struct recipe){.options = *defaults};
    if (!model_settings_copy(&recipe->settings, settings, &recipe->arena))
        return fail_no_memory(err);
    TRY(model_settings_apply(settings, &recipe->options, err));
    return settings_choose_devices(settings, devices, &recipe->devices, err);
}

void recipe_fini(struct recipe *recipe)
{
    arena_fini(&recipe->arena);
}

bool recipes_agree(const struct recipe *a, const struct recipe *b)
{
    const char *source = recipe_source(a), *other = recipe_source(b);
    if (source && other ? strcmp(source, other) != 0 : source != other)
        return false;

    for (size_t i = 0; i < a->devices.count; i++)
        if (!find_device(&b->devices, text_of(a->devices.serving[i]->name)))
            return false;
    return a->devices.count == b->devices.count && model_options_equal(&a->options, &b->options);
}
