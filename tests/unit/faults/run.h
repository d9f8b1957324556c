/* run.h: loads a model, takes one request through it as the server would, and frees it all. */
#pragma once

#include <semaphore.h>

#include "base/macros.h"
#include "models/binding.h"
#include "scheduler/scheduler.h"

/* Has a generator write two tokens. */
#define GENERATION_REQUEST                                                        \
    "{\"inputs\":[{\"name\":\"text_input\",\"datatype\":\"BYTES\",\"shape\":[1]," \
    "\"data\":[\"ab a\"]}],\"parameters\":{\"max_tokens\":2,\"seed\":1}}"

struct scenario {
    __typeof__(model_load_onnx) *load;
    const char *source;  /* from the root of the sources */
    const char *request; /* in JSON */
};

struct run {
    /* Set in an otherwise zeroed struct. */
    const struct scenario *scenario;
    const struct device_set *devices;

    /* The outcome is one of these. */
    char reply[4 * KIB];
    struct error err;

    struct arena arena;
    struct job job;
    sem_t ended;
};

MUST_CHECK enum status load_and_serve(struct run *run);

/* Only the request, for a model that stays the caller's. */
MUST_CHECK enum status serve_once(struct run *run, struct model *model);
