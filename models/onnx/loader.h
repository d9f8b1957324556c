/* loader.h: the state of one file's import, which may build its graph more than once. */
#pragma once

#include "models/model.h"
#include "models/onnx/import.h"
#include "models/onnx/names.h"

struct loader {
    struct onnx_file onnx;
    const struct model_config *config;
    int64_t opset;
    struct arena arena; /* holds the names */
    struct names names;
    struct graph *graph;

    /* Where the sizes of a request would decide a rank, only one branch of an If can be served. */
    bool has_chosen, prefers_else;
};

/* Starts a build of these names' graph. */
void forget_values(struct names *names);

/* The value of a name that is defined here or further out, and has been imported by now. */
struct value *find_value(struct loader *loader, const struct names *names, const char *text);

void name_value(struct graph *graph, struct name *name, struct value *value);

/* Imports the nodes that the outputs need. */
void add_nodes(struct loader *loader, const struct names *names);
