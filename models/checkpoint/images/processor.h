/* processor.h: reads how a checkpoint's images are prepared, as AutoImageProcessor does. */
#pragma once

#include "media/image/prepare.h"
#include "models/checkpoint/settings.h"

/* `usual_class` is for files that name none, and has no "ImageProcessor" at its end. Failures go to
 * the graph. */
struct image_recipe processor_read(struct graph *graph, const char *folder,
                                   const char *usual_class);
