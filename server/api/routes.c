/* routes.c: every HTTP route. /openapi.json is made from this table. */
#include "server/api/admin/routes.h"
#include "server/api/audio/routes.h"
#include "server/api/generation/routes.h"
#include "server/api/router.h"
#include "server/api/tasks/routes.h"
#include "server/api/text/routes.h"

#define MODEL "/v2/models/{model}"
#define REPOSITORY "/v2/repository"
#define ADMIN_MODEL "/admin/models/{model}"
#define TEI_MODEL "/models/{model}"

#define SOFTMAX_EXAMPLE \
    "{\"inputs\":[{\"name\":\"x\",\"shape\":[3],\"datatype\":\"FP32\",\"data\":[1,2,3]}]}"
#define CHAT_EXAMPLE "{\"messages\":[{\"role\":\"user\",\"content\":\"Hello\"}],\"max_tokens\":8}"
#define COHERE_EXAMPLE "{\"query\":\"pets\",\"documents\":[\"a cat\",\"a car\"]}"
#define TEI_EXAMPLE "{\"inputs\":\"Hello\"}"
#define TEI_SIMILARITY_EXAMPLE \
    "{\"inputs\":{\"source_sentence\":\"pets\",\"sentences\":[\"a cat\"]}}"
#define TEI_DECODE_EXAMPLE "{\"ids\":[7,8]}"
#define OPENAI_EXAMPLE "{\"input\":[\"Hello\"]}"
#define TEI_RERANK_EXAMPLE "{\"query\":\"pets\",\"texts\":[\"a cat\",\"a car\"]}"

