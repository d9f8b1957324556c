/* prepare.c: sizes are rounded step for step as transformers rounds them, since one pixel more or
 * less moves all the others. */
#include "media/image/prepare.h"

#include <inttypes.h>
#include <math.h>

#include "base/macros.h"

/* Only the part that is kept is computed, but each pixel of a side is weighed. */
#define MAX_RESIZED_SIDE (1 << 20)

struct image_size image_recipe_size(const struct image_recipe *recipe)
{
    return recipe->crop.width > 0 ? recipe->crop : recipe->exact;
}

/* For an image that is at least as wide as it is high. */
static struct image_size scale_landscape(struct image_size old, const struct image_recipe *recipe)
{
    double longer = (double)old.width, shorter = (double)old.height;
    double height = (double)recipe->shortest_side, most = (double)recipe->longest_side;
    if (most > 0 && longer / shorter * height > most)
        height = most * shorter / longer;

    if (llrint(height) == old.height)
        return old;
    return (struct image_size){(int64_t)(height * longer / shorter), MAX(llrint(height), 1)};
}

static struct image_size swapped(struct image_size size)
{
    return (struct image_size){size.height, size.width};
}

static struct image_size choose_size(struct image_size old, const struct image_recipe *recipe)
{
    if (recipe->exact.width > 0)
        return recipe->exact;
    if (recipe->shortest_side == 0)
        return old;
    return old.width >= old.height ? scale_landscape(old, recipe)
                                   : swapped(scale_landscape(swapped(old), recipe));
}

static void normalize(const struct image *image, const struct image_recipe *recipe, float *out)
{
    float levels[IMAGE_CHANNELS][UINT8_MAX + 1];
    for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
        for (int byte = 0; byte <= UINT8_MAX; byte++)
            levels[channel][byte] = (float)((byte * recipe->scale - recipe->mean[channel]) /
                                            recipe->deviation[channel]);

    const uint8_t *bytes = image->corner;
    for (int64_t i = 0; i < image->size.width * image->size.height; i++)
        for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
            *out++ = levels[channel][*bytes++];
}

enum status image_prepare(const struct image *image, const struct image_recipe *recipe,
                          struct arena *scratch, struct arena *arena, struct tensor *out,
                          struct error *err)
{
    struct image_size size = choose_size(image->size, recipe);
    if (MAX(size.width, size.height) > MAX_RESIZED_SIDE)
        return fail(err, ST_INVALID,
                    "the image is too narrow for the model: its %" PRId64 " x %" PRId64
                    " pixels would be resized to %" PRId64 " x %" PRId64,
                    image->size.width, image->size.height, size.width, size.height);

    struct image_size kept = recipe->crop.width > 0 ? recipe->crop : size;
    *out = tensor_dense(NULL, DT_F32,
                        &(struct shape){4, {1, kept.height, kept.width, IMAGE_CHANNELS}});
    if (!(out->data = arena_alloc(arena, out->size_bytes)))
        return arena_fail(arena, err);

    struct image resized;
    struct image_window window = {(size.width - kept.width) / 2, (size.height - kept.height) / 2,
                                  kept};
    TRY(image_resize(image, size, recipe->filter, window, scratch, &resized, err));
    normalize(&resized, recipe, out->data);
    return ST_OK;
}
