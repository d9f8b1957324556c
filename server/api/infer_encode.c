#include "formats/json/writer.h"
#include "server/api/infer.h"
#include "server/api/tensors.h"

void write_tensor_metadata(struct buffer *body, const char *name, enum dtype dtype,
                           const struct shape *shape)
{
    buffer_append_text(body, "\"name\":");
    json_write_string(body, name);
    buffer_append_text(body, ",\"datatype\":\"");
    buffer_append_text(body, dtype_name(dtype));
    buffer_append_text(body, "\",\"shape\":");
    json_write_elements(body, shape->dims, DT_I64, shape->rank);
}

static void write_output(struct buffer *body, const struct named_tensor *output, bool is_binary)
{
    const struct tensor *tensor = &output->tensor;
    write_tensor_metadata(body, output->name, tensor->dtype, &tensor->shape);

    if (is_binary) {
        buffer_append_text(body, ",\"parameters\":{\"binary_data_size\":");
        buffer_append_decimal(body, binary_bytes(tensor));
        buffer_append_text(body, "}");
    } else {
        buffer_append_text(body, ",\"data\":");
        json_write_elements(body, tensor->data, tensor->dtype, shape_elements(&tensor->shape));
    }
}

size_t infer_encode(struct buffer *body, const char *model_name, const char *version,
                    const struct binding *binding, const struct infer_wishes *wishes)
{
    buffer_append_text(body, "{\"model_name\":");
    json_write_string(body, model_name);
    buffer_append_text(body, ",\"model_version\":");
    json_write_string(body, version);
    if (wishes->id) {
        buffer_append_text(body, ",\"id\":");
        json_write_string(body, wishes->id);
    }

    buffer_append_text(body, ",\"outputs\":[");
    for (size_t i = 0; i < binding->output_count; i++) {
        buffer_append_text(body, i > 0 ? ",{" : "{");
        write_output(body, &binding->outputs[i], infer_output_is_binary(wishes, i));
        buffer_append_text(body, "}");
    }
    buffer_append_text(body, "]}");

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
