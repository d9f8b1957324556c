/* reflection.c: hands out our schemas, so that a client needs no copy of them. */
#include "proto/health.pb-c.h"
#include "proto/inference.pb-c.h"
#include "proto/reflection.pb-c.h"
#include "server/api/grpc/rpc.h"

#define KIND(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define ANSWER(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

typedef Grpc__Reflection__V1__ServerReflectionResponse response_message;

/* A FileDescriptorSet. No file imports another. */
static const uint8_t schemas[] = {
#include "proto/served.inc"
};

static const ProtobufCServiceDescriptor *const services[] = {
    &inference__grpcinference_service__descriptor,
    &grpc__health__v1__health__descriptor,
    &grpc__reflection__v1__server_reflection__descriptor,
};

/* Fields of a FileDescriptorProto. What it declares has its name in the same place. */
enum {
    FIELD_NAME = 1,
    FIELD_PACKAGE = 2,
    FIELD_MESSAGE = 4,
    FIELD_SERVICE = 6,
};

/* What follows that string field in `name`, or NULL if `name` does not start with it. */
static const char *after_field(const char *name, struct text message, uint32_t number)
{
    for (struct protobuf_field field; protobuf_take_field(&message, &field);)
        if (field.number == number && field.is_delimited &&
            strncmp(name, field.value.bytes, field.value.length) == 0)
            return name + field.value.length;
    return NULL;
}

static bool has_name(struct text file, const char *name)
{
    const char *rest = after_field(name, file, FIELD_NAME);
    return rest && !*rest;
}

/* The client looks up a method, a field or a nested type in the file of its outermost parent. */
static bool has_symbol(struct text file, const char *symbol)
{
    const char *local = after_field(symbol, file, FIELD_PACKAGE);
    if (!local || *local != '.')
        return false;

    for (struct protobuf_field field; protobuf_take_field(&file, &field);) {
        if (field.number != FIELD_MESSAGE && field.number != FIELD_SERVICE)
            continue;
        const char *rest = after_field(local + 1, field.value, FIELD_NAME);
        if (rest && (!*rest || *rest == '.'))
            return true;
    }
    return false;
}

static void write_failure(struct buffer *reply, response_message response, enum status status,
                          struct error *err)
{
    Grpc__Reflection__V1__ErrorResponse failure = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
    protobuf_mend_string(err->text);
    failure.error_code = status_grpc(status);
    failure.error_message = err->text;

    response.message_response_case = ANSWER(ERROR_RESPONSE);
    response.error_response = &failure;
    protobuf_write(reply, &response.base);
}

static enum status write_file(struct buffer *reply, response_message response,
                              bool (*matches)(struct text file, const char *key), const char *key,
                              struct error *err)
{
    struct text rest = {(const char *)schemas, sizeof schemas};
    for (struct protobuf_field file; protobuf_take_field(&rest, &file);) {
        if (!matches(file.value, key))
            continue;

        Grpc__Reflection__V1__FileDescriptorResponse files =
            GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
        ProtobufCBinaryData bytes = {file.value.length, (uint8_t *)file.value.bytes};
        files.file_descriptor_proto = &bytes;
        files.n_file_descriptor_proto = 1;

        response.message_response_case = ANSWER(FILE_DESCRIPTOR_RESPONSE);
        response.file_descriptor_response = &files;
        protobuf_write(reply, &response.base);
        return ST_OK;
    }
    return fail(err, ST_NOT_FOUND, "no schema has '%.200s'", key);
}

static void write_services(struct buffer *reply, response_message response)
{
    Grpc__Reflection__V1__ServiceResponse entries[COUNT_OF(services)];
    Grpc__Reflection__V1__ServiceResponse *pointers[COUNT_OF(services)];
    for (size_t i = 0; i < COUNT_OF(services); i++) {
        pointers[i] = &entries[i];
        grpc__reflection__v1__service_response__init(pointers[i]);
        entries[i].name = (char *)services[i]->name;
    }

    Grpc__Reflection__V1__ListServiceResponse list =
        GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
    list.service = pointers;
    list.n_service = COUNT_OF(services);

    response.message_response_case = ANSWER(LIST_SERVICES_RESPONSE);
    response.list_services_response = &list;
    protobuf_write(reply, &response.base);
}

static enum status answer(struct buffer *reply, response_message response, struct error *err)
{
    const Grpc__Reflection__V1__ServerReflectionRequest *request = response.original_request;
    switch (request->message_request_case) {
    case KIND(FILE_BY_FILENAME):
        return write_file(reply, response, has_name, request->file_by_filename, err);
    case KIND(FILE_CONTAINING_SYMBOL):
        return write_file(reply, response, has_symbol, request->file_containing_symbol, err);
    case KIND(LIST_SERVICES):
        write_services(reply, response);
        return ST_OK;
    default:
        return fail(err, ST_NOT_FOUND, "the schemas have no extensions");
    }
}

enum status rpc_reflect(struct rpc_call *call, struct error *err)
{
    void *request;
    TRY(rpc_unpack(call, &grpc__reflection__v1__server_reflection_request__descriptor, &request,
                   err));

    response_message response = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    response.original_request = request;
    response.valid_host = response.original_request->host;

    enum status status = answer(&call->reply, response, err);
    if (status != ST_OK)
        write_failure(&call->reply, response, status, err);
    return ST_OK;
}
