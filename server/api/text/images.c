/* images.c: images among the inputs to embed, as {"image": FILE}, which is Jina's form.
 *
 * The call keeps each file in the place of a text. The model takes the two kinds apart, and its
 * results are then put back in the order of the inputs. */
#include "formats/base64.h"
#include "server/api/text/fields.h"

#define ONE_MEMBER "expected a single member, \"text\" or \"image\""

/* Reading */

static enum status read_image(struct json_reader *reader, struct text_call *call)
{
    struct text file;
    TRY(json_read_text(reader, &file));
    TRY(base64_decode_file(file, reader->arena, &file, reader->err));

    call->image_places = arena_grow(reader->arena, call->image_places, call->image_count,
                                    sizeof *call->image_places);
    if (!call->image_places)
        return arena_fail(reader->arena, reader->err);
    call->image_places[call->image_count++] = call->count;
    return text_add_input(call, file, (struct text){0}, reader->err);
}

struct input_object {
    struct text_call *call;
    size_t place;
};

static enum status read_member(struct json_reader *reader, const char *key, void *target)
{
    const struct input_object *object = target;
    bool is_image = strcmp(key, "image") == 0;
    if (object->call->count > object->place || (!is_image && strcmp(key, "text") != 0)) {
        object->call->count = object->place;
        return fail(reader->err, ST_INVALID, ONE_MEMBER ", found '%.40s'", key);
    }
    return is_image ? read_image(reader, object->call) : text_read_input(reader, object->call);
}

enum status text_read_text_or_image(struct json_reader *reader, void *target)
{
    if (json_peek(reader) != JSON_KIND_OBJECT)
        return text_read_input(reader, target);

    struct text_call *call = target;
    struct input_object object = {call, call->count};
    TRY(json_read_object(reader, read_member, &object));
    return call->count > object.place ? ST_OK
                                      : fail(reader->err, ST_INVALID, ONE_MEMBER ", found none");
}

/* The request and its results */

/* Whether the input is the one after the first `images_before` images. */
static bool is_next_image(const struct text_call *call, size_t input, size_t images_before)
{
    return images_before < call->image_count && call->image_places[images_before] == input;
}

static struct named_tensor list_of(const char *port, struct text *items, size_t count)
{
    return (struct named_tensor){
        port, tensor_dense(items, DT_BYTES, &(struct shape){1, {(int64_t)count}})};
}

enum status text_request_images(struct text_call *call, struct error *err)
{
    static const struct wanted_output outputs[] = {{.name = "embedding"},
                                                   {.name = "caption_embedding"}};
    const char *name = call->inference.served->name;
    size_t text_count = call->count - call->image_count;
    if (!call->model && (text_count > 0 || call->prompt_name))
        return fail(err, ST_INVALID, "model '%s' embeds only images, and takes no %s", name,
                    text_count > 0 ? "text" : "prompt_name");
    if (call->model)
        TRY(text_choose_prompt(call, err));

    struct text *sorted = ARENA_NEW(call->inference.arena, struct text, call->count);
    if (!sorted)
        return arena_fail(call->inference.arena, err);
    for (size_t i = 0, images = 0; i < call->count; i++) {
        if (is_next_image(call, i, images))
            sorted[images++] = call->texts[i];
        else
            sorted[call->image_count + i - images] = call->texts[i];
    }

    call->tensors[0] = list_of("image", sorted, call->image_count);
    call->tensors[1] = list_of("caption", sorted + call->image_count, text_count);
    size_t kinds = text_count > 0 ? 2 : 1;
    call->inference.request =
        (struct request){call->tensors,         kinds,   call->parameters,
                         call->parameter_count, outputs, .output_count = kinds};
    return ST_OK;
}

enum status text_merge_results(struct text_call *call, struct error *err)
{
    struct named_tensor *outputs = call->inference.binding.outputs;
    if (call->image_count == 0 || call->image_count == call->count)
        return ST_OK;

    size_t width = text_result_width(call);
    float *rows = arena_calloc(call->inference.arena, call->count, width * sizeof *rows);
    if (!rows)
        return arena_fail(call->inference.arena, err);

    const float *image_rows = outputs[0].tensor.data, *text_rows = outputs[1].tensor.data;
    for (size_t i = 0, images = 0; i < call->count; i++) {
        const float *row = is_next_image(call, i, images) ? image_rows + images++ * width
                                                          : text_rows + (i - images) * width;
        memcpy(rows + i * width, row, width * sizeof *row);
    }
    outputs[0].tensor =
        tensor_dense(rows, DT_F32, &(struct shape){2, {(int64_t)call->count, (int64_t)width}});
    return ST_OK;
}
