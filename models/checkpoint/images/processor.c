/* processor.c: a key that the file leaves out takes the default of its processor's class. */
#include "models/checkpoint/images/processor.h"

#include <math.h>
#include <string.h>

#include "base/macros.h"

/* From this size on, ConvNext's processor stretches the whole image, and crops nothing. */
#define CONVNEXT_WHOLE_SIDE 384

#define HALVES .mean = {0.5, 0.5, 0.5}, .deviation = {0.5, 0.5, 0.5}
#define IMAGENET .mean = {0.485, 0.456, 0.406}, .deviation = {0.229, 0.224, 0.225}
#define OPENAI \
    .mean = {0.48145466, 0.4578275, 0.40821073}, .deviation = {0.26862954, 0.26130258, 0.27577711}

static const struct processor_class {
    const char *name;
    struct image_recipe usual;
    bool squares; /* a size that is one number is both sides, and not the shorter one */
    bool crops_by_part;
} classes[] = {
    {"ViT", {.exact = {224, 224}, .filter = FILTER_BILINEAR, HALVES}, .squares = true},
    {"Siglip", .usual = {.exact = {224, 224}, .filter = FILTER_BICUBIC, HALVES}},
    {"Bit", .usual = {.shortest_side = 224, .filter = FILTER_BICUBIC, .crop = {224, 224}, OPENAI}},
    {"CLIP", .usual = {.shortest_side = 224, .filter = FILTER_BICUBIC, .crop = {224, 224}, OPENAI}},
    {"ConvNext", {.shortest_side = 384, .filter = FILTER_BICUBIC, HALVES}, .crops_by_part = true},
    {"Detr",
     .usual = {.shortest_side = 800, .longest_side = 1333, .filter = FILTER_BILINEAR, IMAGENET}},
};

static const struct processor_class *find_class(const struct settings *file, const char *usual)
{
    static const char *const endings[] = {"", "ImageProcessor", "ImageProcessorFast",
                                          "FeatureExtractor"};
    const char *key = setting_json(file, "image_processor_type") ? "image_processor_type"
                                                                 : "feature_extractor_type";
    const char *name = setting_string(file, key, usual);
    for (const struct processor_class *class = classes; class < classes + COUNT_OF(classes);
         class ++)
        for (size_t i = 0; i < COUNT_OF(endings); i++)
            if (strcmp(name, graph_text(file->graph, "%s%s", class->name, endings[i])) == 0)
                return class;

    setting_refuse(file, key);
    return classes;
}

/* One that is null is off, whatever its default. */
static bool read_switch(const struct settings *file, const char *key, bool usual)
{
    return setting_bool(file, key, usual && !json_object_get(file->json, key));
}

/* Sizes */

/* 0 unless it is one. */
static int64_t side_of(const json_t *json)
{
    int64_t side = json_integer_value(json);
    return side > 0 && side <= MAX_IMAGE_SIDE ? side : 0;
}

/* From one number, a list of two, or an object. Zeros if it is none of these. */
static struct image_size both_sides_of(const json_t *json)
{
    struct image_size size = {side_of(json), side_of(json)};
    if (json_array_size(json) == 2)
        size =
            (struct image_size){side_of(json_array_get(json, 1)), side_of(json_array_get(json, 0))};
    if (json_is_object(json))
        size = (struct image_size){side_of(json_object_get(json, "width")),
                                   side_of(json_object_get(json, "height"))};
    return size.width > 0 && size.height > 0 ? size : (struct image_size){0};
}

static void read_size(const struct settings *file, const struct processor_class *class,
                      struct image_recipe *recipe)
{
    const json_t *size = setting_json(file, "size");
    if (!size)
        return;

    if (json_is_object(size)) {
        recipe->shortest_side = side_of(json_object_get(size, "shortest_edge"));
        recipe->longest_side = side_of(json_object_get(size, "longest_edge"));
    } else {
        bool squares = setting_bool(file, "default_to_square", class->squares);
        recipe->shortest_side = squares ? 0 : side_of(size);
        if (recipe->longest_side > 0)
            recipe->longest_side = setting_size(file, "max_size", recipe->longest_side);
    }

    recipe->exact = recipe->shortest_side > 0 ? (struct image_size){0} : both_sides_of(size);
    if (recipe->shortest_side == 0 && recipe->exact.width == 0)
        setting_refuse(file, "size");
}

