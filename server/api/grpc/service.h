/* service.h: the ways in for protobuf messages. */
#pragma once

#include "server/api/api.h"

/* The handler's `open_call` and `serve_message`. */
MUST_CHECK enum status grpc_open_call(void *api, const char *path, struct caller caller,
                                      struct call_terms *terms, struct error *err);
void grpc_serve_message(void *api, struct exchange *exchange);

#define PROTOBUF_TYPE "application/x-protobuf"

/* The infer route, for a body that is a ModelInferRequest. */
void serve_infer_protobuf(const struct api_call *routed);
