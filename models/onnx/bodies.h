/* bodies.h: imports the graphs that a node holds as attributes. */
#pragma once

#include "models/onnx/containers.h"
#include "models/onnx/loader.h"

/* The names of the graph in that attribute, which must have so many inputs and outputs. NULL if the
 * graph has failed. */
struct names *find_body(struct import *import, const char *attribute, size_t input_count,
                        size_t output_count);

/* Adds the body's nodes to `graph`, which is the loader's or a subgraph of it, and sets `outputs`
 * unless that fails. */
void add_body(struct onnx_loader *loader, struct graph *graph, struct names *body,
              struct value *const *inputs, struct value **outputs);

/* Gives a subgraph an output for a tensor, or the first `part_count` of a container. */
void add_outputs(struct graph *subgraph, struct value *value, int part_count);

/* The body of a loop that always runs to its limit. Its first input and output are taken. */
struct graph *counted_loop_create(struct graph *graph);
