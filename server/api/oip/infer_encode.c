#include "formats/json/writer.h"
#include "server/api/oip/infer.h"
#include "server/api/oip/tensors.h"

static void write_tensor_metadata(struct json_writer *json, const char *name, enum dtype dtype,
                                  const struct shape *shape)
{
    json_write_string(json, "name", name);
    json_write_string(json, "datatype", dtype_name(dtype));
    json_write_elements(json, "shape", shape->dims, DT_I64, shape->rank);
}

void write_ports(struct json_writer *json, const char *key, const struct port *ports, size_t count)
{
    json_begin_array(json, key);
    for (size_t i = 0; i < count; i++) {
        json_begin_row(json, NULL);
        write_tensor_metadata(json, ports[i].name, ports[i].dtype, &ports[i].shape);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_output(struct json_writer *json, const struct named_tensor *output,
                         bool is_binary)
{
    const struct tensor *tensor = &output->tensor;
    json_begin_object(json, NULL);
    write_tensor_metadata(json, output->name, tensor->dtype, &tensor->shape);

    if (is_binary) {
        json_begin_object(json, "parameters");
        json_write_unsigned(json, "binary_data_size", binary_bytes(tensor));
        json_end_object(json);
    } else {
        json_write_elements(json, "data", tensor->data, tensor->dtype,
                            shape_elements(&tensor->shape));
    }
    json_end_object(json);
}

size_t infer_encode(struct buffer *body, const char *model_name, const char *version,
                    const struct binding *binding, const struct infer_wishes *wishes)
{
    struct json_writer json = {.buffer = body};
    json_begin_object(&json, NULL);
    json_write_string(&json, "model_name", model_name);
    json_write_string(&json, "model_version", version);
    if (wishes->id)
        json_write_string(&json, "id", wishes->id);

    json_begin_array(&json, "outputs");
    for (size_t i = 0; i < binding->output_count; i++)
        write_output(&json, &binding->outputs[i], infer_output_is_binary(wishes, i));
    json_end_array(&json);
    json_end_object(&json);

    size_t json_bytes = body->size_bytes;
    bool has_binary = false;
    for (size_t i = 0; i < binding->output_count; i++) {
        const struct tensor *tensor = &binding->outputs[i].tensor;
        if (infer_output_is_binary(wishes, i)) {
            binary_pack(body, tensor);
            has_binary = true;
        }
    }
    return has_binary ? json_bytes : 0;
}
