/* routes.h: the admin API's entries for the table of routes. */
#pragma once

#include "server/api/api.h"

route_fn serve_admin_status, serve_admin_devices, serve_admin_log_level, serve_admin_drain,
    serve_admin_resume, serve_admin_trace;
route_fn serve_admin_models, serve_admin_model, serve_admin_upload, serve_admin_unload,
    serve_admin_reload, serve_admin_load, serve_admin_load_stream, serve_admin_plan;
