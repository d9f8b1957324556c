/* metadata.c: the RPCs for health, metadata, configuration and statistics. */
#include "config.h"

#include "proto/health.pb-c.h"
#include "proto/inference.pb-c.h"
#include "server/api/grpc/rpc.h"
#include "server/api/oip/statistics.h"

#define HEALTH(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

typedef Inference__ModelMetadataResponse__TensorMetadata tensor_metadata;

enum status rpc_server_live(struct rpc_call *call, struct error *err)
{
    (void)err;
    Inference__ServerLiveResponse response = INFERENCE__SERVER_LIVE_RESPONSE__INIT;
    response.live = api_is_live(call->api);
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
    Inference__ModelReadyResponse response = INFERENCE__MODEL_READY_RESPONSE__INIT;
    struct catalog *catalog = call->api->catalog;
    const char *version = *request->version ? request->version : NULL;
    enum status status = catalog_acquire(catalog, request->name, version, &served, err);
    response.ready =
        !catalog->is_draining && (served ? queue_has_device(served->queue)
                                         : catalog_will_load(catalog, request->name, status));
    served_release(served);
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

static enum status write_metadata(struct rpc_call *call, const struct served_model *served,
                                  bool has_all_versions, struct error *err)
{
    const struct model *model = served->model;
    struct arena *arena = call->reply.arena;
    struct string_list versions;
    TRY(catalog_versions(call->api->catalog, served, has_all_versions, arena, &versions, err));

    Inference__ModelMetadataResponse response = INFERENCE__MODEL_METADATA_RESPONSE__INIT;
    response.name = (char *)served->name;
    response.versions = (char **)versions.items;
    response.n_versions = versions.count;
    response.platform = served->config.message.platform;
    response.inputs = describe_ports(arena, model->inputs, model->input_count);
    response.n_inputs = model->input_count;
    response.outputs = describe_ports(arena, model->outputs, model->output_count);
    response.n_outputs = model->output_count;
    if (!response.inputs || !response.outputs)
        return arena_fail(arena, err);

    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}

enum status rpc_model_metadata(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &inference__model_metadata_request__descriptor, &message, err));
    const Inference__ModelMetadataRequest *request = message;

    struct served_model *served;
    TRY(rpc_find_model(call, request->name, request->version, &served, err));
    enum status status = write_metadata(call, served, !*request->version, err);
    served_release(served);
    return status;
}

enum status rpc_model_config(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &inference__model_config_request__descriptor, &message, err));
    const Inference__ModelConfigRequest *request = message;

    struct served_model *served;
    TRY(rpc_find_model(call, request->name, request->version, &served, err));
    Inference__ModelConfigResponse response = INFERENCE__MODEL_CONFIG_RESPONSE__INIT;
    response.config = &served->config.message;
    protobuf_write(&call->reply, &response.base);
    served_release(served);
    return ST_OK;
}

enum status rpc_model_statistics(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &inference__model_statistics_request__descriptor, &message, err));
    const Inference__ModelStatisticsRequest *request = message;

    Inference__ModelStatisticsResponse response;
    TRY(statistics_gather(call->api->catalog, *request->name ? request->name : NULL,
                          *request->version ? request->version : NULL, call->reply.arena, &response,
                          err));
    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}

/* A watcher is told that a service is unknown, where a check fails. */
static enum status write_health(struct rpc_call *call, bool is_watching, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &grpc__health__v1__health_check_request__descriptor, &message, err));
    const Grpc__Health__V1__HealthCheckRequest *request = message;

    const char *ours = inference__grpcinference_service__descriptor.name;
    bool is_known = !*request->service || strcmp(request->service, ours) == 0;
    if (!is_known && !is_watching)
        return fail(err, ST_NOT_FOUND, "unknown service '%.200s'; ask for '' or '%s'",
                    request->service, ours);

    Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    response.status = catalog_is_ready(call->api->catalog) ? HEALTH(SERVING) : HEALTH(NOT_SERVING);
    if (!is_known)
        response.status = HEALTH(SERVICE_UNKNOWN);
    protobuf_write(&call->reply, &response.base);
    return ST_OK;
}

enum status rpc_health_check(struct rpc_call *call, struct error *err)
{
    return write_health(call, false, err);
}

enum status rpc_health_watch(struct rpc_call *call, struct error *err)
{
    return write_health(call, true, err);
}
