/* routes.h: the entries of the audio APIs for the table of routes. */
#pragma once

#include "server/api/api.h"

route_fn serve_openai_transcriptions, serve_openai_translations;
