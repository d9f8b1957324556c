/* generate_decode.c: reads the flat object of Triton's generate extension. */
#include "base/macros.h"
#include "formats/json/tensor.h"
#include "formats/json/tree.h"
#include "models/stages/port_index.h"
#include "server/api/oip/infer.h"

/* A generator's input for settings as JSON. */
#define SETTINGS_INPUT "sampling_parameters"

struct flat_decoder {
    const struct model *model;
    struct port_index ports;
    struct infer_wishes *wishes;
    struct request *request;

    /* A generator's settings that no parameter can hold, such as a list of stop strings. */
    struct json_tree settings;
};

static enum status count_element(struct json_reader *reader, void *count)
{
    ++*(int64_t *)count;
    return json_skip(reader);
}

/* One value or a flat array, which fills the port's last free axis. Other free axes are 1. */
static enum status read_flat_tensor(struct json_reader *reader, const struct port *port,
                                    struct tensor *out)
{
    struct json_reader ahead = *reader;
    bool is_array = json_peek(&ahead) == JSON_KIND_ARRAY;
    int64_t count = is_array ? 0 : 1;
    if (is_array)
        TRY(json_read_array(&ahead, count_element, &count));

    struct shape shape = port->shape;
    int64_t *free_size = NULL;
    for (int64_t *size = shape.dims; size < shape.dims + shape.rank; size++) {
        if (*size < 0) {
            *size = 1;
            free_size = size;
        }
    }
    TRY(shape_check(&shape, reader->err));
    if (free_size)
        *free_size = count / MAX(shape_elements(&shape), 1);
    return json_read_tensor(reader, port->dtype, &shape, out);
}

static enum status read_setting(struct json_reader *reader, const char *key, void *target)
{
    struct flat_decoder *decoder = target;
    struct json_tree value;
    TRY(json_read_tree(reader, &value));
    return json_tree_add(reader->arena, &decoder->settings, key, value)
               ? ST_OK
               : arena_fail(reader->arena, reader->err);
}

static enum status read_parameter(struct json_reader *reader, const char *key, void *target)
{
    struct flat_decoder *decoder = target;
    enum json_kind kind = json_peek(reader);
    if (decoder->model->generator && (kind == JSON_KIND_ARRAY || kind == JSON_KIND_OBJECT))
        return read_setting(reader, key, decoder);
    return infer_read_parameter(reader, key, decoder->request);
}

static enum status read_member(struct json_reader *reader, const char *key, void *target)
{
    struct flat_decoder *decoder = target;
    if (decoder->model->generator && strcmp(key, SETTINGS_INPUT) == 0 &&
        json_peek(reader) == JSON_KIND_OBJECT)
        return json_read_object(reader, read_setting, decoder);

    size_t place = port_index_find(&decoder->ports, key);
    if (place < decoder->ports.count) {
        struct named_tensor input = {.name = key};
        enum status status = read_flat_tensor(reader, &decoder->ports.ports[place], &input.tensor);
        if (status == ST_OK)
            return infer_add_input(decoder->request, input, reader->arena, reader->err);
        error_prefix(reader->err, "input '%.200s'", key);
        return status;
    }

    if (strcmp(key, "id") == 0)
        return json_read_string(reader, &decoder->wishes->id);
    if (strcmp(key, "parameters") == 0)
        return json_read_object(reader, read_parameter, decoder);
    return read_parameter(reader, key, decoder);
}

static enum status add_settings(struct json_reader *reader, struct flat_decoder *decoder)
{
    struct buffer json = {.arena = reader->arena};
    json_write_tree(&(struct json_writer){.buffer = &json}, NULL, &decoder->settings);
    struct text *text = ARENA_NEW(reader->arena, struct text, 1);
    char *end = arena_alloc(reader->arena, json.size_bytes);
    if (!text || !end || json.has_failed)
        return arena_fail(reader->arena, reader->err);

    *text = (struct text){end, json.size_bytes};
    for (const struct buffer_piece *piece = json.first; piece; piece = piece->next)
        end = mempcpy(end, piece->bytes, piece->size_bytes);

    struct tensor tensor = tensor_dense(text, DT_BYTES, &(struct shape){1, {1}});
    return infer_add_input(decoder->request, (struct named_tensor){SETTINGS_INPUT, tensor},
                           reader->arena, reader->err);
}

enum status generate_decode(struct text body, const struct model *model, int max_depth,
                            struct arena *arena, struct request *request,
                            struct infer_wishes *wishes, struct error *err)
{
    *request = (struct request){0};
    *wishes = (struct infer_wishes){0};
    struct flat_decoder decoder = {model, .wishes = wishes, .request = request,
                                   .settings = {.kind = JSON_KIND_OBJECT}};
    TRY(port_index_init(&decoder.ports, model->inputs, model->input_count, arena, err));

    struct json_reader reader = json_reader_make(body.bytes, body.length, max_depth, arena, err);
    TRY(json_read_object(&reader, read_member, &decoder));
    TRY(json_read_end(&reader));
    return decoder.settings.count > 0 ? add_settings(&reader, &decoder) : ST_OK;
}
