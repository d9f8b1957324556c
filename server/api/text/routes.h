/* routes.h: the text APIs' entries for the table of routes. */
#pragma once

#include "server/api/api.h"
#include "server/api/reply.h"

error_writer openai_write_error;
route_fn serve_openai_embeddings, serve_openai_models, serve_openai_model;

error_writer cohere_write_error;
route_fn serve_cohere_rerank;

/* Text Embeddings Inference. */
error_writer tei_write_error;
route_fn serve_tei_embed, serve_tei_rerank, serve_tei_predict, serve_tei_tokenize, serve_tei_info,
    serve_tei_health, serve_tei_model_health;
