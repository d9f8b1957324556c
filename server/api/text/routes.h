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
route_fn serve_tei_embed_all, serve_tei_embed_sparse, serve_tei_similarity, serve_tei_decode;

/* Goes on by the route that suits the call's model, or else the only or the default one. */
route_fn serve_tei_root;

/* A reference to that model. If there is none, it has refused the call, and gives NULL. */
struct served_model *tei_choose_model(const struct api_call *call);