/* The first pattern that fits a path is the one that counts. */
const struct route api_routes[] = {
    {"POST", MODEL "/infer", serve_infer, ACCESS_CLIENT, "Runs a model", .model_use = MODEL_SERVED,
     .example = SOFTMAX_EXAMPLE},
    {"POST", MODEL "/generate", serve_generate, ACCESS_CLIENT, "Runs a model on a flat JSON object",
     .model_use = MODEL_SERVED, .example = "{\"x\":[1,2,3]}"},
    {"POST", MODEL "/generate_stream", serve_generate_stream, ACCESS_CLIENT,
     "Runs a model, and sends each piece of its reply as an event", .model_use = MODEL_SERVED,
     .example = "{\"x\":[1,2,3]}", .reply_type = "text/event-stream"},
    {"GET", MODEL "/ready", serve_model_ready, ACCESS_OPEN, "Whether a model serves",
     .model_use = MODEL_VERSIONED},
    {"GET", MODEL "/config", serve_model_config, ACCESS_CLIENT, "A model's configuration",
     .model_use = MODEL_SERVED},
    {"GET", MODEL "/stats", serve_statistics, ACCESS_CLIENT, "A model's statistics",
     .model_use = MODEL_VERSIONED},
    {"GET", "/v2/models/stats", serve_statistics, ACCESS_CLIENT,
     .summary = "All models' statistics"},
    {"GET", MODEL, serve_model_metadata, ACCESS_CLIENT, "A model's versions, inputs and outputs",
     .model_use = MODEL_SERVED},
    {"GET", "/v2/health/live", serve_live, ACCESS_OPEN, .summary = "Whether it needs no restart"},
    {"GET", "/v2/health/ready", serve_ready, ACCESS_OPEN, .summary = "Whether it takes requests"},
    {"GET", "/v2", serve_server_metadata, ACCESS_CLIENT, .summary = "Its version and extensions"},
    {"POST", REPOSITORY "/index", serve_repository_index, ACCESS_CLIENT,
     "The models and their states", .example = "{\"ready\":true}"},
    {"POST", REPOSITORY "/models/{model}/load", serve_repository_load, ACCESS_CONTROL,
     "Loads a model; a configuration or files in the body need the admin's rights",
     .example = "{}"},
    {"POST", REPOSITORY "/models/{model}/unload", serve_repository_unload, ACCESS_CONTROL,
     "Unloads a model, once its requests have finished", .example = "{}"},

    {"POST", "/v1/chat/completions", serve_openai_chat, ACCESS_CLIENT, "OpenAI's chat",
     openai_write_error, .example = CHAT_EXAMPLE},
    {"POST", "/v1/completions", serve_openai_completions, ACCESS_CLIENT, "OpenAI's completions",
     openai_write_error, .example = "{\"prompt\":\"Once upon a time\"}"},
    {"POST", "/v1/responses", serve_openai_responses, ACCESS_CLIENT, "OpenAI's responses",
     openai_write_error, .example = "{\"input\":\"Hello\",\"max_output_tokens\":8}"},
    {"POST", "/v1/messages", serve_anthropic_messages, ACCESS_CLIENT, "Anthropic's messages",
     anthropic_write_error, .example = CHAT_EXAMPLE},
    {"POST", "/v1/messages/count_tokens", serve_anthropic_count, ACCESS_CLIENT,
     "The tokens of a prompt, in Anthropic's form", anthropic_write_error, .example = CHAT_EXAMPLE},

    {"POST", "/v1/audio/transcriptions", serve_openai_transcriptions, ACCESS_CLIENT,
     "OpenAI's transcriptions", openai_write_error, .takes_form = true},
    {"POST", "/v1/audio/translations", serve_openai_translations, ACCESS_CLIENT,
     "OpenAI's translations of speech into English", openai_write_error, .takes_form = true},

    {"POST", "/v1/embeddings", serve_openai_embeddings, ACCESS_CLIENT, "OpenAI's embeddings",
     openai_write_error, .example = OPENAI_EXAMPLE},
    {"GET", "/v1/models", serve_openai_models, ACCESS_CLIENT, "The models that have a task",
     .write_error = openai_write_error},
    {"GET", "/v1/models/{model}", serve_openai_model, ACCESS_CLIENT, "One of those",
     .write_error = openai_write_error},
    {"POST", "/v1/rerank", serve_cohere_rerank, ACCESS_CLIENT, "Cohere's and Jina's reranking",
     cohere_write_error, .example = COHERE_EXAMPLE},
    {"POST", "/v2/rerank", serve_cohere_rerank, ACCESS_CLIENT, "Cohere's reranking",
     cohere_write_error, .example = COHERE_EXAMPLE},
    {"POST", "/embed", serve_tei_embed, ACCESS_CLIENT, "TEI's embeddings", tei_write_error,
     .example = TEI_EXAMPLE},
    {"POST", "/rerank", serve_tei_rerank, ACCESS_CLIENT, "TEI's reranking", tei_write_error,
     .example = TEI_RERANK_EXAMPLE},
    {"POST", "/predict", serve_tei_predict, ACCESS_CLIENT, "TEI's classification", tei_write_error,
     .example = TEI_EXAMPLE},
    {"POST", "/tokenize", serve_tei_tokenize, ACCESS_CLIENT, "TEI's tokens", tei_write_error,
     .example = TEI_EXAMPLE},
    {"POST", "/embed_all", serve_tei_embed_all, ACCESS_CLIENT, "TEI's vector for each token",
     tei_write_error, .example = TEI_EXAMPLE},
    {"POST", "/embed_sparse", serve_tei_embed_sparse, ACCESS_CLIENT, "TEI's sparse vectors",
     tei_write_error, .example = TEI_EXAMPLE},
    {"POST", "/similarity", serve_tei_similarity, ACCESS_CLIENT, "TEI's cosines", tei_write_error,
     .example = TEI_SIMILARITY_EXAMPLE},
    {"POST", "/decode", serve_tei_decode, ACCESS_CLIENT, "TEI's texts of token ids",
     tei_write_error, .example = TEI_DECODE_EXAMPLE},
    {"POST", "/embeddings", serve_openai_embeddings, ACCESS_CLIENT,
     "OpenAI's embeddings, at TEI's path", openai_write_error, .example = OPENAI_EXAMPLE},
    {"POST", "/", serve_tei_root, ACCESS_CLIENT, "TEI's route for the default or only text model",
     tei_write_error, .example = TEI_EXAMPLE},
    {"GET", "/info", serve_tei_info, ACCESS_CLIENT, "The default or only text model, in TEI's form",
     .write_error = tei_write_error},
    {"GET", "/health", serve_tei_health, ACCESS_OPEN, "Whether it takes requests, in TEI's form",
     .write_error = tei_write_error},

    /* TEI's clients name no model, but take a base URL. */
    {"POST", TEI_MODEL "/embed", serve_tei_embed, ACCESS_CLIENT, "TEI's embeddings, by one model",
     tei_write_error, .example = TEI_EXAMPLE},
    {"POST", TEI_MODEL "/rerank", serve_tei_rerank, ACCESS_CLIENT, "TEI's reranking, by one model",
     tei_write_error, .example = TEI_RERANK_EXAMPLE},
    {"POST", TEI_MODEL "/predict", serve_tei_predict, ACCESS_CLIENT,
     "TEI's classification, by one model", tei_write_error, .example = TEI_EXAMPLE},
    {"POST", TEI_MODEL "/tokenize", serve_tei_tokenize, ACCESS_CLIENT, "TEI's tokens, by one model",
     tei_write_error, .example = TEI_EXAMPLE},
    {"POST", TEI_MODEL "/embed_all", serve_tei_embed_all, ACCESS_CLIENT,
     "TEI's vector for each token, by one model", tei_write_error, .example = TEI_EXAMPLE},
    {"POST", TEI_MODEL "/embed_sparse", serve_tei_embed_sparse, ACCESS_CLIENT,
     "TEI's sparse vectors, by one model", tei_write_error, .example = TEI_EXAMPLE},
    {"POST", TEI_MODEL "/similarity", serve_tei_similarity, ACCESS_CLIENT,
     "TEI's cosines, by one model", tei_write_error, .example = TEI_SIMILARITY_EXAMPLE},
    {"POST", TEI_MODEL "/decode", serve_tei_decode, ACCESS_CLIENT,
     "TEI's texts of token ids, by one model", tei_write_error, .example = TEI_DECODE_EXAMPLE},
    {"POST", TEI_MODEL "/v1/embeddings", serve_openai_embeddings, ACCESS_CLIENT,
     "OpenAI's embeddings, by one model", openai_write_error, .example = OPENAI_EXAMPLE},
    {"POST", TEI_MODEL "/embeddings", serve_openai_embeddings, ACCESS_CLIENT,
     "The same, at TEI's path", openai_write_error, .example = OPENAI_EXAMPLE},
    {"POST", TEI_MODEL "/", serve_tei_root, ACCESS_CLIENT, "TEI's route for one model",
     tei_write_error, .example = TEI_EXAMPLE},
    {"GET", TEI_MODEL "/info", serve_tei_info, ACCESS_CLIENT, "One text model, in TEI's form",
     .write_error = tei_write_error},
    {"GET", TEI_MODEL "/health", serve_tei_model_health, ACCESS_OPEN,
     "Whether it takes requests for a model, in TEI's form", .write_error = tei_write_error},

    /* This pattern fits the paths above too, so it comes after them. */
    {"POST", TEI_MODEL, serve_task, ACCESS_CLIENT,
     "The model's own task, as Hugging Face's InferenceClient asks for it", task_write_error,
     .example = TEI_EXAMPLE},

    {"GET", "/metrics", serve_metrics, ACCESS_CLIENT, .summary = "Metrics, for Prometheus",
     .query = {"names"}, .reply_type = "text/plain"},
    {"GET", "/openapi.json", serve_openapi, ACCESS_CLIENT, .summary = "This description"},

    {"GET", "/admin/status", serve_admin_status, ACCESS_ADMIN, .summary = "The server's state"},
    {"GET", "/admin/devices", serve_admin_devices, ACCESS_ADMIN,
     .summary = "Each device's streams, memory, utilisation and kernels"},
    {"GET", "/admin/models", serve_admin_models, ACCESS_ADMIN, .summary = "Every model's state"},
    {"GET", ADMIN_MODEL "/plan", serve_admin_plan, ACCESS_ADMIN, "The steps that a model runs",
     .model_use = MODEL_SERVED, .query = {"format", "device"}},
    {"POST", ADMIN_MODEL "/reload", serve_admin_reload, ACCESS_ADMIN,
     .summary = "Loads a model, or loads it anew"},
    {"GET", ADMIN_MODEL, serve_admin_model, ACCESS_ADMIN, .summary = "One model in detail"},
    {"PUT", ADMIN_MODEL, serve_admin_upload, ACCESS_ADMIN, "Serves the ONNX file in the body",
     .takes_file = true},
    {"DELETE", ADMIN_MODEL, serve_admin_unload, ACCESS_ADMIN,
     .summary = "Unloads a model, and deletes no file"},
    {"GET", "/admin/trace", serve_admin_trace, ACCESS_ADMIN,
     "Records requests, batches and steps, for Perfetto", .query = {"seconds"}},
    {"PUT", "/admin/log-level", serve_admin_log_level, ACCESS_ADMIN, "Sets the log's level",
     .example = "{\"level\":\"info\"}"},
    {"POST", "/admin/drain", serve_admin_drain, ACCESS_ADMIN,
     .summary = "Turns unready, and refuses new inference"},
    {"DELETE", "/admin/drain", serve_admin_resume, ACCESS_ADMIN, .summary = "Ends a drain"},
    {0},
};
