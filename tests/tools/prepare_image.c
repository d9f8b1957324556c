/* prepare_image.c: shows the tests what the daemon makes of an image.
 *
 *   prepare-image FILE          its upright pixels, as bytes
 *   prepare-image FILE FOLDER   the floats that the folder's image processor makes of those
 *
 * Either comes after a line with the height and the width. */
#include <inttypes.h>
#include <stdio.h>

#include "base/file.h"
#include "models/checkpoint/images/processor.h"

static enum status decode(const char *path, struct arena *arena, struct image *out,
                          struct error *err)
{
    struct file file;
    TRY(file_open(&file, path, err));
    size_t length = file.size_bytes;
    char *bytes = arena_alloc(arena, length);
    enum status status = bytes ? file_read(&file, 0, bytes, length, err) : arena_fail(arena, err);
    file_close(&file);

    TRY(status);
    return image_decode((struct text){bytes, length}, 0, arena, out, err);
}

static enum status read_recipe(const char *folder, struct image_recipe *out, struct error *err)
{
    struct graph *graph = graph_create(NULL);
    if (!graph)
        return fail_no_memory(err);

    *out = processor_read(graph, folder, "ViT");
    enum status status = graph_status(graph, err);
    graph_destroy(graph);
    return status;
}

static enum status show(const char *path, const char *folder, struct arena *arena,
                        struct error *err)
{
    struct image image;
    TRY(decode(path, arena, &image, err));
    if (!folder) {
        printf("%" PRId64 " %" PRId64 "\n", image.size.height, image.size.width);
        for (int64_t row = 0; row < image.size.height; row++)
            for (int64_t column = 0; column < image.size.width; column++)
                fwrite(image_pixel(&image, column, row), IMAGE_CHANNELS, 1, stdout);
        return ST_OK;
    }

    struct image_recipe recipe;
    struct tensor pixels;
    TRY(read_recipe(folder, &recipe, err));
    TRY(image_prepare(&image, &recipe, arena, arena, &pixels, err));
    printf("%" PRId64 " %" PRId64 "\n", pixels.shape.dims[1], pixels.shape.dims[2]);
    fwrite(pixels.data, pixels.size_bytes, 1, stdout);
    return ST_OK;
}

int main(int argc, char **argv)
{
    struct arena arena = {0};
    struct error err = {"usage: prepare-image FILE [FOLDER]"};
    enum status status = argc < 2 ? ST_INVALID : show(argv[1], argv[2], &arena, &err);
    arena_fini(&arena);
    if (status != ST_OK)
        fprintf(stderr, "%s\n", err.text);
    return status != ST_OK;
}
