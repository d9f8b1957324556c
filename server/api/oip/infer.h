/* infer.h: the Open Inference Protocol's infer request and reply, as bodies: JSON, and then the
 * bytes of each binary tensor. These functions use no loop, and any thread may call them. */
#pragma once

#include "base/buffer.h"
#include "formats/json/reader.h"
#include "formats/json/writer.h"
#include "models/binding.h"

#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

struct infer_body {
    char *bytes; /* with a NUL after them; decoded tensors may point into them */
    size_t size_bytes;
    size_t json_bytes;
    bool is_raw; /* no JSON at all: the bytes are the model's one input */
};

enum output_form {
    OUTPUT_AS_USUAL,
    OUTPUT_JSON,
    OUTPUT_BINARY,
};

/* What a request says about its reply. */
struct infer_wishes {
    const char *id;          /* or NULL */
    bool is_usually_binary;  /* the binary_data_output parameter */
    enum output_form *forms; /* one for each output that it names; NULL if it names none */
};

/* `json_length` is the value of JSON_LENGTH_HEADER, or NULL. */
MUST_CHECK enum status infer_body_split(char *bytes, size_t size_bytes, const char *json_length,
                                        struct infer_body *out, struct error *err);

/* The model is needed only for a raw body. */
MUST_CHECK enum status infer_decode(const struct infer_body *body, const struct model *model,
                                    int max_depth, struct arena *arena, struct request *request,
                                    struct infer_wishes *wishes, struct error *err);

/* The same for the flat object of Triton's generate extension. A key is one of the model's inputs,
 * "id", "parameters", or else a parameter. */
MUST_CHECK enum status generate_decode(struct text body, const struct model *model, int max_depth,
                                       struct arena *arena, struct request *request,
                                       struct infer_wishes *wishes, struct error *err);

/* These two add to a request whose lists began empty, and grow them in the arena. */
MUST_CHECK enum status infer_add_input(struct request *request, struct named_tensor input,
                                       struct arena *arena, struct error *err);
MUST_CHECK enum status infer_read_parameter(struct json_reader *reader, const char *key,
                                            struct request *request);

static inline bool infer_output_is_binary(const struct infer_wishes *wishes, size_t index)
{
    enum output_form form = wishes->forms ? wishes->forms[index] : OUTPUT_AS_USUAL;
    return form == OUTPUT_AS_USUAL ? wishes->is_usually_binary : form == OUTPUT_BINARY;
}

/* Binary outputs are attached, not copied. Returns the length of the JSON if any output is binary,
 * and otherwise 0. */
size_t infer_encode(struct buffer *body, const char *model_name, const char *version,
                    const struct binding *binding, const struct infer_wishes *wishes);

/* An array with the "name", "datatype" and "shape" of each of a model's inputs or outputs. */
void write_ports(struct json_writer *json, const char *key, const struct port *ports, size_t count);
