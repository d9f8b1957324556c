/* recipe.h: how one model is loaded: its own settings, and what they come to beside the daemon's.
 */
#pragma once

#include "kernels/devices.h"
#include "server/process/options/model_settings.h"

struct recipe {
    struct model_settings settings;
    struct model_options options;
    struct device_set devices; /* none, if the settings leave the choice open */
    struct arena arena;        /* holds the settings' texts */
};

/* Call recipe_fini() even if this fails. */
MUST_CHECK enum status recipe_init(struct recipe *recipe, const struct model_settings *settings,
                                   const struct model_options *defaults,
                                   const struct device_set *devices, struct error *err);
void recipe_fini(struct recipe *recipe);

/* Whether both load the same model in the same way, however their settings spell that. */
bool recipes_agree(const struct recipe *a, const struct recipe *b);

/* NULL for a model whose files are found in another way. */
static inline const char *recipe_source(const struct recipe *recipe)
{
    return recipe->settings.values[MODEL_KEY_SOURCE];
}

/* Those of the open devices that the settings name. */
MUST_CHECK enum status settings_choose_devices(const struct model_settings *settings,
                                               const struct device_set *open,
                                               struct device_set *chosen, struct error *err);
