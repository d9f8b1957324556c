/* outline.h: a model's plan, for people. Any thread may call these functions. */
#pragma once

#include "formats/json/writer.h"
#include "models/model.h"

struct plan;

int64_t plan_weight_bytes(const struct plan *plan);

/* On that device, or with NULL on all. */
int64_t model_weight_bytes(struct model *model, const struct device *device);

/* For these two, the device is one that the model is placed on. */

/* Adds "steps" and "memory" to the open object. */
void model_write_outline(struct json_writer *json, struct model *model,
                         const struct device *device);

/* A graph for Graphviz, in UTF-8, which the caller frees. NULL if memory is short. */
char *model_drawing(struct model *model, const struct device *device);