static void read_crop(const struct settings *file, struct image_recipe *recipe)
{
    if (!read_switch(file, "do_center_crop", recipe->crop.width > 0)) {
        recipe->crop = (struct image_size){0};
        return;
    }

    if (setting_json(file, "crop_size"))
        recipe->crop = both_sides_of(setting_json(file, "crop_size"));
    if (recipe->crop.width == 0)
        setting_refuse(file, "crop_size");
}

/* The size is that of a square, which is `crop_pct` of the resized image's shorter side. */
static void crop_by_part(const struct settings *file, struct image_recipe *recipe)
{
    struct image_size square = {recipe->shortest_side, recipe->shortest_side};
    double resized = (double)square.width / setting_real(file, "crop_pct", 224.0 / 256);
    setting_forbid(file, "do_center_crop");
    recipe->longest_side = 0;

    if (square.width == 0) {
        setting_refuse(file, "size");
    } else if (square.width >= CONVNEXT_WHOLE_SIDE) {
        recipe->exact = square;
    } else if (resized >= 1 && resized <= MAX_IMAGE_SIDE) {
        recipe->shortest_side = (int64_t)resized;
        recipe->crop = square;
    } else {
        setting_refuse(file, "crop_pct");
    }
}

/* By Pillow's numbers. */
static enum resize_filter read_filter(const struct settings *file, enum resize_filter usual)
{
    static const enum resize_filter filters[] = {
        [1] = FILTER_LANCZOS, [2] = FILTER_BILINEAR, [3] = FILTER_BICUBIC};
    int64_t number = setting_count(file, "resample", -1);
    if (number > 0 && number < (int64_t)COUNT_OF(filters))
        return filters[number];

    if (number != -1)
        setting_refuse(file, "resample");
    return usual;
}

/* Levels */

/* One number for all channels, or one for each. */
static void read_channels(const struct settings *file, const char *key, double least,
                          double out[IMAGE_CHANNELS])
{
    const json_t *json = setting_json(file, key);
    size_t count = json_array_size(json);
    for (size_t i = 0; json && i < IMAGE_CHANNELS; i++) {
        const json_t *number = count == IMAGE_CHANNELS ? json_array_get(json, i)
                               : count == 1            ? json_array_get(json, 0)
                                                       : json;
        out[i] = json_number_value(number);
        if (!json_is_number(number) || !(out[i] > least))
            setting_refuse(file, key);
    }
}

static void read_levels(const struct settings *file, struct image_recipe *recipe)
{
    bool rescales = read_switch(file, "do_rescale", true);
    recipe->scale = rescales ? setting_real(file, "rescale_factor", 1.0 / UINT8_MAX) : 1;
    if (read_switch(file, "do_normalize", true)) {
        read_channels(file, "image_mean", -INFINITY, recipe->mean);
        read_channels(file, "image_std", 0, recipe->deviation);
        return;
    }

    for (int i = 0; i < IMAGE_CHANNELS; i++) {
        recipe->mean[i] = 0;
        recipe->deviation[i] = 1;
    }
}

static struct image_recipe read_recipe(const struct settings *file, const char *usual_class)
{
    static const char *const lacked[] = {"auto_map", "pad_size"};
    for (size_t i = 0; i < COUNT_OF(lacked); i++)
        if (setting_has_content(file, lacked[i]))
            setting_refuse(file, lacked[i]);
    setting_forbid(file, "use_square_size");

    const struct processor_class *class = find_class(file, usual_class);
    struct image_recipe recipe = class->usual;
    read_crop(file, &recipe);
    read_levels(file, &recipe);
    if (!read_switch(file, "do_resize", true)) {
        recipe.exact = (struct image_size){0};
        recipe.shortest_side = 0;
        return recipe;
    }

    recipe.filter = read_filter(file, recipe.filter);
    read_size(file, class, &recipe);
    if (class->crops_by_part)
        crop_by_part(file, &recipe);
    return recipe;
}

/* A processor that also has a tokenizer saves its settings inside a file of its own. */
struct image_recipe processor_read(struct graph *graph, const char *folder, const char *usual_class)
{
    struct settings whole = settings_open(graph, folder, "processor_config.json");
    struct settings inner = settings_child(&whole, "image_processor");
    struct settings own = settings_open(graph, folder, "preprocessor_config.json");
    if (!inner.json && !own.json)
        graph_fail(graph, ST_NOT_FOUND,
                   "%s has no preprocessor_config.json, which tells how to prepare an image; save "
                   "the model's image processor there",
                   folder);

    struct image_recipe recipe = read_recipe(inner.json ? &inner : &own, usual_class);
    settings_close(&own);
    settings_close(&whole);
    return recipe;
}
