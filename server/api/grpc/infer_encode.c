#include "proto/inference.pb-c.h"
#include "server/api/grpc/rpc.h"
#include "server/api/oip/tensors.h"

/* Fields that are written by hand, so that protobuf-c copies no tensor. */
enum {
    FIELD_INFER_RESPONSE = 2,
    FIELD_RAW_OUTPUT_CONTENTS = 6,
};

typedef Inference__ModelInferResponse__InferOutputTensor output_message;

/* Clients of a stream wait for this parameter to know that a request has had its last reply. */
struct finality {
    Inference__InferParameter value;
    Inference__ModelInferResponse__ParametersEntry entry, *list;
};

static void mark_finality(Inference__ModelInferResponse *response, bool is_final,
                          struct finality *mark)
{
    inference__infer_parameter__init(&mark->value);
    mark->value.parameter_choice_case = INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_BOOL_PARAM;
    mark->value.bool_param = is_final;

    inference__model_infer_response__parameters_entry__init(&mark->entry);
    mark->entry.key = "triton_final_response";
    mark->entry.value = &mark->value;
    mark->list = &mark->entry;
    response->parameters = &mark->list;
    response->n_parameters = 1;
}

static enum status describe_outputs(struct arena *arena, const struct binding *binding,
                                    Inference__ModelInferResponse *response, struct error *err)
{
    response->n_outputs = binding->output_count;
    response->outputs = ARENA_NEW(arena, output_message *, binding->output_count);
    if (!response->outputs)
        return arena_fail(arena, err);

    for (size_t i = 0; i < binding->output_count; i++) {
        const struct tensor *tensor = &binding->outputs[i].tensor;
        output_message *output = response->outputs[i] = arena_alloc(arena, sizeof *output);
        if (!output)
            return arena_fail(arena, err);

        inference__model_infer_response__infer_output_tensor__init(output);
        output->name = (char *)binding->outputs[i].name;
        output->datatype = (char *)dtype_name(tensor->dtype);
        output->shape = (int64_t *)tensor->shape.dims;
        output->n_shape = (size_t)tensor->shape.rank;
    }
    return ST_OK;
}

static size_t raw_fields_bytes(const struct binding *binding)
{
    size_t total_bytes = 0;
    for (size_t i = 0; i < binding->output_count; i++) {
        size_t size_bytes = binary_bytes(&binding->outputs[i].tensor);
        total_bytes += protobuf_header_bytes(FIELD_RAW_OUTPUT_CONTENTS, size_bytes) + size_bytes;
    }
    return total_bytes;
}

enum status rpc_encode_infer(const struct rpc_call *call, enum response_kind kind,
                             struct buffer *reply, struct error *err)
{
    static const struct binding no_outputs;
    const struct binding *binding = kind == RESPONSE_EMPTY ? &no_outputs : &call->inference.binding;

    Inference__ModelInferResponse response = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    response.model_name = (char *)call->inference.served->name;
    response.model_version = call->inference.served->version_text;
    response.id = (char *)call->id;
    TRY(describe_outputs(reply->arena, binding, &response, err));

    struct finality mark;
    if (kind != RESPONSE_UNARY) {
        mark_finality(&response, kind != RESPONSE_PIECE, &mark);
        protobuf_write_header(reply, FIELD_INFER_RESPONSE,
                              protobuf_c_message_get_packed_size(&response.base) +
                                  raw_fields_bytes(binding));
    }
    protobuf_write(reply, &response.base);

    for (size_t i = 0; i < binding->output_count; i++) {
        const struct tensor *tensor = &binding->outputs[i].tensor;
        protobuf_write_header(reply, FIELD_RAW_OUTPUT_CONTENTS, binary_bytes(tensor));
        binary_pack(reply, tensor);
    }
    return buffer_status(reply, err);
}

void rpc_encode_stream_failure(struct rpc_call *call, const struct error *failure)
{
    struct error mended = *failure;
    protobuf_mend_string(mended.text);

    Inference__ModelInferResponse request = INFERENCE__MODEL_INFER_RESPONSE__INIT;
    Inference__ModelStreamInferResponse response = INFERENCE__MODEL_STREAM_INFER_RESPONSE__INIT;
    struct finality mark;
    mark_finality(&request, true, &mark);
    request.id = (char *)call->id;
    response.infer_response = &request;
    response.error_message = mended.text;

    struct exchange *exchange = call->exchange;
    bool is_small = protobuf_c_message_get_packed_size(&request.base) <= SMALL_MESSAGE_BYTES;
    call->reply = (struct buffer){.arena = is_small ? &exchange->spare : &exchange->arena};
    protobuf_write(&call->reply, &response.base);
}
