/* metadata.c: the RPCs for health and metadata. */
#include "config.h"

#include "proto/health.pb-c.h"
#include "proto/inference.pb-c.h"
#include "server/api/grpc/rpc.h"

typedef Inference__ModelMetadataResponse__TensorMetadata tensor_metadata;

enum status rpc_server_live(struct rpc_call *call, struct error *err)
{
    (void)err;
    Inference__ServerLiveResponse response = INFERENCE__SERVER_LIVE_RESPONSE__INIT;
    response.live = true;
    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}

enum status rpc_server_ready(struct rpc_call *call, struct error *err)
{
    (void)err;
    Inference__ServerReadyResponse response = INFERENCE__SERVER_READY_RESPONSE__INIT;
    response.ready = catalog_is_ready(call->api->catalog);
    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}

enum status rpc_server_metadata(struct rpc_call *call, struct error *err)
{
    (void)err;
    Inference__ServerMetadataResponse response = INFERENCE__SERVER_METADATA_RESPONSE__INIT;
    response.name = PACKAGE_NAME;
    response.version = PACKAGE_VERSION;
    response.extensions = (char **)api_extensions;
    while (api_extensions[response.n_extensions])
        response.n_extensions++;

    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}

/* Clients poll this for a model that is yet to come, so an unknown one is only not ready. */
enum status rpc_model_ready(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &inference__model_ready_request__descriptor, &message, err));
    const Inference__ModelReadyRequest *request = message;

    struct served_model *served;
    struct model *model;
    Inference__ModelReadyResponse response = INFERENCE__MODEL_READY_RESPONSE__INIT;
    response.ready = rpc_find_model(call, request->name, request->version, &served, err) == ST_OK &&
                     served_model_get(served, &model, err) == ST_OK;
    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}

/* NULL if memory is short. */
static tensor_metadata **describe_ports(struct arena *arena, const struct port *ports, size_t count)
{
    tensor_metadata **list = ARENA_NEW(arena, tensor_metadata *, count);
    tensor_metadata *entries = list ? ARENA_NEW(arena, tensor_metadata, count) : NULL;
    if (!entries)
        return NULL;

    for (size_t i = 0; i < count; i++) {
        list[i] = &entries[i];
        inference__model_metadata_response__tensor_metadata__init(list[i]);
        list[i]->name = (char *)ports[i].name;
        list[i]->datatype = (char *)dtype_name(ports[i].dtype);
        list[i]->shape = (int64_t *)ports[i].shape.dims;
        list[i]->n_shape = (size_t)ports[i].shape.rank;
    }
    return list;
}

enum status rpc_model_metadata(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &inference__model_metadata_request__descriptor, &message, err));
    const Inference__ModelMetadataRequest *request = message;

    struct served_model *served;
    struct model *model;
    TRY(rpc_find_model(call, request->name, request->version, &served, err));
    TRY(served_model_get(served, &model, err));

    struct arena *arena = call->reply.arena;
    Inference__ModelMetadataResponse response = INFERENCE__MODEL_METADATA_RESPONSE__INIT;
    response.name = (char *)served->name;
    response.versions = (char *[]){MODEL_VERSION};
    response.n_versions = 1;
    response.platform = (char *)model->platform;
    response.inputs = describe_ports(arena, model->inputs, model->input_count);
    response.n_inputs = model->input_count;
    response.outputs = describe_ports(arena, model->outputs, model->output_count);
    response.n_outputs = model->output_count;
    if (!response.inputs || !response.outputs)
        return arena_fail(arena, err);

    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}

enum status rpc_health_check(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &grpc__health__v1__health_check_request__descriptor, &message, err));
    const Grpc__Health__V1__HealthCheckRequest *request = message;

    const char *known = inference__grpcinference_service__descriptor.name;
    if (*request->service && strcmp(request->service, known) != 0)
        return fail(err, ST_NOT_FOUND, "unknown service '%.200s'; ask for '' or '%s'",
                    request->service, known);

    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = catalog_is_ready(call->api->catalog)
                          ? GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__SERVING
                          : GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__NOT_SERVING;
    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}
