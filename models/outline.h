/* outline.h: a model's plan, for people. Any thread may call these functions. */
#pragma once

#include "base/json_tree.h"
#include "models/model.h"

struct plan;

int64_t plan_weight_bytes(const struct plan *plan);

/* On that device, or with NULL on all. */
int64_t model_weight_bytes(struct model *model, const struct device *device);

/* For these two, the device is one that the model is placed on. NULL if memory is short. */

/* {"steps": [...], "memory": {...}} */
json_t *model_outline(struct model *model, const struct device *device);

/* A graph for Graphviz, in UTF-8, which the caller frees. */
char *model_drawing(struct model *model, const struct device *device);
