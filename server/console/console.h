/* console.h: the web page at /console/. Its files, in page/, are built into the program. They are
 * open to all, and the page then calls the public routes as any other client does. */
#pragma once

#include "server/api/api.h"

#define CONSOLE_PATH "/console/"

route_fn serve_console, serve_console_redirect;
