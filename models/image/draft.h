/* draft.h: the parts of an image model, as a loader gathers them. Private to models/.
 *
 * The program computes one image, from FP32 [1,height,width,3]. Its outputs are the model's first
 * ones, by the same names and in the same order, with 1 for N. */
#pragma once

#include "models/image/model.h"
#include "models/text/draft.h"

/* A zeroed struct is empty. */
struct image_draft {
    enum model_task task;
    struct image_info info;
    struct arena arena; /* holds the info's labels */
    struct program *program;
    struct model *text_model; /* of a dual encoder */
};

void image_draft_fini(struct image_draft *draft);

/* Takes all that the draft holds, if it succeeds. */
MUST_CHECK enum status model_from_image_draft(const char *name, struct image_draft *draft,
                                              const struct model_config *config, struct model **out,
                                              struct error *err);
