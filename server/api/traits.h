/* traits.h: what a model is for and what it takes, as the routes that list models tell it. */
#pragma once

#include "formats/json/writer.h"
#include "models/model.h"

/* What `auto` has come to, where that is one precision for the whole model. */
enum precision traits_precision(const struct model *model);

/* Adds "precision" to an open object, and those of "task", "pooling", "width" and "limits" that the
 * model has. */
void traits_write(struct json_writer *json, struct model *model);
