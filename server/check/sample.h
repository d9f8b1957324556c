/* sample.h: one request to check a model with, and what it should give, as far as that is known. */
#pragma once

#include "models/model.h"
#include "server/check/arguments.h"

/* A tensor for each port of the model, absent where none was given. All is in the arena. */
struct sample {
    struct tensor *inputs, *expected;
    size_t expected_count; /* of those that are present */
};

/* From --input, --text and --output. A text model gets texts of our own if there are none. */
MUST_CHECK enum status sample_from_arguments(const struct model *model,
                                             const struct check_arguments *arguments,
                                             struct arena *arena, struct sample *out,
                                             struct error *err);

/* From a folder of input_N.pb and output_N.pb, which count the model's ports. */
MUST_CHECK enum status sample_from_data_set(const struct model *model, const char *folder,
                                            struct arena *arena, struct sample *out,
                                            struct error *err);

/* The request that sends the inputs that are present, and asks for the usual outputs. */
MUST_CHECK enum status sample_request(const struct model *model, const struct sample *sample,
                                      struct arena *arena, struct request *out, struct error *err);
