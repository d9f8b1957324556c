/* images.c: an image's file, which is decoded, and then prepared in one of several ways. */
#include <math.h>

#include "base/macros.h"
#include "media/image/prepare.h"
#include "tests/fuzz/target.h"

#define MAX_PIXELS (1 << 18)

#define LEVELS .scale = 1, .deviation = {1, 1, 1}

bool fuzz_image(struct text input)
{
    static const struct image_recipe recipes[] = {
        {.exact = {9, 7}, .filter = FILTER_BILINEAR, LEVELS},
        {.shortest_side = 3, .crop = {5, 2}, .filter = FILTER_BICUBIC, LEVELS},
        {.shortest_side = 20, .longest_side = 33, .filter = FILTER_LANCZOS, LEVELS},
        {.crop = {17, 17}, LEVELS},
    };

    struct arena arena = {0};
    struct error err = {""};
    struct image image;
    struct tensor pixels;
    const struct image_recipe *recipe = &recipes[input.length % COUNT_OF(recipes)];
    bool is_valid = is_accepted(image_decode(input, MAX_PIXELS, &arena, &image, &err), &err) &&
                    is_accepted(image_prepare(&image, recipe, &arena, &arena, &pixels, &err), &err);
    if (is_valid) {
        REQUIRE(image.size.width * image.size.height <= MAX_PIXELS);
        REQUIRE(shape_elements(&pixels.shape) > 0);
        for (int64_t i = 0; i < shape_elements(&pixels.shape); i++)
            REQUIRE(fabsf(((const float *)pixels.data)[i] - 127.5F) <= 127.5F);
    }
    arena_fini(&arena);
    return is_valid;
}
