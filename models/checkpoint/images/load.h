/* load.h: turns the checkpoint of an image model into a model. Private to models/. */
#pragma once

#include "models/checkpoint/checkpoint.h"

bool checkpoint_is_for_images(const struct checkpoint *checkpoint);

MUST_CHECK enum status checkpoint_load_images(struct checkpoint *checkpoint, const char *name,
                                              struct model **out, struct error *err);
