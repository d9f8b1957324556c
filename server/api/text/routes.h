/* routes.h: the text APIs' entries for the table of routes. */
#pragma once

#include "server/api/api.h"
#include "server/api/reply.h"

error_writer openai_write_error;
void serve_openai_embeddings(const struct api_call *call);
void serve_openai_models(const struct api_call *call);
void serve_openai_model(const struct api_call *call);

error_writer cohere_write_error;
void serve_cohere_rerank(const struct api_call *call);

/* Text Embeddings Inference. */
error_writer tei_write_error;
void serve_tei_embed(const struct api_call *call);
void serve_tei_rerank(const struct api_call *call);
void serve_tei_predict(const struct api_call *call);
void serve_tei_tokenize(const struct api_call *call);
void serve_tei_info(const struct api_call *call);
void serve_tei_health(const struct api_call *call);
