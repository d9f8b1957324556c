/* routes.h: POST /models/NAME, and the routes of the tasks behind it. */
#pragma once

#include "server/api/api.h"
#include "server/api/reply.h"

/* For the table of routes. It goes on by the row for the model's task, in table.c. */
route_fn serve_task;
error_writer task_write_error;

/* Those rows. Their call has its `served`. */

route_fn serve_feature_extraction, serve_text_classification, serve_token_classification,
    serve_question_answering, serve_fill_mask, serve_text_generation;

route_fn serve_text2text_generation;

route_fn serve_image_feature_extraction, serve_image_classification,
    serve_zero_shot_image_classification, serve_object_detection;

route_fn serve_speech_recognition;
