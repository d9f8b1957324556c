/* routes.h: the generation APIs' entries for the table of routes. */
#pragma once

#include "server/api/api.h"
#include "server/api/reply.h"

route_fn serve_openai_chat, serve_openai_completions, serve_openai_responses;

error_writer anthropic_write_error;
route_fn serve_anthropic_messages, serve_anthropic_count;
