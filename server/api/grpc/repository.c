/* repository.c: the RPCs of Triton's repository extension. */
#include "server/api/oip/repository.h"

#include "server/api/grpc/rpc.h"

#define CHOICE(name) INFERENCE__MODEL_REPOSITORY_PARAMETER__PARAMETER_CHOICE_##name##_PARAM

static enum status check_unnamed(const char *repository_name, struct error *err)
{
    if (*repository_name)
        return fail(err, ST_UNSUPPORTED, "repositories have no names; leave repository_name empty");
    return ST_OK;
}

enum status rpc_repository_index(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &inference__repository_index_request__descriptor, &message, err));
    const Inference__RepositoryIndexRequest *request = message;
    TRY(check_unnamed(request->repository_name, err));

    Inference__RepositoryIndexResponse index;
    TRY(repository_index(call->api->catalog, request->ready, call->reply.arena, &index, err));
    for (size_t i = 0; i < index.n_models; i++)
        protobuf_mend_string(index.models[i]->reason);
    protobuf_write(&call->reply, &index.base);
    return ST_OK;
}

static enum status order(struct rpc_call *call, change_fn *run, const char *name, struct error *err)
{
    if (!(call->change = ARENA_NEW(call->reply.arena, struct change, 1)))
        return arena_fail(call->reply.arena, err);

    call->change->run = run;
    call->change->order.name = name;
    return ST_OK;
}

static enum status read_value(const char *key, const Inference__ModelRepositoryParameter *value,
                              struct text *out, struct error *err)
{
    bool is_file = is_file_parameter(key);
    if (!value || value->parameter_choice_case != (is_file ? CHOICE(BYTES) : CHOICE(STRING)))
        return fail(err, ST_INVALID, "the parameter '%.200s' must be a %s", key,
                    is_file ? "bytes_param" : "string_param");

    *out = is_file ? (struct text){(const char *)value->bytes_param.data, value->bytes_param.len}
                   : (struct text){value->string_param, strlen(value->string_param)};
    return ST_OK;
}

enum status rpc_repository_load(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &inference__repository_model_load_request__descriptor, &message, err));
    const Inference__RepositoryModelLoadRequest *request = message;
    TRY(check_unnamed(request->repository_name, err));
    TRY(order(call, change_load, request->model_name, err));

    for (size_t i = 0; i < request->n_parameters; i++) {
        const char *key = request->parameters[i]->key;
        struct text value;
        TRY(read_value(key, request->parameters[i]->value, &value, err));
        TRY(repository_add_parameter(call->api, call->exchange, key, value, &call->change->order,
                                     err));
    }
    return ST_OK;
}

enum status rpc_repository_unload(struct rpc_call *call, struct error *err)
{
    void *message;
    TRY(rpc_unpack(call, &inference__repository_model_unload_request__descriptor, &message, err));
    const Inference__RepositoryModelUnloadRequest *request = message;
    TRY(check_unnamed(request->repository_name, err));
    TRY(order(call, change_unload, request->model_name, err));

    for (size_t i = 0; i < request->n_parameters; i++) {
        const Inference__ModelRepositoryParameter *value = request->parameters[i]->value;
        if (strcmp(request->parameters[i]->key, UNLOAD_DEPENDENTS) != 0)
            continue;
        if (!value || value->parameter_choice_case != CHOICE(BOOL))
            return fail(err, ST_INVALID,
                        "the parameter '" UNLOAD_DEPENDENTS "' must be a bool_param");
        call->change->order.unloads_dependents = value->bool_param;
    }
    return ST_OK;
}
