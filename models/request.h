/* request.h: what a client asks of a model, whichever API it came by. */
#pragma once

#include "base/tensor.h"
#include "base/text.h"

struct named_tensor {
    const char *name;
    struct tensor tensor; /* dense, in host memory, with a checked shape */
};

enum parameter_kind {
    PARAMETER_BOOL,
    PARAMETER_INT,
    PARAMETER_UINT, /* may be used for any whole number from 0 up */
    PARAMETER_DOUBLE,
    PARAMETER_STRING,
};

struct parameter {
    const char *name;
    enum parameter_kind kind;
    union {
        bool boolean;
        int64_t integer;
        uint64_t natural;
        double real;
        const char *string;
    };
};

/* A text that the client has tokenized. */
struct id_list {
    const int64_t *ids;
    size_t count;
};

struct wanted_output {
    const char *name;
    uint64_t class_count; /* its best few classes in its place; 0 for the output itself */
};

/* Names are as the client sent them: a binding checks them. */
struct request {
    const struct named_tensor *inputs;
    size_t input_count;
    const struct parameter *parameters; /* those that the model does not know are ignored */
    size_t parameter_count;
    const struct wanted_output *outputs; /* none: the model's usual outputs */
    size_t output_count;
    const struct id_list *id_lists; /* for a text model, instead of its `text` */
    size_t id_list_count;
    const struct generation_request *generation; /* for a generator, instead of its inputs */

    /* Equal for clients that showed the same key, and empty for those that showed none. A generator
     * shares cached prompts only among the requests of one caller. */
    struct text caller;
};
